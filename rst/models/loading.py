"""From a checkpoint, ours or another code base's, to a network that takes images in [0, 1]."""

import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from rst._runtime.storage import check_format
from rst.errors import RstError
from rst.models.architectures import build_network
from rst.models.files import find_checkpoint, read_checkpoint
from rst.models.importing import Weights, import_weights, read_size, unknown_weight
from rst.models.saving import FORMAT
from rst.models.wide_resnet import Activation


class Checkpoint(NamedTuple):
    model: nn.Module
    file: Path
    extra: dict[str, Any]
    """What was saved with the weights, such as class names."""


def load_model(
    path: str | os.PathLike[str],
    *,
    activation: Activation | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    trust: bool = False,
) -> nn.Module:
    """The network in a checkpoint file or a run's folder: on the CPU, in eval mode, for images (N, C, H, W) in [0, 1].

    `activation`, `mean` and `std` say what a foreign file does not. A file that names code to build its network with
    loads only with `trust=True`. The network's `description` says how it was built.
    """
    return load_checkpoint(path, activation=activation, mean=mean, std=std, trust=trust).model


def load_checkpoint(
    path: str | os.PathLike[str],
    *,
    activation: Activation | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    trust: bool = False,
) -> Checkpoint:
    if (mean is None) != (std is None):
        raise RstError("Give both mean and std, or neither.")
    given = {"activation": activation, "mean": mean, "std": std}
    overrides = {name: value for name, value in given.items() if value is not None}
    file = find_checkpoint(path)
    content = read_checkpoint(file)
    if isinstance(content, Mapping) and "rst" in content:
        if overrides:
            raise RstError(f"{file} describes its own network: leave {' and '.join(overrides)} unset.")
        description, weights, extra = _read_ours(file, content)
    else:
        (description, weights), extra = import_weights(file, content, overrides), {}
    try:
        _check_description(file, description, weights, trust)
        with torch.random.fork_rng(devices=[]):
            model: Any = build_network(description)
    except (KeyError, TypeError) as error:
        raise RstError(f"{file} has a damaged description ({type(error).__name__}: {error}).") from error
    _fill(file, model, weights)
    if description["architecture"] == "custom":
        model.description = description
    return Checkpoint(model.eval(), file, extra)


def _read_ours(file: Path, content: Mapping[str, Any]) -> tuple[dict[str, Any], Weights, dict[str, Any]]:
    header = content["rst"] if isinstance(content["rst"], Mapping) else {}
    check_format(file, header.get("format"), FORMAT)
    description, stored, extra = header.get("model"), content.get("state_dict"), header.get("extra", {})
    if not (isinstance(description, dict) and isinstance(stored, dict) and isinstance(extra, dict)):
        raise RstError(f"{file} lacks its description or its weights.")
    prefix = "averaged." if any(key.startswith("averaged.") for key in stored) else "network."
    weights = {key.removeprefix(prefix): value for key, value in stored.items() if key.startswith(prefix)}
    return description, weights, extra


def _check_description(file: Path, description: dict[str, Any], weights: Weights, trust: bool) -> None:
    architecture = description["architecture"]
    if architecture == "wrn":
        # Before building, so that a wrong description cannot ask for all of the memory.
        for key, found in read_size(file, weights).items():
            if description.get(key, found) != found:
                raise RstError(f"{file} says {key}={description[key]}, but its weights have {found}.")
        if description.get("activation") not in (None, "relu", "silu"):
            raise RstError(f"activation={description['activation']} for {file}: use relu or silu.")
        _check_statistics(file, description, weights["conv1.weight"].shape[1])
        return
    if architecture == "custom":
        outside = f"calling {description['target']}"
    elif architecture == "linear_probe":
        fetches = ":" in description["backbone"] or description.get("download")
        outside = f"fetching {description['backbone']}" if fetches else ""
    else:
        raise RstError(f"{file} has the unknown architecture {architecture!r}: upgrade rst.")
    if outside and not trust:
        raise RstError(f"{file} builds its network by {outside}. If you trust the file, add trust=True.")


def _check_statistics(file: Path, description: dict[str, Any], channels: int) -> None:
    for key, least in (("mean", -math.inf), ("std", 0)):
        values = description.get(key)
        if values is not None and not (len(values) in (1, channels) and all(least < v < math.inf for v in values)):
            kind = "positive" if key == "std" else "finite"
            raise RstError(f"{key}={values} for {file}: expected a {kind} number for each of {channels} channel(s).")


def _fill(file: Path, model: nn.Module, weights: Weights) -> None:
    expected = model.state_dict()
    for key, tensor in weights.items():
        if key not in expected:
            raise unknown_weight(file, key)
        if isinstance(tensor, Tensor) and tensor.shape != expected[key].shape:
            raise RstError(f"{file} has {key} of shape {tuple(tensor.shape)}, not {tuple(expected[key].shape)}.")
    # Files from before torch 0.4.1 have no batch counters, and eval mode needs none.
    missing = [key for key in expected if key not in weights and not key.endswith("num_batches_tracked")]
    if missing:
        raise RstError(f"{file} lacks {len(missing)} of the network's weights, such as {missing[0]}.")
    model.load_state_dict({**expected, **weights})
