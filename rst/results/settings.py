"""Comparing, ordering and printing the flat, dotted settings that runs record."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import cache
from typing import Any, TypeVar

from rst.config._identity import KEYS, WHEN_ABSENT, affects, recorded
from rst.config._keys import IF_TAKEN, declaration

Settings = Mapping[str, Any]
T = TypeVar("T")


def completed(settings: Settings) -> dict[str, Any]:
    """Add the training's keys that later releases brought. After that, a key is absent only if it does not apply."""
    return {**_younger_keys(frozenset(settings)), **settings}


@cache
def _younger_keys(present: frozenset[str]) -> Settings:
    # A recorded key shows that its conditions held. IF_TAKEN is the exception, since it differs from key to key.
    held = {condition for name in present & KEYS.keys() for condition in KEYS[name].conditions} - {IF_TAKEN}
    return {
        name: value
        for name, value in WHEN_ABSENT.items()
        if affects(name) in ("teacher", "student") and held.issuperset(declaration(KEYS, name).conditions)
    }


def differing(*all_settings: Settings) -> list[str]:
    """The keys on which the settings do not all agree."""
    keys = sorted({key for settings in all_settings for key in settings})
    return [key for key in keys if any(recorded(one, key) != recorded(all_settings[0], key) for one in all_settings)]


def hashable(settings: Settings) -> Hashable:
    """A value that is equal for two runs exactly if their settings do not differ."""
    return frozenset((key, shown(value)) for key, value in settings.items() if value != WHEN_ABSENT.get(key))


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def shown(value: Any) -> str:
    """A value as it is written on the command line."""
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, sort_keys=True).removesuffix(".0")


def in_order(value: Any) -> tuple[Any, ...]:
    """A sort key for any value: unset, then numbers by size, then text with WRN-28-4 before WRN-28-10."""
    if value is None:
        return (0,)
    if is_number(value):
        return (1, value)
    pieces = re.split(r"(\d+(?:\.\d+)?)", shown(value))
    return (2, *(float(piece) if at % 2 else piece for at, piece in enumerate(pieces)))


def partition(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    """The items with equal keys, in the order in which they first appear."""
    parts = defaultdict(list)
    for item in items:
        parts[key(item)].append(item)
    return list(parts.values())


def spread_out(items: list[T], most: int) -> list[T]:
    """At most `most` evenly spaced items. The last is always among them, and so is the first if there is room."""
    if len(items) <= most or most < 2:
        return items[-most:]
    return [items[round(at * (len(items) - 1) / (most - 1))] for at in range(most)]
