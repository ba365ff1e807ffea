"""Everything that a report shows, worked out from a folder of runs."""

from dataclasses import dataclass
from pathlib import Path

from rst.errors import RstError
from rst.results.charts import Chart, accuracy_charts, paper_charts
from rst.results.groups import Panel, arrange, gaps
from rst.results.runs import Record, find_runs
from rst.results.settings import counted, partition
from rst.results.tables import Table, accuracy_tables, chart_table, evaluation_table, run_table

MAX_PANELS = 100
_NEEDS = {
    "1a": "standard training and a robust method without a pool",
    "1b": "standard training and a method with a pool",
    "9a": "a robust objective with and without a pool",
    "9b": "standard training and a method with a pool",
}


@dataclass(frozen=True)
class Study:
    name: str
    runs: list[Record]
    panels: list[Panel]
    charts: list[Chart]
    notes: list[str]  # what is missing, unfinished or left out

    @property
    def summary(self) -> str:
        groups = [group for panel in self.panels for group in panel.groups]
        trained = sum(len(group.runs) for group in groups)
        evaluations = f", and {counted(len(self.runs) - trained, 'evaluation')}" if len(self.runs) > trained else ""
        return f"{counted(trained, 'training run')} in {counted(len(groups), 'group')} of seeds{evaluations}."

    @property
    def warnings(self) -> list[str]:
        """The runs' own warnings, each once, with the runs that gave it."""
        pairs = [(warning, run.place) for run in self.runs for warning in run.report.warnings]
        return [
            f"{part[0][0]} ({', '.join(place for _, place in part)})" for part in partition(pairs, lambda pair: pair[0])
        ]

    @property
    def tables(self) -> list[Table]:
        tables = [table for panel in self.panels for table in accuracy_tables(panel)]
        tables += [chart_table(chart) for chart in self.charts if chart.is_difference]
        return [table for table in (*tables, evaluation_table(self.runs), run_table(self.runs)) if table.rows]


def read_study(root: Path) -> Study:
    runs, notes = find_runs(root)
    if not runs:
        more = f" ({len(notes) - 1} more like it)" if len(notes) > 1 else ""
        remedy = f"{notes[0]}{more}" if notes else "Name the folder that rst.train wrote to, by default runs."
        raise RstError(f"runs={root} holds no finished run.\n{remedy}")
    panels = arrange(runs)
    if len(panels) > MAX_PANELS:
        raise RstError(
            f"runs={root} holds {len(panels)} combinations of data, network, evaluation and budget, "
            f"and a report draws up to {MAX_PANELS}. Name a folder inside it."
        )
    charts = []
    for number, panel in enumerate(panels, 1):
        suffix = f"-{number}" if len(panels) > 1 else ""
        differences, unpaired = paper_charts(panel, suffix)
        charts += differences + accuracy_charts(panel, suffix)
        notes += gaps(panel) + unpaired
    notes += [
        f"Not drawn: Figure {figure} needs {needs}, with the same data, network, threat, evaluation, budget and seed."
        for figure, needs in _NEEDS.items()
        if panels and not any(chart.name.startswith(f"figure_{figure}") for chart in charts)
    ]
    return Study(root.resolve().name, runs, panels, charts, notes)
