"""A moving average of the weights, as in Gowal et al. 2020 and Wang et al. 2023."""

import torch
from torch import nn


@torch.no_grad()
def update_average(averaged: nn.Module, network: nn.Module, decay: float, steps_since_warmup: float) -> None:
    """Move the weights of `averaged` towards those of `network`, and copy its buffers.

    During the warm-up the weights are copied too. After it, the part of the old average that is kept grows to `decay`.
    """
    kept = 0.0 if steps_since_warmup < 0 else min(decay, (1 + steps_since_warmup) / (10 + steps_since_warmup))
    torch._foreach_lerp_(list(averaged.parameters()), list(network.parameters()), 1 - kept)
    if buffers := list(averaged.buffers()):
        torch._foreach_copy_(buffers, list(network.buffers()))
