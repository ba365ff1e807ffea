"""Compose a config from the command line, run a job on it, and turn users' mistakes into plain lines."""

import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rst._cli.sweeps import run_sweep_job
from rst._cli.user_files import with_tidy_config_dir
from rst.config import Logger, TrainConfig
from rst.config._evaluate import evaluate_defaults
from rst.config._keys import defaults_of
from rst.config._report import ReportConfig
from rst.config._schema import unknown_key
from rst.errors import RstError, missing_extra

_PACKAGE = Path(__file__).resolve().parents[1]
# Inside the package in a wheel, beside it in a checkout.
CONF_DIR = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"

Job = Callable[[dict[str, Any]], str | None]
_PATH_OVERRIDE = re.compile(
    r"(\+{0,2}(?:[\w.]+\.)?(?:path|checkpoint|runs|runs_root|run_dir|cache_dir|out|export))=(.+)", re.S
)


def _gpu_count() -> int:
    import torch

    return max(1, torch.cuda.device_count())


OmegaConf.register_new_resolver("gpu_count", _gpu_count, replace=True)
ConfigStore.instance().store("train_defaults", defaults_of(TrainConfig))
ConfigStore.instance().store("evaluate_defaults", evaluate_defaults())
ConfigStore.instance().store("report_defaults", defaults_of(ReportConfig))
ConfigStore.instance().store("linear_defaults", {"logger": defaults_of(Logger)})


def compose(config_name: str, overrides: Sequence[str] = (), *, experiments: str = "experiment") -> dict[str, Any]:
    """The config that a command would run with these overrides, as plain values."""
    with hydra.initialize_config_dir(str(CONF_DIR), version_base="1.3"):
        words = [_for_hydra(word, experiments) for word in overrides]
        config = hydra.compose(config_name, words, return_hydra_config=True)
    # For the ${hydra:…} interpolations.
    HydraConfig.instance().set_config(config)
    return _plain(OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"]))


def run(config_name: str, job: Job, *, experiments: str | None = None) -> None:
    """Run `job` once, or with `-m` once a sweep point; what it returns is its line in the sweep's summary.

    `experiments` is the config group that `experiment=NAME` picks from. With no arguments, it is listed.
    """
    if experiments and len(sys.argv) == 1:
        print("Choose an experiment with experiment=NAME:\n" + describe_options(experiments))
        return

    def task(config: DictConfig) -> None:
        if HydraConfig.get().mode == RunMode.MULTIRUN:
            run_sweep_job(lambda: job(_plain(config)))
        else:
            # Here too, or Hydra prints a line of its own first.
            with _plain_errors(config_name):
                job(_plain(config))

    # Makes Hydra raise its errors instead of printing them.
    os.environ["HYDRA_FULL_ERROR"] = "1"
    with _plain_errors(config_name):
        words = with_tidy_config_dir(sys.argv[1:], CONF_DIR)
        # Hydra refuses overrides on both sides of a flag.
        words.sort(key=lambda word: word not in ("-m", "--multirun"))
        sys.argv[1:] = [_for_hydra(word, experiments or "experiment") for word in words]
        hydra.main(str(CONF_DIR), config_name, version_base="1.3")(task)()


@contextmanager
def _plain_errors(config_name: str) -> Iterator[None]:
    try:
        yield
    except (RstError, HydraException, OmegaConfBaseException, yaml.YAMLError, OSError) as error:
        sys.exit(f"Error: {_explain(error, config_name)}")
    except RuntimeError as error:
        # submitit is an extra, so its errors are known by name.
        if type(error).__name__ != "FailedJobError" and '"srun"' not in str(error):
            raise
        sys.exit(f"Error: the launcher failed: {str(error).strip()}")
    except KeyboardInterrupt:
        sys.exit(130)


def _plain(config: DictConfig) -> dict[str, Any]:
    values: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    return values


def _for_hydra(word: str, experiments: str) -> str:
    if word.startswith("experiment="):
        return experiments + word.removeprefix("experiment")
    # Hydra refuses `+key=` for a key that exists, and a release may declare a key that once needed the plus.
    word = re.sub(r"^\+(?=\w+\.[\w.]+=)", "++", word)
    # Hydra's grammar refuses paths such as `epoch=3.ckpt` or `données (2)` unless they are quoted.
    path = _PATH_OVERRIDE.fullmatch(word)
    if path and path[2][0] not in "'\"[" and "," not in path[2] and re.search(r"[^\w/.\-${}:]", path[2], re.ASCII):
        return "{}='{}'".format(path[1], path[2].replace("'", "\\'"))
    return word


def describe_options(group: str) -> str:
    """Each option of a config group, with the first comment in its file."""
    lines = []
    for file in sorted((CONF_DIR / group).glob("*.yaml")):
        comments = re.findall(r"^# (?!@package)(.*)", file.read_text(encoding="utf-8"), re.M)
        lines.append(f"  {file.stem:<24}{comments[0] if comments else ''}")
    return "\n".join(lines)


def _explain(error: Exception, config_name: str) -> str:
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
        return unknown_key(unknown[1], _known_keys(config_name))
    if missing := re.match(r"Missing mandatory value: (\S+)", text):
        return f"{missing[1]} is required: add {missing[1]}=… to the command."
    if text.startswith("Ambiguous value"):
        return f"{text.splitlines()[0]}. Add -m to sweep over the values."
    return " ".join(text.split("Config search path")[0].split())


def _known_keys(config_name: str) -> list[str]:
    def keys(values: Any, prefix: str) -> list[str]:
        items = values.items() if isinstance(values, dict) else ()
        return [name for key, value in items for name in (f"{prefix}{key}", *keys(value, f"{prefix}{key}."))]

    with hydra.initialize_config_dir(str(CONF_DIR), version_base="1.3"):
        return [*keys(OmegaConf.to_container(hydra.compose(config_name)), ""), "experiment"]
