"""Projected gradient descent (Madry et al. 2018)."""

from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch import Tensor

from rst.attacks.ascent import Ascent
from rst.attacks.noise import global_draw
from rst.attacks.search import BaseSearch, Loss, Network, copy_with, ramped
from rst.attacks.threats import Ball

# After catastrophic overfitting, training takes the next of these numbers of steps. We know of no collapse with 5.
_STEPS_AFTER_COLLAPSE = (2, 3, 5)


@dataclass(frozen=True)
class PGD(Ascent, BaseSearch):
    """Projected gradient descent ([Madry et al. 2018](https://arxiv.org/abs/1706.06083)).

    `for_training` and `for_evaluation` choose the step size for you.

    Args:
        threat: The ball to search.
        steps: The number of gradient steps.
        step_size: The length of each step, in the threat's norm, for pixels in [0, 1].
        start: "gaussian" starts at x + 0.001·N(0, I), as TRADES does. "uniform" starts anywhere in the ball.
        cheap: Whether training should check for catastrophic overfitting to this attack. By default it does if
            there are fewer than 5 steps.

    Examples:
        >>> import torch
        >>> from rst.attacks import PGD, Linf
        >>> model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 8 * 8, 10))
        >>> images, labels = torch.rand(4, 3, 8, 8), torch.tensor([3, 8, 8, 0])
        >>> attacked = PGD.for_training(Linf(8 / 255))(model, images, labels)
        >>> round(255 * (attacked - images).abs().max().item(), 3)
        8.0
    """

    threat: Ball
    start: Literal["gaussian", "uniform"] = "gaussian"
    cheap: bool | None = field(default=None, kw_only=True)

    options, threats, replayable = ("steps", "step_size", "relative_step", "start"), (Ball,), True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.cheap is None:
            object.__setattr__(self, "cheap", self.steps < _STEPS_AFTER_COLLAPSE[-1])

    @classmethod
    def for_training(
        cls,
        threat: Ball,
        steps: int = 10,
        step_size: float | None = None,
        start: Literal["gaussian", "uniform"] = "gaussian",
    ) -> "PGD":
        """PGD with the step size that training uses.

        Args:
            threat: The ball to search, of radius ε.
            steps: The number of gradient steps.
            step_size: By default 2.5·ε/steps, and at most ε. The paper's attack (10 steps from the Gaussian start at
                ℓ∞ 1, 2, 3, 4 or 8/255) gets the paper's 0.007.
            start: "gaussian" or "uniform".
        """
        if step_size is None:
            as_paper = threat._has_paper_radius() and steps == 10 and start == "gaussian"
            step_size = 0.007 if as_paper else threat.epsilon * min(1, 2.5 / max(steps, 1))
        return cls(threat, steps, step_size, start)

    @classmethod
    def for_evaluation(cls, threat: Ball, steps: int = 40, step_size: float | None = None) -> "PGD":
        """PGD from a uniform start, with the step size that evaluation uses.

        Args:
            threat: The ball to search, of radius ε.
            steps: The number of gradient steps.
            step_size: By default 2.5·ε/steps, so that the steps can cross the ball, but from ε/4 to ε. With 40 steps
                at one of the paper's radii, it is the paper's 0.01.
        """
        return cls(threat, steps, threat._evaluation_step(steps) if step_size is None else step_size, "uniform")

    @classmethod
    def from_options(
        cls,
        threat: Ball,
        steps: int,
        start: Literal["gaussian", "uniform"],
        step_size: float | None = None,
        relative_step: float | None = None,
        **own: Any,
    ) -> "PGD":
        """Build the attack from the `attack.*` keys of the same names.

        `step_size` wins if `relative_step` is given too. `own` has the arguments of a user's subclass.
        """
        if step_size is None and relative_step is not None:
            step_size = relative_step * threat.epsilon
        return cls(threat, steps, PGD.for_training(threat, steps, step_size, start).step_size, start, **own)

    @staticmethod
    def after_collapse(threat: Ball, steps: int) -> "PGD | None":
        """The attack to continue with after catastrophic overfitting to one of `steps` steps, or None from 5 steps on.

        The sequence is 2 steps of 0.75ε, then 3 and then 5 steps of 0.5ε, all from a uniform start.
        """
        more = next((each for each in _STEPS_AFTER_COLLAPSE if each > steps), None)
        return None if more is None else PGD.from_options(threat, more, "uniform", None, max(0.5, 1.5 / more))

    @property
    def stronger(self) -> "PGD | None":
        more = self.after_collapse(self.threat, self.steps)
        # Copy `self`, so that a user's subclass keeps its class.
        return more and copy_with(self, **vars(more))

    @property
    def label(self) -> str:
        steps = f"{self.steps} step{'s' * (self.steps > 1)}"
        return f"{type(self).__name__}, {steps} of {self.step_size:.4g} from a {self.start} start"

    @property
    def passes(self) -> int:
        return 2 * self.steps

    def first_iterate(self, images: Tensor) -> Tensor:
        """The random starting points for `images`, both (N, C, H, W)."""
        if self.start == "uniform":
            return self.threat.sample(images, global_draw(images))
        return images + 0.001 * torch.randn_like(images)

    def perturb(
        self,
        network: Network,
        images: Tensor,
        labels: Tensor,
        *,
        loss: Loss,
        target: Tensor,
        chunk: int | None = None,
        scale: Tensor | None = None,
    ) -> Tensor:
        """The last iterate; see `Search.perturb`. It never synchronises with the GPU."""
        self.threat.check_images(images)
        search = self
        if scale is not None:
            search = copy_with(self, threat=ramped(self.threat, scale, "epsilon"), step_size=self.step_size * scale)
        current = search.first_iterate(images).detach().clone()
        for _ in range(self.steps):
            search._advance(network, current, images, loss, target, chunk)
        return current
