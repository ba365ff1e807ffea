"""The rows of the CSV files, which W&B's tables share. Scripts read these, so a column keeps its name and meaning."""

import math
from typing import Any

from rst.results import varying
from rst.results.charts import Chart, Comparison
from rst.results.names import method_name, network_name
from rst.results.runs import Record

Row = dict[str, Any]


def run_rows(records: list[Record]) -> list[Row]:
    """A row for each folder, with every setting: results.csv."""
    keys = sorted({key for record in records for key in record.settings})
    rows = [_run_row(record) for record in records]
    return [
        row | {key: record.settings.get(key) for key in keys if key not in row}
        for record, row in zip(records, rows, strict=True)
    ]


def _run_row(record: Record) -> Row:
    report = record.report
    row: Row = {"name": record.name, "folder": record.place, "kind": report.kind, "sweep": report.sweep}
    for key in ("experiment", "budget", "seed", "labelled", "pool"):
        row[key] = getattr(record.origin, key, None)
    for key in ("standard_accuracy", "robust_accuracy", "examples", "standard_accuracy_all", "examples_all"):
        row[key] = getattr(report, key)
    for key, interval in (("standard", report.standard_interval), ("robust", report.robust_interval)):
        row[f"{key}_low"], row[f"{key}_high"] = interval or (None, None)
    for key in ("teacher_accuracy", "images_per_second", "hardware", "outside_data"):
        row[key] = getattr(report, key)
    return row | {
        "warnings": " ".join(report.warnings),
        "checkpoint": report.checkpoint.path if report.checkpoint else None,
        "identity": getattr(record.origin, "identity", None),
        "group": getattr(record.origin, "group", None),
        "method": method_name(record) if record.is_training else None,
        "network": network_name(record) if record.is_training else None,
        "measure": report.measure,
    }


def figure_rows(comparisons: list[Comparison]) -> list[Row]:
    """A row for each figure in the tables of accuracies, unrounded, with the settings that vary: tables.csv."""
    panels = [comparison.panel for comparison in comparisons]
    keys = dict.fromkeys(key for panel in panels for key in (*panel.all_varied, *panel.between_methods))
    return [
        {
            "panel": comparison.panel.title,
            "method": comparison.panel.row_name(group),
            "network": group.network,
            "trained_for": group.threat and group.threat.label,
            "labelled": group.labelled,
            "pool": group.pool,
            "column": column.heading,
            "measure": column.kind,
            "threat": threat.label if (threat := column.measures[group].threat) else None,
            "images": column.measure.images,
            "epoch": "best" if group.selects and not is_last else "last" if group.training else None,
            "seeds": figure.seeds,
            "mean": figure.mean,
            "spread": figure.spread,
            **{key: varying.raw(group, key) for key in keys},
        }
        for comparison in comparisons
        for column in comparison.columns
        for is_last, figures in enumerate((column.kept, column.last))
        for group, figure in figures.items()
    ]


def group_rows(comparisons: list[Comparison]) -> list[Row]:
    """A row for each group of trainings, with the figures of the trainings' own evaluation: W&B's `groups`."""
    rows = []
    for comparison in comparisons:
        panel = comparison.panel
        for group in (group for groups in panel.methods.values() for group in groups if panel.is_of_trainings):
            own = [measure for measure, score in group.first.kept.items() if score.record.is_training]
            standard = next(
                (group.kept[each] for each in group.kept if each.kind == "standard" and not each.suite), None
            )
            robust = next((group.kept[each] for each in own if each.kind == "attacked"), None)
            rows.append(
                {
                    "panel": panel.title,
                    "threat": group.threat and group.threat.label,
                    "method": comparison.spellings[group],
                    "labelled": group.labelled,
                    "pool": group.pool,
                    "seeds": len(group.students),
                    "standard": standard and standard.mean,
                    "standard_spread": standard and standard.spread,
                    "robust": robust and robust.mean,
                    "robust_spread": robust and robust.spread,
                }
            )
    return rows


def point_rows(chart: Chart) -> list[Row]:
    """A row for each of our points: figures.csv. A level line has no x."""
    return [
        {
            "figure": chart.name,
            "panel": chart.comparison.panel.title,
            "series": point.spelling or series.label,
            "labelled": point.group.labelled if chart.role != "difference" else point.x,
            "seeds": point.y.seeds,
            "x": None if math.isnan(point.x) else chart.axis.ticks[point.x] if chart.axis.of_names else point.x,
            "x_spread": point.x_spread,
            "y": point.y.mean,
            "y_spread": point.y.spread,
            "legend": series.label,
            "y_label": plot.y_label,
        }
        for plot in chart.plots
        for series in plot.series
        if series.shape not in ("published", "trace")
        for point in series.points
    ]
