"""From what a user types to what Hydra's grammar needs, and back to which keys the user chose."""

import re
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.types import RunMode
from omegaconf import OmegaConf

from rst._cli.commands import Command
from rst.config._schema import flatten

_LEFT_TO_HYDRA = re.compile(r"""['"\[].*|null|(?:choice|range|glob)\(.*\)""", re.S)


def for_hydra(word: str, command: Command, *, sweeping: bool) -> str:
    if word.startswith("experiment="):
        return (command.experiments or "experiment") + word.removeprefix("experiment")
    # Hydra refuses `+key=` for a key that exists, and a release may declare a key that once needed the plus.
    word = re.sub(r"^\+(?=\w+\.[\w.]+=)", "++", word)
    name, _, value = word.partition("=")
    if name.lstrip("+") not in command.text_keys or not value or _LEFT_TO_HYDRA.fullmatch(value):
        return word
    # Unquoted, Hydra would read 2024_01_05 as a number, and refuse `epoch=3.ckpt` or `.\cifar10\`.
    values = value.split(",") if sweeping else [value]
    quoted = (each if each == "null" else QuotedString(each, Quote.single).with_quotes() for each in values)
    return f"{name}={','.join(quoted)}"


def typed_keys() -> list[str]:
    """The keys that this job's command line or the user's own files set, as against the built-in presets."""
    hydra = HydraConfig.get()
    names = [_key_of(word) for word in hydra.overrides.task]
    keys = [f"{name}.name" if name in hydra.runtime.choices else name for name in names]
    for source in hydra.runtime.config_sources:
        for group, choice in hydra.runtime.choices.items():
            file = Path(source.path, group, f"{choice}.yaml")
            if source.provider == "command-line" and file.is_file():
                content: Any = OmegaConf.to_container(OmegaConf.load(file))
                is_overlay = "@package _global_" in file.read_text(encoding="utf-8")
                keys += flatten(content, "" if is_overlay else f"{group}.")
    return keys


def swept_values() -> dict[str, str]:
    """This job's value of each key that its sweep varies."""
    hydra = HydraConfig.get()
    # The job may run on another machine, so the whole sweep is known only from the file that Hydra leaves.
    file = Path(hydra.sweep.dir, "multirun.yaml") if hydra.mode == RunMode.MULTIRUN else None
    if file is None or not file.exists():
        return {}
    whole: Any = OmegaConf.to_container(OmegaConf.load(file).hydra)
    words = [f"{key}={values}" for key, values in (whole["sweeper"].get("params") or {}).items()]
    axes = {_key_of(word): word for word in words + whole["overrides"]["task"]}
    swept = {key for key, word in axes.items() if OverridesParser.create().parse_override(word).is_sweep_override()}
    values = {_key_of(word): word.partition("=")[2].strip("'\"") for word in hydra.overrides.task}
    return {key: value for key, value in values.items() if key in swept}


def _key_of(word: str) -> str:
    return word.partition("=")[0].lstrip("+~")
