"""What an evaluation found, image by image and in sum."""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import nan, sqrt
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CLEAN = "clean"
"""In `broken_by`: the image was wrong before any attack."""


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The arrays have one entry for each attacked image, in the test set's order."""

    threat: dict[str, Any]
    attack: dict[str, Any]
    standard_accuracy_all: float | None
    examples_all: int
    warnings: list[str]
    rows: np.ndarray = field(repr=False)
    labels: np.ndarray = field(repr=False)
    predictions: np.ndarray = field(repr=False)
    attacked_predictions: np.ndarray = field(repr=False)
    broken_by: np.ndarray = field(repr=False)
    """The stage that broke the image, `clean`, or an empty string for a robust image."""
    stages: list[str] = field(repr=False)
    class_names: list[str] = field(repr=False)
    curve: list[dict[str, Any]] = field(repr=False)
    checks: dict[str, Any] = field(repr=False)
    has_clean_images: bool = field(default=True, repr=False)
    """Without them, as for corruptions, the standard accuracy is NaN here and null in the report."""
    passes: int = field(default=0, repr=False)
    """What the suite cost: 1 for each image that went through the network, and 2 where a gradient came back."""
    images: np.ndarray | None = field(default=None, repr=False)
    """With `save_images`, float32 (N, C, H, W): the error that an attack found, or else the clean image."""
    columns: dict[str, np.ndarray] = field(default_factory=dict, repr=False)
    """What else the suite knows of each image. These are further columns of outcomes.csv."""
    details: dict[str, Any] = field(default_factory=dict, repr=False)
    """Further fields of the report."""
    notes: list[str] = field(default_factory=list, repr=False)
    """Lines for the terminal."""
    figures: dict[str, Callable[[], "Figure | None"]] = field(default_factory=dict, repr=False)
    """For each file name, a function that draws it, or returns None if there is nothing to show."""

    @property
    def correct(self) -> np.ndarray:
        return self.broken_by != CLEAN

    @property
    def robust(self) -> np.ndarray:
        return self.broken_by == ""

    @property
    def examples(self) -> int:
        return len(self.rows)

    @property
    def standard_accuracy(self) -> float:
        return float(self.correct.mean()) if self.has_clean_images else nan

    @property
    def robust_accuracy(self) -> float:
        return float(self.robust.mean())

    def as_report(self) -> dict[str, Any]:
        """Plain JSON."""
        unknown = () if self.has_clean_images else ("standard_accuracy", "standard_interval")
        return {
            "standard_accuracy": self.standard_accuracy,
            "robust_accuracy": self.robust_accuracy,
            "examples": self.examples,
            "standard_interval": wilson_interval(int(self.correct.sum()), self.examples),
            "robust_interval": wilson_interval(int(self.robust.sum()), self.examples),
            "standard_accuracy_all": self.standard_accuracy_all,
            "examples_all": self.examples_all,
            "threat": self.threat,
            "attack": self.attack,
            "warnings": list(self.warnings),
            "broken_by": {stage: int((self.broken_by == stage).sum()) for stage in (CLEAN, *self.stages)},
            "checks": self.checks,
            "curve": self.curve,
            "per_class": self._per_class(),
            **dict.fromkeys(unknown),
            **self.details,
        }

    def _per_class(self) -> list[dict[str, Any]]:
        counts = (
            np.bincount(labels, minlength=len(self.class_names)).tolist()
            for labels in (self.labels, self.labels[self.correct], self.labels[self.robust])
        )
        return [
            {
                "class": name,
                "examples": examples,
                "standard_accuracy": correct / examples if examples and self.has_clean_images else None,
                "robust_accuracy": robust / examples if examples else None,
            }
            for name, examples, correct, robust in zip(self.class_names, *counts, strict=True)
        ]


def wilson_interval(successes: float, trials: float) -> list[float]:
    """Wilson's 95% score interval, which keeps its width at accuracies of 0 and 1."""
    z = NormalDist().inv_cdf(0.975)
    centre = (successes + z**2 / 2) / (trials + z**2)
    half = z * sqrt(successes * (trials - successes) / trials + z**2 / 4) / (trials + z**2)
    return [centre - half if successes else 0.0, centre + half if successes < trials else 1.0]
