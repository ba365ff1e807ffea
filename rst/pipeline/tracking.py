"""A run's record on disk and in W&B."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rst._runtime.storage import read_json
from rst._runtime.tracking import wandb_run
from rst.pipeline.folder import SETTINGS_FILE
from rst.pipeline.run import Run

if TYPE_CHECKING:
    import wandb


def names_of(run: Run) -> dict[str, Any]:
    """What both settings.json and report.json say about which run this is."""
    config, identity = run.config, run.identity
    return {
        "kind": "train",
        "identity": identity.digest,
        "group": identity.group,
        "student": identity.student,
        "code": run.code,
        "experiment": config.experiment,
        "budget": config.budget,
        "sweep": config.sweep,
        "settings": identity.settings,
    }


def settings_record(run: Run) -> dict[str, Any]:
    config = _plain(run.config.model_dump(by_alias=True))
    # The id is random and stored, so a resume continues the W&B run and a deleted folder starts a new one.
    return names_of(run) | {"config": config, "wandb_id": uuid.uuid4().hex[:16]}


@contextmanager
def tracking(run: Run) -> Iterator["wandb.Run | None"]:
    """The W&B run on rank 0 under `logger=wandb`, else None."""
    logger, inputs = run.config.logger, run.inputs
    if logger.name != "wandb" or not run.world.is_main:
        yield None
        return
    names = {key: value for key, value in names_of(run).items() if key not in ("settings", "kind", "code")}
    sizes = {"labelled": len(inputs.labelled), "pool_size": len(inputs.pool or ())}
    with wandb_run(
        run.folder,
        mode=logger.mode,
        id=read_json(run.folder / SETTINGS_FILE, newest_format=1)["wandb_id"],
        project=logger.project,
        entity=logger.entity,
        group=logger.group or run.config.sweep,
        name=run.folder.name,
        job_type="train",
        config=run.identity.settings | names | sizes,
    ) as active:
        where = f"offline, in {run.folder / 'wandb'}" if active.offline else active.url
        if not active.disabled:
            run.world.say(f"{'W&B':<8} {where}")
        yield active


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return str(value.absolute()) if isinstance(value, Path) else value
