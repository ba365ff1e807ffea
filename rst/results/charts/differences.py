"""Figures 1a, 1b, 9a and 9b of Raghunathan et al. (2020): each method minus its baseline, by the number of labels."""

import pandas as pd

from rst.results.charts.against import LABELS
from rst.results.charts.chart import Chart, by_method, labels_axis, spelling
from rst.results.conditions import Conditions
from rst.results.groups import Group
from rst.results.names import heading, listed, lower_first
from rst.results.pairs import setup_of, with_standard_training, with_twins
from rst.results.panels import Panel, with_variant
from rst.results.published import PAPER_LABELS, paper_table_for, published_difference
from rst.results.scores import averaged
from rst.results.settings import differing
from rst.results.tables.table import ResultTable, with_interval

_EXTRA = "Standard error minus standard training's (points)"
_WITH_A_POOL = "standard training and a method with a pool"
FIGURES = {
    "figure_1a": ("what robust training costs", _EXTRA, "standard training and a robust method without a pool"),
    "figure_1b": ("the cost with and without a pool", _EXTRA, _WITH_A_POOL),
    "figure_9a": (
        "what the pool does to robust error",
        "Robust error with the pool minus without (points)",
        "a robust objective with and without a pool",
    ),
    "figure_9b": ("the relative cost", "Extra standard error (% of standard training's)", _WITH_A_POOL),
}
"""By the name of its ready-made sweep: each figure's title, the label of its y axis, and the runs that it needs."""


def difference_charts(panel: Panel, baseline: Conditions | None, notes: list[str], *, as_paper: bool) -> list[Chart]:
    """As many of the four figures as the runs allow.

    With `as_paper` they get the paper's numbers and published points, and `notes` get what an undrawn one lacked.
    """
    methods = [group for group in panel.groups if group.uses_pool or group.trains_robustly]
    if len(panel.groups) < 2 and not as_paper:
        return []
    to_standard = _first_column(panel, with_standard_training(panel, baseline), "standard")
    to_twin = _first_column(panel, with_twins(panel), "attacked")
    no_standard = "run of standard training with the same seed, labels, threat and network"
    no_twin = "run of the same objective without a pool, with the same seed"

    # Figure 1a's sweep has threats at which no method with a pool was run.
    pool_threats = {group.threat for group in methods if group.uses_pool}
    in_1a, in_1b = [g for g in methods if not g.uses_pool], [g for g in methods if g.threat in pool_threats]
    in_9a = [group for group in methods if group.uses_pool and group.trains_robustly]
    of_1b = to_standard[to_standard.group.isin(in_1b) & any(group.uses_pool for group in to_standard.group)]
    not_in_1b = panel.lacking(in_1b, to_standard.group, no_standard)
    not_in_1b += panel.lacking(methods, in_1b, "method with a pool at the same threat") if len(of_1b) else []
    of_9b = of_1b[~of_1b.baseline.isin(of_1b.baseline[of_1b.theirs == 100])]
    not_in_9b = not_in_1b + panel.lacking(of_1b.group, of_9b.group, "baseline with an error to divide by")
    figures = {
        "figure_1a": (to_standard[to_standard.group.isin(in_1a)], panel.lacking(in_1a, to_standard.group, no_standard)),
        "figure_1b": (of_1b, not_in_1b),
        "figure_9a": (to_twin, panel.lacking(in_9a, to_twin.group, no_twin)),
        "figure_9b": (of_9b.assign(difference=100 * of_9b.difference / (100 - of_9b.theirs)), not_in_9b),
    }
    charts = [_chart(panel, name, *figure, as_paper=as_paper) for name, figure in figures.items() if len(figure[0])]
    said = {clause for chart in charts for clause in chart.left_out}
    unsaid = [clause for _, left_out in figures.values() for clause in left_out if clause not in said]
    notes += [f"Not compared: {clause} ({panel.title})." for clause in unsaid if as_paper]
    return charts


def _first_column(panel: Panel, pairs: pd.DataFrame, kind: str) -> pd.DataFrame:
    """Each pair under one measure of this kind, at the training's own threat: the most used that the two share."""
    pairs = pd.DataFrame({"column": list(dict.fromkeys([*panel.robust, *panel.columns]))}).merge(pairs)
    fits = [
        each.measure.kind == kind and (each.measure.is_clean or each.measure.threat == each.group.threat)
        for each in pairs.itertuples()
    ]
    return pairs.loc[fits].drop_duplicates(["group", "baseline"])[["group", "baseline", "column"]].merge(pairs)


def _chart(panel: Panel, name: str, pairs: pd.DataFrame, left_out: list[str], *, as_paper: bool) -> Chart:
    title, y_label, _ = FIGURES[name]
    errors = pairs.assign(error=-pairs.difference)
    points = by_method(panel, averaged(errors, ["group", "baseline", "column"], "error"))
    measured = listed((column.measure.explanation for column in points.column), separator="; ")
    caption = f"Differences between runs of the same seed, from {measured}. Lower is better."
    both = list(zip(points.group, points.baseline, strict=True))
    if unlike := sorted({key for pair in both for key in differing(*map(setup_of, pair))}):
        caption += f" The baseline also differs in: {listed(lower_first(heading(key)) for key in unlike)}."
    for group, seeds in pairs.groupby("group", sort=False).seed:
        if unpaired := ",".join(map(str, sorted(group.seeds - set(seeds)))):
            left_out = [*left_out, *panel.lacking([group], [], f"baseline for seed={unpaired}")]

    lines, variants = panel.lines(LABELS), panel.variants(LABELS)
    has_several = set(points.group[points.group.duplicated()])
    is_one_baseline = len({panel.spellings[theirs] for theirs in points.baseline}) == 1

    def variant(group: Group, theirs: Group) -> str:
        against = f" against {with_variant(theirs, variants[theirs])}" if group in has_several else ""
        return (variants[group] + against).strip()

    points = points.assign(
        x=[theirs.labelled for theirs in points.baseline],
        y_label=y_label,
        variant=[variant(*pair) for pair in both],
        line=[str((lines[each.group], lines[each.baseline], id(each.column))) for each in points.itertuples()],
        series=[
            spelling(panel, ours, "" if is_one_baseline else f" against {panel.spellings[theirs]}")
            for ours, theirs in both
        ],
    )
    if as_paper and name in ("figure_1a", "figure_1b") and len(stars := _published(points)):
        points = pd.concat([points, stars])
        caption += " Stars are published, not measured here: Tables 2 and 3 of Raghunathan et al. (2020), on WRN-40-2."
    title = f"{name.replace('figure_', 'Figure ')}: {title}" if as_paper else title.capitalize()
    return Chart(name, title, caption, "difference", labels_axis(points.x), points, panel, left_out)


def _published(points: pd.DataFrame) -> pd.DataFrame:
    """The paper's point with all labels for each of our lines. Its other points were published only as a plot."""
    points = points.loc[[paper_table_for(group) in ("table_2", "table_3") for group in points.group]]
    stars = points[["group", "y_label", "variant"]].assign(
        mean=[published_difference(each.baseline, each.group, "standard") for each in points.itertuples()],
        x=PAPER_LABELS,
        note=[group.threat.radius for group in points.group],
        form="published",
    )
    return stars.dropna().drop_duplicates(["mean", "note"])


def points_table(chart: Chart) -> ResultTable:
    """The numbers behind one of these figures."""
    points = list(chart.points.itertuples())
    cells = {
        "Method": [each.legend + (" (published)" if each.form == "published" else "") for each in points],
        "Labels": [f"{each.x:,}" for each in points],
        "Seeds": ["" if each.form == "published" else f"{each.seeds:.0f}" for each in points],
        "Difference": list(map(with_interval, points)),
    }
    caption = f"{points[0].y_label}: the mean over runs of the same seed, and its 95% t interval."
    return ResultTable(f"{chart.title} ({chart.panel.title})", caption, cells)
