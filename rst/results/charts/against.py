"""Accuracy against a setting: one of the training, or one of the evaluation."""

from dataclasses import replace
from typing import Any

import pandas as pd

from rst.results.charts.chart import Axis, Chart, by_method, labels_axis, number_axis, spelling
from rst.results.columns import Column, explanations
from rst.results.groups import Group
from rst.results.measures import Measure
from rst.results.names import heading, listed, lower_first, numbered, slug
from rst.results.panels import Panel
from rst.results.settings import in_order, is_number, shown

_MAX_PLOTS = 4
RADIUS, LABELS = "threat.epsilon", "data.subsample"
# Drawn without being asked for, where a model was evaluated at several values.
EVALUATION_AXES = (RADIUS, "evaluation.steps", "evaluation.restarts")


def numbers_among(keys: list[str], groups: list[Group]) -> list[str]:
    """Those of the keys whose values are numbers, wherever they apply."""
    return [key for key in keys if all(is_number(group.values.get(key, 0)) for group in groups)]


def against_training(panel: Panel, key: str) -> Chart:
    """Standard accuracy above, and below it each of the attacks that most groups were evaluated with."""
    standard = [column for column in panel.columns if column.measure.kind == "standard"]
    ranked = [*standard[:1], *panel.robust, *standard[1:]]
    columns = [column for column in panel.columns if column in ranked[:_MAX_PLOTS]]
    axis, points, caption, left_out = _against(panel, key, columns)
    if others := [column.heading for column in ranked[_MAX_PLOTS:]]:
        left_out.append(f"only the table has {listed(others)}")
    title = f"Accuracy against {'the number of labels' if key == LABELS else lower_first(axis.label)}"
    return Chart(f"against_{slug(key)}", title, caption, "against", axis, points, panel, left_out)


def against_labels(panel: Panel) -> list[Chart]:
    """`standard_accuracy` and `robust_accuracy`, if the number of labels varies."""
    charts = []
    for name, kind, columns in (("standard", "standard", panel.columns), ("robust", "attacked", panel.robust)):
        if (chosen := [column for column in columns if column.measure.kind == kind][:1]) and panel.varies(LABELS):
            axis, points, caption, left_out = _against(panel, LABELS, chosen)
            points["series"] = [spelling(panel, group) for group in points.group]
            title = f"{name.capitalize()} accuracy against the number of labels"
            charts.append(Chart(f"{name}_accuracy", title, caption, "labels", axis, points, panel, left_out))
    return charts


def _against(panel: Panel, key: str, columns: list[Column]) -> tuple[Axis, pd.DataFrame, str, list[str]]:
    """The axis, the points of a plot for each column, the caption, and what is left out."""
    axis, places = _placed([group for group in panel.groups if key in group.values], key)
    points = pd.DataFrame({"column": columns}).merge(by_method(panel, panel.kept))
    points = points.assign(
        x=points.group.map(places),
        y_label=[f"{column.heading} (%)" if columns[1:] else column.axis_label for column in points.column],
        variant=points.group.map(panel.variants(key)),
        line=points.group.map(panel.lines(key)),
        form=["level" if group not in places else "dots" if axis.of_names else "line" for group in points.group],
    )
    caption = f"{explanations(columns)} A line joins only runs that differ in nothing else."
    caption += " A level line is a method without this setting." if len(places) < len(panel.groups) else ""
    left_out = [
        clause
        for column in columns
        for clause in panel.lacking(panel.groups, points.group[points.column == column], f"result for {column.name}")
    ]
    return axis, points, caption, left_out


def _placed(groups: list[Group], key: str) -> tuple[Axis, dict[Group, float]]:
    """The axis, and each group's place on it."""
    if key == LABELS:
        places: dict[Group, Any] = {group: group.labelled for group in groups}
        return labels_axis(places.values()), places
    kinds = listed(group.threat.kind for group in groups if group.threat)
    label = f"Training radius ε ({kinds})" if key == RADIUS else heading(key)
    if numbers_among([key], groups):
        places = {group: group.values[key] for group in groups}
        return number_axis(label, {places[group]: group.cell(key) for group in groups}), places
    names = list(
        dict.fromkeys(group.cell(key) for group in sorted(groups, key=lambda each: in_order(each.values[key])))
    )
    return Axis(label, dict(enumerate(names)), of_names=True), {each: names.index(each.cell(key)) for each in groups}


def against_evaluation(panel: Panel, key: str, tag: str) -> list[Chart]:
    """For the models that were evaluated at several values of `key`: a chart for each kind of threat.

    `tag` follows the key in the files' names.
    """
    if len(panel.robust) < 2:
        return []
    points = by_method(panel, panel.kept).drop_duplicates(["group", "measure"])
    points = points.assign(x=[_value(measure, key) for measure in points.measure]).dropna(subset="x")
    points["rest"] = [_rest(measure, key) for measure in points.measure]
    points["line"] = points.groupby(["group", "rest"], sort=False).ngroup()
    points = points[points.groupby("line").x.transform("nunique") > 1]
    # A step size that changes along with the value is part of one attack, but two at one value are two attacks.
    is_split = points.line.isin(points.line[points.duplicated(["line", "x"])])
    steps = points.measure.map(lambda measure: f"step {measure.detail('step_size')}").where(is_split, "")
    points = points.assign(step=steps, kind=[measure.threat.kind for measure in points.measure])
    return [
        _evaluation_chart(panel, part, key, f"against_{slug(key)}{f'_{slug(str(kind))}' if at else ''}{tag}")
        for at, (kind, part) in enumerate(points.groupby("kind", sort=False))
    ]


def _evaluation_chart(panel: Panel, points: pd.DataFrame, key: str, name: str) -> Chart:
    """A plot for each attack, which is the `rest` of the points' measures."""
    attacks, variants = list(points.rest.unique()), panel.variants()
    # An attack's name may have its number of steps, which then changes along the axis.
    names = numbered(attack.name if key == RADIUS else attack.suite.upper() for attack in attacks)
    name_of = dict(zip(attacks[:_MAX_PLOTS], names, strict=False))
    points = points[points.rest.isin(name_of)]
    points = points.assign(
        y_label=[f"{name_of[attack]} (%)" for attack in points.rest],
        variant=[", ".join(filter(None, (variants[each.group], each.step))) for each in points.itertuples()],
    )
    ticks = {each.x: each.measure.threat.radius if key == RADIUS else shown(each.x) for each in points.itertuples()}
    axis = number_axis(f"Evaluation radius ε ({points.kind.iloc[0]})" if key == RADIUS else heading(key), ticks)
    caption = " ".join(f"{name}: {replace(attack, name=name).explanation}." for attack, name in name_of.items())
    left_out = panel.lacking(panel.groups, points.group, f"results at several values of {key}")
    left_out += ["the table has further evaluations"] if attacks[_MAX_PLOTS:] else []
    return Chart(name, f"Accuracy against {lower_first(axis.label)}", caption, "against", axis, points, panel, left_out)


def _value(measure: Measure, key: str) -> Any:
    """The number that the evaluation had for `key`, or None."""
    if measure.threat is None or not key.startswith(("evaluation.", RADIUS)):
        return None
    if key == RADIUS:
        return measure.threat.size[0] if len(measure.threat.size) == 1 else None
    value = measure.images if key == "evaluation.examples" else measure.detail(key.removeprefix("evaluation."))
    return value if is_number(value) else None


def _rest(measure: Measure, key: str) -> Measure:
    """What the measures along one line share."""
    measure = measure.without("step_size", key.removeprefix("evaluation."))
    if key == RADIUS and measure.threat:
        return replace(measure, threat=replace(measure.threat, size=(), label="each radius"))
    return replace(measure, images=0) if key == "evaluation.examples" else measure
