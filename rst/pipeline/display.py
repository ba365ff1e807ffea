"""What a run prints and what it sends to W&B."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import torch

from rst._runtime.hardware import describe_hardware
from rst._runtime.storage import read_json
from rst._runtime.tracking import wandb_run
from rst._runtime.world import World
from rst.attacks import frozen
from rst.attacks.search import traits
from rst.config import Schedule, TrainConfig
from rst.config._threat_text import threat_text
from rst.data.batches import steps_per_epoch
from rst.objectives import Objective, Standard
from rst.pipeline.build import Student, step_passes
from rst.pipeline.checks import RunWarning
from rst.pipeline.networks import model_label, network_label, teacher_model
from rst.pipeline.run import Run
from rst.pipeline.store.record import code_in
from rst.pipeline.store.run_folder import REPORT_FILE, SETTINGS_FILE, Report, standard_accuracy

if TYPE_CHECKING:
    import wandb

Tracker: TypeAlias = "wandb.Run | None"
CONFIDENCE_EDGES = np.linspace(0, 1, 21)
_IN_SUMMARY = "standard_accuracy robust_accuracy standard_accuracy_all teacher_accuracy labelled images_per_second"


def warn(world: World, warnings: Iterable[RunWarning]) -> None:
    for warning in warnings:
        world.say(f"Warning: {warning.text}")


def describe_plan(run: Run, student: Student) -> str:
    """The header that a run prints before it starts."""
    config, inputs, world = run.config, run.inputs, run.world
    data = f"{config.data.name}, {len(inputs.labelled):,} labelled images"
    if inputs.validation is not None:
        data += f", {len(inputs.validation):,} for validation"
    if inputs.pool is not None:
        labels = {"shipped": "with its shipped labels", "teacher": "labelled by the teacher", "none": "unlabelled"}
        data += f", a pool of {len(inputs.pool):,} ({config.pool.name}) {labels[inputs.label_source]}"
    eager = "eager (compiling would not pay)" if config.compile == "auto" else "eager"
    mode = "compiled" if student.objective.use_compiler else eager
    lines = {
        "Run": f"{config.experiment}, budget {config.budget}, seed {config.seed}",
        "Read": f"\n{'':<9}".join(inputs.read),
        "Data": data,
        "Teacher": _teacher_label(run) if run.has_teacher else None,
        "Student": f"{network_label(student.initial.description)}, {_length(run, config.schedule)}",
        "Loss": objective_label(config, student.objective),
        "Attack": attack_label(student.objective),
        "Threat": f"{threat_text(config.threat.plain()).label}, evaluated by {run.suite.name}",
        "Device": f"{describe_hardware(world.device, world.size)}, {run.precision}, {mode}",
        "Output": run.folder,
        "Time": _long_duration(run, student) if world.device.type == "cpu" else None,
    }
    return "\n".join(f"{name:<8} {line}" for name, line in lines.items() if line)


def objective_label(config: TrainConfig, objective: Objective) -> str:
    """Such as "TRADES, β = 6"."""
    name = vars(type(objective)).get("display_name", config.objective.target)
    return f"{name}, β = {config.objective.beta:g}" if objective.attacks and "beta" in objective.config_keys else name


def attack_label(objective: Objective) -> str | None:
    """The training attack with its resolved step size, or None for an objective that makes none."""
    warm_up = f", ε warmed up over {objective.ramp:.0%} of the steps" if objective.ramp else ""
    return None if objective.search is None else traits(objective.search).label + warm_up


def describe_result(report: Report, folder: Path) -> str:
    """The table of accuracies with which a run ends."""
    teacher = report["teacher"] or {"standard_accuracy": report["teacher_accuracy"]}
    rows: dict[str, Any] = {"teacher": teacher, "student": report}
    if selection := report["selection"]:
        rows = {"teacher": teacher, f"best (epoch {selection['best_epoch']})": report, "last": selection["last"]}
    lines = [f"\n{'':<18}{'standard':>9}{report.get('measure', 'robust'):>10}"]
    for name, row in rows.items():
        if (standard := standard_accuracy(row)) is not None:
            robust = "" if row.get("robust_accuracy") is None else f"{row['robust_accuracy']:>10.1%}"
            lines.append(f"{name:<18}{standard:>9.1%}{robust}")
    clean = report["examples" if report["standard_accuracy_all"] is None else "examples_all"]
    lines.append(f"Standard on {clean:,} test images; {report['attack']['name']} on {report['examples']:,}.")
    if "attacked_examples" in teacher:
        lines.append(f"The teacher was attacked on only {teacher['attacked_examples']:,} images.")
    if origin := report.get("teacher_run"):
        lines.append(f"The teacher was {origin['path']}.")
    lines += [f"Warning: {warning}" for warning in report["warnings"]]
    if report["outside_data"]:
        lines.append(f"Outside data: {report['outside_data']}.")
    return "\n".join([*lines, f"Report: {folder / REPORT_FILE}"])


def show_pool(run: Run, summary: dict[str, Any], tracker: Tracker) -> None:
    """`summary` is the report's `pool_labels`."""
    counts = summary["class_counts"]
    scores = {name: summary[name] for name in ("accuracy", "agreement_with_shipped") if name in summary}
    run.world.say(
        f"Pool labels ({summary['source']}): {sum(counts):,} of {summary['offered']:,} images in use, "
        f"{min(counts):,} to {max(counts):,} a class"
        + "".join(f", {name.replace('_', ' ')} {value:.1%}" for name, value in scores.items())
        + "."
    )
    if tracker:
        import wandb

        names = run.inputs.labelled.class_names or [str(number) for number in range(len(counts))]
        table = wandb.Table(columns=["class", "images"], data=[list(row) for row in zip(names, counts, strict=True)])
        logged: dict[str, Any] = {"classes": wandb.plot.bar(table, "class", "images", title="Pool images by class")}
        if "confidence_counts" in summary:
            logged["confidence"] = wandb.Histogram(np_histogram=(summary["confidence_counts"], CONFIDENCE_EDGES))
        tracker.log({f"pool/{name}": value for name, value in (logged | scores).items()})


def track_pictures(tracker: Tracker, files: Iterable[Path]) -> None:
    if tracker:
        import wandb

        tracker.log({f"pool/{file.stem}": wandb.Image(str(file)) for file in files})


def names_of(run: Run) -> dict[str, Any]:
    """What both settings.json and report.json say about which run this is."""
    config, identity = run.config, run.identity
    return {
        "kind": "train",
        "identity": identity.digest,
        "group": identity.group,
        "student": identity.student,
        "code": code_in(run.record),
        "experiment": config.experiment,
        "budget": config.budget,
        "sweep": config.sweep,
        "settings": identity.settings,
    }


@contextmanager
def tracking(run: Run) -> Iterator[Tracker]:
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


def track_result(tracker: Tracker, report: Report) -> None:
    if tracker:
        tracker.summary.update({name: report[name] for name in _IN_SUMMARY.split()})


def _teacher_label(run: Run) -> str:
    teacher = run.config.teacher
    if teacher.is_trained:
        kind = ", semi-supervised" if teacher.is_semi_supervised else ""
        return f"{model_label(teacher_model(run.config))}, {_length(run, teacher.schedule)}{kind}"
    return str(teacher.target or teacher.checkpoint or f"{teacher.backbone} with a linear head")


def _length(run: Run, schedule: Schedule) -> str:
    return f"{_steps(run, schedule):,} steps of {schedule.batch_size}, {schedule.target or schedule.optimizer}"


def _steps(run: Run, schedule: Schedule) -> int:
    return schedule.epochs * steps_per_epoch(schedule, len(run.inputs.labelled))


def _long_duration(run: Run, student: Student) -> str | None:
    """A rough time, if that is hours. It is the student's forward pass times the passes that the training is worth."""
    config = run.config
    if config.budget in ("laptop", "smoke", "sprint"):
        return None
    passes = _steps(run, config.schedule) * config.schedule.batch_size * step_passes(student.objective)
    if run.has_teacher and config.teacher.is_trained:
        passes += Standard.passes * _steps(run, config.teacher.schedule) * config.teacher.schedule.batch_size
    height, width, channels = run.inputs.labelled.image_shape
    images, seconds = torch.zeros(8, channels, height, width), []
    with torch.no_grad(), frozen(student.initial.network), torch.autocast("cpu", enabled=run.precision == "bf16-mixed"):
        for _ in range(3):
            started = time.perf_counter()
            student.initial.network(images)
            seconds.append(time.perf_counter() - started)
    hours = passes * min(seconds) / len(images) / run.world.size / 3600
    if hours < 2:
        return None
    duration = f"{hours:.0f} hours" if hours < 72 else f"{hours / 24:.0f} days"
    return f"roughly {duration} on this CPU. Use a GPU, or add budget=sprint for a run of minutes."
