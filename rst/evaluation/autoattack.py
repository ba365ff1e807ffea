"""The four attacks of AutoAttack (Croce and Hein 2020), from pyautoattack, with the settings of its standard version.

Its own driver is not used: that one keeps batches whose images are already broken, cannot resume within an attack
and reseeds the global generators. Each target class is a stage of its own here.
"""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from rst.attacks import Ball, Found, Linf, Network
from rst.attacks.noise import keyed_draw
from rst.attacks.pgd import misclassified
from rst.errors import RstError
from rst.evaluation.subject import Block, seeded

STEPS = 100
TARGETS = 9
QUERIES = 5000

# Our own checks report what the library would log for every batch.
_SILENT = logging.Logger("pyautoattack", logging.CRITICAL)


@dataclass(frozen=True)
class Parts:
    """APGD-CE and targeted APGD, and if `full` also targeted FAB and Square."""

    network: Network
    threat: Ball
    seed: int
    num_classes: int
    full: bool

    @property
    def targets(self) -> int:
        return min(TARGETS, self.num_classes - 1)

    def settings(self) -> dict[str, Any]:
        settings = {"name": "APGD-CE + APGD-T", "steps": STEPS, "targets": self.targets}
        return {**settings, "name": "AutoAttack", "queries": QUERIES} if self.full else settings

    def check_shape(self, image_shape: tuple[int, int, int]) -> None:
        height, width, _ = image_shape
        if self.full and not isinstance(self.threat, Linf) and (height != width or height < 5):
            raise RstError(
                f"The ℓ2 Square attack needs square images of at least 5×5, not {height}×{width}. Use evaluation=apgd."
            )

    def attacks(self) -> dict[str, Callable[[Block], Found]]:
        places = range(1, self.targets + 1)
        attacks: dict[str, Callable[[Block], Found]] = {"apgd-ce": partial(self._apgd, 0)}
        attacks |= {f"apgd-t-{place}": partial(self._apgd, place) for place in places}
        if self.full:
            attacks |= {f"fab-t-{place}": partial(self._fab, place) for place in places}
            attacks["square"] = self._square
        return attacks

    def _apgd(self, place: int, block: Block) -> Found:
        """Towards the class that is `place` behind the right one, or with cross-entropy for place 0."""
        from pyautoattack.autopgd_base import APGDAttack, APGDAttack_targeted

        watcher = _Watcher(self.network, block)
        kind = APGDAttack_targeted if place else APGDAttack
        attack = kind(watcher, n_iter=STEPS, logger=_SILENT, **self._options(block))
        attack.init_hyperparam(block.images)
        if place:
            attack.y_target = self.network(block.images).argsort(1)[:, -1 - place]
        # The library's start, from noise that no batch size or resume changes.
        noise = 2 * keyed_draw(self.seed, block.rows, place)(block.images[0].numel()).view(block.images.shape) - 1
        offset = attack.normalize(noise if isinstance(self.threat, Linf) else noise.erfinv())
        with suppress(_AllBroken):
            attack.attack_single_run(block.images, block.labels, x_init=block.images + self.threat.epsilon * offset)
        return self._within_threat(block, watcher.broken, watcher.perturbed)

    def _fab(self, place: int, block: Block) -> Found:
        from pyautoattack.fab_pt import FABAttack_PT

        attack = FABAttack_PT(partial(_differentiable, self.network), n_iter=STEPS, **self._options(block))
        attack.target_class = place + 1
        return self._checked(block, attack.attack_single_run(block.images, block.labels, is_targeted=True))

    def _square(self, block: Block) -> Found:
        from pyautoattack.square import SquareAttack

        # It writes into the logits.
        attack = SquareAttack(
            lambda images: self.network(images).clone(), n_queries=QUERIES, resc_schedule=False, **self._options(block)
        )
        attack.init_hyperparam(block.images)
        with seeded(self.seed + int(block.rows[0]), block.images.device):
            return self._checked(block, attack.attack_single_run(block.images, block.labels)[1])

    def _options(self, block: Block) -> dict[str, Any]:
        norm = "Linf" if isinstance(self.threat, Linf) else "L2"
        return {"norm": norm, "eps": self.threat.epsilon, "device": block.images.device}

    def _checked(self, block: Block, perturbed: Tensor) -> Found:
        return self._within_threat(block, misclassified(self.network(perturbed), block.labels), perturbed)

    def _within_threat(self, block: Block, wrong: Tensor, perturbed: Tensor) -> Found:
        """FAB returns the nearest error however far it is. The margin is for float32's rounding."""
        inside = self.threat.distance(perturbed, block.images) <= self.threat.epsilon * (1 + 1e-5) + 1e-6
        return Found(wrong & inside, perturbed)


class _AllBroken(Exception):
    pass


class _Watcher:
    """The network as APGD sees it: an image's first misclassified iterate is kept, and it then costs nothing more."""

    def __init__(self, network: Network, block: Block) -> None:
        self.network = network
        self.labels = block.labels
        self.broken = torch.zeros_like(block.labels, dtype=torch.bool)
        self.perturbed = block.images.clone()

    def __call__(self, images: Tensor) -> Tensor:
        alive = (~self.broken).nonzero().squeeze(1)
        if not len(alive):
            raise _AllBroken
        points = images.index_select(0, alive)
        logits = _differentiable(self.network, points)
        self.broken[alive] = misclassified(logits, self.labels[alive])
        self.perturbed[alive] = points.detach()
        return logits.new_zeros(len(images), logits.shape[1]).index_copy(0, alive, logits)


def _differentiable(network: Network, images: Tensor) -> Tensor:
    """A network that passes no gradient, or a NaN one, gives the library a gradient of zero."""
    if not images.requires_grad:
        return network(images)
    images = images.view_as(images)
    images.register_hook(lambda gradient: gradient.nan_to_num(0.0))
    logits = network(images)
    return logits if logits.requires_grad else logits + 0 * images.flatten(1)[:, :1]
