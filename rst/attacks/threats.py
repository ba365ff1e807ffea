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
from rst.attacks.ascent import Ascent
from rst.attacks.noise import Draw
from rst.attacks.search import Found, Network
from rst.config._threat_text import threat_text
from rst.errors import RstError

_OUTSIDE = "An attack takes images in [0, 1]. Standardise them inside the network, as its first layer."
# The paper's radii as exact fractions, and as the authors' code rounds them.
_PAPER_RADII = (1 / 255, 2 / 255, 3 / 255, 4 / 255, 8 / 255, 0.0039, 0.0078, 0.0118, 0.0157, 0.031)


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
        """Refuse `images` outside [0, 1]. Clipping would move them, so any perturbation would be meaningless."""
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
    """A norm ball around each image. Subclass it for a threat of your own.

    A subclass writes `sample`, `direction`, `project` and `distance`. They must read `self.epsilon` in every call,
    since during an ε warm-up it is a tensor that changes. Images and gradients are (N, C, H, W).

    Args:
        epsilon: The radius, for pixels in [0, 1].
    """

    epsilon: float

    norm: ClassVar[str | None] = None
    """Linf, L2 or L1, for methods that hold for that very norm, such as AutoAttack."""
    default_search: ClassVar[str] = "pgd"

    def __post_init__(self) -> None:
        if not 0 <= self.epsilon < math.inf:
            raise RstError(f"A radius must be finite and not negative, but epsilon={self.epsilon}.")

    @abstractmethod
    def sample(self, images: Tensor, draw: Draw) -> Tensor:
        """A uniform point of the ball around each image, clipped to [0, 1].

        Args:
            images: The balls' centres.
            draw: `draw(count)` gives uniform numbers in (0, 1) of shape (N, count). Take all randomness from it, so
                that an evaluation is repeatable.
        """

    @abstractmethod
    def direction(self, gradient: Tensor) -> Tensor:
        """The steepest step of length one in this norm, for each image's `gradient`."""

    @abstractmethod
    def project(self, perturbed: Tensor, images: Tensor) -> Tensor:
        """Move `perturbed` back into the ball around `images`, and into [0, 1]."""

    @abstractmethod
    def distance(self, perturbed: Tensor, images: Tensor) -> Tensor:
        """The norm of `perturbed` − `images`, (N,)."""

    def ascend(self, point: Tensor, gradient: Tensor, images: Tensor, size: float | Tensor) -> Tensor:
        """One step of length `size` from `point` up `gradient`, ending in the ball around `images`."""
        direction = self.direction(gradient)
        moved = point + size * direction if isinstance(size, Tensor) else point.add(direction, alpha=size)
        return self.project(moved, images)

    def scaled(self, factor: float) -> "Ball":
        """This ball with its radius multiplied by `factor`."""
        return replace(self, epsilon=self.epsilon * factor)

    @property
    def largest_scale(self) -> float:
        """The largest factor that `scaled` takes."""
        return math.inf

    def diameter(self, image_shape: Sequence[int]) -> float:
        """The distance from a black to a white image of `image_shape` (H, W, C). No larger radius adds any image."""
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
        """A short attack: one run of PGD from a uniform start.

        Args:
            network: Frozen, and in eval mode.
            images: The clean images, (N, C, H, W).
            labels: Their classes, (N,).
            draw: The source of the start's noise, as for `sample`.
            steps: The number of gradient steps.
            relative_step: The step as a multiple of ε. By default it is that of `PGD.for_evaluation`.
            chunk: How many images the network sees at a time. None is all of them.
        """
        size = self._evaluation_step(steps) if relative_step is None else relative_step * self.epsilon
        return Ascent(self, steps, size).find_errors(network, images, labels, self.sample(images, draw), chunk=chunk)

    def _evaluation_step(self, steps: int) -> float:
        as_paper = self._has_paper_radius() and steps == 40
        return 0.01 if as_paper else self.epsilon * max(0.25, min(1, 2.5 / max(steps, 1)))

    def _has_paper_radius(self) -> bool:
        return isinstance(self, Linf) and any(abs(self.epsilon - radius) < 1e-6 for radius in _PAPER_RADII)

    def _clipped(self, images: Tensor) -> Tensor:
        # Clip through `project`, since a user's ball may be made for another range of pixels.
        return self.project(images.clone(), images)


class Linf(Ball):
    """The ℓ∞ ball.

    Args:
        epsilon: The largest change of any pixel, for pixels in [0, 1]. CIFAR-10's usual value is 8/255.

    Examples:
        >>> import torch
        >>> image = torch.tensor([[[[0.5, 0.95]]]])
        >>> Linf(0.1).project(image + 0.3, image)
        tensor([[[[0.6000, 1.0000]]]])
    """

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
    """The ℓ2 ball.

    Args:
        epsilon: The largest Euclidean distance, for pixels in [0, 1]. CIFAR-10's usual value is 0.5.
    """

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
    # A tensor, such as a mask of pixels, is stored as its digest, since printing a large one leaves most values out.
    values = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(values, Real):
        return float(values)
    return str(value) if values is value else digest_of(values)


def _length(images: Tensor) -> Tensor:
    return torch.linalg.vector_norm(images, dim=(1, 2, 3), keepdim=True)
