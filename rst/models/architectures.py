"""The table of architectures. A new one takes a source file, a row here and a file in conf/model."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from torch import nn

from rst.errors import RstError
from rst.models.custom import build_custom
from rst.models.description import Description
from rst.models.pretrained import LinearProbe, TimmNetwork, what_timm_would_read
from rst.models.resnet import PreActResNet, ResNet
from rst.models.whitening_net import SlimWhiteningNet, WhiteningNet
from rst.models.wide_resnet import WideResNet


class Architecture(NamedTuple):
    build: Callable[..., nn.Module]
    """Takes a description's entries as keywords."""
    label: str
    """Its name for people, with a description's entries in braces."""
    options: tuple[str, ...]
    """The `model.*` keys that it takes, and `channels` if it is built for the data's number of channels."""
    outside: Callable[[Mapping[str, Any]], str | None] = lambda _: None
    """What building a description would run or fetch. A file that asks for that loads only with the user's trust."""
    pretrained: str | None = None
    """The entry of a description that names the published weights it began with, if there were any."""


_OURS = ("depth", "channels", "normalize")
ARCHITECTURES = {
    "wrn": Architecture(WideResNet, "WRN-{depth}-{width}", (*_OURS, "width", "lineage", "activation", "stem")),
    "resnet": Architecture(ResNet, "ResNet-{depth}", _OURS),
    "preact_resnet": Architecture(PreActResNet, "PreActResNet-{depth}", (*_OURS, "lineage", "activation", "shortcut")),
    "whitening_net": Architecture(WhiteningNet, "WhiteningNet-{width}", ("width", "channels", "mirror")),
    "slim_whitening_net": Architecture(SlimWhiteningNet, "SlimWhiteningNet-{width}", ("width", "channels", "mirror")),
    "timm": Architecture(
        TimmNetwork,
        "{backbone}",
        ("backbone", "pretrained", "resolution", "channels", "arguments"),
        what_timm_would_read,
        pretrained="pretrained_as",
    ),
    "linear_probe": Architecture(LinearProbe, "a linear head on {backbone}", (), what_timm_would_read, "backbone"),
    "custom": Architecture(
        build_custom, "{target}", ("target", "arguments", "normalize"), "calling {target}".format_map
    ),
}

# What a description means where it lacks an option. These values never change, whatever the constructors' defaults do.
_PLAIN = {"num_classes": 10, "channels": 3, "mean": None, "std": None}
_TRADES = {**_PLAIN, "lineage": "trades", "activation": None}
_WHEN_ABSENT: dict[str, Description] = {
    "wrn": {**_TRADES, "depth": 28, "width": 10, "stem": "plain", "per_image": False, "cosine_head": False},
    "resnet": {**_PLAIN, "depth": 18, "width": 1},
    "preact_resnet": {**_TRADES, "depth": 18, "shortcut": None, "last_norm": True},
    "whitening_net": {"width": 1, "num_classes": 10, "channels": 3, "mirror": False},
    "slim_whitening_net": {"width": 1, "num_classes": 10, "channels": 3, "mirror": False},
    "timm": {**_PLAIN, "pretrained_as": None, "resolution": None, "arguments": {}},
    "linear_probe": {"any_size": False},
    "custom": {"arguments": {}, "mean": None, "std": None},
}


def completed(description: Mapping[str, Any]) -> Description:
    """The description, with every option of its architecture."""
    return _WHEN_ABSENT.get(description.get("architecture", ""), {}) | dict(description)


def architecture_named(name: object) -> Architecture:
    if not isinstance(name, str) or name not in ARCHITECTURES:
        raise RstError(f"Unknown architecture {name!r}: there are {', '.join(ARCHITECTURES)}.")
    return ARCHITECTURES[name]


def build_network(description: Mapping[str, Any]) -> nn.Module:
    """A network with fresh weights."""
    options = completed(description)
    return architecture_named(options.pop("architecture", None)).build(**options)


def network_label(description: Mapping[str, Any]) -> str:
    label = architecture_named(description.get("architecture")).label.format_map(completed(description))
    return f"{label} strided" if description.get("stem") == "strided" else label


def pretraining(description: Mapping[str, Any]) -> str | None:
    """Completes "the network's …" for one that began with published weights."""
    name = description.get(architecture_named(description.get("architecture")).pretrained or "")
    return f"backbone {name} was pretrained on other data" if name else None
