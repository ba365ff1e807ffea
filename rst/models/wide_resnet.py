"""Wide ResNet (Zagoruyko and Komodakis 2016), in the two lineages that robustness research uses."""

from collections.abc import Callable, Sequence
from typing import Literal

import torch
from torch import Tensor, nn

from rst._fast.folding import Activation, FoldedBlock, Folding, activate, pad_right_and_bottom
from rst._fast.forward import record_modules
from rst.errors import RstError
from rst.models.description import Description

Lineage = Literal["trades", "deepmind"]
Stem = Literal["plain", "strided"]

MAX_PARAMETERS = 2_000_000_000


class Standardize(nn.Module):
    """Per-channel input normalisation. It is described, not learnt, so it stays out of the state dict."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(std).view(-1, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std


class WideBlock(nn.Module):
    """A pre-activation residual block. Attribute names are those of the TRADES lineage's checkpoints."""

    def __init__(self, inputs: int, outputs: int, stride: int, lineage: Lineage, activation: Activation) -> None:
        super().__init__()
        self.activation = activation
        self.one_sided = lineage == "deepmind" and stride == 2
        self.bn1 = _batch_norm(inputs, lineage)
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, padding=0 if self.one_sided else 1, bias=False)
        self.bn2 = _batch_norm(outputs, lineage)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)
        self.convShortcut = nn.Conv2d(inputs, outputs, 1, stride, bias=False) if inputs != outputs else None

    def forward(self, features: Tensor) -> Tensor:
        activated = activate(self.bn1(features), self.activation)
        hidden = self.conv1(pad_right_and_bottom(activated) if self.one_sided else activated)
        residual = self.conv2(activate(self.bn2(hidden), self.activation))
        return residual.add_(features if self.convShortcut is None else self.convShortcut(activated))

    def folded(self, fold: Folding) -> FoldedBlock:
        convolutions = [fold.convolution(self.conv1, self.bn2, one_sided=self.one_sided), fold.convolution(self.conv2)]
        shortcut = None if self.convShortcut is None else fold.convolution(self.convShortcut)
        return FoldedBlock(fold.affine(self.bn1), convolutions, shortcut, shortcut_reads_input=False)


class WideResNet(nn.Module):
    """Images (N, C, H, W) in [0, 1], of any size, to logits.

    The `deepmind` lineage pads strided convolutions on one side, has a BatchNorm momentum of 0.01, and has SiLU
    unless `activation` says otherwise. With `mean` and `std` the first layer standardises each channel.
    The `strided` stem, a 4×4 convolution of stride 2 to 32 channels, leaves a quarter of the arithmetic.
    """

    channels_last = replayable = True

    def __init__(
        self,
        depth: int = 28,
        width: int = 10,
        num_classes: int = 10,
        *,
        channels: int = 3,
        lineage: Lineage = "trades",
        activation: Activation | None = None,
        mean: Sequence[float] | None = None,
        std: Sequence[float] | None = None,
        stem: Stem = "plain",
    ) -> None:
        super().__init__()
        if depth < 10 or depth % 6 != 4 or width < 1:
            raise RstError(f"There is no WRN-{depth}-{width}: the depth is 10, 16, 22, 28, … and the width at least 1.")
        # Each block has two 3×3 kernels of its group's width.
        if (depth - 4) // 6 * 18 * (16**2 + 32**2 + 64**2) * width**2 > MAX_PARAMETERS:
            raise RstError(f"WRN-{depth}-{width} is past the limit of {MAX_PARAMETERS:,} parameters.")
        if stem not in ("plain", "strided"):
            raise RstError(f"stem={stem}: use plain or strided.")
        if (mean is None) != (std is None):
            raise RstError("Give both mean and std, or neither.")
        self.activation: Activation = activation or ("silu" if lineage == "deepmind" else "relu")
        self.description: Description = {
            "architecture": "wrn",
            "depth": depth,
            "width": width,
            "num_classes": num_classes,
            "channels": channels,
            "lineage": lineage,
            "activation": self.activation,
            "mean": None if mean is None else [float(value) for value in mean],
            "std": None if std is None else [float(value) for value in std],
        }
        if stem != "plain":
            self.description["stem"] = stem

        def group(inputs: int, outputs: int, stride: int) -> nn.ModuleDict:
            shapes = [(inputs, outputs, stride)] + [(outputs, outputs, 1)] * ((depth - 4) // 6 - 1)
            return nn.ModuleDict({"layer": nn.Sequential(*(WideBlock(*s, lineage, self.activation) for s in shapes))})

        self.standardize = nn.Identity() if mean is None or std is None else Standardize(mean, std)
        stem_outputs, kernel, stride = (16, 3, 1) if stem == "plain" else (32, 4, 2)
        self.conv1 = nn.Conv2d(channels, stem_outputs, kernel, stride, padding=1, bias=False)
        self.block1 = group(stem_outputs, 16 * width, 1)
        self.block2 = group(16 * width, 32 * width, 2)
        self.block3 = group(32 * width, 64 * width, 2)
        self.bn1 = _batch_norm(64 * width, lineage)
        self.fc = nn.Linear(64 * width, num_classes)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")
        nn.init.zeros_(self.fc.bias)
        record_modules(self)

    def forward(self, images: Tensor) -> Tensor:
        features = self.conv1(self.standardize(images))
        for group in (self.block1, self.block2, self.block3):
            features = group["layer"](features)
        return self.fc(activate(self.bn1(features), self.activation).mean((2, 3)))

    def fast_form(self, dtype: torch.dtype) -> Callable[[Tensor], Tensor]:
        fold = Folding(self, dtype)
        blocks = [module.folded(fold) for module in self.modules() if isinstance(module, WideBlock)]
        return fold.network(self.standardize, fold.convolution(self.conv1), blocks, self.bn1, self.fc, self.activation)

    def widest_activation(self, height: int, width: int) -> int:
        return self.fc.in_features // 4 * height * width // self.conv1.stride[0] ** 2


def _batch_norm(channels: int, lineage: Lineage) -> nn.BatchNorm2d:
    return nn.BatchNorm2d(channels, momentum=0.01 if lineage == "deepmind" else 0.1)
