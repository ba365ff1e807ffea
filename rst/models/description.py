"""What is stored beside a network's weights, so that it can be built again."""

from typing import Any, TypedDict


class Description(TypedDict, total=False):
    """Plain JSON: `architecture` names a row of the table of architectures, and the rest are its arguments."""

    architecture: str
    num_classes: int
    channels: int
    mean: list[float] | None
    std: list[float] | None
    depth: int
    width: int
    lineage: str
    activation: str | None
    stem: str
    per_image: bool
    cosine_head: bool
    shortcut: str
    last_norm: bool
    backbone: str
    pretrained_as: str | None
    resolution: int | None
    target: str
    arguments: dict[str, Any]
