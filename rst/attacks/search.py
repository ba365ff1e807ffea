"""What all searches have in common."""

import copy
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, TypeVar

import torch
from torch import Tensor, nn

from rst.attacks.freezing import frozen
from rst.attacks.losses import cross_entropy
from rst.errors import RstError

if TYPE_CHECKING:
    from rst.attacks import Threat

T = TypeVar("T")

Network = Callable[[Tensor], Tensor]
"""Images (N, C, H, W) in [0, 1] to logits (N, K)."""

Loss = Callable[[Tensor, Tensor], Tensor]
"""Logits (N, K) and one target a row to the losses (N,) that a search maximises."""


class Found(NamedTuple):
    """For each image: whether a misclassified point was met (N,), and that point, else the last one tried."""

    broken: Tensor
    perturbed: Tensor


class Search(Protocol):
    """A training attack."""

    def perturb(
        self, network: Network, images: Tensor, labels: Tensor, *, loss: Loss, target: Tensor, chunk: int | None = None
    ) -> Tensor:
        """Images within the threat that have a high `loss(logits, target)`. The network sees `chunk` at a time."""
        ...


class BaseSearch(ABC):
    """Gives a search the one-line call. A subclass writes `perturb`, and declares those `Traits` that it has."""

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
        """Images (N, C, H, W) in [0, 1], perturbed to raise the cross-entropy against classes or probabilities.

        The model runs in eval mode, and its mode, gradients and buffers are left as they were.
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
    """What a search says about itself through attributes of these names. The defaults are for one that is silent."""

    threat: "Threat | None" = None
    """The set that it searches. Without one, training reports no robust accuracy."""
    replayable: bool = False
    """Whether `perturb` may be recorded as a CUDA graph, which runs no Python. Each class has to say so itself."""
    label: str = ""
    """For the header of a run; by default the class's name."""
    passes: int = 0
    """Its cost for one image, where a forward pass is 1 and a gradient step 2."""
    cheap: bool = False
    """Whether it is weak enough for a network to overfit to it catastrophically, so that training needs a guard."""
    stronger: Search | None = None
    """What that guard switches to."""
    blind: bool = False
    """Whether it never calls the network."""
    random_start: bool = True
    """False if its first gradient is taken at the clean image, where that of a divergence from it is zero."""
    ramps: bool = False
    """Whether `perturb` takes `scale`, a tensor of one number that multiplies its radius, noise and step."""


def traits(search: Search | None) -> Traits:
    if search is None:
        return Traits()
    declared: dict[str, Any] = {name: getattr(search, name) for name in Traits._fields if hasattr(search, name)}
    # A subclass may have added Python state, in the search or in its threat, that a graph would silently freeze.
    parts = [search] if declared.get("threat") is None else [search, declared["threat"]]
    declared["replayable"] = all(vars(type(part)).get("replayable", False) for part in parts)
    declared["ramps"] = "scale" in inspect.signature(search.perturb).parameters
    return Traits(**{"label": type(search).__name__, **declared})


def copy_with(original: T, **values: Any) -> T:
    """Like `dataclasses.replace`, without running the constructor.

    A user's subclass may have another one, and the checks of ours would wait for the device to compare a tensor.
    """
    changed = copy.copy(original)
    vars(changed).update(values)
    return changed


def ramped(threat: T, scale: Tensor | float | None, *sizes: str) -> T:
    """`threat` with its fields `sizes` multiplied by `scale`, unless that is None."""
    return threat if scale is None else copy_with(threat, **{name: getattr(threat, name) * scale for name in sizes})


def misclassified(logits: Tensor, labels: Tensor) -> Tensor:
    """(N,), against classes or probabilities. NaN logits are no right answer, though argmax picks a class for them."""
    return (logits.argmax(1) != (labels.argmax(1) if labels.ndim > 1 else labels)) | logits.isnan().any(1)


def chunks(count: int, size: int | None) -> list[slice]:
    size = size or max(count, 1)
    return [slice(first, first + size) for first in range(0, count, size)]
