"""What an evaluation reports, leaves behind and leaves alone."""

import csv
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.stats import binomtest
from torch import nn

from rst._runtime.world import World
from rst.attacks import Found, Linf, Spatial
from rst.config._identity import STAGE_VERSIONS
from rst.data.image_set import ImageSet
from rst.errors import RstError
from rst.evaluation import AttackEvaluator, Evaluator, Stage, Suite, evaluate
from rst.evaluation.result import wilson_interval
from rst.models import WideResNet
from tests.evaluation.toys import Counting, Wrapped, as_floats, exactly_robust, linear_problem, run

THREAT = Linf(8 / 255)
# So short that the outcome hangs on the random starts.
CHANCY = {"steps": 2, "step_size": 6 / 255, "restarts": 4}


@pytest.mark.parametrize(("successes", "trials"), [(0, 1), (1, 1), (0, 50), (7, 50), (50, 50), (5953, 10_000)])
def test_intervals_agree_with_scipy(successes, trials):
    expected = binomtest(successes, trials).proportion_ci(0.95, "wilson")
    assert wilson_interval(successes, trials) == pytest.approx(list(expected), abs=1e-12)


def test_report_and_files(tmp_path):
    model, test = linear_problem()
    test = ImageSet(test.take(np.arange(100)), test.labels, [r"$\oops$", "=1+1"])
    report = json.loads(json.dumps(run(model, test, THREAT, tmp_path, diagnostic_examples=100).as_report()))
    correct, robust = (exactly_robust(model, test, epsilon) for epsilon in (0, THREAT.epsilon))
    assert report["threat"] == {"name": "linf", "epsilon": 8 / 255}
    assert report["attack"].items() >= {"suite": "pgd", "steps": 40, "step_size": 0.01, "restarts": 5}.items()
    assert report["robust_interval"] == wilson_interval(robust.sum(), 100)
    assert sum(report["broken_by"].values()) == (~robust).sum()
    for label, entry in enumerate(report["per_class"]):
        mine = test.labels == label
        assert list(entry.values()) == [
            test.class_names[label],
            mine.sum(),
            correct[mine].mean(),
            mine.sum(),
            robust[mine].mean(),
        ]
    assert len(report["curve"]) == 7
    for point in report["curve"]:
        assert point["accuracy"] == exactly_robust(model, test, point["epsilon"]).mean()

    lines = list(csv.DictReader((tmp_path / "outcomes.csv").read_text().splitlines()))
    assert [(int(line["row"]), line["robust"] == "1") for line in lines] == list(enumerate(robust))
    assert all((line["attacked_prediction"] == line["label"]) == (line["robust"] == "1") for line in lines)
    for name in ("curve.png", "broken_examples.png"):
        with Image.open(tmp_path / name) as figure:
            assert np.asarray(figure).std() > 10


def test_the_model_and_torch_are_left_as_they_were():
    _, test = linear_problem(count=8)
    for dtype in (torch.float32, torch.float64):
        model = nn.Sequential(nn.Dropout(), WideResNet(10, 1, 2)).to(dtype)
        model[1].bn1.eval()
        model[1].fc.bias.requires_grad_(False)

        def snapshot(model=model):
            return (
                [module.training for module in model.modules()],
                [(each.requires_grad, each.grad, each.dtype, each.stride()) for each in model.parameters()],
                [each.tolist() for each in model.buffers()],
                torch.get_rng_state().tolist(),
                torch.get_float32_matmul_precision(),
            )

        before = snapshot()
        assert run(model, test, THREAT, steps=4, restarts=1, diagnostic_examples=2).warnings == []
        assert snapshot() == before


def test_the_callers_modes_do_not_reach_the_attack():
    model, test = linear_problem()
    seen = set()

    def forward(model, images):
        seen.add((model(images).dtype, images.is_contiguous(), torch.get_float32_matmul_precision()))
        return model(images)

    torch.set_float32_matmul_precision("medium")
    try:
        with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
            result = run(Wrapped(model, forward), test, THREAT)
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")
    assert seen == {(torch.float32, True, "highest")}
    assert result.robust.tolist() == exactly_robust(model, test, THREAT.epsilon).tolist()


def test_broken_images_cost_nothing_and_batches_stay_full():
    model, test = linear_problem(count=128)
    counting = Counting(model)
    survivors = run(counting, test, THREAT, batch_size=16, steps=10, restarts=2).robust.sum()
    last_restart = [16] * (survivors // 16) + [survivors % 16]
    assert 16 < survivors < 100
    assert counting.sizes[-11 * len(last_restart) :] == 11 * last_restart


@dataclass(frozen=True)
class ThreadWorld(World):
    """Ranks as threads. The command's test has real processes."""

    slots: list = None
    barrier: threading.Barrier = None

    def gather(self, value):
        self.slots[self.rank] = value
        self.barrier.wait()
        values = list(self.slots)
        self.barrier.wait()
        return values

    def any(self, *flags):
        return np.max(self.gather(flags), 0).tolist()


@pytest.mark.parametrize(
    ("threat", "settings"),
    [
        (THREAT, CHANCY),
        (THREAT, {"name": "fast_and_pgd", **CHANCY}),
        (THREAT, {"examples": 2, **CHANCY}),
        (Spatial(4, 0.02), {"name": "grid", "examples": 6}),
    ],
)
def test_no_batch_size_or_number_of_ranks_changes_the_result(threat, settings):
    test = linear_problem()[1]
    slots, barrier = [None] * 3, threading.Barrier(3, timeout=60)
    models = [linear_problem()[0] for _ in slots]
    expected = run(models[0], test, threat, diagnostic_examples=20, **settings)

    def as_rank(rank):
        world = ThreadWorld(torch.device("cpu"), rank, 3, slots=slots, barrier=barrier)
        return evaluate(
            models[rank],
            test,
            threat,
            Suite(batch_size=7, diagnostic_examples=20, **{"name": "pgd"} | settings),
            world=world,
        )

    with ThreadPoolExecutor(3) as pool:
        for result in pool.map(as_rank, range(3)):
            assert result.broken_by.tolist() == expected.broken_by.tolist()
            assert result.as_report() == expected.as_report()


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr("rst.evaluation.running.write_outputs", lambda *arguments: None)


def test_an_interrupted_evaluation_resumes(tmp_path, no_figures):
    model, test = linear_problem()
    whole = Counting(model)
    expected = run(whole, test, THREAT, batch_size=2, **CHANCY)
    assert len(set(expected.broken_by)) > 3
    for share in (0.3, 0.8):
        with pytest.raises(KeyboardInterrupt):
            run(
                Counting(model, int(share * len(whole.sizes))),
                test,
                THREAT,
                tmp_path / str(share),
                batch_size=2,
                **CHANCY,
            )
        rest = Counting(model)
        resumed = run(rest, test, THREAT, tmp_path / str(share), batch_size=2, **CHANCY)
        assert resumed.broken_by.tolist() == expected.broken_by.tolist()
        assert len(rest.sizes) < (1.1 - share) * len(whole.sizes)


@pytest.mark.parametrize("change", ["weights", "code", "data", "threat", "seed", "examples"])
def test_a_saved_state_serves_only_the_same_evaluation(tmp_path, no_figures, change):
    model, test = linear_problem()
    arguments = {"model": Wrapped(model, nn.Module.__call__), "test": test, "threat": THREAT, **CHANCY}
    first = run(folder=tmp_path, **arguments)
    arguments |= {
        "weights": {"model": Wrapped(linear_problem(seed=1)[0], nn.Module.__call__)},
        "code": {"model": Wrapped(model, lambda model, images: -model(images))},
        "data": {"test": test.subset(np.r_[0, 1, 99:1:-1])},
        "threat": {"threat": Linf(0.02)},
        "seed": {"seed": 1},
        "examples": {"examples": 50},
    }[change]
    second = run(folder=tmp_path, **arguments)
    assert second.broken_by.tolist() == run(**arguments).broken_by.tolist() != first.broken_by.tolist()


def test_a_state_from_another_version_of_the_evaluation_is_not_resumed(tmp_path, no_figures, monkeypatch):
    model, test = linear_problem()
    run(Counting(model), test, THREAT, tmp_path, **CHANCY)
    resumed, afresh, whole = (Counting(model) for _ in range(3))
    run(resumed, test, THREAT, tmp_path, **CHANCY)
    monkeypatch.setitem(STAGE_VERSIONS, "version.evaluation", 99)
    run(afresh, test, THREAT, tmp_path, **CHANCY)
    run(whole, test, THREAT, **CHANCY)
    assert len(resumed.sizes) < len(afresh.sizes) == len(whole.sizes)


def test_a_damaged_state_is_made_again_and_a_newer_one_refused(tmp_path, no_figures, capsys):
    model, test = linear_problem()
    expected = run(model, test, THREAT, tmp_path, steps=1).as_report()
    (file,) = tmp_path.glob("*.npz")
    file.write_bytes(file.read_bytes()[:200])
    assert run(model, test, THREAT, tmp_path, steps=1).as_report() == expected
    assert f"{file.name} is damaged" in capsys.readouterr().out
    np.savez(file, format=2)
    with pytest.raises(RstError, match="upgrade rst"):
        run(model, test, THREAT, tmp_path, steps=1)


@pytest.mark.parametrize("suite", ["pgd", "fast"])
def test_saved_images_give_the_reported_accuracy(tmp_path, monkeypatch, suite):
    monkeypatch.setattr("rst.evaluation.stages.draw_broken_examples", lambda *arguments: None)
    model, test = linear_problem(4)
    settings = {"name": suite, "examples": 70, "batch_size": 2, "restarts": 1}
    run(Counting(model), test, THREAT, tmp_path, **settings)
    with pytest.raises(KeyboardInterrupt):
        run(Counting(model, 200), test, THREAT, tmp_path, save_images=True, **settings)
    result = run(Counting(model), test, THREAT, tmp_path, save_images=True, **settings)
    with np.load(tmp_path / "adversarial.npz") as saved:
        images, labels, rows = torch.from_numpy(saved["images"]), saved["labels"], saved["rows"]
    assert (images.dtype, images.shape) == (torch.float32, (70, 3, 6, 6))
    assert np.array_equal(images, result.images) and np.array_equal(labels, test.labels[rows])
    assert (result.correct & ~result.robust).sum() > 8
    assert (model(images).argmax(1).numpy() == labels).tolist() == result.robust.tolist()
    assert THREAT.distance(images, as_floats(test)[rows]).max() == pytest.approx(THREAT.epsilon, abs=1e-6)


class Brightness(Evaluator):
    def run(self, trial):
        def work(batch):
            return torch.stack([trial.subject.predict(batch.images), batch.images.mean((1, 2, 3))], 1)

        rows = np.sort(trial.drawn)
        predictions, means = trial.measure(work, rows, "Means", settings={}, size=5).T
        broken_by = np.where(predictions == trial.subject.labels[rows], "", "clean")
        outcomes = dict.fromkeys(["predictions", "attacked_predictions"], predictions.astype(int))
        return trial.result(
            attack={"name": "none"}, rows=rows, broken_by=broken_by, stages=[], columns={"mean": means}, **outcomes
        )


def test_a_suite_that_makes_no_attack_resumes_and_adds_columns(tmp_path):
    model, test = linear_problem()
    with pytest.raises(KeyboardInterrupt):
        run(Counting(model, 22), test, THREAT, tmp_path, name=f"{__name__}.Brightness")
    rest = Counting(model)
    run(rest, test, THREAT, tmp_path, name=f"{__name__}.Brightness")
    assert rest.sizes.count(5) == 5
    means = [float(line["mean"]) for line in csv.DictReader((tmp_path / "outcomes.csv").read_text().splitlines())]
    assert means == pytest.approx(as_floats(test).mean((1, 2, 3)).tolist())


class Unnamed(AttackEvaluator):
    """Its settings forget the number of steps."""

    def __init__(self, steps):
        self.steps = steps

    def settings(self, trial):
        return {"name": "unnamed"}

    def stages(self, trial):
        return [Stage("first rows", lambda batch: Found(batch.rows < self.steps, batch.images))]


def test_a_users_suite_never_resumes_the_work_of_other_keys(tmp_path, no_figures):
    model, test = linear_problem(wrong=0)
    for steps in (10, 30):
        assert (~run(model, test, THREAT, tmp_path, name=f"{__name__}.Unnamed", steps=steps).robust).sum() == steps


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize(("suite", "classes"), [("pgd", 2), ("autoattack", 10)])
def test_the_default_device_is_the_gpu_and_the_model_stays_where_it_was(suite, classes):
    model, test = linear_problem(classes, count=60)
    result = evaluate(model, test, Linf(4 / 255), Suite(suite))
    assert result.robust.tolist() == exactly_robust(model, test, 4 / 255).tolist()
    assert model[1].weight.device.type == "cpu"
