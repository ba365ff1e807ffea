"""The rows of the CSV files, which W&B's tables share. Scripts read these, so a column keeps its name and meaning."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from rst.results.charts.chart import Chart
from rst.results.groups import Group
from rst.results.names import method_name, network_name
from rst.results.pairs import differing_keys
from rst.results.panels import Panel
from rst.results.published import paper_row_for
from rst.results.runs import RunRecord
from rst.results.study import PanelReport, Study
from rst.results.tables.accuracies import validation_means
from rst.results.tables.paper import PaperTable, published_kinds

Row = dict[str, Any]


def csv_tables(study: Study) -> dict[str, pd.DataFrame]:
    """The content of each CSV file that has any, by its name. A cell without a value is None."""
    parts, panels = study.parts, [part.panel for part in study.parts]
    varied = [key for panel in panels for key in panel.all_varied]
    differing = [key for panel in panels for key in (*panel.all_varied, *panel.between_methods)]
    settings = sorted({key for run in study.runs for key in run.settings})
    tables = {
        "results": [_run_row(run, settings) for run in study.runs],
        "tables": [row for panel in panels for row in _accuracy_rows(panel, differing)],
        "figures": [row for chart in study.charts for row in point_rows(chart)],
        "comparisons": [row for part in parts for row in _difference_rows(part.panel, part.differences)],
        "image_pairs": study.image_tests,
        "validation": [row for part in parts for row in _validation_rows(part, varied)],
        "paper_tables": [row for part in parts for table in part.paper_tables for row in _paper_rows(table)],
        "paper_findings": [row for part in parts for row in _difference_rows(part.panel, part.findings)],
    }
    return {name: as_frame(rows) for name, rows in tables.items() if rows}


def as_frame(rows: list[Row]) -> pd.DataFrame:
    """The rows with their values' own types. The column `leaks` is last, and is there only if some row has one."""
    frame = pd.DataFrame(rows, dtype=object)
    return frame.where(frame.notna(), None)[sorted(frame, key=lambda column: column == "leaks")]


def _leaks(*sources: Any) -> Row:
    """Of groups or reports."""
    leaks = dict.fromkeys(leak for source in sources for leak in source.leaks)
    return {"leaks": " ".join(leaks)} if leaks else {}


def _run_row(run: RunRecord, settings: list[str]) -> Row:
    """A folder's results, with every setting."""
    report, validation = run.report, run.validation
    row: Row = {"name": run.place.rpartition("/")[2], "folder": run.place, "kind": report.kind, "sweep": report.sweep}
    row |= {key: getattr(run.origin, key, None) for key in ("experiment", "budget", "seed", "labelled", "pool")}
    for key in ("standard_accuracy", "robust_accuracy", "examples", "standard_accuracy_all", "examples_all"):
        row[key] = getattr(report, key)
    for key, interval in (("standard", report.standard_interval), ("robust", report.robust_interval)):
        row[f"{key}_low"], row[f"{key}_high"] = interval or (None, None)
    row |= {key: getattr(report, key) for key in ("teacher_accuracy", "images_per_second", "hardware", "outside_data")}
    row |= {
        "warnings": " ".join(report.warnings),
        "checkpoint": report.checkpoint.path if report.checkpoint else None,
        **{key: getattr(run.origin, key, None) for key in ("identity", "group")},
        "method": method_name(run) if run.is_training else None,
        "network": network_name(run) if run.is_training else None,
        "measure": report.measure,
        **{f"validation_{kind}_accuracy": getattr(validation, kind, None) for kind in ("standard", "robust")},
    }
    pgd = {} if report.pgd_robust_accuracy is None else {"pgd_robust_accuracy": report.pgd_robust_accuracy}
    return row | {key: run.settings.get(key) for key in settings if key not in row} | pgd | _leaks(report)


def _settings(group: Group, keys: list[str]) -> Row:
    return {key: group.settings.get(key) for key in keys} | _leaks(group)


def _accuracy_rows(panel: Panel, keys: list[str]) -> Iterator[Row]:
    """Each cell of the tables of accuracies, unrounded, with the settings that vary."""
    for each in panel.by_column(panel.means.sort_values("is_last", kind="stable")).itertuples():
        group, measure = each.group, each.measure
        yield {
            "panel": panel.key,
            "method": group.name,
            "network": group.network,
            "trained_for": None if group.is_teacher else group.values.get("threat"),
            "labelled": group.labelled,
            "pool": group.pool,
            "column": each.column.name,
            "measure": measure.kind,
            "threat": measure.threat and measure.threat.label,
            "images": measure.images,
            "epoch": "best" if group.selects and not each.is_last else "last" if group.training else None,
            "seeds": each.seeds,
            "mean": each.mean,
            "spread": each.spread,
        } | _settings(group, keys)


def point_rows(chart: Chart) -> Iterator[Row]:
    """Each of our points of a figure. A level line has no x."""
    for each in chart.points[~chart.points.form.isin(["published", "trace"])].itertuples():
        is_whole = chart.role != "tradeoff" and float(each.x).is_integer()
        yield {
            "figure": chart.name,
            "panel": chart.panel.key,
            "series": each.series or each.legend,
            "labelled": int(each.x) if chart.role == "difference" else each.group.labelled,
            "seeds": int(each.seeds),
            "x": chart.axis.ticks.get(each.x) if chart.axis.of_names else int(each.x) if is_whole else each.x,
            "x_spread": each.x_spread,
            "y": each.mean,
            "y_spread": each.spread,
            "legend": each.legend,
            "y_label": each.y_label,
        } | _leaks(each.group)


def _difference_rows(panel: Panel, means: pd.DataFrame) -> Iterator[Row]:
    """Each group, baseline and measure, in points."""
    for each in means.itertuples():
        group, baseline, measure = each.group, each.baseline, each.measure
        yield {
            "method": panel.spellings[group],
            "baseline": panel.spellings[baseline],
            "measure": "standard" if measure.is_clean else measure.name,
            "seeds": each.seeds,
            "difference": each.mean,
            "low": each.low,
            "high": each.high,
            "method_name": panel.names_in_block[group],
            "baseline_name": panel.names_in_block[baseline],
            "differs_in": " ".join(differing_keys(panel, group, baseline)),
            "labelled": group.labelled,
            "trained_for": group.values["threat"],
            "threat": measure.threat and measure.threat.label,
            "images": measure.images,
            "column": each.column.name,
            "panel": panel.key,
            **({"published": each.published} if "published" in means else {}),
        } | _leaks(group, baseline)


def _validation_rows(part: PanelReport, keys: list[str]) -> Iterator[Row]:
    """Each group that has a validation accuracy, in %, with the settings that vary."""
    means = {kind: validation_means(part.panel.groups, kind) for kind in ("standard", "robust")}
    for group in (group for group in part.panel.groups if group.validation):
        yield {
            "panel": part.panel.key,
            "method": group.name,
            "trained_for": group.values["threat"],
            "labelled": group.labelled,
            "seeds": len(group.validation),
            **{kind: found[group].mean if group in found else None for kind, found in means.items()},
            "best": int(group in part.best),
        } | _settings(group, keys)


def _paper_rows(table: PaperTable) -> Iterator[Row]:
    """Each of our accuracies in one of the paper's tables, with the published one."""
    means = table.panel.by_column(table.panel.kept)
    for each, kind in zip(means.itertuples(), published_kinds(means), strict=True):
        row = paper_row_for(each.group)
        yield {
            "table": table.name,
            "labelled": table.labelled,
            "method": each.group.name,
            "experiment": table.panel.spellings[each.group],
            "column": each.column.name,
            "seeds": each.seeds,
            "mean": each.mean,
            "spread": each.spread,
            "published_as": row and row.name,
            "published": getattr(row, kind, None),
            "source": row and f"Table {row.table.split('_')[1]}{row.citation}",
        } | _leaks(each.group)
