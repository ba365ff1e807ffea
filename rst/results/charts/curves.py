"""The curves that runs leave: over the training in metrics.csv, and over the radius in report.json."""

import csv
import math

import pandas as pd

from rst.results.charts.chart import MAX_COLOURS, Axis, Chart, by_method
from rst.results.groups import Group
from rst.results.names import listed, slug
from rst.results.panels import Panel
from rst.results.runs import RunRecord
from rst.results.scores import averaged
from rst.results.settings import partition, spread_out

Curve = list[tuple[float, float]]
METRICS_FILE = "metrics.csv"
_MAX_GROUPS, _MAX_SEEDS, _MAX_POINTS = 12, 5, 200
# For each plot, the metrics that can fill it, in order of preference.
_PLOTS = (
    {"watch/standard_accuracy": "Standard, test (%)", "validation/standard_accuracy": "Standard, validation (%)"},
    {"watch/robust_accuracy": "Robust, test (%)", "validation/robust_accuracy": "Robust, validation (%)"},
    {"train/robust_accuracy": "Robust, training (%)"},
)


def read_metrics(run: RunRecord, metrics: list[str], notes: list[str]) -> dict[str, Curve]:
    """Each metric's (step, value) pairs. What can be read of a damaged file is used, and `notes` get a line on it."""
    found: dict[str, dict[float, float]] = {metric: {} for metric in metrics}
    try:
        with (run.folder / METRICS_FILE).open(newline="", encoding="utf-8-sig", errors="replace") as file:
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
    except (OSError, csv.Error):
        damaged = True
    if damaged:
        notes.append(f"Damaged: {run.place}/{METRICS_FILE} cannot be read whole, so its curves may be short or absent.")
    return {name: sorted(each for each in values.items() if math.isfinite(each[1])) for name, values in found.items()}


def logs_of(group: Group) -> list[RunRecord]:
    """For each seed, the folder that has its training's log."""
    logged = ([run for run in model.runs if (run.folder / METRICS_FILE).exists()] for model in group.models)
    return [runs[0] for runs in logged if runs and runs[0].is_training]


def training_charts(panel: Panel, notes: list[str]) -> list[Chart]:
    """A line for each seed, since a mean would hide the one run that collapsed. Adds to `notes`."""
    groups, left_out = _sample(panel, panel.groups)
    metrics = ["epoch", *(metric for plot in _PLOTS for metric in plot)]
    logs = [(group, read_metrics(run, metrics, notes)) for group in groups for run in logs_of(group)[:_MAX_SEEDS]]
    logs = [(group, curves) for group, curves in logs if curves["epoch"] and curves["epoch"][-1][0]]
    plots = [[each for each in plot.items() if any(curves[each[0]] for _, curves in logs)] for plot in _PLOTS]
    rows = [
        # Epochs are of equal length, so one logged pair converts every step, also those logged without an epoch.
        (group, y_label, line, step * curves["epoch"][-1][1] / curves["epoch"][-1][0], 100 * value)
        for (metric, y_label), *_ in filter(None, plots)
        for line, (group, curves) in enumerate(logs)
        for step, value in spread_out(curves[metric], _MAX_POINTS)
    ]
    if not rows:
        return []
    points = pd.DataFrame(rows, columns=["group", "y_label", "line", "x", "mean"])
    points = points.assign(variant=points.group.map(panel.variants()), form="trace")
    drawn = points.groupby("group", sort=False).line.nunique().items()
    whole = [group for group, seeds in drawn if seeds == len(group.models)]
    left_out += panel.lacking(groups, whole, f"curve for some seed; a figure draws up to {_MAX_SEEDS}")
    caption = (
        "A line for each seed. Robust accuracy is under a short attack on a few images, and on the training "
        "batches under the method's own attack, so it is not the tables' result. Where it falls on held-out images "
        "while it rises in training, the model overfits."
    )
    return [Chart("training_curves", "Training curves", caption, "training", Axis("Epoch"), points, panel, left_out)]


def _sample(panel: Panel, groups: list[Group]) -> tuple[list[Group], list[str]]:
    """All of the groups or as many as a figure can hold, method by method, and a clause on those left out."""
    chosen, left_out = set(groups), []
    if len(groups) > _MAX_GROUPS:
        methods = partition(filter(chosen.__contains__, panel.ranked), lambda group: group.method)[:MAX_COLOURS]
        each = min(4, _MAX_GROUPS // len(methods)) if methods[1:] else 8
        chosen = {group for ranked in methods for group in spread_out(ranked[::-1], each)}
        left_out = [f"all but {len(chosen)} of {len(groups):,} groups, from each method's most robust to its least"]
    return [group for method in panel.methods.values() for group in method if group in chosen], left_out


def radius_charts(panel: Panel) -> list[Chart]:
    """Accuracy against ε for all models: a chart for each kind of threat, with certified accuracy in its own."""
    scores = pd.DataFrame({"column": panel.robust}, dtype=object).merge(panel.scores[panel.scores.has_outcomes])
    rows = []
    for each in (each for each in scores.itertuples() if each.measure.threat and not each.is_last):
        key, factor, _ = each.measure.threat.axis
        curve = [point for point in each.run.report.curve if getattr(point, key) is not None]
        # Two points, as a certification that stopped early leaves, say nothing about the radii between them.
        if len(curve) > 2:
            xs = tuple(factor * getattr(point, key) for point in curve)
            facts = (each.group, each.measure, each.measure.kind, each.measure.threat.kind)
            rows.append((*facts, curve[0].examples or each.measure.images, xs, [100 * p.accuracy for p in curve]))
    curves = pd.DataFrame(rows, columns=["group", "measure", "kind", "threat", "images", "x", "accuracy"])
    # A group's curve is that of its most used evaluation, averaged over the seeds that have the same radii and images.
    alike = ["group", "measure", "images", "x"]
    curves = curves.assign(seeds=curves.groupby(alike, sort=False).kind.transform("size"))
    chosen = curves.sort_values("seeds", ascending=False, kind="stable").drop_duplicates(["group", "kind", "threat"])
    return [
        _radius_chart(panel, part, f"_{slug(str(threat))}" if at else "")
        for _, of_kind in curves.merge(chosen[alike]).groupby("kind", sort=False)
        for at, (threat, part) in enumerate(of_kind.groupby("threat", sort=False))
    ]


def _radius_chart(panel: Panel, curves: pd.DataFrame, tag: str) -> Chart:
    sample, left_out = _sample(panel, list(curves.group.unique()))
    each_point = curves[curves.group.isin(sample)].explode(["x", "accuracy"]).astype({"x": float, "accuracy": float})
    points, first = by_method(panel, averaged(each_point, ["group", "x"])), curves.measure.iloc[0]
    images = listed((f"{count:,}" for count in sorted(curves.images)), separator=" or ")
    if first.kind == "certified":
        name, what, y_label = "certified_curves", "Certified accuracy", "Certified accuracy (%)"
        levels = listed((measure.confidence for measure in curves.measure), separator=" or ")
        caption = f"The fraction of {images} test images that is proved right within each radius, with {levels}."
    else:
        name, what, y_label = "epsilon_curves", "Accuracy", "Accuracy under attack (%)"
        attacks = listed((measure.name for measure in curves.measure), separator=" or ")
        caption = (
            f"On {images} test images. At the evaluated threat the attack is {attacks}; elsewhere it is a short one, "
            "which overstates robustness."
        )
    whole = [each.group for each in points.itertuples() if each.seeds == len(each.group.models)]
    left_out += panel.lacking(panel.groups, curves.group, "such curve")
    left_out += panel.lacking(sample, whole, "curve over the same radii and images for some seed")
    points = points.assign(y_label=y_label, variant=points.group.map(panel.variants()), line=points.group)
    title = f"{what} against the size of the threat"
    return Chart(name + tag, title, caption, "radius", Axis(first.threat.axis[2]), points, panel, left_out)
