"""The first stage. A teacher is cached under a digest of all that determines it, so a sweep trains each one once."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch import nn

from rst import config as schema
from rst._runtime.seeds import derive_seed
from rst._runtime.storage import digest_of, file_digest, write_json
from rst._runtime.world import World
from rst.models import load_model, save_model
from rst.models.pretrained import LinearProbe
from rst.objectives import Standard
from rst.pipeline.code import code_of, folder_for_code, store_code
from rst.pipeline.folder import CHECKPOINT_FILE, MODEL_FILE, read_record
from rst.pipeline.identity import checkpoint_digest
from rst.pipeline.inputs import data_module
from rst.pipeline.networks import check_network, load_teacher, model_recipe, start_network, teacher_model, weight_files
from rst.pipeline.objectives import will_compile
from rst.pipeline.restoring import is_whole
from rst.pipeline.run import Run
from rst.teachers import fit_linear_probe
from rst.training.history import History

if TYPE_CHECKING:
    import wandb

_FORMAT = 1
_DONE = "teacher.json"


@dataclass(frozen=True)
class Teacher:
    network: nn.Module
    digest: str
    """Of its weights."""
    outside_data: str | None
    notices: list[str]
    was_cached: bool = True
    images_per_second: float | None = None


def as_teachers_run(run: Run) -> Run | None:
    """Where the student is trained exactly as a teacher would be: the same run with that teacher. Else None.

    The two then share one cache entry. Only the run's identity decides this, so that one identity is one model.
    """
    config, own_keys = run.config, ("data.", "model.", "schedule.", "threat.")
    if not all(key.startswith(own_keys) for key in run.identity.changed("student")):
        return None
    schedule = schema.TeacherSchedule.model_validate(
        config.schedule.model_dump(by_alias=True, exclude={"pool_fraction"})
    )
    config = config.model_copy(update={"teacher": schema.Teacher(schedule=schedule)})
    return replace(run, config=config) if teacher_model(config) == config.model else None


def obtain_teacher(run: Run, tracker: "wandb.Run | None", *, as_student: bool = False) -> Teacher:
    """With `as_student` it is the run's own model, and its curves are logged as such."""
    config, world = run.config, run.world
    if config.teacher.checkpoint:
        given = load_teacher(config, run.inputs.labelled)
        for notice in given.notices:
            world.say(f"Warning: {notice}")
        digest = checkpoint_digest(config.teacher.checkpoint, run.cache)
        return Teacher(given.network, digest, given.outside_data, given.notices)

    prefix, threat = "" if as_student else "teacher/", config.threat.plain()
    folder = world.on_main(lambda: _cache_folder(run, as_student))
    with world.locked(folder / ".lock", "the same teacher"):
        record = world.on_main(lambda: _sound_record(folder, run.cache))
        if cached := record is not None:
            world.say(f"The teacher is in the cache: {folder}")
        if record is None:
            record = _make(run, folder, History(folder, tracker, prefix))
    History(run.folder if as_student else None, tracker if cached else None, prefix).copy_from(
        folder, leave_out=None if record.get("watched_threat") == threat else "watch/robust_accuracy"
    )
    pretrained = f"the teacher's backbone {config.teacher.backbone} was pretrained on other data"
    return Teacher(
        # Always from the file, so that a cache hit and a miss give the same teacher.
        load_model(folder / MODEL_FILE, trust=True),
        checkpoint_digest(folder, run.cache),
        pretrained if config.teacher.name == "pretrained" else record.get("outside_data"),
        [],
        cached,
        record.get("images_per_second"),
    )


def _cache_folder(run: Run, as_student: bool) -> Path:
    def folder_of(recipe: dict[str, Any]) -> Path:
        return folder_for_code(run.cache / "teachers" / digest_of(recipe), code_of(recipe), say=run.world.say)

    if (run.config.trainer.precision, run.precision) == ("auto", "16-mixed") and not as_student:
        # Where auto now means float16 it once meant float32, and that teacher is at least as good.
        older = folder_of(_recipe(replace(run, identity=run.identity.with_precision("32-true"))))
        if _sound_record(older, run.cache):
            return older
    return folder_of(_recipe(run))


def _recipe(run: Run) -> dict[str, Any]:
    config, teacher = run.config, run.config.teacher
    shared = {"format": _FORMAT, "labelled": run.inputs.labelled.digest, "flip": config.data.flip}
    if teacher.name == "pretrained":
        return shared | {"backbone": teacher.backbone, "resolution": teacher.resolution}
    model, changed = teacher_model(config), run.identity.changed("teacher")
    # Format 1 has a place of its own for each of these. Keys that came later go under `more`, unless at their default.
    placed = ("seed", "data.crop_padding", "data.flip", "teacher.", "trainer.")
    more = {key: value for key, value in changed.items() if not key.startswith(placed)}
    files = {
        key.rpartition(".")[2]: checkpoint_digest(path, run.cache, key) for key, path in weight_files(model).items()
    }
    recipe = shared | {
        "seed": config.seed,
        "crop_padding": config.data.crop_padding,
        "model": model_recipe(model) | files,
        "schedule": teacher.schedule.model_dump(mode="json", exclude_defaults=True),
        "trainer": {key: value for key, value in changed.items() if key.startswith("trainer.")},
    }
    return recipe | ({"more": more} if more else {})


def _sound_record(folder: Path, cache: Path) -> dict[str, Any] | None:
    """None if the entry is unfinished, or if a purge or a fault of the disk has touched it."""
    record, file = read_record(folder / _DONE), folder / MODEL_FILE
    if record is None or not is_whole(file):
        return None
    return record if "digest" not in record or record["digest"] == file_digest(file, cache) else None


def _make(run: Run, folder: Path, history: History) -> dict[str, Any]:
    world, recipe = run.world, _recipe(run)

    def begin() -> None:
        if (folder / _DONE).exists():
            world.say(f"The teacher in {folder} is damaged or incomplete, and will be made again.")
            (folder / _DONE).unlink()
        store_code(folder, code_of(recipe))

    def finish() -> dict[str, Any]:
        digest = file_digest(folder / MODEL_FILE, run.cache)
        record = {"format": _FORMAT, "recipe": recipe, "digest": digest, "watched_threat": run.config.threat.plain()}
        write_json(folder / _DONE, record | made)
        (folder / CHECKPOINT_FILE).unlink(missing_ok=True)
        return record | made

    world.on_main(begin)
    made = _fit_probe(run, folder) if run.config.teacher.name == "pretrained" else _train(run, folder, history)
    # Nothing may be cached under the digest of images that have changed meanwhile.
    world.on_main(run.inputs.check_unchanged)
    return world.on_main(finish)


def _train(run: Run, folder: Path, history: History) -> dict[str, Any]:
    config, labelled, schedule = run.config, run.inputs.labelled, run.config.teacher.schedule
    start = start_network(teacher_model(config), labelled, config.seed, "teacher", trust=config.trust)
    network, description, outside_data, _ = start
    check_network(network, labelled, "The teacher", gradients=False, training=True)
    objective = Standard(
        network, compile=will_compile(config, schedule, labelled, run.world), seed=derive_seed(config.seed, "teacher")
    )
    data = data_module(config, labelled, None, schedule, "teacher")
    fitted = run.fit(objective, data, name="teacher", folder=folder, history=history, description=description)
    facts = {"outside_data": outside_data} if outside_data else {}
    run.world.on_main(lambda: save_model(fitted.network, folder / MODEL_FILE, description, **facts))
    return {"images_per_second": fitted.images_per_second, **facts}


def _fit_probe(run: Run, folder: Path) -> dict[str, Any]:
    def work() -> None:
        teacher, labelled = run.config.teacher, run.inputs.labelled
        probe = LinearProbe(teacher.backbone, teacher.resolution, labelled.num_classes, download=True)
        fit_linear_probe(probe, labelled, flip=run.config.data.flip, world=World(run.world.device))
        save_model(probe, folder / MODEL_FILE)

    run.world.on_main(work)
    return {"images_per_second": None}
