"""Our format for weights: plain safetensors, with a JSON description in its metadata."""

import base64
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn

from rst._runtime.storage import write_bytes
from rst.data.learnt import LearntImages
from rst.errors import RstError
from rst.models.architectures import completed
from rst.models.checking import trial_logits

FORMAT = 1
METADATA_KEY = "rst"
LEARNT_PREFIX = "rst.learnt."
# A safetensors header ends at 100 MB. More hashes than this are stored as tensors beside the weights.
_MOST_HASHES_IN_HEADER = 4_000_000


def save_model(
    model: nn.Module,
    path: str | os.PathLike[str],
    description: Mapping[str, Any] | None = None,
    *,
    learnt: LearntImages | None = None,
    **extra: Any,
) -> None:
    """Write a network's weights, and the description from which `load_model` builds it again.

    Args:
        model: The network.
        path: The file to write, in the safetensors format.
        description: How to build the network, such as `{"architecture": "wrn", "depth": 10, ...}`. By default it is
            `model.description`, which the built-in networks and those from `load_model` have.
        learnt: The images that it has learnt from, on which it is never scored. A model from `load_model` brings them.
        **extra: Plain JSON to store beside it. Prediction uses `class_names`, and `image_shape` as (H, W, C).
    """
    description = getattr(model, "description", None) if description is None else description
    if description is None:
        raise RstError(f"Cannot save {path}: a {type(model).__name__} does not describe itself. Pass description=.")
    header: dict[str, Any] = {"format": FORMAT, "model": completed(description), "extra": extra}
    if "target" in description and extra.get("image_shape"):
        # The user's code is not in the file, so these tell later whether it still computes the same.
        header["trial_logits"] = [float(f"{each:.3g}") for each in trial_logits(model, extra["image_shape"]).tolist()]
    # Copies, since safetensors refuses tied and channels-last weights.
    tensors = {
        name: tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in model.state_dict().items()
    }
    if (learnt := getattr(model, "learnt_images", None) if learnt is None else learnt) is not None:
        arrays = learnt.arrays()
        if sum(map(len, arrays.values())) <= _MOST_HASHES_IN_HEADER:
            header["learnt"] = {
                name: base64.b64encode(each.astype("<i8").data).decode() for name, each in arrays.items()
            }
        else:
            tensors |= {LEARNT_PREFIX + name: torch.from_numpy(each) for name, each in arrays.items()}
    try:
        metadata = {METADATA_KEY: json.dumps(header, sort_keys=True)}
    except TypeError as error:
        raise RstError(f"Cannot save {path}: its description must be plain JSON ({error}).") from error
    write_bytes(Path(path), safetensors.torch.save(tensors, metadata))
