"""Faults that other evaluators have had, and the warnings of masked gradients."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from rst.attacks import L2, Linf
from rst.data.image_set import ImageSet
from rst.errors import RstError
from rst.evaluation import Suite, check_suite
from rst.models import WideResNet
from rst.models.layers import Standardize
from tests.evaluation.toys import Wrapped, as_floats, exactly_robust, linear_problem, run

THREAT = Linf(8 / 255)


def by_first_pixel(is_class_one):
    """A model without gradients, so that only the random starts move an image."""
    return Wrapped(None, lambda _, images: nn.functional.one_hot(is_class_one(images[:, 0, 0, 0]).long(), 2).float())


def grey_images(count):
    return ImageSet(np.full((count, 2, 2, 1), 128, np.uint8), np.zeros(count, int), ["a", "b"])


def test_the_worst_restart_is_taken_for_each_image():
    # Each start breaks an image with probability 1/2: the worst restart of a batch would leave about half.
    model = by_first_pixel(lambda pixel: pixel > 128 / 255)
    result = run(model, grey_images(2000), THREAT, steps=1, restarts=3)
    assert result.standard_accuracy == 1
    assert result.robust_accuracy == pytest.approx(1 / 8, abs=0.025)


def test_an_image_that_is_wrong_only_when_clean_is_not_robust():
    model = by_first_pixel(lambda pixel: (pixel - 128 / 255).abs() < 1e-7)
    result = run(model, grey_images(10), THREAT, steps=1)
    assert (result.standard_accuracy, result.robust_accuracy) == (0, 0)


@pytest.mark.parametrize("batch_size", [1, 4, 10, 64])
def test_a_short_last_batch_has_its_own_weight(batch_size):
    images = np.array([0] * 10 + [255], np.uint8).reshape(11, 1, 1, 1)
    model = by_first_pixel(lambda pixel: pixel > 0.5)
    result = run(model, ImageSet(images, [0] * 11), THREAT, steps=1, batch_size=batch_size)
    assert result.standard_accuracy == result.robust_accuracy == result.standard_accuracy_all == 10 / 11


def test_huge_logits_raise_no_robustness_without_a_warning():
    model, test = linear_problem()
    honest = run(model, test, THREAT, diagnostic_examples=100)
    scaled = run(Wrapped(model, lambda model, images: 1000 * model(images)), test, THREAT, diagnostic_examples=100)
    assert honest.warnings == []
    assert scaled.robust_accuracy > honest.robust_accuracy
    assert any("gradient is zero" in warning for warning in scaled.warnings)
    assert any("logits' scale" in warning for warning in scaled.warnings)


def test_a_subset_of_a_sorted_set_is_a_seeded_draw():
    model, test = linear_problem(4, count=400)
    test = test.subset(np.argsort(test.labels))
    first, again, other, larger = (
        run(model, test, THREAT, steps=1, restarts=1, examples=examples, seed=seed)
        for examples, seed in ((60, 0), (60, 0), (60, 1), (90, 0))
    )
    assert set(first.labels) == {0, 1, 2, 3}
    assert first.rows.tolist() == again.rows.tolist() != other.rows.tolist()
    assert set(first.rows) < set(larger.rows)
    assert first.standard_accuracy == exactly_robust(model, test, 0)[first.rows].mean()


def test_the_radius_and_the_clipping_are_in_pixels_not_in_normalised_units():
    model, test = linear_problem()
    restored = Wrapped(model, lambda model, normalised: model(0.2 * normalised + 0.5))
    result = run(nn.Sequential(Standardize([0.5] * 3, [0.2] * 3), restored), test, THREAT)
    assert result.robust.tolist() == exactly_robust(model, test, THREAT.epsilon).tolist()


def reversed_gradient(model, images):
    return model(2 * images.detach() - images)


def one_honest_gradient(model, images):
    """True at the 256 grey levels, where a single step starts, and nowhere else."""
    on_levels = ((255 * images - (255 * images).round()).abs() < 1e-3).flatten(1).all(1)
    return torch.where(on_levels[:, None], model(images), model(images.detach()))


@pytest.mark.parametrize(
    ("forward", "threat", "warning"),
    [
        (lambda model, images: model((255 * images).round() / 255), THREAT, "gradient is zero"),
        (lambda model, images: model(images.detach()), THREAT, "gradient is zero"),
        (reversed_gradient, Linf(0.1), "random noise breaks"),
        (reversed_gradient, THREAT, "may change every pixel"),
        (one_honest_gradient, THREAT, "single gradient step"),
        (lambda model, images: model(images) * (images[:, 0, 0, :1] - 0.5).sqrt(), THREAT, "logits hold NaN"),
    ],
)
def test_warnings(forward, threat, warning):
    model, test = linear_problem()
    result = run(Wrapped(model, forward), test, threat, restarts=1, diagnostic_examples=100)
    assert any(warning in each for each in result.warnings), result.warnings


@pytest.mark.parametrize(
    ("forward", "cause"),
    [
        (lambda model, images: model(images + 0.01 * torch.randn_like(images)), "random outputs"),
        (lambda model, images: model(images - images.mean(0)), "in another batch"),
    ],
)
def test_a_model_that_is_no_function_of_the_image_is_refused_without_diagnostics_too(forward, cause):
    model, test = linear_problem()
    with pytest.raises(RstError, match=cause):
        run(Wrapped(model, forward), test, THREAT)


@pytest.mark.parametrize("wrap", [lambda logits: logits.softmax(1), lambda logits: SimpleNamespace(logits=logits)])
def test_probabilities_and_objects_with_logits_give_the_figures_of_the_logits(wrap):
    model, test = linear_problem(4)
    result = run(Wrapped(model, lambda model, images: wrap(model(images))), test, THREAT, name="fast")
    assert result.robust.tolist() == exactly_robust(model, test, THREAT.epsilon).tolist()
    assert result.confidences == pytest.approx(model(as_floats(test)).softmax(1).amax(1).tolist(), abs=1e-5)


@pytest.mark.parametrize("steps", [1, 2, 10])
@pytest.mark.parametrize("seed", range(3))
def test_short_attacks_on_honest_models_are_not_taken_for_masking(seed, steps):
    model, test = linear_problem(classes=2 + 4 * seed, seed=seed)
    assert run(model, test, THREAT, steps=steps, restarts=1, diagnostic_examples=100).warnings == []


def test_an_untrained_network_that_knows_one_class_is_told_so_and_not_called_masked():
    torch.manual_seed(0)
    model, (_, test) = WideResNet(10, 1, 2).eval(), linear_problem(count=30)
    model.fc.bias.data[0] = 5
    assert model(as_floats(test)).argmax(1).eq(0).all()
    result = run(model, test, THREAT, steps=4, restarts=1, diagnostic_examples=30)
    assert result.robust_accuracy > 0.2
    (warning,) = result.warnings
    assert "predicts one class, 'class 0', for 30 of 30" in warning


def test_figures_that_cannot_be_right_are_warned_of():
    def warnings(model, test, threat=THREAT, **settings):
        return " ".join(run(model, test, threat, restarts=1, **settings).warnings)

    model, test = linear_problem(10)
    images = test.take(np.arange(100))
    assert warnings(model, test) == ""
    assert "class order" in warnings(model, ImageSet(images, (test.labels + 3) % 10))
    assert "10 outputs, but the labels have only 2" in warnings(model, ImageSet(images, test.labels % 2))
    assert "threat.epsilon=128/255" in warnings(model, test, L2(128))
    assert "/255" not in warnings(model, test, L2(1.5))


def test_a_model_that_rightly_answers_one_class_is_left_alone():
    model = by_first_pixel(lambda pixel: pixel > 0.9)
    assert run(model, grey_images(40), THREAT, steps=4).warnings == []


class TopRow(Linf):
    def project(self, perturbed, images):
        return torch.cat([super().project(perturbed, images)[:, :, :1], images[:, :, 1:]], 2)


def test_autoattack_keeps_to_a_threat_that_narrows_its_ball(monkeypatch):
    pytest.importorskip("pyautoattack")
    monkeypatch.setattr("rst.evaluation.autoattack.STEPS", 10)
    monkeypatch.setattr("rst.evaluation.autoattack.QUERIES", 20)
    (model, test), threat = linear_problem(4, count=40), TopRow(0.1)
    result = run(model, test, threat, name="autoattack", save_images=True)
    assert np.array_equal(result.images[:, :, 1:], as_floats(test)[:, :, 1:])
    # On a linear model, two steps of the margin attack are exact.
    assert result.robust.tolist() == run(model, test, threat, name="fast").robust.tolist()
    assert 0 < result.robust.sum() < result.correct.sum() and "TopRow allows less" in result.warnings[-1]


def test_autoattack_refuses_oblong_images_before_any_work():
    pytest.importorskip("pyautoattack")
    check_suite(Suite("autoattack"), THREAT, 10, (8, 12, 1))
    with pytest.raises(RstError, match="not 8×12"):
        check_suite(Suite("autoattack"), L2(0.5), 10, (8, 12, 1))
