"""Rotations and shifts, and the two ways to search them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from rst.attacks.noise import Draw
from rst.attacks.search import BaseSearch, Found, Loss, Network, chunks, misclassified, ramped
from rst.attacks.threats import BaseThreat
from rst.errors import RstError


@dataclass(frozen=True)
class Spatial(BaseThreat):
    """Rotations and shifts ([Engstrom et al. 2019](https://arxiv.org/abs/1712.02779)). Uncovered pixels are black.

    Args:
        max_angle: The largest rotation either way, in degrees.
        max_shift: The largest shift along each axis, as a fraction of the side.
    """

    max_angle: float = 30.0
    max_shift: float = 0.1071

    norm: ClassVar[None] = None
    default_search: ClassVar[str] = "worst_of"
    largest_scale: ClassVar[float] = 1
    replayable: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if not (0 <= self.max_angle <= 180 and 0 <= self.max_shift < 1):
            raise RstError(f"max_angle is in degrees, up to 180, and max_shift a fraction of the side: {self}.")

    @staticmethod
    def transform(images: Tensor, angles: Tensor, shifts: Tensor) -> Tensor:
        """Rotate and shift each image: position u = (column, row) in [−1, 1]² reads the input at R(angle)·u + 2·shift.

        Args:
            images: (N, C, H, W).
            angles: (N,), in degrees.
            shifts: (N, 2), as fractions of the width and the height.
        """
        # Written out, because autocast would round affine_grid's matrix product to bfloat16.
        radians = (angles * (math.pi / 180)).view(-1, 1, 1)
        cos, sin = radians.cos(), radians.sin()
        row = torch.linspace(-1, 1, images.shape[2], device=images.device, dtype=images.dtype).view(-1, 1)
        column = torch.linspace(-1, 1, images.shape[3], device=images.device, dtype=images.dtype)
        grid = torch.stack((cos * column - sin * row, sin * column + cos * row), -1) + 2 * shifts.view(-1, 1, 1, 2)
        moved = F.grid_sample(images, grid.to(images.dtype), padding_mode="zeros", align_corners=True).clamp_(0, 1)
        unmoved = (angles == 0) & (shifts == 0).all(1)
        return torch.where(unmoved.view(-1, 1, 1, 1), images, moved).contiguous(memory_format=torch.channels_last)

    def sample(self, images: Tensor) -> Tensor:
        """Apply a uniformly drawn rotation and shift to each of `images`, (N, C, H, W)."""
        noise = 2 * torch.rand(len(images), 3, device=images.device, dtype=images.dtype) - 1
        return self.transform(images, noise[:, 0] * self.max_angle, noise[:, 1:] * self.max_shift)

    def scaled(self, factor: float) -> "Spatial":
        """This threat with both limits multiplied by `factor`."""
        return replace(self, max_angle=self.max_angle * factor, max_shift=self.max_shift * factor)

    def find_errors(
        self,
        network: Network,
        images: Tensor,
        labels: Tensor,
        draw: Draw,
        steps: int,
        relative_step: float | None = None,
        chunk: int | None = None,
    ) -> Found:
        """As `Ball.find_errors`, on a grid of 3 × 3 × 3 points. It ignores `draw`, `steps` and `relative_step`."""
        return Grid(self, 3, 3).find_errors(network, images, labels, chunk=chunk or 256)


@dataclass(frozen=True)
class WorstOf(BaseSearch):
    """The worst of several random rotations and shifts ([Engstrom et al. 2019](https://arxiv.org/abs/1712.02779)).

    It takes the draw with the highest loss, among the misclassified ones if there are any.

    Args:
        threat: The rotations and shifts to draw from.
        tries: The draws for each image. One is plain random augmentation.
    """

    threat: Spatial
    tries: int = 10

    options, threats, replayable = ("tries",), (Spatial,), True

    def __post_init__(self) -> None:
        if self.tries < 1:
            raise RstError(f"WorstOf needs tries ≥ 1, not {self.tries}.")

    @property
    def label(self) -> str:
        return f"the worst of {self.tries} draws" if self.tries > 1 else "one random draw"

    @property
    def passes(self) -> int:
        return self.tries if self.tries > 1 else 0

    @torch.no_grad()
    def perturb(
        self,
        network: Network,
        images: Tensor,
        labels: Tensor,
        *,
        loss: Loss,
        target: Tensor,
        chunk: int | None = None,
        scale: Tensor | None = None,
    ) -> Tensor:
        self.threat.check_images(images)
        threat = ramped(self.threat, scale, "max_angle", "max_shift")
        candidates = torch.stack([threat.sample(images) for _ in range(self.tries)])
        if self.tries > 1:
            logits = [torch.cat([network(draw[rows]) for rows in chunks(len(images), chunk)]) for draw in candidates]
            losses = torch.stack([loss(each, target) for each in logits])
            wrong = torch.stack([misclassified(each, labels) for each in logits])
            worst = losses.masked_fill(wrong.any(0) & ~wrong, -math.inf).argmax(0)
            candidates = candidates[worst, torch.arange(len(images), device=images.device)][None]
        return candidates[0].contiguous(memory_format=torch.channels_last)


@dataclass(frozen=True)
class Grid:
    """An exhaustive search of `angles` × `shifts` × `shifts` evenly spaced rotations and shifts, for evaluation.

    Args:
        threat: Its limits are the grid's ends.
        angles: The number of rotations.
        shifts: The number of shifts along each axis.
    """

    threat: Spatial
    angles: int = 31
    shifts: int = 5

    def points(self) -> Tensor:
        """Rows (angle, column shift, row shift). The farthest come first, since they break the most images."""
        turns, moves = (torch.linspace(-1, 1, n).double() * (n > 1) for n in (self.angles, self.shifts))
        unit = torch.cartesian_prod(turns, moves, moves).round(decimals=6)
        unit = unit[unit.square().sum(1).argsort(descending=True, stable=True)]
        return (unit * torch.tensor([self.threat.max_angle, self.threat.max_shift, self.threat.max_shift])).float()

    @torch.no_grad()
    def find_errors(
        self,
        network: Network,
        images: Tensor,
        labels: Tensor,
        *,
        chunk: int = 256,
        on_points: Callable[[int], object] | None = None,
    ) -> Found:
        """Try the grid's points on each image until one is misclassified.

        Args:
            network: Frozen, and in eval mode.
            images: The clean images, (N, C, H, W).
            labels: Their classes, (N,).
            chunk: How many images the network sees at a time. As images drop out, each pass tries more points.
            on_points: Called with the number of points just finished, for a progress bar.
        """
        self.threat.check_images(images)
        points = self.points().to(images)
        broken = torch.zeros(len(images), dtype=torch.bool, device=images.device)
        perturbed = images.clone()
        while len(points) and len(alive := (~broken).nonzero().squeeze(1)):
            now, points = points.tensor_split([max(1, chunk // len(alive))])
            for part in alive.split(chunk):
                rows, moves = part.repeat_interleave(len(now)), now.repeat(len(part), 1)
                moved = self.threat.transform(images[rows], moves[:, 0], moves[:, 1:])
                wrong = misclassified(network(moved), labels[rows]).view(len(part), len(now))
                first = wrong.int().argmax(1) + torch.arange(len(part), device=part.device) * len(now)
                broken[part], perturbed[part] = wrong.any(1), moved[first]
            if on_points:
                on_points(len(now))
        if on_points:
            on_points(len(points))
        return Found(broken, perturbed)
