"""`evaluation=fast`: the margin attack, with more effort for as long as more effort finds errors.

It works on pairs of an image and a wrong class. The first stage, `sort`, screens every pair with two steps, and notes
the fraction of the clean margin that remains. The later stages refine the pairs with the least remaining.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rst.attacks import Found, Threat
from rst.attacks.margin import NEAR, NEAR_STEPS, MarginAttack
from rst.attacks.noise import keyed_draw
from rst.evaluation.evaluator import Trial
from rst.evaluation.result import Evaluation
from rst.evaluation.searches import PGDRestarts
from rst.evaluation.stages import AttackEvaluator, Stage
from rst.evaluation.subject import Examples


class _Effort(NamedTuple):
    """Which pairs a stage attacks, and how hard."""

    below: float
    """It attacks the pairs whose remaining fraction of the margin is below this."""
    nearest: int
    """It also attacks this many of each image's pairs, those with the least remaining."""
    steps: int
    from_noise: bool = True
    starts: int = 1

    def pairs(self, remaining: Tensor) -> Tensor:
        """Whether to attack each pair (N, T), given the fraction (N, T) of its margin that the screening left."""
        return (remaining < self.below).scatter(1, remaining.argsort(dim=1, stable=True)[:, : self.nearest], True)


_EFFORTS = {
    "near": _Effort(NEAR, 0, NEAR_STEPS, from_noise=False),
    # A model that misleads the screening may have no near pair at all, so each image's nearest gets a second look.
    "nearest": _Effort(0, 1, 10),
    # On a ReLU network a pair that only just held may break from another start. Such pairs are few, so this is cheap.
    "near-again": _Effort(NEAR, 0, 10, starts=6),
    "wider": _Effort(0.5, 2, 30),
    "all": _Effort(np.inf, 0, 30),
    "long": _Effort(0.5, 3, 100),
    "all-long": _Effort(np.inf, 0, 100),
    **{f"all-long-{number}": _Effort(np.inf, 0, 100) for number in range(2, 11)},
}
_STAGES = ("sort", *_EFFORTS)
_ALWAYS = _STAGES[:4]
# The further stages begin if one of these two has broken more than this fraction of the images.
_ROUGH = {"near": 0.05, "nearest": 0.004}
# Each further stage is followed by the next if it broke at least this fraction.
_WORTH_MORE = 0.001
# The starts of a stage draw their noise under the stage's number plus multiples of this.
_STARTS_APART = 8


class Fast(AttackEvaluator):
    """Four stages that always run, and on a rough model further ones for as long as they find errors."""

    counts_checks = True

    def settings(self, trial: Trial) -> dict[str, Any]:
        # Stored states go by the version, and reports keep versions apart. Count it up when the stages change.
        return {"name": "fast margin attack", "targets": _targets(trial), "version": 5}

    def notes_per_image(self, trial: Trial) -> int:
        """The screened classes, and then the fraction of each one's margin that remains."""
        return 2 * _targets(trial)

    def stages(self, trial: Trial) -> list[Stage]:
        screening = Stage("sort", partial(_screen, trial), refills=True, takes_notes=True)
        return [screening, *(_refining(trial, name, effort) for name, effort in _EFFORTS.items())]

    def is_needed(self, stage: str, broken_by: np.ndarray) -> bool:
        if stage in _ALWAYS or stage not in _STAGES:
            return True
        previous = _STAGES[_STAGES.index(stage) - 1]
        if previous in _ALWAYS:
            return any((broken_by == name).mean() > fraction for name, fraction in _ROUGH.items())
        return bool((broken_by == previous).mean() >= _WORTH_MORE)

    def run(self, trial: Trial) -> Evaluation:
        evaluation = super().run(trial)
        if (late := int((evaluation.broken_by == _STAGES[-1]).sum())) >= _WORTH_MORE * evaluation.examples:
            evaluation.warnings.append(
                f"Gradients may be masked: the tenth round of the longest attack still broke {late:,} image(s), as "
                f"if by chance. {self.remedy}."
            )
        evaluation.details["passes"] = evaluation.passes
        return evaluation


@dataclass(frozen=True)
class FastAndPGD(Fast):
    """`fast`, and then PGD on the images that withstood it. PGD's own figure is reported beside the joint one."""

    steps: int
    step_size: float | None
    restarts: int

    def check(self, threat: Threat, num_classes: int) -> None:
        self._pgd().check(threat, num_classes)

    def settings(self, trial: Trial) -> dict[str, Any]:
        fast, pgd = super().settings(trial), self._pgd().settings(trial)
        return fast | pgd | {"name": f"{fast['name']} and {pgd['name']}"}

    def stages(self, trial: Trial) -> list[Stage]:
        return super().stages(trial) + [stage._replace(always=True) for stage in self._pgd().stages(trial)]

    def run(self, trial: Trial) -> Evaluation:
        evaluation, restarts = super().run(trial), self._pgd().stages(trial)
        # For its own figure, PGD also has to try the images that were broken before its turn.
        is_earlier = np.isin(evaluation.broken_by, _STAGES)
        missed = evaluation.rows[is_earlier]
        for restart in restarts:
            missed = missed[~trial.subject.breaks(restart.attack, missed, restart.name)]
        withstood = evaluation.correct & ~is_earlier & ~np.isin(evaluation.broken_by, [each.name for each in restarts])
        accuracy = (int(withstood.sum()) + len(missed)) / evaluation.examples
        evaluation.details["pgd_robust_accuracy"] = accuracy
        evaluation.notes.append(f"{self._pgd().settings(trial)['name']} alone leaves {accuracy:.2%} robust.")
        return evaluation

    def _pgd(self) -> PGDRestarts:
        return PGDRestarts(self.steps, self.step_size, self.restarts)


def _attack(trial: Trial) -> MarginAttack:
    return MarginAttack(trial.ball, chunk=trial.subject.batch_size)


def _targets(trial: Trial) -> int:
    return min(_attack(trial).targets, trial.num_classes - 1)


def _screen(trial: Trial, batch: Examples, notes: Tensor) -> Found:
    found, (classes, remaining) = _attack(trial).screen(trial.subject.network, batch.images, batch.labels)
    notes.copy_(torch.cat([classes.float(), remaining], 1))
    return found


def _refining(trial: Trial, name: str, effort: _Effort) -> Stage:
    return Stage(name, partial(_refine, trial, effort, list(_EFFORTS).index(name)), refills=True, takes_notes=True)


def _refine(trial: Trial, effort: _Effort, number: int, batch: Examples, notes: Tensor) -> Found:
    classes, remaining = notes.chunk(2, dim=1)
    chosen = effort.pairs(remaining)
    found = Found(torch.zeros_like(batch.labels, dtype=torch.bool), batch.images.clone())
    if not len(owners := chosen.any(1).nonzero().squeeze(1)):
        return found
    # An image has a copy for each start. They run side by side, which keeps the batches full.
    copies = owners.repeat(effort.starts)
    restarts = number + _STARTS_APART * (torch.arange(len(copies), device=copies.device) // len(owners))
    images, draw = batch.images[copies], keyed_draw(trial.suite.seed, batch.rows[copies], restarts)
    start = trial.ball.sample(images, draw) if effort.from_noise else None
    broken, points = _attack(trial).refine(
        trial.subject.network, images, batch.labels[copies], classes[copies].long(), chosen[copies], effort.steps, start
    )
    found.broken[owners], first = broken.view(effort.starts, -1).max(0)
    found.perturbed[owners] = points[first * len(owners) + torch.arange(len(owners), device=owners.device)]
    return found
