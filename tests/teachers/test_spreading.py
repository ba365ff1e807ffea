"""Spreading, choosing and balancing, on made-up features."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression

from rst.config import Schedule
from rst.data import ImageDataModule, ImageSet, Pool
from rst.data.sampling import is_skewed
from rst.pipeline.build import build_batches
from rst.pipeline.inputs import gather_inputs
from rst.pipeline.resolving import resolve
from rst.teachers import probing, spreading
from rst.teachers.choosing import are_far, choose
from rst.teachers.probing import fit_head, held_out_probabilities
from rst.teachers.spreading import spread_labels
from tests.makers import config_of


def clusters(*sizes, noise=0.15, seed=0):
    """Features and their classes. The first images are one of each class."""
    labels = np.concatenate([np.arange(len(sizes)), np.arange(len(sizes)).repeat(np.array(sizes) - 1)])
    features = np.eye(32)[labels] + noise * np.random.default_rng(seed).standard_normal((len(labels), 32))
    return torch.from_numpy(features).float(), labels


@pytest.mark.parametrize("seed", range(3))
def test_spreading_solves_the_papers_system_whatever_the_blocks(seed, monkeypatch):
    monkeypatch.setattr(spreading, "_BLOCK_VALUES", 1000)
    features, labels = clusters(40, 40, 40, noise=0.4, seed=seed)
    centred = features.double().numpy() - features.double().numpy().mean(0)
    unit = centred / np.linalg.norm(centred, axis=1, keepdims=True)
    cosines = unit @ unit.T - 2 * np.eye(120)
    graph = np.where(cosines >= np.sort(cosines)[:, [-10]], cosines**3, 0)
    graph += graph.T
    graph /= np.sqrt(np.outer(graph.sum(1), graph.sum(1)))
    scores = np.linalg.solve(np.eye(120) - 0.95 * graph, np.eye(120, 3))
    assert np.mean(spread_labels(features, labels[:3], 3) == (scores / scores.sum(0)).argmax(1)) > 0.98


def test_one_label_a_class_does_not_force_equal_classes_on_a_skewed_pool():
    features, labels = clusters(300, 30, 30)
    predicted = fit_head(features, labels[:3], 3)(features).argmax(1).numpy()
    assert all(np.mean(predicted[labels == each] == each) > 0.95 for each in range(3))


def test_images_that_no_label_reaches_get_none():
    features, labels = clusters(30, 30, 30, noise=0.02)
    assert (spread_labels(features, labels[:2], 2) == np.where(labels == 2, -1, labels)).all()


def test_the_head_is_scikit_learns_balanced_regression():
    features, labels = clusters(90, 30, 10, noise=0.5)
    scaled = (features - features.mean(0)).double().numpy()
    scaled /= np.sqrt((scaled**2).sum(1).mean())
    theirs = LogisticRegression(C=1 / probing._PENALTY_AN_IMAGE / 130, class_weight="balanced", tol=1e-9, max_iter=999)
    expected = theirs.fit(scaled, labels).predict_proba(scaled)
    assert np.allclose(fit_head(features, labels, 3)(features).softmax(1), expected, atol=0.01)


def test_wrong_labels_are_the_least_likely_and_a_class_of_one_is_not_doubted():
    features, labels = clusters(30, 30, 1)
    labels[[5, 40]] = 1, 0
    likelihood = held_out_probabilities(features, labels, 3)[np.arange(61), labels]
    assert set(np.argsort(likelihood)[:2]) == {5, 40} and likelihood[2] > 0.5


def test_the_choice_covers_the_classes_and_then_what_is_missing():
    features, labels = clusters(100, 60, 40, 30, noise=0.08)
    assert sorted(labels[choose(features, 0, 4)]) == [0, 1, 2, 3]
    assert labels[choose(features, 3, 1)].tolist() == [3]
    assert (are_far(features, np.arange(3)) == (labels == 3)).all()


@pytest.mark.parametrize(
    ("counts", "expected"),
    [((100, 100, 5), True), ((10, 1), True), ((13861, 4659), False), ((14, 4), False), ((50, 0, 50), False)],
)
def test_what_counts_as_skewed(counts, expected):
    assert is_skewed(np.arange(len(counts)).repeat(counts)) == expected


@pytest.mark.parametrize(("counts", "expected"), [((100, 100, 5), True), ((100, 100, 60), False)])
def test_a_run_balances_a_skewed_training_split_by_default(counts, expected, tmp_path):
    labels = np.arange(3).repeat(counts)
    images = np.random.default_rng(0).integers(0, 256, (len(labels), 8, 8, 3), np.uint8)
    np.savez(tmp_path / "data.npz", x_train=images, y_train=labels, x_test=255 - images, y_test=labels)
    config = config_of(f"experiment=madry data=custom data.path={tmp_path}/data.npz")
    inputs = gather_inputs(config, tmp_path / "cache")
    assert (
        build_batches(resolve(config, inputs, torch.device("cpu")).student, inputs.labelled, None).balance == expected
    )


def drawn(counts, balance):
    """The labels and the pixels of a training's batches, in which each image shows its own class."""
    labels = np.arange(len(counts)).repeat(counts)
    images = ImageSet(np.broadcast_to(labels.astype(np.uint8)[:, None, None], (len(labels), 4, 4)).copy(), labels)
    pool, schedule = (
        Pool(images, labels, kept=np.arange(1, len(labels))),
        Schedule(epochs=1, epoch_size=1200, batch_size=40),
    )
    batches = list(ImageDataModule(images, pool, schedule=schedule, crop_padding=0, balance=balance).train_dataloader())
    assert all(torch.equal((each.images[:, 0, 0, 0] * 255).round().long(), each.labels) for each in batches)
    return torch.stack([each.labels for each in batches])


def test_balanced_batches_draw_rare_classes_as_often_and_leave_equal_ones_alone():
    for part in drawn((100, 100, 5), True).chunk(2, 1):
        assert (part == 2).float().mean() == pytest.approx(1 / 3, abs=0.03)
    assert (drawn((100, 100, 5), False) == 2).float().mean() < 0.04
    assert torch.equal(drawn((40, 30, 20), True), drawn((40, 30, 20), False))
