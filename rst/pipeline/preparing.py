"""All that happens before a run's first stage. What can be refused is refused here, or when the student is built."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from rst import __version__
from rst._runtime.storage import default_cache_dir
from rst._runtime.targets import locate
from rst._runtime.world import World
from rst.config import TrainConfig
from rst.config._identity import Identity
from rst.config._schema import flat_values
from rst.data.splits import random_sample
from rst.data.stores import integers_digest
from rst.errors import RstError
from rst.evaluation import check_suite
from rst.models.feeding import Feeding
from rst.models.loading import Checkpoint
from rst.pipeline.duplicates import without_copies
from rst.pipeline.given_models import checkpoint_inputs, open_given_models
from rst.pipeline.inputs import Inputs, gather_inputs, has_published_splits
from rst.pipeline.leaks import prevent_leaks
from rst.pipeline.plan import FunctionTeacher, Plan, Training
from rst.pipeline.resolving import resolve
from rst.pipeline.run import Run
from rst.pipeline.store.cache import require_own_folder
from rst.pipeline.store.keys import identify
from rst.pipeline.store.placing import place_run, twin_folders
from rst.pipeline.store.record import InputRecord, code_in, folder_for_inputs, record_inputs, stored_inputs
from rst.pipeline.store.resuming import code_named_by, resumed_identity
from rst.training import Probe
from rst.training.fitting import check_batches, check_trainer

# rst fills these in too, but they are choices in their own right, and do not follow from another key.
_NEVER_AUTOMATIC = (
    *("trainer.precision", "pool.labels", "objective.beta"),
    *("evaluation.suite", "evaluation.steps", "evaluation.restarts"),
)


class PreparedRun(NamedTuple):
    plan: Plan
    run: Run
    record: InputRecord | None
    """The user's code and files that the run depends on. None where an older run, which has none, is resumed."""
    names: dict[str, Any]
    """What both settings.json and report.json say about which run this is."""


def prepare_run(asked: TrainConfig, world: World, swept: Mapping[str, str], *, brief: bool = False) -> PreparedRun:
    """Read the data, resolve the config and find the run's folder.

    `swept` are this run's values of the keys that its sweep varies, which go into a new folder's name.
    """
    if asked.trainer.model_extra or asked.trainer.callbacks:
        check_trainer(asked.trainer, world)
    cache = asked.cache_dir or default_cache_dir()
    inputs = gather_inputs(asked, cache)
    if not (asked.allow_leak or has_published_splits(asked.data)):
        inputs = without_copies(inputs, cache, world)
    plan = resolve(asked, inputs, world.device)
    _check(plan, inputs, world)
    given = open_given_models(plan, asked.trust, cache)
    inputs, exposure = prevent_leaks(plan, inputs, given, cache)

    identity = identify(plan, inputs, cache)
    if asked.resume:
        identity, folder = resumed_identity(asked.resume, identity), asked.resume
    else:
        precision, folder = world.on_main(partial(place_run, asked, identity, swept, world))
        if precision != plan.config.trainer.precision:
            trainer = asked.trainer.model_copy(update={"precision": precision})
            plan = resolve(asked.model_copy(update={"trainer": trainer}), inputs, world.device)
            identity = identify(plan, inputs, cache)
    record = world.on_main(partial(_record_inputs, identity, inputs, given, cache))
    if asked.run_dir is None:
        folder = world.on_main(partial(folder_for_inputs, folder, record, world.say))
    world.on_main(partial(require_own_folder, folder, "train"))

    config, test = plan.config, inputs.dataset.test
    watched = exposure.student.without(random_sample(test, config.watch.examples), cache)
    run = Run(
        inputs=inputs,
        folder=folder,
        cache=cache,
        world=world,
        trust=config.trust,
        trusts_own_files=config.trust or bool(code_named_by(flat_values(config))),
        watch=Probe(watched, plan.evaluation.threat, config.watch.steps) if len(watched) else None,
        watch_interval=config.watch.min_interval,
        checkpoint_minutes=config.checkpoint_minutes,
        sends_images=config.logger.images
        or (config.data.name != "custom" and not (inputs.pool and config.pool.name == "files")),
        given=given,
        exposure=exposure,
        feeding=Feeding.of_training(inputs.labelled, threat=config.threat, attack=config.attack, test=test).as_extra(),
        student_key=identity.student,
        twins=partial(twin_folders, identity, record, {config.runs_root, folder.parent}),
        is_brief=brief,
    )
    has_no_record = asked.resume and world.on_main(partial(stored_inputs, folder)) is None
    return PreparedRun(plan, run, None if has_no_record else record, _names(asked, identity, record))


def _check(plan: Plan, inputs: Inputs, world: World) -> None:
    for training in (plan.student, plan.teacher):
        if isinstance(training, Training):
            check_batches(training.trainer, world, training.schedule, with_pool=training.uses_pool)
    if isinstance(plan.teacher, FunctionTeacher):
        locate("teacher._target_", plan.teacher.target)
    if plan.labels.source == "teacher" and plan.labels.pool.select not in ("all", "auto"):
        locate("pool.select", plan.labels.pool.select)
    suite = plan.evaluation.suite
    check_suite(suite, plan.evaluation.threat, inputs.labelled.num_classes, inputs.labelled.image_shape)
    if suite.evaluator().brings_images:
        raise RstError(
            f"evaluation={suite.name} reads its own images from data.path, so it cannot end a training. "
            f"Run it afterwards: python -m rst.evaluate checkpoint=RUN evaluation={suite.name} data.path=FOLDER"
        )


def _record_inputs(identity: Identity, inputs: Inputs, given: Mapping[str, Checkpoint], cache: Path) -> InputRecord:
    # Neither changes the weights, but the model's file has the names, and the report scores the teacher by the labels.
    pool_labels = inputs.pool_labels if inputs.pool_digest and inputs.label_source == "teacher" else None
    record = record_inputs(
        identity.settings,
        cache,
        class_names=inputs.labelled.class_names,
        pool_labels=None if pool_labels is None else integers_digest(pool_labels),
    )
    for key, loaded in given.items():
        record |= checkpoint_inputs(key, loaded, cache)
    return record


def _names(asked: TrainConfig, identity: Identity, record: InputRecord) -> dict[str, Any]:
    values = flat_values(asked)
    automatic = [
        key
        for key in identity.settings
        if values.get(key, ...) in (None, "auto") and identity.settings[key] is not None
    ]
    return {
        "kind": "train",
        "release": __version__,
        "identity": identity.digest,
        "group": identity.group,
        "student": identity.student,
        "code": code_in(record),
        "experiment": asked.experiment,
        "budget": asked.budget,
        "sweep": asked.sweep,
        "settings": identity.settings,
        "automatic": [key for key in automatic if key not in _NEVER_AUTOMATIC],
    }
