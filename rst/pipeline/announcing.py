"""The lines that a run prints before it starts."""

import time

import torch
from torch import nn

from rst._runtime.hardware import describe_hardware
from rst.attacks import frozen
from rst.config import Schedule
from rst.config._threat import threat_text
from rst.data.batches import steps_per_epoch
from rst.objectives import Standard
from rst.pipeline.networks import Start, model_label, network_label, teacher_model
from rst.pipeline.objectives import attack_label, objective_label, step_passes, will_compile
from rst.pipeline.run import Run


def describe_plan(run: Run, start: Start) -> str:
    config, inputs, world = run.config, run.inputs, run.world
    data = f"{config.data.name}, {len(inputs.labelled):,} labelled images"
    if inputs.validation is not None:
        data += f", {len(inputs.validation):,} for validation"
    if inputs.pool is not None:
        labels = {"shipped": "with its shipped labels", "teacher": "labelled by the teacher", "none": "unlabelled"}
        data += f", a pool of {len(inputs.pool):,} ({config.pool.name}) {labels[inputs.label_source]}"
    compiles = will_compile(config, config.schedule, inputs.labelled, world)
    why_eager = " (compiling would not pay)" if config.compile == "auto" else ""
    threat = threat_text(config.threat.plain()).label
    lines = {
        "Run": f"{config.experiment}, budget {config.budget}, seed {config.seed}",
        "Read": f"\n{'':<9}".join(inputs.read),
        "Data": data,
        "Teacher": _teacher(run) if inputs.label_source == "teacher" else None,
        "Student": f"{network_label(start.description)}, {_length(run, config.schedule)}",
        "Loss": objective_label(config),
        "Attack": attack_label(config),
        "Threat": f"{threat}, evaluated by {config.evaluation.suite_for(config.threat)}",
        "Device": f"{describe_hardware(world.device, world.size)}, {run.precision}, "
        + ("compiled" if compiles else f"eager{why_eager}"),
        "Output": run.folder,
        "Time": _warn_of_duration(run, start.network) if world.device.type == "cpu" else None,
    }
    return "\n".join(f"{name:<8} {line}" for name, line in lines.items() if line)


def _teacher(run: Run) -> str:
    teacher = run.config.teacher
    if teacher.name == "pretrained":
        return f"{teacher.backbone} with a linear head"
    return str(teacher.checkpoint or f"{model_label(teacher_model(run.config))}, {_length(run, teacher.schedule)}")


def _length(run: Run, schedule: Schedule) -> str:
    return f"{_steps(run, schedule):,} steps of {schedule.batch_size}, {schedule.target or schedule.optimizer}"


def _steps(run: Run, schedule: Schedule) -> int:
    return schedule.epochs * steps_per_epoch(schedule, len(run.inputs.labelled))


def _warn_of_duration(run: Run, student: nn.Module) -> str | None:
    """Time the student's forward pass, and count how many such passes the training is worth."""
    config = run.config
    if config.budget in ("laptop", "smoke", "sprint"):
        return None
    passes = _steps(run, config.schedule) * config.schedule.batch_size * step_passes(config)
    if run.inputs.label_source == "teacher" and config.teacher.name == "scratch" and not config.teacher.checkpoint:
        passes += Standard.passes * _steps(run, config.teacher.schedule) * config.teacher.schedule.batch_size
    height, width, channels = run.inputs.labelled.image_shape
    images, seconds = torch.zeros(8, channels, height, width), []
    with torch.no_grad(), frozen(student), torch.autocast("cpu", enabled=run.precision == "bf16-mixed"):
        for _ in range(3):
            started = time.perf_counter()
            student(images)
            seconds.append(time.perf_counter() - started)
    hours = passes * min(seconds) / len(images) / run.world.size / 3600
    if hours < 2:
        return None
    duration = f"{hours:.0f} hours" if hours < 72 else f"{hours / 24:.0f} days"
    return f"roughly {duration} on this CPU. Use a GPU, or add budget=sprint for a run of minutes."
