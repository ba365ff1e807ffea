"""Adversarial training (Madry et al. 2018), alone or mixed with the natural loss."""

from typing import Any

import torch
from torch import Tensor, nn

from rst.attacks import Search
from rst.data import Batch
from rst.objectives.base import Losses, Objective


class AdversarialTraining(Objective):
    """Eq 35: (1 − β)·mix(CE(x), λn) + β·mix(CE(x'), λr), where x' maximises CE."""

    display_name = "PGD-AT, half clean"
    takes_unlabelled_pool = False
    replayable = True

    def __init__(self, network: nn.Module, search: Search, *, beta: float = 0.5, **options: Any) -> None:
        super().__init__(network, search, beta=beta, **options)
        self.natural_weight = 1 - beta

    def losses(self, batch: Batch, perturbed: Tensor) -> Losses:
        # One pass, so that BatchNorm sees both kinds of image together.
        clean, attacked = self(torch.cat([batch.images, perturbed])).chunk(2)
        return Losses(self.cross_entropy(clean, batch), self.cross_entropy(attacked, batch), clean, attacked)


class Madry(Objective):
    """mix(CE(x'), λr), where x' maximises CE. The clean images never pass through the network."""

    display_name = "adversarial training"
    config_keys = ("lambda_robust",)
    passes = 3
    takes_unlabelled_pool = False
    replayable = True

    def __init__(self, network: nn.Module, search: Search, **options: Any) -> None:
        super().__init__(network, search, beta=1.0, **options)

    def losses(self, batch: Batch, perturbed: Tensor) -> Losses:
        attacked = self(perturbed)
        return Losses(None, self.cross_entropy(attacked, batch), None, attacked)
