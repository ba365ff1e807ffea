"""One W&B run that holds a report's tables, figures and curves."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rst._runtime.tracking import wandb_run
from rst.config import Logger
from rst.errors import RstError
from rst.results.charts import Chart
from rst.results.curves import logs_of, read_metrics
from rst.results.exports import Row, figure_rows, group_rows, point_rows, run_rows
from rst.results.settings import shown, spread_out
from rst.results.study import Study

_CURVES = ("watch/standard_accuracy", "watch/robust_accuracy", "train/loss")
_MAX_ROWS = 10_000  # W&B cuts a run's table here
LINE_FIELDS: dict[str, Any] = {"x": "x", "y": "y", "stroke": "series"}


@dataclass(frozen=True)
class LoggedRun:
    entity: str
    project: str
    id: str
    url: str | None


def log_study(study: Study, out: Path, logger: Logger) -> LoggedRun:
    """`out` holds the report's files."""
    import wandb

    sweeps = {run.report.sweep for run in study.runs if run.is_training}
    group = logger.group or (sweeps.pop() if len(sweeps) == 1 else None)
    options = {"project": logger.project, "entity": logger.entity, "group": group, "job_type": "report"}
    try:
        with wandb_run(out, mode=logger.mode, name=f"report of {study.name}", **options) as run:
            run.log(_entries(study, out))
            return LoggedRun(run.entity, run.project, run.id, None if run.offline or run.disabled else run.url)
    except wandb.Error as error:
        raise RstError(f"W&B refused the report: {' '.join(str(error).split())}\nIts files are in {out}.") from error


def line_charts(chart: Chart) -> dict[str, tuple[str, list[Row]]]:
    """The title and points of a W&B line chart for each of the plots, by the key that it is logged under."""
    if chart.role in ("tradeoff", "training") or chart.axis.of_names:
        return {}
    rows = [row for row in point_rows(chart) if row["x"] is not None]
    # W&B reads a dot in a key as nesting.
    name = chart.name.replace(".", "_")
    return {
        f"{name}_{at}" if len(chart.plots) > 1 else name: (
            f"{plot.y_label} against {chart.axis.label}: {chart.comparison.panel.title}",
            points,
        )
        for at, plot in enumerate(chart.plots, 1)
        if (points := [row for row in rows if row["y_label"] == plot.y_label])
    }


def image_key(chart: Chart) -> str:
    return f"images/{chart.name.replace('.', '_')}"


def _entries(study: Study, out: Path) -> dict[str, Any]:
    import wandb

    curves, damage = _curves(study)
    tables = {
        "results": run_rows(study.runs),
        "accuracies": figure_rows(study.comparisons),
        "groups": group_rows(study.comparisons),
        "notes": [{"note": note} for note in dict.fromkeys(study.notes + damage)],
    }
    entries = {key: _table(rows) for key, rows in tables.items() if rows}
    for chart in study.charts:
        entries[image_key(chart)] = wandb.Image(str(out / f"{chart.name}.png"), caption=chart.caption)
        entries |= {key: _lines(rows, title) for key, (title, rows) in line_charts(chart).items()}
    for metric, rows in curves.items():
        if rows:
            entries[f"curves/{metric.replace('/', '_')}"] = _lines(rows, f"{metric} against the step")
    return entries


def _curves(study: Study) -> tuple[dict[str, list[Row]], list[str]]:
    """Every training's curves, thinned to fit a table, and notes on damaged logs."""
    logs = [record for part in study.parts for group in part.panel.groups for record in logs_of(group)]
    rows: dict[str, list[Row]] = {metric: [] for metric in _CURVES}
    notes = []
    for record in logs:
        curves, damage = read_metrics(record, list(_CURVES))
        notes += damage
        for metric, curve in curves.items():
            thinned = spread_out(curve, _MAX_ROWS // len(logs))
            rows[metric] += [{"series": record.place, "x": step, "y": value} for step, value in thinned]
    return rows, notes


def _lines(records: list[Row], title: str) -> Any:
    import wandb

    return wandb.plot.line(_table(records), title=title, **LINE_FIELDS)


def _table(records: list[Row]) -> Any:
    import wandb

    columns: dict[str, list[Any]] = {key: [record[key] for record in records] for key in records[0]}
    for key, values in columns.items():
        # A W&B column has one type, and a setting such as schedule.epoch_size is a number or a word.
        kinds = {float if type(value) is int else type(value) for value in values if value is not None}
        if len(kinds) > 1 or kinds & {list, dict}:
            columns[key] = [None if value is None else shown(value) for value in values]
    return wandb.Table(columns=[*columns], data=[list(row) for row in zip(*columns.values(), strict=True)])
