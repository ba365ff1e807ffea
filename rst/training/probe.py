"""Measuring a network on a set of images while it trains."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn

from rst._fast.forward import chunk_size, eval_forward
from rst._runtime.world import World
from rst.attacks import Ball, Network, Threat, frozen
from rst.attacks.margin import MarginAttack
from rst.attacks.noise import global_draw
from rst.attacks.quick import quick_outcomes
from rst.attacks.search import misclassified
from rst.data import ImageSet
from rst.data.batches import plain_batches

_BATCH_SIZE = 256


@dataclass(frozen=True)
class Probe:
    """Labelled images and a short attack, with which `fit` measures a network during its training.

    Give one to `fit` as `validation` to keep the most robust epoch, or as `watch` to log its accuracies.

    Attributes:
        images: The images, with their labels.
        threat: The perturbations that the attack may use.
        steps: The number of PGD steps. Rotations and shifts get a small grid instead.
        attack: `pgd` is one run of PGD from a random start. `fast` is the margin attack of `evaluation=fast`.
        relative_step: PGD's step as a multiple of ε. By default it is that of `PGD.for_evaluation`.
    """

    images: ImageSet
    threat: Threat
    steps: int = 10
    attack: Literal["pgd", "fast"] = "pgd"
    relative_step: float | None = None

    def measure(self, network: nn.Module, world: World) -> dict[str, float]:
        """Measure a network. Every rank makes this call.

        Args:
            network: Maps images (N, C, H, W) in [0, 1] to logits (N, K). It is on the world's device.
            world: This process's rank and device.

        Returns:
            `standard_accuracy` and `robust_accuracy`, from 0 to 1.
        """
        if self.attack == "fast":
            standard, robust = accuracies(network, self.images, world, self._under_margin_attack)
        else:
            outcomes = partial(
                quick_outcomes, network, threat=self.threat, steps=self.steps, relative_step=self.relative_step
            )
            standard, robust = _means(network, self.images, world, outcomes)
        return {"standard_accuracy": standard, "robust_accuracy": robust}

    def _under_margin_attack(self, network: Network, images: Tensor, labels: Tensor, chunk: int | None) -> list[Tensor]:
        with torch.no_grad():
            right = ~misclassified(network(images), labels)
        return [right, right & margin_survivors(network, images, labels, self.threat, chunk)]


def margin_survivors(
    network: Network,
    images: Tensor,
    labels: Tensor,
    threat: Threat,
    chunk: int | None,
    targets: int = MarginAttack.targets,
) -> Tensor:
    """Whether each image (N,) withstands the margin attack. Rotations and shifts get their grid instead."""
    if isinstance(threat, Ball):
        return ~MarginAttack(threat, targets, chunk).find_errors(network, images, labels).broken
    return ~threat.find_errors(network, images, labels, global_draw(images), 1, chunk=chunk).broken


def accuracies(
    network: nn.Module,
    images: ImageSet,
    world: World,
    survivors: Callable[[Network, Tensor, Tensor, int | None], list[Tensor]],
) -> list[float]:
    """Two accuracies over `images`.

    `survivors` gets the frozen network, a batch's images and labels, and a chunk size. It returns two boolean tensors
    (N,), which say for each image whether it counts towards the first accuracy and towards the second.
    """

    def outcomes(pixels: Tensor, labels: Tensor, rows: Tensor) -> Tensor:
        pixels = pixels.to(next(network.parameters()).dtype)
        with torch.autocast(pixels.device.type, enabled=False), frozen(network):
            return torch.stack(survivors(eval_forward(network), pixels, labels, chunk_size(network, pixels)), 1)

    return _means(network, images, world, outcomes)


def _means(
    network: nn.Module, images: ImageSet, world: World, outcomes: Callable[[Tensor, Tensor, Tensor], Tensor]
) -> list[float]:
    """The means over all ranks of `outcomes`, which maps a batch's images, labels and row numbers to (N, 2)."""
    if world.size > 1:
        # Rank 0's running statistics are the ones that get saved.
        for buffer in network.buffers():
            dist.broadcast(buffer, 0)
    rows, counts = np.arange(world.rank, len(images), world.size), np.zeros(2)
    ids = torch.from_numpy(rows).to(world.device).split(_BATCH_SIZE)
    with _without_cudnn_benchmark():
        for batch, batch_ids in zip(plain_batches(images, rows, _BATCH_SIZE, world.device), ids, strict=False):
            counts += outcomes(batch.images, batch.labels, batch_ids).sum(0).tolist()
    return (np.sum(world.gather(counts), 0) / len(images)).tolist()


@contextmanager
def _without_cudnn_benchmark() -> Iterator[None]:
    """An attack's batches shrink, and cuDNN would time its algorithms anew for every size."""
    before, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, False
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = before
