"""The config of `rst.evaluate`, with what a run's folder adds to it. It needs no torch."""

import glob
import sys
from pathlib import Path
from typing import Any, NamedTuple

from rst import config
from rst._runtime.storage import read_json
from rst.config._evaluate import EvaluateConfig
from rst.config._keys import defaults_of
from rst.config._schema import validate
from rst.config._upgrade import upgrade
from rst.errors import RstError
from rst.pipeline.store.run_folder import BEST_FILE, LAST_FILE, MODEL_FILE, REPORT_FILE, SETTINGS_FILE, read_record

_FILES_OF_A_RUN = (MODEL_FILE, BEST_FILE, LAST_FILE, "last.ckpt")


class StoredRun(NamedTuple):
    """The run that a checkpoint comes from. It has no report while it is unfinished, or if that is damaged."""

    folder: Path
    record: dict[str, Any]
    report: dict[str, Any]

    @property
    def data(self) -> config.Data:
        """The keys by which the training read its images."""
        trained = self.record["config"].get("data", {})
        return config.Data.model_validate({key: trained[key] for key in config.Data.READING_KEYS if key in trained})

    def reads(self, data: config.Data) -> bool:
        """Whether `data` names the training's own images."""
        own = self.data
        return all(getattr(own, key) == getattr(data, key) for key in data.READING_KEYS)


def matches_of(checkpoint: object) -> list[str]:
    """The runs and files that a pattern such as `runs/*` stands for. Empty if `checkpoint` is a plain path."""
    pattern = str(Path(str(checkpoint)).expanduser())
    if Path(pattern).exists() or glob.escape(pattern) == pattern:
        return []
    matches = []
    for path in map(Path, sorted(glob.glob(pattern, recursive=True))):  # noqa: PTH207 (Path.glob takes no absolute one)
        if path.is_file() or any((path / name).is_file() for name in _FILES_OF_A_RUN):
            matches.append(str(path))
        # The folders of earlier evaluations lie among the runs, and are left out silently.
        elif (read_record(path / SETTINGS_FILE) or {}).get("kind") != "evaluate":
            print(f"Left out, since it holds no model: {path}", file=sys.stderr)
    if not matches:
        raise RstError(f"checkpoint={checkpoint} matches no run and no file.")
    return matches


def resolve(values: dict[str, Any]) -> tuple[EvaluateConfig, StoredRun | None]:
    """Check the command's values, with the run's own data and threat where the command line names none."""
    run = find_run(Path(str(values["checkpoint"])).expanduser())
    return with_own_settings(values, run.record["config"] if run else {}), run


def with_own_settings(values: dict[str, Any], own: dict[str, Any]) -> EvaluateConfig:
    """The config of `values`, whose gaps in `data` and `threat` are filled from those sections of `own`."""
    sections = {
        "data": _inherit(values["data"], own.get("data", {}), config.Data.READING_KEYS),
        "threat": _inherit(values["threat"], own.get("threat", {}), tuple(defaults_of(config.Threat))),
    }
    target = sections["threat"].get("_target_")
    if target and not values["threat"].get("_target_") and values["trust"] is not True:
        raise RstError(
            f"The model's threat is the class {target}, and importing it runs its code. "
            "Add trust=true if you trust the model, or choose another threat with threat=NAME."
        )
    if sections["threat"].get("name") == "spatial":
        sections["threat"].setdefault("epsilon", None)
    return validate(EvaluateConfig, values | sections)


def _inherit(given: dict[str, Any], trained: dict[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
    """Another name on the command line starts afresh: a CIFAR-10 run's path is no place to look for SVHN."""
    same = given.get("name") in (None, trained.get("name"))
    inherited = {key: trained[key] for key in keys if same and key in trained}
    return inherited | {key: value for key, value in given.items() if value is not None}


def find_run(checkpoint: Path) -> StoredRun | None:
    """The run whose folder is `checkpoint`, or that wrote the model file `checkpoint`."""
    folder = checkpoint.parent if checkpoint.name in _FILES_OF_A_RUN else checkpoint
    if not (folder / SETTINGS_FILE).is_file():
        return None
    record = upgrade(read_json(folder / SETTINGS_FILE, newest_format=1))
    if not isinstance(record.get("config"), dict):
        if folder == checkpoint:
            raise RstError(f"checkpoint={checkpoint} holds no training. Name a training's folder or a checkpoint file.")
        return None
    return StoredRun(folder, record, upgrade(read_record(folder / REPORT_FILE) or {}))
