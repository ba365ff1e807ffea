"""The teacher and the choice of pool images, as components that a user can replace."""

import csv
import json
import math

import numpy as np
import pytest
import torch
from torch import nn

from rst.errors import RstError
from rst.models import export_model, load_model, save_model
from rst.models.whitening_net import SlimWhiteningNet
from tests.makers import same_weights, smoke_run

HERE = "tests.pipeline.test_teacher_and_pool"
SMALL = "model=custom model._target_=tests.released.networks.linear watch.examples=0 trainer.precision=32"
RST = f"experiment=rst_trades {SMALL}"


class NearestMean(nn.Module):
    """It has no parameters, and no gradient passes through it."""

    def __init__(self, means):
        super().__init__()
        self.means = means

    def forward(self, images):
        return -torch.cdist(images.detach().flatten(1), self.means)


def nearest_mean(labelled, pool, seed, log):
    with open(log, "a") as file:  # noqa: PTH123
        print(len(labelled), len(pool), pool.labels, seed, file=file)
    images, labels = map(torch.stack, zip(*((image.flatten(), torch.tensor(y)) for image, y in labelled), strict=True))
    return NearestMean(torch.stack([images[labels == each].mean(0) for each in range(10)]))


def no_module(labelled):
    return len(labelled)


def every_third(labels):
    return np.arange(0, len(labels.labels), 3)


def nothing(labels):
    return labels.confidence > 2


def confidences(labels):
    return labels.confidence


def pool_table(folder):
    with (folder / "pool.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def test_a_users_teacher_is_called_once_and_sees_the_pool_without_labels(tmp_path):
    words = f"{RST} teacher._target_={HERE}.nearest_mean +teacher.arguments.log={tmp_path}/calls seed=3"
    folder, report = smoke_run(tmp_path, words)
    (folder / "report.json").unlink()
    assert smoke_run(tmp_path, words)[1] == report
    smoke_run(tmp_path, f"{words} pool.soft=true threat.epsilon=0.1")
    assert (tmp_path / "calls").read_text() == "130 1167 None 3\n"
    # Nearest means get 85 to 90% of these digits right.
    assert report["teacher_accuracy"] > 0.8 and report["pool_labels"]["accuracy"] > 0.8
    assert HERE in report["outside_data"]


def test_the_pool_table_gives_each_image_its_first_reason(tmp_path):
    folder, report = smoke_run(tmp_path, f"{RST} pool.select={HERE}.every_third pool.per_class=4")
    table = pool_table(folder)
    assert list(table[0]) == ["row", "file", "class", "confidence", "kept", "reason"]
    assert [int(line["row"]) for line in table] == list(range(1167))
    assert all(("pool.select" in line["reason"]) == bool(row % 3) for row, line in enumerate(table))
    assert sum(line["kept"] == "1" for line in table) == sum(not line["reason"] for line in table) == report["pool"]
    for name in {line["class"] for line in table[::3]}:
        ranked = sorted((line for line in table[::3] if line["class"] == name), key=lambda line: line["confidence"])
        assert [line["kept"] for line in ranked[::-1]] == (["1"] * 4 + ["0"] * 999)[: len(ranked)]


def test_a_pool_without_labels_has_its_table_too(tmp_path):
    folder, _ = smoke_run(tmp_path, f"experiment=robust_consistency {SMALL}")
    assert {(line["class"], line["confidence"], line["kept"]) for line in pool_table(folder)} == {("", "", "1")}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (f"teacher._target_={HERE}.no_module", "must return a trained torch.nn.Module, not a int"),
        (f"teacher._target_={HERE}.nearest_mean", "missing a required argument: 'log'"),
        (f"teacher._target_={HERE}.absent", "Cannot import teacher._target_"),
        (f"teacher._target_={HERE}.no_module teacher=pretrained", "only one of"),
        ("pool.select=everything", "pool.select=everything"),
        (f"pool.select={HERE}.nothing", "keeps none"),
        (f"pool.select={HERE}.confidences", "must return the rows to keep"),
    ],
)
def test_a_faulty_component_is_named(tmp_path, words, message):
    with pytest.raises(RstError, match=message):
        smoke_run(tmp_path, f"{RST} {words}")


@pytest.mark.parametrize("pool", ["heldout", "none"])
def test_distillation_gets_its_teacher_with_or_without_a_pool(tmp_path, pool):
    students = []
    for beta in (1, 6):
        teacher, _ = smoke_run(tmp_path, f"experiment=trades {SMALL} objective.beta={beta}")
        folder, report = smoke_run(tmp_path, f"experiment=adaad {SMALL} pool={pool} teacher.checkpoint={teacher}")
        students.append(folder / "model.safetensors")
    assert not same_weights(*students)
    assert report["pool"] == (1167 if pool == "heldout" else 0)
    assert report["teacher_accuracy"] == json.loads((teacher / "report.json").read_text())["standard_accuracy"]
    assert set(torch.load(folder / "last.ckpt")["state_dict"]) == {"network.1.weight", "network.1.bias"}


@pytest.mark.parametrize("model", ["model=whitening_net", "model=wrn10_1", SMALL])
def test_a_student_starts_from_its_teachers_weights(tmp_path, model):
    words = f"experiment=few_labels {model} schedule.optimizer=sgd teacher.schedule.optimizer=sgd evaluation.examples=4"
    folder, report = smoke_run(tmp_path, f"{words} schedule.learning_rate=1e-12 watch.examples=0 guard.enabled=false")
    teacher = folder / "teacher.safetensors"
    first, second = (load_model(path, trust=True).parameters() for path in (teacher, folder))
    assert all(torch.allclose(ours, theirs, atol=1e-7) for ours, theirs in zip(first, second, strict=True))
    assert "model.from_teacher" not in report["warning_keys"]


@pytest.mark.parametrize("flip", [True, False])
def test_the_few_labels_model_is_stored_and_exported_with_its_mirror_image_where_that_keeps_the_class(tmp_path, flip):
    words = f"experiment=few_labels data.flip={flip} evaluation.examples=4 watch.examples=0 trainer.precision=32"
    folder, report = smoke_run(tmp_path, words)
    student, images = load_model(folder), torch.rand(3, 1, 8, 8)
    export_model(student, tmp_path / "model.pt2", images)
    for network in (student, load_model(folder / "last.ckpt"), torch.export.load(tmp_path / "model.pt2").module()):
        assert torch.allclose(network(images), network(images.flip(3)), atol=1e-5) == flip
    assert report["settings"]["model.mirror"] == flip
    # The teacher's statistics come from one pass over its labelled images, and not from its eight steps.
    assert load_model(folder / "teacher.safetensors").norms[0].num_batches_tracked == math.ceil(
        report["labelled"] / 128
    )


@pytest.mark.parametrize("flip", [True, False])
def test_a_checkpoint_and_a_named_teacher_keep_their_mirror_only_where_it_keeps_the_class(tmp_path, flip):
    save_model(SlimWhiteningNet(channels=1, mirror=True), start := tmp_path / "start.safetensors")
    words = f"experiment=rst_trades model.checkpoint={start} teacher.model=slim_whitening_net data.flip={flip}"
    folder, images = smoke_run(tmp_path, f"{words} allow_leak=true")[0], torch.rand(3, 1, 8, 8)
    for name in ("model.safetensors", "last.ckpt", "teacher.safetensors"):
        network = load_model(folder / name)
        assert torch.allclose(network(images), network(images.flip(3)), atol=1e-5) == flip


def test_another_network_as_teacher_gives_no_warm_start(tmp_path):
    _, report = smoke_run(
        tmp_path, f"{RST} teacher.model=whitening_net model.from_teacher=true teacher.test_examples=3"
    )
    assert "model.from_teacher" in report["warning_keys"]
    assert (report["teacher"]["attacked_examples"], report["examples"]) == (3, 32)
    assert (report["teacher_accuracy"] * 32).is_integer() and 0 < report["teacher_accuracy"] < 1


def test_a_teacher_is_shared_exactly_when_it_learns_from_the_same(tmp_path):
    def teachers(words):
        smoke_run(tmp_path, f"{RST} evaluation.examples=2 {words}")
        return len(list((tmp_path / "cache/teachers").iterdir()))

    for seed in (0, 1):
        np.save(tmp_path / f"{seed}.npy", np.random.default_rng(seed).integers(256, size=(40, 8, 8, 1), dtype=np.uint8))
    pool = f"pool=files pool.path={tmp_path}"
    assert teachers(f"{pool}/0.npy data.augment=strong") == 1
    assert teachers(f"{pool}/1.npy teacher.augment=strong data.augment=cutout") == 1
    assert teachers(f"{pool}/0.npy teacher=semi_supervised") == 2
    assert teachers(f"{pool}/1.npy teacher=semi_supervised") == 3
