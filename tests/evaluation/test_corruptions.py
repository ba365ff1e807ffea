"""evaluation=corruptions, on small files in CIFAR-10-C's layout."""

import csv
import json

import numpy as np
import pytest
import torch
from torch import nn

from rst._cli import compose
from rst.errors import RstError
from rst.evaluate import job
from rst.evaluation import evaluate_corruptions
from rst.evaluation.corruptions import CORRUPTIONS
from rst.evaluation.result import wilson_interval
from rst.models import WideResNet, save_model
from tests.evaluation.toys import CPU, Wrapped

# The first pixel says which class to answer.
READER = Wrapped(None, lambda _, images: nn.functional.one_hot((255 * images[:, 0, 0, 0]).round().long(), 10).float())
LENGTH = 20


def wrong_in(number, severity):
    return number + severity


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (folder := tmp_path / "CIFAR-10-C").mkdir()
    labels = np.tile(np.arange(LENGTH) % 10, 5).astype(np.uint8)
    np.save(folder / "labels.npy", labels)
    for number, name in enumerate([*CORRUPTIONS, "spatter"]):
        wrong = np.concatenate([np.arange(LENGTH) < wrong_in(number, severity) for severity in range(1, 6)])
        np.save(folder / f"{name}.npy", np.tile(((labels + wrong) % 10)[:, None, None, None], (1, 8, 8, 3)))
    return folder


def test_the_table_and_its_mean(folder, tmp_path):
    result = evaluate_corruptions(READER, folder, world=CPU, folder=tmp_path / "out")
    report = json.loads(json.dumps(result.as_report(), allow_nan=False))
    expected = [[1 - wrong_in(number, severity) / LENGTH for severity in range(1, 6)] for number in range(15)]
    assert list(report["corruptions"]["accuracy"]) == CORRUPTIONS
    assert np.allclose(list(report["corruptions"]["accuracy"].values()), expected)
    assert (report["robust_accuracy"], report["examples"]) == (0.5, LENGTH)
    assert (report["standard_accuracy"], report["warnings"], report["corruptions"]["missing"]) == (None, [], [])
    # An image's versions mostly fail together, so the interval is nearer to that of 20 trials than of 1,500.
    assert wilson_interval(10, 20)[0] < report["robust_interval"][0] < wilson_interval(30, 60)[0]
    for line in csv.DictReader((tmp_path / "out/outcomes.csv").read_text().splitlines()):
        wrong = int(line["image"]) < wrong_in(CORRUPTIONS.index(line["corruption"]), int(line["severity"]))
        assert line["robust"] == str(int(not wrong))


def test_a_draw_takes_the_same_images_from_every_block(folder):
    images = evaluate_corruptions(READER, folder, 6, world=CPU).columns["image"].reshape(75, 6)
    assert (images == np.sort(np.random.RandomState(0).permutation(LENGTH)[:6])).all()


def test_the_command_names_what_is_missing_and_what_is_left_out(folder, tmp_path, capsys):
    (folder / "fog.npy").unlink()
    save_model(model := WideResNet(10, 1).eval(), tmp_path / "model.safetensors")
    words = [f"checkpoint={tmp_path}/model.safetensors", "evaluation=corruptions", f"data.path={folder}"]
    job(compose("evaluate", [*words, f"run_dir={tmp_path}/out", "trainer.accelerator=cpu"]))
    said, report = capsys.readouterr().out, json.loads((tmp_path / "out/report.json").read_text())
    images = np.concatenate([np.load(folder / f"{name}.npy") for name in CORRUPTIONS if name != "fog"])
    answers = model(torch.tensor(images).permute(0, 3, 1, 2) / 255).argmax(1).numpy()
    assert report["robust_accuracy"] == (answers == np.tile(np.load(folder / "labels.npy"), 14)).mean()
    assert report["attack"]["name"] == "mean of 14 of the 15 corruptions"
    assert "lacks fog" in said and "spatter" in said and "standard accuracy" not in said


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda folder: (folder / "labels.npy").unlink(), "with labels.npy"),
        (lambda folder: np.save(folder / "labels.npy", np.zeros(99, int)), "five blocks"),
        (lambda folder: np.save(folder / "snow.npy", np.zeros((100, 8, 8, 3))), "snow.npy holds float64"),
        (lambda folder: np.save(folder / "snow.npy", np.zeros((20, 8, 8, 3), np.uint8)), "a row for each label"),
        (lambda folder: (folder / "snow.npy").write_bytes((folder / "fog.npy").read_bytes()[:999]), "snow.npy is cut"),
        (lambda folder: (folder / "snow.npy").write_bytes(b""), "snow.npy is cut"),
    ],
)
def test_a_faulty_folder_is_refused(folder, damage, cause):
    damage(folder)
    with pytest.raises(RstError, match=cause):
        evaluate_corruptions(READER, folder, world=CPU)
