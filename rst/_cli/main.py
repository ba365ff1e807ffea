"""Compose a config from the command line, run a job on it, and turn users' mistakes into plain lines."""

import logging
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
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.singleton import Singleton
from hydra.core.utils import JobRuntime
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.version import VersionBase
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rst._cli import sweeps
from rst._cli.arguments import for_hydra
from rst._cli.commands import COMMANDS, CONF_DIR, Command
from rst._cli.help import describe_options, help_text
from rst._cli.layering import user_set_keys, with_typed_last
from rst._cli.resolvers import register_resolvers
from rst._cli.sweeps import JobResult, PlannedJob
from rst._cli.user_files import CONFIG_DIR_FLAGS, with_tidy_config_dir
from rst._runtime.console import use_utf8_output
from rst._runtime.sweep_log import varied_overrides
from rst.config._schema import Section, flatten, unknown_key
from rst.errors import RstError, missing_extra

Job = Callable[[dict[str, Any]], JobResult | str | None]
_SWEEP_FLAGS, _HELP_FLAGS = ("-m", "--multirun"), ("-h", "--help")
_SHOW_FLAGS = ("--cfg", "-c", "--info", "-i")
_MAY_START_A_SWEEP = ("sweep=", "launcher=", "hydra.mode=", *CONFIG_DIR_FLAGS)

register_resolvers()


def compose(config_name: str, overrides: Sequence[str] = ()) -> dict[str, Any]:
    """Work out the config that a command would run with, and run nothing.

    Args:
        config_name: The command, such as `train`.
        overrides: The words of its command line, such as `["experiment=trades", "seed=1"]`.

    Returns:
        The config as nested plain values, not yet checked against its schema.
    """
    with _own_hydra():
        return _plain(_compose(COMMANDS[config_name], overrides))


def compose_call(config_name: str, words: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    """For a call from Python: a command's config, and the keys that the words set. Any mistake is an `RstError`."""
    command, words = COMMANDS[config_name], with_tidy_config_dir(list(words), CONF_DIR)
    folders = [word for flag, folder in pairwise(words) if flag in CONFIG_DIR_FLAGS for word in (flag, folder)]
    overrides = [word for word in words if word not in folders]
    if any(word in _SWEEP_FLAGS or word.startswith(("sweep=", "launcher=")) for word in overrides):
        raise RstError("A call makes one run. For a sweep, use a loop or python -m rst.train -m.")
    try:
        with _own_hydra():
            return _plain(_compose(command, overrides + _search_path(words))), user_set_keys()
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        raise RstError(_explain(error, command)) from None


@contextmanager
def _own_hydra() -> Iterator[None]:
    """Hydra keeps its state in singletons, and the caller may be a Hydra application itself."""
    kinds, instances = (GlobalHydra, HydraConfig, JobRuntime, VersionBase), Singleton._instances
    callers: dict[type, Singleton] = {kind: instances.pop(kind) for kind in kinds if kind in instances}
    try:
        yield
    finally:
        for kind in kinds:
            instances.pop(kind, None)
        instances.update(callers)


def run(
    config_name: str,
    job: Job,
    *,
    schema_for: Callable[[dict[str, Any]], type[Section]] | None = None,
    dry_run: Callable[[list[PlannedJob]], None] | None = None,
) -> None:
    """Run a command with the arguments in `sys.argv`: once, or with `-m` once for each job of a sweep.

    Args:
        config_name: The command, such as `train`.
        job: Gets the config as nested plain values, and returns its line for a sweep's summary. The docstring of its
            module opens `--help`.
        schema_for: Gives the schema for a config, if the command's keys depend on the experiment.
        dry_run: If the config has `dry_run: true`, this is called once with all the jobs, and none of them runs.
    """
    use_utf8_output()
    command = COMMANDS[config_name]
    if command.experiments and len(sys.argv) == 1:
        print("Choose an experiment with experiment=NAME:\n" + describe_options(command.experiments))
        return

    def task(config: DictConfig) -> float | None:
        if dry_run and config.get("dry_run"):
            with _plain_errors(command):
                dry_run([PlannedJob([], _plain(config), sweeps.in_sweep())])
            return None
        if sweeps.in_sweep():
            return sweeps.run_job(config, lambda: job(_plain(config)))
        # Errors are caught here too, or Hydra would print a line of its own first.
        with _plain_errors(command):
            return sweeps.sweeper_value(job(_plain(config)))

    def call_hydra(arguments: list[str]) -> None:
        sys.argv[1:] = arguments
        hydra.main(str(CONF_DIR), config_name, version_base="1.3")(task)()

    launcher = sweeps.SweepLauncher()

    def start_sweep(sweep: DictConfig) -> bool:
        if dry_run and sweep.get("dry_run"):
            # Hydra has set the root logger to print its own progress, which would print every library's too.
            logging.getLogger().setLevel(logging.WARNING)
            dry_run(_planned_jobs(sweep))
            return False
        launcher.start(sweep)
        return True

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
        words = [for_hydra(word, command, sweeping=sweeping) for word in words]
        if any(word.partition("=")[0] in _SHOW_FLAGS for word in words):
            _show(command, words, call_hydra)
            return
        with launcher.summarising(), sweeps.before_launch(start_sweep):
            call_hydra(words)


def _listed_jobs(sweep: DictConfig, wanted_by: str) -> list[list[str]]:
    jobs = sweeps.jobs_of(sweep)
    if jobs is None:
        raise RstError(
            f"{wanted_by} needs the sweep's jobs, but this sweeper chooses them as it goes. Try one of them."
        )
    return jobs


def _planned_jobs(sweep: DictConfig) -> list[PlannedJob]:
    jobs, planned = _listed_jobs(sweep, "dry_run=true"), []
    for overrides, varied in zip(jobs, varied_overrides(jobs), strict=True):
        config = GlobalHydra.instance().config_loader().load_sweep_config(sweep, overrides)
        planned.append(PlannedJob(varied, _plain(_without_hydra(config)), in_sweep=True))
    return planned


def _show(command: Command, words: list[str], call_hydra: Callable[[list[str]], None]) -> None:
    """Answer `--cfg` or `--info`. For a sweep, which Hydra refuses to show, the answer is about its first job."""
    folders = [word for flag, folder in pairwise(words) if flag in CONFIG_DIR_FLAGS for word in (flag, folder)]
    overrides = [word for word in words if re.match(r"~|[^-].*=", word) and word not in folders]
    flags, job = [word for word in words if word not in (*overrides, *_SWEEP_FLAGS)], list(overrides)

    def take_first(sweep: DictConfig) -> bool:
        jobs = _listed_jobs(sweep, "--cfg or --info")
        print(f"# The first of the sweep's {len(jobs)} jobs: {' '.join(varied_overrides(jobs)[0] or jobs[0])}")
        job[:] = [*jobs[0], *(word for word in sweep.hydra.overrides.hydra if word in overrides)]
        return False

    if words[0] in _SWEEP_FLAGS:
        with sweeps.before_launch(take_first):
            call_hydra([*folders, "-m", *overrides])
    if not {"job", "--cfg=job"} & set(flags):
        call_hydra([*job, *flags])
        return
    # Hydra would print the config as it was before the layering.
    config = _compose(command, job + _search_path(words))
    package = next((name for flag, name in pairwise(flags) if flag in ("--package", "-p")), "")
    print(OmegaConf.to_yaml(OmegaConf.select(config, package), resolve="--resolve" in flags), end="")


def _compose(command: Command, overrides: Sequence[str]) -> DictConfig:
    with hydra.initialize_config_dir(str(CONF_DIR), version_base="1.3"):
        words = [for_hydra(word, command, sweeping=False) for word in overrides]
        return _layered(_without_hydra(hydra.compose(command.name, words, return_hydra_config=True)))


def _without_hydra(config: DictConfig) -> DictConfig:
    # The ${hydra:…} interpolations read Hydra's part of the config from here.
    HydraConfig.instance().set_config(config)
    return OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])


def _values_for_help(command: Command, words: list[str]) -> Any:
    """The config that `--help` shows: that of the command line, with the first value of each key that is swept."""
    overrides = [re.sub(r"^([^=]+=[^,\[\'\"(]*),.*", r"\1", word) for word in words if re.match(r"[^-].*=", word)]
    return OmegaConf.to_container(_compose(command, overrides + _search_path(words)), resolve=True)


def _search_path(words: list[str]) -> list[str]:
    """`--config-dir` as an override, which is the form that Hydra's `compose` takes."""
    folders = [folder for flag, folder in pairwise(words) if flag in CONFIG_DIR_FLAGS]
    return [f"hydra.searchpath=['file://{Path(folder).absolute().as_posix()}']" for folder in folders]


@contextmanager
def _plain_errors(command: Command) -> Iterator[None]:
    try:
        yield
    except (RstError, HydraException, OmegaConfBaseException, yaml.YAMLError, OSError) as error:
        sys.exit(f"Error: {_explain(error, command)}")
    except RuntimeError as error:
        # submitit is an extra and may be absent, so its errors are recognised by name.
        if type(error).__name__ not in ("FailedJobError", "UncompletedJobError") and '"srun"' not in str(error):
            raise
        sys.exit(f"Error: the launcher failed: {str(error).strip()}")
    except MemoryError:
        sys.exit("Error: this machine ran out of memory.")
    except KeyboardInterrupt:
        sys.exit(130)


def _plain(config: DictConfig) -> dict[str, Any]:
    values: Any = OmegaConf.to_container(_layered(config), resolve=True, throw_on_missing=True)
    return values


def _layered(config: DictConfig) -> DictConfig:
    """Only rst.train has budgets and experiments that the command line has to win over."""
    return with_typed_last(config) if "scaling" in config else config


def _explain(error: Exception, command: Command) -> str:
    text = str(error)
    if isinstance(error, RstError):
        return text
    if isinstance(error, MissingConfigException) and error.missing_cfg_file:
        group, _, name = error.missing_cfg_file.rpartition("/")
        if group == "hydra/launcher":
            return str(missing_extra(f"The {name} launcher", "joblib" if name == "joblib" else "slurm"))
        if (group, name) == ("hydra/sweeper", "optuna"):
            return str(missing_extra("hydra/sweeper=optuna", "optuna"))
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
    """The keys that a command's own experiment files add. Those of rst.linear are in no shared schema."""
    files = (CONF_DIR / command.name).rglob("*.yaml")
    contents: Any = (OmegaConf.to_container(OmegaConf.load(file)) for file in files)
    return ["experiment", *(key for content in contents for key in flatten(content))]
