"""From the `model.*` keys to a network as a training begins with it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from rst._runtime.seeds import derive_seed, seed_torch
from rst.config import Model
from rst.data import ImageSet
from rst.data.augment import to_float
from rst.data.splits import channel_statistics
from rst.errors import RstError
from rst.models import WhiteningNet, checking
from rst.models.architectures import architecture_named, build_network, network_label, pretraining
from rst.models.description import Description
from rst.models.files import find_checkpoint
from rst.models.loading import Checkpoint, load_checkpoint
from rst.pipeline.store.run_folder import read_report

_ABOUT_A_FILE = ("robustbench", "weights", "mean", "std")
_WHITENING_PIXELS = 1 << 19


class InitialModel(NamedTuple):
    network: nn.Module
    description: Description
    outside_data: str | None
    """How its weights have learnt, or may have, from other images than the run's."""
    warnings: list[str]


def start_network(
    model: Model, labelled: ImageSet, seed: int, role: str, *, flip: bool = True, trust: bool = False
) -> InitialModel:
    """`flip` says whether a mirror image keeps its class. If not, a checkpoint's network stops averaging the two."""
    if model.checkpoint is not None:
        initial = _start_from(open_start(model, trust), labelled, seed, role)
        if isinstance(initial.network, WhiteningNet) and not flip:
            initial.network.mirror = initial.network.description["mirror"] = initial.description["mirror"] = False
        return initial
    description = describe_network(model, labelled)
    network = fresh_network(description, seed, role)
    if isinstance(network, WhiteningNet):
        count = max(1, _WHITENING_PIXELS // (labelled.image_shape[0] * labelled.image_shape[1]))
        rows = np.unique(np.linspace(0, len(labelled) - 1, count).astype(np.int64))
        network.fit_whitening(to_float(torch.from_numpy(labelled.take(rows))))
    if model.target is None:
        # Our networks list all their options, and timm's the statistics that they have looked up.
        description = vars(network)["description"]
    pretrained = pretraining(description)
    return InitialModel(network, description, pretrained and f"the {role}'s {pretrained}", [])


def open_start(model: Model, trust: bool) -> Checkpoint:
    """Read `model.checkpoint`."""
    return load_checkpoint(str(model.checkpoint), trust=trust, **_option_values(model))


def describe_network(model: Model, labelled: ImageSet) -> Description:
    values = _option_values(model)
    if values.pop("normalize", False) and model.mean is None:
        values["mean"], values["std"] = channel_statistics(labelled)
    if "channels" in model_options(model):
        values["channels"] = labelled.image_shape[2]
    return {"mean": None, "std": None, **values, "num_classes": labelled.num_classes}


def fresh_network(description: Mapping[str, Any], seed: int, role: str) -> nn.Module:
    """Seeded by its role, so that a student is the same whether its teacher was trained or cached."""
    seed_torch(derive_seed(seed, role, "weights"), torch.device("cpu"))
    return build_network(description)


def check_network(network: nn.Module, labelled: ImageSet, name: str, **trials: Any) -> None:
    """`trials` are those of `rst.models.checking.check_network`."""
    if next(network.parameters(), None) is None:
        raise RstError(f"{name} has no parameters.")
    findings = checking.check_network(network, labelled.image_shape, name, **trials)
    checking.check_classes(name, findings.classes, labelled.num_classes)


def outside_data_of(loaded: Checkpoint, role: str) -> str | None:
    # The file does not tell of a teacher's pretraining if it is a last.ckpt, but its run's report does.
    report = read_report(loaded.file.parent) if loaded.is_ours else None
    known = loaded.extra.get("outside_data") or (report or {}).get("outside_data") or pretraining(loaded.description)
    if known:
        return f"the {role} began as {loaded.file.name} ({known})"
    if not loaded.is_ours or "imported_from" in loaded.extra:
        return f"the {role} began as {loaded.file.name}, which was trained elsewhere"
    return None


def model_options(model: Model) -> tuple[str, ...]:
    """Those of the `model.*` keys marked IF_TAKEN that the chosen network takes."""
    options = architecture_named(_architecture(model)).options
    if model.checkpoint is None:
        return ("architecture", "mean", "std", *options)
    if "arguments" in options:
        # Weights alone cannot describe the user's network or one of timm's.
        return ("architecture", *_ABOUT_A_FILE, *(name for name in options if name not in ("normalize", "pretrained")))
    # The activation of a model=…_strided says nothing about the file.
    return (*_ABOUT_A_FILE, "shortcut", *(["activation"] if model.stem == "plain" else []))


def model_label(model: Model) -> str:
    """Its name for people, without building or reading anything."""
    return model.checkpoint.absolute().stem if model.checkpoint else network_label(_option_values(model))


def weight_files(model: Model) -> dict[str, Path]:
    """The keys that stand for files of weights. A digest takes each file's content in place of the key's value."""
    if model.checkpoint is not None:
        return {"model.checkpoint": find_checkpoint(model.checkpoint)}
    source, _, folder = (model.backbone or "").partition(":")
    if model.pretrained and source == "local-dir":
        files = sorted(Path(folder).glob("*.safetensors")) or sorted(Path(folder).glob("*.[bp][it]*"))
        return {"model.pretrained": files[0]} if files else {}
    return {}


def _start_from(loaded: Checkpoint, labelled: ImageSet, seed: int, role: str) -> InitialModel:
    description, outside_data = loaded.description, outside_data_of(loaded, role)
    names, classes = tuple(loaded.extra.get("class_names") or ()), labelled.num_classes
    if description["num_classes"] == classes and (not names or labelled.class_names in (None, names)):
        return InitialModel(loaded.model.train(), description, outside_data, loaded.notices)

    description = {**description, "num_classes": classes}
    network, weights = fresh_network(description, seed, role), loaded.model.state_dict()
    # The head is whatever changes its shape with the number of classes.
    other = network.state_dict()
    if loaded.description["num_classes"] == classes:
        other = fresh_network({**description, "num_classes": classes + 1}, seed, role).state_dict()
    head = [key for key, tensor in other.items() if key not in weights or tensor.shape != weights[key].shape]
    network.load_state_dict({key: tensor for key, tensor in weights.items() if key not in head}, strict=False)
    warnings = [f"The {role} gets a new head, since the classes of {loaded.file} are not the data's."] if head else []
    outside_data = outside_data or f"the {role} began as {loaded.file.name}, which was trained on other classes"
    return InitialModel(network.train(), description, outside_data, loaded.notices + warnings)


def _option_values(model: Model) -> dict[str, Any]:
    """The values of the options that `model` takes. A null leaves the option to the network."""
    values = model.model_dump(include=set(model_options(model)), exclude_none=True)
    return values | ({"architecture": _architecture(model)} if "architecture" in values else {})


def _architecture(model: Model) -> str:
    return model.architecture if model.target is None else "custom"
