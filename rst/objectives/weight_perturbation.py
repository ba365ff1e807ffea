"""Adversarial weight perturbation (Wu et al. 2020)."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn

from rst.attacks.freezing import running_statistics_held
from rst.objectives.accumulation import summed_gradients


def perturb_weights(
    network: nn.Module, losses: Iterable[Tensor], gamma: float, scale: Tensor | None
) -> Callable[[], None]:
    """Move each weight matrix or kernel up the gradient of the summed `losses` by γ times its own norm.

    `losses` is a generator, so that they are computed in here. Returns the exact undo.
    """
    weights: list[Tensor] = [each for each in network.parameters() if each.requires_grad and each.dim() > 1]
    with running_statistics_held(network):
        gradients = summed_gradients(losses, weights, scale)
    with torch.no_grad():
        originals = [weight.clone() for weight in weights]
        for weight, gradient in zip(weights, gradients, strict=True):
            if gradient is not None:
                # float16 overflows now and then, by design, while its loss scale is being found.
                gradient = gradient if scale is None else gradient.nan_to_num(0, 0, 0)
                weight.addcmul_(gradient, gamma * weight.norm() / (gradient.norm() + 1e-20))
    torch.clear_autocast_cache()

    @torch.no_grad()
    def restore() -> None:
        torch._foreach_copy_(weights, originals)

    return restore
