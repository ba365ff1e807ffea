"""The one form that all images take, whatever they were read from."""

import copy
from collections.abc import Sequence
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils import data

from rst._runtime.storage import digest_of
from rst.data.preprocessing import Preprocessing
from rst.data.shards import RandomCrops, Shard
from rst.data.stores import Pixels, integers_digest
from rst.data.torch_datasets import stack_items
from rst.errors import RstError

MAX_CLASSES = 100_000
UNLABELLED = -1


class ImageSet(data.Dataset[tuple[torch.Tensor, int]]):
    """A set of 8-bit images of one shape, in memory or on disk, with or without labels.

    It is also a torch `Dataset`. An item is an image (C, H, W) in [0, 1], as from torchvision's `ToTensor`, and its
    label, which is -1 in a set without labels.

    Args:
        images: uint8 (N, H, W, C), or (N, H, W) for one channel. They are not copied, so leave them unchanged.
        labels: Integers (N,), counted from 0.
        class_names: One name for each class, in the order of the labels.

    Example:
        >>> images = ImageSet(np.zeros((4, 32, 32, 3), np.uint8), [0, 1, 1, 0], class_names=["cat", "dog"])
        >>> images.subset(np.array([1, 2]))
        ImageSet(2 images of 32×32×3, 2 classes)
        >>> image, label = images[1]
        >>> image.shape, label
        (torch.Size([3, 32, 32]), 1)
    """

    def __init__(
        self,
        images: np.ndarray | Pixels,
        labels: np.ndarray | Sequence[int] | None = None,
        class_names: Sequence[str] | None = None,
    ) -> None:
        self._pixels = images if isinstance(images, Pixels) else Pixels([Shard(_checked_images(images))])
        self._rows: np.ndarray | None = None
        self._labels = None if labels is None else _checked_labels(labels, len(self._pixels))
        self._class_names = None if class_names is None else tuple(map(str, class_names))
        in_use = 0 if self._labels is None else int(self._labels.max(initial=-1)) + 1
        self._num_classes = in_use if class_names is None else len(class_names)
        if in_use > self._num_classes:
            raise RstError(f"The labels go up to {in_use - 1}, but there are only {self._num_classes} class names.")

    @classmethod
    def from_dataset(cls, dataset: Any, class_names: Sequence[str] | None = None) -> "ImageSet":
        """Read a torch `Dataset` once, into memory.

        Args:
            dataset: Its items are images, or (image, label) pairs. An image is a PIL image, a tensor (C, H, W) or an
                array (H, W, C), of uint8 or of floats in [0, 1]. Leave out random transforms, since each image would
                keep its first draw.
            class_names: One name for each class. By default they are the data set's `classes`.
        """
        images, labels = stack_items(dataset)
        names = getattr(dataset, "classes", None) if class_names is None else class_names
        if labels is None or all(label == UNLABELLED for label in labels):
            return cls(images, None, class_names)
        return cls(images, labels, names)

    def __len__(self) -> int:
        return len(self._pixels if self._rows is None else self._rows)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        row = range(len(self))[index]
        image = torch.from_numpy(self.take(np.array([row]))[0]).permute(2, 0, 1).contiguous()
        return image / 255, UNLABELLED if self.labels is None else int(self.labels[row])

    def __repr__(self) -> str:
        labels = "no labels" if self._labels is None else f"{self.num_classes} classes"
        return f"ImageSet({len(self):,} images of {describe_shape(self.image_shape)}, {labels})"

    @property
    def image_shape(self) -> tuple[int, int, int]:
        """(H, W, C)."""
        return self._pixels.image_shape

    @property
    def preprocessing(self) -> Preprocessing:
        """How an image file becomes an image like these: their shape, their crop and the value that was white."""
        return self._pixels.preprocessing

    @property
    def nbytes(self) -> int:
        """The bytes that the images would take in memory."""
        return len(self) * prod(self.image_shape)

    @property
    def labels(self) -> np.ndarray | None:
        """int64 (N,), or None in a set without labels."""
        return self._labels

    @property
    def class_names(self) -> tuple[str, ...] | None:
        """The name of each class, or None if the classes have only numbers."""
        return self._class_names

    @property
    def num_classes(self) -> int:
        """The number of class names, else the largest label plus one, else 0."""
        return self._num_classes

    @property
    def images_digest(self) -> str:
        """Identifies the images and their order, wherever and however they are stored."""
        if self._rows is None:
            return self._pixels.digest
        return digest_of([self._pixels.digest, integers_digest(self._rows)])

    @property
    def digest(self) -> str:
        """Identifies the images and their labels."""
        if self._labels is None:
            return self.images_digest
        return digest_of([self.images_digest, integers_digest(self._labels), self.num_classes])

    def take(self, rows: np.ndarray) -> np.ndarray:
        """A fresh, contiguous copy (n, H, W, C) of the images at `rows` (n,), in that order."""
        return self._pixels.take(self._stored_rows(rows))

    def file_names(self, rows: np.ndarray) -> list[str] | None:
        """The image file of each of these images.

        Args:
            rows: Integers (n,).

        Returns:
            POSIX paths from `data.path` or `pool.path` on; or None if the images have no files of their own, as in
            arrays and Parquet. In a set that joins both kinds, an image without a file gets an empty string.
        """
        return self._pixels.file_names(self._stored_rows(rows))

    def source_names(self, rows: np.ndarray) -> list[str] | None:
        """The data file that holds each of these images, or the folder in which its image file lies.

        Args:
            rows: Integers (n,).

        Returns:
            POSIX paths from `data.path` or `pool.path` on, with "." for that folder itself; or None if the images
            were not read from the user's files.
        """
        return self._pixels.source_names(self._stored_rows(rows))

    def subset(self, rows: np.ndarray) -> "ImageSet":
        """The images at `rows` (n,), as a set with the same classes. No image is read or copied."""
        view = copy.copy(self)
        view._rows = self._stored_rows(rows)
        view._labels = None if self._labels is None else self._labels[np.asarray(rows, np.int64)]
        return view

    def without_labels(self) -> "ImageSet":
        """The same images and classes, in a set that has no labels."""
        view = copy.copy(self)
        view._labels = None
        return view

    @property
    def _is_direct(self) -> bool:
        """Whether the images are decoded from their files whenever they are taken."""
        return self._pixels.is_direct

    def _hashes(self, cache_dir: Path | None) -> np.ndarray:
        """uint64 (N, k), any of which identifies an image. The first is that of its pixels before any resizing."""
        hashes = self._pixels.hashes(cache_dir)
        return hashes if self._rows is None else hashes[self._rows]

    def _take_crops(self, rows: np.ndarray, crops: RandomCrops | None) -> np.ndarray:
        return self._pixels.take(self._stored_rows(rows), crops)

    def _relabelled(self, labels: np.ndarray, class_names: Sequence[str] | None, num_classes: int) -> "ImageSet":
        view = copy.copy(self)
        view._labels = labels
        view._class_names = None if class_names is None else tuple(class_names)
        view._num_classes = num_classes
        return view

    def _stored_rows(self, rows: np.ndarray) -> np.ndarray:
        """A fresh array of the places that these images have in `_pixels`."""
        rows = np.asarray(rows)
        if rows.ndim != 1 or (rows.size and rows.dtype.kind not in "iu"):
            raise RstError(f"Rows must be integers of shape (n,), not {rows.dtype} of shape {rows.shape}.")
        if rows.size and not 0 <= rows.min() <= rows.max() < len(self):
            raise IndexError(f"Rows {rows.min()} to {rows.max()} were asked of {len(self)} images.")
        return rows.astype(np.int64) if self._rows is None else self._rows[rows.astype(np.int64)]


def describe_shape(image_shape: Sequence[int | None]) -> str:
    return "×".join("any" if length is None else str(length) for length in image_shape)


def is_channel_first(shape: Sequence[int]) -> bool:
    """Whether a shape looks like (N, C, H, W) rather than (N, H, W, C)."""
    _, first, middle, last = shape
    return last > 4 and (first <= 4 or first < middle == last)


def _checked_images(images: np.ndarray) -> np.ndarray:
    images = np.asarray(images)
    if images.dtype != np.uint8:
        raise RstError(
            f"Images must be uint8 (0 to 255), not {images.dtype}. "
            "For floats in [0, 1], pass (images * 255).round().astype('uint8')."
        )
    if images.ndim not in (3, 4) or 0 in images.shape[1:]:
        raise RstError(f"Images must have shape (N, H, W, C) or (N, H, W), not {images.shape}.")
    if images.ndim == 4 and is_channel_first(images.shape):
        raise RstError(f"Images of shape {images.shape} look channel-first: pass images.transpose(0, 2, 3, 1).")
    return images if images.ndim == 4 else images[..., None]


def _checked_labels(labels: np.ndarray | Sequence[int], count: int) -> np.ndarray:
    values = np.asarray(labels)
    if values.shape not in ((count,), (count, 1)):
        raise RstError(f"{count} images need labels of shape ({count},), not {values.shape}.")
    if count and values.dtype.kind not in "iub":
        raise RstError(f"Labels must be integers, not {values.dtype}.")
    if count and not 0 <= values.min() <= values.max() < MAX_CLASSES:
        raise RstError(
            f"Labels must lie from 0 to {MAX_CLASSES - 1:,}, but go from {values.min()} to {values.max()}. "
            "Put unlabelled images in an ImageSet of their own."
        )
    return values.reshape(count).astype(np.int64)
