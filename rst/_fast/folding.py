"""A Wide ResNet in eval mode as a function of its input alone, for attacks that call it many times."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rst._fast import winograd
from rst.models.wide_resnet import Activation, Block, WideResNet, activate, pad_right_and_bottom

# Transformed kernels take four times the memory of the weights.
_MAX_WINOGRAD_PARAMETERS = 100_000_000


class _Affine(NamedTuple):
    scale: Tensor
    shift: Tensor


class _Convolution(NamedTuple):
    weight: Tensor
    bias: Tensor | None
    stride: int
    padding: int
    transformed: Tensor | None


class _FoldedBlock(NamedTuple):
    entry: _Affine
    first: _Convolution
    second: _Convolution
    shortcut: _Convolution | None
    one_sided: bool


class Folded(NamedTuple):
    standardize: nn.Module
    stem: Tensor
    blocks: list[_FoldedBlock]
    exit: _Affine
    head: Tensor
    head_bias: Tensor
    activation: Activation


@torch.no_grad()
def fold(model: WideResNet, dtype: torch.dtype) -> Folded:
    """Cast the weights once, and merge each block's second BatchNorm into its first convolution."""
    may_transform = (
        model.fc.weight.is_cpu
        and winograd.suits_this_cpu()
        and dtype in (torch.float32, torch.float64)
        and sum(parameter.numel() for parameter in model.parameters()) <= _MAX_WINOGRAD_PARAMETERS
    )

    def kernel(weight: Tensor) -> Tensor:
        return weight.detach().to(dtype, memory_format=torch.channels_last)

    def elementwise(layer: nn.BatchNorm2d) -> _Affine:
        return _Affine(*(part.to(dtype).view(-1, 1, 1) for part in _affine(layer)))

    def convolution(layer: nn.Conv2d, then: _Affine | None = None) -> _Convolution:
        weight = kernel(layer.weight if then is None else layer.weight * then.scale.view(-1, 1, 1, 1))
        stride, padding = layer.stride[0], int(layer.padding[0])
        transformed = winograd.transform_kernel(weight) if may_transform and stride == padding == 1 else None
        return _Convolution(weight, None if then is None else then.shift.to(dtype), stride, padding, transformed)

    def folded(block: Block) -> _FoldedBlock:
        return _FoldedBlock(
            elementwise(block.bn1),
            convolution(block.conv1, _affine(block.bn2)),
            convolution(block.conv2),
            None if block.convShortcut is None else convolution(block.convShortcut),
            block.one_sided,
        )

    blocks = [folded(module) for module in model.modules() if isinstance(module, Block)]
    head = (model.fc.weight.detach(), model.fc.bias.detach())
    return Folded(
        model.standardize, kernel(model.conv1.weight), blocks, elementwise(model.bn1), *head, model.activation
    )


def run_folded(net: Folded, images: Tensor) -> Tensor:
    with torch.autocast(images.device.type, enabled=False):
        features = F.conv2d(net.standardize(images).to(net.stem.dtype), net.stem, padding=1)
        for block in net.blocks:
            activated = activate(torch.addcmul(block.entry.shift, features, block.entry.scale), net.activation)
            if block.shortcut is not None:
                activated = activated.contiguous(memory_format=torch.channels_last)
            hidden = _convolve(block.first, pad_right_and_bottom(activated) if block.one_sided else activated)
            skip = features if block.shortcut is None else _convolve(block.shortcut, activated)
            features = _convolve(block.second, activate(hidden, net.activation)).add_(skip)
        activated = activate(torch.addcmul(net.exit.shift, features, net.exit.scale), net.activation)
        # Permuted, or the gradient would come back channels-first and stay so through the last group.
        pooled = activated.permute(0, 2, 3, 1).mean((1, 2), dtype=net.head.dtype)
        return F.linear(pooled, net.head, net.head_bias)


def fast_eval_forward(
    model: nn.Module, run: Callable[[Folded, Tensor], Tensor] = run_folded
) -> Callable[[Tensor], Tensor]:
    """What a frozen `model` computes in eval mode, at autocast's precision, until its weights next change."""
    if type(model) is not WideResNet:
        # Contiguous, since a user's network may call .view(), which channels-last tensors refuse.
        return lambda images: model(images.contiguous())
    weight = model.fc.weight
    kind = weight.device.type
    dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else weight.dtype
    return partial(run, fold(model, dtype))


def _convolve(layer: _Convolution, features: Tensor) -> Tensor:
    if layer.transformed is None or not winograd.pays(features):
        return F.conv2d(features, layer.weight, layer.bias, layer.stride, layer.padding)
    return winograd.convolve(features, layer.transformed, layer.bias, False)


def _affine(layer: nn.BatchNorm2d) -> _Affine:
    assert layer.running_mean is not None and layer.running_var is not None
    scale = layer.weight * (layer.running_var + layer.eps).rsqrt()
    return _Affine(scale, layer.bias - layer.running_mean * scale)


def cache_sized_chunk(model: nn.Module, images: Tensor) -> int | None:
    """How many images keep a layer's activations within a CPU's cache; None where splitting gains nothing."""
    if type(model) is not WideResNet or images.device.type != "cpu":
        return None
    widest = model.fc.in_features // 4 * images.shape[2] * images.shape[3]
    return max(16, 2**20 // widest)
