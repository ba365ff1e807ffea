"""A run's folder belongs to one set of settings."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from rst._runtime.storage import check_format, read_json, remove_partial_files, write_json
from rst.errors import RstError
from rst.pipeline.report import Report

if TYPE_CHECKING:
    from rst._runtime.world import World

SETTINGS_FILE = "settings.json"
REPORT_FILE = "report.json"
MODEL_FILE = "model.safetensors"
BEST_FILE, LAST_FILE = "best.safetensors", "last.safetensors"
CHECKPOINT_FILE, TRAINING_FILE = "last.ckpt", "training.json"


def make_once(
    folder: Path, record: dict[str, Any], world: "World", make: Callable[[], Mapping[str, Any]]
) -> tuple[Report, bool]:
    """The folder's report, and whether `make` had to be called for it. `record` becomes its settings.json.

    A finished folder is only read, so it may be read-only. A job that finds another at work waits for its report.
    """

    def look() -> Report | None:
        report = read_report(folder)
        if report is not None:
            claim(folder, record)
        return report

    if (report := world.on_main(look)) is not None:
        return report, False
    with world.locked(folder / ".lock", f"the run {folder}"):
        if (report := world.on_main(look)) is not None:
            return report, False
        world.on_main(lambda: claim(folder, record))
        world.on_main(lambda: remove_partial_files(folder))
        if world.on_main((folder / REPORT_FILE).exists):
            world.say(f"{folder / REPORT_FILE} is damaged, and will be written again.")
        made = make()
        world.on_main(lambda: write_json(folder / REPORT_FILE, made))
        return cast(Report, world.on_main(lambda: read_report(folder))), True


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


def read_report(folder: Path) -> Report | None:
    report = read_record(folder / REPORT_FILE) or {}
    return cast(Report, report) if {"standard_accuracy", "robust_accuracy", "warnings"} <= report.keys() else None


def claim(folder: Path, record: dict[str, Any]) -> None:
    """Store `record` in a new folder. Refuse one that holds a run with other `record["settings"]`."""
    file = folder / SETTINGS_FILE
    if not file.exists():
        for name in (REPORT_FILE, MODEL_FILE, CHECKPOINT_FILE):
            if (folder / name).exists():
                raise RstError(f"{folder} holds a {name} of unknown settings. Choose another run_dir.")
        write_json(file, {"format": 1, **record})
        return
    stored = read_json(file, newest_format=1)
    # Settings that a later release adds at their defaults differ from the stored ones, but the identity does not.
    if "identity" in record and stored.get("identity") == record["identity"]:
        return
    old, new = stored.get("settings", {}), json.loads(json.dumps(record["settings"]))
    # A key that only one side has is a later release's, or follows from another difference, so it says the least.
    in_both = [key for key in sorted(old) if key in new and old[key] != new[key]]
    changed = in_both or [key for key in sorted(old | new) if old.get(key) != new.get(key)]
    if changed:
        shown = "; ".join(
            f"{key} is {old.get(key, 'unset')} there, {new.get(key, 'unset')} here" for key in changed[:4]
        )
        more = f"; and {len(changed) - 4} more" if len(changed) > 4 else ""
        raise RstError(f"{folder} holds a run with other settings ({shown}{more}). {_remedy(folder, stored, changed)}")


def _remedy(folder: Path, stored: dict[str, Any], changed: list[str]) -> str:
    if stored.get("kind") == "train" and all(key.startswith("evaluation.") for key in changed):
        return f"Choose a run_dir beside it, which takes over its student, or use rst.evaluate checkpoint={folder}."
    if "schedule.epochs" in changed and (folder / MODEL_FILE).exists():
        return f"To train that model further, choose another run_dir and add model.checkpoint={folder}."
    return "Choose another run_dir."
