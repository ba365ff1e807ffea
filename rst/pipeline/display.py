"""The header with which a run begins, and the table with which it ends."""

from pathlib import Path
from typing import Any

import numpy as np
from tabulate import tabulate

from rst._runtime.hardware import describe_hardware
from rst.attacks.search import traits
from rst.config._threat_text import threat_text
from rst.data.readers.names import listed
from rst.data.sampling import is_skewed
from rst.models.architectures import network_label
from rst.objectives import Objective, Standard
from rst.pipeline.build import Learner, step_passes
from rst.pipeline.networks import model_label
from rst.pipeline.plan import BackboneTeacher, FunctionTeacher, Plan, TeacherSpec, Training
from rst.pipeline.run import Run
from rst.pipeline.store.run_folder import REPORT_FILE, Report, standard_accuracy
from rst.pipeline.timing import seconds_a_pass

# Below this many forward passes, not even a large network takes hours.
_PASSES_WORTH_TIMING = 2_000_000


def describe_plan(plan: Plan, student: Learner, run: Run) -> str:
    config, inputs, world = plan.config, run.inputs, run.world
    labelled = len(inputs.labelled)
    data = f"{config.data.name}, {labelled:,} labelled images"
    if inputs.validation is not None:
        data += f", {len(inputs.validation):,} for validation"
    if inputs.pool is not None:
        labels = {"shipped": "with its shipped labels", "teacher": "labelled by the teacher", "none": "unlabelled"}
        data += f", a pool of {len(inputs.pool):,} ({config.pool.name}) {labels[inputs.label_source]}"
    budget = "" if config.budget == "paper" else f", budget {config.budget}"
    lines = {
        "Run": f"{config.experiment}{budget}, seed {config.seed}",
        "Read": f"\n{'':<9}".join(inputs.log.summary + inputs.log.infos),
        "Data": data,
        "Labels": _class_counts(plan, run),
        "Teacher": plan.teacher and _teacher_label(plan.teacher, labelled),
        "Student": f"{network_label(student.initial.description)}, {_length(plan.student, labelled)}",
        "Loss": objective_label(plan.student, student.objective),
        "Attack": attack_label(student.objective),
        "Threat": f"{threat_text(config.threat.plain()).label}, evaluated by {plan.evaluation.suite.name}",
        "Device": f"{describe_hardware(world.device, world.size)}, {config.trainer.precision}"
        + ", compiled" * plan.student.compile,
        "Output": run.folder,
        "Time": _long_duration(plan, student, run) if world.device.type == "cpu" else None,
    }
    return "\n".join(f"{name:<8} {line}" for name, line in lines.items() if line)


def objective_label(training: Training, objective: Objective) -> str:
    """Such as "TRADES, β = 6"."""
    name, beta = vars(type(objective)).get("display_name", training.objective.target), training.objective.beta
    return f"{name}, β = {beta:g}" if objective.attacks and "beta" in objective.config_keys else name


def attack_label(objective: Objective) -> str | None:
    """The training attack with its step size, or None for an objective that makes none."""
    warm_up = f", ε warmed up over {objective.ramp:.0%} of the steps" if objective.ramp else ""
    return None if objective.search is None else traits(objective.search).label + warm_up


def describe_result(report: Report, folder: Path) -> str:
    teacher = report["teacher"] or {"standard_accuracy": report["teacher_accuracy"]}
    models: dict[str, Any] = {"teacher": teacher, "student": report}
    if selection := report["selection"]:
        models = {"teacher": teacher, f"best (epoch {selection['best_epoch']})": report, "last": selection["last"]}
    rows = [
        (name, standard_accuracy(each), each.get("robust_accuracy"), each.get("balanced_accuracy"))
        for name, each in models.items()
    ]
    table = tabulate(
        [row for row in rows if row[1] is not None],
        ["", "standard", report.get("measure", "robust"), "balanced"],
        "plain",
        floatfmt=".1%",
    )
    clean = report["examples" if report["standard_accuracy_all"] is None else "examples_all"]
    lines = ["", table, f"Standard on {clean:,} test images; {report['attack']['name']} on {report['examples']:,}."]
    if "attacked_examples" in teacher:
        lines.append(f"The teacher was attacked on only {teacher['attacked_examples']:,} images.")
    if origin := report.get("teacher_run"):
        lines.append(f"The teacher was {origin['path']}.")
    if report["outside_data"]:
        lines.append(f"Outside data: {report['outside_data']}.")
    lines += [f"Leak: {leak}" for leak in report.get("leaks", ())]
    return "\n".join([*lines, f"Report: {folder / REPORT_FILE}"])


def result_line(report: Report) -> str:
    line = f"standard {standard_accuracy(report):.1%}, robust {report['robust_accuracy']:.1%}"
    return line + ", with a leak" * bool(report.get("leaks"))


def _class_counts(plan: Plan, run: Run) -> str:
    """The rarest class first, since a long list is cut short."""
    labelled = run.inputs.labelled
    assert labelled.labels is not None
    counts = np.bincount(labelled.labels, minlength=labelled.num_classes)
    names = labelled.class_names or range(len(counts))
    text = listed([f"{names[each]}: {counts[each]:,}" for each in np.argsort(counts, kind="stable")], 10)
    return text + ". Rare classes are drawn more often" * (
        bool(plan.config.data.balance) and is_skewed(labelled.labels)
    )


def _teacher_label(teacher: TeacherSpec, labelled: int) -> str:
    if isinstance(teacher, Training):
        return f"{model_label(teacher.model)}, {_length(teacher, labelled)}" + ", semi-supervised" * teacher.uses_pool
    if isinstance(teacher, BackboneTeacher):
        return f"{teacher.backbone} with a linear head" + ", labels spread over the pool" * teacher.uses_pool
    return teacher.target if isinstance(teacher, FunctionTeacher) else str(teacher.path)


def _length(training: Training, labelled: int) -> str:
    schedule = training.schedule
    return f"{training.steps(labelled):,} steps of {schedule.batch_size}, {schedule.target or schedule.optimizer}"


def _long_duration(plan: Plan, student: Learner, run: Run) -> str | None:
    """A rough time, if that is hours. It is the student's forward pass times the passes that the training is worth."""
    trainings = [(plan.student, step_passes(student.objective)), (plan.teacher, Standard.passes)]
    labelled = run.inputs.labelled
    passes = sum(
        each.steps(len(labelled)) * each.schedule.batch_size * cost
        for each, cost in trainings
        if isinstance(each, Training)
    )
    if passes < _PASSES_WORTH_TIMING:
        return None
    hours = passes * seconds_a_pass(student.initial.network, labelled, run.world.device) / run.world.size / 3600
    if hours < 2:
        return None
    duration = f"{hours:.0f} hours" if hours < 72 else f"{hours / 24:.0f} days"
    return f"roughly {duration} on this CPU. Use a GPU, or add budget=sprint for a run of minutes."
