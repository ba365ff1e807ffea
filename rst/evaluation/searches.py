"""The paper's two suites: PGD with restarts, and the grid of rotations and shifts."""

from dataclasses import dataclass
from typing import Any

from rst.attacks import PGD, Ball, Found, Grid, Spatial, Threat
from rst.errors import RstError
from rst.evaluation.evaluator import Trial
from rst.evaluation.masking import PROBE_STEPS, pgd_attack
from rst.evaluation.result import Evaluation
from rst.evaluation.stages import AttackEvaluator, Stage
from rst.evaluation.subject import Examples


@dataclass(frozen=True)
class PGDRestarts(AttackEvaluator):
    """PGD alone, as papers report it. So the errors that the checks find do not count."""

    steps: int
    step_size: float | None
    restarts: int

    def check(self, threat: Threat, num_classes: int) -> None:
        assert isinstance(threat, Ball)
        reach = self.steps * PGD.for_evaluation(threat, self.steps, self.step_size).step_size
        if reach < 0.999 * threat.epsilon:
            raise RstError(
                f"PGD cannot cross the ball: its {self.steps} step(s) add up to {reach / threat.epsilon:.2g} of the "
                "radius, so its figure would be too high. Leave evaluation.step_size unset."
            )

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
        if evaluation.robust.any() and trial.ball.epsilon:
            evaluation.notes.append("PGD alone overstates robustness. evaluation=fast_and_pgd finds more errors.")
        return evaluation

    def _pgd(self, trial: Trial) -> PGD:
        return PGD.for_evaluation(trial.ball, self.steps, self.step_size)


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
