"""Networks from timm: whole ones, and frozen backbones under a linear head."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rst._fast import tracing
from rst._fast.forward import record_modules
from rst.errors import RstError, missing_extra
from rst.models.description import Description
from rst.models.layers import Standardize, floats

# timm's arguments that only say where the first weights come from. A saved network has its own.
_SOURCE_ARGUMENTS = ("checkpoint_path", "cache_dir", "pretrained_cfg_overlay")


class TimmNetwork(nn.Module):
    """Images in [0, 1] are normalised as the backbone expects, unless `mean` and `std` say otherwise.

    They are resized to `resolution`, which for a backbone that takes only one size is that size by default. The
    description names an architecture and no download, so a saved network loads offline; `pretrained_as` keeps the
    name that its weights began with.
    """

    def __init__(
        self,
        backbone: str,
        num_classes: int,
        *,
        pretrained: bool = False,
        pretrained_as: str | None = None,
        resolution: int | None = None,
        channels: int = 3,
        arguments: Mapping[str, Any] | None = None,
        mean: Sequence[float] | None = None,
        std: Sequence[float] | None = None,
    ) -> None:
        super().__init__()
        timm, arguments = _timm("model=timm"), dict(arguments or {})
        try:
            name, expected, stored_arguments = _look_up(timm, backbone)
            arguments = stored_arguments | arguments
            # Grey images become colour ones in the normalising layer, as pretrained weights expect.
            options = {"in_chans": 3 if channels == 1 else channels} | arguments | {"num_classes": num_classes}
            if expected.get("fixed_input_size"):
                side = arguments.get("img_size", expected["input_size"][-1])
                resolution = resolution or (side if isinstance(side, int) else None)
                options = {"img_size": resolution} | options
            self.backbone = timm.create_model(backbone, pretrained=pretrained, **options)
        except Exception as error:  # timm passes on whatever the hub's client raises
            raise _cannot_load(f"the timm network {backbone}", error) from error
        if mean is None or std is None:
            mean, std = (_for_channels(expected[key], options["in_chans"]) for key in ("mean", "std"))
        self.standardize, self.resolution, self.channels = Standardize(mean, std), resolution, options["in_chans"]
        if source := arguments.get("checkpoint_path") or (pretrained and backbone):
            # A model's file may be passed on, so it names no folder of this machine.
            pretrained_as = Path(source).name if source != backbone or source.startswith("local-dir:") else source
        self.description: Description = {
            "architecture": "timm",
            "backbone": name,
            "pretrained_as": pretrained_as,
            "resolution": resolution,
            "num_classes": num_classes,
            "channels": channels,
            "arguments": without_source(arguments),
            "mean": floats(mean),
            "std": floats(std),
        }
        record_modules(self)

    def forward(self, images: Tensor) -> Tensor:
        return self._run(self.backbone, images)

    @property
    def channels_last(self) -> bool:
        """Only networks with BatchNorm have measured quicker in this layout."""
        return bool(self._pairs)

    def fast_form(self, dtype: torch.dtype) -> Callable[[Tensor], Tensor] | None:
        if not self._pairs:
            return None
        # A bound method is a new object each time, for which torch 2.9 would compile again at every step.
        return partial(type(self)._run, self, tracing.folded_copy(self.backbone, self._pairs, dtype))

    def cpu_batch_size(self, height: int, width: int) -> int | None:
        """The late layers of an ImageNet network see few pixels, so a small batch is spent reading their weights."""
        pixels = self.resolution**2 if self.resolution else height * width
        return min(32, 2**19 // pixels) if self._pairs else None

    @cached_property
    def _pairs(self) -> list[tuple[str, str]]:
        return tracing.foldable_pairs(self.backbone)

    def _run(self, backbone: nn.Module, images: Tensor) -> Tensor:
        images = self.standardize(images).expand(-1, self.channels, -1, -1)
        if self.resolution and images.shape[2:] != (self.resolution, self.resolution):
            shrinks = max(images.shape[2:]) > self.resolution
            images = F.interpolate(images, (self.resolution, self.resolution), mode="bilinear", antialias=shrinks)
        return backbone(images)


class LinearProbe(nn.Module):
    """Images in [0, 1] are resized to `resolution` and normalised as the backbone expects.

    With `any_size`, a backbone that takes only one size, as a ViT does, is built for `resolution` instead. timm then
    resamples its position embeddings.
    """

    def __init__(
        self, backbone: str, resolution: int, num_classes: int, *, download: bool = False, any_size: bool = True
    ) -> None:
        super().__init__()
        timm = _timm("teacher=pretrained")
        try:
            size = {"img_size": resolution} if any_size and _look_up(timm, backbone)[1].get("fixed_input_size") else {}
            self.backbone = timm.create_model(backbone, pretrained=download, num_classes=0, **size).eval()
        except Exception as error:  # timm passes on whatever the hub's client raises
            raise _cannot_load(f"teacher.backbone={backbone}", error) from error
        self.resolution = resolution
        expected = timm.data.resolve_model_data_config(self.backbone)
        self.standardize = Standardize(expected["mean"], expected["std"])
        try:
            with torch.no_grad():
                width = self.features(torch.zeros(1, 3, resolution, resolution)).shape[1]
        except (AssertionError, RuntimeError) as error:
            raise RstError(f"{backbone} does not take teacher.resolution={resolution}: {error}") from error
        self.head = nn.Linear(width, num_classes)
        self.description: Description = {
            "architecture": "linear_probe",
            "backbone": backbone,
            "resolution": resolution,
            "num_classes": num_classes,
            "any_size": any_size,
        }

    def features(self, images: Tensor) -> Tensor:
        resized = F.interpolate(images, (self.resolution, self.resolution), mode="bicubic")
        return self.backbone(self.standardize(resized).contiguous(memory_format=torch.channels_last))

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.features(images))


def without_source(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in arguments.items() if key not in _SOURCE_ARGUMENTS}


def what_timm_would_read(description: Mapping[str, Any]) -> str | None:
    """What building this description would fetch or open, which a stranger's file must not decide unasked."""
    if ":" in description["backbone"] or description.get("download") or description.get("pretrained"):
        return f"fetching {description['backbone']}"
    reading = filter(re.compile("pretrained|checkpoint|cache|file").search, description.get("arguments") or ())
    return next((f"passing {key} to timm" for key in reading), None)


def _timm(feature: str) -> ModuleType:
    try:
        import timm.data
    except ImportError:
        raise missing_extra(feature, "pretrained") from None
    return timm


def _look_up(timm: ModuleType, backbone: str) -> tuple[str, dict[str, Any], dict[str, Any]]:
    """A name that timm builds offline, what that network expects of its input, and the arguments that it needs."""
    source, name = timm.models.parse_model_name(backbone)
    if source:
        hub = timm.models._hub
        read = hub.load_model_config_from_hf if source == "hf-hub" else hub.load_model_config_from_path
        expected, name, arguments = read(name)
        return name, timm.models.PretrainedCfg().to_dict() | expected, arguments
    if not timm.is_model(name):
        raise ValueError("timm.list_models() has no such name")
    return name, (timm.models.get_pretrained_cfg(name) or timm.models.PretrainedCfg()).to_dict(), {}


def _for_channels(values: Sequence[float], channels: int) -> Sequence[float]:
    return values if len(values) == channels else [sum(values) / len(values)]


def _cannot_load(what: str, error: Exception) -> RstError:
    reason = str(error).strip().partition("\n")[0]
    return RstError(
        f"Cannot load {what} ({reason}). It takes a timm model's name, whose weights come from the Hugging Face hub "
        "on first use, or local-dir:FOLDER."
    )
