"""Finding one network's weights in whatever a training script saved around them."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from rst.errors import RstError

Weights = dict[str, Tensor]

# In order of preference. RobustBench takes `last` where a file also has `best`.
_USUAL_NAMES = ("model_state_dict", "state_dict", "model", "net", "network", "last")
_AVERAGED = re.compile(r"ema|averag|avg|swa", re.IGNORECASE)
_STATISTICS = (("mean", "std"), ("mu", "sigma"))


class Unwrapped(NamedTuple):
    weights: Weights
    """Under the network's own keys."""
    around: Weights
    """Tensors of the same state dict that belong to a wrapper, such as its normalisation."""
    notices: list[str]


def unwrap(
    file: Path, content: Any, prefixes_in: Callable[[Collection[str]], list[str]], wanted: str | None
) -> Unwrapped | None:
    """None if no state dict in the file has the network. `prefixes_in` says where in one it starts, such as `module.`.

    A file may hold several copies, in several state dicts or in one. `wanted` names one of them.
    """
    state_dicts = dict(_state_dicts(content))
    if not state_dicts:
        raise RstError(f"{file} holds no weights: expected a state dict, bare or under a key such as state_dict.")
    prefixes = {name: found for name, stored in state_dicts.items() if (found := prefixes_in(stored))}
    copies = {}
    for name, found in prefixes.items():
        for prefix in found:
            # A copy goes by what tells it from the others: its state dict's name, its prefix, or both.
            parts = (name if len(prefixes) > 1 or len(found) == 1 else "", prefix if len(found) > 1 else "")
            copies[".".join(parts).strip(".") or "bare"] = (name, prefix)
    if not copies:
        return None
    chosen, notices = choose_copy(file, list(copies), wanted)
    name, prefix = copies[chosen]
    weights, around = {}, {}
    for key, tensor in state_dicts[name].items():
        owner = max((each for each in prefixes[name] if key.startswith(each)), key=len, default=None)
        if key.rpartition(".")[2] == "n_averaged":  # the counter of torch's AveragedModel
            continue
        if owner == prefix:
            weights[key.removeprefix(prefix)] = tensor
        elif owner is None:
            around[key] = tensor
    return Unwrapped(weights, around, notices)


def choose_copy(file: Path, names: list[str], wanted: str | None, default: str | None = None) -> tuple[str, list[str]]:
    """The copy to take, and a notice if there was a choice."""
    listed = ", ".join(names)
    if wanted is not None:
        if wanted not in names:
            raise RstError(f"{file} has no weights named {wanted}, only {listed}.")
        return wanted, []
    if len(names) == 1:
        return names[0], []
    live = [name for name in names if not _AVERAGED.search(name)]
    chosen = default or next((name for name in _USUAL_NAMES if name in names), live[0] if len(live) == 1 else None)
    if chosen is None:
        raise RstError(f"{file} holds several sets of weights ({listed}). Choose one with model.weights=NAME.")
    other = next(name for name in names if name != chosen)
    return chosen, [f"{file} holds the weights {listed}. {chosen} was taken; model.weights={other} takes that one."]


def pop_statistics(stored: Weights, keep: Collection[str] = ()) -> dict[str, list[float]]:
    """Takes out a normalising layer's buffers, such as `mu` and `sigma` or `0.mean` and `0.std`, unless in `keep`."""
    for key in stored:
        layer, dot, name = key.rpartition(".")
        for first, second in _STATISTICS:
            if name == first and key not in keep and (partner := f"{layer}{dot}{second}") in stored:
                return {"mean": stored.pop(key).flatten().tolist(), "std": stored.pop(partner).flatten().tolist()}
    return {}


def unknown_weight(file: Path, key: str) -> RstError:
    return RstError(f"{file} has the unknown key {key!r}; ignoring it could change what the network computes.")


def _state_dicts(content: Any, name: str = "", levels: int = 2) -> Iterator[tuple[str, Weights]]:
    if not isinstance(content, Mapping):
        return
    if tensors := {key: value for key, value in content.items() if isinstance(key, str) and isinstance(value, Tensor)}:
        yield name, tensors
    for key, value in content.items():
        if levels and isinstance(key, str):
            yield from _state_dicts(value, f"{name}.{key}".lstrip("."), levels - 1)
