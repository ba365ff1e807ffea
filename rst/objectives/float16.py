"""Keeping gradients from rounding to zero in float16, whose smallest number is 6e-8."""

import torch
from pytorch_lightning import Trainer
from torch import Tensor

from rst.attacks import Network

# Far from both ends of float16's range: layers may shrink it a millionfold or grow it a thousandfold.
_LOGIT_GRADIENT = 64.0


def loss_scale(trainer: Trainer | None) -> Tensor | None:
    """What Lightning multiplies the loss by under float16, or None in any other precision."""
    if trainer is None or (scaler := getattr(trainer.precision_plugin, "scaler", None)) is None:
        return None
    return scaler.scale(torch.ones((), device=trainer.strategy.root_device))


def safe_in_float16(network: Network, device: torch.device, *, rows_interact: bool) -> Network:
    """`network` for an attack. In float16, its backward pass is scaled up at the logits and down again at the images.

    Each image gets its own factor, since the loss of a confident one has a gradient many powers of ten below that of
    a doubtful one. With `rows_interact`, as under batch statistics, only one factor for all leaves the gradient true.
    """
    if not (torch.is_autocast_enabled(device.type) and torch.get_autocast_dtype(device.type) == torch.float16):
        return network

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
