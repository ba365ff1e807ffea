"""The ℓ1 ball. Within [0, 1] it is much smaller than the ball alone, so its steps and projection know of both."""

import math

import torch
from torch import Tensor

from rst.attacks.noise import Draw
from rst.attacks.threats import Ball

_PIXELS = (1, 2, 3)
# A step moves this share of the pixels. The steepest step would move a single one, and so need thousands of gradients.
_SHARE_MOVED = 0.01
_LEAST_MOVED = 4


class L1(Ball):
    """The changes of all pixels add up to at most `epsilon`."""

    norm, replayable = "L1", True

    def sample(self, images: Tensor, draw: Draw) -> Tensor:
        # Exponential numbers, divided by their sum with one more, are uniform on the simplex (Barthe et al. 2005).
        noise = 2 * draw(math.prod(images.shape[1:]) + 1) - 1
        sizes = -noise.abs().clamp(min=2**-24).log()
        offset = (noise.sign() * sizes / sizes.sum(1, keepdim=True))[:, 1:].view(images.shape)
        return self.project(images + self.epsilon * offset, images)

    def direction(self, gradient: Tensor) -> Tensor:
        return _sparse_direction(gradient, torch.ones_like(gradient, dtype=torch.bool))

    def ascend(self, point: Tensor, gradient: Tensor, images: Tensor, size: float | Tensor) -> Tensor:
        """The step's length goes to pixels that can move: one at 1 that should be brighter still would waste it."""
        free = torch.where(gradient > 0, point < 1 - 1e-6, point > 1e-6)
        return self.project(point + size * _sparse_direction(gradient, free), images)

    def project(self, perturbed: Tensor, images: Tensor) -> Tensor:
        """The nearest point of ball and box (Croce and Hein 2021), for images (N, C, H, W).

        |δ_i| becomes min(max(|δ_i| − τ, 0), room to the box), with the least τ ≥ 0 for which the sum fits.
        """
        offset = perturbed - images
        size, room = offset.abs(), torch.where(offset > 0, 1 - images, images)

        def shrunk(tau: Tensor) -> Tensor:
            return torch.minimum((size - tau).clamp_(min=0), room)

        def fits(tau: Tensor) -> Tensor:
            return shrunk(tau).sum(_PIXELS, keepdim=True) <= self.epsilon

        # Bisection, which finds one bit of τ at a time. It is quicker than sorting, and never waits for the device.
        high = size.amax(_PIXELS, keepdim=True)
        low = torch.zeros_like(high)
        high = torch.where(fits(low), low, high)
        for _ in range(2 - round(math.log2(torch.finfo(images.dtype).eps))):
            middle = (low + high) / 2
            enough = fits(middle)
            low, high = torch.where(enough, low, middle), torch.where(enough, middle, high)
        return (images + offset.sign() * shrunk(high)).clamp_(0, 1)

    def distance(self, perturbed: Tensor, images: Tensor) -> Tensor:
        return (perturbed - images).abs().sum(_PIXELS)


def _sparse_direction(gradient: Tensor, free: Tensor) -> Tensor:
    """Of length one over the `free` pixels: each gets as much as its gradient exceeds that of the last one chosen.

    The other pixels are pushed by the same rule, into the wall of [0, 1]. That keeps the projection from taking back
    those with large gradients, so that on a linear loss the steps end at the exact maximum.
    """
    # Scaled first, since a confident network's gradients are so small that their differences underflow.
    largest = gradient.abs().amax(_PIXELS, keepdim=True)
    size = gradient.abs() / torch.where(largest > 0, largest, 1)
    pixels = math.prod(gradient.shape[1:])
    count = min(pixels, max(_LEAST_MOVED, int(_SHARE_MOVED * pixels)) + 1)
    cut = (size * free).flatten(1).topk(count).values[:, -1].view(-1, 1, 1, 1)
    # A little below the cut, so that pixels with equal gradients share the step and do not all get none.
    excess = (size - 0.999 * cut).clamp_(min=0)
    total = (excess * free).sum(_PIXELS, keepdim=True)
    return gradient.sign() * (excess / torch.where(total > 0, total, 1)).clamp_(max=1)
