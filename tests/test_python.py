"""`rst.run`, and the library's functions on networks and images that are in memory."""

import logging
from pathlib import Path
from types import SimpleNamespace

import hydra
import numpy as np
import pytest
import torch
from hydra.core.global_hydra import GlobalHydra
from PIL import Image
from torch import nn

import rst
from rst.attacks import Linf
from rst.config import TrainConfig
from rst.data import load_dataset
from rst.data.in_memory import stored_as_file
from rst.evaluation import Suite, evaluate
from rst.pipeline import run_experiment
from rst.results.study import read_study
from tests.makers import colour_images, smoke_run
from tests.pipeline.test_command_line import run_command

NAMES = ["red", "green", "blue"]
QUICK = "budget=smoke logger=csv cache_dir=cache watch.examples=0 evaluation.diagnostic_examples=0 evaluation=pgd"
COLOURS = f"{QUICK} model=custom model._target_={__name__}.by_colour data.image_size=8 data.crop_padding=0".split()


def by_colour(num_classes):
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, num_classes))


def arrays(count, seed):
    images = colour_images(count, seed=seed)
    return images.take(np.arange(count)), images.labels


def pictures(count, seed):
    """Of several sizes, with their classes' names."""
    images, labels = arrays(count, seed)
    sized = [Image.fromarray(each).resize((8 + row % 5, 8 + row % 3)) for row, each in enumerate(images)]
    return sized, [NAMES[label] for label in labels]


class Hub(list):
    """What a Hugging Face data set offers: rows that are dicts, and `features`."""

    features = {"label": SimpleNamespace(names=NAMES)}  # noqa: RUF012


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_it_is_the_commands_own_run_and_leaves_the_callers_state(tmp_path, capsys):
    words = f"{QUICK} data=digits data.subsample=1 trainer.accelerator=cpu"
    folder, report = smoke_run(tmp_path, f"experiment=madry {words}")
    handlers, level = list(logging.root.handlers), logging.root.level
    with hydra.initialize(version_base="1.2", config_path=None):
        callers = GlobalHydra.instance().hydra
        result = rst.run("madry", overrides=words.split())
        assert GlobalHydra.instance().hydra is callers and str(hydra.version.getbase()) == "1.2"
    assert (result.folder, result.report) == (folder, report) and "finished already" in capsys.readouterr().out
    assert (logging.root.handlers, logging.root.level, Path.cwd()) == (handlers, level, tmp_path)
    assert f"{report['robust_accuracy']:.1%}" in result._repr_html_()


def test_from_pictures_of_any_sizes_to_predictions_and_an_export(monkeypatch, capsys):
    given = {"train": pictures(30, 0), "test": pictures(21, 1), "pool": pictures(20, 2)[0]}
    overrides = [*COLOURS, "schedule.epochs=8", "schedule.learning_rate=2", "teacher.schedule.epochs=16"]
    result = rst.run("self_training", **given, overrides=overrides)
    assert (result.report["labelled"], result.report["pool"], result.class_names) == (30, 20, sorted(NAMES))
    images, names = given["test"]
    assert result.predict(images) == names and result.report["standard_accuracy"] == 1

    Path("new").mkdir()
    for row, image in enumerate(images):
        image.save(f"new/{row:02}.png")
    probabilities = result.predict(images, probabilities=True)
    for same in ("new", sorted(Path("new").iterdir()), [np.array(each) for each in images]):
        assert result.predict(same, probabilities=True) == pytest.approx(probabilities, abs=1e-6)
    assert result.predict(images[0]) == result.predict(np.array(images[0])) == names[:1]
    assert [each.class_name for each in rst.predict_images(rst.load_model(result.folder, trust=True), "new")] == names

    pixels = torch.rand(2, 3, 8, 8)
    torch.testing.assert_close(torch.export.load(result.export("model.pt2")).module()(pixels), result.model(pixels))
    assert rst.run("self_training", **given, overrides=overrides).folder == result.folder
    # The command exports without the data, and evaluates nothing.
    for file in Path("cache").rglob("*.parquet"):
        file.unlink()
    run_command(monkeypatch, "rst.evaluate", f"checkpoint={result.folder} trust=true export=again.pt2")
    assert Path("again.pt2").exists() and not list(Path("runs").glob("evaluate-*"))


def test_every_container_gives_the_same_images_and_labels(tmp_path):
    images, labels = arrays(6, 0)
    tensors = torch.from_numpy(images).permute(0, 3, 1, 2) / 255
    hub = Hub({"img": Image.fromarray(image), "label": label} for image, label in zip(images, labels, strict=True))
    containers = [
        (images, labels),
        (tensors, torch.tensor(labels)),
        (tensors.numpy(), list(labels)),
        torch.utils.data.TensorDataset(tensors, torch.tensor(labels)),
        list(zip(images, labels, strict=True)),
        hub,
    ]
    for container in containers:
        file = str(stored_as_file(container, "train", tmp_path))
        read = load_dataset("custom", file, cache_dir=tmp_path, train=file, test=file).train
        assert np.array_equal(read.take(np.arange(6)), images) and np.array_equal(read.labels, labels)
    assert list(read.class_names) == NAMES


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"train": (np.zeros((4, 8, 8), np.uint8), [0, 1])}, "4 images, but 2 labels"),
        ({"train": (torch.randn(4, 3, 8, 8), [0, 1, 0, 1])}, "without normalisation"),
        ({"train": (np.zeros((2, 8, 8), np.uint8), ["cat", 1])}, "all whole numbers or all text"),
        ({"train": {"train": []}}, "one data set"),
        ({"train": []}, "no images"),
        ({"test": "test"}, "needs train="),
        ({"overrides": ["lr=1"]}, "Did you mean schedule.learning_rate"),
        ({"overrides": ["-m", "seed=0,1"]}, "one run"),
    ],
)
def test_a_mistake_is_one_line(given, message):
    with pytest.raises(rst.RstError, match=message):
        rst.run("trades", **given)


def test_a_recipes_name_on_another_config_is_an_error():
    with pytest.raises(rst.RstError, match=r"experiment=finetune.*rst\.run"):
        run_experiment(TrainConfig(experiment="finetune", data={"name": "custom"}))


def test_any_network_predicts_and_is_left_as_it_was():
    network = by_colour(3).train()
    network[2].load_state_dict({"weight": torch.eye(3), "bias": torch.zeros(3)})
    images, names = pictures(6, 0)
    found = rst.predict_images(network, images, class_names=NAMES, data={"image_size": 4})
    assert [each.class_name for each in found] == names and network.training
    for keys, message in (({}, "image_size"), ({"image_size": 4, "channels": 1}, "does not take images")):
        with pytest.raises(rst.RstError, match=message):
            rst.predict_images(network, images, data=keys)


def test_an_evaluation_writes_a_report_for_tables_and_spares_other_files():
    network, test, suite = by_colour(3), colour_images(12), Suite(diagnostic_examples=0)
    result = evaluate(network, test, Linf(0.01), suite, folder="runs/my_network")
    [table] = read_study(Path("runs")).parts[0].tables
    assert "my_network" in str(table.rows) and f"{100 * result.robust_accuracy:.2f}" in str(table.rows)
    Path("mine").mkdir()
    Path("mine/curve.png").write_text("my own")
    with pytest.raises(rst.RstError, match=r"curve\.png"):
        evaluate(network, test, Linf(0.01), suite, folder="mine")
