"""Which setting wins: the defaults, the experiment, the sweep, the budget, and last whatever the user typed.

Hydra applies a group's file before the experiment's even when the user has typed that group, and it has no conditions.
So a config that Hydra has composed is corrected here.
"""

import re
from pathlib import Path
from typing import Any, NamedTuple

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from rst._cli.commands import COMMANDS
from rst.config._schema import flatten

_SECTION_GROUPS = ("data", "pool", "model", "teacher", "threat", "attack", "evaluation")
_NETWORK_KEYS = ("model.architecture", "model.depth", "model.width")
# A value that a recipe chose for its own optimiser or loss does not suit another one that the user chooses.
_BROUGHT_BY = {
    "objective.name": "objective.beta",
    "schedule.optimizer": "schedule.learning_rate",
    "schedule._target_": "schedule.learning_rate",
    "teacher.schedule.optimizer": "teacher.schedule.learning_rate",
    "teacher.schedule._target_": "teacher.schedule.learning_rate",
}


class _File(NamedTuple):
    """A config file that is part of the running job."""

    group: str
    values: dict[str, Any]
    """Under dotted keys, with interpolations as they are written."""
    is_users: bool


def with_typed_last(config: DictConfig) -> DictConfig:
    """Change the running job's config for `rst.train`, so that the budget and then the command line have won."""
    OmegaConf.set_struct(config, False)
    scaling: Any = OmegaConf.to_container(config.pop("scaling"))
    typed, files = _typed_keys(), _files()

    def update(values: dict[str, Any]) -> None:
        for key, value in values.items():
            if key not in typed and value != "???":
                OmegaConf.update(config, key, value, merge=False)

    scaled = _scaled(config, scaling, typed)
    update(scaled)
    for file in files:
        if file.group in _SECTION_GROUPS and file.group in typed:
            update(file.values)

    preset = flatten(COMMANDS["train"].defaults) | _merged(files) | scaled
    for choice, brought in _BROUGHT_BY.items():
        before = preset[_tied_to(preset[choice]) or choice]
        if choice in typed and OmegaConf.select(config, choice) != before:
            update({brought: None})
            typed.add(brought)
    # A budget may have cut a tie, such as that of standard training to the teacher's schedule.
    recipe = _merged([file for file in files if file.group != "budget"])
    update({key: value for key, value in recipe.items() if _tied_to(value) in typed})
    return config


def user_set_keys() -> list[str]:
    """The keys that this job's command line or the user's own files set. A group stands for its key `name`."""
    typed = [f"{key}.name" if key in HydraConfig.get().runtime.choices else key for key in sorted(_typed_keys())]
    return typed + list(_merged([file for file in _files() if file.is_users]))


def key_of(word: str) -> str:
    """The key or group that a word of the command line sets."""
    return word.partition("=")[0].lstrip("+~")


def _scaled(config: DictConfig, scaling: dict[str, Any], typed: set[str]) -> dict[str, Any]:
    """What the budget changes under some condition. It replaces no network or attack that was typed."""
    evaluation, values = config.evaluation, dict[str, Any]()
    # Under evaluation=auto, setting one of PGD's keys is what turns PGD on.
    if evaluation.suite != "auto" or evaluation.steps or evaluation.step_size or evaluation.restarts:
        values |= flatten(scaling.get("where_pgd_evaluates", {}))
    if config.sized_for != "gpu":
        return values
    values |= flatten(scaling.get("gpu_recipes", {}))
    if "model" in typed:
        values = {key: value for key, value in values.items() if key not in _NETWORK_KEYS}
    if "attack" not in typed and config.attack.name == "pgd" and config.threat.name in ("linf", "l2"):
        values |= flatten(scaling.get("in_place_of_pgd", {}))
    return values


def _merged(files: list[_File]) -> dict[str, Any]:
    return {key: value for file in files for key, value in file.values.items()}


def _typed_keys() -> set[str]:
    # attack=auto leaves the choice to the budget.
    return {key_of(word) for word in HydraConfig.get().overrides.task if word != "attack=auto"}


def _tied_to(value: Any) -> str | None:
    """The other key, if `value` is written as ${other.key}."""
    found = re.fullmatch(r"\$\{(\w+(?:\.\w+)+)\}", value) if isinstance(value, str) else None
    return found[1] if found else None


def _files() -> list[_File]:
    """The files of the chosen options, in the order in which Hydra has applied them."""
    choices = HydraConfig.get().runtime.choices
    groups = (*_SECTION_GROUPS, "experiment", "sweep", "budget")
    return [file for group in groups if choices.get(group) for file in _read(group, choices[group])]


def _read(group: str, option: str) -> list[_File]:
    """An option's file, after those of the options that it extends."""
    for source in HydraConfig.get().runtime.config_sources:
        if (file := Path(source.path, group, f"{option}.yaml")).is_file():
            text = file.read_text(encoding="utf-8")
            content: Any = OmegaConf.to_container(OmegaConf.create(text))
            bases = [each for each in content.pop("defaults", ()) if isinstance(each, str) and each != "_self_"]
            values = flatten(content, "" if "@package _global_" in text else f"{group}.")
            own = _File(group, values, is_users="command-line" in source.provider)
            return [*(each for base in bases for each in _read(group, base)), own]
    return []
