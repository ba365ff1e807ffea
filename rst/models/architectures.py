"""The table of architectures. A new one takes a source file, a row here and a file in conf/model."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from torch import nn

from rst.errors import RstError
from rst.models.custom import build_custom
from rst.models.pretrained import LinearProbe
from rst.models.wide_resnet import WideResNet


class Architecture(NamedTuple):
    build: Callable[..., nn.Module]
    """Takes a description's entries as keywords."""
    label: str
    """Its name for people, with a description's entries in braces."""
    options: tuple[str, ...]
    """The `model.*` keys that it takes, and `channels` if it is built for the data's number of channels."""


ARCHITECTURES = {
    "wrn": Architecture(
        WideResNet, "WRN-{depth}-{width}", ("depth", "width", "lineage", "activation", "stem", "channels")
    ),
    "linear_probe": Architecture(LinearProbe, "a linear head on {backbone}", ("backbone", "resolution")),
    "custom": Architecture(build_custom, "{target}", ("target", "arguments")),
}


def architecture_named(name: object) -> Architecture:
    if not isinstance(name, str) or name not in ARCHITECTURES:
        raise RstError(f"Unknown architecture {name!r}: there are {', '.join(ARCHITECTURES)}.")
    return ARCHITECTURES[name]


def build_network(description: Mapping[str, Any]) -> nn.Module:
    """A network with fresh weights."""
    options = dict(description)
    return architecture_named(options.pop("architecture", None)).build(**options)


def network_label(description: Mapping[str, Any]) -> str:
    label = architecture_named(description.get("architecture")).label.format_map(description)
    return f"{label} with a {description['stem']} stem" if "stem" in description else label
