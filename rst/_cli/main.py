"""Compose a config from the command line, run a job on it, and turn users' mistakes into plain lines."""

import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rst._cli.arguments import for_hydra
from rst._cli.commands import COMMANDS, CONF_DIR, Command
from rst._cli.help import describe_options, help_text
from rst._cli.sweeps import run_sweep_job
from rst._cli.user_files import CONFIG_DIR_FLAGS, with_tidy_config_dir
from rst.config._schema import Section, flatten, unknown_key
from rst.errors import RstError, missing_extra

Job = Callable[[dict[str, Any]], str | None]
_SWEEP_FLAGS, _HELP_FLAGS = ("-m", "--multirun"), ("-h", "--help")
_MAY_START_A_SWEEP = ("sweep=", "launcher=", "hydra.mode=", *CONFIG_DIR_FLAGS)


def _gpu_count() -> int:
    import torch

    return max(1, torch.cuda.device_count())


OmegaConf.register_new_resolver("gpu_count", _gpu_count, replace=True)


def compose(config_name: str, overrides: Sequence[str] = ()) -> dict[str, Any]:
    """The config that a command would run with these overrides, as plain values."""
    return _plain(_compose(COMMANDS[config_name], overrides))


def run(config_name: str, job: Job, *, schema_for: Callable[[dict[str, Any]], type[Section]] | None = None) -> None:
    """Run `job` once, or with `-m` once a sweep point; what it returns is its line in the sweep's summary.

    The docstring of the job's module opens `--help`. `schema_for` is for a command whose keys depend on the experiment.
    """
    command = COMMANDS[config_name]
    if command.experiments and len(sys.argv) == 1:
        print("Choose an experiment with experiment=NAME:\n" + describe_options(command.experiments))
        return

    def task(config: DictConfig) -> None:
        if HydraConfig.get().mode == RunMode.MULTIRUN:
            run_sweep_job(lambda: job(_plain(config)))
        else:
            # Here too, or Hydra prints a line of its own first.
            with _plain_errors(command):
                job(_plain(config))

    # Makes Hydra raise its errors instead of printing them.
    os.environ["HYDRA_FULL_ERROR"] = "1"
    with _plain_errors(command):
        words = with_tidy_config_dir(sys.argv[1:], CONF_DIR)
        if any(word in _HELP_FLAGS for word in words):
            values = _values_for_help(command, words)
            schema = schema_for(values) if schema_for else command.schema
            print(help_text(command, job.__globals__["__doc__"], schema, values))
            return
        # Hydra refuses overrides on both sides of a flag.
        words.sort(key=lambda word: word not in _SWEEP_FLAGS)
        sweeping = any(word in _SWEEP_FLAGS or word.startswith(_MAY_START_A_SWEEP) for word in words)
        sys.argv[1:] = [for_hydra(word, command, sweeping=sweeping) for word in words]
        hydra.main(str(CONF_DIR), config_name, version_base="1.3")(task)()


def _compose(command: Command, overrides: Sequence[str]) -> DictConfig:
    with hydra.initialize_config_dir(str(CONF_DIR), version_base="1.3"):
        words = [for_hydra(word, command, sweeping=False) for word in overrides]
        config = hydra.compose(command.name, words, return_hydra_config=True)
    # For the ${hydra:…} interpolations.
    HydraConfig.instance().set_config(config)
    return OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])


def _values_for_help(command: Command, words: list[str]) -> Any:
    """With the first value of each key that is swept."""
    folders = [folder for flag, folder in pairwise(words) if flag in CONFIG_DIR_FLAGS]
    overrides = [re.sub(r"^([^=]+=[^,\[\'\"(]*),.*", r"\1", word) for word in words if re.match(r"[^-].*=", word)]
    search = [f"hydra.searchpath=['file://{Path(folder).absolute().as_posix()}']" for folder in folders]
    return OmegaConf.to_container(_compose(command, overrides + search), resolve=True)


@contextmanager
def _plain_errors(command: Command) -> Iterator[None]:
    try:
        yield
    except (RstError, HydraException, OmegaConfBaseException, yaml.YAMLError, OSError) as error:
        sys.exit(f"Error: {_explain(error, command)}")
    except RuntimeError as error:
        # submitit is an extra, so its errors are known by name.
        if type(error).__name__ not in ("FailedJobError", "UncompletedJobError") and '"srun"' not in str(error):
            raise
        sys.exit(f"Error: the launcher failed: {str(error).strip()}")
    except KeyboardInterrupt:
        sys.exit(130)


def _plain(config: DictConfig) -> dict[str, Any]:
    values: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    return values


def _explain(error: Exception, command: Command) -> str:
    text = str(error)
    if isinstance(error, RstError):
        return text
    if isinstance(error, MissingConfigException) and error.missing_cfg_file:
        group, _, name = error.missing_cfg_file.rpartition("/")
        if group == "hydra/launcher":
            return str(missing_extra(f"The {name} launcher", "joblib" if name == "joblib" else "slurm"))
        if error.options:
            return f"There is no {group}={name}. Choose from: {', '.join(error.options)}."
    if isinstance(error, OverrideParseException):
        return f"Cannot read the argument {error.override!r}. Write key=value, and quote odd values: \"key='a b'\"."
    if unknown := re.match(r"Could not override '([^']+)'", text):
        return unknown_key(unknown[1], [*flatten(command.defaults), *command.defaults, *_keys_of_experiments(command)])
    if missing := re.match(r"Missing mandatory value: (\S+)", text):
        return f"{missing[1]} is required: add {missing[1]}=… to the command."
    if text.startswith("Ambiguous value"):
        return f"{text.splitlines()[0]}. Add -m to sweep over the values."
    return " ".join(text.split("Config search path")[0].split())


def _keys_of_experiments(command: Command) -> list[str]:
    """Those of rst.linear are in no shared schema."""
    files = (CONF_DIR / command.name).rglob("*.yaml")
    contents: Any = (OmegaConf.to_container(OmegaConf.load(file)) for file in files)
    return ["experiment", *(key for content in contents for key in flatten(content))]
