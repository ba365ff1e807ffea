"""The digests under which work is stored. They do not change when a release changes a default."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rst._runtime.storage import digest_of
from rst.config._keys import Affects, Key, declaration, declared_keys
from rst.config._platform import Trainer
from rst.config._train import TrainConfig

WHEN_ABSENT: dict[str, Any] = json.loads(Path(__file__).with_name("when_absent.json").read_text(encoding="utf-8"))
"""For each key, its value when a stored record lacks it. Digests leave out the keys that have this value.

An entry never changes. A new key gets the value that describes the runs which were made before it existed.
"""

STAGE_VERSIONS = {"version.teacher": 1, "version.labels": 1, "version.student": 1, "version.evaluation": 3}
"""A release that corrects a stage's results raises its number. That stage and those after it are then done again."""

_OTHER_KEYS: dict[str, Affects] = {
    "version.teacher": "teacher",
    "version.evaluation": "evaluation",
    "evaluation.left_out": "evaluation",
    **{f"trainer.{name}": "nothing" for name in Trainer.EXTRAS_THAT_AFFECT_NOTHING},
}
KEYS = {each.name: each for each in declared_keys(TrainConfig)}
KEYS |= {name: Key(name, "", affects, ()) for name, affects in _OTHER_KEYS.items()}


def affects(key: str) -> Affects:
    """The first stage whose result the key can change."""
    return declaration(KEYS, key).affects


def recorded(settings: Mapping[str, Any], key: str) -> Any:
    """The key's value in a stored record, which may be older than the key."""
    return settings.get(key, WHEN_ABSENT.get(key))


def digest_of_settings(settings: Mapping[str, Any]) -> str:
    """Sixteen hex digits for flat settings. A key that a later release adds does not change them."""
    return digest_of({key: value for key, value in settings.items() if value != WHEN_ABSENT.get(key, ...)})


@dataclass(frozen=True)
class Identity:
    """The settings that apply to a run, with files and images represented by their digests."""

    settings: dict[str, Any]
    """Flat, with dotted keys."""

    @property
    def digest(self) -> str:
        return digest_of_settings(self.settings)

    @property
    def group(self) -> str:
        """Shared by the runs that differ in the seed alone."""
        return digest_of_settings({key: value for key, value in self.settings.items() if key != "seed"})

    @property
    def student(self) -> str:
        """Shared by the runs that differ in their evaluation alone."""
        return digest_of_settings({key: value for key, value in self.settings.items() if affects(key) != "evaluation"})
