"""Pools with irrelevant images, and with disguised copies of test images."""

import csv
import io

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from sklearn.datasets import load_digits
from sklearn.kernel_ridge import KernelRidge

from rst.data import ImageSet
from rst.data.duplicates import DuplicateFinder
from rst.pipeline import pool_filter
from rst.pipeline.store import cache
from rst.teachers.relevance import RelevanceModel
from tests.makers import smoke_run

QUICK = "experiment=self_training model=custom model._target_=tests.released.networks.linear watch.examples=0"


def textures(count, seed):
    """Smooth random images, which differ from each other as photographs do."""
    coarse = torch.rand(count, 1, 10, 10, generator=torch.Generator().manual_seed(seed)).repeat(1, 3, 1, 1)
    return (F.interpolate(coarse, 32, mode="bilinear") * 200).permute(0, 2, 3, 1).byte().numpy().copy()


def as_jpeg(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=60)
    return np.array(Image.open(file))


DISGUISES = {
    "mirrored": lambda pixels: pixels[:, ::-1],
    "shifted": lambda pixels: np.roll(pixels, (2, -1), (0, 1)),
    "rescaled": lambda pixels: np.array(Image.fromarray(pixels[1:-1, 1:-1]).resize((32, 32))),
    "brightened": lambda pixels: (pixels * 1.2 + 10).astype(np.uint8),
    "compressed": as_jpeg,
}


def disguised(images):
    return np.stack([change(pixels) for change in DISGUISES.values() for pixels in images])


def digits(rows):
    data = load_digits()
    return (data.images[rows, ..., None] * 255 / 16).astype(np.uint8), data.target[rows]


def junk(count):
    noise = np.random.default_rng(0).integers(256, size=(count, 8, 8, 1), dtype=np.uint8)
    noise[::2] = noise[::2, :1, :1]
    return noise


def kept_by_file(folder):
    with (folder / "pool.csv").open(newline="") as file:
        return [(line["file"], line["kept"], line["reason"]) for line in csv.DictReader(file)]


def test_each_disguise_is_traced_to_its_test_image_and_other_images_are_not():
    test = textures(60, 0)
    pool = ImageSet(np.concatenate([disguised(test[:20]), textures(100, 1)]))
    found = DuplicateFinder(ImageSet(test)).match(pool, np.arange(200))
    assert found.is_copy.tolist() == [True] * 100 + [False] * 100
    assert found.test_rows[:100].tolist() == list(range(20)) * 5


def test_copies_are_dropped_and_the_search_resumes(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_SHARD_ROWS", 32)
    test, labels = textures(20, 0), np.arange(20) % 10
    np.savez(tmp_path / "data.npz", x_train=textures(20, 1), y_train=labels, x_test=test, y_test=labels)
    (tmp_path / "pool").mkdir()
    np.save(tmp_path / "pool/copies.npy", np.concatenate([disguised(test[:4]), test[:1]]))
    np.save(tmp_path / "pool/new.npy", textures(50, 2))
    words = "experiment=self_training model=whitening_net watch.examples=0 evaluation.examples=2 data.subsample=1"
    words += f" data=custom data.path={tmp_path}/data.npz pool=files pool.path={tmp_path}/pool"

    # Without the search, the one exact copy still keeps its test image from being scored.
    assert smoke_run(tmp_path, f"{words} pool.drop_test_duplicates=false")[1]["left_out"] == 1
    folder, report = smoke_run(tmp_path, words)
    assert report["left_out"] == 0
    expected = [("copies.npy", "0", "near-duplicate of a test image")] * 21 + [("new.npy", "1", "")] * 50
    assert kept_by_file(folder) == expected and (folder / "pool_duplicates.png").exists()
    assert report["pool_labels"]["sources"]["copies.npy"] == {"offered": 21, "kept": 0}

    searched, match = [], DuplicateFinder.match
    monkeypatch.setattr(DuplicateFinder, "match", lambda *given: searched.append(given[2][0]) or match(*given))
    next(tmp_path.glob("cache/duplicates/*-32/arrays.npz")).write_bytes(b"damaged")
    folder, _ = smoke_run(tmp_path, f"{words} threat.epsilon=0.01")
    assert searched == [32] and kept_by_file(folder) == expected


def test_the_leave_one_out_scores_are_those_of_a_fit_without_the_image():
    images, labels = digits(np.arange(60))
    model = RelevanceModel(ImageSet(images[:40], labels[:40]), ImageSet(images[40:]), np.arange(20))
    features, targets = model._examples.numpy(), np.concatenate([np.eye(10)[labels[:40]], np.zeros((20, 10))])
    others = np.arange(60) != 45
    fit = KernelRidge(kernel="rbf", gamma=0.5).fit(features[others], targets[others])
    scores = [model.scores(np.array([5]), np.array([each]))[0] for each in range(10)]
    assert scores + model._thresholds.numpy() == pytest.approx(fit.predict(features[45:46])[0], abs=1e-4)


def test_auto_keeps_the_relevant_part_and_all_of_a_clean_pool(tmp_path, monkeypatch):
    order = np.random.default_rng(0).permutation(1797)
    (x_train, y_train), (x_test, y_test) = digits(order[:300]), digits(order[300:350])
    np.savez(tmp_path / "data.npz", x_train=x_train, y_train=y_train, x_test=x_test, y_test=y_test)
    (tmp_path / "pool").mkdir()
    np.save(tmp_path / "pool/digits.npy", digits(order[400:600])[0])
    np.save(tmp_path / "pool/junk.npy", junk(400))
    words = f"{QUICK} data=custom data.flip=false data.crop_padding=0 data.subsample=1 teacher.schedule.epochs=10"
    words += f" evaluation.examples=2 data.path={tmp_path}/data.npz pool=files pool.path={tmp_path}/pool"

    _, report = smoke_run(tmp_path, words)
    assert "pool.select" in report["warning_keys"] and report["pool"] == 600
    folder, report = smoke_run(tmp_path, f"{words} pool.select=auto")
    summary = report["pool_labels"]
    # A third is relevant. The estimate errs towards keeping too many.
    assert 0.3 < summary["relevant_fraction"] < 0.5
    assert summary["sources"]["digits.npy"]["kept"] > 0.9 * 200 and summary["sources"]["junk.npy"]["kept"] < 400 / 4
    assert summary["left_out"] == {"looks irrelevant": 600 - report["pool"]} and (folder / "pool.png").exists()

    # A student that has begun keeps its images when the estimate changes, as it may with a release.
    chosen = kept_by_file(folder)
    for name in ("report.json", "training.json"):
        (folder / name).unlink()
    with monkeypatch.context() as patch:
        patch.setattr(pool_filter, "_CLEAN_FROM", 0)
        assert kept_by_file(smoke_run(tmp_path, f"{words} pool.select=auto")[0]) == chosen
    for select in ("all", "auto"):
        _, report = smoke_run(tmp_path, f"{words}/digits.npy pool.select={select}")
        assert "pool.select" not in report["warning_keys"] and report["pool"] == 200
