"""What an evaluation found, image by image and in sum."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from math import nan, sqrt
from statistics import NormalDist
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from tabulate import tabulate

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CLEAN = "clean"
"""In `broken_by`: the image was wrong before any attack."""

_MOST_CLASSES_LISTED, _WORST_CLASSES_LISTED = 20, 10


class Answers(NamedTuple):
    """What a model said about some images. The fields are arrays (N,), and mean the same as in `Evaluation`."""

    rows: np.ndarray
    labels: np.ndarray
    predictions: np.ndarray
    attacked_predictions: np.ndarray
    confidences: np.ndarray


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The result of `evaluate`. Its arrays have one entry for each of the N evaluated images, in the test set's order.

    Attributes:
        threat: The threat's name and size.
        attack: The suite's name, and the settings that decide its result.
        standard_accuracy_all: The accuracy on the whole clean test set, or None if the suite looks only at its draw.
        examples_all: The size of the whole test set, without the images that were `left_out`.
        warnings: Reasons to distrust the result, such as signs of masked gradients.
        rows: Each image's index in the test set, (N,).
        labels: The true classes, (N,).
        predictions: The classes predicted for the clean images, (N,). -1 stands for NaN logits or an abstention.
        attacked_predictions: The class at the error that an attack found, or else the clean prediction, (N,).
        broken_by: The stage that broke each image, "clean" for one that was wrong without an attack, or an empty
            string for a robust one, (N,).
        stages: The names of the stages that ran.
        class_names: The name of each class.
        curve: The accuracy at several sizes of the threat.
        checks: What each check for masked gradients counted.
        has_clean_images: False for corruptions. The standard accuracy is then NaN here, and null in the report.
        passes: The suite's cost: 1 for each image that went through the network, and 2 with a gradient.
        images: With `save_images`, float32 (N, C, H, W): the error that an attack found, or else the clean image.
        columns: Further columns of outcomes.csv, each (N,).
        details: Further fields of the report.
        notes: Lines for the terminal.
        figures: For each file name, a function that draws the figure, or returns None if there is nothing to show.
        files: Each image's file from `data.path` on, or None if the images did not come from image files.
        confidences: The probability that the model gives to each of `predictions`, (N,), with NaN where it has none.
        whole: The answers for the whole test set, if the suite has them. Those that were not drawn are not attacked.
        left_out: How many test images do not count, since the model has learnt from them.
        leaks: A sentence for each leak that `allow_leak` let through.
    """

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
    stages: list[str] = field(repr=False)
    class_names: list[str] = field(repr=False)
    curve: list[dict[str, Any]] = field(repr=False)
    checks: dict[str, Any] = field(repr=False)
    has_clean_images: bool = field(default=True, repr=False)
    passes: int = field(default=0, repr=False)
    images: np.ndarray | None = field(default=None, repr=False)
    columns: dict[str, np.ndarray] = field(default_factory=dict, repr=False)
    details: dict[str, Any] = field(default_factory=dict, repr=False)
    notes: list[str] = field(default_factory=list, repr=False)
    figures: dict[str, Callable[[], "Figure | None"]] = field(default_factory=dict, repr=False)
    files: list[str] | None = field(default=None, repr=False)
    confidences: np.ndarray | None = field(default=None, repr=False)
    whole: Answers | None = field(default=None, repr=False)
    left_out: int = field(default=0, repr=False)
    leaks: list[str] = field(default_factory=list, repr=False)

    @property
    def answers(self) -> Answers:
        """For all the images that the model has seen: the whole test set, or else the N evaluated ones."""
        confidences = np.full(self.examples, nan) if self.confidences is None else self.confidences
        return self.whole or Answers(self.rows, self.labels, self.predictions, self.attacked_predictions, confidences)

    @property
    def correct(self) -> np.ndarray:
        """Whether each clean image is classified correctly, (N,)."""
        return self.broken_by != CLEAN

    @property
    def robust(self) -> np.ndarray:
        """Whether each image is correct when clean and under every attack, (N,)."""
        return self.broken_by == ""

    @property
    def examples(self) -> int:
        """N, the number of evaluated images."""
        return len(self.rows)

    @property
    def standard_accuracy(self) -> float:
        """The fraction of the N images that are `correct`."""
        return float(self.correct.mean()) if self.has_clean_images else nan

    @property
    def robust_accuracy(self) -> float:
        """The fraction of the N images that are `robust`."""
        return float(self.robust.mean())

    def as_report(self) -> dict[str, Any]:
        """The accuracies, their intervals and the checks as plain JSON, under the keys of report.json."""
        unknown = () if self.has_clean_images else ("standard_accuracy", "standard_interval")
        per_class = self._per_class()
        accuracies = [each["standard_accuracy"] for each in per_class if each["standard_accuracy"] is not None]
        return {
            "standard_accuracy": self.standard_accuracy,
            "robust_accuracy": self.robust_accuracy,
            "examples": self.examples,
            "standard_interval": wilson_interval(int(self.correct.sum()), self.examples),
            "robust_interval": wilson_interval(int(self.robust.sum()), self.examples),
            "standard_accuracy_all": self.standard_accuracy_all,
            "examples_all": self.examples_all,
            "balanced_accuracy": float(np.mean(accuracies)) if accuracies else None,
            "left_out": self.left_out,
            "leaks": list(self.leaks),
            "threat": self.threat,
            "attack": self.attack,
            "warnings": list(self.warnings),
            "broken_by": {stage: int((self.broken_by == stage).sum()) for stage in (CLEAN, *self.stages)},
            "checks": self.checks,
            "curve": self.curve,
            "per_class": per_class,
            **dict.fromkeys(unknown),
            **self.details,
        }

    def _per_class(self) -> list[dict[str, Any]]:
        seen = self.answers
        groups = (seen.labels, seen.labels[seen.predictions == seen.labels], self.labels, self.labels[self.robust])
        counts = (np.bincount(labels, minlength=len(self.class_names)).tolist() for labels in groups)
        return [
            {
                "class": name,
                "examples": examples,
                "standard_accuracy": correct / examples if examples and self.has_clean_images else None,
                "attacked_examples": attacked,
                "robust_accuracy": robust / attacked if attacked else None,
            }
            for name, examples, correct, attacked, robust in zip(self.class_names, *counts, strict=True)
        ]


def robust_name(report: Mapping[str, Any]) -> str:
    """What to call a report's `robust_accuracy`: robust, certified, or for corruptions mean."""
    return {"certified": "certified", "corruptions": "mean"}.get(report.get("measure", ""), "robust")


def accuracy_by_class(report: Mapping[str, Any]) -> list[str]:
    """The lines of a table for the terminal. Of many classes, it lists the least robust."""
    classes, title = [each for each in report["per_class"] if each["examples"]], "class"
    if len(classes) > _MOST_CLASSES_LISTED:
        title = f"worst {_WORST_CLASSES_LISTED} of {len(classes):,} classes"
        classes.sort(key=lambda each: (not each["attacked_examples"], each["robust_accuracy"] or 0))
        del classes[_WORST_CLASSES_LISTED:]
    columns = ("examples", "standard_accuracy", "attacked_examples", "robust_accuracy")
    rows = [[shortened(each["class"], 40), *(each[column] for column in columns)] for each in classes]
    headers = [title, "images", "standard", "drawn", robust_name(report)]
    return tabulate(rows, headers, "plain", floatfmt=".1%", intfmt=",", disable_numparse=[0]).splitlines()


def shortened(name: str, length: int) -> str:
    """A user's name of a class or a file, as printable text of at most `length` characters."""
    text = "".join(character if character.isprintable() else "?" for character in name)
    return text if len(text) <= length else text[: length - 1] + "…"


def wilson_interval(successes: float, trials: float) -> list[float]:
    """Wilson's 95% score interval, which keeps its width at accuracies of 0 and 1."""
    z = NormalDist().inv_cdf(0.975)
    centre = (successes + z**2 / 2) / (trials + z**2)
    half = z * sqrt(successes * (trials - successes) / trials + z**2 / 4) / (trials + z**2)
    return [centre - half if successes else 0.0, centre + half if successes < trials else 1.0]
