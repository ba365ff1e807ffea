"""A W&B run that holds a report's tables, figures and curves. It gets no picture of anyone's images."""

from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from rst._runtime.tracking import wandb_run
from rst.config import Logger
from rst.errors import RstError
from rst.results.charts.chart import Chart
from rst.results.charts.curves import logs_of, read_metrics
from rst.results.output.exports import as_frame, csv_tables, point_rows
from rst.results.panels import Panel
from rst.results.settings import partition, shown, spread_out
from rst.results.study import Study

_CURVES = ("watch/standard_accuracy", "watch/robust_accuracy", "train/loss")
_MAX_ROWS = 10_000  # W&B cuts a run's table here
LINE_FIELDS: dict[str, Any] = {"x": "x", "y": "y", "stroke": "series"}


class LoggedRun(NamedTuple):
    entity: str
    project: str
    id: str
    url: str | None


def log_study(study: Study, out: Path, logger: Logger) -> LoggedRun:
    """Log the report, whose files are in `out`, as a new run."""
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


def line_charts(chart: Chart) -> dict[str, tuple[str, pd.DataFrame]]:
    """The title and points of a W&B line chart for each of the plots, by the key that it is logged under."""
    if chart.role in ("tradeoff", "training") or chart.axis.of_names:
        return {}
    plots = as_frame(list(point_rows(chart))).dropna(subset="x").groupby("y_label", sort=False)
    # W&B reads a dot in a key as nesting.
    name, against = chart.name.replace(".", "_"), f"against {chart.axis.label}: {chart.panel.title}"
    return {
        f"{name}_{at}" if plots.ngroups > 1 else name: (f"{y_label} {against}", points)
        for at, (y_label, points) in enumerate(plots, 1)
    }


def image_key(chart: Chart) -> str:
    return f"images/{chart.name.replace('.', '_')}"


def _entries(study: Study, out: Path) -> dict[str, Any]:
    import wandb

    files, notes, charts = csv_tables(study), list(study.notes), {}
    logs = [run for part in study.parts for group in part.panel.groups for run in logs_of(group)]
    points = [
        (metric, run.place, step, value)
        for run in logs
        for metric, curve in read_metrics(run, list(_CURVES), notes).items()
        for step, value in spread_out(curve, _MAX_ROWS // len(logs))
    ]
    for metric, curves in pd.DataFrame(points, columns=["metric", "series", "x", "y"]).groupby("metric"):
        charts[f"curves/{str(metric).replace('/', '_')}"] = f"{metric} against the step", curves.drop(columns="metric")
    tables = {
        "results": files["results"],
        "accuracies": files["tables"],
        "comparisons": files.get("comparisons", []),
        "groups": as_frame([row for part in study.parts for row in _group_rows(part.panel)]),
        "notes": pd.DataFrame({"note": list(dict.fromkeys(notes))}),
    }
    entries = {key: _table(table) for key, table in tables.items() if len(table)}
    for chart in study.charts:
        entries[image_key(chart)] = wandb.Image(str(out / f"{chart.name}.png"), caption=chart.caption)
        charts |= line_charts(chart)
    lines = {key: wandb.plot.line(_table(table), title=title, **LINE_FIELDS) for key, (title, table) in charts.items()}
    return entries | lines


def _group_rows(panel: Panel) -> list[dict[str, Any]]:
    """A row for each group of trainings, with its standard accuracy and that under its most used attack."""
    rows = []
    for means in partition(panel.kept.itertuples(), lambda each: each.group) if panel.is_of_trainings else ():
        group, by_column = means[0].group, {each.column: each for each in means}
        row = {"panel": panel.key, "threat": group.values["threat"], "method": panel.spellings[group] + group.mark}
        row |= {"labelled": group.labelled, "pool": group.pool, "seeds": len(group.models)}
        standard = [each for each in means if each.measure.is_clean]
        robust = [by_column[each] for each in panel.robust if each in by_column and each.measure.kind == "attacked"]
        for kind, found in (("standard", standard), ("robust", robust)):
            row[kind], row[f"{kind}_spread"] = (found[0].mean, found[0].spread) if found else (None, None)
        rows.append(row)
    return rows


def _table(table: pd.DataFrame) -> Any:
    import wandb

    columns = {str(key): column.tolist() for key, column in table.items()}
    for key, values in columns.items():
        # A W&B column has one type, and a setting such as schedule.epoch_size is a number or a word.
        kinds = {float if type(value) is int else type(value) for value in values if value is not None}
        if len(kinds) > 1 or kinds & {list, dict}:
            columns[key] = [None if value is None else shown(value) for value in values]
    return wandb.Table(columns=[*columns], data=[list(row) for row in zip(*columns.values(), strict=True)])
