"""The files in a run's folder, which belongs to one set of settings. It needs no torch."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from rst._runtime.storage import check_format, is_read_only, read_json, write_json
from rst.config._identity import Identity, affects, recorded
from rst.config._upgrade import upgrade
from rst.errors import RstError

SETTINGS_FILE = "settings.json"
REPORT_FILE = "report.json"
MODEL_FILE = "model.safetensors"
BEST_FILE, LAST_FILE = "best.safetensors", "last.safetensors"
CHECKPOINT_FILE, TRAINING_FILE = "last.ckpt", "training.json"
TEACHER_FILE, TEACHER_MODEL_FILE = "teacher.json", "teacher.safetensors"
MADE_FOR_FILE = "made_for.json"
"""In an entry of the cache: the run that made it."""

StoredSettings = dict[str, Any]
"""The content of settings.json."""
Report = dict[str, Any]
"""The content of report.json. The manual explains each field, and a report of an older release may lack some."""


def read_record(file: Path) -> dict[str, Any] | None:
    """One of our JSON files that can be made again: None if it is missing or damaged. A newer format is an error."""
    try:
        content = json.loads(file.read_text(encoding="utf-8-sig"))
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
    if not isinstance(content, dict) or "format" not in content:
        return None
    check_format(file, content["format"], 1)
    return content


def read_settings(folder: Path) -> StoredSettings | None:
    record = read_record(folder / SETTINGS_FILE)
    return record and upgrade(record)


def read_report(folder: Path) -> Report | None:
    report = read_record(folder / REPORT_FILE) or {}
    return upgrade(report) if {"standard_accuracy", "robust_accuracy", "warnings"} <= report.keys() else None


def standard_accuracy(results: Mapping[str, Any]) -> float:
    """The standard accuracy that tables show: on the whole test set, where that was measured."""
    on_all = results.get("standard_accuracy_all")
    return results["standard_accuracy"] if on_all is None else on_all


def claim(folder: Path, record: dict[str, Any]) -> None:
    """Store `record` in a new folder. Refuse one that holds a run with other `record["settings"]`."""
    file = folder / SETTINGS_FILE
    if not file.exists():
        for name in (REPORT_FILE, MODEL_FILE, CHECKPOINT_FILE):
            if (folder / name).exists():
                raise RstError(f"{folder} holds a {name} of unknown settings. Choose another run_dir.")
        write_json(file, {"format": 1, **record})
        return
    stored = upgrade(read_json(file, newest_format=1))
    old, new = stored.get("settings", {}), json.loads(json.dumps(record["settings"]))
    if Identity(old).digest == Identity(new).digest:
        return
    changed = [key for key in sorted(old | new) if recorded(old, key) != recorded(new, key)]
    # A key that only one side has follows from another difference, so name the others first.
    changed = [key for key in changed if key in old and key in new] or changed
    shown = "; ".join(f"{key} is {old.get(key, 'unset')} there, {new.get(key, 'unset')} here" for key in changed[:4])
    more = f"; and {len(changed) - 4} more" if len(changed) > 4 else ""
    raise RstError(f"{folder} holds a run with other settings ({shown}{more}). {_remedy(folder, stored, changed)}")


def _remedy(folder: Path, stored: StoredSettings, changed: list[str]) -> str:
    if stored.get("kind") != "train":
        return "Choose another run_dir."
    if not (folder / REPORT_FILE).exists():
        return f"Choose another run_dir, or finish that run by its own settings with resume={folder}."
    if all(affects(key) == "evaluation" for key in changed):
        return f"Choose a run_dir beside it, which takes over its student, or use rst.evaluate checkpoint={folder}."
    if "schedule.epochs" in changed:
        return f"To train that model further, choose another run_dir and add model.checkpoint={folder}."
    return "Choose another run_dir."


def is_complete(model_file: Path) -> bool:
    """Opening a safetensors file reads only its header, and checks that against the file's length."""
    try:
        with safe_open(model_file, "numpy"):
            return True
    except (OSError, SafetensorError):
        return False


def lost_models(folder: Path) -> list[str]:
    """The model files of a finished training that are missing or truncated."""
    selected = (read_record(folder / TRAINING_FILE) or {}).get("selection")
    names = (MODEL_FILE, BEST_FILE, LAST_FILE) if selected else (MODEL_FILE,)
    return [name for name in names if not is_complete(folder / name)]


def restore_models(folder: Path, trust: bool, **facts: Any) -> list[str]:
    """Write a finished training's lost model files again from its final checkpoint. Returns a line for each.

    Without `trust`, a checkpoint that names the code of its network is refused. `facts` go into the files.
    """
    training, checkpoint = read_record(folder / TRAINING_FILE), folder / CHECKPOINT_FILE
    if training is None or not (lost := lost_models(folder)) or not checkpoint.exists() or is_read_only(folder):
        return []
    from rst.models import load_model, save_model
    from rst.training.checkpoints import read_checkpoint

    try:
        content = read_checkpoint(checkpoint)
    except RstError as error:
        raise RstError(f"{folder / lost[0]} is lost, and cannot be restored: {error}") from error
    for name in lost:
        network = load_model(checkpoint, trust=trust)
        if training["selection"] and name != LAST_FILE:
            network.load_state_dict(content["callbacks"]["Selection"]["weights"])
        save_model(network, folder / name, content["rst"]["model"], **training.get("about", {}) | facts)
    return [f"{folder / name} was lost or damaged, and has been restored from {CHECKPOINT_FILE}." for name in lost]
