"""A run's folder belongs to one set of settings."""

import json
from pathlib import Path
from typing import Any

from rst._runtime.storage import read_json, write_json
from rst.errors import RstError

SETTINGS_FILE = "settings.json"
REPORT_FILE = "report.json"
MODEL_FILE = "model.safetensors"
BEST_FILE, LAST_FILE = "best.safetensors", "last.safetensors"


def claim(folder: Path, record: dict[str, Any]) -> None:
    """Store `record` in a new folder. Refuse one that holds a run with other `record["settings"]`."""
    file = folder / SETTINGS_FILE
    if not file.exists():
        for name in (REPORT_FILE, MODEL_FILE, "last.ckpt"):
            if (folder / name).exists():
                raise RstError(f"{folder} holds a {name} of unknown settings. Choose another run_dir.")
        write_json(file, {"format": 1, **record})
        return
    stored = read_json(file, newest_format=1)
    # Settings that a later release adds at their defaults differ from the stored ones, but the identity does not.
    if "identity" in record and stored.get("identity") == record["identity"]:
        return
    old, new = stored.get("settings", {}), json.loads(json.dumps(record["settings"]))
    changed = sorted(
        (key for key in old | new if old.get(key) != new.get(key)), key=lambda k: not (k in old and k in new)
    )
    if changed:
        shown = "; ".join(
            f"{key} is {old.get(key, 'unset')} there, {new.get(key, 'unset')} here" for key in changed[:4]
        )
        more = f"; and {len(changed) - 4} more" if len(changed) > 4 else ""
        raise RstError(f"{folder} holds a run with other settings ({shown}{more}). Choose another run_dir.")
