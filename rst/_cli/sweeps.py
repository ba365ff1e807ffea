"""Sweeps in which a failed job stops no other, and whose end lists every job's outcome."""

import glob
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, ClassVar

from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, read_write

from rst._runtime.sweep_log import JobRecord, job_file, read_job, read_sweep, varied_overrides
from rst._runtime.validation import ValidationScore, best_settings, validation_score
from rst.errors import NotApplicable, RstError

# Hydra's sweepers that optimise what a job returns. For each: a part of its class's path, the key that says in which
# direction, and the value of that key which maximises.
_OPTIMISING_SWEEPERS: dict[str, tuple[str, object]] = {
    "optuna_sweeper": ("direction", "maximize"),
    "nevergrad_sweeper": ("optim.maximize", True),
    "ax_sweeper": ("ax_config.experiment.minimize", False),
}


@dataclass(frozen=True)
class JobResult:
    """What a job that trained a model hands back. Any other job returns just its line for the summary."""

    summary: str
    report: Mapping[str, Any]

    @property
    def validation(self) -> ValidationScore | None:
        return validation_score(self.report)


@dataclass(frozen=True)
class PlannedJob:
    """A job that a command would run, for `dry_run=true`."""

    varied: list[str]
    """The overrides that set it apart from the sweep's other jobs."""
    values: dict[str, Any]
    """Its whole config."""
    in_sweep: bool


def in_sweep() -> bool:
    return HydraConfig.initialized() and HydraConfig.get().mode == RunMode.MULTIRUN


# Before the jobs start


class _LeaveHydra(BaseException):
    """Hydra turns a callback's ordinary exceptions into warnings, and would then launch the jobs anyway."""


class SweepStart(Callback):
    """The Hydra callback behind `before_launch`. conf/hydra_defaults.yaml names it."""

    action: ClassVar[Callable[[DictConfig], bool] | None] = None

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        try:
            launch = SweepStart.action is None or SweepStart.action(config)
        except Exception as error:
            raise _LeaveHydra from error
        if not launch:
            raise _LeaveHydra from None


@contextmanager
def before_launch(action: Callable[[DictConfig], bool]) -> Iterator[None]:
    """If Hydra starts a sweep in this block, call `action` with its config. It returns whether to launch the jobs."""
    SweepStart.action = action
    try:
        yield
    except _LeaveHydra as left:
        if left.__cause__:
            raise left.__cause__ from None
    finally:
        SweepStart.action = None


def jobs_of(sweep: DictConfig) -> list[list[str]] | None:
    """Each job's overrides, in Hydra's order. None if the sweeper is a plugin, which chooses its jobs as it goes."""
    if not sweep.hydra.sweeper._target_.endswith(".BasicSweeper"):
        return None
    axes = {}
    for override in _overrides_of(sweep):
        key = override.get_key_element()
        if not override.is_sweep_override():
            axes[key] = [f"{key}={override.get_value_element_as_str()}"]
        elif override.is_discrete_sweep():
            axes[key] = [f"{key}={value}" for value in override.sweep_string_iterator()]
        else:
            raise RstError(f"{override.input_line} needs a sweeper that samples: add hydra/sweeper=optuna.")
    return [list(overrides) for overrides in product(*axes.values())]


def _overrides_of(sweep: DictConfig) -> list[Override]:
    """Those of the sweep's file, and then those that were typed."""
    words = [f"{key}={values}" for key, values in (sweep.hydra.sweeper.get("params") or {}).items()]
    typed: Any = OmegaConf.to_container(sweep.hydra.overrides.task)
    return OverridesParser.create(GlobalHydra.instance().config_loader()).parse_overrides(words + typed)


def prepare_search(sweep: DictConfig) -> None:
    """Set an optimising sweeper to maximise, and to repeat its trials. Refuse it if it has nothing to optimise."""
    sweeper = sweep.hydra.sweeper
    if not (maximising := _maximising_key(sweeper)):
        return
    if "selection" not in sweep:
        raise RstError("This sweeper optimises validation accuracy, which only rst.train measures.")
    # If the search varies either, only each job knows whether it has a validation split, and checks for itself.
    swept = {each.key_or_group for each in _overrides_of(sweep) if each.is_sweep_override()}
    if not swept & {"experiment", "selection.fraction"}:
        _require_validation(sweep)
    sampler = sweeper.get("sampler") or {}
    with read_write(sweep.hydra):
        OmegaConf.update(sweeper, *maximising)
        # With a seed, a search that is run again proposes the same trials, and so finds them finished.
        if sampler.get("seed", 0) is None:
            sampler["seed"] = 0
        # Optuna draws its first ten trials at random, which would be all of a short search.
        is_typed = any("n_startup_trials" in word for word in sweep.hydra.overrides.hydra)
        if sampler.get("n_startup_trials") == 10 and not is_typed:
            sampler["n_startup_trials"] = min(10, (sweeper.n_trials + 1) // 2)


def _maximising_key(sweeper: Any) -> tuple[str, object] | None:
    return next((each for name, each in _OPTIMISING_SWEEPERS.items() if name in sweeper._target_), None)


def _require_validation(config: DictConfig) -> None:
    if not config.selection.fraction:
        raise RstError(
            "This sweeper optimises accuracy on validation images, and never on the test set. "
            "Hold some out with selection.fraction, such as selection.fraction=0.1."
        )


# In each job


def run_job(config: DictConfig, job: Callable[[], JobResult | str | None]) -> float | None:
    """Run one job of a sweep and record its outcome. Returns its validation accuracy, if it has one."""
    hydra = HydraConfig.get()
    JobRecord(job=hydra.job.num, overrides=list(hydra.overrides.task), status="unfinished").write(Path(hydra.sweep.dir))
    result = None
    try:
        if _maximising_key(hydra.sweeper):
            _require_validation(config)
        result = job()
    except NotApplicable as error:
        _update_record(status="not applicable", detail=str(error))
    except RstError as error:
        print(f"Error: {error}", file=sys.stderr)
        _update_record(status="failed", detail=str(error))
    except Exception as error:
        traceback.print_exc()
        _update_record(status="failed", detail=f"{type(error).__name__}: {error}".splitlines()[0])
    else:
        done = result if isinstance(result, JobResult) else JobResult(result or "", {})
        _update_record(status="done", detail=done.summary, validation=done.validation)
    return sweeper_value(result)


def sweeper_value(result: JobResult | str | None) -> float | None:
    """What Hydra gets back from a job: its validation accuracy, and never one that was measured on the test set."""
    return result.validation.for_sweeper if isinstance(result, JobResult) and result.validation else None


def note_folder(folder: Path) -> None:
    """Record which run folder is this job's, if it is part of a sweep."""
    if in_sweep():
        _update_record(folder=folder.name)


def _update_record(**changes: Any) -> None:
    hydra = HydraConfig.get()
    sweep = Path(hydra.sweep.dir)
    read_job(sweep, hydra.job.num).model_copy(update=changes).write(sweep)


# In the process that launches the jobs


class SweepLauncher:
    """Records a sweep's jobs as waiting before they start, and prints their outcomes at the end."""

    def __init__(self) -> None:
        self._sweep: DictConfig | None = None

    def start(self, sweep: DictConfig) -> None:
        prepare_search(sweep)
        jobs = jobs_of(sweep) or []
        self._sweep = sweep
        for number, overrides in enumerate(jobs):
            JobRecord(job=number, overrides=overrides, status="waiting").write(self._folder)

    @contextmanager
    def summarising(self) -> Iterator[None]:
        """Around Hydra's call. Exits with an error if the block ran a sweep in which a job did not succeed."""
        try:
            yield
        except Exception as error:
            if self._sweep is None or not self._only_jobs_failed(error):
                raise
        if self._sweep is not None:
            records = read_sweep(self._folder)
            print(_summary(records))
            if failed := sum(record.status not in ("done", "not applicable") for record in records):
                sys.exit(f"Error: {failed} of {len(records)} jobs failed.")

    @property
    def _folder(self) -> Path:
        assert self._sweep is not None
        return Path(self._sweep.hydra.sweep.dir)

    def _only_jobs_failed(self, error: Exception) -> bool:
        """Bring the records up to date after Hydra has raised `error`, and say whether they explain it."""
        # These come from the launchers' own packages, which are extras.
        if type(error).__name__ in ("UncompletedJobError", "TerminatedWorkerError"):
            self._wait_for_slurm()
            for record in read_sweep(self._folder):
                if record.status in ("waiting", "unfinished"):
                    cause = f"it was cancelled or killed before its {'start' if record.status == 'waiting' else 'end'}"
                    record.model_copy(update={"status": "failed", "detail": cause}).write(self._folder)
            return any(record.status == "failed" for record in read_sweep(self._folder))
        statuses = [record.status for record in read_sweep(self._folder)]
        if set(statuses) == {"waiting"}:
            # The sweep was refused as a whole, so none of its jobs is waiting.
            for number in range(len(statuses)):
                job_file(self._folder, number).unlink(missing_ok=True)
        # An optimising sweeper raises when no job has returned a value.
        return "failed" in statuses and set(statuses) <= {"failed", "not applicable"}

    def _wait_for_slurm(self) -> None:
        """Hydra stops waiting at the first job that ends without a result, such as one that was cancelled."""
        assert self._sweep is not None
        launcher = self._sweep.hydra.launcher
        if not launcher._target_.endswith(".SlurmLauncher"):
            return
        import submitit

        print("A job ended without a result. Waiting for the others.", file=sys.stderr, flush=True)
        folders = re.sub("%[jtAa]", "*", glob.escape(launcher.submitit_folder))
        for file in sorted(glob.glob(f"{folders}/*_submitted.pkl")):  # noqa: PTH207 (the pattern may be absolute)
            submitit.SlurmJob(launcher.submitit_folder, Path(file).name.removesuffix("_submitted.pkl")).wait()


def _summary(records: list[JobRecord]) -> str:
    lines = [f"\nSweep of {len(records)} jobs:"]
    scores = []
    for record, varied in zip(records, varied_overrides([record.overrides for record in records]), strict=True):
        detail = record.detail
        if score := record.validation:
            accuracies = {"standard": score.standard, "robust": score.robust}
            shown = ", ".join(f"{kind} {value:.1%}" for kind, value in accuracies.items() if value is not None)
            detail = f"validation: {shown}; test: {detail}"
            # Neither the seed nor the final evaluation is a setting to choose.
            setting = (word for word in varied if not re.match(r"\+*(seed=|evaluation[.=])", word))
            scores.append((" ".join(setting), score))
        lines.append(f"  {record.job:>3}  {record.status:<15} {' '.join(varied)}  {detail}".rstrip())
    lines += [best.describe({setting: setting for setting in best.compared}) for best in best_settings(scores)]
    if len({score.conditions for _, score in scores}) > 1:
        lines.append("Settings are compared only where they share the threat and the validation split.")
    return "\n".join(lines)
