"""Everything that a report shows, worked out from a folder of runs."""

from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path
from typing import Any

import pandas as pd

from rst.config._identity import WHEN_ABSENT
from rst.config._schema import unknown_key
from rst.errors import RstError
from rst.results.arranging import arrange
from rst.results.charts import against
from rst.results.charts.chart import Chart
from rst.results.charts.curves import radius_charts, training_charts
from rst.results.charts.differences import FIGURES, difference_charts, points_table
from rst.results.charts.tradeoff import tradeoff_charts
from rst.results.conditions import Conditions, chosen_names
from rst.results.groups import Group, group_models
from rst.results.models import Model, join, teachers_of
from rst.results.names import counted, listed, slug
from rst.results.pairs import by_image, model_at, with_baseline
from rst.results.panels import Panel, sweeps_of
from rst.results.published import PAPER_TABLES
from rst.results.runs import RunRecord, find_runs
from rst.results.scores import scores_of
from rst.results.settings import partition
from rst.results.tables.accuracies import main_tables, run_table
from rst.results.tables.comparisons import best_by_validation, difference_table, image_table, mean_differences
from rst.results.tables.paper import findings, findings_table, paper_tables
from rst.results.tables.table import ResultTable

_MAX_NOTES_IN_AN_ERROR = 20


class PanelReport:
    """What the report shows of one panel.

    Attributes:
        differences: The `mean_differences` from the user's baseline, if there is one.
        findings: Those that the paper is about, if this is a report on the paper.
        further_charts: These are written like the others, but are of less interest for this sweep.
    """

    def __init__(self, panel: Panel, notes: list[str], x: str | None, baseline: Conditions | None, paper: bool) -> None:
        """Adds to `notes`."""
        self.panel, self.tables = panel, main_tables(panel)
        self.sweeps = sweeps_of(panel.groups) if panel.is_of_trainings else set()
        self.best, self.best_sentences = best_by_validation(panel)
        notes += panel.gaps()
        self.differences, self.baseline_table = pd.DataFrame(), None
        if baseline and len(pairs := with_baseline(panel, baseline, notes)):
            self.differences = mean_differences(panel, pairs)
            self.baseline_table = difference_table(panel, f"Differences from {baseline.text}", self.differences)
        self.paper_tables = paper_tables(panel) if paper or self.sweeps & PAPER_TABLES.keys() else []
        is_on_paper = panel.is_of_trainings and (paper or self.sweeps & {*PAPER_TABLES, *FIGURES})
        self.findings = findings(panel, baseline) if is_on_paper else pd.DataFrame()
        self.findings_table = findings_table(panel, self.findings) if len(self.findings) else None
        # The paper's figures are for ℓ∞ alone.
        as_paper = bool(self.sweeps & FIGURES.keys()) or (paper and {each.kind for each in panel.threats} == {"ℓ∞"})
        self.charts, self.further_charts = _charts(panel, notes, x, baseline, as_paper=as_paper)

    @property
    def further_tables(self) -> list[ResultTable]:
        return [*filter(None, [self.baseline_table, self.findings_table]), *(each.table for each in self.paper_tables)]


def _charts(
    panel: Panel, notes: list[str], x: str | None, baseline: Conditions | None, *, as_paper: bool
) -> tuple[list[Chart], list[Chart]]:
    """The panel's main charts and its further ones. Adds to `notes`."""
    numbers = against.numbers_among(panel.all_varied, panel.groups)
    key = x or (numbers[0] if len(numbers) == 1 else None)
    charts = [against.against_training(panel, key)] if key and panel.varies(key) else []
    drawn = key if charts else None
    for axis in dict.fromkeys([*filter(None, [x]), *against.EVALUATION_AXES]):
        charts += against.against_evaluation(panel, axis, "_evaluated" if axis == drawn else "")
    charts += [*tradeoff_charts(panel), *training_charts(panel, notes), *radius_charts(panel)]
    if not panel.is_of_trainings:
        return charts, []
    by_labels, differences = against.against_labels(panel), difference_charts(panel, baseline, notes, as_paper=as_paper)
    if as_paper:
        return [*differences, *by_labels, *charts], []
    # With the labels on the x axis, the first chart already shows what `by_labels` does.
    return (charts, [*differences, *by_labels]) if key == against.LABELS else ([*by_labels, *charts], differences)


@dataclass(frozen=True)
class Study:
    name: str
    runs: list[RunRecord]
    parts: list[PanelReport]
    image_tests: list[dict[str, Any]]
    """Of each model against the one that `baseline=` names, if that is a path."""
    image_table: ResultTable | None
    notes: list[str]
    """What is missing, unfinished or left out."""

    @property
    def charts(self) -> list[Chart]:
        return [chart for part in self.parts for chart in (*part.charts, *part.further_charts)]

    @property
    def best_settings(self) -> list[str]:
        """A sentence for each set of settings that validation images can tell apart."""
        return [
            f"{part.panel.title}: {sentence}" if self.parts[1:] else sentence
            for part in self.parts
            for sentence in part.best_sentences
        ]

    @property
    def summary(self) -> str:
        groups = [group for part in self.parts if part.panel.is_of_trainings for group in part.panel.groups]
        trained = sum(len(group.models) for group in groups)
        evaluations = f", and {counted(len(self.runs) - trained, 'evaluation')}" if len(self.runs) > trained else ""
        return f"{counted(trained, 'training run')} in {counted(len(groups), 'group')} of seeds{evaluations}."

    @property
    def warnings(self) -> list[str]:
        """The runs' own warnings and leaks, each once, with the runs that gave it."""
        pairs = [(text, run.place) for run in self.runs for text in (*run.report.leaks, *run.report.warnings)]
        return [f"{same[0][0]} ({listed(place for _, place in same)})" for same in partition(pairs, itemgetter(0))]

    @property
    def main_tables(self) -> list[ResultTable]:
        tables = [table for part in self.parts for table in (*part.tables, *part.further_tables)]
        return [*tables, *filter(None, [self.image_table])]

    @property
    def tables(self) -> list[ResultTable]:
        points = [points_table(chart) for chart in self.charts if chart.role == "difference"]
        return [*self.main_tables, *points, run_table(self.runs)]


def read_study(
    root: Path,
    x: str | None = None,
    *,
    where: str | None = None,
    baseline: str | None = None,
    paper: bool = False,
    names: str | None = None,
    data_name: str | None = None,
) -> Study:
    """Read the runs below `root`, and work out all tables and charts. The other arguments are `rst.report`'s keys."""
    runs, notes = find_runs(root)
    if not runs:
        why = listed(notes, _MAX_NOTES_IN_AN_ERROR, "\n") or "Name the folder that rst.train wrote to, by default runs."
        raise RstError(f"runs={root} holds no finished run.\n{why}")
    models, unjoined = join(runs)
    notes += unjoined
    # An evaluation goes with its training, so it is the training's settings that count.
    firsts = [model.first for model in models]
    if where is not None:
        chosen = Conditions("where", where, firsts)
        models = [model for model in models if chosen.hold_for(model.first)]
        kept = {run for model in models for run in model.runs}
        runs = [run for run in runs if run in kept]
    groups = _groups(models, chosen_names("names", names, firsts))
    x = against.LABELS if x == "labels" else x
    panels = arrange(groups, scores_of(groups, notes), x, chosen_names("data_name", data_name, firsts))
    _check_x(x, runs, panels)

    model = None if baseline is None else model_at(baseline, models)
    tests = by_image(panels, model, notes) if model else []
    trainings = [each.training for each in models if each.training]
    conditions = Conditions("baseline", baseline, trainings) if baseline is not None and not model else None
    parts = [PanelReport(panel, notes, x, conditions, paper) for panel in panels]
    marked = f"{baseline} (leak)" if model and any(run.report.leaks for run in model.runs) else str(baseline)
    study = Study(root.resolve().name, runs, parts, tests, image_table(marked, tests) if tests else None, notes)
    notes[:] = dict.fromkeys(notes + _not_drawn(study, x, paper=paper))
    return study


def _groups(models: list[Model], names: dict[RunRecord, str]) -> list[Group]:
    """The groups of the models and of their teachers, less the teachers that are there as standard training."""
    groups = group_models(models, names)

    def results(group: Group) -> set[tuple[object, ...]]:
        reports = ((model.seed, model.first.report) for model in group.models)
        ours = ((seed, (report.teacher or report) if group.is_teacher else report) for seed, report in reports)
        return {(group.settings.get("data.digest"), group.block, seed, each.standard) for seed, each in ours}

    plain = {each for group in groups if not (group.uses_pool or group.trains_robustly) for each in results(group)}
    return groups + [group for group in group_models(teachers_of(models), {}) if not results(group) <= plain]


def _check_x(x: str | None, runs: list[RunRecord], panels: list[Panel]) -> None:
    known = {"threat", "pool", "model", *WHEN_ABSENT, *(key for run in runs for key in run.settings)} - {"seed"}
    if x is not None and x not in known:
        varied = listed(key for panel in panels for key in panel.all_varied)
        problem = "Seeds are averaged." if x == "seed" else unknown_key(x, sorted(known)).partition(" Run with")[0]
        raise RstError(f"x={x}: {problem}" + (f"\nThese runs vary {varied}." if varied else ""))


def _not_drawn(study: Study, x: str | None, *, paper: bool) -> list[str]:
    """Notes on what is missing from some figures, and on the figures and tables that were asked for in vain."""
    clauses = [(clause, chart.name) for chart in study.charts for clause in dict.fromkeys(chart.left_out)]
    notes = [
        f"Left out of {', '.join(name for _, name in same)}: {same[0][0]}."
        for same in partition(clauses, itemgetter(0))
    ]
    wanted = {sweep for part in study.parts for sweep in part.sweeps} | ({"figure_1a", "figure_1b"} if paper else set())
    notes += [
        f"Not drawn: {name.replace('figure_', 'Figure ')} needs {needs}, with the same data, network, threat, budget "
        "and seed."
        for name, (*_, needs) in FIGURES.items()
        if name in wanted and not any(chart.name.startswith(name) for chart in study.charts)
    ]
    if paper and not any(part.paper_tables for part in study.parts):
        notes.append(
            "Not drawn: the paper's tables need a run with a pool on cifar10, at ℓ∞ ε = 8/255, 1/255 or 2/255, or "
            "under threat=spatial at its usual size."
        )
    if x is not None and not any(chart.name.startswith(f"against_{slug(x)}") for chart in study.charts):
        values = "numeric values for any model" if x.startswith("evaluation.") else "values among comparable runs"
        notes.append(f"Not drawn: x={x} does not have two {values}.")
    return notes
