"""Seeded splits of a labelled set."""

from pathlib import Path

import numpy as np

from rst._runtime.seeds import derive_seed
from rst.config._data import Data
from rst.data.image_set import ImageSet
from rst.data.sampling import hashed
from rst.data.stores import row_blocks
from rst.errors import RstError

_SAMPLE_OF_FILES = 1000


def subsample(images: ImageSet, factor: float, seed: int = 0) -> tuple[ImageSet, ImageSet]:
    """Split a labelled set at random into 1/factor of its images and the rest, as `data.subsample` does.

    Args:
        images: A set with labels. It is an error if the images that are kept lack one of its classes.
        factor: At least 1. With the same seed, a larger factor keeps a subset of what a smaller one keeps.
        seed: Decides the draw.

    Example:
        >>> kept, rest = subsample(ImageSet(np.zeros((100, 8, 8), np.uint8), np.arange(100) % 2), 4)
        >>> len(kept), len(rest)
        (25, 75)
    """
    kept, rest = _split(images, round(len(images) / factor), derive_seed(seed, "subsample"))
    _require_every_class(kept, images, f"data.subsample={factor:g}")
    return kept, rest


def hold_out(labelled: ImageSet, fraction: float, seed: int) -> tuple[ImageSet, ImageSet]:
    """The images to train on, and at least one to validate on."""
    count = len(labelled) - max(1, round(len(labelled) * fraction))
    kept, validation = _split(labelled, count, derive_seed(seed, "validation"))
    _require_every_class(kept, labelled, f"selection.fraction={fraction:g}")
    return kept, validation


def split_off_test(images: ImageSet, data: Data, cache_dir: Path | None = None) -> tuple[ImageSet, ImageSet]:
    """The training and the test images for `data.test_fraction`. A class of two or more images is in both."""
    assert images.labels is not None
    seed = derive_seed(data.test_seed, "test")
    if data.split_by == "content":
        is_test = _test_by_content(images._hashes(cache_dir)[:, 0], images.labels, data.test_fraction, seed)
    else:
        is_test = _test_by_position(images.labels, data.test_fraction, seed)
    if not is_test.any():
        raise RstError("data.test_fraction needs a class with at least two different images.")
    return images.subset(np.flatnonzero(~is_test)), images.subset(np.flatnonzero(is_test))


def _test_by_content(hashes: np.ndarray, labels: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """Each image draws a number from its hash, and low numbers are for testing. So copies fall on one side."""
    draws = hashed(seed, hashes)
    is_test = draws < np.uint64(fraction * 2.0**64)
    classes = [rows for rows in _by_class(np.argsort(draws), labels) if len(rows)]
    # A class that lacks a side gives it the image that came closest. Training goes last, since it matters more.
    is_test |= np.isin(draws, np.array([draws[rows[0]] for rows in classes if draws[rows[0]] != draws[rows[-1]]], "u8"))
    return is_test & ~np.isin(draws, np.array([draws[rows[-1]] for rows in classes if is_test[rows].all()], "u8"))


def _test_by_position(labels: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """Exactly the fraction of each class. One more image changes the side of many others."""
    is_test = np.zeros(len(labels), bool)
    for rows in _by_class(np.random.RandomState(seed % 2**32).permutation(len(labels)), labels):
        is_test[rows[: min(max(round(len(rows) * fraction), 1), len(rows) - 1)]] = True
    return is_test


def _by_class(order: np.ndarray, labels: np.ndarray) -> list[np.ndarray]:
    """The rows of each class, in the order that they have in `order`."""
    return np.split(order[np.argsort(labels[order], kind="stable")], np.cumsum(np.bincount(labels))[:-1])


def random_sample(images: ImageSet, count: int) -> ImageSet:
    """Up to `count` of the images. Every run gets the same ones."""
    return _split(images, min(count, len(images)), derive_seed("sample"))[0]


def channel_statistics(images: ImageSet) -> tuple[list[float], list[float]]:
    """Each channel's mean and standard deviation on a scale of 0 to 1, from exact counts of its 256 values.

    For image files that are read directly, it uses a fixed sample: decoding all would take minutes at every start.
    """
    images = random_sample(images, _SAMPLE_OF_FILES) if images._is_direct else images
    channels = images.image_shape[2]
    counts = np.zeros((channels, 256))
    for rows in row_blocks(len(images), images.image_shape):
        pixels = images.take(rows).reshape(-1, channels)
        counts += [np.bincount(pixels[:, channel], minlength=256) for channel in range(channels)]
    frequencies, values = counts / counts.sum(1, keepdims=True), np.arange(256) / 255
    mean = (frequencies * values).sum(1)
    std = np.sqrt((frequencies * (values - mean[:, None]) ** 2).sum(1))
    return mean.round(8).tolist(), np.where(std > 1e-6, std, 1).round(8).tolist()


def _split(images: ImageSet, count: int, seed: int) -> tuple[ImageSet, ImageSet]:
    # RandomState, because NumPy promises that its stream never changes.
    order = np.random.RandomState(seed % 2**32).permutation(len(images))
    return images.subset(np.sort(order[:count])), images.subset(np.sort(order[count:]))


def _require_every_class(kept: ImageSet, whole: ImageSet, cause: str) -> None:
    if kept.labels is None or whole.labels is None:
        raise RstError("Only a labelled set can be split.")
    if len(lost := np.setdiff1d(whole.labels, kept.labels)):
        name = whole.class_names[lost[0]] if whole.class_names else lost[0]
        raise RstError(
            f"{cause} leaves {len(kept)} labelled images, and none of class '{name}' "
            f"({len(lost)} of {whole.num_classes} classes are empty). Use a smaller value."
        )
