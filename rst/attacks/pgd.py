"""Projected gradient descent (Madry et al. 2018). Training and evaluation share its step."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch import Tensor

from rst.attacks.losses import cross_entropy
from rst.attacks.noise import global_draw
from rst.attacks.search import BaseSearch, Found, Loss, Network, chunks, copy_with, misclassified, ramped
from rst.attacks.threats import Ball, Linf
from rst.errors import RstError

# The paper's radii as exact fractions, and as the authors' code rounds them.
_PAPER_RADII = (1 / 255, 2 / 255, 3 / 255, 4 / 255, 8 / 255, 0.0039, 0.0078, 0.0118, 0.0157, 0.031)
# Steps of a fixed size often end up visiting the same 1, 2 or 4 points in turn. Comparing iterates that lie this many
# steps apart finds all three kinds of cycle.
_PERIOD = 4
# After catastrophic overfitting, training takes the next of these numbers of steps. We know of no collapse with 5.
_STEPS_AFTER_COLLAPSE = (2, 3, 5)


def _has_paper_radius(threat: Ball) -> bool:
    return isinstance(threat, Linf) and any(abs(threat.epsilon - radius) < 1e-6 for radius in _PAPER_RADII)


@dataclass(frozen=True)
class PGD(BaseSearch):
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
    steps: int
    step_size: float
    start: Literal["gaussian", "uniform"] = "gaussian"
    cheap: bool | None = field(default=None, kw_only=True)

    options, threats, replayable = ("steps", "step_size", "relative_step", "start"), (Ball,), True

    def __post_init__(self) -> None:
        if self.steps < 1 or not self.step_size >= 0:
            raise RstError(f"PGD needs steps ≥ 1 and step_size ≥ 0, not {self.steps} and {self.step_size}.")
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
            as_paper = _has_paper_radius(threat) and steps == 10 and start == "gaussian"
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
        if step_size is None:
            as_paper = _has_paper_radius(threat) and steps == 40
            step_size = 0.01 if as_paper else threat.epsilon * max(0.25, min(1, 2.5 / max(steps, 1)))
        return cls(threat, steps, step_size, "uniform")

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
        search = self if scale is None else self._ramped(scale)
        current = search.first_iterate(images).detach().clone()
        for _ in range(self.steps):
            search._advance(network, current, images, loss, target, chunk)
        return current

    def find_errors(
        self,
        network: Network,
        images: Tensor,
        labels: Tensor,
        start: Tensor,
        *,
        loss: Loss = cross_entropy,
        chunk: int | None = None,
        on_step: Callable[[], object] | None = None,
    ) -> Found:
        """Look for a misclassified point at every iterate, and stop attacking an image once one is found.

        An image also stops when it is back at the point that it was at four steps earlier, since it would only repeat
        those steps. This is tested when a multiple of four steps is left, so the result is that of running them all.

        Args:
            network: Frozen, and in eval mode.
            images: The clean images, (N, C, H, W).
            labels: Their classes, (N,).
            start: The first iterate, (N, C, H, W), within the ball.
            loss: The loss to maximise.
            chunk: How many images the network sees at a time. None is all of them.
            on_step: Called after each step, for a progress bar.
        """
        self.threat.check_images(images)
        current, result = start.detach().clone(), start.detach().clone()
        broken = torch.zeros(len(images), dtype=torch.bool, device=images.device)
        alive = torch.arange(len(images), device=images.device)
        earlier = images.new_full((len(images), 1), torch.nan)
        for steps_left in range(self.steps, -1, -1):
            if len(alive):
                result[alive] = current
                if steps_left:
                    logits = torch.cat(self._advance(network, current, images, loss, labels, chunk))
                else:
                    with torch.no_grad():
                        logits = torch.cat([network(current[rows]) for rows in chunks(len(current), chunk)])
                broken[alive] = done = misclassified(logits, labels)
                if steps_left % _PERIOD == 0:
                    # The logits must repeat too: a network that draws noise may yet err where it was right before.
                    state = torch.cat([result[alive].flatten(1), logits], 1)
                    done, earlier = done | (state == earlier).all(1), state
                if done.any():
                    kept = (~done).nonzero().squeeze(1)
                    alive, current, images, labels, earlier = (
                        each[kept] for each in (alive, current, images, labels, earlier)
                    )
            if on_step and steps_left:
                on_step()
        return Found(broken, result)

    def _ramped(self, scale: Tensor) -> "PGD":
        return copy_with(self, threat=ramped(self.threat, scale, "epsilon"), step_size=self.step_size * scale)

    def _advance(
        self, network: Network, current: Tensor, images: Tensor, loss: Loss, target: Tensor, chunk: int | None
    ) -> list[Tensor]:
        """Move `current` one step, in place. Returns each chunk's logits from before the step."""
        seen = []
        for rows in chunks(len(current), chunk):
            gradient, logits = input_gradient(network, current[rows], loss, target[rows])
            seen.append(logits.clone())
            current[rows] = self.threat.ascend(current[rows], gradient, images[rows], self.step_size)
        return seen


@torch.enable_grad()
def input_gradient(network: Network, point: Tensor, loss: Loss, target: Tensor) -> tuple[Tensor, Tensor]:
    """The gradient of each image's loss at `point` (N, C, H, W), with 0 in place of NaN, and the logits there."""
    point = point.detach().requires_grad_()
    logits = network(point)
    return gradient_or_zero(loss(logits, target).sum(), point), logits.detach()


def gradient_or_zero(loss: Tensor, point: Tensor) -> Tensor:
    """The gradient of a scalar `loss` at `point`, with 0 where it is NaN or the loss does not depend on `point`."""
    if not loss.requires_grad:
        return torch.zeros_like(point)
    return torch.autograd.grad(loss, point, materialize_grads=True)[0].nan_to_num_(0.0)
