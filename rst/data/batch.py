"""What a training step gets."""

from typing import NamedTuple

from torch import Tensor

from rst.data.image_set import UNLABELLED


class Batch(NamedTuple):
    images: Tensor
    """(N, C, H, W) in [0, 1]."""
    labels: Tensor
    """Classes (N,), with -1 on the rows of an unlabelled pool.

    After an augmentation that mixes images, such as CutMix: float shares (N, K), all zero on those rows.
    """
    probabilities: Tensor | None
    """(N, K): the teacher's on pool rows, one-hot on labelled rows."""
    labelled: int
    """How many rows, from the first, are labelled; the rest come from the pool."""

    @property
    def classes(self) -> Tensor:
        """int64 (N,), whatever form `labels` has: the class with the largest share, or -1 for no label."""
        if self.labels.ndim == 1:
            return self.labels
        share, classes = self.labels.max(1)
        return classes.masked_fill(share == 0, UNLABELLED)
