"""A run's identity: the settings that affect its result, and nothing else."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rst._runtime.storage import digest_of, file_digest
from rst.config import TrainConfig, Trainer
from rst.config._keys import Affects, Facts, Key, declaration, declared_keys
from rst.config._schema import flat_values
from rst.errors import RstError
from rst.evaluation.suite import suite_options
from rst.pipeline.folder import MODEL_FILE
from rst.pipeline.inputs import Inputs, data_digest
from rst.pipeline.networks import model_options, weight_files
from rst.pipeline.objectives import attack_options, objective_options

_KEYS = {each.name: each for each in declared_keys(TrainConfig)} | {
    f"trainer.{name}": Key(f"trainer.{name}", "", "nothing", ()) for name in Trainer.EXTRAS_THAT_AFFECT_NOTHING
}
_DEFAULTS = flat_values(TrainConfig())


@dataclass(frozen=True)
class Identity:
    settings: dict[str, Any]
    """Flat, with dotted keys."""

    @property
    def digest(self) -> str:
        return digest_of(self.changed())

    @property
    def group(self) -> str:
        """Shared by the runs that differ in the seed alone."""
        return digest_of({key: value for key, value in self.changed().items() if key != "seed"})

    @property
    def student(self) -> str:
        """Shared by the runs that differ in their evaluation alone."""
        return digest_of(self.changed("teacher", "student"))

    @property
    def precision(self) -> str:
        return self.settings["trainer.precision"]

    def with_precision(self, precision: str) -> "Identity":
        return Identity(self.settings | {"trainer.precision": precision})

    def changed(self, *stages: Affects) -> dict[str, Any]:
        """The settings that are not at their defaults; with `stages`, those whose first effect is on one of them.

        Digests take only these, so that a key which a later release adds at its default changes none.
        """
        changed = {key: value for key, value in self.settings.items() if _is_changed(key, value)}
        return {key: value for key, value in changed.items() if not stages or declaration(_KEYS, key).affects in stages}


def identify(config: TrainConfig, inputs: Inputs, precision: str, cache: Path) -> Identity:
    settings = flat_values(config) | {
        "data.digest": data_digest(inputs.dataset),
        "pool.labels": inputs.label_source,
        "evaluation.suite": config.evaluation.suite_for(config.threat),
        "trainer.precision": precision,
        "trainer.processes": config.trainer.processes,
    }
    if inputs.pool_digest:
        settings["pool.digest"] = inputs.pool_digest
    files = weight_files(config.model)
    if config.teacher.checkpoint and inputs.label_source == "teacher":
        files["teacher.checkpoint"] = config.teacher.checkpoint
    settings |= {key: checkpoint_digest(path, cache, key) for key, path in files.items()}
    facts, keys = _facts(config, inputs), {name: declaration(_KEYS, name) for name in settings}
    applying = (name for name, key in keys.items() if key.affects != "nothing" and not key.why_idle(facts))
    return Identity({name: settings[name] for name in applying})


def idle_settings(config: TrainConfig, inputs: Inputs, typed: Iterable[str]) -> list[str]:
    """A sentence for each reason why some of the keys that the user `typed` have no effect on this run."""
    facts, values, by_reason = _facts(config, inputs), flat_values(config), defaultdict(list)
    for key in dict.fromkeys(typed):
        # `experiment=standard` has no teacher, but trains by the teacher's schedule.
        students = key.replace("teacher.schedule.", "schedule.")
        if config.baseline and students != key and values.get(students) == values.get(key):
            continue
        if key in values and _is_changed(key, values[key]) and (reason := declaration(_KEYS, key).why_idle(facts)):
            by_reason[reason].append(key)
    return [
        f"{', '.join(keys)} {'has' if len(keys) == 1 else 'have'} no effect, since {reason}."
        for reason, keys in by_reason.items()
    ]


def checkpoint_digest(checkpoint: Path, cache: Path, key: str = "teacher.checkpoint") -> str:
    file = checkpoint / MODEL_FILE if checkpoint.is_dir() else checkpoint
    if not file.is_file():
        raise RstError(f"{key}={checkpoint} is neither a file nor a finished run.")
    return file_digest(file, cache)


def _is_changed(key: str, value: Any) -> bool:
    return key not in _DEFAULTS or value != _DEFAULTS[key]


def _facts(config: TrainConfig, inputs: Inputs) -> Facts:
    options = {
        "model": model_options(config.model),
        "objective": objective_options(config),
        "attack": attack_options(config),
        "evaluation": suite_options(config.evaluation, config.threat),
    }
    return Facts(config, config.attacks_in_training, inputs.label_source == "teacher", options)
