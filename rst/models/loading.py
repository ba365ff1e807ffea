"""From a checkpoint, ours or another code base's, to a network that takes images in [0, 1]."""

import math
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from rst._fast.folding import Activation
from rst._runtime.networks import set_training
from rst._runtime.storage import check_format
from rst.config._schema import validate
from rst.data.learnt import LearntImages
from rst.errors import RstError
from rst.models.architectures import ARCHITECTURES, build_network, completed
from rst.models.checking import trial_logits
from rst.models.description import Description
from rst.models.feeding import Feeding
from rst.models.files import find_checkpoint, read_checkpoint
from rst.models.importing import Contents, import_known, import_named, network_keys, recorded_classes
from rst.models.layouts import read_shape
from rst.models.pretrained import without_source
from rst.models.resnet import Shortcut
from rst.models.robustbench import PublishedResult
from rst.models.saving import FORMAT
from rst.models.unwrapping import Weights, choose_copy, unknown_weight

_CHOICES = {"activation": ("relu", "silu"), "shortcut": ("activated", "input")}


class Checkpoint(NamedTuple):
    model: nn.Module
    file: Path
    description: Description
    extra: dict[str, Any]
    """What is known besides the weights, such as class names."""
    notices: list[str]
    """What was assumed or chosen on the user's behalf."""
    is_ours: bool
    published: PublishedResult | None
    from_robustbench: dict[str, Any]
    """What the description has from RobustBench's table alone."""
    learnt: LearntImages | None
    """The images that it has learnt from. None for a file that does not say."""
    trial_logits: list[float] | None
    """What the user's network gave for two fixed images when it was saved."""

    @classmethod
    def of_network(cls, network: nn.Module) -> "Checkpoint":
        """For a network in memory. One from `load_model` brings what its file records."""
        description, extra = (vars(network).get(name, {}) for name in ("description", "feeding"))
        return cls(network, Path(type(network).__name__), description, extra, [], True, None, {}, None, None)

    @property
    def feeding(self) -> Feeding:
        """The part of `extra` that says how the model is fed."""
        try:
            return validate(Feeding, self.extra)
        except RstError as error:
            raise RstError(f"{self.file} records {error} Save it again with rst.save_model.") from error

    def require_unedited(self) -> None:
        """Refuse a user's network whose code computes something else today than when its weights were saved."""
        if self.trial_logits is None or (shape := self.feeding.image_shape) is None:
            return
        then, now = torch.tensor(self.trial_logits), trial_logits(self.model, shape)
        # The tolerance is for another device's rounding.
        if now.shape != then.shape or (now - then).abs().max() > 0.02 * then.abs().max():
            raise RstError(
                f"{self.description['target']} has changed since {self.file} was trained: it gives other logits with "
                "the same weights. Bring back its old code, or train it again."
            )


def load_model(
    path: str | os.PathLike[str],
    *,
    activation: Activation | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    trust: bool = False,
    robustbench: str | None = None,
    shortcut: Shortcut | None = None,
    weights: str | None = None,
) -> nn.Module:
    """Load the network in a run's folder, or in a checkpoint of ours or of another code base.

    Another code base's file may leave out the activation or the normalisation. What is assumed in their place is
    printed, and the keywords can correct it.

    Args:
        path: A run's folder, or a file from `save_model`, `torch.save` or safetensors.
        activation: "relu" or "silu".
        mean: Subtracted from the input, one number for each channel.
        std: Divides the input, likewise. Give both or neither.
        trust: Let the file name the code that builds its network. Loading then runs that code.
        robustbench: The file's entry in RobustBench, such as "Linf/Wong2020Fast", which settles the other keywords.
        shortcut: Whether a PreActResNet's shortcuts read a block's "input" or the "activated" input.
        weights: Which of several sets of weights in the file to take, such as "state_dict_ema".

    Returns:
        A network on the CPU and in eval mode, which maps images (N, C, H, W) in [0, 1] to logits (N, classes). Its
        attribute `description` says how it was built, and `learnt_images` which images it must not be scored on.

    Example:
        >>> import rst
        >>> from rst.models import WideResNet
        >>> rst.save_model(WideResNet(10, 1), "model.safetensors")
        >>> rst.load_model("model.safetensors").description["depth"]
        10
    """
    given = {"activation": activation, "mean": mean, "std": std, "shortcut": shortcut}
    checkpoint = load_checkpoint(path, trust=trust, robustbench=robustbench, weights=weights, own_code=None, **given)
    checkpoint.require_unedited()
    for info in checkpoint.notices:
        print(info.replace(" model.", " "), file=sys.stderr)
    vars(checkpoint.model)["feeding"] = checkpoint.feeding.as_extra()
    return checkpoint.model


def load_checkpoint(
    path: str | os.PathLike[str], *, trust: bool = False, own_code: Mapping[str, Any] | None = None, **given: Any
) -> Checkpoint:
    """`given` has `load_model`'s keywords, and entries of a description, such as the `target` of the user's network.

    `own_code` is a `target` with its `arguments` that the user has named elsewhere, so a file may name it too.
    """
    given = {key: value for key, value in given.items() if value is not None}
    if ("mean" in given) != ("std" in given):
        raise RstError("Give both mean and std, or neither.")
    if "target" in given:
        given = {"arguments": {}} | given | {"architecture": "custom"}
    file = find_checkpoint(path)
    content = read_checkpoint(file)
    is_ours = isinstance(content, Mapping) and "rst" in content
    try:
        if is_ours:
            found = _read_ours(file, content, given)
            if not trust:
                _refuse_outside_code(file, found.description, given if "target" in given else own_code or {})
        elif "target" in given or "backbone" in given:
            found = import_named(file, content, given)
        else:
            found = import_known(file, content, given)
        _check_values(file, found.description)
        with torch.random.fork_rng(devices=[]):
            model: Any = build_network(found.description)
    except (KeyError, TypeError) as error:
        if is_ours:
            raise RstError(f"{file} has a damaged description ({type(error).__name__}: {error}).") from error
        raise RstError(f"The settings given for {file} do not fit its network: {error}.") from error
    _load_weights(file, model, found.weights, found.spare_keys)
    if "target" in found.description:
        model.description = found.description
    set_training(model, False)
    learnt = LearntImages.from_arrays(content["learnt"]) if is_ours and content.get("learnt") else None
    vars(model)["learnt_images"] = learnt
    extra = found.extra if is_ours else found.extra | recorded_classes(file, content, found.description["num_classes"])
    origin = (is_ours, found.published, found.from_robustbench)
    logits = content["rst"].get("trial_logits") if is_ours else None
    return Checkpoint(model, file, model.description, extra, found.infos, *origin, learnt, logits)


def _read_ours(file: Path, content: Mapping[str, Any], given: Mapping[str, Any]) -> Contents:
    header = content["rst"] if isinstance(content["rst"], Mapping) else {}
    check_format(file, header.get("format"), FORMAT)
    description, stored, extra = header.get("model"), content.get("state_dict"), header.get("extra", {})
    if not (isinstance(description, dict) and isinstance(stored, dict) and isinstance(extra, dict)):
        raise RstError(f"{file} lacks its description or its weights.")
    if description["architecture"] not in ARCHITECTURES:
        raise RstError(f"{file} has the unknown architecture {description['architecture']!r}: upgrade rst.")
    description = completed(description)
    if description["architecture"] == "timm":
        description["arguments"] = without_source(description["arguments"])
    if "target" in given and "target" in description:
        # The user's code may have moved since the file was written.
        description = description | {key: given[key] for key in ("target", "arguments") if given[key]}
    stated = {key: value for key, value in network_keys(given).items() if value != {}}
    if others := [key for key, value in stated.items() if description.get(key) != value]:
        raise RstError(f"{file} describes its own network: leave {' and '.join(others)} unset.")
    names = ["averaged", "network"] if any(key.startswith("averaged.") for key in stored) else ["network"]
    name, infos = choose_copy(file, names, given.get("weights"), default=names[0])
    weights = {key.removeprefix(f"{name}."): value for key, value in stored.items() if key.startswith(f"{name}.")}
    if "depth" in description:
        # Before building, so that a wrong description cannot ask for all of the memory.
        for key, size in read_shape(file, weights).items():
            if description.get(key, size) != size:
                raise RstError(f"{file} says {key}={description[key]}, but its weights have {size}.")
    return Contents(description, weights, extra, infos)


def _refuse_outside_code(file: Path, description: Mapping[str, Any], own_code: Mapping[str, Any]) -> None:
    outside = ARCHITECTURES[description["architecture"]].outside(description)
    if outside and own_code.get("target", "") == description.get("target"):
        # A number can only size the user's network. Text could make it open a file or import a module.
        arguments = description["arguments"]
        if arguments == own_code.get("arguments") or all(isinstance(each, int | float) for each in arguments.values()):
            return
        outside += f" with {arguments}"
    if outside:
        raise RstError(f"{file} builds its network by {outside}. If you trust the file, add trust=True.")


def _check_values(file: Path, description: Mapping[str, Any]) -> None:
    for key, choices in _CHOICES.items():
        if description.get(key) not in (None, *choices):
            raise RstError(f"{key}={description[key]} for {file}: use {' or '.join(choices)}.")
    # timm's networks take grey images as colour ones.
    channels = None if "backbone" in description else description.get("channels")
    for key, least in (("mean", -math.inf), ("std", 0)):
        values = description.get(key)
        if values is None:
            continue
        if len(values) not in (1, channels or len(values)) or not all(least < value < math.inf for value in values):
            kind = "positive" if key == "std" else "finite"
            each = f"each of {channels} channel(s)" if channels else "each channel"
            raise RstError(f"{key}={values} for {file}: expected a {kind} number for {each}.")


def _load_weights(file: Path, model: nn.Module, weights: Weights, spare_keys: bool) -> None:
    expected = model.state_dict()
    # Files from before torch 0.4.1 have no batch counters, and eval mode needs none.
    missing = [key for key in expected if key not in weights and not key.endswith("num_batches_tracked")]
    if missing:
        raise RstError(f"{file} lacks {len(missing)} of the network's weights, such as {missing[0]}.")
    for key, tensor in weights.items():
        if key not in expected and not spare_keys:
            raise unknown_weight(file, key)
        has_shape = key in expected and isinstance(tensor, Tensor) and not nn.parameter.is_lazy(expected[key])
        if has_shape and tensor.shape != expected[key].shape:
            raise RstError(f"{file} has {key} of shape {tuple(tensor.shape)}, not {tuple(expected[key].shape)}.")
    model.load_state_dict({key: weights.get(key, value) for key, value in expected.items()})
