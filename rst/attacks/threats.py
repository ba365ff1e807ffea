"""Norm balls around images (N, C, H, W) in [0, 1]. Radii are in those units."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from numbers import Real
from typing import Any, ClassVar

import torch
from torch import Tensor

from rst._runtime.storage import digest_of
from rst.attacks.noise import Draw
from rst.attacks.search import Found, Network
from rst.config._threat import threat_text
from rst.errors import RstError

_OUTSIDE = "An attack takes images in [0, 1]. Standardise them inside the network, as its first layer."


@dataclass(frozen=True)
class BaseThreat:
    """What balls share with rotations and shifts. A threat is a frozen dataclass whose fields are its sizes."""

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    @property
    def label(self) -> str:
        return threat_text(self.describe()).label

    def describe(self) -> dict[str, Any]:
        """Plain values, as reports and the digests of evaluations store them."""
        return {"name": type(self).__name__.lower(), **{key: _plain(size) for key, size in asdict(self).items()}}

    def check_images(self, images: Tensor) -> None:
        """Refuse images that the clipping to [0, 1] would move, which makes any perturbation of them meaningless."""
        inside = ((self._clipped(images) - images).abs() <= 1e-3).all()
        if images.is_cuda:
            # The GPU raises this by itself, so that a training step does not have to wait for the answer.
            torch._assert_async(inside, _OUTSIDE)
        elif not inside:
            raise RstError(f"{_OUTSIDE} These range from {images.min():.3g} to {images.max():.3g}.")

    def _clipped(self, images: Tensor) -> Tensor:
        return images.clamp(0, 1)


@dataclass(frozen=True)
class Ball(BaseThreat, ABC):
    """A subclass writes the four abstract methods. Each reads `self.epsilon` anew: under a ramp it is a tensor."""

    epsilon: float

    norm: ClassVar[str | None] = None
    """Linf, L2 or L1, for methods that hold for that very norm, such as AutoAttack."""
    default_search: ClassVar[str] = "pgd"
    default_suite: ClassVar[str] = "pgd"

    def __post_init__(self) -> None:
        if not 0 <= self.epsilon < math.inf:
            raise RstError(f"A radius must be finite and not negative, but epsilon={self.epsilon}.")

    @abstractmethod
    def sample(self, images: Tensor, draw: Draw) -> Tensor:
        """A uniform point of the ball around each image, clipped to [0, 1]."""

    @abstractmethod
    def direction(self, gradient: Tensor) -> Tensor:
        """The steepest step of length one in this norm."""

    @abstractmethod
    def project(self, perturbed: Tensor, images: Tensor) -> Tensor:
        """Back into the ball, then into [0, 1]."""

    @abstractmethod
    def distance(self, perturbed: Tensor, images: Tensor) -> Tensor:
        """The size (N,) of each perturbation."""

    def ascend(self, point: Tensor, gradient: Tensor, images: Tensor, size: float | Tensor) -> Tensor:
        """One step of length `size` from `point` up `gradient`, ending in the ball around `images`."""
        direction = self.direction(gradient)
        moved = point + size * direction if isinstance(size, Tensor) else point.add(direction, alpha=size)
        return self.project(moved, images)

    def scaled(self, factor: float) -> "Ball":
        return replace(self, epsilon=self.epsilon * factor)

    @property
    def largest_scale(self) -> float:
        """The largest factor that `scaled` takes."""
        return math.inf

    def diameter(self, image_shape: Sequence[int]) -> float:
        """The radius at which the ball around any image of shape (H, W, C) holds every other."""
        height, width, channels = image_shape
        black = torch.zeros(1, channels, height, width)
        return float(self.distance(black + 1, black))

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
        """A short attack: one run of PGD from a uniform start."""
        from rst.attacks.pgd import PGD  # which imports this module

        pgd = PGD.for_evaluation(self, steps, relative_step and relative_step * self.epsilon)
        return pgd.find_errors(network, images, labels, self.sample(images, draw), chunk=chunk)

    def _clipped(self, images: Tensor) -> Tensor:
        # Through `project`, since a user's ball may be made for another range of pixels.
        return self.project(images.clone(), images)


class Linf(Ball):
    """No pixel moves by more than `epsilon`."""

    norm, replayable = "Linf", True

    @property
    def largest_scale(self) -> float:
        return 1 / self.epsilon if self.epsilon else math.inf

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.epsilon > 1:
            raise RstError(f"Pixels lie in [0, 1], so epsilon={self.epsilon:g} should be {self.epsilon:g}/255.")

    def sample(self, images: Tensor, draw: Draw) -> Tensor:
        noise = draw(math.prod(images.shape[1:])).view(images.shape)
        return self.project(images + self.epsilon * (2 * noise - 1), images)

    def direction(self, gradient: Tensor) -> Tensor:
        return gradient.sign()

    def project(self, perturbed: Tensor, images: Tensor) -> Tensor:
        return perturbed.clamp(images - self.epsilon, images + self.epsilon).clamp_(0, 1)

    def distance(self, perturbed: Tensor, images: Tensor) -> Tensor:
        return (perturbed - images).abs().amax((1, 2, 3))


class L2(Ball):
    """The image moves by a Euclidean distance of at most `epsilon`."""

    norm, replayable = "L2", True

    def sample(self, images: Tensor, draw: Draw) -> Tensor:
        pixels = math.prod(images.shape[1:])
        noise = draw(pixels + 1)
        gaussian = torch.erfinv(2 * noise[:, 1:] - 1).view(images.shape)
        radius = self.epsilon * noise[:, 0].pow(1 / pixels).view(-1, 1, 1, 1)
        return self.project(images + radius * self.direction(gaussian), images)

    def direction(self, gradient: Tensor) -> Tensor:
        # Scaled first, since the squares of a confident network's gradients underflow.
        largest = gradient.abs().amax((1, 2, 3), keepdim=True)
        scaled = gradient / torch.where(largest > 0, largest, 1)
        return scaled / _length(scaled).clamp(min=1)

    def project(self, perturbed: Tensor, images: Tensor) -> Tensor:
        offset = perturbed - images
        length = _length(offset)
        return (images + offset * torch.where(length > self.epsilon, self.epsilon / length, 1)).clamp_(0, 1)

    def distance(self, perturbed: Tensor, images: Tensor) -> Tensor:
        return _length(perturbed - images).flatten()


def _plain(value: Any) -> float | str:
    # A mask goes by its digest, since a large tensor prints only its corners.
    values = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(values, Real):
        return float(values)
    return str(value) if values is value else digest_of(values)


def _length(images: Tensor) -> Tensor:
    return torch.linalg.vector_norm(images, dim=(1, 2, 3), keepdim=True)
