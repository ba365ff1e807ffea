"""The first stage. A teacher is cached under a digest of all that determines it, so a sweep trains each one once."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import nn

from rst._runtime.seeds import derive_seed
from rst._runtime.storage import digest_of, read_json, write_json
from rst._runtime.world import World
from rst.config import TrainConfig
from rst.models import load_model, save_model
from rst.models.pretrained import LinearProbe
from rst.objectives import Standard
from rst.pipeline.folder import MODEL_FILE
from rst.pipeline.identity import checkpoint_digest
from rst.pipeline.inputs import data_module
from rst.pipeline.networks import check_network, describe_network, fresh_network, teacher_model
from rst.pipeline.objectives import will_compile
from rst.pipeline.run import Run
from rst.teachers import fit_linear_probe
from rst.training.checkpoints import CHECKPOINT_FILE
from rst.training.history import History

_FORMAT = 1
_DONE = "teacher.json"


@dataclass(frozen=True)
class Teacher:
    network: nn.Module
    digest: str
    """Of its weights."""
    images_per_second: float | None = None
    outside_data: str | None = None


def is_teachers_recipe(config: TrainConfig) -> bool:
    """Whether the run is standard training exactly as a teacher gets it, and so can share its cache entry."""
    extras = (
        config.averaging.decay or config.awp.enabled or config.selection.fraction or config.objective.label_smoothing
    )
    return (
        not (config.attacks_in_training or config.pool.role != "unused" or extras)
        and config.teacher.name == "scratch"
        and config.teacher.checkpoint is None
        and config.model == teacher_model(config)
        and config.schedule.model_dump() == config.teacher.schedule.model_dump()
    )


def obtain_teacher(run: Run, wandb_run: Any, *, as_student: bool = False) -> Teacher:
    """With `as_student` it is the run's own model, and its curves are logged as such."""
    if checkpoint := run.config.teacher.checkpoint:
        network = load_model(checkpoint)
        check_network(network, run.inputs.labelled, f"teacher.checkpoint={checkpoint}")
        return Teacher(network, checkpoint_digest(checkpoint, run.cache))

    recipe, world = _recipe(run), run.world
    folder = run.cache / "teachers" / digest_of(recipe)
    prefix, threat = "" if as_student else "teacher/", run.config.threat.model_dump()
    pretrained = run.config.teacher.name == "pretrained"
    with world.locked(folder / ".lock", "the same teacher"):
        cached = world.on_main((folder / _DONE).exists)
        if cached:
            world.say(f"The teacher is in the cache: {folder}")
        else:
            speed = None if pretrained else _train(run, folder, History(folder, wandb_run, prefix))
            if pretrained:
                _fit_probe(run, folder)
            made = {"format": _FORMAT, "recipe": recipe, "images_per_second": speed, "watched_threat": threat}
            world.on_main(lambda: write_json(folder / _DONE, made))
            world.on_main(lambda: (folder / CHECKPOINT_FILE).unlink(missing_ok=True))
    record = read_json(folder / _DONE, newest_format=_FORMAT)
    History(run.folder if as_student else None, wandb_run if cached else None, prefix).copy_from(
        folder, leave_out=None if record["watched_threat"] == threat else "watch/robust_accuracy"
    )
    # Always from the file, so that a cache hit and a miss give the same teacher.
    return Teacher(
        load_model(folder / MODEL_FILE, trust=True),
        checkpoint_digest(folder, run.cache),
        record["images_per_second"],
        f"the teacher's backbone {run.config.teacher.backbone} was pretrained on other data" if pretrained else None,
    )


def _recipe(run: Run) -> dict[str, Any]:
    config, teacher = run.config, run.config.teacher
    shared = {"format": _FORMAT, "labelled": run.inputs.labelled.digest, "flip": config.data.flip}
    if teacher.name == "pretrained":
        return shared | {"backbone": teacher.backbone, "resolution": teacher.resolution}
    changed = run.identity.changed("teacher")
    # Format 1 has a place of its own for each of these. Keys that came later go under `more`, unless at their default.
    placed = ("seed", "data.crop_padding", "data.flip", "teacher.", "trainer.")
    more = {key: value for key, value in changed.items() if not key.startswith(placed)}
    return (
        shared
        | ({"more": more} if more else {})
        | {
            "seed": config.seed,
            "crop_padding": config.data.crop_padding,
            "model": teacher_model(config).model_dump(mode="json", exclude_defaults=True),
            "schedule": teacher.schedule.model_dump(mode="json", exclude_defaults=True),
            "trainer": {key: value for key, value in changed.items() if key.startswith("trainer.")},
        }
    )


def _train(run: Run, folder: Path, history: History) -> float | None:
    config, labelled, schedule = run.config, run.inputs.labelled, run.config.teacher.schedule
    description = describe_network(teacher_model(config), labelled)
    objective = Standard(
        fresh_network(description, config.seed, "teacher"),
        compile=will_compile(config, schedule, labelled, run.world),
        seed=derive_seed(config.seed, "teacher"),
    )
    data = data_module(config, labelled, None, schedule, "teacher")
    fitted = run.fit(objective, data, name="teacher", folder=folder, history=history, description=description)
    run.world.on_main(lambda: save_model(fitted.network, folder / MODEL_FILE, description))
    return fitted.images_per_second


def _fit_probe(run: Run, folder: Path) -> None:
    def work() -> None:
        teacher, labelled = run.config.teacher, run.inputs.labelled
        probe = LinearProbe(teacher.backbone, teacher.resolution, labelled.num_classes, download=True)
        fit_linear_probe(probe, labelled, flip=run.config.data.flip, world=World(run.world.device))
        save_model(probe, folder / MODEL_FILE)

    run.world.on_main(work)
