"""Robust against standard accuracy, with one colour for each method, and the teacher at the accurate end."""

import pandas as pd

from rst.results.charts.against import RADIUS, numbers_among
from rst.results.charts.chart import Axis, Chart, spelling
from rst.results.columns import Column, explanations
from rst.results.names import slug
from rst.results.panels import Panel
from rst.results.published import published_for
from rst.results.settings import in_order

_MAX_CHARTS = 4


def tradeoff_charts(panel: Panel) -> list[Chart]:
    """`tradeoff` for the trainings' own attack, and `tradeoff_NAME` for each of the next most used measures."""
    charts: dict[str, Chart] = {}
    lines = _lines(panel)
    for at, column in enumerate(panel.robust[:_MAX_CHARTS]):
        points = _points(panel, column, lines, with_teachers=at == 0)
        # A lone point shows nothing, but scripts expect the first chart of every panel of trainings.
        if points["mean"].count() < (1 if at == 0 and panel.is_of_trainings else 2):
            continue
        caption = f"{explanations([*points.column_x.unique(), column])} A line joins runs that differ in one number."
        teachers = points[~points.group.isin(panel.groups)]
        if teachers["mean"].isna().any():
            caption += " An upright line is a teacher that was not attacked."
        if fewer := {each.images for each in teachers.measure.dropna() if each.images < column.measure.images}:
            caption += f" The teacher was attacked on only {min(fewer):,} images."
        left_out = panel.lacking(panel.groups, points.group, f"result for {column.name} beside a standard accuracy")
        points = pd.concat([points, *_published(points)]).assign(y_label=column.axis_label)
        name = f"tradeoff{f'_{slug(column.name).lower()}' if at else ''}"
        title = "The trade-off" + ("" if column.heading == "Robust" else f": {column.heading}")
        axis = Axis("Standard accuracy (%)")
        charts.setdefault(name, Chart(name, title, caption, "tradeoff", axis, points, panel, left_out))
    return list(charts.values())


def _points(panel: Panel, column: Column, lines: pd.DataFrame, *, with_teachers: bool) -> pd.DataFrame:
    means = panel.means[~panel.means.is_last]
    # A certified accuracy is the smoothed classifier's, and so must the standard one be.
    smoothed = column.measure.details if column.measure.kind == "certified" else None
    standard = [each for each in panel.columns if each.measure.kind == "standard"]
    standard = [each for each in standard if (None if each.measure.is_clean else each.measure.details) == smoothed]
    xs = means[means.column.isin(standard)].drop_duplicates("group")[["group", "column", "mean", "spread"]]
    xs = xs.rename(columns={"column": "column_x", "mean": "x", "spread": "x_spread"})
    points = lines.merge(xs).merge(means[means.column == column], on="group", how="left")
    points = points[points["mean"].notna() | (~points.group.isin(panel.groups) & with_teachers)]
    return points.assign(form=points["mean"].isna().map({False: "line", True: "upright"}))


def _lines(panel: Panel) -> pd.DataFrame:
    """Each group's line, along the number that joins most of its method's groups, in the order of that number."""
    rows, notes = [], panel.variants("threat")
    numbers = {key: panel.lines(key) for key in [*numbers_among(panel.all_varied, panel.groups), ""]}
    for groups in [*panel.methods.values(), [group for group in panel.rows if group.is_teacher]]:
        keys = [key for key in numbers if groups and key in panel.varied.get(groups[0].method, [])]
        # Results at different radii share a line only if the radius is the only number that varies.
        keys = [key for key in keys if key != RADIUS] or keys
        along = min(keys, key=lambda key: len({numbers[key][group] for group in groups}), default="")
        for group in sorted(groups, key=lambda group: (group.block[0], in_order(group.values.get(along)))):
            threat = group.cell("threat") if panel.threats[1:] else ""
            variant, note = ("", threat) if along == RADIUS else (threat, notes[group])
            rows.append((group, numbers[along][group], variant, note, spelling(panel, group)))
    return pd.DataFrame(rows, columns=["group", "line", "variant", "note", "series"])


def _published(points: pd.DataFrame) -> list[pd.DataFrame]:
    """The paper's results, for the groups that were trained and, in these points, evaluated as the paper's were."""
    stars = [
        {"group": each.group, "variant": each.variant, "x": float(row.standard), "mean": float(row.robust)}
        for each in points.dropna(subset="mean").itertuples()
        if (row := published_for(each.group, each.measure)) and row.robust[0].isdigit()
    ]
    return [pd.DataFrame(stars).assign(form="published")] if stars else []
