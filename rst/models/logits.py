"""Whatever a network returns, as logits."""

from typing import Any

import torch
from torch import Tensor


def to_logits(output: Any) -> Tensor:
    """Logits (N, classes) from logits, from probabilities, or from an object with `.logits` as transformers return.

    Logits come back with their values unchanged. Nothing here waits for a GPU.
    """
    output = getattr(output, "logits", output)
    if not isinstance(output, Tensor) or output.ndim != 2 or not output.is_floating_point():
        # `check_network` says what is wrong with it.
        return output
    number, values = torch.finfo(output.dtype), output.detach()
    are_probabilities = (values >= 0).all() & ((values.sum(1) - 1).abs() < max(1e-5, 2 * number.eps)).all()
    return torch.where(are_probabilities, output.clamp(min=number.tiny).log(), output)
