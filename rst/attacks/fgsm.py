"""Attacks of one gradient step, which make training several times cheaper than PGD does."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from rst.attacks.ascent import input_gradient
from rst.attacks.noise import global_draw
from rst.attacks.pgd import PGD
from rst.attacks.search import BaseSearch, Loss, Network, chunks, ramped
from rst.attacks.threats import Ball
from rst.errors import RstError


@dataclass(frozen=True)
class FGSM(BaseSearch):
    """FGSM from a random start ([Wong et al. 2020](https://arxiv.org/abs/2001.03994), Algorithm 3).

        x' = project(x + η + α·sign ∇loss(x + η))

    That is the ℓ∞ form. Another ball uses its own noise and steepest direction. With `noise=0` and `relative_step=1`
    this is the FGSM of [Goodfellow et al. 2015](https://arxiv.org/abs/1412.6572).

    Args:
        threat: The ball, of radius ε.
        noise: The radius of the uniform noise η, as a multiple of ε.
        relative_step: The step α, as a multiple of ε.

    Examples:
        >>> from rst.attacks import FGSM, Linf
        >>> FGSM(Linf(0.1)).label
        'FGSM, 1 step of 0.125 from noise of 1 ε'
    """

    threat: Ball
    noise: float = 1.0
    relative_step: float = 1.25

    options, threats = ("noise", "relative_step"), (Ball,)
    replayable, cheap, passes = True, True, 2

    def __post_init__(self) -> None:
        if not (0 <= self.noise < math.inf and 0 < self.relative_step < math.inf):
            raise RstError(f"FGSM needs noise ≥ 0 and relative_step > 0, not {self.noise} and {self.relative_step}.")

    @property
    def label(self) -> str:
        start = f"noise of {self.noise:g} ε" if self.noise else "the image itself"
        return f"{type(self).__name__}, 1 step of {self.relative_step * self.threat.epsilon:.4g} from {start}"

    @property
    def random_start(self) -> bool:
        return self.noise > 0

    @property
    def stronger(self) -> PGD | None:
        return PGD.after_collapse(self.threat, steps=1)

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
        self.threat.check_images(images)
        ball, start = ramped(self.threat, scale, "epsilon"), images
        if self.noise:
            start = ramped(ball, self.noise, "epsilon").sample(images, global_draw(images))
        parts = chunks(len(images), chunk)
        gradient = torch.cat([input_gradient(network, start[rows], loss, target[rows])[0] for rows in parts])
        # Into a tensor like `images`, to keep their memory layout.
        return torch.empty_like(images).copy_(self._step(ball, start, gradient, images))

    def _step(self, ball: Ball, start: Tensor, gradient: Tensor, images: Tensor) -> Tensor:
        return ball.ascend(start, gradient, images, self.relative_step * ball.epsilon)


@dataclass(frozen=True)
class NFGSM(FGSM):
    """N-FGSM ([de Jorge et al. 2022](https://arxiv.org/abs/2202.01181)): FGSM with more noise, and no projection.

    The result is clipped to [0, 1] but not to the ball, so an image moves by up to (`noise` + `relative_step`)·ε.

    Args:
        threat: The ball, of radius ε.
        noise: The radius of the uniform noise, as a multiple of ε.
        relative_step: The step, as a multiple of ε.
    """

    noise: float = 2.0
    relative_step: float = 1.0

    replayable = True

    def _step(self, ball: Ball, start: Tensor, gradient: Tensor, images: Tensor) -> Tensor:
        # Within a ball around the start that is as wide as the step, so that only [0, 1] limits it.
        reach = ramped(ball, self.relative_step, "epsilon")
        return reach.ascend(start, gradient, start, reach.epsilon)
