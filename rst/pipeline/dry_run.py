"""`dry_run=true`: what a run or a sweep would do, and how long it would take. It trains nothing and makes no run.

It does read the data, so whatever is not yet in the cache is downloaded and converted, as a run would do.
"""

import sys
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from pathlib import Path

import torch
from tabulate import tabulate
from tqdm import tqdm

from rst._runtime.hardware import describe_hardware, keep_freed_memory, pick_device
from rst._runtime.world import World
from rst.config import TrainConfig
from rst.data import Pool
from rst.errors import NotApplicable, RstError
from rst.pipeline.build import build
from rst.pipeline.costs import Estimator
from rst.pipeline.plan import BackboneTeacher, Plan, Training
from rst.pipeline.preparing import PreparedRun, prepare_run
from rst.pipeline.run import Run
from rst.pipeline.store.placing import takes_over
from rst.pipeline.store.record import require_same_inputs
from rst.pipeline.store.run_folder import CHECKPOINT_FILE, SETTINGS_FILE, TRAINING_FILE, claim, read_report
from rst.pipeline.teacher import cache_entry
from rst.pipeline.training import finished_training
from rst.training.checkpoints import read_checkpoint

STAGES = ("teacher", "pool", "student", "evaluation")
"""As in a report's `seconds`."""


@dataclass
class JobPlan:
    settings: str
    state: str = "new"
    teacher: str = ""
    seconds: dict[str, float | None] = field(default_factory=dict)
    """Of the stages that are still to do, and that no earlier job of the sweep does. None where it is not known."""
    problem: str | None = None
    warnings: list[str] = field(default_factory=list)


class Planner:
    """Goes through a sweep's jobs in order, and charges shared work to the first job that needs it."""

    def __init__(self) -> None:
        self.jobs: list[JobPlan] = []
        self._estimator = Estimator()
        self._teachers: dict[Path, int] = {}
        self._first_job: dict[Hashable, int] = {}
        self._timed: PreparedRun | None = None

    def add(self, settings: str, make_config: Callable[[], TrainConfig]) -> None:
        """Plan the next job. `settings` tell it from the others. A mistake in its config stops this job alone."""
        job = JobPlan(settings)
        try:
            config = make_config()
            world = World(pick_device(config.trainer.accelerator, config.trainer.device_indices[0]))
            keep_freed_memory(world.device)
            self._plan(prepare_run(config, world, {}), job)
        except RstError as error:
            state = "not applicable" if isinstance(error, NotApplicable) else "would fail"
            job = JobPlan(settings, state, problem=str(error))
        self.jobs.append(job)

    def describe(self) -> str:
        """A table of the jobs, then their problems and warnings, then what the estimate rests on."""
        rows = [[str(n), job.settings, job.state, job.teacher, *_times([job])] for n, job in enumerate(self.jobs)]
        if self.jobs[1:]:
            rows.append(["all", "", "", "", *_times(self.jobs)])
        headers = ["job", "settings", "state", "teacher", *(f"{stage} time" for stage in STAGES), "total"]
        filled = {header: column for header, *column in zip(headers, *rows, strict=True) if any(column)}
        lines = ["Dry run: nothing was trained, and no run was made.", ""]
        lines += [tabulate(filled, "keys", "plain", disable_numparse=True), ""]
        lines += [f"Job {n}, {job.state}: {job.problem}" for n, job in enumerate(self.jobs) if job.problem]
        lines += [f"Warning: {text}" for text in dict.fromkeys(text for job in self.jobs for text in job.warnings)]
        return "\n".join(lines + self._basis()).rstrip()

    def _earlier_job(self, *work: Hashable) -> int | None:
        """The number of an earlier job that does this work. If there is none, the present job does it."""
        first = self._first_job.setdefault(work, len(self.jobs))
        return None if first == len(self.jobs) else first

    def _plan(self, prepared: PreparedRun, job: JobPlan) -> None:
        plan, run, record, names = prepared
        if (run.folder / SETTINGS_FILE).exists() and not takes_over(run.folder, names, plan.config):
            # Both refuse a run_dir that holds another run. With its settings.json in place, neither writes.
            claim(run.folder, names)
            require_same_inputs(run.folder, record or {})
        if read_report(run.folder):
            job.state = "finished"
            return
        if (same := self._earlier_job("run", run.folder)) is not None:
            job.state = f"same as job {same}"
            return
        job.warnings = [
            *run.inputs.log.warnings,
            *build(plan.student, run.inputs.labelled, trust=run.trust).initial.warnings,
        ]
        self._timed = prepared
        if plan.student.role == "teacher":
            # Standard training is what a teacher has, so the two share one entry of the cache.
            if self._has_to_make(plan.student, run, job):
                job.seconds["student"] = self._estimator.training(plan.student, plan, run, _steps_done([run.folder]))
        else:
            self._plan_teacher(plan, run, job)
            self._plan_student(plan, run, job)
        job.seconds["evaluation"] = self._estimator.evaluation(plan, run)

    def _plan_teacher(self, plan: Plan, run: Run, job: JobPlan) -> None:
        if isinstance(plan.teacher, Training | BackboneTeacher):
            if folder := self._has_to_make(plan.teacher, run, job):
                job.seconds["teacher"] = self._estimator.teacher(plan, run, _steps_done([folder]))
        elif plan.teacher:
            job.teacher, job.seconds["teacher"] = plan.config.teacher.kind, self._estimator.teacher(plan, run)

    def _has_to_make(self, spec: Training | BackboneTeacher, run: Run, job: JobPlan) -> Path | None:
        """Name the job's teacher. Returns its folder in the cache, unless it is there or an earlier job makes it."""
        folder = cache_entry(spec, Pool(run.inputs.pool) if run.inputs.pool else None, run).destination.folder
        name = f"T{self._teachers.setdefault(folder, len(self._teachers) + 1)}"
        if finished_training(folder, run.cache):
            job.teacher = f"{name}, cached"
        elif (first := self._earlier_job("teacher", folder)) is not None:
            job.teacher = f"{name}, from job {first}"
        else:
            job.teacher = f"{name}, to train"
            return folder
        return None

    def _plan_student(self, plan: Plan, run: Run, job: JobPlan) -> None:
        folders = [run.folder, *run.twins()]
        if any((folder / TRAINING_FILE).exists() for folder in folders):
            job.state = "trained"
            return
        if (first := self._earlier_job("student", run.student_key)) is not None:
            job.state = f"trained by job {first}"
            return
        if done := _steps_done(folders):
            job.state = f"resumes at step {done:,}"
        elif plan.labels.source == "teacher":
            labels = job.teacher.partition(",")[0], run.inputs.pool_digest, plan.labels.probabilities
            if self._earlier_job("labels", *labels) is None:
                job.seconds["pool"] = self._estimator.pseudo_labels(plan, run)
        job.seconds["student"] = self._estimator.training(plan.student, plan, run, done)

    def _basis(self) -> list[str]:
        if self._timed is None:
            return []
        device, processes = self._timed.run.world.device, self._timed.plan.student.trainer.processes
        lines = [
            f"Timed on {describe_hardware(device)}. The evaluation's time is rough: it grows with the robust accuracy."
        ]
        if processes > 1:
            lines.append(f"The work is divided by {processes} devices. Their communication is not counted.")
        if any(None in job.seconds.values() for job in self.jobs):
            lines.append("A time with + leaves out teacher._target_, which cannot be estimated.")
        if peaks := _peak_memory(device):
            lines.append(f"The largest job needs at least {' and '.join(peaks)}.")
        return lines


def _steps_done(folders: list[Path]) -> int:
    files = (folder / CHECKPOINT_FILE for folder in folders)
    return next((read_checkpoint(file)["global_step"] for file in files if file.exists()), 0)


def _times(jobs: list[JobPlan]) -> list[str]:
    """The cells of each stage and of the total, summed over the jobs."""
    by_stage = [[job.seconds.get(stage, 0) for job in jobs] for stage in STAGES]
    return [*map(_duration, by_stage), _duration([seconds for stage in by_stage for seconds in stage])]


def _duration(parts: list[float | None]) -> str:
    total, more = sum(filter(None, parts)), "+" * (None in parts)
    for unit, seconds in (("days", 86_400), ("h", 3600), ("min", 60)):
        if (count := total / seconds) >= 2:
            return f"{count:,.{count < 10:d}f} {unit}{more}"
    return f"{max(total, 1):.0f} s{more}" if total else more


def _peak_memory(device: torch.device) -> list[str]:
    """The most that this process has held so far. Windows does not report its own."""
    peaks = {"on the GPU": torch.cuda.max_memory_reserved(device)} if device.type == "cuda" else {}
    if sys.platform != "win32":
        import resource

        # Linux counts in KiB, and macOS in bytes.
        unit = 1 if sys.platform == "darwin" else 1024
        peaks["of main memory"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    return [f"{tqdm.format_sizeof(size, 'B')} {where}" for where, size in peaks.items()]
