"""Teacher → pseudo-labels → student → evaluation. Each stage leaves a mark last, so a second call resumes."""

from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from rst._runtime.hardware import describe_hardware, pick_device, pick_precision, versions
from rst._runtime.storage import default_cache_dir, is_read_only
from rst._runtime.world import World
from rst.config import TrainConfig
from rst.models import save_model
from rst.objectives import Objective
from rst.pipeline.announcing import describe_plan
from rst.pipeline.code import code_of, folder_for_code, store_code, stored_code
from rst.pipeline.evaluation import check_evaluation, evaluate_run
from rst.pipeline.folder import CHECKPOINT_FILE, MODEL_FILE, REPORT_FILE, make_once, read_report
from rst.pipeline.identity import identify, idle_settings
from rst.pipeline.inputs import gather_inputs, leak_warnings
from rst.pipeline.networks import Start, check_network, model_label, network_label, start_network
from rst.pipeline.objectives import objective_class, objective_warnings, student_objective
from rst.pipeline.placing import place_run
from rst.pipeline.pool import label_pool, log_pool
from rst.pipeline.report import Report, describe_result
from rst.pipeline.restoring import lost_models, restore_models
from rst.pipeline.run import Run
from rst.pipeline.student import about, obtain_student
from rst.pipeline.teacher import as_teachers_run, obtain_teacher
from rst.pipeline.tracking import names_of, settings_record, tracking
from rst.training.fitting import check_batches, check_trainer
from rst.training.guard import is_guarded

if TYPE_CHECKING:
    import wandb

_IN_SUMMARY = "standard_accuracy robust_accuracy standard_accuracy_all teacher_accuracy labelled images_per_second"


def run_experiment(config: TrainConfig, world: World | None = None) -> tuple[Path, dict[str, Any]]:
    """Run, resume or look up the experiment. Returns its folder and its report."""
    world = world or World(pick_device(config.trainer.accelerator, config.trainer.device_indices[0]))
    folder, report = run_command(config, world, typed=(), swept={})
    return folder, cast(dict[str, Any], report)


def run_command(
    config: TrainConfig, world: World, *, typed: Iterable[str], swept: Mapping[str, str]
) -> tuple[Path, Report]:
    """`typed` are the keys that the user set by hand, and `swept` this run's values of those that its sweep varies."""
    run = _plan(config, world, swept)
    named = " ".join(run.inputs.warnings + objective_warnings(config))
    for line in idle_settings(config, run.inputs, [key for key in typed if f"{key} " not in named]):
        world.say(f"Warning: {line}")
    # A finished run needs no network, and a pretrained one would have to be fetched.
    student = None if world.on_main(lambda: read_report(run.folder)) else _prepare_student(run)
    report, is_new = make_once(
        run.folder, settings_record(run), world, lambda: _make_report(run, *(student or _prepare_student(run)))
    )
    if not is_new:
        world.say(f"This run is finished already: {run.folder}")
    world.on_main(partial(_tend_finished, run))
    world.say(describe_result(report, run.folder))
    return run.folder, report


def _plan(config: TrainConfig, world: World, swept: Mapping[str, str]) -> Run:
    """Everything that can be refused is refused here and in `_prepare_student`, before any training."""
    check_trainer(config.trainer, world)
    check_batches(config.trainer, world, config.schedule, with_pool=config.pool.role != "unused")
    cache = config.cache_dir or default_cache_dir()
    inputs = gather_inputs(config, cache)
    if inputs.label_source == "teacher":
        check_batches(config.trainer, world, config.teacher.schedule, with_pool=False)
    check_evaluation(config, inputs)
    identity = identify(config, inputs, pick_precision(config.trainer.precision, world.device), cache)
    identity, folder = world.on_main(partial(place_run, config, identity, model_label(config.model), swept, world))
    code = code_of(identity.settings)
    folder = world.on_main(partial(folder_for_code, folder, code, chosen=config.run_dir is not None, say=world.say))
    return Run(config, inputs, identity, code, folder, cache, world)


def _prepare_student(run: Run) -> tuple[Start, Objective]:
    config, labelled = run.config, run.inputs.labelled
    start = start_network(config.model, labelled, config.seed, "student", trust=config.trust)
    trials = {
        # Rotations and shifts have no radius, and are searched without gradients.
        "gradients": objective_class(config).attacks and config.threat.epsilon is not None,
        # A user's objective may want more than logits from the training pass, such as a second head's.
        "train_logits": config.objective.target is None,
    }
    check_network(start.network, labelled, "The model", training=True, **trials)
    objective = student_objective(config, start.network, labelled, run.world)
    is_guarded(config.guard, objective)  # for its refusal
    return start, objective


def _make_report(run: Run, start: Start, objective: Objective) -> dict[str, Any]:
    world = run.world
    world.on_main(partial(store_code, run.folder, run.code))
    world.say(describe_plan(run, start))
    warnings = [*run.inputs.warnings, *start.notices, *objective_warnings(run.config)]
    warnings += world.on_main(partial(leak_warnings, run.config, run.inputs, run.cache))
    for warning in warnings:
        world.say(f"Warning: {warning}")
    with tracking(run) as tracker:
        report = _stages(run, start, objective, tracker)
        if tracker:
            tracker.summary.update({name: report[name] for name in _IN_SUMMARY.split()})
    world.on_main(run.inputs.check_unchanged)
    return report | {"warnings": warnings + report["warnings"]}


def _stages(run: Run, start: Start, objective: Objective, tracker: "wandb.Run | None") -> dict[str, Any]:
    teacher = obtain_teacher(run, tracker) if run.inputs.label_source == "teacher" else None

    pool, pool_labels = label_pool(run, teacher)
    if pool_labels:
        log_pool(run, pool_labels, tracker)

    facts = about(run, start.outside_data, teacher.outside_data if teacher else None)
    # With a checkpoint of its own, the run was begun by a release that did not yet share this training.
    shared = None if run.world.on_main((run.folder / CHECKPOINT_FILE).exists) else as_teachers_run(run)
    if shared:
        baseline = obtain_teacher(shared, tracker, as_student=True)
        run.world.on_main(lambda: save_model(baseline.network, run.folder / MODEL_FILE, start.description, **facts))
        training: dict[str, Any] = {"images_per_second": baseline.images_per_second, "selection": None, "warnings": []}
    else:
        training = obtain_student(run, objective, start, pool, teacher, facts, tracker)

    figures = evaluate_run(run, teacher.network if teacher else None, training["selection"])
    return {
        "format": 1,
        **figures,
        "warnings": (teacher.notices if teacher else []) + training["warnings"] + figures["warnings"],
        "method": vars(type(objective)).get("display_name", type(objective).__name__),
        "network": network_label(start.description),
        "labelled": len(run.inputs.labelled),
        "pool": len(pool or ()),
        "pool_labels": pool_labels,
        "guard": training.get("guard"),
        "outside_data": facts.get("outside_data"),
        "images_per_second": training["images_per_second"],
        "precision": run.precision,
        "parameters": sum(parameter.numel() for parameter in start.network.parameters()),
        "seed": run.config.seed,
        "hardware": describe_hardware(run.world.device, run.world.size),
        "versions": versions(),
        **names_of(run),
    }


def _tend_finished(run: Run) -> None:
    folder, say = run.folder, run.world.say
    if run.code and not stored_code(folder):
        say(f"It has no fingerprint of {' and '.join(run.code)}, so an edit to that code since then goes unnoticed.")
    for line in restore_models(folder):
        say(line)
    if lost := lost_models(folder):
        say(f"Warning: {folder / lost[0]} is lost or damaged. Delete {REPORT_FILE} there to have it made again.")
    elif not run.config.keep_checkpoint and not is_read_only(folder):
        (folder / CHECKPOINT_FILE).unlink(missing_ok=True)
