"""`resume=RUN`: the settings by which a stored run is finished, whatever today's defaults are. It needs no torch."""

from pathlib import Path
from typing import Any

from rst.config import TrainConfig
from rst.config._identity import WHEN_ABSENT, Identity, affects
from rst.config._schema import flat_values, flatten, unflatten, validate
from rst.config._training import OBJECTIVES
from rst.errors import RstError
from rst.pipeline.store.run_folder import StoredSettings, read_settings

# A downloaded run must not be able to grant these to itself.
_NEVER_INHERITED = ("trust", "logger.images", "dry_run", "spread_over_gpus")
_DECIDED_BY_FILES = ("data.digest", "pool.digest", "model.checkpoint", "teacher.checkpoint", "trainer.processes")


def resumed_config(given: TrainConfig) -> TrainConfig:
    """The stored config of `given.resume`. `given` may change the keys that affect no result, such as `cache_dir`."""
    folder = given.resume
    assert folder is not None
    defaults = flat_values(TrainConfig())
    stored = {key: WHEN_ABSENT.get(key, value) for key, value in defaults.items()} | flatten(
        stored_run(folder)["config"]
    )
    stored |= {key: defaults[key] for key in _NEVER_INHERITED}
    if not Path(stored["cache_dir"] or "").is_dir():
        stored["cache_dir"] = None
    changed = {
        key: value for key, value in flat_values(given).items() if value not in (defaults.get(key), stored.get(key))
    }
    if refused := [key for key in changed if affects(key) != "nothing" or key in ("experiment", "budget")]:
        raise RstError(f"resume= finishes a run by its stored settings, so leave {refused[0]} unset.")
    if (code := code_named_by(stored)) and not given.trust:
        raise RstError(f"Resuming {folder} runs the code that it names: {code}. Add trust=true if you trust the run.")
    return validate(
        TrainConfig, unflatten(stored | changed | {"run_dir": folder, "runs_root": folder.absolute().parent})
    )


def resumed_identity(folder: Path, identity: Identity) -> Identity:
    """Refuse other data than the run began with. Its training stages keep the versions with which they began."""
    stored, now = stored_run(folder)["settings"], identity.settings
    for key in _DECIDED_BY_FILES:
        if stored.get(key) != now.get(key):
            raise RstError(
                f"{folder} cannot be resumed, since its {key} was {stored.get(key)}, and is now {now.get(key)}. "
                "Bring back the files or the devices that it began with."
            )
    begun = (key for key in now if key.startswith("version.") and affects(key) != "evaluation")
    return Identity(now | {key: stored.get(key, WHEN_ABSENT[key]) for key in begun})


def stored_run(folder: Path) -> StoredSettings:
    record = read_settings(folder)
    if record is None or record.get("kind") != "train":
        raise RstError(f"resume={folder} is not the folder of a run of rst.train: it has no such settings.json.")
    return record


def code_named_by(config: dict[str, Any]) -> str:
    """Its import paths, and the arguments that could make a library open a file or fetch one."""
    named = []
    for key, value in config.items():
        if key.endswith(("_target_", "trainer.callbacks")) or ".arguments." in key:
            named += [f"{key}={value}"] if value and value not in OBJECTIVES.values() else []
        elif key.endswith((".augment", ".select", ".backbone", ".suite")):
            marks = ":" if key.endswith(".backbone") else ".:"
            named += [f"{key}={value}"] if set(marks) & set(str(value)) else []
    return ", ".join(named)
