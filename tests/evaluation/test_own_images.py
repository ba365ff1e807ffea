"""A model is fed as it was trained on every route, is not scored on what it learnt, and its images stay private."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import rst
from rst._cli import compose
from rst._runtime.storage import digest_of, write_json
from rst.attacks import Linf
from rst.config._identity import WHEN_ABSENT
from rst.config._schema import unflatten
from rst.data import ImageSet, load_dataset
from rst.data.learnt import LearntImages
from rst.errors import RstError
from rst.evaluate import job
from rst.evaluation import Suite, evaluate
from rst.models import WideResNet, save_model
from rst.models.feeding import Feeding
from tests.evaluation.toys import CPU, as_floats, exactly_robust, linear_problem
from tests.offline_wandb import offline_runs

GLANCE = "evaluation.diagnostic_examples=0 threat.epsilon=0 trainer.accelerator=cpu cache_dir=cache"


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def no_figures(monkeypatch):
    for name in ("draw_confusion", "draw_worst_errors"):
        monkeypatch.setattr(f"rst.evaluation.outputs.{name}", lambda *arguments: None)


def write_images(root, count, seed, shape=(8, 8), dtype=np.uint8):
    random = np.random.default_rng(seed)
    for number in range(count):
        (file := Path(root, "ab"[number % 2], f"{seed}-{number}.png")).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(np.iinfo(dtype).max, size=shape, dtype=dtype)).save(file)


def network():
    torch.manual_seed(0)
    return WideResNet(10, 1, 2, channels=1, mean=[0.5], std=[0.02]).eval()


def evaluated(words):
    """The report and the rows of outcomes.csv."""
    shutil.rmtree("out", ignore_errors=True)
    job(compose("evaluate", f"{GLANCE} run_dir=out {words}".split()))
    outcomes = csv.DictReader(Path("out/outcomes.csv").read_text().splitlines())
    return json.loads(Path("out/report.json").read_text()), list(outcomes)


@pytest.mark.parametrize("seed", range(3))
def test_learnt_images_are_left_out_wherever_they_lie_in_the_test_set(seed):
    model, test = linear_problem(seed=seed)
    is_learnt = np.random.default_rng(seed).random(100) < 0.5
    model.learnt_images = LearntImages.of(ImageSet(test.take(np.flatnonzero(is_learnt)[::-1])))
    suite, threat = Suite(examples=30, diagnostic_examples=0), Linf(4 / 255)
    result = evaluate(model, test, threat, suite, world=CPU)
    assert result.examples == 30 and not is_learnt[result.rows].any()
    assert result.robust.tolist() == exactly_robust(model, test, threat.epsilon)[result.rows].tolist()
    assert result.standard_accuracy_all == exactly_robust(model, test, 0)[~is_learnt].mean()
    assert (result.left_out, result.examples_all, result.leaks) == (is_learnt.sum(), (~is_learnt).sum(), [])
    allowed = evaluate(model, test, threat, suite, world=CPU, allow_leak=True)
    assert (allowed.examples_all, len(allowed.leaks)) == (100, 1)


def test_a_models_file_and_its_export_know_renamed_copies_of_its_images(no_figures):
    write_images("data/train", 6, seed=0), write_images("data/test", 8, seed=1)
    train = load_dataset("custom", "data", cache_dir="cache").train
    save_model(network(), "first.safetensors", learnt=LearntImages.of(train))
    shutil.copy("data/train/a/0-0.png", "data/test/a/copy.png")
    report, _ = evaluated("checkpoint=first.safetensors data=custom data.path=data export=second.safetensors")
    again, outcomes = evaluated("checkpoint=second.safetensors data=custom data.path=data")
    assert (report["left_out"], again["examples"]) == (1, 8) and "copy" not in str(outcomes)
    words = "checkpoint=second.safetensors data=custom data.path=data/train"
    with pytest.raises(RstError, match="allow_leak=true"):
        evaluated(words)
    assert evaluated(f"{words} allow_leak=true")[0]["leaks"]


def test_an_older_run_is_scored_only_where_its_data_shows_what_it_learnt(no_figures):
    write_images("data/train", 6, seed=0), write_images("data/test", 8, seed=1)
    dataset = load_dataset("custom", "data", cache_dir="cache")
    settings = {"data.digest": digest_of([dataset.train.digest, dataset.test.digest])}
    config = unflatten(WHEN_ABSENT | {"data.name": "custom", "data.path": "data"})
    write_json(Path("run/settings.json"), {"format": 1, "settings": settings, "config": config})
    write_json(Path("run/report.json"), {"format": 1, "settings": settings, "test_digest": dataset.test.digest})
    save_model(network(), "run/model.safetensors")
    shutil.copy("data/train/a/0-0.png", "data/test/a/copy.png")
    assert evaluated("checkpoint=run")[0]["left_out"] == 1
    Path("data/train/a/0-0.png").unlink()
    with pytest.raises(RstError, match="changed since the training"):
        evaluated("checkpoint=run")
    assert evaluated("checkpoint=run allow_leak=true")[0]["leaks"]


@pytest.mark.parametrize("seed", range(4))
def test_training_evaluation_and_prediction_give_a_file_the_same_pixels(seed, no_figures):
    random = np.random.default_rng(seed)
    shape, dtype = tuple(random.integers(9, 40, 2)), (np.uint8, np.uint16)[seed // 2]
    write_images("data/train", 2, 0, shape, dtype), write_images("data/test", 4, 1, shape, dtype)
    dataset = load_dataset("custom", "data", image_size=int(random.integers(6, 12)), channels=1, convert=bool(seed % 2))
    model = network()
    save_model(model, "shared.safetensors", **Feeding.of_training(dataset.train, test=dataset.test).as_extra())
    expected = pytest.approx(model(as_floats(dataset.test)).softmax(1).amax(1).tolist(), abs=1e-4)
    _, outcomes = evaluated("checkpoint=shared.safetensors data=custom data.path=data/test")
    assert [float(row["confidence"]) for row in outcomes] == expected
    assert [each.confidence for each in rst.predict_images("shared.safetensors", "data/test")] == expected


@pytest.mark.parametrize("images", [False, True])
def test_pictures_of_the_users_images_go_to_wandb_only_when_asked_for(tmp_path, images):
    write_images("scans", 8, seed=0)
    save_model(network(), "model.safetensors")
    evaluated(f"checkpoint=model.safetensors data=custom data.path=scans logger=wandb logger.images={images}")
    assert len(offline_runs(tmp_path)) == 1 and Path("out/worst_errors.png").exists()
    sent = {file.name.partition("_")[0] for file in Path("out/wandb").rglob("*.png")}
    assert sent == ({"confusion", "worst"} if images else {"confusion"})
