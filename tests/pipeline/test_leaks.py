"""No model is scored on what it learnt. The images are noise with arbitrary labels, so only a leak beats chance."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from rst._cli import compose
from rst._runtime.world import World
from rst.errors import RstError
from rst.pipeline.checkpoint_evaluation import evaluate_checkpoint
from rst.pipeline.evaluate_inputs import resolve
from tests.makers import smoke_run
from tests.offline_wandb import offline_runs

CLASSES = "abcd"
# Chance is 25%. Of 20 or more test images, over 60% are right by chance less than once in 1,000 times.
CHANCE_OR_SO = 0.6
LINEAR = "model=custom model._target_=tests.released.networks.linear watch.examples=0 trainer.precision=32"
GLANCE = "evaluation=pgd evaluation.steps=1 evaluation.restarts=1"
BY_HEART = (
    f"model=custom model._target_={__name__}.perceptron trainer.precision=32 watch.examples=0 {GLANCE} "
    "evaluation.examples=null threat.epsilon=0 data=custom data.path=photos data.subsample=1 data.flip=false "
    "data.crop_padding=0 schedule.epochs=1 schedule.epoch_size=12800 schedule.batch_size=256 schedule.optimizer=adamw "
    "schedule.learning_rate=0.03 data.test_fraction=0.4"
)


class Centre(nn.Module):
    def forward(self, images):
        return images.flatten(1) - 0.5


def perceptron(num_classes):
    return nn.Sequential(Centre(), nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, num_classes))


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def add_photographs(random, count):
    for name in CLASSES:
        Path("photos", name).mkdir(parents=True, exist_ok=True)
        for _ in range(count):
            Image.fromarray(random.integers(256, size=(8, 8), dtype=np.uint8)).save(new_name(random, name))


def new_name(random, folder):
    return Path("photos", folder, f"{random.integers(1 << 40):x}.png")


def change_files(random):
    add_photographs(random, random.integers(1, 4))
    for file in sorted(Path("photos").rglob("*.png")):
        change = random.choice([shutil.copy, shutil.move, lambda *_: None], p=[0.2, 0.3, 0.5])
        change(file, new_name(random, file.parent.name))


def evaluated(words):
    words += f" trust=true cache_dir=cache evaluation.diagnostic_examples=0 {GLANCE}"
    return evaluate_checkpoint(*resolve(compose("evaluate", words.split())), World(torch.device("cpu")))[1]


@pytest.mark.parametrize("seed", range(3))
def test_accuracy_stays_at_chance_however_files_and_models_are_reused(tmp_path, seed):
    random = np.random.default_rng(seed)
    add_photographs(random, 50)
    change_files(random)
    model, report = smoke_run(tmp_path, f"experiment=standard {BY_HEART}")
    reports = [report]
    reuses = [
        "experiment=standard model.checkpoint={}",
        "experiment=self_training pool=files pool.path=photos teacher.checkpoint={}",
        "experiment=self_training pool=files pool.path=photos pool.labels=shipped",
    ]
    for reuse in random.permutation(reuses):
        change_files(random)
        # Another seed deals the split out anew, so that most of the new test images have been learnt.
        split = f"data.test_seed={random.integers(2)}"
        try:
            reports.append(evaluated(f"checkpoint={model} {split}"))
            model, report = smoke_run(tmp_path, f"{BY_HEART} {reuse.format(model)} {split}")
            reports.append(report)
        except RstError as error:
            assert "allow_leak" in str(error)
    assert len(reports) >= 4 and max(each["standard_accuracy"] for each in reports) < CHANCE_OR_SO
    assert not any(each["leaks"] for each in reports)


def test_the_same_run_with_the_leak_allowed_beats_chance_and_is_marked(tmp_path):
    add_photographs(np.random.default_rng(0), 25)
    words = f"{BY_HEART} experiment=self_training pool=files pool.path=photos pool.labels=shipped"
    (honest, kept_out), (leaky, let_in) = (smoke_run(tmp_path, f"{words} allow_leak={each}") for each in (False, True))
    assert honest != leaky and let_in["leaks"] and not kept_out["leaks"]
    assert kept_out["standard_accuracy"] < CHANCE_OR_SO < 0.9 < let_in["standard_accuracy"]


def test_copies_of_test_and_validation_images_leave_the_labelled_set(tmp_path):
    images, labels = np.random.default_rng(0).integers(256, size=(100, 8, 8, 1), dtype=np.uint8), np.arange(100) % 4
    train = np.r_[np.arange(60), np.arange(60), np.arange(90, 100)]
    np.savez("data.npz", x_train=images[train], y_train=labels[train], x_test=images[60:], y_test=labels[60:])
    words = f"{BY_HEART} experiment=standard data.path=data.npz data.test_fraction=0"
    assert smoke_run(tmp_path, words)[1]["labelled"] == 120
    _, report = smoke_run(tmp_path, f"{words} selection.fraction=0.3")
    assert report["labelled"] < 80 and report["selection"]["validation_standard_accuracy"] < CHANCE_OR_SO
    np.savez("data.npz", x_train=images, y_train=labels, x_test=images, y_test=labels)
    with pytest.raises(RstError, match=r"100 of the 100 labelled images.*allow_leak"):
        smoke_run(tmp_path, words)


def test_the_few_images_that_published_splits_share_are_kept_and_scored(tmp_path):
    images, labels = np.random.default_rng(0).integers(256, size=(400, 32, 32, 3), dtype=np.uint8), np.arange(400) % 10
    np.savez("svhn.npz", x_train=images[:40], y_train=labels[:40], x_test=images[37:], y_test=labels[37:])
    words = f"experiment=standard data=svhn data.path=svhn.npz data.subsample=1 watch.examples=0 {GLANCE}"
    folder, report = smoke_run(tmp_path, f"{words} schedule.epochs=1")
    again = evaluated(f"checkpoint={folder} evaluation.examples=8")
    assert (report["labelled"], report["left_out"], again["left_out"]) == (40, 0, 0)


@pytest.mark.parametrize("file", ["model.safetensors", "last.ckpt"])
def test_a_checkpoint_that_had_hidden_labels_or_validation_images_is_refused(tmp_path, file):
    """The first file lists its images. For the second, its run's settings have to tell."""
    words = f"experiment=rst_trades {LINEAR} {GLANCE}"
    first, one = smoke_run(tmp_path, words)
    for more in ("", "data.subsample=5"):
        _, report = smoke_run(tmp_path, f"{words} teacher.checkpoint={first / file} {more}")
        assert (report["teacher_run"]["identity"], report["leaks"]) == (one["identity"], [])
    for key, more, cause in (
        ("teacher", "data.subsample=20", "labels that data.subsample hides"),
        ("model", "seed=1", "labels that data.subsample hides"),
        ("model", "selection.fraction=0.2", "validation images"),
    ):
        with pytest.raises(RstError, match=f"{cause}.*allow_leak"):
            smoke_run(tmp_path, f"{words} {key}.checkpoint={first / file} {more}")
    folder, _ = smoke_run(tmp_path, f"{words} teacher.checkpoint={first / file} seed=1 allow_leak=true")
    assert "teacher.checkpoint" in json.loads((folder / "report.json").read_text())["leaks"][0]


@pytest.mark.parametrize("asked", [False, True])
def test_pictures_of_the_users_images_go_to_wandb_only_if_asked(tmp_path, asked):
    add_photographs(np.random.default_rng(0), 10)
    words = f"experiment=rst_trades {LINEAR} data=custom data.path=photos data.test_fraction=0.2 data.subsample=2"
    folder, _ = smoke_run(tmp_path, f"{words} watch.examples=4 logger=wandb logger.images={asked}")
    pictures = {file.name.partition("_")[0] for file in offline_runs(folder)[0].folder.rglob("*.png")}
    assert pictures == ({"perturbations", "pool"} if asked else set())
