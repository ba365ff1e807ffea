"""The notebook in docs/ runs from top to bottom. Its cells are plain Python, so that needs no Jupyter."""

import json
from pathlib import Path

import pytest
import torch

from tests.makers import save_small_backbone

NOTEBOOK = json.loads((Path(__file__).parents[1] / "docs/own_images.ipynb").read_text(encoding="utf-8"))
SETTINGS, *CELLS = ("".join(cell["source"]) for cell in NOTEBOOK["cells"] if cell["cell_type"] == "code")


def test_the_notebook_goes_from_a_heap_to_predictions(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_small_backbone("backbone")
    names = {}
    exec(SETTINGS, names)
    # Small networks take the place of the pretrained ones, so that nothing is downloaded.
    names["READING"] += ["teacher.backbone=local-dir:backbone", "teacher.resolution=32", "cache_dir=cache"]
    names["TRAINING"] += ["model=whitening_net", "budget=smoke", "trainer.accelerator=cpu", "evaluation.examples=4"]
    names["COUNT"] = 100
    for cell in CELLS:
        exec(cell, names)

    result, predictions = names["result"], names["predictions"]
    assert result.report["labelled"] == 100 and result.report["teacher_accuracy"] > 0.3
    is_right = predictions["class"] == predictions.file.map(names["known_labels"])
    assert len(predictions) == 50 and is_right.mean() == pytest.approx(result.report["standard_accuracy_all"])
    images = torch.rand(2, 3, 32, 32)
    torch.testing.assert_close(torch.export.load(result.folder / "model.pt2").module()(images), result.model(images))
