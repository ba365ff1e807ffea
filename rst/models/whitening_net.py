"""A small convolutional network that learns much in a few thousand steps."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rst._fast.folding import scale_and_shift
from rst._fast.forward import record_modules
from rst.errors import RstError
from rst.models.description import Description

# It is added to each eigenvalue of the patches, so that whitening does not blow up directions that hold only noise.
_WHITENING_FLOOR = 3e-5
# With this fixed scale before it, SiLU has nearly the shape of GELU, which learns faster here but takes a CPU longer.
_GAIN = 1.7
_LOGIT_SCALE = 0.18
# Whether a 2×2 max-pool follows each 3×3 convolution.
_POOLS = (True, True, False, True, False)

_FoldedLayer = tuple[Tensor, Tensor, bool]


class WhiteningNet(nn.Module):
    """A frozen layer that whitens 2×2 patches, five 3×3 convolutions, a global max-pool and a linear head.

    It follows the network of [Jordan 2024](https://arxiv.org/abs/2404.00498), narrowed for a CPU, and takes images of
    any size. Call `fit_whitening` once before training. A run does that itself, with the labelled images.

    Args:
        width: Multiplies the channels, which are 32, 64 and 128 at width 1.
        num_classes: The number of logits.
        channels: Of the images, which are (N, channels, H, W) in [0, 1].
        mirror: In eval mode, average the logits of an image and of its mirror image. That doubles the cost of a
            pass, and gains accuracy where mirroring keeps the class. `fit` trains on one view.
        mean: Must be None. Other networks take one, but here the whitening does its job.
        std: Likewise.

    Example:
        >>> network = WhiteningNet()
        >>> network.fit_whitening(torch.rand(100, 3, 32, 32))
        >>> network(torch.rand(2, 3, 32, 32)).shape
        torch.Size([2, 10])
    """

    channels_last = True
    replayable = True
    _architecture, _layer_channels = "whitening_net", (32, 64, 64, 128, 128)

    def __init__(
        self,
        width: int = 1,
        num_classes: int = 10,
        *,
        channels: int = 3,
        mirror: bool = False,
        mean: None = None,
        std: None = None,
    ) -> None:
        super().__init__()
        if mean is not None or std is not None:
            raise RstError("A WhiteningNet normalises its input itself, so it takes no model.mean or model.std.")
        if width < 1:
            raise RstError(f"A WhiteningNet's width is at least 1, not {width}.")
        self.description: Description = {
            "architecture": self._architecture,
            "width": width,
            "num_classes": num_classes,
            "channels": channels,
            "mirror": mirror,
        }
        self.mirror = mirror
        # A colour patch has 12 principal components. The four weakest add time and no accuracy.
        components = min(4 * channels, max(8, math.ceil(8 * channels / 3)))
        self.whitening = nn.Conv2d(channels, 2 * components, 2).requires_grad_(False)
        self.convolutions, self.norms = nn.ModuleList(), nn.ModuleList()
        inputs = self.whitening.out_channels
        for outputs in (width * count for count in self._layer_channels):
            self.convolutions.append(convolution := nn.Conv2d(inputs, outputs, 3, padding=1, bias=False))
            # Each layer starts by passing its input on in its first channels, which makes the first steps count more.
            nn.init.dirac_(convolution.weight.data[:inputs])
            self.norms.append(norm := nn.BatchNorm2d(outputs, momentum=0.2))
            nn.init.constant_(norm.weight.requires_grad_(False), _GAIN)
            inputs = outputs
        self.head = nn.Linear(inputs, num_classes, bias=False)
        record_modules(self)

    @torch.no_grad()
    def fit_whitening(self, images: Tensor) -> None:
        """Set the first layer from a few hundred training images, (N, channels, H, W) in [0, 1]."""
        patches = F.unfold(_at_least_2x2(images).double() - 0.5, 2).transpose(1, 2).flatten(0, 1)
        variances, directions = torch.linalg.eigh(patches.T @ patches / len(patches))
        strongest = (directions / (variances + _WHITENING_FLOOR).sqrt()).T.flip(0)[: self.whitening.out_channels // 2]
        # Each filter comes with its negative, so that the activation after it loses nothing.
        filters = _GAIN * torch.cat([strongest, -strongest])
        self.whitening.weight.copy_(filters.view(self.whitening.weight.shape))
        assert self.whitening.bias is not None
        self.whitening.bias.copy_(-0.5 * filters.sum(1))

    def forward(self, images: Tensor) -> Tensor:
        return _with_mirror(self._one_view, images) if self.mirror and not self.training else self._one_view(images)

    def _one_view(self, images: Tensor) -> Tensor:
        features = _whiten(images, self.whitening)
        for convolution, norm, pools in zip(self.convolutions, self.norms, _POOLS, strict=True):
            features = convolution(features)
            features = F.silu(norm(_pool(features) if pools else features))
        return self.head(features.amax((2, 3))) * _LOGIT_SCALE

    def fast_form(self, dtype: torch.dtype) -> Callable[[Tensor], Tensor]:
        """Each BatchNorm is folded into the convolution before it.

        That passes through the max-pool between them because the scales are fixed, and so stay positive.
        """
        layers = []
        for convolution, norm, pools in zip(self.convolutions, self.norms, _POOLS, strict=True):
            assert isinstance(convolution, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d)
            scale, shift = scale_and_shift(norm)
            weight = (convolution.weight * scale.view(-1, 1, 1, 1)).to(dtype, memory_format=torch.channels_last)
            layers.append((weight, shift.to(dtype), pools))
        one_view = partial(_run_folded, self.whitening, layers, self.head.weight * _LOGIT_SCALE)
        return partial(_with_mirror, one_view) if self.mirror else one_view

    def widest_activation(self, height: int, width: int) -> int:
        return self.description["width"] * self._layer_channels[0] * height * width


class SlimWhiteningNet(WhiteningNet):
    """With a quarter fewer channels in three layers, a pass takes 30% less arithmetic. In a few minutes, that pays."""

    _architecture, _layer_channels = "slim_whitening_net", (24, 48, 64, 96, 128)


def mirroring(model: nn.Module) -> list[WhiteningNet]:
    """The networks in `model` that average over the mirror image."""
    return [each for each in model.modules() if isinstance(each, WhiteningNet) and each.mirror]


@contextmanager
def single_view(model: nn.Module) -> Iterator[None]:
    """Within the block, no WhiteningNet in `model` averages over the mirror image."""
    averaging = mirroring(model)
    try:
        for network in averaging:
            network.mirror = False
        yield
    finally:
        for network in averaging:
            network.mirror = True


def _with_mirror(one_view: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
    return (one_view(images) + one_view(images.flip(3))) / 2


def _run_folded(whitening: nn.Conv2d, layers: list[_FoldedLayer], head: Tensor, images: Tensor) -> Tensor:
    with torch.autocast(images.device.type, enabled=False):
        features = _whiten(images, whitening).to(layers[0][0].dtype)
        for weight, bias, pools in layers:
            features = F.conv2d(features, weight, bias, padding=1)
            features = F.silu(_pool(features) if pools else features)
        return F.linear(features.amax((2, 3)).to(head.dtype), head)


def _whiten(images: Tensor, whitening: nn.Conv2d) -> Tensor:
    """It keeps full precision under autocast, since it magnifies differences between neighbouring pixels."""
    with torch.autocast(images.device.type, enabled=False):
        # `torch.export` would turn a needless `to` into an assertion of the device that it was exported on.
        if images.dtype != whitening.weight.dtype:
            images = images.to(whitening.weight.dtype)
        return F.silu(whitening(_at_least_2x2(images)))


def _at_least_2x2(images: Tensor) -> Tensor:
    return images.expand(-1, -1, max(2, images.shape[2]), max(2, images.shape[3]))


def _pool(features: Tensor) -> Tensor:
    return F.max_pool2d(features, (min(2, features.shape[2]), min(2, features.shape[3])))
