"""A residual network in eval mode as a function of its input alone, for attacks that call it many times.

In eval mode a BatchNorm is a fixed scale and shift. One that follows a convolution is merged ("folded") into that
convolution's weights, which saves a pass over the activations in each direction.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Activation = Literal["relu", "silu"]


def activate(features: Tensor, activation: Activation) -> Tensor:
    return F.relu(features, inplace=True) if activation == "relu" else F.silu(features)


def pad_right_and_bottom(features: Tensor) -> Tensor:
    """TensorFlow's SAME padding for a 3×3 convolution of stride 2: one-sided where the size is even."""
    return F.pad(features, (features.shape[3] % 2, 1, features.shape[2] % 2, 1))


class Affine(NamedTuple):
    scale: Tensor
    shift: Tensor


class Convolution(NamedTuple):
    weight: Tensor
    bias: Tensor | None
    stride: int
    padding: int
    one_sided: bool


class FoldedBlock(NamedTuple):
    """Convolutions with activations between them, added to the input or to a shortcut's convolution of it."""

    entry: Affine | None
    """A pre-activation block normalises and activates first. A block without this activates its sum."""
    convolutions: list[Convolution]
    shortcut: Convolution | None
    shortcut_reads_input: bool


class Folded(NamedTuple):
    standardize: nn.Module
    stem: Convolution
    blocks: list[FoldedBlock]
    exit: Affine | None
    head: Tensor
    head_bias: Tensor | None
    activation: Activation


class Folding:
    """Turns the layers of one network into the parts above, with their weights cast to `dtype` once."""

    def __init__(self, dtype: torch.dtype) -> None:
        self._dtype = dtype

    def affine(self, layer: nn.BatchNorm2d) -> Affine:
        return Affine(*(part.to(self._dtype).view(-1, 1, 1) for part in scale_and_shift(layer)))

    def convolution(
        self, layer: nn.Conv2d, then: nn.BatchNorm2d | None = None, *, one_sided: bool = False
    ) -> Convolution:
        """`layer`, which has no bias, followed by `then`."""
        weight, bias = layer.weight.detach(), None
        if then is not None:
            scale, shift = scale_and_shift(then)
            weight, bias = weight * scale.view(-1, 1, 1, 1), shift.to(self._dtype)
        weight = weight.to(self._dtype, memory_format=torch.channels_last)
        return Convolution(weight, bias, layer.stride[0], int(layer.padding[0]), one_sided)

    def network(
        self,
        standardize: nn.Module,
        stem: Convolution,
        blocks: Sequence[FoldedBlock],
        exit: nn.BatchNorm2d | None,
        head: nn.Linear,
        activation: Activation,
    ) -> Callable[[Tensor], Tensor]:
        last, bias = None if exit is None else self.affine(exit), None if head.bias is None else head.bias.detach()
        return partial(_run, Folded(standardize, stem, list(blocks), last, head.weight.detach(), bias, activation))


def _run(net: Folded, images: Tensor) -> Tensor:
    with torch.autocast(images.device.type, enabled=False):
        features = _convolve(net.stem, net.standardize(images).to(net.stem.weight.dtype))
        if net.blocks[0].entry is None:
            features = activate(features, net.activation)
        for block in net.blocks:
            features = _run_block(block, features, net.activation)
        if net.exit is not None:
            features = activate(torch.addcmul(net.exit.shift, features, net.exit.scale), net.activation)
        # Permuted, or the gradient would come back channels-first and stay so through the last group.
        pooled = features.permute(0, 2, 3, 1).mean((1, 2), dtype=net.head.dtype)
        return F.linear(pooled, net.head, net.head_bias)


def _run_block(block: FoldedBlock, features: Tensor, activation: Activation) -> Tensor:
    entered = features
    if block.entry is not None:
        entered = activate(torch.addcmul(block.entry.shift, features, block.entry.scale), activation)
    hidden = _convolve(block.convolutions[0], entered)
    if block.shortcut is not None:
        features = _convolve(block.shortcut, features if block.shortcut_reads_input else entered)
    for layer in block.convolutions[1:]:
        hidden = _convolve(layer, activate(hidden, activation))
    total = hidden.add_(features)
    return activate(total, activation) if block.entry is None else total


def _convolve(layer: Convolution, features: Tensor) -> Tensor:
    padded = pad_right_and_bottom(features) if layer.one_sided else features
    return F.conv2d(padded, layer.weight, layer.bias, layer.stride, layer.padding)


def scale_and_shift(layer: nn.BatchNorm2d) -> Affine:
    """What `layer` does to each channel in eval mode."""
    assert layer.running_mean is not None and layer.running_var is not None
    scale = layer.weight * (layer.running_var + layer.eps).rsqrt()
    return Affine(scale, layer.bias - layer.running_mean * scale)
