"""The lines that a run prints before it starts and when it is done."""

import time
from typing import Any

import torch
from torch import nn

from rst._runtime.hardware import describe_hardware
from rst.attacks import frozen
from rst.config import Model, Schedule, Threat
from rst.data.datamodule import steps_per_epoch
from rst.pipeline.networks import teacher_model
from rst.pipeline.objectives import will_compile
from rst.pipeline.run import Run


def describe_plan(run: Run, student: nn.Module) -> str:
    config, inputs, world = run.config, run.inputs, run.world
    data = f"{config.data.name}, {len(inputs.labelled):,} labelled images"
    if inputs.validation is not None:
        data += f", {len(inputs.validation):,} for validation"
    if inputs.pool is not None:
        labels = {"shipped": "with its shipped labels", "teacher": "labelled by the teacher", "none": "unlabelled"}
        data += f", a pool of {len(inputs.pool):,} ({config.pool.name}) {labels[inputs.label_source]}"
    teacher = config.teacher.checkpoint or _training(run, teacher_model(config), config.teacher.schedule)
    if config.teacher.name == "pretrained":
        teacher = f"{config.teacher.backbone} with a linear head"
    objective = config.objective.target or config.objective.name
    compiles = will_compile(config, config.schedule, inputs.labelled, world)
    why_eager = " (compiling would not pay)" if config.compile == "auto" else ""
    lines = {
        "Run": f"{config.experiment}, budget {config.budget}, seed {config.seed}",
        "Data": data,
        "Teacher": teacher if inputs.label_source == "teacher" else None,
        "Student": f"{objective}, {_training(run, config.model, config.schedule)}",
        "Threat": f"{describe_threat(config.threat)}, evaluated by {config.evaluation.suite_for(config.threat)}",
        "Device": f"{describe_hardware(world.device, world.size)}, {run.precision}, "
        + ("compiled" if compiles else f"eager{why_eager}"),
        "Output": run.folder,
        "Time": _warn_of_duration(run, student) if world.device.type == "cpu" else None,
    }
    return "\n".join(f"{name:<8} {line}" for name, line in lines.items() if line)


def describe_threat(threat: Threat) -> str:
    if threat.epsilon is None:
        return f"rotations to {threat.max_angle:g}° and shifts to {threat.max_shift:g} of the side"
    levels = threat.epsilon * 255
    whole = threat.name == "linf" and abs(levels - round(levels)) < 1e-9
    return f"{threat.name}, radius " + (f"{round(levels)}/255" if whole else f"{threat.epsilon:g}")


def describe_result(report: dict[str, Any], run: Run) -> str:
    rows = {"teacher": report["teacher"], "student": report}
    if selection := report["selection"]:
        rows = {
            "teacher": report["teacher"],
            f"best (epoch {selection['best_epoch']})": report,
            "last": selection["last"],
        }
    lines = [f"\n{'':<18}{'standard':>9}{'robust':>9}   on {report['examples']:,} test images"]
    lines += [
        f"{name:<18}{row['standard_accuracy']:>9.1%}{row['robust_accuracy']:>9.1%}" for name, row in rows.items() if row
    ]
    lines += [f"Warning: {warning}" for warning in report["warnings"]]
    if report["outside_data"]:
        lines.append(f"Outside data: {report['outside_data']}.")
    return "\n".join([*lines, f"Report: {run.folder / 'report.json'}"])


def _training(run: Run, model: Model, schedule: Schedule) -> str:
    name = model.target or f"WRN-{model.depth}-{model.width}"
    return f"{name}, {_steps(run, schedule):,} steps of {schedule.batch_size}"


def _steps(run: Run, schedule: Schedule) -> int:
    return schedule.epochs * steps_per_epoch(schedule, len(run.inputs.labelled))


def _warn_of_duration(run: Run, student: nn.Module) -> str | None:
    """Time the student's forward pass, and count the passes that training needs; a backward pass is two."""
    config = run.config
    search = config.attack.tries if config.threat.name == "spatial" else 2 * config.attack.steps
    passes = (
        _steps(run, config.schedule) * config.schedule.batch_size * (6 + search if config.attacks_in_training else 3)
    )
    if run.inputs.label_source == "teacher" and config.teacher.name == "scratch" and not config.teacher.checkpoint:
        passes += 3 * _steps(run, config.teacher.schedule) * config.teacher.schedule.batch_size
    height, width, channels = run.inputs.labelled.image_shape
    images, seconds = torch.zeros(8, channels, height, width), []
    with torch.no_grad(), frozen(student), torch.autocast("cpu", enabled=run.precision == "bf16-mixed"):
        for _ in range(3):
            started = time.perf_counter()
            student(images)
            seconds.append(time.perf_counter() - started)
    hours = passes * min(seconds) / len(images) / run.world.size / 3600
    if hours < 2 or config.budget in ("laptop", "smoke"):
        return None
    duration = f"{hours:.0f} hours" if hours < 72 else f"{hours / 24:.0f} days"
    return f"roughly {duration} on this CPU. Use a GPU, or add budget=laptop for a run of minutes."
