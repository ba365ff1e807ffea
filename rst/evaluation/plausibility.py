"""Warnings about results that cannot be right, whichever suite measured them."""

from math import sqrt

import numpy as np

from rst.attacks import Ball
from rst.evaluation.evaluator import Trial
from rst.evaluation.result import Evaluation

# With fewer images, a good model too often looks like one that guesses.
_LEAST_IMAGES = 20


def implausible_result_warnings(trial: Trial, evaluation: Evaluation) -> list[str]:
    _, labels, predictions, *_ = evaluation.answers
    guessing = None
    if len(labels) >= _LEAST_IMAGES:
        guessing = _one_class(labels, predictions, evaluation.class_names) or _near_chance(labels, predictions)
    return [text for text in (guessing, _spare_outputs(trial), _radius_in_grey_levels(trial)) if text]


def _one_class(labels: np.ndarray, predictions: np.ndarray, class_names: list[str]) -> str | None:
    """The labels may lean to one class too, so this warns only if the other classes are predicted far too rarely."""
    classes, counts = np.unique(predictions, return_counts=True)
    favourite, others = classes[counts.argmax()], len(labels) - counts.max()
    if favourite < 0 or others > 0.02 * len(labels) or 4 * others >= (labels != favourite).sum():
        return None
    return (
        f"The model predicts one class, {class_names[favourite]!r}, for {counts.max():,} of {len(labels):,} images, "
        "so its robust accuracy says nothing about robustness. Either its training failed, or it expects another "
        "normalisation of its input."
    )


def _near_chance(labels: np.ndarray, predictions: np.ndarray) -> str | None:
    """Warn below chance plus five points (or twice chance, if that is less) plus one standard error."""
    chance, accuracy = 1 / max(len(np.unique(labels)), 2), (predictions == labels).mean()
    if accuracy > chance + min(0.05, chance) + sqrt(chance * (1 - chance) / len(labels)):
        return None
    return (
        f"The model is right on {accuracy:.1%} of the images, which is no better than chance ({chance:.1%}) or close "
        "to it. Unless it is barely trained, check its normalisation (it gets pixels in [0, 1]) and the class order."
    )


def _spare_outputs(trial: Trial) -> str | None:
    outputs, classes = trial.num_classes, trial.subject.test.num_classes
    if outputs < max(2 * classes, classes + 5):
        return None
    return (
        f"The model has {outputs:,} outputs, but the labels have only {classes:,} classes. "
        "Was it made for other images, or does it return features in place of logits?"
    )


def _radius_in_grey_levels(trial: Trial) -> str | None:
    """Two unrelated photographs are about a third of the diameter apart."""
    threat = trial.threat
    if not isinstance(threat, Ball) or threat.epsilon <= max(1, threat.diameter(trial.subject.test.image_shape) / 4):
        return None
    return (
        f"The threat {threat.label} can turn one image into another, since pixels lie in [0, 1]. "
        f"For {threat.epsilon:g} grey levels, write threat.epsilon={threat.epsilon:g}/255."
    )
