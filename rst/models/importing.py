"""Weights from other code bases. Their description comes from the keys, from RobustBench's table and from the user."""

import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import torch

from rst.errors import RstError
from rst.models import robustbench
from rst.models.architectures import build_network, network_label
from rst.models.layouts import in_our_keys, network_prefixes, read_shape, unknown_layout
from rst.models.robustbench import PublishedResult, ZooEntry
from rst.models.unwrapping import Unwrapped, Weights, pop_statistics, unknown_weight, unwrap

_DEEPMIND_STATISTICS = {"mean": [0.4914, 0.4822, 0.4465], "std": [0.2471, 0.2435, 0.2616]}
# The other keys that a user may give describe the network.
_KEYS_ABOUT_THE_FILE = ("robustbench", "weights")
_TRIAL_CLASSES = 10
_KEYS_OF_CLASS_NAMES = ("class_to_idx", "label_names", "class_names", "classes", "idx_to_class", "id2label")


class Contents(NamedTuple):
    """A checkpoint, read but not yet built."""

    description: dict[str, Any]
    weights: Weights
    extra: dict[str, Any]
    infos: list[str]
    published: PublishedResult | None = None
    from_robustbench: dict[str, Any] = {}  # noqa: RUF012 (never changed)
    """What the description has from RobustBench's table alone."""
    spare_keys: bool = False


def network_keys(given: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in given.items() if key not in _KEYS_ABOUT_THE_FILE}


def import_known(file: Path, content: Any, given: Mapping[str, Any]) -> Contents:
    """A Wide ResNet, ResNet or PreActResNet. `given` has the user's settings for what the file leaves out."""
    entries = robustbench.candidates(file, given.get("robustbench"))
    found = unwrap(file, content, network_prefixes, given.get("weights"))
    if entries and not any(each.shape for each in entries) and (found is None or "robustbench" in given):
        raise RstError(
            f"{file} is RobustBench's {entries[0].published.name}, whose architecture rst does not have. "
            "Name the code that builds it: model=custom model._target_=package.function."
        )
    if found is None:
        raise unknown_layout(file)
    # Some training scripts record settings beside the weights.
    recorded = content if isinstance(content, Mapping) else {}
    stored_statistics = pop_statistics(found.weights) or pop_statistics(found.around)
    weights, deepmind = in_our_keys(found.weights)
    shape = read_shape(file, weights)
    if shape["architecture"] != "resnet":
        shape["lineage"] = "deepmind" if deepmind else "trades"
    stated = _check_agreement(file, shape, network_keys(given), stored_statistics)

    fits, infos = robustbench.fitting(file, entries, shape), list(found.infos)
    if entries and not fits:
        misfit = f"{file} is a {network_label(shape)}, and so not RobustBench's {entries[0].published.name}."
        if "robustbench" in given:
            raise RstError(misfit)
        infos.append(misfit)
    spare_keys = bool(fits) and fits[0].spare_keys
    if found.around and not spare_keys:
        raise unknown_weight(file, next(iter(found.around)))
    normalised = "mean" in stated or bool(stored_statistics)
    from_table = fits[0].hidden if fits else {}
    from_table = {
        key: value for key, value in from_table.items() if not (normalised and key in ("mean", "std", "per_image"))
    }
    description = shape | from_table | stored_statistics | stated
    if not fits:
        infos += _assume(file, description, recorded)
    elif deepmind and "mean" not in description:
        description |= _DEEPMIND_STATISTICS
    claimed = recorded.get("num_classes")
    if isinstance(claimed, int) and claimed != shape["num_classes"]:
        raise RstError(f"{file} says num_classes={claimed}, but its last layer has {shape['num_classes']}.")
    return Contents(
        description,
        weights,
        _outside_data(fits),
        infos + _ambiguity_info(fits),
        _published(fits),
        from_table,
        spare_keys,
    )


def import_named(file: Path, content: Any, given: Mapping[str, Any]) -> Contents:
    """A state dict for the network that `given` names: the user's own, or one of timm's."""
    stated = network_keys(given)
    with torch.random.fork_rng(devices=[]):
        trial = build_network(
            {key: stated[key] for key in stated.keys() - {"mean", "std"}} | {"num_classes": _TRIAL_CLASSES}
        )
    # Our wrapper holds timm's network as `backbone`, a prefix that a file from elsewhere does not have.
    inside = "backbone." if "backbone" in stated else ""
    expected = {key.removeprefix(inside): tensor for key, tensor in trial.state_dict().items()}
    found = _unwrap_for(file, content, expected, given.get("weights"))
    stored_statistics = pop_statistics(found.weights, keep=expected) or pop_statistics(found.around)
    if found.around:
        raise unknown_weight(file, next(iter(found.around)))
    stated = _check_agreement(file, {}, stated, stored_statistics) | stored_statistics
    description = (trial.description if inside else {"mean": None, "std": None}) | stated  # type: ignore[operator]
    description["num_classes"] = _infer_class_count(expected, found.weights)
    infos = list(found.infos)
    if inside and "mean" not in stated:
        statistics = f"mean {description['mean']} and std {description['std']}"
        infos.append(f"Assumed timm's normalisation for {file}: {statistics}. model.mean and model.std give another.")
    # With statistics, a user's network is layer 1 of a Sequential.
    prefix = inside or ("1." if "mean" in stated else "")
    weights = {prefix + key: tensor for key, tensor in found.weights.items()}
    entries = robustbench.candidates(file, given.get("robustbench"))
    entries = [each for each in entries if each.published.dataset == f"cifar{description['num_classes']}"]
    return Contents(description, weights, _outside_data(entries), infos, _published(entries))


def recorded_classes(file: Path, content: Any, outputs: int) -> dict[str, list[str]]:
    """The `class_names` that a training script has put beside its weights, or timm into the config.json there."""
    records = [content]
    with suppress(OSError, ValueError):
        records.append(json.loads(file.with_name("config.json").read_text(encoding="utf-8")))
    for record, key in product(filter(lambda each: isinstance(each, Mapping), records), _KEYS_OF_CLASS_NAMES):
        names = record.get(key)
        if isinstance(names, Mapping):
            by_number = {
                str(a): b for a, b in (map(reversed, names.items()) if key == "class_to_idx" else names.items())
            }
            names = [by_number.get(str(number)) for number in range(len(names))]
        if isinstance(names, list | tuple) and len(names) == outputs and all(isinstance(each, str) for each in names):
            return {"class_names": list(names)}
    return {}


def _unwrap_for(file: Path, content: Any, expected: Weights, wanted: str | None) -> Unwrapped:
    needed = [key for key in expected if not key.endswith("num_batches_tracked")]

    def complete(keys: Collection[str]) -> list[str]:
        return [prefix for prefix in starts(keys) if all(prefix + key in keys for key in needed)]

    def starts(keys: Collection[str]) -> list[str]:
        return [key.removesuffix(needed[0]) for key in keys if f".{key}".endswith(f".{needed[0]}")]

    if not needed:
        raise RstError(f"The network that was named for {file} has no weights to load.")
    # If no copy is complete, take a partial one, so that the error can name a key that is missing.
    found = unwrap(file, content, complete, wanted) or unwrap(file, content, lambda keys: starts(keys)[:1], wanted)
    if found is None:
        raise RstError(f"{file} holds the weights of another network: none of its keys ends in {needed[0]}.")
    return found


def _infer_class_count(trial: Weights, stored: Weights) -> int:
    """Find the head in a 10-class build of the network, and read that layer's size in the checkpoint."""
    matrices = [key for key, tensor in trial.items() if tensor.ndim > 1 and key in stored and stored[key].ndim]
    heads = [key for key in matrices if len(trial[key]) == _TRIAL_CLASSES] or matrices
    differing = [key for key in heads if len(stored[key]) != len(trial[key])]
    return len(stored[(differing or heads)[-1]]) if heads else _TRIAL_CLASSES


def _check_agreement(
    file: Path, shape: Mapping[str, Any], stated: dict[str, Any], stored_statistics: Mapping[str, Any]
) -> dict[str, Any]:
    if stored_statistics and "mean" in stated:
        raise RstError(f"{file} holds its own normalisation: leave mean and std unset.")
    for key in shape.keys() & stated.keys():
        if stated[key] != shape[key]:
            raise RstError(f"{file} is a {network_label(shape)} with {key}={shape[key]}, not {stated[key]}.")
    return stated


def _assume(file: Path, description: dict[str, Any], recorded: Mapping[str, Any]) -> list[str]:
    """Complete the description of a file that is not RobustBench's, and return a line with what was assumed.

    Where no choice is the usual one, this raises an error that asks for it.
    """
    deepmind, assumed = description.get("lineage") == "deepmind", {}
    remedy = "or name its entry with model.robustbench=NAME"
    if description["architecture"] == "preact_resnet" and not deepmind and "shortcut" not in description:
        if not description["last_norm"]:
            raise RstError(
                f"{file} is a PreActResNet whose shortcuts may read a block's input, as Wong's and Andriushchenko's "
                f"do, or the activated input. Give model.shortcut=input or activated, {remedy}."
            )
        assumed["model.shortcut"] = "shortcuts that read the activated input"
    if description["architecture"] == "resnet":
        assumed["model=custom"] = "no max-pool after the 3×3 stem"
    if "mean" not in description:
        if recorded.get("normalize_input") is True:
            raise RstError(f"{file} says normalize_input but holds no 0.mean and 0.std. Give mean and std.")
        if deepmind and (description["num_classes"], description["channels"]) != (10, 3):
            raise RstError(
                f"{file} is no CIFAR-10 model and does not hold its normalisation. Give mean and std, {remedy}."
            )
        description |= _DEEPMIND_STATISTICS if deepmind else {}
        if recorded.get("normalize_input") is not False:
            assumed["model.mean and model.std"] = "CIFAR-10's normalisation" if deepmind else "no normalisation"
    if assumed and description["architecture"] != "resnet" and "activation" not in description:
        assumed["model.activation"] = "SiLU" if deepmind else "ReLU"
    return [
        f"Assumed what {file} does not say: {', '.join(assumed.values())}. "
        f"If that is wrong, give {', '.join(assumed)}, {remedy}."
    ] * bool(assumed)


def _published(entries: list[ZooEntry]) -> PublishedResult | None:
    return entries[0].published if len(entries) == 1 else None


def _ambiguity_info(entries: list[ZooEntry]) -> list[str]:
    paths = " or ".join(each.published.path for each in entries)
    return [f"For the published accuracies, say which entry this is: model.robustbench={paths}."] * (len(entries) > 1)


def _outside_data(entries: list[ZooEntry]) -> dict[str, Any]:
    uses_more = bool(entries) and all(each.published.extra_data for each in entries)
    return {"outside_data": f"{entries[0].published.name} was trained with extra data"} if uses_more else {}
