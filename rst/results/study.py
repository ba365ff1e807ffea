"""Everything that a report shows, worked out from a folder of runs."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from rst.config._schema import unknown_key
from rst.errors import RstError
from rst.results import varying
from rst.results.against import EVALUATION_AXES, against_evaluation, against_labels, against_training, only_number
from rst.results.charts import Chart, Comparison
from rst.results.curves import radius_charts, training_chart
from rst.results.groups import group_students
from rst.results.names import slug
from rst.results.panels import Panel, arrange, gaps
from rst.results.paper import NEEDS, figures_swept, paper_charts
from rst.results.runs import Record, find_runs
from rst.results.settings import DEFAULTS, counted, listed, partition
from rst.results.students import join
from rst.results.tables import Table, accuracy_tables, difference_table, run_table
from rst.results.tradeoff import tradeoff_charts
from rst.results.unions import add_unions

MAX_PANELS = 100


@dataclass(frozen=True)
class Part:
    """What the report shows of one panel."""

    comparison: Comparison
    tables: list[Table]
    charts: list[Chart]
    further_charts: list[Chart]
    """Written like the others, but of less interest for this sweep."""

    @property
    def panel(self) -> Panel:
        return self.comparison.panel


@dataclass(frozen=True)
class Study:
    name: str
    runs: list[Record]
    parts: list[Part]
    notes: list[str]  # what is missing, unfinished or left out

    @property
    def comparisons(self) -> list[Comparison]:
        return [part.comparison for part in self.parts]

    @property
    def charts(self) -> list[Chart]:
        return [chart for part in self.parts for chart in (*part.charts, *part.further_charts)]

    @property
    def summary(self) -> str:
        groups = [group for part in self.parts if part.panel.is_of_trainings for group in part.panel.groups]
        trained = sum(len(group.students) for group in groups)
        evaluations = f", and {counted(len(self.runs) - trained, 'evaluation')}" if len(self.runs) > trained else ""
        return f"{counted(trained, 'training run')} in {counted(len(groups), 'group')} of seeds{evaluations}."

    @cached_property
    def warnings(self) -> list[str]:
        """The runs' own warnings, each once, with the runs that gave it."""
        pairs = [(warning, run.place) for run in self.runs for warning in run.report.warnings]
        parts = partition(pairs, lambda pair: pair[0])
        return [f"{part[0][0]} ({listed(place for _, place in part)})" for part in parts]

    @cached_property
    def run_table(self) -> Table:
        return run_table(self.runs)

    @property
    def tables(self) -> list[Table]:
        differences = [difference_table(chart) for chart in self.charts if chart.role == "difference"]
        return [*(table for part in self.parts for table in part.tables), *differences, self.run_table]


def read_study(root: Path, x: str | None = None) -> Study:
    """`x` is the key to draw accuracy against."""
    runs, notes = find_runs(root)
    if not runs:
        more = f" ({len(notes) - 1} more like it)" if len(notes) > 1 else ""
        remedy = f"{notes[0]}{more}" if notes else "Name the folder that rst.train wrote to, by default runs."
        raise RstError(f"runs={root} holds no finished run.\n{remedy}")
    students, unjoined = join(runs)
    notes += unjoined + [note for student in students for note in add_unions(student)]
    panels = arrange(group_students(students), x)
    if len(panels) > MAX_PANELS:
        raise RstError(
            f"runs={root} holds {len(panels)} combinations of data, kind of threat and budget, "
            f"and a report draws up to {MAX_PANELS}. Name a folder inside it."
        )
    if x is not None:
        _check_x(x, runs, panels)
    parts = [
        _part(Comparison(panel, suffix), x, notes) for panel, suffix in zip(panels, _suffixes(panels), strict=True)
    ]
    study = Study(root.resolve().name, runs, parts, notes)
    notes += _not_drawn(study, x)
    return study


def _check_x(x: str, runs: list[Record], panels: list[Panel]) -> None:
    known = sorted({*varying.SUMMARIES, *DEFAULTS, *(key for run in runs for key in run.settings)} - {"seed"})
    if x not in known:
        varied = listed(dict.fromkeys(key for panel in panels for key in panel.all_varied))
        problem = "Seeds are averaged." if x == "seed" else unknown_key(x, known).partition(" Run with")[0]
        raise RstError(f"x={x}: {problem}" + (f"\nThese runs vary {varied}." if varied else ""))


def _suffixes(panels: list[Panel]) -> list[str]:
    """Panels of trainings are numbered among themselves, so that evaluating a model later renames no figure."""
    trained = sum(panel.is_of_trainings for panel in panels)
    saved = len(panels) - trained

    def numbers(count: int) -> list[str]:
        return [f"-{number}" if count > 1 else "" for number in range(1, count + 1)]

    return numbers(trained) + [("-saved" if trained else "") + number for number in numbers(saved)]


def _part(comparison: Comparison, x: str | None, notes: list[str]) -> Part:
    """Adds to `notes`."""
    panel = comparison.panel
    key = x or only_number(panel)
    against = [against_training(comparison, key)] if key and varying.varies(panel.groups, key) else []
    taken = {chart.name for chart in against}
    for axis in dict.fromkeys([*filter(None, [x]), *EVALUATION_AXES]):
        charts = against_evaluation(comparison, axis)
        against += [replace(each, name=f"{each.name}_evaluated") if each.name in taken else each for each in charts]
    curves, damage = training_chart(comparison)
    charts = [*against, *tradeoff_charts(comparison), *curves, *radius_charts(comparison)]
    notes += damage + gaps(panel)
    by_labels: list[Chart] = []
    differences: list[Chart] = []
    if panel.is_of_trainings:
        by_labels = against_labels(comparison)
        differences, unpaired = paper_charts(comparison)
        notes += unpaired
    tables = accuracy_tables(comparison)
    if figures_swept(panel):
        return Part(comparison, tables, [*differences, *by_labels, *charts], [])
    if key == "data.subsample" or not by_labels:
        return Part(comparison, tables, charts, [*differences, *by_labels])
    return Part(comparison, tables, [*by_labels, *charts], differences)


def _not_drawn(study: Study, x: str | None) -> list[str]:
    names = [chart.name for chart in study.charts]
    swept = sorted({figure for part in study.parts for figure in figures_swept(part.panel)})
    notes = [
        f"Not drawn: Figure {figure.removeprefix('figure_')} needs {NEEDS[figure]}, with the same data, network, "
        "threat, budget and seed."
        for figure in swept
        if not any(name.startswith(figure) for name in names)
    ]
    if x is not None and not any(name.startswith(f"against_{slug(x)}") for name in names):
        values = "numeric values for any model" if x.startswith("evaluation.") else "values among comparable runs"
        notes.append(f"Not drawn: x={x} does not have two {values}.")
    return notes
