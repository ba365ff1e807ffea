"""Test images that also occur among the images that a model is trained on."""

from pathlib import Path

from rst.data.image_set import ImageSet
from rst.data.learnt import LearntImages


def count_shared(test: ImageSet, other: ImageSet, *, cache_dir: Path | None = None) -> int:
    """How many images of `test` occur in `other`."""
    return int(LearntImages.of(other, cache_dir=cache_dir).contains(test, cache_dir).sum())
