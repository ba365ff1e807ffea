"""The first stage: the teacher. It is cached under a digest of all that determines it, so a sweep trains it once.

To add a kind of teacher, give it a spec in plan.py, a line in `resolve` and a branch in `get_teacher`.
"""

from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from typing import Any, NamedTuple

from rst._runtime.storage import digest_of, write_bytes
from rst.config._identity import STAGE_VERSIONS, digest_of_settings
from rst.data import Pool
from rst.data.stores import integers_digest
from rst.models import save_model
from rst.models.feeding import Feeding
from rst.models.teaching import as_teacher
from rst.pipeline.backbone import fit_probe
from rst.pipeline.build import build
from rst.pipeline.given_models import checkpoint_inputs
from rst.pipeline.label_doubts import write_label_doubts
from rst.pipeline.networks import check_network, model_label, outside_data_of
from rst.pipeline.plan import BackboneTeacher, CheckpointTeacher, FunctionTeacher, TeacherSpec, Training
from rst.pipeline.run import Run
from rst.pipeline.store.cache import load_or_make
from rst.pipeline.store.keys import checkpoint_digest, teacher_settings
from rst.pipeline.store.record import InputRecord, folder_for_inputs, record_inputs
from rst.pipeline.store.run_folder import CHECKPOINT_FILE, MODEL_FILE, TEACHER_MODEL_FILE, read_settings
from rst.pipeline.teacher_function import teacher_from_function
from rst.pipeline.trained_teacher import TrainedTeacher, find_first_teacher, note_first_teacher, teacher_in
from rst.pipeline.training import Destination, finished_training, replay_curves, train
from rst.training.history import History


def get_teacher(spec: TeacherSpec, pool: Pool | None, run: Run) -> TrainedTeacher:
    """Train, load or call the run's teacher. `pool` has no labels."""
    if isinstance(spec, FunctionTeacher):
        teacher = teacher_from_function(spec, pool, run)
    elif isinstance(spec, CheckpointTeacher):
        teacher = _from_checkpoint(spec, run)
    elif first := run.world.on_main(partial(find_first_teacher, run)):
        teacher = teacher_in(run.folder / TEACHER_MODEL_FILE, first, run)
    else:
        teacher = _from_cache(spec, pool, run)
    run.world.on_main(partial(note_first_teacher, teacher, run.folder))
    if isinstance(spec, BackboneTeacher):
        run.world.on_main(partial(write_label_doubts, teacher.network(), run))
    if pool and run.inputs.pool_digest and run.inputs.dataset.ignored and not teacher.outside_data:
        return replace(teacher, outside_data="a pretrained backbone found the pool's junk")
    return teacher


class CacheEntry(NamedTuple):
    """Where in the cache a teacher is, or will be."""

    destination: Destination
    record: InputRecord


def cache_entry(spec: Training | BackboneTeacher, pool: Pool | None, run: Run) -> CacheEntry:
    labelled, test = run.inputs.labelled, run.inputs.dataset.test
    facts = Feeding.of_training(labelled, test=test).as_extra()
    if isinstance(spec, BackboneTeacher):
        settings, what = asdict(spec), f"a teacher: a linear probe on {spec.backbone}"
    else:
        settings = teacher_settings(spec, run.cache)
        what = f"a teacher or standard model: {model_label(spec.model)}, seed {spec.seed}"
    record = record_inputs(settings, run.cache)
    if settings.get("model.checkpoint"):
        record |= checkpoint_inputs("model.checkpoint", run.given["model.checkpoint"], run.cache)
    images = [labelled.digest, _pool_digest(pool) if pool and spec.uses_pool else None]
    key = digest_of([STAGE_VERSIONS["version.teacher"], digest_of_settings(settings), images, facts])
    folder = run.world.on_main(partial(folder_for_inputs, run.cache / "teachers" / key, record, run.world.say))
    return CacheEntry(Destination(folder, facts, run.exposure.teacher, {"what": what}), record)


def load_or_train(entry: CacheEntry, run: Run, make: Callable[[], object]) -> tuple[dict[str, Any], bool]:
    """The content of the entry's training.json, and whether `make` had to be called."""
    folder = entry.destination.folder
    load = partial(finished_training, folder, run.cache)
    training, is_new = load_or_make(
        folder, "the same teacher", run.world, load=load, make=make, record=entry.record, made_for=run.folder
    )
    if is_new:
        run.world.on_main(lambda: (folder / CHECKPOINT_FILE).unlink(missing_ok=True))
    else:
        run.world.say(f"The teacher is in the cache: {folder}")
    return training, is_new


def _from_cache(spec: Training | BackboneTeacher, pool: Pool | None, run: Run) -> TrainedTeacher:
    entry, world = cache_entry(spec, pool, run), run.world
    to = entry.destination

    def make() -> None:
        if isinstance(spec, Training):
            train(spec, build(spec, run.inputs.labelled, trust=run.trust), pool, to, run, "teacher")
        else:
            world.on_main(partial(_fit_probe, spec, pool, to, run))

    training, is_new = load_or_train(entry, run, make)
    if not is_new:
        replay_curves(to.folder, training, run, History(None, run.tracker, "teacher/"))
    own = run.folder / TEACHER_MODEL_FILE
    world.on_main(lambda: write_bytes(own, (to.folder / MODEL_FILE).read_bytes()))
    return teacher_in(own, training["digest"], run)


def _fit_probe(spec: BackboneTeacher, pool: Pool | None, to: Destination, run: Run) -> None:
    to.save(fit_probe(spec, pool, run))
    to.mark_finished({}, run)


def _from_checkpoint(spec: CheckpointTeacher, run: Run) -> TrainedTeacher:
    loaded = run.given["teacher.checkpoint"]
    network, lines = as_teacher(loaded, run.inputs.labelled)
    check_network(network, run.inputs.labelled, f"teacher.checkpoint={spec.path}", gradients=False)
    run.warn("teacher.checkpoint", *loaded.notices)
    for line in lines:
        run.world.say(line)
    outside_data, own = outside_data_of(loaded, "teacher"), run.folder / TEACHER_MODEL_FILE
    facts = loaded.extra | ({"outside_data": outside_data} if outside_data else {})
    run.world.on_main(lambda: save_model(loaded.model, own, loaded.description, learnt=loaded.learnt, **facts))
    return TrainedTeacher(
        lambda: network,
        checkpoint_digest(spec.path, run.cache),
        checkpoint_inputs("teacher.checkpoint", loaded, run.cache),
        outside_data,
        origin={
            "path": str(spec.path.absolute()),
            "identity": (read_settings(loaded.file.parent) or {}).get("identity"),
        },
    )


def _pool_digest(pool: Pool) -> str:
    return digest_of([pool.images.images_digest, None if pool.kept is None else integers_digest(pool.kept)])
