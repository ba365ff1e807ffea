"""The paper's two suites: PGD with restarts, and the grid of rotations and shifts."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rst.attacks import PGD, Found, Grid, Spatial
from rst.evaluation.evaluator import Trial
from rst.evaluation.masking import PROBE_STEPS, pgd_attack
from rst.evaluation.result import Evaluation
from rst.evaluation.stages import AttackEvaluator, Stage
from rst.evaluation.subject import Examples

# About what each suite spends, with 10 classes: on an image that it cannot break, and on one that it breaks.
_FAST_PASSES, _APGD_PASSES = (90, 10), (2000, 30)


@dataclass(frozen=True)
class PGDRestarts(AttackEvaluator):
    steps: int
    step_size: float | None
    restarts: int

    def stages(self, trial: Trial) -> list[Stage]:
        pgd = self._pgd(trial)
        return [Stage(f"pgd-{n + 1}", pgd_attack(trial, pgd, n), refills=True) for n in range(self.restarts)]

    def settings(self, trial: Trial) -> dict[str, Any]:
        name = f"PGD-{self.steps}" + (f", {self.restarts} restarts" if self.restarts > 1 else "")
        step_size = float(self._pgd(trial).step_size)
        return {"name": name, "steps": self.steps, "step_size": step_size, "restarts": self.restarts}

    def is_thorough(self, trial: Trial) -> bool:
        return self.steps >= PROBE_STEPS and self.steps * self._pgd(trial).step_size >= 2 * trial.ball.epsilon

    def run(self, trial: Trial) -> Evaluation:
        evaluation = super().run(trial)
        if not evaluation.robust.any() or not trial.ball.epsilon:
            return evaluation
        reach = self.steps * self._pgd(trial).step_size / trial.ball.epsilon
        if reach < 0.999:
            evaluation.warnings.append(
                f"The attack cannot cross the ball: its {self.steps} step(s) add up to {reach:.2g} of the radius, so "
                "robust accuracy is too high. Raise evaluation.steps or evaluation.step_size, or use evaluation=fast."
            )
        counts = (evaluation.robust.sum(), evaluation.correct.sum() - evaluation.robust.sum())
        fast, apgd = (np.dot(passes, counts) / evaluation.passes for passes in (_FAST_PASSES, _APGD_PASSES))
        advice = (
            f"PGD overstates robustness, often by 1 to 4 points. To know better, evaluation=fast takes about "
            f"{_rounded(fast)} times the work of these attacks, and evaluation=apgd {_rounded(apgd)} times."
        )
        return replace(evaluation, notes=[advice])

    def _pgd(self, trial: Trial) -> PGD:
        return PGD.for_evaluation(trial.ball, self.steps, self.step_size)


def _rounded(factor: float) -> str:
    return f"{factor:,.0f}" if factor >= 2 else f"{factor:.1g}"


class WholeGrid(AttackEvaluator):
    threats = (Spatial,)

    def stages(self, trial: Trial) -> list[Stage]:
        def attack(batch: Examples) -> Found:
            return self._grid(trial).find_errors(subject.network, batch.images, batch.labels, chunk=subject.batch_size)

        # The grid fills its batches with further points, so one batch of images at a time is enough.
        subject = trial.subject
        return [Stage("grid", attack)]

    def settings(self, trial: Trial) -> dict[str, Any]:
        grid = self._grid(trial)
        return {"name": f"grid of {len(grid.points())} points", "angles": grid.angles, "shifts": grid.shifts}

    def _grid(self, trial: Trial) -> Grid:
        assert isinstance(trial.threat, Spatial)
        return Grid(trial.threat)
