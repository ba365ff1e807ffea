"""Which test images a model may be scored on: those that it has not learnt from."""

from typing import NamedTuple

import numpy as np

from rst.data.image_set import ImageSet
from rst.data.learnt import LearntImages
from rst.errors import RstError

_LEAST_IMAGES = 20


class Scored(NamedTuple):
    rows: np.ndarray
    """The rows of the test set that count, in ascending order."""
    notes: list[str]
    """A line for the terminal, if some were left out."""
    leaks: list[str]
    """A sentence for the report, if some count although the model has learnt from them."""


def scored_rows(test: ImageSet, learnt: LearntImages | None, *, allow_leak: bool = False) -> Scored:
    """Leave out the images that the model has learnt from. It is an error if too few others remain."""
    is_learnt = np.zeros(len(test), bool) if learnt is None else learnt.contains(test)
    finding = f"The model has learnt from {is_learnt.sum():,} of the {len(test):,} test images"
    if allow_leak or not is_learnt.any():
        return Scored(np.arange(len(test)), [], [f"{finding}."] if is_learnt.any() else [])
    rows = np.flatnonzero(~is_learnt)
    if len(rows) < min(_LEAST_IMAGES, len(test) / 2):
        raise RstError(
            f"{finding}, which leaves too few to score it on. Choose other test images, or add allow_leak=true to "
            "measure its accuracy on these."
        )
    return Scored(rows, [f"{finding}, so it is scored on the other {len(rows):,}."], [])
