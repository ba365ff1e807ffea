"""ResNets for small images: a 3×3 stem and no pooling before the four groups.

Attribute names and the initial weights, which are torch's own, are those that robustness papers use.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rst._fast.folding import Activation, FoldedBlock, Folding, activate, pad_right_and_bottom
from rst._fast.forward import record_modules
from rst.errors import RstError
from rst.models.description import Description
from rst.models.layers import Lineage, batch_norm, floats, standardizing

Shortcut = Literal["activated", "input"]

_BLOCKS = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3), 152: (3, 8, 36, 3)}
_MAX_WIDTH = 4


class _ResNetBlock(nn.Module):
    """Two 3×3 convolutions, or a bottleneck of three; each has its BatchNorm, and the sum is activated."""

    def __init__(self, inputs: int, outputs: int, stride: int, bottleneck: bool) -> None:
        super().__init__()
        if bottleneck:
            sizes, shapes = [inputs, outputs // 4, outputs // 4, outputs], [(1, 1), (3, stride), (1, 1)]
        else:
            sizes, shapes = [inputs, outputs, outputs], [(3, stride), (3, 1)]
        for number, ((before, after), (kernel, step)) in enumerate(zip(pairwise(sizes), shapes, strict=True), 1):
            self.add_module(f"conv{number}", nn.Conv2d(before, after, kernel, step, kernel // 2, bias=False))
            self.add_module(f"bn{number}", nn.BatchNorm2d(after))
        self.convolutions = len(shapes)
        self.shortcut = nn.Sequential()
        if inputs != outputs:
            self.shortcut.extend([nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)])

    def forward(self, features: Tensor) -> Tensor:
        hidden = features
        for number, (convolution, norm) in enumerate(self._pairs()):
            hidden = norm(convolution(F.relu(hidden, inplace=True) if number else hidden))
        return F.relu(hidden.add_(self.shortcut(features)), inplace=True)

    def folded(self, fold: Folding) -> FoldedBlock:
        shortcut = fold.convolution(*self.shortcut) if len(self.shortcut) else None  # type: ignore[arg-type]
        return FoldedBlock(None, [fold.convolution(*pair) for pair in self._pairs()], shortcut, False)

    def _pairs(self) -> list[tuple[nn.Conv2d, nn.BatchNorm2d]]:
        return [(getattr(self, f"conv{n}"), getattr(self, f"bn{n}")) for n in range(1, self.convolutions + 1)]


class ResNet(nn.Module):
    """A ResNet ([He et al. 2015](https://arxiv.org/abs/1512.03385)) with a 3×3 stem, for small images.

    It maps images (N, C, H, W) in [0, 1], of any size, to logits (N, classes).

    Args:
        depth: 18, 34, 50, 101 or 152.
        num_classes: The number of outputs.
        channels: The images' C.
        width: A factor from 1 to 4 on the number of channels.
        mean: Subtracted from the input, one number for each channel. By default nothing is.
        std: Divides the input, likewise. Give both or neither.
    """

    channels_last = replayable = True

    def __init__(
        self,
        depth: int = 18,
        num_classes: int = 10,
        *,
        channels: int = 3,
        width: int = 1,
        mean: Sequence[float] | None = None,
        std: Sequence[float] | None = None,
    ) -> None:
        super().__init__()
        if depth not in _BLOCKS or not 1 <= width <= _MAX_WIDTH:
            raise RstError(
                f"There is no ResNet-{depth} of width {width}: the depth is one of {tuple(_BLOCKS)}, "
                f"and the width 1 to {_MAX_WIDTH}."
            )
        self.description: Description = {
            "architecture": "resnet",
            "depth": depth,
            "width": width,
            "num_classes": num_classes,
            "channels": channels,
            "mean": floats(mean),
            "std": floats(std),
        }
        self.standardize = standardizing(mean, std)
        self.conv1 = nn.Conv2d(channels, 64 * width, 3, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(64 * width)
        first = 64 * width * (4 if depth >= 50 else 1)
        groups = _groups(depth, 64 * width, first, partial(_ResNetBlock, bottleneck=depth >= 50))
        self.layer1, self.layer2, self.layer3, self.layer4 = groups
        self.linear = nn.Linear(8 * first, num_classes)
        record_modules(self)

    def forward(self, images: Tensor) -> Tensor:
        features = F.relu(self.bn1(self.conv1(self.standardize(images))), inplace=True)
        return self.linear(self.layer4(self.layer3(self.layer2(self.layer1(features)))).mean((2, 3)))

    def fast_form(self, dtype: torch.dtype) -> Callable[[Tensor], Tensor]:
        fold = Folding(dtype)
        blocks = [module.folded(fold) for module in self.modules() if isinstance(module, _ResNetBlock)]
        return fold.network(self.standardize, fold.convolution(self.conv1, self.bn1), blocks, None, self.linear, "relu")

    def widest_activation(self, height: int, width: int) -> int:
        return self.linear.in_features // 8 * height * width


class _PreActBlock(nn.Module):
    def __init__(
        self, inputs: int, outputs: int, stride: int, lineage: Lineage, activation: Activation, shortcut: Shortcut
    ) -> None:
        super().__init__()
        self.activation, self.shortcut_reads_input = activation, shortcut == "input"
        self.one_sided = lineage == "deepmind" and stride == 2
        self.bn1 = batch_norm(inputs, lineage)
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, padding=0 if self.one_sided else 1, bias=False)
        self.bn2 = batch_norm(outputs, lineage)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)
        self.shortcut = nn.Sequential()
        if inputs != outputs:
            self.shortcut.append(nn.Conv2d(inputs, outputs, 3 if self.one_sided else 1, stride, bias=False))

    def forward(self, features: Tensor) -> Tensor:
        activated = activate(self.bn1(features), self.activation)
        residual = self.conv2(activate(self.bn2(self.conv1(self._padded(activated))), self.activation))
        if len(self.shortcut):
            features = self.shortcut(self._padded(features if self.shortcut_reads_input else activated))
        return residual.add_(features)

    def folded(self, fold: Folding) -> FoldedBlock:
        convolutions = [fold.convolution(self.conv1, self.bn2, one_sided=self.one_sided), fold.convolution(self.conv2)]
        layers = (layer for layer in self.shortcut if isinstance(layer, nn.Conv2d))
        shortcut = next((fold.convolution(layer, one_sided=self.one_sided) for layer in layers), None)
        return FoldedBlock(fold.affine(self.bn1), convolutions, shortcut, self.shortcut_reads_input)

    def _padded(self, features: Tensor) -> Tensor:
        return pad_right_and_bottom(features) if self.one_sided else features


class PreActResNet(nn.Module):
    """A pre-activation ResNet ([He et al. 2016](https://arxiv.org/abs/1603.05027)), for small images.

    It maps images (N, C, H, W) in [0, 1], of any size, to logits (N, classes). The defaults give the network of
    [Rice et al. 2020](https://arxiv.org/abs/2002.11569).

    Args:
        depth: 18 or 34.
        num_classes: The number of outputs.
        channels: The images' C.
        lineage: Whose code to follow. "trades" has ReLU. "deepmind" has SiLU, pads strided convolutions on one side,
            and has 3×3 shortcuts that read the block's input.
        activation: "relu" or "silu", in place of the lineage's.
        shortcut: Whether a shortcut's convolution reads the block's "input" or the "activated" input, in place of the
            lineage's choice.
        last_norm: False leaves out the last BatchNorm and activation, as some code bases do.
        mean: Subtracted from the input, one number for each channel. By default nothing is.
        std: Divides the input, likewise. Give both or neither.
    """

    channels_last = replayable = True

    def __init__(
        self,
        depth: int = 18,
        num_classes: int = 10,
        *,
        channels: int = 3,
        lineage: Lineage = "trades",
        activation: Activation | None = None,
        shortcut: Shortcut | None = None,
        last_norm: bool = True,
        mean: Sequence[float] | None = None,
        std: Sequence[float] | None = None,
    ) -> None:
        super().__init__()
        if depth not in (18, 34):
            raise RstError(f"There is no PreActResNet-{depth}: the depth is 18 or 34.")
        self.activation: Activation = activation or ("silu" if lineage == "deepmind" else "relu")
        reads: Shortcut = shortcut or ("input" if lineage == "deepmind" else "activated")
        self.description: Description = {
            "architecture": "preact_resnet",
            "depth": depth,
            "num_classes": num_classes,
            "channels": channels,
            "lineage": lineage,
            "activation": self.activation,
            "shortcut": reads,
            "last_norm": last_norm,
            "mean": floats(mean),
            "std": floats(std),
        }

        def block(inputs: int, outputs: int, stride: int) -> nn.Module:
            return _PreActBlock(inputs, outputs, stride, lineage, self.activation, reads)

        self.standardize = standardizing(mean, std)
        self.conv1 = nn.Conv2d(channels, 64, 3, padding=1, bias=False)
        self.layer1, self.layer2, self.layer3, self.layer4 = _groups(depth, 64, 64, block)
        self.bn = batch_norm(512, lineage) if last_norm else None
        self.linear = nn.Linear(512, num_classes)
        record_modules(self)

    def forward(self, images: Tensor) -> Tensor:
        features = self.layer4(self.layer3(self.layer2(self.layer1(self.conv1(self.standardize(images))))))
        if self.bn is not None:
            features = activate(self.bn(features), self.activation)
        return self.linear(features.mean((2, 3)))

    def fast_form(self, dtype: torch.dtype) -> Callable[[Tensor], Tensor]:
        fold = Folding(dtype)
        blocks = [module.folded(fold) for module in self.modules() if isinstance(module, _PreActBlock)]
        stem = fold.convolution(self.conv1)
        return fold.network(self.standardize, stem, blocks, self.bn, self.linear, self.activation)

    def widest_activation(self, height: int, width: int) -> int:
        return 64 * height * width


def _groups(depth: int, inputs: int, outputs: int, block: Callable[[int, int, int], nn.Module]) -> list[nn.Sequential]:
    """The first group turns `inputs` channels into `outputs`; each later one doubles them and halves the image."""
    groups = []
    for number, count in enumerate(_BLOCKS[depth]):
        first = block(inputs, outputs, 2 if number else 1)
        groups.append(nn.Sequential(first, *(block(outputs, outputs, 1) for _ in range(count - 1))))
        inputs, outputs = outputs, 2 * outputs
    return groups
