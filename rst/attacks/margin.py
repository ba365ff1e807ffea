"""A targeted attack on the logit margin, which screens every wrong class cheaply and refines the promising ones.

The margin of an image x with label y against a wrong class t is z_y(x) − z_t(x), for the logits z. Unlike
cross-entropy's, its gradient keeps its direction however large the logits are. Each image is treated independently,
so the result does not depend on the batch.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from rst.attacks.ascent import gradient_or_zero
from rst.attacks.search import Found, Network, chunks, misclassified
from rst.attacks.threats import Ball

NEAR = 0.15
"""A pair of image and class is refined if screening leaves less than this fraction of its clean margin."""
NEAR_STEPS = 20

# Step sizes, as multiples of ε.
_SCREENING_STEPS = (1.0, 0.75)
_FIRST_STEP = 1.5


class Pairs(NamedTuple):
    """The result of screening N images against their T likeliest wrong classes."""

    classes: Tensor
    """(N, T): the wrong classes, the likeliest first."""
    left: Tensor
    """(N, T): the fraction of the clean margin that is left after two steps."""


@dataclass(frozen=True)
class MarginAttack:
    """Call its methods on a frozen network, in eval mode and float32.

    Args:
        threat: The ball to search.
        targets: How many wrong classes to try, the likeliest first.
        chunk: How many images the network sees at a time. None is all of them.
    """

    threat: Ball
    targets: int = 9
    chunk: int | None = None

    def find_errors(self, network: Network, images: Tensor, labels: Tensor) -> Found:
        """The first two stages of `evaluation=fast`: about 5 passes a target and 20 more for a robust image.

        An image that is misclassified without an attack counts as broken.
        """
        first, pairs = self.screen(network, images, labels)
        near = (pairs.left < NEAR) & ~first.broken[:, None]
        second = self.refine(network, images, labels, pairs.classes, near, NEAR_STEPS)
        perturbed = torch.where(first.broken.view(-1, 1, 1, 1), first.perturbed, second.perturbed)
        return Found(first.broken | second.broken, perturbed)

    @torch.no_grad()
    def screen(self, network: Network, images: Tensor, labels: Tensor) -> tuple[Found, Pairs]:
        """Take two steps towards each wrong class, the likeliest first. An image stops at its first error."""
        logits = torch.cat([network(images[rows]) for rows in chunks(max(len(images), 1), self.chunk)]).float()
        margins = logits.gather(1, labels[:, None]) - logits
        ranked = margins.scatter(1, labels[:, None], math.inf).sort(dim=1, stable=True)
        count = min(self.targets, logits.shape[1] - 1)
        classes, clean = ranked.indices[:, :count], ranked.values[:, :count].clamp(min=1e-30)
        found, left = Found(misclassified(logits, labels), images.clone()), torch.ones_like(clean)
        for place in range(count):
            owners = (~found.broken).nonzero().squeeze(1)
            least = self._descend(
                network, images, labels, owners, classes[owners, place], _SCREENING_STEPS, images, found
            )
            left[owners, place] = least / clean[owners, place]
        return found, Pairs(classes, left)

    @torch.no_grad()
    def refine(
        self,
        network: Network,
        images: Tensor,
        labels: Tensor,
        classes: Tensor,
        chosen: Tensor,
        steps: int,
        start: Tensor | None = None,
    ) -> Found:
        """Take `steps` steps towards each of `classes` (N, T) that is `chosen` (N, T).

        The step size falls along a cosine. All pairs of image and class run side by side, which keeps the batches full.
        They begin at `start`, or else at the images.
        """
        found = Found(torch.zeros_like(labels, dtype=torch.bool), images.clone())
        sizes = [_FIRST_STEP * (1 + math.cos(math.pi * step / steps)) / 2 for step in range(steps)]
        # Groups of about as many pairs as there are images bound the memory. An image's pairs stay together.
        groups = chosen.sum(1).cumsum(0) // max(len(images), 2 * (self.chunk or 0), 1)
        for group in groups.unique():
            owners, places = (chosen & (groups == group)[:, None]).nonzero().unbind(1)
            begin = images if start is None else start
            self._descend(network, images, labels, owners, classes[owners, places], sizes, begin, found)
        return found

    def _descend(
        self,
        network: Network,
        images: Tensor,
        labels: Tensor,
        owners: Tensor,
        targets: Tensor,
        sizes: Sequence[float],
        start: Tensor,
        found: Found,
    ) -> Tensor:
        """Minimise the margins of P pairs, given by ascending image indices `owners` (P,) and classes `targets` (P,).

        A misclassified point is written into `found`, and stops all pairs of its image. Returns the smallest margin
        that each pair reached, (P,).
        """
        least = torch.full((len(owners),), math.inf, device=images.device)
        alive, points = torch.arange(len(owners), device=images.device), start[owners]
        for size in (*sizes, None):
            if not len(alive):
                break
            wrong, moved = torch.empty_like(alive, dtype=torch.bool), torch.empty_like(points)
            for rows in chunks(len(alive), self.chunk):
                pairs, point = alive[rows], points[rows].detach().requires_grad_(size is not None)
                with torch.enable_grad():
                    logits = network(point).float()
                    right, target = logits.gather(1, torch.stack([labels[owners[pairs]], targets[pairs]], 1)).unbind(1)
                    if size is not None:
                        gradient = gradient_or_zero((target - right).sum(), point)
                if size is not None:
                    length = size * self.threat.epsilon
                    moved[rows] = self.threat.ascend(point.detach(), gradient, images[owners[pairs]], length)
                wrong[rows] = misclassified(logits, labels[owners[pairs]])
                least[pairs] = torch.fmin(least[pairs], right - target)
            if len(hits := wrong.nonzero().squeeze(1)):
                # Where several pairs of one image err in the same step, the first is kept.
                broken, counts = owners[alive[hits]].unique_consecutive(return_counts=True)
                found.broken[broken] = True
                found.perturbed[broken] = points[hits[counts.cumsum(0) - counts]]
                kept = ~found.broken[owners[alive]]
                alive, moved = alive[kept], moved[kept]
            points = moved
        return least
