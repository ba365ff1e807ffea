"""The seconds that each stage of a planned run would take. None stands for a stage that cannot be timed."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
from torch import nn

from rst._runtime.storage import digest_of
from rst.config._schema import flat_values
from rst.data import Pool
from rst.models.pretrained import LinearProbe
from rst.models.teaching import as_teacher
from rst.models.whitening_net import mirroring
from rst.objectives import SemiSupervised
from rst.pipeline.build import build
from rst.pipeline.plan import BackboneTeacher, FunctionTeacher, Plan, TeacherSpec, Training
from rst.pipeline.run import Run
from rst.pipeline.timing import passes_an_image, seconds_a_pass, seconds_a_step

T = TypeVar("T")
_MOST_POOL_IMAGES = 500_000
# Jobs that differ only in these settings, by the last part of their key, are timed once.
_NO_EFFECT_ON_SPEED = {"seed", "subsample", "epsilon", "step_size", "beta", "epochs", "epoch_size", "learning_rate"}


class Estimator:
    """Remembers its timings for the later jobs of a sweep."""

    def __init__(self) -> None:
        self._timings: dict[str, Any] = {}

    def teacher(self, plan: Plan, run: Run, steps_done: int = 0) -> float | None:
        if isinstance(plan.teacher, Training):
            return self.training(plan.teacher, plan, run, steps_done)
        if isinstance(plan.teacher, BackboneTeacher):
            views = 1 if plan.teacher.uses_pool else 1 + plan.teacher.flip
            return self._pass(plan.teacher, plan, run) * len(run.inputs.labelled) * views
        return None if isinstance(plan.teacher, FunctionTeacher) else 0

    def pseudo_labels(self, plan: Plan, run: Run) -> float | None:
        if plan.teacher is None or isinstance(plan.teacher, FunctionTeacher):
            return None
        passes = len(run.inputs.pool or ()) * (2 if plan.labels.mirror else self._views(plan.teacher, plan, run))
        return passes * self._pass(plan.teacher, plan, run) / plan.student.trainer.processes

    def training(self, training: Training, plan: Plan, run: Run, steps_done: int = 0) -> float:
        awp, steps = training.awp, training.steps(len(run.inputs.labelled))
        # A step costs more once AWP has started, so both kinds are timed.
        with_awp = 1 - (awp.start_epoch or 0) / training.schedule.epochs if awp.enabled else 0
        seconds = 0.0
        for fraction, enabled in ((1 - with_awp, False), (with_awp, True)):
            if fraction:
                phase = replace(training, awp=awp.model_copy(update={"enabled": enabled, "start_epoch": 0}))
                start, step = self._once(plan, ["step", training.role, enabled], partial(_time_steps, phase, plan, run))
                seconds += fraction * steps * step
        if training.selection.fraction:
            # About half of the validation images withstand all steps of the attack, at two passes each.
            passes = training.schedule.epochs * len(run.inputs.validation or ()) * training.selection.steps
            seconds += passes * self._pass(training, plan, run) / training.trainer.processes
        return start + seconds * (1 + training.guard.cost * bool(training.guard.enabled)) * (1 - steps_done / steps)

    def evaluation(self, plan: Plan, run: Run) -> float:
        """The teacher adds little, since it is not robust and an attack stops at an image's first error."""
        test, scoring = run.inputs.dataset.test, plan.evaluation
        each = self._once(plan, ["suite"], partial(passes_an_image, scoring, test, run.world))
        passes = len(test) + each * min(scoring.suite.examples or len(test), len(test))
        models = 2 if plan.student.selection.fraction else 1
        views = self._views(plan.student, plan, run)
        return models * views * passes * self._pass(plan.student, plan, run) / plan.student.trainer.processes

    def _pass(self, spec: TeacherSpec, plan: Plan, run: Run) -> float:
        def measure() -> float:
            return seconds_a_pass(_network(spec, run), run.inputs.labelled, run.world.device)

        return self._once(plan, ["pass", spec is plan.student], measure)

    def _views(self, spec: TeacherSpec, plan: Plan, run: Run) -> int:
        """The network is asked, and not the config, since one from a checkpoint brings its own setting."""
        return self._once(plan, ["views", spec is plan.student], lambda: 2 if mirroring(_network(spec, run)) else 1)

    def _once(self, plan: Plan, what: list[Any], measure: Callable[[], T]) -> T:
        values = flat_values(plan.config).items()
        key = digest_of(
            [what, {key: value for key, value in values if key.rpartition(".")[2] not in _NO_EFFECT_ON_SPEED}]
        )
        if key not in self._timings:
            self._timings[key] = measure()
        return self._timings[key]


def _time_steps(training: Training, plan: Plan, run: Run) -> tuple[float, float]:
    learner = build(training, run.inputs.labelled, trust=run.trust)
    if learner.objective.needs_teacher:
        stands_in = plan.teacher is None or isinstance(plan.teacher, FunctionTeacher)
        learner.objective.use_teacher(_network(training if stands_in else plan.teacher, run))
    if isinstance(learner.objective, SemiSupervised):
        # Its first steps leave the pool out, and are far cheaper than the rest.
        learner.objective.supervised_start = 0
    return seconds_a_step(
        training, learner, run.inputs.labelled, _pool_with_made_up_labels(training, plan, run), run.world
    )


def _network(spec: TeacherSpec | None, run: Run) -> nn.Module:
    if isinstance(spec, Training):
        return build(spec, run.inputs.labelled, trust=run.trust).initial.network
    if isinstance(spec, BackboneTeacher):
        return LinearProbe(spec.backbone, spec.resolution, run.inputs.labelled.num_classes)
    return as_teacher(run.given["teacher.checkpoint"], run.inputs.labelled)[0]


def _pool_with_made_up_labels(training: Training, plan: Plan, run: Run) -> Pool | None:
    if (images := run.inputs.pool) is None:
        return None
    images = images.subset(np.arange(_MOST_POOL_IMAGES)) if len(images) > _MOST_POOL_IMAGES else images
    if plan.labels.source == "none" or training.role == "teacher":
        return Pool(images)
    classes = run.inputs.labelled.num_classes
    probabilities = np.full((len(images), classes), 1 / classes, np.float32) if plan.labels.probabilities else None
    return Pool(images, np.arange(len(images)) % classes, probabilities)
