"""From a config to the networks that it describes."""

from typing import Any

import torch
from torch import nn

from rst._runtime.seeds import derive_seed, seed_torch
from rst.attacks import frozen
from rst.config import Model, TrainConfig
from rst.data import ImageSet
from rst.data.splits import channel_statistics
from rst.errors import RstError
from rst.models.building import build_network


def model_options(model: Model) -> tuple[str, ...]:
    """Those of the `model.*` keys marked IF_TAKEN that the chosen network takes."""
    return () if model.target else ("depth", "width", "lineage")


def teacher_model(config: TrainConfig) -> Model:
    if config.teacher.model is None:
        return config.model.model_copy(update={"normalize": True})
    depth, width = config.teacher.model.removeprefix("wrn").split("_")
    return Model.model_validate({"depth": depth, "width": width, "normalize": True})


def describe_network(model: Model, labelled: ImageSet) -> dict[str, Any]:
    mean, std = channel_statistics(labelled) if model.normalize else (None, None)
    shared = {"num_classes": labelled.num_classes, "mean": mean, "std": std}
    if model.target is not None:
        return {"architecture": "custom", "target": model.target, "arguments": model.arguments, **shared}
    shape = {"depth": model.depth, "width": model.width, "channels": labelled.image_shape[2], "lineage": model.lineage}
    return {"architecture": "wrn", **shape, **shared}


def fresh_network(description: dict[str, Any], seed: int, role: str) -> nn.Module:
    """Seeded by its role, so that a student is the same whether its teacher was trained or cached."""
    seed_torch(derive_seed(seed, role, "weights"), torch.device("cpu"))
    return build_network(description)


def check_network(network: nn.Module, labelled: ImageSet, name: str) -> None:
    height, width, channels = labelled.image_shape
    weight = next(network.parameters(), None)
    if weight is None:
        raise RstError(f"{name} has no parameters.")
    try:
        with torch.no_grad(), frozen(network):
            logits = network(weight.new_zeros(2, channels, height, width))
    except (RuntimeError, AssertionError) as error:
        reason = str(error).splitlines()[0]
        raise RstError(f"{name} does not take images of {height}×{width}×{channels}: {reason}") from error
    if not isinstance(logits, torch.Tensor) or logits.dim() != 2:
        raise RstError(f"{name} must return one tensor of logits (images, classes).")
    if logits.shape[1] != labelled.num_classes:
        raise RstError(f"{name} has {logits.shape[1]} classes, but the data has {labelled.num_classes}.")
