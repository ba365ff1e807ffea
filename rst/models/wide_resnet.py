"""Wide ResNet (Zagoruyko and Komodakis 2016), in the two lineages that robustness research uses."""

from collections.abc import Callable, Sequence
from typing import Literal

import torch
from torch import Tensor, nn

from rst._fast.folding import Activation, FoldedBlock, Folding, activate, pad_right_and_bottom
from rst._fast.forward import record_modules
from rst.errors import RstError
from rst.models.description import Description
from rst.models.layers import CosineHead, Lineage, StandardizeEachImage, batch_norm, floats, standardizing

Stem = Literal["plain", "strided"]

MAX_PARAMETERS = 2_000_000_000


class WideBlock(nn.Module):
    """A pre-activation residual block. Attribute names are those of the TRADES lineage's checkpoints."""

    def __init__(self, inputs: int, outputs: int, stride: int, lineage: Lineage, activation: Activation) -> None:
        super().__init__()
        self.activation = activation
        self.one_sided = lineage == "deepmind" and stride == 2
        self.bn1 = batch_norm(inputs, lineage)
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, padding=0 if self.one_sided else 1, bias=False)
        self.bn2 = batch_norm(outputs, lineage)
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
    """A Wide ResNet ([Zagoruyko and Komodakis 2016](https://arxiv.org/abs/1605.07146)).

    It maps images (N, C, H, W) in [0, 1], of any size, to logits (N, classes).

    Args:
        depth: 10, 16, 22, 28, and so on.
        width: The factor on the number of channels, as 10 in WRN-28-10.
        num_classes: The number of outputs.
        channels: The images' C.
        lineage: Whose code to follow. "trades" has ReLU. "deepmind" has SiLU, pads strided convolutions on one side,
            and has a BatchNorm momentum of 0.01.
        activation: "relu" or "silu", in place of the lineage's.
        mean: Subtracted from the input, one number for each channel. By default nothing is.
        std: Divides the input, likewise. Give both or neither.
        stem: "strided" begins with a 4×4 convolution of stride 2, which leaves a quarter of the arithmetic.
        per_image: Standardise each image by its own statistics, as one published model does.
        cosine_head: Use cosines as logits, as another published model does.

    Example:
        >>> import torch
        >>> from rst.models import WideResNet
        >>> WideResNet(10, 1, num_classes=5)(torch.rand(2, 3, 32, 32)).shape
        torch.Size([2, 5])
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
        per_image: bool = False,
        cosine_head: bool = False,
    ) -> None:
        super().__init__()
        if depth < 10 or depth % 6 != 4 or width < 1:
            raise RstError(f"There is no WRN-{depth}-{width}: the depth is 10, 16, 22, 28, … and the width at least 1.")
        # Each block has two 3×3 kernels of its group's width.
        if (depth - 4) // 6 * 18 * (16**2 + 32**2 + 64**2) * width**2 > MAX_PARAMETERS:
            raise RstError(f"WRN-{depth}-{width} is past the limit of {MAX_PARAMETERS:,} parameters.")
        if stem not in ("plain", "strided"):
            raise RstError(f"stem={stem}: use plain or strided.")
        self.activation: Activation = activation or ("silu" if lineage == "deepmind" else "relu")
        self.description: Description = {
            "architecture": "wrn",
            "depth": depth,
            "width": width,
            "num_classes": num_classes,
            "channels": channels,
            "lineage": lineage,
            "activation": self.activation,
            "mean": floats(mean),
            "std": floats(std),
            "stem": stem,
            "per_image": per_image,
            "cosine_head": cosine_head,
        }

        def group(inputs: int, outputs: int, stride: int) -> nn.ModuleDict:
            shapes = [(inputs, outputs, stride)] + [(outputs, outputs, 1)] * ((depth - 4) // 6 - 1)
            return nn.ModuleDict({"layer": nn.Sequential(*(WideBlock(*s, lineage, self.activation) for s in shapes))})

        self.standardize = StandardizeEachImage() if per_image else standardizing(mean, std)
        stem_outputs, kernel, stride = (16, 3, 1) if stem == "plain" else (32, 4, 2)
        self.conv1 = nn.Conv2d(channels, stem_outputs, kernel, stride, padding=1, bias=False)
        self.block1 = group(stem_outputs, 16 * width, 1)
        self.block2 = group(16 * width, 32 * width, 2)
        self.block3 = group(32 * width, 64 * width, 2)
        self.bn1 = batch_norm(64 * width, lineage)
        self.fc = (CosineHead if cosine_head else nn.Linear)(64 * width, num_classes)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")
        if not cosine_head:
            nn.init.zeros_(self.fc.bias)
        record_modules(self)

    def forward(self, images: Tensor) -> Tensor:
        features = self.conv1(self.standardize(images))
        for group in (self.block1, self.block2, self.block3):
            features = group["layer"](features)
        return self.fc(activate(self.bn1(features), self.activation).mean((2, 3)))

    def fast_form(self, dtype: torch.dtype) -> Callable[[Tensor], Tensor] | None:
        if isinstance(self.fc, CosineHead):
            return None
        fold = Folding(dtype)
        blocks = [module.folded(fold) for module in self.modules() if isinstance(module, WideBlock)]
        return fold.network(self.standardize, fold.convolution(self.conv1), blocks, self.bn1, self.fc, self.activation)

    def widest_activation(self, height: int, width: int) -> int:
        return self.fc.in_features // 4 * height * width // self.conv1.stride[0] ** 2
