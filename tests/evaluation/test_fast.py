"""evaluation=fast and its attack. test_suites.py compares it with the closed form."""

from functools import partial

import numpy as np
import pytest
import torch

from rst.attacks import L2, PGD, Linf, Spatial
from rst.attacks.margin import MarginAttack
from rst.config import Evaluation, Threat
from rst.data import ImageSet
from rst.errors import RstError
from rst.evaluation import Suite, evaluate
from tests.evaluation.toys import Counting, Wrapped, as_floats, exactly_robust, linear_problem, run

THREAT = Linf(6 / 255)


def misleading_at_first(model, images):
    """The linear model, but with a gradient that points backwards on the 256 grey levels, where the sorting stays."""
    on_levels = ((255 * images - (255 * images).round()).abs() < 0.01).flatten(1).any(1)
    on_levels &= ((510 * images - (510 * images).round()).abs() < 0.01).flatten(1).all(1)
    return torch.where(on_levels[:, None], model(2 * images.detach() - images), model(images))


def rough(model, images):
    """Ripples whose gradient drowns the model's, so that the outcome hangs on every step."""
    return model(images + 0.002 * (1500 * images).sin())


def test_huge_logits_change_nothing():
    model, test = linear_problem(10)
    scaled = run(Wrapped(model, lambda model, images: 1000 * model(images)), test, THREAT, name="fast")
    assert scaled.robust.tolist() == exactly_robust(model, test, THREAT.epsilon).tolist()


def test_it_counts_its_passes_and_stops_early_on_an_honest_model():
    model, test = linear_problem(10)
    counted = []

    def counting(model, images):
        counted.append(len(images) * (2 if images.requires_grad else 1))
        return model(images)

    result = run(Wrapped(model, counting), test, Linf(2 / 255), name="fast")
    assert result.stages == ["sort", "near", "nearest", "near-again"]
    assert result.as_report()["passes"] == sum(counted[counted.index(100) :]) < 2000 * result.robust.sum() / 15
    assert "AutoAttack" not in str(result.as_report())


def test_it_spends_more_where_the_sorting_is_misled():
    model, test = linear_problem(10)
    result = run(Wrapped(model, misleading_at_first), test, THREAT, name="fast")
    assert not (result.broken_by == "sort").any()
    assert "wider" in result.stages
    assert result.robust.tolist() == exactly_robust(model, test, THREAT.epsilon).tolist()


def test_it_goes_on_until_a_stage_finds_nothing():
    pytest.importorskip("pyautoattack")
    model, test = linear_problem(10)
    fast, apgd = (run(Wrapped(model, rough), test, THREAT, name=name, batch_size=1000) for name in ("fast", "apgd"))
    assert "wider" in fast.stages and fast.stages[-1] not in fast.broken_by
    assert fast.robust.sum() <= apgd.robust.sum()


def test_beside_pgd_every_error_counts_and_pgd_keeps_its_own_figure():
    model, test = linear_problem(10)
    network = Wrapped(model, lambda model, images: 30 * model(images))
    fast, pgd, both = (run(network, test, THREAT, name=name, steps=5, restarts=2) for name in ("fast", "pgd", "auto"))
    assert both.robust.tolist() == (fast.robust & pgd.robust).tolist() != pgd.robust.tolist()
    assert both.as_report()["pgd_robust_accuracy"] == pgd.robust_accuracy
    assert f"{pgd.robust_accuracy:.2%}" in both.notes[0]


def test_the_errors_that_a_check_finds_count_on_all_images():
    """The gradient points away from every error, so that only the check's noise finds any."""
    model, test = linear_problem()
    network, threat = Wrapped(model, lambda model, images: model(2 * images.detach() - images)), Linf(0.1)
    unchecked = run(network, test, threat, name="fast")
    result = run(network, test, threat, name="fast", diagnostic_examples=50, save_images=True)
    assert (result.broken_by == "check-noise").sum() > result.checks["noise"]["count"] > 0
    assert result.robust_accuracy < unchecked.robust_accuracy
    assert (model(torch.tensor(result.images)).argmax(1).numpy() == test.labels).tolist() == result.robust.tolist()
    assert threat.distance(torch.tensor(result.images), as_floats(test)).max() <= 0.1 + 1e-6


def test_the_default_suite_follows_the_threat_in_python_and_in_a_config():
    model, test = linear_problem(count=4)
    assert evaluate(model, test, THREAT).attack["suite"] == Evaluation().resolved(Threat()).suite == "fast"
    spatial = Threat(name="spatial", epsilon=None, max_angle=1, max_shift=0.1)
    assert Suite().resolved(Spatial()).name == Evaluation(steps=3).resolved(spatial).suite == "grid"
    for key in ("steps", "step_size", "restarts"):
        assert Suite(**{key: 1}).resolved(THREAT).name == Evaluation(**{key: 1}).suite_for(Threat()) == "fast_and_pgd"


@pytest.mark.parametrize("steps", [1, 2, 5, 10, 40, 100])
@pytest.mark.parametrize("ball", [Linf(8 / 255), Linf(0.1), L2(8 / 255)])
def test_a_resolved_config_has_the_step_of_the_attack_and_crosses_the_ball(ball, steps):
    threat = Threat(**ball.describe())
    resolved = Evaluation(steps=steps).resolved(threat)
    assert resolved == resolved.resolved(threat) and resolved.restarts == 5
    assert resolved.step_size == pytest.approx(PGD.for_evaluation(ball, steps).step_size)
    assert steps * resolved.step_size >= min(steps, 2) * ball.epsilon


def with_a_hidden_pit(model, images):
    """The gradient leads to a margin of 0.05. The errors lie in a quarter of the ball, to which no gradient points."""
    slope, pit = ((images - 128 / 255) / THREAT.epsilon).flatten(1).T[:2]
    margin = 1 - 0.95 * slope - 2 * (pit > 0.5)
    # Outputs of exactly 1 and 0 would be taken for probabilities.
    return torch.stack([margin, -margin], 1) / 2


def test_six_further_starts_find_what_only_chance_can(monkeypatch):
    monkeypatch.setattr("rst.evaluation.fast._ROUGH", {})
    grey = ImageSet(np.full((1000, 2, 2, 3), 128, np.uint8), np.zeros(1000, int), ["safe", "pit"])
    network = Wrapped(linear_problem()[0], with_a_hidden_pit)
    result = run(network, grey, THREAT, name="fast", save_images=True)
    assert (result.broken_by == "nearest").mean() == pytest.approx(1 / 4, abs=0.04)
    assert result.robust.mean() == pytest.approx((3 / 4) ** 7, abs=0.04)
    found = torch.as_tensor(result.images)[result.broken_by == "near-again"]
    assert network(found).argmax(1).all()
    assert (found - 128 / 255).abs().max() <= THREAT.epsilon + 1e-6


def test_neither_batches_nor_a_resume_change_an_outcome(tmp_path, monkeypatch):
    monkeypatch.setattr("rst.evaluation.running.write_outputs", lambda *arguments: None)
    model, test = linear_problem(4, count=40)
    # In float64, since a matrix product rounds differently in another batch, and the ripples would amplify that.
    model.double()
    weight, bias = model[1].weight.detach(), model[1].bias.detach()
    network = Wrapped(lambda images: (images.flatten(1).double() @ weight.T + bias).float(), rough)
    whole = Counting(network)
    expected = run(whole, test, THREAT, name="fast", save_images=True)
    assert len(set(expected.broken_by)) > 3 and "wider" in expected.stages
    nearly_all = Counting(network, len(whole.sizes) - 5)
    with pytest.raises(KeyboardInterrupt):
        run(nearly_all, test, THREAT, tmp_path, name="fast", save_images=True)
    resumed = run(Counting(network), test, THREAT, tmp_path, name="fast", save_images=True, batch_size=21)
    assert resumed.as_report() == expected.as_report()
    assert np.array_equal(resumed.images, expected.images)


def test_its_batches_are_full():
    model, test = linear_problem(10, count=512)
    counting = Counting(model)
    run(counting, test, Linf(2 / 255), name="fast", batch_size=32)
    assert max(counting.sizes) == 32
    assert np.mean(counting.sizes) > 24


@pytest.mark.parametrize("count", [0, 60])
def test_the_attack_alone_finds_the_closed_forms_errors(count):
    model, test = linear_problem(5, count=60)
    images, labels = as_floats(test)[:count], torch.tensor(test.labels)[:count]
    broken, perturbed = MarginAttack(THREAT, chunk=16).find_errors(model, images, labels)
    assert (~broken).tolist() == exactly_robust(model, test, THREAT.epsilon)[:count].tolist()
    assert (model(perturbed).argmax(1) != labels).tolist() == broken.tolist()
    assert ((perturbed - images).abs() <= THREAT.epsilon + 1e-6).all()


@pytest.mark.parametrize("name", ["pgd", "fast_and_pgd"])
def test_a_step_with_which_pgd_cannot_cross_the_ball_is_refused(name):
    attack = partial(run, *linear_problem(), THREAT, name=name, steps=2, restarts=1)
    assert not attack().warnings and not attack(step_size=THREAT.epsilon / 2).warnings
    with pytest.raises(RstError, match="cannot cross the ball"):
        attack(step_size=THREAT.epsilon / 3)
