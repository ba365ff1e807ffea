"""The last stage: the student, and its teacher, are evaluated on the test set."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from torch import nn

from rst.attacks import Linf
from rst.data.splits import random_sample
from rst.evaluation import Evaluation, Suite
from rst.evaluation.result import accuracy_by_class
from rst.evaluation.running import measure
from rst.models import load_model
from rst.models.architectures import network_label
from rst.pipeline.leaderboard import write_model_info
from rst.pipeline.plan import Scoring
from rst.pipeline.run import Run
from rst.pipeline.store.run_folder import LAST_FILE, MODEL_FILE
from rst.pipeline.trained_teacher import TrainedTeacher
from rst.teachers import pseudo_label

_LABELLED_SAMPLE = 1000


def evaluate_run(
    spec: Scoring, teacher: TrainedTeacher | None, selection: dict[str, Any] | None, run: Run
) -> dict[str, Any]:
    """The report's results. With model `selection`, the last epoch is evaluated beside the best one."""
    test, world = run.inputs.dataset.test, run.world
    student: Any = load_model(run.folder / MODEL_FILE, trust=run.trusts_own_files)
    student.learnt_images = run.exposure.student
    evaluation = measure(
        student, test, spec.threat, spec.suite, world=world, folder=run.folder, allow_leak=spec.allow_leak
    )
    results = evaluation.as_report() | {
        "test_digest": test.digest,
        "labelled_accuracy": _labelled_accuracy(student, run),
    }
    info = world.on_main(
        partial(write_model_info, run.folder, results, spec.data_name, network_label(student.description))
    )
    # Whoever trains on their own images wants to see the weak classes at once. For other data, the report has them.
    by_class = accuracy_by_class(results) if spec.data_name == "custom" else []
    for line in info if run.is_brief else by_class + evaluation.notes + info:
        world.say(line)
    run.warn("evaluation", *evaluation.warnings)
    if selection:
        world.say("Evaluating the last epoch's model.")
        last = _measure(spec, load_model(run.folder / LAST_FILE, trust=run.trusts_own_files), "last", run)
        selection = selection | {"chosen": "best", "best": _accuracies(evaluation), "last": _accuracies(last)}
    return results | _teacher_results(spec, teacher, evaluation, run) | {"selection": selection}


def _labelled_accuracy(student: nn.Module, run: Run) -> float:
    """Whether the student has fitted its own labelled images, which is the regime that the paper is about."""
    sample = random_sample(run.inputs.labelled, _LABELLED_SAMPLE)
    return float(np.mean(pseudo_label(student, sample, world=run.world).labels == sample.labels))


def _teacher_results(spec: Scoring, teacher: TrainedTeacher | None, student: Evaluation, run: Run) -> dict[str, Any]:
    if teacher is None or teacher.test_accuracy is not None:
        return {"teacher_accuracy": teacher and teacher.test_accuracy, "teacher": None}
    suite, most = spec.suite, spec.teacher_examples
    if student.details.get("measure", "attacked") != "attacked":
        # A teacher is not trained for noise, so its smoothed accuracy would say nothing about its labels.
        one_pass = Suite("pgd", 1, steps=1, restarts=1, batch_size=suite.batch_size)
        clean = _measure(replace(spec, threat=Linf(0), suite=one_pass), teacher.network(), "teacher", run)
        return {"teacher_accuracy": _standard_accuracy_on(student.rows, clean), "teacher": None}
    if not run.is_brief:
        run.world.say("Attacking the teacher.")
    fewer = replace(suite, examples=most) if most is not None and most < student.examples else None
    evaluation = _measure(replace(spec, suite=fewer or suite), teacher.network(), "teacher", run)
    accuracies = _accuracies(evaluation)
    if fewer:
        accuracies |= {"standard_accuracy": _standard_accuracy_on(student.rows, evaluation), "attacked_examples": most}
    return {"teacher_accuracy": accuracies["standard_accuracy"], "teacher": accuracies}


def _standard_accuracy_on(rows: np.ndarray, evaluation: Evaluation) -> float:
    """On the student's test images, so that the two can be compared."""
    answers = evaluation.answers
    return float(np.mean((answers.predictions == answers.labels)[np.isin(answers.rows, rows)]))


def _measure(spec: Scoring, network: nn.Module, name: str, run: Run) -> Evaluation:
    """A model besides the student, on the student's test images and without the diagnostics."""
    vars(network)["learnt_images"] = run.exposure.student
    suite, folder = replace(spec.suite, diagnostic_examples=0, save_images=False), run.folder / f"evaluation-{name}"
    return measure(
        network, run.inputs.dataset.test, spec.threat, suite, world=run.world, folder=folder, allow_leak=spec.allow_leak
    )


def _accuracies(evaluation: Evaluation) -> dict[str, Any]:
    return {key: getattr(evaluation, key) for key in ("standard_accuracy", "robust_accuracy", "standard_accuracy_all")}
