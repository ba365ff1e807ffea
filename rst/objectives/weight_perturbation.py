"""Adversarial weight perturbation, or AWP (Wu et al. 2020)."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from rst.attacks.freezing import running_statistics_held
from rst.objectives.accumulation import summed_gradients


class WeightPerturbation:
    """Moves a network's weights for one backward pass, and puts them back exactly."""

    def __init__(self) -> None:
        self._weights: list[Tensor] = []
        self._originals: list[Tensor] = []

    def apply(self, network: nn.Module, losses: Iterable[Tensor], gamma: float, scale: Tensor | None) -> None:
        """Move each weight matrix or kernel up the gradient of the summed `losses` by γ times its own norm.

        `losses` is a generator, so that they are computed in here, where BatchNorm's statistics are held fixed.
        `scale` is the loss scale of float16.
        """
        self._weights = [each for each in network.parameters() if each.requires_grad and each.dim() > 1]
        with running_statistics_held(network):
            gradients = summed_gradients(losses, self._weights, scale)
        with torch.no_grad():
            self._originals = [weight.clone() for weight in self._weights]
            for weight, gradient in zip(self._weights, gradients, strict=True):
                if gradient is not None:
                    # float16 overflows now and then, by design, while its loss scale is being found.
                    gradient = gradient if scale is None else gradient.nan_to_num(0, 0, 0)
                    weight.addcmul_(gradient, gamma * weight.norm() / (gradient.norm() + 1e-20))
        torch.clear_autocast_cache()

    @torch.no_grad()
    def undo(self) -> None:
        """Restore the weights, if they were moved."""
        if self._originals:
            torch._foreach_copy_(self._weights, self._originals)
            self._originals = []
