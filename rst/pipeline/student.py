"""The third stage: the student trains, and its weights go into the run's folder."""

import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch import nn

from rst._runtime.storage import atomic_path, read_json, write_json
from rst.attacks.building import threat_from_config
from rst.data import Pool
from rst.errors import RstError
from rst.models import save_model
from rst.objectives import Objective
from rst.pipeline.code import code_of, stored_code
from rst.pipeline.folder import (
    BEST_FILE,
    CHECKPOINT_FILE,
    LAST_FILE,
    MODEL_FILE,
    SETTINGS_FILE,
    TRAINING_FILE,
    read_record,
)
from rst.pipeline.identity import Identity
from rst.pipeline.inputs import data_module
from rst.pipeline.networks import Start
from rst.pipeline.restoring import lost_models, restore_models
from rst.pipeline.run import Run
from rst.pipeline.teacher import Teacher
from rst.training import Probe
from rst.training.history import METRICS_FILE, History

if TYPE_CHECKING:
    import wandb

_TEACHER_FILE = "teacher.json"


def obtain_student(
    run: Run,
    objective: Objective,
    start: Start,
    pool: Pool | None,
    teacher: Teacher | None,
    facts: dict[str, Any],
    tracker: "wandb.Run | None",
) -> dict[str, Any]:
    """The record of the training: `images_per_second`, `selection`, `guard` and `warnings`.

    `facts` go into the model's file.
    """
    world = run.world
    # Jobs that differ in their evaluation alone take turns, so that only the first of them trains.
    with world.locked(run.cache / "students" / f"{run.identity.student}.lock", "the same student"):
        world.on_main(lambda: _take_over_training(run))
        for line in world.on_main(lambda: restore_models(run.folder)):
            world.say(line)
        finished = world.on_main(lambda: read_record(run.folder / TRAINING_FILE) and not lost_models(run.folder))
        warnings = world.on_main(lambda: _check_teacher(run, teacher, finished=bool(finished))) if teacher else []
        if not finished:
            _train(run, objective, start, pool, facts, tracker)
    record = read_json(run.folder / TRAINING_FILE, newest_format=1)
    return record | {"warnings": warnings + (record.get("guard") or {}).get("warnings", [])}


def about(run: Run, *outside_data: str | None) -> dict[str, Any]:
    """What a model file says besides its weights."""
    labelled, outside = run.inputs.labelled, "; ".join(dict.fromkeys(filter(None, outside_data)))
    threat = {key: value for key, value in run.config.threat.plain().items() if value is not None}
    facts = {"class_names": labelled.class_names, "image_shape": labelled.image_shape, "threat": threat}
    return facts | ({"outside_data": outside} if outside else {})


def _train(
    run: Run, objective: Objective, start: Start, pool: Pool | None, facts: dict[str, Any], tracker: "wandb.Run | None"
) -> None:
    def store(network: nn.Module, name: str) -> None:
        run.world.on_main(lambda: save_model(network, run.folder / name, start.description, **facts))

    config, validation, threat = run.config, run.inputs.validation, threat_from_config(run.config.threat)
    fitted = run.fit(
        objective,
        data_module(config, run.inputs.labelled, pool, config.schedule, "student"),
        name="student",
        folder=run.folder,
        history=History(run.folder, tracker),
        description=start.description,
        validation=validation and Probe(validation, threat, config.selection.steps, config.selection.attack),
        guard=config.guard,
    )
    record: dict[str, Any] = {"format": 1, "images_per_second": fitted.images_per_second, "selection": None}
    record |= {"guard": fitted.guard, "about": facts}
    if fitted.best and validation:
        record["selection"] = {
            "validation_examples": len(validation),
            "best_epoch": fitted.best["epoch"],
            "validation_robust_accuracy": fitted.best["robust_accuracy"],
        }
        store(fitted.network, LAST_FILE)
        fitted.network.load_state_dict(fitted.best["weights"])
        store(fitted.network, BEST_FILE)
    store(fitted.network, MODEL_FILE)
    run.world.on_main(lambda: write_json(run.folder / TRAINING_FILE, record))


def _take_over_training(run: Run) -> None:
    """Copy the student, finished or not, from a run that differs from this one in its evaluation alone."""
    if any((run.folder / name).exists() for name in (TRAINING_FILE, CHECKPOINT_FILE)):
        return
    roots = {run.config.runs_root, run.folder.parent}
    folders = sorted(file.parent for root in roots for file in root.glob(f"*/{SETTINGS_FILE}"))
    twins = [folder for folder in folders if _has_same_student(run, folder)]
    finished = [folder for folder in twins if read_record(folder / TRAINING_FILE) and not lost_models(folder)]
    begun = [folder for folder in twins if (folder / CHECKPOINT_FILE).exists()]
    if not finished + begun:
        return
    source = (finished + begun)[0]
    run.world.say(f"The student comes from {source}, which differs only in its evaluation.")
    # The last file marks the copy as complete.
    last = (MODEL_FILE, BEST_FILE, LAST_FILE, TRAINING_FILE) if finished else (CHECKPOINT_FILE,)
    for name in (_TEACHER_FILE, METRICS_FILE, *last):
        if (source / name).exists():
            with atomic_path(run.folder / name) as temporary:
                shutil.copyfile(source / name, temporary)


def _has_same_student(run: Run, folder: Path) -> bool:
    try:
        record = read_record(folder / SETTINGS_FILE) or {}
    except (RstError, OSError):  # another user's folder, or a later release's
        return False
    # The very same settings in another run_dir are a wish to train again, such as to see how much a GPU's runs differ.
    if record.get("kind") != "train" or record.get("identity") == run.identity.digest:
        return False
    if Identity(record.get("settings", {})).student != run.identity.student:
        return False
    return code_of(run.identity.changed("teacher", "student")).items() <= stored_code(folder).items()


def _check_teacher(run: Run, teacher: Teacher, *, finished: bool) -> list[str]:
    """A teacher that was lost from the cache and trained again may differ: on a GPU, no two trainings are the same."""
    file = run.folder / _TEACHER_FILE
    begun = finished or (run.folder / CHECKPOINT_FILE).exists()
    first = (read_record(file) or {}).get("digest") if begun else teacher.digest
    if first not in (None, teacher.digest) and not finished:
        raise RstError(
            f"The student in {run.folder} began with another teacher's labels: that teacher was lost from the cache, "
            f"and the new one differs. Bring back the old cache_dir, or delete {CHECKPOINT_FILE} there to start again."
        )
    if not begun:
        write_json(file, {"format": 1, "digest": teacher.digest})
    if first == teacher.digest or (first is None and teacher.was_cached):
        return []
    return ["The teacher was trained again after the student had begun, so it may differ from the one that it had."]
