"""The record of the images that a model has learnt from, so that it is never scored on them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from rst.data.image_set import ImageSet
from rst.errors import RstError

_ARRAY_NAMES = ("labelled_v1", "unlabelled_v1")


@dataclass(frozen=True, eq=False)
class LearntImages:
    """A set of images, as sorted 64-bit hashes. `a | b` is the union.

    An image is known by its pixels. An image file is also known by its bytes, and by its pixels before they were
    resized. So names, containers and the keys that say how files are read make no difference. Near copies are not
    known: `DuplicateFinder` finds those, but needs the images themselves.

    The methods take the folder `cache_dir`, in which the hashes of large sets are remembered.
    """

    labelled: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))
    """The hashes of the images that were learnt with their true label."""
    unlabelled: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))
    """The hashes of those that were learnt without a label, or with a pseudo-label."""

    @classmethod
    def of(cls, labelled: ImageSet | None, *unlabelled: ImageSet, cache_dir: Path | None = None) -> "LearntImages":
        """The record of a training on these sets."""
        with_labels = [] if labelled is None else [labelled._hashes(cache_dir)]
        return cls(_union(*with_labels), _union(*(images._hashes(cache_dir) for images in unlabelled)))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "LearntImages":
        """The inverse of `arrays`. An empty mapping gives an empty record."""
        if any(name not in _ARRAY_NAMES or values.dtype != np.int64 for name, values in arrays.items()):
            raise RstError("The model's record of its training images is damaged, or needs a later version of rst.")
        return cls(*(_union(arrays.get(name, np.empty(0, np.int64)).view(np.uint64)) for name in _ARRAY_NAMES))

    def arrays(self) -> dict[str, np.ndarray]:
        """For a model's file: int64, which safetensors and torch both take. The names hold the format's version."""
        return dict(zip(_ARRAY_NAMES, (self.labelled.view(np.int64), self.unlabelled.view(np.int64)), strict=True))

    def __or__(self, other: "LearntImages") -> "LearntImages":
        return LearntImages(_union(self.labelled, other.labelled), _union(self.unlabelled, other.unlabelled))

    def __bool__(self) -> bool:
        return bool(len(self.labelled) or len(self.unlabelled))

    def forgetting(self, *images: ImageSet, cache_dir: Path | None = None) -> "LearntImages":
        """The record without these images."""
        gone = _union(*(each._hashes(cache_dir) for each in images))
        return LearntImages(*(known[~_is_in(known, gone)] for known in (self.labelled, self.unlabelled)))

    def contains(self, images: ImageSet, cache_dir: Path | None = None) -> np.ndarray:
        """bool (N,): which of the images were learnt, with or without their label."""
        return self.had_label(images, cache_dir) | _is_in(images._hashes(cache_dir), self.unlabelled).any(1)

    def had_label(self, images: ImageSet, cache_dir: Path | None = None) -> np.ndarray:
        """bool (N,): which of the images were learnt with their true label."""
        return np.asarray(_is_in(images._hashes(cache_dir), self.labelled).any(1))

    def without(self, images: ImageSet, cache_dir: Path | None = None) -> ImageSet:
        """The images that were not learnt. If none was, this is `images` itself, with the same digest."""
        is_learnt = self.contains(images, cache_dir)
        return images.subset(np.flatnonzero(~is_learnt)) if is_learnt.any() else images


def _union(*arrays: np.ndarray) -> np.ndarray:
    """Sorted, and without repeats. For millions of values, np.unique takes several times the time and memory."""
    values = np.concatenate([np.empty(0, np.uint64), *arrays], axis=None)
    values.sort()
    return np.concatenate([values[:1], values[1:][values[1:] != values[:-1]]])


def _is_in(hashes: np.ndarray, known: np.ndarray) -> np.ndarray:
    """np.isin, without sorting `known` again."""
    if not len(known):
        return np.zeros(hashes.shape, bool)
    return known.take(np.searchsorted(known, hashes), mode="clip") == hashes
