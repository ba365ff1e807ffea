"""The interface of a training attack, and the helpers that the attacks share."""

import copy
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Protocol, TypeVar

import torch
from torch import Tensor, nn

from rst.attacks.freezing import frozen
from rst.attacks.losses import cross_entropy
from rst.errors import RstError

T = TypeVar("T")

Network = Callable[[Tensor], Tensor]
"""Maps images (N, C, H, W) in [0, 1] to logits (N, K)."""

Loss = Callable[[Tensor, Tensor], Tensor]
"""Maps logits (N, K) and a target with N rows to the losses (N,) that an attack maximises."""


class Found(NamedTuple):
    """The result of an attack on N images.

    Attributes:
        broken: Whether a misclassified point was found, (N,).
        perturbed: That point, or else the last one tried, (N, C, H, W).
    """

    broken: Tensor
    perturbed: Tensor


class Search(Protocol):
    """What training needs of an attack. Subclass `BaseSearch` to write one."""

    def perturb(
        self, network: Network, images: Tensor, labels: Tensor, *, loss: Loss, target: Tensor, chunk: int | None = None
    ) -> Tensor:
        """Perturbed images (N, C, H, W) within the threat that have a high `loss(network(perturbed), target)`.

        Args:
            network: Frozen by the caller.
            images: The clean images, (N, C, H, W) in [0, 1].
            labels: Their classes, (N,), for an attack that prefers misclassified points.
            loss: Gives one value for each image, (N,).
            target: The loss's second argument, with one row for each image: classes, probabilities or logits.
            chunk: How many images the network sees at a time. None is all of them.
        """
        ...


class BaseSearch(ABC):
    """The base class of training attacks. A subclass writes `perturb`, and gets `attack(model, images, labels)`.

    A subclass may also set the optional attributes that the manual lists under "Threats and attacks", such as
    `threat`, `label` and `passes`. To support an ε warm-up, give `perturb` the argument `scale`: a tensor of one
    number from 0 to 1, by which to multiply the radius, the noise and the step.
    """

    options: ClassVar[tuple[str, ...]] = ()
    """The `attack.*` keys that it takes. They reach the constructor, or `from_options` if the class has one."""
    threats: ClassVar[tuple[type, ...]] = (object,)
    """The kinds of threat that it can search."""

    @abstractmethod
    def perturb(
        self, network: Network, images: Tensor, labels: Tensor, *, loss: Loss, target: Tensor, chunk: int | None = None
    ) -> Tensor:
        """As `Search.perturb`."""

    def __call__(self, model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
        """Perturb images to raise their cross-entropy, and return them as (N, C, H, W).

        Args:
            model: It runs in eval mode, and its mode, gradients and buffers are left as they were.
            images: (N, C, H, W) in [0, 1].
            labels: Classes (N,) or probabilities (N, K).
        """
        if images.ndim != 4 or not images.is_floating_point() or len(images) != len(labels):
            raise RstError(
                "An attack takes float images (N, C, H, W) in [0, 1] and N labels, "
                f"not {images.dtype} images {tuple(images.shape)} and {len(labels)} labels."
            )
        with torch.inference_mode(False), frozen(model):
            # Copies, since tensors that were made in inference mode cannot take part in autograd.
            images, target = images.detach().clone(), labels.to(images.device, copy=True)
            classes = target.argmax(1) if target.ndim > 1 else (target := target.long())
            return self.perturb(model, images, classes, loss=cross_entropy, target=target).detach().contiguous()


class Traits(NamedTuple):
    """The optional attributes of an attack, with the values that apply where it does not set them."""

    threat: Any = None
    """The `Threat` that it searches. Without one, training reports no robust accuracy."""
    replayable: bool = False
    """Whether `perturb` may be recorded as a CUDA graph, whose replay runs no Python. It is not inherited."""
    label: str = ""
    """For the header of a run; by default the class's name."""
    passes: int = 0
    """Its cost for one image, where a forward pass is 1 and a gradient step 2."""
    cheap: bool = False
    """Whether it is weak enough that training should check for catastrophic overfitting."""
    stronger: Search | None = None
    """The attack to continue with after catastrophic overfitting."""
    blind: bool = False
    """Whether it never calls the network."""
    random_start: bool = True
    """False if its first gradient is taken at the clean image, where the gradient of TRADES's KL is zero."""
    ramps: bool = False
    """Whether `perturb` takes `scale`, a tensor of one number that multiplies its radius, noise and step."""


def traits(search: Search | None) -> Traits:
    """Read an attack's optional attributes."""
    if search is None:
        return Traits()
    declared: dict[str, Any] = {name: getattr(search, name) for name in Traits._fields if hasattr(search, name)}
    # A subclass of the attack or of its threat may have added Python state that a graph would silently freeze.
    parts = [search] if declared.get("threat") is None else [search, declared["threat"]]
    declared["replayable"] = all(vars(type(part)).get("replayable", False) for part in parts)
    declared["ramps"] = "scale" in inspect.signature(search.perturb).parameters
    return Traits(**{"label": type(search).__name__, **declared})


def copy_with(original: T, **values: Any) -> T:
    """Like `dataclasses.replace`, without running the constructor.

    A user's subclass may have a different constructor, and ours compare their arguments with limits, which for a
    tensor would synchronise with the GPU.
    """
    changed = copy.copy(original)
    vars(changed).update(values)
    return changed


def ramped(threat: T, scale: Tensor | float | None, *sizes: str) -> T:
    """`threat` with its fields `sizes` multiplied by `scale`, unless that is None."""
    return threat if scale is None else copy_with(threat, **{name: getattr(threat, name) * scale for name in sizes})


def misclassified(logits: Tensor, labels: Tensor) -> Tensor:
    """Which of N images are wrong, against classes or probabilities. NaN logits always count as wrong."""
    return (logits.argmax(1) != (labels.argmax(1) if labels.ndim > 1 else labels)) | logits.isnan().any(1)


def chunks(count: int, size: int | None) -> list[slice]:
    """Slices that split `count` items into groups of `size`, or into one group if that is None."""
    size = size or max(count, 1)
    return [slice(first, first + size) for first in range(0, count, size)]
