"""The suites against closed forms and reference values."""

import os
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from rst._cli import compose
from rst.attacks import L1, L2, Grid, Linf, Spatial
from rst.data.image_set import ImageSet
from rst.data.sources import load_test_set
from rst.errors import RstError
from rst.evaluation import Suite, autoattack, check_suite, suite_from_config
from rst.evaluation.subject import Examples
from rst.models import WideResNet, load_model
from rst.pipeline.evaluate_inputs import resolve
from tests.evaluation.toys import Counting, Wrapped, as_floats, exactly_robust, linear_problem, run

FULL = pytest.mark.skipif(not os.environ.get("RST_TEST_FULL"), reason="takes minutes: set RST_TEST_FULL=1")
BALLS = {"linf": (Linf(4 / 255), (0, 256)), "l2": (L2(0.12), (40, 216)), "l1": (L1(0.5), (0, 256))}


@pytest.mark.parametrize(
    ("suite", "classes", "norm"),
    [
        ("pgd", 2, "linf"),
        ("pgd", 2, "l2"),
        ("fast", 2, "linf"),
        ("fast", 3, "l2"),
        ("fast", 10, "linf"),
        ("fast", 10, "l2"),
        ("pgd", 2, "l1"),
        ("fast", 10, "l1"),
        ("autoattack", 4, "l1"),
        ("apgd", 10, "linf"),
        ("apgd", 4, "l2"),
        ("autoattack", 10, "linf"),
        ("autoattack", 5, "l2"),
    ],
)
def test_a_linear_model_has_the_robust_accuracy_of_the_closed_form(suite, classes, norm, monkeypatch):
    if suite not in ("pgd", "fast"):
        pytest.importorskip("pyautoattack")
    monkeypatch.setattr(autoattack, "QUERIES", 100)
    monkeypatch.setattr(autoattack, "STEPS", 30)
    threat, pixels = BALLS[norm]
    model, test = linear_problem(classes, count=60, pixels=pixels)
    expected = exactly_robust(model, test, threat.epsilon, norm)
    before = torch.get_rng_state()
    result = run(model, test, threat, name=suite, diagnostic_examples=60)
    assert torch.equal(torch.get_rng_state(), before)
    assert 0.1 < expected.mean() < result.standard_accuracy - 0.1
    assert result.robust.tolist() == expected.tolist()
    assert result.warnings == []
    assert (result.attack["name"] == "AutoAttack") == (suite == "autoattack")


@pytest.mark.parametrize("part", ["apgd-ce", "apgd-t", "fab-t", "square"])
def test_each_part_breaks_what_it_does_under_the_librarys_own_driver(part, monkeypatch):
    library = pytest.importorskip("pyautoattack")
    monkeypatch.setattr(autoattack, "QUERIES", 200)
    model, test = linear_problem(4, count=40, wrong=0)
    threat = Linf(8 / 255)
    images, labels = as_floats(test).contiguous(), torch.tensor(test.labels)
    ours, batch = (
        autoattack._LibraryAttacks(model.requires_grad_(False), threat, 0),
        Examples(images, labels, torch.arange(40)),
    )
    attack, places = {
        "apgd-ce": (ours.apgd, [0]),
        "apgd-t": (ours.apgd, [1, 2, 3]),
        "fab-t": (ours.fab, [1, 2, 3]),
        "square": (lambda _, batch: ours.square(batch), [0]),
    }[part]
    found = torch.stack([attack(place, batch).broken for place in places]).any(0)
    driver = library.AutoAttack(model, eps=threat.epsilon, seed=0)
    driver.attacks_to_run, driver.square.n_queries = [part], 200
    driver.apgd_targeted.n_target_classes = driver.fab.n_target_classes = 3
    expected = driver.run_standard_evaluation(images, labels)[1] != labels
    assert 5 < expected.sum() < 40
    assert found.tolist() == expected.tolist()


def test_apgd_spends_nothing_on_broken_images():
    pytest.importorskip("pyautoattack")
    model, test = linear_problem(10, count=20)
    counting = Counting(model)
    assert run(counting, test, Linf(0.2), name="apgd").robust_accuracy == 0
    assert len(counting.sizes) < 16


def test_autoattack_takes_a_model_that_passes_no_gradient(monkeypatch):
    pytest.importorskip("pyautoattack")
    monkeypatch.setattr(autoattack, "STEPS", 5)
    monkeypatch.setattr(autoattack, "QUERIES", 300)
    model, test = linear_problem(4, count=40)
    detached = Wrapped(model, lambda model, images: model(images.detach()))
    result = run(detached, test, Linf(8 / 255), name="autoattack", diagnostic_examples=40)
    assert any("Square attack breaks" in warning for warning in result.warnings)


def test_the_grid_agrees_with_trying_every_point():
    model, test = linear_problem(count=30)
    threat, images = Spatial(4, 0.02), as_floats(test)
    right = [
        model(threat.transform(images, point[0].expand(30), point[1:].expand(30, 2))).argmax(1).numpy() == test.labels
        for point in Grid(threat).points()
    ]
    result = run(model, test, threat, name="grid", diagnostic_examples=30)
    assert len(right) == 775
    assert result.robust.tolist() == np.all(right, 0).tolist()
    assert result.curve[0]["accuracy"] == result.standard_accuracy > result.curve[-1]["accuracy"] > 0


@pytest.mark.parametrize(
    ("suite", "threat", "classes", "cause"),
    [
        ("apgd", Linf(0.1), 3, "at least 4 classes"),
        ("autoattack", L2(1), 2, "at least 4 classes"),
        ("grid", Linf(0.1), 10, "does not fit"),
        ("pgd", Spatial(), 10, "does not fit"),
        ("apgd", Linf(0.1), 10, "'autoattack' extra"),
    ],
)
def test_suites_that_cannot_run_are_refused_early(suite, threat, classes, cause, monkeypatch):
    monkeypatch.setattr("rst.evaluation.autoattack.find_spec", lambda name: None)
    with pytest.raises(RstError, match=cause):
        check_suite(Suite(suite), threat, classes)


@pytest.mark.parametrize(
    "settings",
    [
        {"name": "fgsm"},
        {"examples": 0},
        {"restarts": 0},
        {"steps": 1.5},
        {"step_size": -1},
        {"seed": -1},
        {"steps": 10**6},
        {"restarts": 10**5},
    ],
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(RstError, match="|".join([*settings, "fgsm"])):
        Suite(**settings)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda model, test: (linear_problem(3)[0], test), "has 3 classes, but the test set has 2"),
        (lambda model, test: (nn.Conv2d(1, 2, 1), test), "does not take images of 6×6×3"),
        (lambda model, test: (Wrapped(model, lambda m, x: (m(x), x)), test), "not a tuple"),
        (lambda model, test: (model, test.without_labels()), "needs labelled images"),
        (lambda model, test: (model, test.subset(np.arange(0))), "needs labelled images"),
    ],
)
def test_a_model_and_images_that_do_not_fit_are_refused(change, cause):
    with pytest.raises(RstError, match=cause):
        run(*change(*linear_problem()), Linf(0.01))


def test_the_manuals_own_suite_runs_and_gets_its_arguments(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/evaluation.md").read_text(encoding="utf-8")
    (tmp_path / "my_suites.py").write_text(re.findall(r"```python\n(.*?)```", page, re.S)[-1])
    monkeypatch.syspath_prepend(tmp_path)
    model, test = linear_problem()
    name = "my_suites.Brighter"
    words = ["checkpoint=x", "evaluation=custom", f"evaluation._target_={name}", "+evaluation.arguments.scale=0.5"]
    config, _ = resolve(compose("evaluate", words))
    assert suite_from_config(config.evaluation, config.threat) == Suite(name, options={"scale": 0.5}).resolved(
        Linf(0.4)
    )
    result = run(model, test, Linf(0.4), name=name, options={"scale": 0.5})
    expected = result.correct & (model((as_floats(test) + 0.2).clamp(0, 1)).argmax(1).numpy() == test.labels)
    assert result.robust.tolist() == expected.tolist() != result.correct.tolist()
    assert result.attack == {"suite": name, "name": "Brighter", "scale": 0.5, "seed": 0}
    with pytest.raises(RstError, match="unexpected keyword argument 'shared'"):
        check_suite(Suite(name, options={"shared": 1}), Linf(0.1), 2)
    with pytest.raises(RstError, match="must be a subclass"):
        Suite("torch.nn.Linear")


@pytest.mark.parametrize("suite", ["pgd", "fast"])
@pytest.mark.parametrize(
    "forward",
    [lambda model, images: model(images).squeeze(), lambda model, images: model(images.sub_(0.5) + 0.5)],
    ids=["squeezing", "in place"],
)
def test_a_network_with_habits_gets_the_right_figure(suite, forward):
    model, test = linear_problem(count=33)
    result = run(Wrapped(model, forward), test, Linf(8 / 255), name=suite, batch_size=4, restarts=1)
    assert result.robust.tolist() == exactly_robust(model, test, 8 / 255).tolist()


def test_a_hook_is_part_of_the_network():
    torch.manual_seed(0)
    model, (_, test) = WideResNet(10, 1, 2).eval(), linear_problem(count=8)
    plain = run(model, test, Linf(0), steps=1, restarts=1)
    model.register_forward_hook(lambda module, images, logits: -logits)
    assert run(model, test, Linf(0), steps=1, restarts=1).predictions.tolist() == (1 - plain.predictions).tolist()


def test_unnamed_labels_need_not_reach_the_last_class():
    model, test = linear_problem(3)
    rows = np.flatnonzero(test.labels < 2)
    report = run(model, ImageSet(test.take(rows), test.labels[rows]), Linf(0), steps=1).as_report()
    assert list(report["per_class"][2].values()) == ["2", 0, None, 0, None]


@pytest.fixture(scope="module")
def cifar10(shared_data):
    return load_test_set("cifar10", shared_data / "cifar10")


@pytest.mark.parametrize(("name", "right"), [("carmon_wrn10_2", 5156), ("deepmind_wrn10_1", 4648)])
def test_reference_clean_accuracy(reference_data, cifar10, name, right):
    result = run(load_model(reference_data / f"{name}.pt"), cifar10, Linf(0), examples=200, steps=1, restarts=1)
    assert (result.standard_accuracy_all, result.examples_all) == (right / 10_000, 10_000)


@pytest.mark.parametrize(
    ("settings", "robust"),
    [
        # The reference attack has 40 steps and 5 restarts; on this model its further work breaks no more images.
        ({"steps": 10, "step_size": 0.01, "restarts": 1}, 145),
        pytest.param({}, 145, marks=FULL),
        pytest.param({"name": "apgd"}, 136, marks=FULL),
    ],
)
def test_reference_robust_accuracy(reference_data, cifar10, settings, robust):
    model = load_model(reference_data / "carmon_wrn10_2.pt")
    result = run(model, cifar10.subset(np.arange(500)), Linf(4 / 255), **settings)
    assert (result.correct.sum(), result.robust.sum()) == (247, robust)
