"""One W&B run that holds a report's tables, figures and curves."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rst._runtime.tracking import wandb_run
from rst.config import Logger
from rst.errors import RstError
from rst.results.charts import LABELS_AXIS, Chart
from rst.results.curves import CURVES, read_curve
from rst.results.settings import shown
from rst.results.study import Study
from rst.results.tables import chart_records, run_records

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

    sweeps = {run.report.sweep for run in study.runs if run.report.kind == "train"}
    group = logger.group or (sweeps.pop() if len(sweeps) == 1 else None)
    options = {"project": logger.project, "entity": logger.entity, "group": group, "job_type": "report"}
    try:
        with wandb_run(out, mode=logger.mode, name=f"report of {study.name}", **options) as run:
            run.log(_entries(study, out))
            return LoggedRun(run.entity, run.project, run.id, None if run.offline or run.disabled else run.url)
    except wandb.Error as error:
        raise RstError(f"W&B refused the report: {' '.join(str(error).split())}\nIts files are in {out}.") from error


def chart_title(chart: Chart) -> str:
    return f"{chart.y_label} against {chart.x_label.lower()}: {chart.panel.title}"


def _entries(study: Study, out: Path) -> dict[str, Any]:
    import wandb

    entries = {"results": _table(run_records(study.runs))}
    if groups := _group_records(study):
        entries["groups"] = _table(groups)
    if study.notes:
        entries["notes"] = _table([{"note": note} for note in study.notes])
    for chart in study.charts:
        entries[f"images/{chart.name}"] = wandb.Image(str(out / f"{chart.name}.png"), caption=chart.caption)
        if chart.x_label == LABELS_AXIS:
            entries[chart.name] = _lines(chart_records(chart), chart_title(chart))
    trained = [run for run in study.runs if run.report.kind == "train"]
    for metric in CURVES:
        rows = [
            {"series": run.place, "x": step, "y": value}
            for run in trained
            for step, value in read_curve(run, metric, most=_MAX_ROWS // len(trained))
        ]
        if rows:
            entries[f"curves/{metric.replace('/', '_')}"] = _lines(rows, f"{metric} against the step")
    return entries


def _group_records(study: Study) -> list[dict[str, Any]]:
    return [
        {
            "panel": panel.title,
            "threat": group.threat,
            "method": method,
            "labelled": group.origin.labelled,
            "pool": group.origin.pool,
            "seeds": len(group.runs),
            "standard": group.standard.mean,
            "standard_spread": group.standard.spread,
            "robust": group.robust.mean,
            "robust_spread": group.robust.spread,
        }
        for panel in study.panels
        for method, groups in panel.methods.items()
        for group in groups
    ]


def _lines(records: list[dict[str, Any]], title: str) -> Any:
    import wandb

    return wandb.plot.line(_table(records), title=title, **LINE_FIELDS)


def _table(records: list[dict[str, Any]]) -> Any:
    import wandb

    columns: dict[str, list[Any]] = {key: [record[key] for record in records] for key in records[0]}
    for key, values in columns.items():
        # A W&B column has one type, and a setting such as schedule.epoch_size is a number or a word.
        kinds = {float if type(value) is int else type(value) for value in values if value is not None}
        if len(kinds) > 1 or kinds & {list, dict}:
            columns[key] = [None if value is None else shown(value) for value in values]
    return wandb.Table(columns=[*columns], data=[list(row) for row in zip(*columns.values(), strict=True)])
