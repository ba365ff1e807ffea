"""Keeping an attack's gradients from rounding to zero in float16, whose smallest number is 6e-8."""

import torch
from torch import Tensor

from rst.attacks import Network

# Far from both ends of float16's range: layers may shrink it a millionfold or grow it a thousandfold.
_LOGIT_GRADIENT = 64.0


def with_scaled_gradients(network: Network, *, rows_interact: bool) -> Network:
    """`network`, with its backward pass scaled up at the logits and down again, in float32, at the images.

    Each image gets its own factor, since the loss of a confident one has a gradient many powers of ten below that of
    a doubtful one. With `rows_interact`, as under batch statistics, only one factor for all leaves the gradient true.
    """

    def forward(images: Tensor) -> Tensor:
        if not (images.requires_grad and torch.is_grad_enabled()):
            return network(images)
        factors: list[Tensor] = []

        def scale_up(gradient: Tensor) -> Tensor:
            largest = gradient.abs().amax((0, 1) if rows_interact else 1, keepdim=True)
            factors.append(_LOGIT_GRADIENT / largest.clamp(min=1e-30))
            return gradient * factors[-1]

        entry = images.view_as(images)
        entry.register_hook(lambda gradient: gradient / factors.pop().view(-1, 1, 1, 1))
        logits = network(entry).float()
        if logits.requires_grad:
            logits.register_hook(scale_up)
        return logits

    return forward
