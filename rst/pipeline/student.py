"""The third stage: the student trains, and its weights go into the run's folder."""

from pathlib import Path
from typing import Any

from torch import nn

from rst._runtime.storage import read_json, write_json
from rst.data import Pool
from rst.evaluation import threat_from_config
from rst.models import save_model
from rst.objectives import Objective
from rst.pipeline.folder import BEST_FILE, LAST_FILE, MODEL_FILE
from rst.pipeline.inputs import data_module
from rst.pipeline.run import Run
from rst.training import Probe
from rst.training.history import History

_DONE = "training.json"


def train_student(
    run: Run, objective: Objective, description: dict[str, Any], pool: Pool | None, wandb_run: Any
) -> dict[str, Any]:
    """Returns `images_per_second`, and `selection` where a validation set chose the epoch."""
    if run.world.on_main((run.folder / _DONE).exists):
        return read_json(run.folder / _DONE, newest_format=1)
    config, validation = run.config, run.inputs.validation
    fitted = run.fit(
        objective,
        data_module(config, run.inputs.labelled, pool, config.schedule, "student"),
        name="student",
        folder=run.folder,
        history=History(run.folder, wandb_run),
        description=description,
        validation=validation and Probe(validation, threat_from_config(config.threat), config.selection.steps),
    )
    record: dict[str, Any] = {"format": 1, "images_per_second": fitted.images_per_second, "selection": None}
    if fitted.best and validation:
        record["selection"] = {
            "validation_examples": len(validation),
            "best_epoch": fitted.best["epoch"],
            "validation_robust_accuracy": fitted.best["robust_accuracy"],
        }
        store(run, fitted.network, description, run.folder / LAST_FILE)
        fitted.network.load_state_dict(fitted.best["weights"])
        store(run, fitted.network, description, run.folder / BEST_FILE)
    store(run, fitted.network, description, run.folder / MODEL_FILE)
    run.world.on_main(lambda: write_json(run.folder / _DONE, record))
    return record


def store(run: Run, network: nn.Module, description: dict[str, Any] | None, file: Path) -> None:
    labelled = run.inputs.labelled
    about = {
        "class_names": labelled.class_names,
        "image_shape": labelled.image_shape,
        "threat": run.config.threat.model_dump(exclude_none=True),
    }
    run.world.on_main(lambda: save_model(network, file, description, **about))
