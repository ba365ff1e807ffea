"""The config of `rst.evaluate`, with what a run's folder adds to it. It needs no torch."""

from pathlib import Path
from typing import Any, NamedTuple

from rst import config
from rst._runtime.storage import read_json
from rst.config._evaluate import EvaluateConfig
from rst.config._keys import defaults_of
from rst.config._schema import validate
from rst.errors import RstError
from rst.pipeline.folder import BEST_FILE, LAST_FILE, MODEL_FILE, REPORT_FILE, SETTINGS_FILE, read_record

_FILES_OF_A_RUN = (MODEL_FILE, BEST_FILE, LAST_FILE, "last.ckpt")


class Training(NamedTuple):
    """The run that a checkpoint comes from. It has no report while it is unfinished, or if that is damaged."""

    folder: Path
    record: dict[str, Any]
    report: dict[str, Any]


def resolve(values: dict[str, Any]) -> tuple[EvaluateConfig, Training | None]:
    """Check the command's values, with the run's own data and threat where the command line names none."""
    training = _find_training(Path(str(values["checkpoint"])).expanduser())
    trained = training.record["config"] if training else {}
    sections = {
        "data": _inherit(values["data"], trained.get("data", {}), config.Data.READING_KEYS),
        "threat": _inherit(values["threat"], trained.get("threat", {}), tuple(defaults_of(config.Threat))),
    }
    target = sections["threat"].get("_target_")
    if target and not values["threat"].get("_target_") and values["trust"] is not True:
        raise RstError(
            f"The run's threat is the class {target}, and importing it runs its code. "
            "Add trust=true if you trust the run, or choose another threat with threat=NAME."
        )
    if sections["threat"].get("name") == "spatial":
        sections["threat"].setdefault("epsilon", None)
    return validate(EvaluateConfig, values | sections), training


def _inherit(given: dict[str, Any], trained: dict[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
    """Another name on the command line starts afresh: a CIFAR-10 run's path is no place to look for SVHN."""
    same = given.get("name") in (None, trained.get("name"))
    inherited = {key: trained[key] for key in keys if same and key in trained}
    return inherited | {key: value for key, value in given.items() if value is not None}


def _find_training(checkpoint: Path) -> Training | None:
    folder = checkpoint.parent if checkpoint.name in _FILES_OF_A_RUN else checkpoint
    if not (folder / SETTINGS_FILE).is_file():
        return None
    record = read_json(folder / SETTINGS_FILE, newest_format=1)
    if not isinstance(record.get("config"), dict):
        if folder == checkpoint:
            raise RstError(f"checkpoint={checkpoint} holds no training. Name a training's folder or a checkpoint file.")
        return None
    return Training(folder, record, read_record(folder / REPORT_FILE) or {})
