"""A run's identity: the settings that affect its result, and nothing else."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rst._runtime.storage import digest_of, file_digest
from rst.config import TrainConfig, Trainer
from rst.config._keys import Affects, Facts, Key, declaration, declared_keys
from rst.config._schema import flat_values
from rst.errors import RstError
from rst.evaluation.settings import suite_options
from rst.pipeline.folder import MODEL_FILE
from rst.pipeline.inputs import Inputs
from rst.pipeline.networks import model_options
from rst.pipeline.objectives import attack_options, objective_options

KEYS = {each.name: each for each in declared_keys(TrainConfig)} | {
    f"trainer.{name}": Key(f"trainer.{name}", "", "nothing", ()) for name in Trainer.EXTRAS_THAT_AFFECT_NOTHING
}
_DEFAULTS = flat_values(TrainConfig())


@dataclass(frozen=True)
class Identity:
    settings: dict[str, Any]
    """Flat, with dotted keys."""

    @property
    def digest(self) -> str:
        return digest_of(without_defaults(self.settings))

    @property
    def group(self) -> str:
        """Shared by the runs that differ in the seed alone."""
        return digest_of(without_defaults({key: value for key, value in self.settings.items() if key != "seed"}))

    def changed(self, *stages: Affects) -> dict[str, Any]:
        """The settings that are not at their defaults, and whose first effect is on one of `stages`."""
        changed = without_defaults(self.settings)
        return {key: value for key, value in changed.items() if declaration(KEYS, key).affects in stages}


def facts_of(config: TrainConfig, inputs: Inputs) -> Facts:
    options = {
        "model": model_options(config.model),
        "objective": objective_options(config),
        "attack": attack_options(config),
        "evaluation": suite_options(config.evaluation, config.threat),
    }
    return Facts(config, config.attacks_in_training, inputs.label_source == "teacher", options)


def identify(config: TrainConfig, inputs: Inputs, precision: str, cache: Path) -> Identity:
    settings = flat_values(config) | {
        "data.digest": digest_of([inputs.dataset.train.digest, inputs.dataset.test.digest]),
        "pool.labels": inputs.label_source,
        "evaluation.suite": config.evaluation.suite_for(config.threat),
        "trainer.precision": precision,
        "trainer.processes": config.trainer.processes,
    }
    if inputs.pool_digest:
        settings["pool.digest"] = inputs.pool_digest
    if config.teacher.checkpoint and inputs.label_source == "teacher":
        settings["teacher.checkpoint"] = checkpoint_digest(config.teacher.checkpoint, cache)
    facts, keys = facts_of(config, inputs), {name: declaration(KEYS, name) for name in settings}
    applying = (name for name, key in keys.items() if key.affects != "nothing" and not key.why_idle(facts))
    return Identity({name: settings[name] for name in applying})


def without_defaults(settings: dict[str, Any]) -> dict[str, Any]:
    """So that a key which a later release adds at its default changes no digest."""
    return {key: value for key, value in settings.items() if key not in _DEFAULTS or value != _DEFAULTS[key]}


def checkpoint_digest(checkpoint: Path, cache: Path) -> str:
    file = checkpoint / MODEL_FILE if checkpoint.is_dir() else checkpoint
    if not file.is_file():
        raise RstError(f"teacher.checkpoint={checkpoint} is neither a file nor a finished run.")
    return file_digest(file, cache)


def folder_name(config: TrainConfig, identity: Identity) -> str:
    """Such as rst_trades-laptop-cifar10-f40-linf4-seed0-1a2b3c4d, with ℓ∞ radii in 255ths."""
    threat = config.threat
    radius = (
        ""
        if threat.epsilon is None
        else f"{threat.epsilon * 255:.3g}"
        if threat.name == "linf"
        else f"_{threat.epsilon:g}"
    )
    words = [config.experiment, config.budget, config.data.name, f"f{config.data.subsample:g}", threat.name + radius]
    return re.sub(r"[^\w.\-]", "_", "-".join([*words, f"seed{config.seed}", identity.digest[:8]]))
