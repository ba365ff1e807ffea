"""Accuracy against the size of the threat, from a short attack on a few images."""

from typing import Any

import numpy as np

from rst.attacks import Found, Threat
from rst.attacks.noise import keyed_draw
from rst.evaluation.evaluator import Trial
from rst.evaluation.result import CLEAN
from rst.evaluation.subject import Attack, Examples

STEPS = 10
_SCALES = (0, 0.25, 0.5, 0.75, 1, 1.5, 2)


def accuracy_curve(trial: Trial, broken_by: np.ndarray) -> list[dict[str, Any]]:
    """One point for each multiple of the threat, on the diagnostic images. At the threat itself it is the suite's.

    A larger threat contains a smaller one. So what the suite could not break is not attacked at smaller sizes, and
    what has broken at one size is not attacked at larger ones.
    """
    rows = trial.drawn[: trial.suite.diagnostic_examples]
    if not len(rows):
        return []
    robust = broken_by[rows] == ""
    unbroken = broken_by[rows] != CLEAN
    points: list[dict[str, Any]] = []
    for scale, scaled in _multiples(trial.threat).items():
        undecided = unbroken & (~robust if scale < 1 else robust)
        if scale == 1:
            unbroken = robust.copy()
        elif scale:
            unbroken[undecided] = ~trial.subject.breaks(_short_attack(trial, scaled), rows[undecided], "Curve")
        size = {key: value for key, value in scaled.describe().items() if key != "name"}
        points.append({"scale": scale, **size, "accuracy": float(unbroken.mean()), "examples": len(rows)})
    return points


def _multiples(threat: Threat) -> dict[float, Threat]:
    if threat.scaled(0) == threat:
        return {1: threat}
    return {scale: threat.scaled(scale) for scale in _SCALES if scale <= threat.largest_scale}


def _short_attack(trial: Trial, threat: Threat) -> Attack:
    subject, steps = trial.subject, min(STEPS, trial.suite.steps or STEPS)

    def attack(batch: Examples) -> Found:
        draw = keyed_draw(trial.suite.seed, batch.rows, 0)
        return threat.find_errors(
            subject.network, batch.images, batch.labels, draw, steps, min(2, 2.5 / steps), chunk=subject.batch_size
        )

    return attack
