"""The last release's manual. `python -m tests.released.manual` lists how its commands resolve differently now."""

import ast
import itertools
import json
import re
import shlex
import tempfile
from importlib import import_module
from pathlib import Path

import hydra
import torch
from hydra.errors import HydraException

from rst._cli import CONF_DIR, compose
from rst._cli.commands import COMMANDS
from rst.config import TrainConfig
from rst.config._evaluate import EvaluateConfig
from rst.config._identity import WHEN_ABSENT
from rst.config._schema import flatten, validate
from rst.config._upgrade import upgrade
from rst.errors import RstError
from rst.linear._experiments import EXPERIMENTS
from rst.pipeline.evaluate_inputs import resolve
from rst.pipeline.resolving import resolve_settings
from tests.released.stored import RELEASES, table_of
from tests.test_docs import HELPS, PAGES, ROOT, blocks, commands, points

COMMANDS_THEN, NAMES, PROGRAMS = (
    table_of(RELEASES[-1], f"manual_{name}") for name in ("commands", "names", "programs")
)
JOBS = [job for job in COMMANDS_THEN if job.split()[0] in COMMANDS]


def config_of(command, files):
    """The validated config of one job, such as `train experiment=trades`. `files` are the user's own."""
    name, *words = shlex.split(command)
    with tempfile.TemporaryDirectory() as folder:
        if "--config-dir" in words:
            for path, text in files.items():
                Path(folder, path).parent.mkdir(parents=True, exist_ok=True)
                Path(folder, path).write_text(text, encoding="utf-8")
            words = [*words[2:], f"hydra.searchpath=['file://{Path(folder, words[1]).as_posix()}']"]
        values = compose(name, words)
    if name == "evaluate":
        return resolve(values)[0]
    return validate(EXPERIMENTS[values["name"]][0] if name == "linear" else COMMANDS[name].schema, values)


def flat(config):
    return flatten(config.model_dump(mode="json", by_alias=True))


def todays_jobs():
    """The commands in today's manual. A sweep gives enough jobs for each of its values to occur once."""
    jobs = []
    for name, words in itertools.chain.from_iterable(map(commands, PAGES + HELPS)):
        flags = words[:2] if "--config-dir" in words else []
        jobs += [shlex.join([name, *flags, *point]) for point in points(name, _with_ready_sweep(words))]
    return list(dict.fromkeys(jobs))


def differences():
    """From each change, such as `attack.steps: 10 → 2`, to the jobs of the last release's manual that it affects.

    Both sides have the values that rst chooses for `null` and `auto`, but for those that depend on the data. A key
    may be listed for a job on which it has no effect.
    """
    changes = {}
    for job in JOBS:
        stored = COMMANDS_THEN[f"usual {job.split()[0]}"] | COMMANDS_THEN[job]
        try:
            now = flat(_resolved(config_of(job, COMMANDS_THEN["files"])))
        except (RstError, HydraException) as error:
            changes.setdefault(f"refused: {error}", []).append(job)
            continue
        then = _as_the_release_resolved(stored)
        for key in (key for key in now if key in then and then[key] != now[key]):
            if key.startswith("awp.") and not (then["awp.enabled"] or now["awp.enabled"]):
                continue
            # A key that stays null does not apply to the job.
            if now[key] is not None or stored.get(key) not in (None, WHEN_ABSENT.get(key)):
                changes.setdefault(f"{key}: {json.dumps(then[key])} → {json.dumps(now[key])}", []).append(job)
        for key in stored.keys() - now.keys():
            changes.setdefault(f"{key} is gone", []).append(job)
    return dict(sorted(changes.items()))


def _resolved(config):
    if isinstance(config, EvaluateConfig):
        return config.model_copy(update={"evaluation": config.evaluation.resolved(config.threat)})
    # The manual's own import paths lead nowhere here.
    if isinstance(config, TrainConfig) and not (
        config.objective.target or config.attack.target or config.threat.target
    ):
        resolved = resolve_settings(config, torch.device("cpu"))
        return resolved.model_copy(update={"trainer": config.trainer})
    return config


def _as_the_release_resolved(settings):
    if "evaluation.suite" not in settings:
        return settings
    if settings["evaluation.suite"] == "auto":
        settings = settings | {"evaluation.suite": "grid" if settings["threat.name"] == "spatial" else "pgd"}
    kind = "train" if "schedule.epochs" in settings else "evaluate"
    return WHEN_ABSENT | upgrade({"kind": kind, "settings": settings})["settings"]


def snapshot():
    """Today's manual as three tables: its `commands` with their settings, its public `names` and its `programs`.

    To be small, the first has the usual settings of each command once, and for each job what differs from those.
    """
    files = {"mine/experiment/wide_radius.yaml": blocks(ROOT / "docs/configuration.md", "yaml")[0]}
    settings = {job: flat(config_of(job, files)) for job in todays_jobs()}
    table = {"files": files}
    for name in COMMANDS:
        own = {job: values for job, values in settings.items() if job.split()[0] == name}
        table[f"usual {name}"] = usual = _usual(list(own.values()))
        for job, values in own.items():
            table[job] = {key: value for key, value in values.items() if value != usual.get(key, ...)}

    programs = {page.name: code for page in PAGES if (code := blocks(page, "python"))}
    packages = ["rst", *(f"rst.{page.stem}" for page in sorted((ROOT / "docs/api").glob("*.md")))]
    names = {package: set(import_module(package).__all__) for package in packages}
    for code in itertools.chain.from_iterable(programs.values()):
        for node in ast.walk(ast.parse(code)):
            if isinstance(node, ast.ImportFrom) and re.match(r"rst\b", node.module):
                names.setdefault(node.module, set()).update(alias.name for alias in node.names)
    return {"commands": table, "names": {module: sorted(each) for module, each in names.items()}, "programs": programs}


def _with_ready_sweep(words):
    """The words, after the values that their `sweep=NAME` varies."""
    for word in words:
        if word.startswith("sweep="):
            with hydra.initialize_config_dir(str(CONF_DIR), version_base="1.3"):
                varied = hydra.compose("train", [word], return_hydra_config=True).hydra.sweeper.params or {}
            typed = {each.partition("=")[0] for each in words}
            return [*(f"{key}={values}" for key, values in varied.items() if key not in typed), *words]
    return words


def _usual(settings):
    """The commonest value of each key that all of the settings have."""
    columns = {key: [each[key] for each in settings] for key in settings[0] if all(key in each for each in settings)}
    return {key: max(values, key=values.count) for key, values in columns.items()}


if __name__ == "__main__":
    for change, affected in differences().items():
        print(f"{change}, in {len(affected)} job(s)", *affected, sep="\n    ")
