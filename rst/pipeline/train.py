"""Robust self-training from start to report. Every stage stores its result, so a second call resumes."""

import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from rst._runtime.hardware import describe_hardware, pick_device, versions
from rst._runtime.storage import is_read_only, write_json
from rst._runtime.world import World
from rst.config import TrainConfig
from rst.config._files import CONF_DIR
from rst.errors import RstError
from rst.models.architectures import network_label
from rst.pipeline.backbone import leave_out_ignored
from rst.pipeline.build import Learner, build
from rst.pipeline.checks import setting_warnings
from rst.pipeline.display import describe_plan, describe_result, result_line
from rst.pipeline.duplicates import screen_pool
from rst.pipeline.evaluation import evaluate_run
from rst.pipeline.plan import Plan
from rst.pipeline.pool import label_pool
from rst.pipeline.preparing import PreparedRun, prepare_run
from rst.pipeline.run import Run, RunWarning
from rst.pipeline.store.cache import load_or_make_report
from rst.pipeline.store.placing import takes_over
from rst.pipeline.store.resuming import resumed_config
from rst.pipeline.store.run_folder import (
    CHECKPOINT_FILE,
    REPORT_FILE,
    SETTINGS_FILE,
    Report,
    lost_models,
    read_record,
    read_report,
    read_settings,
    restore_models,
)
from rst.pipeline.student import adopt_twins_teacher, train_student
from rst.pipeline.teacher import get_teacher
from rst.pipeline.tracking import track_result, tracked

_SECONDS_FILE = "seconds.json"


def _robust_self_training(plan: Plan, student: Learner, run: Run) -> Report:
    """The method: teacher → pool → student → evaluation. Copies of test images leave the pool before all of it."""
    with _timed(run, "duplicates"):
        table = screen_pool(plan.labels, run)
    with _timed(run, "teacher"):
        leave_out_ignored(plan.labels, table, run)
        run.world.on_main(partial(adopt_twins_teacher, run))
        teacher = get_teacher(plan.teacher, table.unlabelled if table else None, run) if plan.teacher else None
    with _timed(run, "pool"):
        pool = label_pool(plan.labels, table, teacher, run)
    with _timed(run, "student"):
        trained = train_student(plan.student, student, pool.for_student, teacher, run)
    with _timed(run, "evaluation"):
        results = evaluate_run(plan.evaluation, teacher, trained.get("selection"), run)

    return results | {
        "pool": len(pool.for_student or ()),
        "pool_labels": pool.summary,
        "teacher_run": teacher and teacher.origin,
        **{name: trained.get(name) for name in ("guard", "outside_data", "images_per_second")},
    }


def run_experiment(config: TrainConfig, world: World | None = None) -> tuple[Path, dict[str, Any]]:
    """Run, resume or look up an experiment, as `python -m rst.train` does.

    Args:
        config: All of the run's settings.
        world: The device and rank of this process. By default it is one process, on the device that `config` picks.

    Returns:
        The run's folder, and the content of its report.json.
    """
    config = resumed_config(config) if config.resume else config
    _require_composed(config)
    return run_command(
        config, world or World(pick_device(config.trainer.accelerator, config.trainer.device_indices[0]))
    )


def run_command(
    config: TrainConfig,
    world: World,
    *,
    user_set: Iterable[str] = (),
    swept: Mapping[str, str] | None = None,
    on_folder: Callable[[Path], None] | None = None,
    brief: bool = False,
) -> tuple[Path, Report]:
    """`run_experiment`, with what only the command line knows.

    Args:
        config: All of the run's settings.
        world: The device and rank of this process.
        user_set: The keys that were set on the command line. Those that have no effect get a warning.
        swept: This run's values of the keys that its sweep varies.
        on_folder: Is told the run's folder as soon as that is known.
        brief: Leave out the header and the tables, which a sweep prints for its first job alone.
    """
    if config.dry_run:
        raise RstError("dry_run=true is for the command python -m rst.train. From Python, leave it unset.")
    if config.resume and (report := read_report(config.resume)):
        world.say(_finished_before(config.resume, report) + "\n" + describe_result(report, config.resume))
        return config.resume, report
    prepared = plan, run, record, _ = prepare_run(config, world, swept or {}, brief=brief)
    if on_folder:
        on_folder(run.folder)
    # In a sweep over experiments, the pool is meant for those that use one.
    for_other_jobs = {"pool.name"} if "experiment" in (swept or {}) else set()
    warnings = setting_warnings(plan, config, (key for key in user_set if key not in for_other_jobs))
    build_student = partial(build, plan.student, run.inputs.labelled, trust=run.trust)
    # A finished run needs no network, and a pretrained one would have to be fetched.
    student = None if world.on_main(partial(read_report, run.folder)) else build_student()
    settings = world.on_main(partial(_settings_to_store, prepared, config))
    report, is_new = load_or_make_report(
        run.folder, settings, record, world, lambda: _make_report(prepared, student or build_student(), warnings)
    )
    world.on_main(partial(_tidy_up, run, config.keep_checkpoint))
    if not is_new:
        world.say(_finished_before(run.folder, report))
    world.say(result_line(report) if brief else describe_result(report, run.folder))
    return run.folder, report


def _require_composed(config: TrainConfig) -> None:
    """A composed config sets every key. On any other, a recipe's name would label settings that are not its own."""
    if config.resume or config.model_fields_set == set(TrainConfig.model_fields):
        return
    for group, name in (("experiment", config.experiment), ("budget", config.budget)):
        if name != "paper" and (CONF_DIR / group / f"{name}.yaml").exists():
            raise RstError(f"{group}={name} names a recipe, whose settings this config does not have. Use rst.run.")


def _finished_before(folder: Path, report: Report) -> str:
    return "\n".join([f"This run is finished already: {folder}", *(f"Warning: {each}" for each in report["warnings"])])


def _settings_to_store(prepared: PreparedRun, asked: TrainConfig) -> dict[str, Any]:
    """The content of settings.json. An unfinished run that is taken over from an older release gets it at once."""
    folder, names = prepared.run.folder, prepared.names
    settings = names | {
        "config": _plain(prepared.plan.config.model_dump(by_alias=True)),
        "precision_was_auto": asked.trainer.precision == "auto",
        # The id is random and stored, so a resume continues the W&B run and a deleted folder starts a new one.
        "wandb_id": uuid.uuid4().hex[:16],
    }
    if takes_over(folder, names, asked):
        stored = read_settings(folder) or {}
        kept = {name: stored[name] for name in ("wandb_id", "precision_was_auto", "automatic")}
        write_json(folder / SETTINGS_FILE, {"format": 1, **settings, **kept})
    return settings


def _make_report(prepared: PreparedRun, student: Learner, warnings: list[RunWarning]) -> Report:
    plan, run, _, names = prepared
    world, stored = run.world, run.world.on_main(partial(read_settings, run.folder))
    assert stored is not None
    world.say(f"{'Output':<8} {run.folder}" if run.is_brief else describe_plan(plan, student, run))
    run.warn("data", *run.inputs.log.warnings)
    run.warn("model", *student.initial.warnings)
    for warning in warnings:
        run.warn(*warning)
    with tracked(run, plan.config.logger, stored) as run:
        results = _robust_self_training(plan, student, run)
        kind, (network, description, *_) = type(student.objective), student.initial
        report = {
            "format": 1,
            **results,
            "leaks": run.exposure.leaks + results["leaks"],
            "warnings": [warning.text for warning in run.warnings],
            "warning_keys": [warning.key for warning in run.warnings],
            "method": vars(kind).get("display_name", kind.__name__),
            "network": network_label(description),
            "labelled": len(run.inputs.labelled),
            "seconds": (read_record(run.folder / _SECONDS_FILE) or {}).get("seconds"),
            "precision": plan.student.trainer.precision,
            "parameters": sum(parameter.numel() for parameter in network.parameters()),
            "seed": plan.student.seed,
            "hardware": describe_hardware(world.device, world.size),
            "versions": versions(),
            **names,
            "automatic": stored["automatic"],
        }
        track_result(run, report)
    world.on_main(run.inputs.log.check_unchanged)
    return report


@contextmanager
def _timed(run: Run, stage: str) -> Iterator[None]:
    """Add up a stage's seconds over resumes, until the stage has been completed once."""
    file, started, completed = run.folder / _SECONDS_FILE, time.perf_counter(), []
    try:
        yield
        completed = [stage]
    finally:
        stored = read_record(file) or {"format": 1, "seconds": {}, "completed": []}
        if run.world.is_main and stage not in stored["completed"]:
            stored["seconds"][stage] = round(stored["seconds"].get(stage, 0) + time.perf_counter() - started, 2)
            # A failure to write the time must not hide the error that ended the stage.
            with suppress(RstError):
                write_json(file, stored | {"completed": stored["completed"] + completed})


def _tidy_up(run: Run, keep_checkpoint: bool) -> None:
    """Restore a finished run's lost model files, and drop its checkpoint if that is not wanted."""
    folder = run.folder
    for line in restore_models(folder, run.trusts_own_files, learnt=run.exposure.student):
        run.world.say(line)
    if lost := lost_models(folder):
        run.world.say(
            f"Warning: {folder / lost[0]} is lost or damaged. Delete {REPORT_FILE} there to have it made again."
        )
    elif not keep_checkpoint and not is_read_only(folder):
        (folder / CHECKPOINT_FILE).unlink(missing_ok=True)


def _plain(value: Any) -> Any:
    """As JSON, with absolute paths, so that `rst.evaluate` finds the run's data from any working directory."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return str(value.absolute()) if isinstance(value, Path) else value
