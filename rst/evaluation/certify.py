"""`evaluation=certify`: the accuracy that no attack within the threat can lower, for the smoothed classifier."""

import math
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from scipy import special
from torch import Tensor

from rst.attacks import Threat
from rst.evaluation.evaluator import Evaluator, Trial
from rst.evaluation.outputs import CURVE
from rst.evaluation.result import CLEAN, Evaluation, wilson_interval
from rst.evaluation.smoothing import SELECTION_DRAWS, Smoothed, lower_bound, sequential_tests
from rst.evaluation.subject import NO_CLASS, Examples

if TYPE_CHECKING:
    from matplotlib.figure import Figure

UNCERTIFIED = "uncertified"
"""In `broken_by`: the smoothed classifier is right, but its radius does not cover the threat."""

# A ball of radius ε around an image of d values fits into the ℓ2 ball of radius ε·d to this power.
_L2_EXPONENT = {"Linf": 0.5, "L2": 0.0, "L1": 0.0}
_CURVE_POINTS = 41


@dataclass(frozen=True)
class Certify(Evaluator):
    sigma: float
    draws: int
    error_rate: float
    early_stop: bool

    def takes(self, threat: Threat) -> bool:
        return threat.norm in _L2_EXPONENT

    @property
    def largest_radius(self) -> float:
        """The radius that an image gets when every draw votes for its class."""
        error_rate = sequential_tests(self.draws, self.error_rate)[self.draws] if self.early_stop else self.error_rate
        bound = lower_bound(np.array(self.draws), self.draws, error_rate).item()
        return self.sigma * float(special.ndtri(max(0.5, bound)))

    def run(self, trial: Trial) -> Evaluation:
        subject, ball, rows = trial.subject, trial.ball, np.sort(trial.drawn)
        values = math.prod(subject.test.image_shape)
        to_l2 = values ** _L2_EXPONENT[str(ball.norm)]
        needed, settings = ball.epsilon * to_l2, self._settings()
        # Enough images at a time to fill the batches, and few enough that an interruption loses little.
        size = max(4, subject.batch_size // 16)
        measured = trial.measure(
            partial(self._certify, trial, needed), rows, "Certifying", settings=settings, size=size
        )
        classes, without_noise, draws = measured[:, :3].astype(np.int64).T
        labels = subject.labels[rows]
        correct = classes == labels
        radii = np.where(correct, measured[:, 3], 0.0)

        def point(radius: float) -> dict[str, Any]:
            accuracy = float((correct & (radii >= radius)).mean())
            return {"epsilon": radius / to_l2, "l2_radius": radius, "accuracy": accuracy, "examples": len(rows)}

        # After an early stop the radii say little about any other size of threat.
        marks = [0.0] if self.early_stop else np.linspace(0, self.largest_radius, _CURVE_POINTS).tolist()
        curve = [point(radius) for radius in sorted({*marks, needed})]
        certified = {
            "l2_radius": needed,
            "largest_radius": self.largest_radius,
            "abstentions": int((classes == NO_CLASS).sum()),
            "draws": int(draws.sum()),
            "accuracy_without_noise": float((without_noise == labels).mean()),
        }
        figure = partial(_draw, np.sort(radii[correct]), point(needed), values, f"{settings['name']}; {ball.label}")
        return trial.result(
            attack=settings,
            rows=rows,
            predictions=classes,
            # The radius is σ·Φ⁻¹(p), for the lower bound p on the probability of the smoothed classifier's class.
            confidences=np.where(measured[:, 3] > 0, special.ndtr(measured[:, 3] / self.sigma), np.nan),
            attacked_predictions=classes,
            broken_by=np.select([~correct, radii < needed], [CLEAN, UNCERTIFIED], ""),
            stages=[UNCERTIFIED],
            curve=curve,
            passes=certified["draws"],
            columns={"radius": radii, "draws": draws},
            details={"measure": "certified", "certified": certified},
            figures={} if self.early_stop else {CURVE: figure},
            notes=[
                f"Both accuracies are the smoothed classifier's, which abstains on {certified['abstentions']:,} of "
                f"{len(rows):,} images. Robust means certified to an ℓ2 radius of {needed:.3g}; each certificate "
                f"holds with {100 * (1 - self.error_rate):.10g}% confidence."
            ],
            warnings=self._warnings(needed, float(correct.mean()), certified["accuracy_without_noise"]),
        )

    def _settings(self) -> dict[str, Any]:
        confidence, up_to = f"{100 * (1 - self.error_rate):.10g}%", "up to " * self.early_stop
        return {
            "name": f"certified at σ = {self.sigma:g}, {up_to}{self.draws:,} draws, {confidence} confidence",
            "sigma": self.sigma,
            "draws": self.draws,
            "selection_draws": SELECTION_DRAWS,
            "confidence": 1 - self.error_rate,
            "early_stop": self.early_stop,
        }

    def _certify(self, trial: Trial, needed: float, batch: Examples) -> Tensor:
        """(N, 4): the smoothed class, the network's own class without noise, the draws, and the radius."""
        subject = trial.subject
        smoothed = Smoothed(subject.network, trial.num_classes, self.sigma, trial.suite.seed, subject.batch_size)
        if self.early_stop:
            found = smoothed.certify_at(batch.images, batch.rows, batch.labels, needed, self.draws, self.error_rate)
        else:
            found = smoothed.certify(batch.images, batch.rows, self.draws, self.error_rate)
        without_noise = subject.predict(batch.images).cpu().numpy()
        return torch.from_numpy(np.stack([found.classes, without_noise, found.draws, found.radii], 1))

    def _warnings(self, needed: float, accuracy: float, without_noise: float) -> list[str]:
        warnings = []
        if needed > self.largest_radius:
            warnings.append(
                f"No image can be certified: the threat needs an ℓ2 radius of {needed:.3g}, and evaluation.sigma="
                f"{self.sigma:g} with evaluation.draws={self.draws} reaches at most {self.largest_radius:.3g}. "
                "Lower threat.epsilon, or train and certify with more noise."
            )
        if accuracy < 0.6 * without_noise:
            warnings.append(
                f"Noise lowers the accuracy from {without_noise:.1%} to {accuracy:.1%}. Smoothing needs a network that "
                f"was trained under such noise, as by experiment=rst_stability attack.sigma={self.sigma:g}."
            )
        return warnings


def _draw(radii: np.ndarray, at_threat: dict[str, Any], values: int, title: str) -> "Figure":
    """`radii` are those of the images that the smoothed classifier gets right, in ascending order."""
    from matplotlib.figure import Figure

    examples, levels = at_threat["examples"], 255 / math.sqrt(values)
    edges, counts = np.append(0, radii), np.arange(len(radii), -1, -1)
    low, high = 100 * np.array([wilson_interval(count, examples) for count in counts.tolist()]).T
    figure = Figure(figsize=(5.5, 4.1), layout="constrained")
    axes = figure.subplots()
    axes.fill_between(edges, low, high, step="post", alpha=0.2, linewidth=0, label="95% interval")
    axes.step(edges, 100 * counts / examples, where="post", label="certified")
    axes.plot(at_threat["l2_radius"], 100 * at_threat["accuracy"], "D", color="C3", label="the threat")
    axes.set(xlabel="ℓ2 radius", ylabel=f"certified accuracy on {examples:,} images (%)", ylim=(-2, 102))
    top = axes.secondary_xaxis("top", functions=(lambda x: np.multiply(x, levels), lambda x: np.divide(x, levels)))
    top.set_xlabel("the ℓ∞ radius that it covers × 255")
    axes.set_title(title, fontsize=9, parse_math=False)
    axes.grid(alpha=0.3)
    axes.legend()
    return figure
