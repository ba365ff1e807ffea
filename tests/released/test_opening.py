"""What a release stored opens, whole."""

import csv
import gzip
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import rst
from tests.released import commands
from tests.released.stored import (
    HERE,
    INPUTS,
    QUICK_EVALUATION,
    RELEASES,
    contents,
    logits_of,
    read,
    run,
    table_of,
    trainings,
    trust,
)

pytestmark = pytest.mark.usefixtures("project")
FINISHED = trainings(finished=True)
EXPORTED_RUNS = {"v0_1": "runs/rst_trades-", "v0_2": "runs/rst_fast-", "v0_3": "runs/few_labels-"}
MODELS = [*FINISHED, *((release, "export.safetensors") for release in RELEASES)]
PHOTOS = HERE / "v0_3/stored/pool"


def run_behind(release, model):
    start = EXPORTED_RUNS[release] if model == "export.safetensors" else model
    return next(Path(folder) for each, folder in FINISHED if each == release and folder.startswith(start))


def class_names(folder):
    is_digits = read(folder / "settings.json")["settings"]["data.name"] == "digits"
    return list("0123456789") if is_digits else ["ant", "bee", "cat"]


def rows_of(file):
    return list(csv.DictReader(Path(file).read_text(encoding="utf-8-sig").splitlines()))


def assert_logits(found, release, model):
    torch.testing.assert_close(found, torch.tensor(table_of(release, "logits")[model]), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("release", "model"), MODELS)
def test_a_model_gives_its_logits(release, model):
    assert_logits(logits_of(model), release, model)
    if Path(model, "last.ckpt").exists():
        assert_logits(logits_of(Path(model, "last.ckpt")), release, model)


@pytest.mark.parametrize("release", ["v0_3"])
def test_a_whitening_net_gives_its_logits(release):
    file = Path("whitening_net.safetensors")
    file.write_bytes(gzip.decompress(Path(f"{file}.gz").read_bytes()))
    assert_logits(logits_of(file), release, file.name)


@pytest.mark.parametrize("release", ["v0_3"])
def test_an_onnx_file_gives_its_logits(release):
    session = pytest.importorskip("onnxruntime").InferenceSession("export.onnx")
    [logits] = session.run(["logits"], {"images": INPUTS.numpy()})
    assert_logits(torch.from_numpy(logits), release, "export.safetensors")
    assert json.loads(session.get_modelmeta().custom_metadata_map["rst"])["class_names"] == list("0123456789")


@pytest.mark.parametrize("release", ["v0_3"])
def test_a_pt2_file_gives_its_logits(release):
    made_with = read(run_behind(release, "export.safetensors") / "report.json")["versions"]["torch"]
    if torch.__version__ < made_with.partition("+")[0]:
        pytest.skip("torch does not read the programs of its later versions")
    assert_logits(torch.export.load("export.pt2").module()(INPUTS), release, "export.safetensors")


@pytest.mark.parametrize(("release", "model"), MODELS)
def test_a_model_predicts(release, model):
    folder = run_behind(release, model)
    run("predict", f"checkpoint={model} images={PHOTOS} out=predictions.csv trainer.accelerator=cpu {trust(folder)}")
    rows = rows_of("predictions.csv")
    assert sorted(row["file"] for row in rows) == sorted(file.name for file in PHOTOS.iterdir())
    images = torch.tensor(np.stack([Image.open(PHOTOS / row["file"]) for row in rows]))[:, None] / 255
    confidence, classes = rst.load_model(model, trust=True)(images).softmax(1).max(1)
    assert [row["class"] for row in rows] == [class_names(folder)[each] for each in classes]
    assert [float(row["confidence"]) for row in rows] == pytest.approx(confidence.tolist(), abs=1e-3)


@pytest.mark.parametrize(("release", "model"), MODELS)
def test_a_model_is_evaluated_on_the_images_that_it_was_then(release, model):
    """One of the runs has `data.test_fraction`, whose images are dealt out differently now."""
    folder, before = run_behind(release, model), contents("runs")
    words = f"checkpoint={model} {QUICK_EVALUATION} evaluation.examples=32 {trust(folder)}"
    if model == "export.safetensors":
        words += " data=digits threat=linf_digits"
    run("evaluate", f"{words} run_dir=new")
    assert contents("runs") == before

    then, now = read(folder / "report.json"), read("new/report.json")
    assert now["threat"]["epsilon"] == then["threat"]["epsilon"]
    # A certified run's report is of the smoothed classifier.
    if read(folder / "settings.json")["settings"]["evaluation.suite"] != "certify":
        assert now["standard_accuracy_all"] == pytest.approx(then["standard_accuracy_all"])
        outcomes = {row["row"]: row for row in rows_of("new/outcomes.csv")}
        for row in rows_of(folder / "outcomes.csv"):
            assert all(outcomes[row["row"]][name] == row[name] for name in row.keys() & {"file", "label", "prediction"})


@pytest.mark.parametrize("release", RELEASES)
def test_the_report_shows_every_finished_run_and_evaluation(release):
    before = contents("runs")
    run("report", "runs=runs out=report")
    assert contents("runs") == before
    shown = {row["folder"]: float(row["robust_accuracy"]) for row in rows_of("report/results.csv")}
    stored = {file.parent.name: read(file)["robust_accuracy"] for file in Path("runs").glob("*/report.json")}
    assert len(stored) > len(commands.FINISHED[release])
    assert shown == pytest.approx(stored)
