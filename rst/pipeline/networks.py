"""From a config to the networks that it describes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, cast

import torch
from torch import nn

from rst._runtime.seeds import derive_seed, seed_torch
from rst.config import Model, TrainConfig
from rst.data import ImageSet
from rst.data.splits import channel_statistics
from rst.errors import RstError
from rst.models import checking
from rst.models.architectures import architecture_named, build_network
from rst.models.architectures import network_label as network_label
from rst.models.loading import load_checkpoint

# Descriptions have always held these, even at their defaults. Any other option is left out at its default.
_ALWAYS_DESCRIBED = ("depth", "width", "lineage", "target", "arguments")


class Start(NamedTuple):
    """A network as a stage begins with it."""

    network: nn.Module
    description: dict[str, Any]
    outside_data: str | None
    """Where its weights have learnt from other images than the run's."""
    notices: list[str]


def model_options(model: Model) -> tuple[str, ...]:
    """Those of the `model.*` keys marked IF_TAKEN that the chosen network takes."""
    return ("architecture", *architecture_named(_architecture(model)).options)


def weight_files(model: Model) -> dict[str, Path]:
    """The keys that name files of weights. A digest takes each file's content in place of its path."""
    return {}


def teacher_model(config: TrainConfig) -> Model:
    if config.teacher.model is None:
        return config.model.model_copy(update={"normalize": True})
    depth, width = config.teacher.model.removeprefix("wrn").split("_")
    return Model.model_validate({"depth": depth, "width": width, "normalize": True})


def start_network(model: Model, labelled: ImageSet, seed: int, role: str, *, trust: bool = False) -> Start:
    description = describe_network(model, labelled)
    idle = [] if "arguments" in description else list(model.arguments)
    notices = [f"model.arguments.{name} has no effect, since only model=custom takes arguments." for name in idle]
    return Start(fresh_network(description, seed, role), description, None, notices)


def load_teacher(config: TrainConfig, labelled: ImageSet) -> Start:
    """The network of `teacher.checkpoint`."""
    loaded = load_checkpoint(cast(Path, config.teacher.checkpoint))
    check_network(loaded.model, labelled, f"teacher.checkpoint={config.teacher.checkpoint}", gradients=False)
    return Start(loaded.model, cast(Any, loaded.model.description), loaded.extra.get("outside_data"), [])


def describe_network(model: Model, labelled: ImageSet) -> dict[str, Any]:
    mean, std = channel_statistics(labelled) if model.normalize else (None, None)
    values = model.model_dump(exclude_defaults=True) | model.model_dump(include=set(_ALWAYS_DESCRIBED))
    values |= {"architecture": _architecture(model), "channels": labelled.image_shape[2]}
    options = {name: values[name] for name in model_options(model) if name in values}
    return {**options, "num_classes": labelled.num_classes, "mean": mean, "std": std}


def fresh_network(description: Mapping[str, Any], seed: int, role: str) -> nn.Module:
    """Seeded by its role, so that a student is the same whether its teacher was trained or cached."""
    seed_torch(derive_seed(seed, role, "weights"), torch.device("cpu"))
    return build_network(description)


def check_network(network: nn.Module, labelled: ImageSet, name: str, **trials: bool) -> checking.Findings:
    """`trials` are those of `rst.models.checking.check_network`."""
    if next(network.parameters(), None) is None:
        raise RstError(f"{name} has no parameters.")
    findings = checking.check_network(network, labelled.image_shape, name, **trials)
    checking.check_classes(name, findings.classes, labelled.num_classes)
    return findings


def _architecture(model: Model) -> str:
    return model.architecture if model.target is None else "custom"
