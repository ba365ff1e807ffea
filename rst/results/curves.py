"""The curves that runs leave: over the training in metrics.csv, and over the radius in report.json."""

import csv
import math
from collections.abc import Iterator

from rst.results.charts import BARS, Axis, Chart, Comparison, Plot, Point, Series
from rst.results.estimates import Estimate
from rst.results.groups import Group
from rst.results.measures import Measure, confidence_of
from rst.results.names import slug
from rst.results.runs import CurvePoint, Record
from rst.results.settings import listed, partition, spread_out

Curve = list[tuple[float, float]]
METRICS_FILE = "metrics.csv"
_MAX_GROUPS, _MAX_SEEDS, _MAX_POINTS = 12, 5, 200
# For each plot, the metrics that can fill it, in order of preference.
_PLOTS = (
    {"watch/standard_accuracy": "Standard, test (%)", "validation/standard_accuracy": "Standard, validation (%)"},
    {"watch/robust_accuracy": "Robust, test (%)", "validation/robust_accuracy": "Robust, validation (%)"},
    {"train/robust_accuracy": "Robust, training (%)"},
)


def read_metrics(record: Record, metrics: list[str]) -> tuple[dict[str, Curve], list[str]]:
    """Each metric's (step, value) pairs, and a note if the file is damaged. What can be read of it is used."""
    found: dict[str, dict[float, float]] = {metric: {} for metric in metrics}
    damaged = False
    try:
        with (record.folder / METRICS_FILE).open(newline="", encoding="utf-8-sig", errors="replace") as file:
            rows = csv.DictReader(file)
            damaged = "step" not in (rows.fieldnames or ())
            for row in rows:
                try:
                    step = int(row["step"])
                    # A row that was cut short has None in its last cells, and float refuses that.
                    values = {name: float(row[name]) for name in metrics if row.get(name, "") != ""}
                except (KeyError, TypeError, ValueError):
                    damaged = True
                    continue
                damaged |= None in row or None in row.values()
                for name, value in values.items():
                    found[name][step] = value  # a resumed run may repeat steps, and the later row counts
    except FileNotFoundError:
        pass
    except (OSError, csv.Error):
        damaged = True
    curves = {name: sorted(each for each in values.items() if math.isfinite(each[1])) for name, values in found.items()}
    note = f"Damaged: {record.place}/{METRICS_FILE} cannot be read whole, so its curves may be short or absent."
    return curves, [note] if damaged else []


def logs_of(group: Group) -> list[Record]:
    """For each seed, the folder that has its training's log."""
    folders = ([record for record in student.records if record.is_training] for student in group.students)
    logged = ([record for record in records if (record.folder / METRICS_FILE).exists()] for records in folders)
    return [records[0] for records in logged if records]


def training_chart(comparison: Comparison) -> tuple[list[Chart], list[str]]:
    """A line for each seed, since a mean would hide the one run that collapsed."""
    panel, groups = comparison.panel, _sample(comparison)
    metrics = ["epoch", *(metric for plot in _PLOTS for metric in plot)]
    logs, notes = [], []
    for group in groups:
        for record in logs_of(group)[:_MAX_SEEDS]:
            curves, damage = read_metrics(record, metrics)
            logs.append((group, curves))
            notes += damage
    plots = []
    for choices in _PLOTS:
        metric = next((metric for metric in choices if any(curves[metric] for _, curves in logs)), None)
        if metric:
            lines = [(group, _over_epochs(curves, metric, group)) for group, curves in logs]
            series = [Series(panel.method_of[each], panel.variant(each), line, "trace") for each, line in lines if line]
            plots += [Plot(choices[metric], series)] if series else []
    if not plots:
        return [], notes
    sample = f" These are {len(groups)} of {len(panel.groups):,} groups, from each method's most robust to its least."
    seeds = f", for the first {_MAX_SEEDS}" if any(len(group.students) > _MAX_SEEDS for group in groups) else ""
    caption = (
        f"A line for each seed{seeds}. Robust accuracy is under a short attack on a few images, and on the training "
        "batches under the method's own attack, so it is not the tables' figure. Where it falls on held-out images "
        f"while it rises in training, the model overfits.{sample if len(groups) < len(panel.groups) else ''}"
    )
    name = f"training_curves{comparison.suffix}"
    return [Chart(name, "Training curves", caption, "training", Axis("Epoch"), plots, comparison)], notes


def _sample(comparison: Comparison) -> list[Group]:
    """All groups, or as many as a figure can hold."""
    panel = comparison.panel
    if len(panel.groups) <= _MAX_GROUPS:
        return [group for groups in partition(panel.groups, panel.method_of.get) for group in groups]
    methods = partition(comparison.ranked, panel.method_of.get)[: len(comparison.coloured)]
    each = min(4, _MAX_GROUPS // len(methods)) if methods[1:] else 8
    chosen = {group for ranked in methods for group in spread_out(ranked[::-1], each)}
    return [group for group in panel.groups if group in chosen]


def _over_epochs(curves: dict[str, Curve], metric: str, group: Group) -> list[Point]:
    # Epochs are of equal length, so one logged pair converts every step, also those logged without an epoch.
    step, epoch = curves["epoch"][-1] if curves["epoch"] else (0, 0)
    values = spread_out(curves[metric], _MAX_POINTS) if step else []
    return [Point(at * epoch / step, Estimate.of([100 * value]), group) for at, value in values]


def radius_charts(comparison: Comparison) -> list[Chart]:
    """Accuracy against ε for all models: a chart for each kind of threat, with certified figures in their own."""
    panel, charts = comparison.panel, []
    rank = {measure: at for at, column in enumerate(comparison.robust) for measure in column.measures.values()}
    lines = [line for group in panel.groups for line in _radius_lines(group, rank)]
    for of_kind in partition(lines, lambda line: line[1].kind):
        for at, part in enumerate(partition(of_kind, lambda line: line[1].threat and line[1].threat.kind)):
            measure = part[0][1]
            assert measure.threat is not None
            series = [Series(panel.method_of[group], panel.variant(group), points) for group, _, points, _ in part]
            images = listed(f"{count:,}" for count in sorted({count for *_, count in part}))
            if measure.kind == "certified":
                name, title, y_label = "certified_curves", "Certified accuracy", "Certified accuracy (%)"
                levels = listed(sorted({confidence_of(each) for _, each, _, _ in part}))
                caption = f"The share of {images} test images that is proved right within each radius, with {levels}."
            else:
                name, title, y_label = "epsilon_curves", "Accuracy", "Accuracy under attack (%)"
                attacks = listed(sorted({each.name for _, each, _, _ in part}), separator=" or ")
                caption = (
                    f"On {images} test images. At the evaluated threat the attack is {attacks}; elsewhere it is a "
                    "short one, which overstates robustness."
                )
            name += f"{f'_{slug(measure.threat.kind)}' if at else ''}{comparison.suffix}"
            title, axis = f"{title} against the size of the threat", Axis(measure.threat.axis[2])
            charts.append(Chart(name, title, f"{caption} {BARS}", "radius", axis, [Plot(y_label, series)], comparison))
    return charts


def _radius_lines(group: Group, rank: dict[Measure, int]) -> Iterator[tuple[Group, Measure, list[Point], int]]:
    """For each kind of figure and threat, the mean curve of the group's foremost evaluation, and its image count."""
    done = set()
    for measure in sorted((each for each in group.kept if each.threat and each in rank), key=rank.__getitem__):
        assert measure.threat is not None
        key, factor, _ = measure.threat.axis
        reports = [student.kept[measure].record.report for student in group.students if measure in student.kept]
        curves = [[point for point in each.curve if getattr(point, key, None) is not None] for each in reports]
        # Two points, as a certification that stopped early leaves, say nothing about the radii between them.
        curves = [curve for curve in curves if len(curve) > 2]
        if not curves or (measure.kind, measure.threat.kind) in done:
            continue
        done.add((measure.kind, measure.threat.kind))
        # Only the seeds whose curves have the same radii and images are averaged.
        alike = max(partition(curves, _design), key=len)
        points = [
            Point(factor * getattr(seeds[0], key), Estimate.of(100 * point.accuracy for point in seeds), group)
            for seeds in zip(*alike, strict=True)
        ]
        yield group, measure, points, alike[0][0].examples or measure.images


def _design(curve: list[CurvePoint]) -> tuple[object, ...]:
    return tuple((point.epsilon, point.scale, point.examples) for point in curve)
