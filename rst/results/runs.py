"""Finding the runs below a folder and reading what they report."""

import os
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, FiniteFloat, ValidationError

from rst._runtime.storage import read_json
from rst._runtime.sweep_log import SWEEPS_FOLDER
from rst._runtime.validation import ValidationScore, validation_score
from rst.config._schema import flatten
from rst.config._upgrade import upgrade
from rst.errors import RstError
from rst.results.progress import read_progress
from rst.results.settings import Settings, hashable

MAX_RUNS = 10_000
Accuracy = Annotated[float, Field(ge=0, le=1)]


class Origin(BaseModel):
    """The training that made a model."""

    identity: str
    group: str
    experiment: str
    budget: str
    seed: int
    labelled: Annotated[int, Field(ge=1)]
    pool: int
    student: str | None = None
    method: str | None = None
    weights: str = "chosen"
    """Which of its models was evaluated: the one that the run kept, or `last` where that is another."""


class _WeightsFile(BaseModel):
    path: str
    digest: str


class _TypedSettings(BaseModel):
    """The settings whose types are checked, since the report sorts or computes with them. Others are only compared."""

    subsample: float = Field(1, alias="data.subsample", strict=True)
    epsilon: float | None = Field(None, alias="threat.epsilon", strict=True)
    max_angle: float | None = Field(None, alias="threat.max_angle", strict=True)
    max_shift: float | None = Field(None, alias="threat.max_shift", strict=True)
    threat: str = Field("", alias="threat.name")
    objective: str = Field("", alias="objective.name")
    beta: float = Field(0, alias="objective.beta", strict=True)
    version: int = Field(1, alias="version.evaluation", strict=True)


class Accuracies(BaseModel):
    """What one evaluation found of one set of weights."""

    standard_accuracy: Accuracy | None
    """None where there were no clean images, as under `evaluation=corruptions`."""
    robust_accuracy: Accuracy | None
    standard_accuracy_all: Accuracy | None = None
    pgd_robust_accuracy: Accuracy | None = None
    attacked_examples: int | None = None
    """Only for a teacher, which may be attacked on fewer images than its student."""

    @property
    def standard(self) -> float | None:
        """On the whole test set where that was measured, since it is less noisy than on the draw."""
        return self.standard_accuracy if self.standard_accuracy_all is None else self.standard_accuracy_all


class _Selection(BaseModel):
    last: Accuracies | None = None
    validation_standard_accuracy: Accuracy | None = None
    validation_robust_accuracy: Accuracy | None = None


class _CurvePoint(BaseModel):
    accuracy: Accuracy
    examples: int | None = None
    epsilon: FiniteFloat | None = None
    scale: FiniteFloat | None = None


class _Corruptions(BaseModel):
    missing: list[str] = []


class StoredReport(Accuracies):
    """What this package reads of a report.json, whichever command wrote it."""

    kind: Literal["train", "evaluate"]
    measure: Literal["attacked", "certified", "corruptions"] = "attacked"
    robust_accuracy: Accuracy
    examples: Annotated[int, Field(ge=1)]
    examples_all: int | None = None
    left_out: int | None = None
    standard_interval: tuple[float, float] | None = None
    robust_interval: tuple[float, float] | None = None
    labelled_accuracy: Accuracy | None = None
    teacher_accuracy: Accuracy | None = None
    teacher: Accuracies | None = None
    images_per_second: float | None = None
    threat: dict[str, Any]
    attack: dict[str, Any]
    settings: dict[str, Any] = {}
    automatic: set[str] = set()
    sweep: str | None = None
    hardware: str = ""
    outside_data: str | None = None
    warnings: list[str] = []
    leaks: list[str] = []
    checkpoint: _WeightsFile | None = None
    test_digest: str | None = None
    method: str | None = None
    network: str | None = None
    code: dict[str, str] = {}
    guard: dict[str, Any] | None = None
    selection: _Selection | None = None
    curve: list[_CurvePoint] = []
    corruptions: _Corruptions | None = None


@dataclass(frozen=True, eq=False)
class RunRecord:
    """One finished folder of `rst.train` or `rst.evaluate`."""

    folder: Path
    place: str  # the folder's path from the one that was searched
    report: StoredReport
    origin: Origin | None  # None for an evaluation of someone else's model
    settings: Settings  # less the seed

    @property
    def is_training(self) -> bool:
        return self.report.kind == "train"

    @property
    def is_of_last_epoch(self) -> bool:
        return self.origin is not None and self.origin.weights == "last"

    @property
    def validation(self) -> ValidationScore | None:
        if not (self.is_training and self.origin and self.report.selection):
            return None
        selection = self.report.selection.model_dump()
        return validation_score({"seed": self.origin.seed, "settings": self.settings, "selection": selection})

    @property
    def identity(self) -> Hashable:
        if self.report.checkpoint and not self.is_training:
            return self.report.checkpoint.digest, hashable(self.settings)
        if not self.origin:
            return self.place
        # Two releases could give one digest to runs whose evaluations have different versions.
        return self.origin.identity, hashable(self.report.code), self.settings.get("version.evaluation")

    @property
    def data_folder(self) -> str:
        """The name of the folder or file that held the user's images, which only a training's settings.json has."""
        with suppress(RstError, LookupError, TypeError):
            record = upgrade(read_json(self.folder / "settings.json", newest_format=1))
            path = PurePath(record["config"]["data"]["path"])
            return path.parent.name if path.name == "train" else path.name
        return ""


def find_runs(root: Path) -> tuple[list[RunRecord], list[str]]:
    """Each finished run once, and a note on each folder that was left out and each job that has no result."""
    if not root.is_dir():
        raise RstError(f"runs={root}: there is no such folder. Name the folder that holds the runs.")
    notes: list[str] = []
    folders, sweeps_folders = _search(root, notes)
    progress, found = read_progress(sweeps_folders, root), []
    for folder in folders:
        place = _place(folder, root)
        if (folder / "report.json").exists():
            try:
                found.append(_read_run(folder, place))
            except RstError as error:
                notes.append(f"Unreadable: {error}")
        elif folder not in progress.folders:
            notes.append(f"Unfinished: {place} has no report.json. If it has stopped, its command resumes it.")
    runs: dict[Hashable, RunRecord] = {}
    for run in found:
        first = runs.setdefault(run.identity, run)
        if first is not run:
            ours, theirs = ((each.report.standard, each.report.robust_accuracy) for each in (run, first))
            what = "is a copy of" if ours == theirs else "has other accuracies but the settings and seed of"
            notes.append(f"Counted once: {run.place} {what} {first.place}, and is left out.")
    for run in _evaluations_outside(root, found):
        runs.setdefault(run.identity, run)
    return list(runs.values()), [*progress.sweeps, *notes, *progress.jobs]


def _search(root: Path, notes: list[str]) -> tuple[list[Path], list[Path]]:
    """The runs' folders, and those with the logs of sweeps. Adds to `notes`."""

    def note(error: OSError) -> None:
        notes.append(f"Unreadable: {error.filename}: {error.strerror}.")

    runs, sweeps, seen = [], [], set()
    for parent, children, files in os.walk(root, onerror=note, followlinks=True):
        real = os.path.realpath(parent)
        # A link may lead back to a folder that has been searched.
        if real in seen:
            children.clear()
            continue
        seen.add(real)
        if SWEEPS_FOLDER in children:
            sweeps.append(Path(parent, SWEEPS_FOLDER))
        children[:] = sorted(child for child in children if not child.startswith("."))
        if {"settings.json", "report.json"} & set(files):
            runs.append(Path(parent))
        if len(runs) > MAX_RUNS:
            raise RstError(f"runs={root} holds more than {MAX_RUNS:,} runs. Name a folder inside it.")
    return runs, sweeps


def _evaluations_outside(root: Path, runs: list[RunRecord]) -> list[RunRecord]:
    """The evaluations of these runs that lie outside `root`.

    By default `rst.evaluate` writes to `runs` in the working directory, wherever the training's folder is.
    """
    root, trainings = root.resolve(), {run.origin.identity for run in runs if run.origin and run.is_training}
    places = {Path("runs").resolve(), root.parent, *(parent for parent in root.parents if parent.name == "runs")}
    found = []
    for file in sorted(file for place in places - {root} for file in place.glob("evaluate-*/report.json")):
        # A damaged report does not say whose it is.
        with suppress(RstError):
            found.append(_read_run(file.parent, _place(file.parent, root)))
    return [run for run in found if run.origin and run.origin.identity in trainings]


def _place(folder: Path, root: Path) -> str:
    if folder == root:
        path = root.resolve().name
    else:
        path = Path(os.path.relpath(folder, root) if folder.anchor == root.anchor else folder).as_posix()
    return os.fsencode(path).decode(errors="replace")


def _read_run(folder: Path, place: str) -> RunRecord:
    path = folder / "report.json"
    content = read_json(path, newest_format=1)
    try:
        # `upgrade` computes with the settings, so their types are checked first.
        stored = StoredReport.model_validate(content)
        _TypedSettings.model_validate(flatten({"threat": stored.threat}) | stored.settings)
        report = StoredReport.model_validate(upgrade(content))
        origin = content if report.kind == "train" else content.get("run")
        return RunRecord(folder, place, report, Origin.model_validate(origin) if origin else None, _settings(report))
    except ValidationError as error:
        first = error.errors()[0]
        fault = f"{'.'.join(map(str, first['loc']))}: {first['msg'].lower()}"
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        fault = str(error)
    raise RstError(f"{path} is no report of rst.train or rst.evaluate ({fault}).")


def _settings(report: StoredReport) -> Settings:
    settings = {key: value for key, value in report.settings.items() if key != "seed"}
    if report.kind == "train":
        return settings
    # An evaluation's settings say what was measured and how, but not which file held the weights.
    conditions = {key: value for key, value in settings.items() if not key.startswith("checkpoint")}
    stated = {"threat": report.threat, "evaluation": report.attack}
    return conditions | flatten(stated) | {"evaluation.examples": report.examples}
