"""Accuracy against the size of the threat, from a short attack on a few images."""

from dataclasses import replace
from typing import Any

import numpy as np

from rst.attacks import PGD, Grid, Linf, Spatial, Threat
from rst.evaluation.result import CLEAN
from rst.evaluation.settings import describe_threat
from rst.evaluation.stages import Attack, grid_attack, pgd_attack
from rst.evaluation.subject import Subject
from rst.evaluation.suite import Suite

STEPS = 10
_SCALES = (0, 0.25, 0.5, 0.75, 1, 1.5, 2)


def accuracy_curve(
    subject: Subject, threat: Threat, suite: Suite, rows: np.ndarray, broken_by: np.ndarray
) -> list[dict[str, Any]]:
    """One point for each multiple of the threat. At the threat itself it is the suite's result on `rows`.

    The sets are nested, so an image is attacked only while neither a smaller set nor the suite has decided its fate.
    """
    if not len(rows):
        return []
    robust = broken_by[rows] == ""
    alive = broken_by[rows] != CLEAN
    points: list[dict[str, Any]] = []
    for scale, scaled in _multiples(threat).items():
        undecided = alive & (~robust if scale < 1 else robust)
        if scale == 1:
            alive = robust.copy()
        elif scale and undecided.any():
            alive[undecided] = ~breaks(subject, _short_attack(subject, scaled, suite), rows[undecided], "Curve")
        size = {key: value for key, value in describe_threat(scaled).items() if key != "name"}
        points.append({"scale": scale, **size, "accuracy": float(alive.mean()), "examples": len(rows)})
    return points


def breaks(subject: Subject, attack: Attack, rows: np.ndarray, description: str) -> np.ndarray:
    """Whether `attack` breaks each of `rows`."""
    return subject.measure(lambda block: attack(block).broken, rows, description) if len(rows) else np.zeros(0, bool)


def _multiples(threat: Threat) -> dict[float, Threat]:
    if isinstance(threat, Spatial):
        return {scale: Spatial(threat.max_angle * scale, threat.max_shift * scale) for scale in _SCALES if scale <= 1}
    if threat.epsilon == 0:
        return {1: threat}
    radii = {scale: threat.epsilon * scale for scale in _SCALES}
    return {s: replace(threat, epsilon=r) for s, r in radii.items() if r <= 1 or not isinstance(threat, Linf)}


def _short_attack(subject: Subject, threat: Threat, suite: Suite) -> Attack:
    if isinstance(threat, Spatial):
        return grid_attack(subject, Grid(threat, angles=3, shifts=3))
    steps = min(STEPS, suite.steps)
    return pgd_attack(subject, PGD(threat, steps, threat.epsilon * min(2, 2.5 / steps)), suite.seed, restart=0)
