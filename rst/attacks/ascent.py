"""Gradient ascent within a ball: the loop that `PGD` shares with `Ball.find_errors`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from rst.attacks.losses import cross_entropy
from rst.attacks.search import Found, Loss, Network, chunks, misclassified
from rst.errors import RstError

# Steps of a fixed size often end up visiting the same 1, 2 or 4 points in turn. Comparing iterates that lie this many
# steps apart finds all three kinds of cycle.
_PERIOD = 4


@dataclass(frozen=True)
class Ascent:
    """Takes `steps` steps of length `step_size` within `threat`, which is a `Ball`."""

    threat: Any
    steps: int
    step_size: float

    def __post_init__(self) -> None:
        if self.steps < 1 or not self.step_size >= 0:
            raise RstError(f"PGD needs steps ≥ 1 and step_size ≥ 0, not {self.steps} and {self.step_size}.")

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
