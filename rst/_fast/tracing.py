"""The fast form of a network whose code is not ours, such as one of timm's.

torch.fx traces the network once, to find each convolution whose output goes to a BatchNorm and nowhere else. The fast
form is then the network's own code, run on a copy in which those pairs are folded. Comparing outputs could not find
the pairs: a fresh BatchNorm is nearly the identity, so a wrong pair would pass at first and drift during training.
"""

import copy
import warnings
from collections import Counter
from collections.abc import Mapping
from itertools import chain
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, fx, nn

from rst._fast.folding import scale_and_shift

_MAX_IMAGE_CHANNELS = 4


def foldable_pairs(network: nn.Module) -> list[tuple[str, str]]:
    """The names of each convolution and the BatchNorm that can be folded into it.

    There are none for a network that cannot be traced, or that might not take channels-last activations.
    """
    # Tracing runs the network's code on placeholders, which that code might keep. So it gets a copy of the modules.
    same_tensors = {id(tensor): tensor for tensor in chain(network.parameters(), network.buffers())}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            nodes = _Tracer().trace(copy.deepcopy(network, same_tensors).eval()).nodes
    except Exception:  # code that branches on its input raises nearly anything when it meets a placeholder
        return []
    # Tensor.view can fail on channels-last activations.
    if any(node.op == "call_method" and node.target in ("view", "view_as") for node in nodes):
        return []
    layers = {node: network.get_submodule(str(node.target)) for node in nodes if node.op == "call_module"}
    uses = Counter(node.target for node in layers)
    uses.update(str(node.target).rpartition(".")[0] for node in nodes if node.op == "get_attr")
    pairs = []
    for node, layer in layers.items():
        if type(layer) is nn.Conv2d and _pads_with_zeros(layer) and len(node.users) == 1:
            (reader,) = node.users
            if _is_foldable(layers.get(reader)) and uses[node.target] == uses[reader.target] == 1:
                pairs.append((str(node.target), str(reader.target)))
    return pairs


def folded_copy(network: nn.Module, pairs: list[tuple[str, str]], dtype: torch.dtype) -> nn.Module:
    """A copy of `network` for eval mode, with `pairs` folded and their weights cast to `dtype`.

    It shares all other weights with `network`, and is valid until any weight changes.
    """
    replacements: dict[nn.Module, nn.Module] = {}
    for names in pairs:
        convolution, norm = map(network.get_submodule, names)
        assert isinstance(convolution, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d)
        replacements[convolution] = _FoldedConvolution(convolution, norm, dtype)
        # timm's BatchNormAct2d goes on to its children, a dropout and an activation. torch's BatchNorm has none.
        replacements[norm] = nn.Sequential(*norm.children())
    return _with_replacements(network, replacements)


class _Tracer(fx.Tracer):
    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return isinstance(m, nn.Conv2d | nn.BatchNorm2d) or super().is_leaf_module(m, module_qualified_name)


def _pads_with_zeros(layer: nn.Conv2d) -> bool:
    return layer.padding_mode == "zeros" and not isinstance(layer.padding, str)


def _is_foldable(layer: nn.Module | None) -> bool:
    """Only these two classes are known to be a fixed scale and shift in eval mode. A subclass may do anything."""
    kind = type(layer)
    known = kind is nn.BatchNorm2d or (kind.__module__, kind.__name__) == ("timm.layers.norm_act", "BatchNormAct2d")
    return known and isinstance(layer, nn.BatchNorm2d) and layer.affine and layer.running_mean is not None


def _with_replacements(module: nn.Module, replacements: Mapping[nn.Module, nn.Module]) -> nn.Module:
    """A shallow copy. Training makes one at every step, for which `copy.deepcopy` would be too slow."""
    if module in replacements or not module._modules:
        return replacements.get(module, module)
    changed = copy.copy(module)
    changed._modules = {
        name: None if child is None else _with_replacements(child, replacements)
        for name, child in module._modules.items()
    }
    return changed


class _FoldedConvolution(nn.Module):
    """A convolution and the BatchNorm after it as one layer."""

    def __init__(self, layer: nn.Conv2d, norm: nn.BatchNorm2d, dtype: torch.dtype) -> None:
        super().__init__()
        scale, shift = scale_and_shift(norm)
        self.weight = (layer.weight * scale.view(-1, 1, 1, 1)).to(dtype, memory_format=torch.channels_last)
        self.bias = (shift if layer.bias is None else shift + scale * layer.bias).to(dtype)
        self.geometry: tuple[Any, ...] = (layer.stride, layer.padding, layer.dilation, layer.groups)
        self.is_strided_stem = (
            layer.weight.is_cpu
            and layer.in_channels <= _MAX_IMAGE_CHANNELS
            and (layer.stride, layer.dilation, layer.groups) == ((2, 2), (1, 1), 1)
        )

    def forward(self, features: Tensor) -> Tensor:
        if self.is_strided_stem and features.requires_grad:
            return self._convolve_unshuffled(features)
        features = features.contiguous(memory_format=torch.channels_last)
        return F.conv2d(features, self.weight, self.bias, *self.geometry)

    def _convolve_unshuffled(self, images: Tensor) -> Tensor:
        """The same convolution with stride 1, on images whose 2×2 blocks of pixels have become channels.

        The gradient for three channels leaves most of a CPU's vector unit idle. For twelve it is three times as quick.
        """
        (height, width), (rows, columns) = images.shape[2:], self.weight.shape[2:]
        top, left = map(int, self.geometry[1])
        # Both get even sides. A kernel that gains a row of zeros must find one more row of the image to lie on.
        bottom, right = top + rows % 2 - (height + rows) % 2, left + columns % 2 - (width + columns) % 2
        padded = (F.pad(images, (left, right, top, bottom)), F.pad(self.weight, (0, columns % 2, 0, rows % 2)))
        blocks, kernel = (F.pixel_unshuffle(each, 2).contiguous(memory_format=torch.channels_last) for each in padded)
        return F.conv2d(blocks, kernel, self.bias)
