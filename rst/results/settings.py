"""Comparing and naming the flat, dotted settings that runs record."""

import json
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from rst.config import TrainConfig
from rst.config._schema import flatten

Settings = Mapping[str, Any]
T = TypeVar("T")

# A run that is older than a key behaved as the key's default does.
_DEFAULTS = flatten(TrainConfig.model_validate({}).model_dump(mode="json", by_alias=True))


def value_of(settings: Settings, key: str) -> Any:
    return settings.get(key, _DEFAULTS.get(key))


def differing(*all_settings: Settings) -> list[str]:
    """The keys on which the settings do not all agree."""
    keys = sorted({key for settings in all_settings for key in settings})
    return [key for key in keys if any(value_of(one, key) != value_of(all_settings[0], key) for one in all_settings)]


def hashable(settings: Settings) -> Hashable:
    """Equal exactly for settings that do not differ."""
    changed = {key: settings[key] for key in differing(settings, {})}
    return frozenset(
        (key, json.dumps(value, sort_keys=True) if isinstance(value, list | dict) else value)
        for key, value in changed.items()
    )


def partition(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    """The items with equal keys, in the order in which they first appear."""
    parts = defaultdict(list)
    for item in items:
        parts[key(item)].append(item)
    return list(parts.values())


def told_apart(named: Sequence[tuple[str, Settings]]) -> list[str]:
    """Each name, followed where several share it by the settings in which those differ."""
    keys = {part[0][0]: _telling([settings for _, settings in part]) for part in partition(named, lambda item: item[0])}
    return [
        f"{name} ({', '.join(f'{key}={shown(value_of(settings, key))}' for key in keys[name])})" if keys[name] else name
        for name, settings in named
    ]


def _telling(all_settings: list[Settings]) -> list[str]:
    """The differing keys, less those that the kind of teacher implies: a pretrained one has no schedule."""
    kinds = partition(all_settings, lambda settings: value_of(settings, "teacher.name"))
    within = {"teacher.name", *(key for kind in kinds for key in differing(*kind))}
    return [key for key in differing(*all_settings) if key in within or not key.startswith("teacher.")]


def shown(value: Any) -> str:
    """A value as it is written on the command line."""
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False).removesuffix(".0")


def model_text(settings: Settings) -> str:
    size = (shown(value_of(settings, f"model.{key}")) for key in ("depth", "width"))
    return str(value_of(settings, "model._target_") or "WRN-{}-{}".format(*size))


def threat_text(settings: Settings) -> str:
    name, epsilon, angle, shift = (
        value_of(settings, f"threat.{key}") for key in ("name", "epsilon", "max_angle", "max_shift")
    )
    if name == "spatial":
        return f"rotations to {shown(angle)}° and shifts to {shown(shift)}"
    levels = round(epsilon * 255, 2)
    radius = f"{levels:g}/255" if name == "linf" and epsilon and levels / 255 == epsilon else shown(epsilon)
    return f"{'ℓ∞' if name == 'linf' else 'ℓ2'} ε = {radius}"


def attack_text(settings: Settings) -> str:
    suite, steps, restarts = (value_of(settings, f"evaluation.{key}") for key in ("suite", "steps", "restarts"))
    if suite == "pgd":
        return f"PGD with {counted(steps, 'step')} and {counted(restarts, 'restart')}"
    return {"grid": "the grid", "apgd": "APGD", "autoattack": "AutoAttack"}.get(suite, str(suite))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
