"""Trying a network as a run will use it, so that a fault shows before any work and with its cause."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from rst._fast.forward import eval_forward
from rst.errors import RstError


class Findings(NamedTuple):
    classes: int
    unused_parameters: list[str]
    """Trainable, but without a gradient in train mode. Empty unless training was tried."""


def check_network(
    network: nn.Module,
    image_shape: tuple[int, ...],
    name: str = "The model",
    *,
    gradients: bool = True,
    training: bool = False,
    train_logits: bool = True,
) -> Findings:
    """Raise unless `network` turns images of (H, W, C) into logits. It is left as it was, and so is the random state.

    With `gradients` it must bear an attack, and with `training` a training step. Without `train_logits` it may
    return anything in train mode, for an objective that knows what to do with that.
    """
    height, width, channels = image_shape
    like = next((each for each in network.parameters() if each.is_floating_point()), torch.empty(0))
    with torch.inference_mode(False), _restored(network, like.device):
        pixels = torch.rand(2, channels, height, width, generator=torch.Generator().manual_seed(0))
        images = pixels.to(like.device, like.dtype)
        network.eval()
        with torch.no_grad():
            forward, given = eval_forward(network), images.clone()
            logits = _attempt(network, given, f"{name} does not take images of {height}×{width}×{channels}")
            _require_logits(logits, 2, f"{name} must return one tensor of logits (images, classes)")
            single = _attempt(forward, images[:1].clone(), f"{name} fails on a batch of one image")
            _require_logits(single, 1, f"{name} must return logits (1, classes) for a batch of one image")
        if gradients:
            if not torch.equal(given, images):
                raise RstError(f"{name} changes its input in place. Write x = x - mean, not x -= mean or x.sub_(mean).")
            with torch.enable_grad():
                fault = f"{name} gives no gradient for its input, which an attack needs"
                _attempt(lambda x: torch.autograd.grad(network(x).sum(), x), images.clone().requires_grad_(), fault)
        unused = _try_training(network, images, name, train_logits) if training else []
    return Findings(logits.shape[1], unused)


def check_classes(name: str, outputs: int, classes: int, data: str = "the data", *, spare: bool = False) -> None:
    """With `spare`, the network may have outputs for classes that the data lacks."""
    if outputs < classes or (outputs > classes and not spare):
        raise RstError(f"{name} has {outputs} classes, but {data} has {classes}. Choose the data it was made for.")


@torch.enable_grad()
def _try_training(network: nn.Module, images: Tensor, name: str, needs_logits: bool) -> list[str]:
    trainable = {key: each for key, each in network.named_parameters() if each.requires_grad}
    if not trainable:
        raise RstError(f"{name} has no parameters to train.")
    output = _attempt(network.train(), images.clone(), f"{name} fails in train mode")
    if needs_logits:
        _require_logits(output, 2, f"{name} must return one tensor of logits (images, classes) in train mode too")
    if not isinstance(output, Tensor):
        return []
    found = _attempt(
        lambda logits: torch.autograd.grad(logits.sum(), list(trainable.values()), allow_unused=True),
        output,
        f"{name} gives no gradient for its parameters",
    )
    return [key for key, gradient in zip(trainable, found, strict=True) if gradient is None]


def _attempt(work: Callable[[Tensor], Any], tensor: Tensor, fault: str) -> Any:
    try:
        return work(tensor)
    except (RuntimeError, AssertionError, ValueError, IndexError, TypeError) as error:
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise RstError(f"{fault}: {reason}") from error


def _require_logits(output: Any, count: int, fault: str) -> None:
    if not isinstance(output, Tensor):
        raise RstError(f"{fault}, not a {type(output).__name__}.")
    if output.dim() != 2 or len(output) != count:
        raise RstError(f"{fault}, not shape {tuple(output.shape)}.")


@contextmanager
def _restored(network: nn.Module, device: torch.device) -> Iterator[None]:
    """The network works on copies of its buffers, since train mode moves BatchNorm's statistics."""
    modes = [(module, module.training) for module in network.modules()]
    # A lazy layer fills its buffers in its first call, and must keep them.
    buffers = [
        (module, key, buffer)
        for module in network.modules()
        for key, buffer in module.named_buffers(recurse=False, remove_duplicate=False)
        if not nn.parameter.is_lazy(buffer)
    ]
    try:
        for module, key, buffer in buffers:
            setattr(module, key, buffer.clone())
        with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
            yield
    finally:
        for module, key, buffer in buffers:
            setattr(module, key, buffer)
        for module, training in modes:
            module.training = training
