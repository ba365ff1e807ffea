"""Figures 1a, 1b, 9a and 9b of Raghunathan et al. (2020): each method against its baseline, over the labels.

Differences are taken seed by seed, since a seed fixes the labelled subset.
"""

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace

from rst.results.against import labels_axis
from rst.results.charts import Chart, Comparison, Plot, Point, Series, recipe_of
from rst.results.columns import explain
from rst.results.estimates import Estimate
from rst.results.groups import Group
from rst.results.measures import Measure
from rst.results.panels import Panel
from rst.results.settings import differing, hashable, listed, partition, plain

NEEDS = {
    "figure_1a": "standard training and a robust method without a pool",
    "figure_1b": "standard training and a method with a pool",
    "figure_9a": "a robust objective with and without a pool",
    "figure_9b": "standard training and a method with a pool",
}
_MAX_BASELINES = 10


@dataclass(frozen=True)
class _Pair:
    group: Group
    baseline: Group
    measure: Measure

    @property
    def accuracies(self) -> list[tuple[float, float]]:
        """The method's and the baseline's, for each seed that both have."""
        both = [(ours, self.baseline.by_seed.get(seed)) for seed, ours in self.group.by_seed.items()]
        return [
            (ours.kept[self.measure].accuracy, theirs.kept[self.measure].accuracy)
            for ours, theirs in both
            if theirs and self.measure in ours.kept and self.measure in theirs.kept
        ]


def figures_swept(panel: Panel) -> set[str]:
    """The paper's figures whose ready-made sweeps made some of the panel's runs."""
    sweeps = (record.report.sweep for group in panel.groups for each in group.students for record in each.records)
    return {sweep for sweep in sweeps if sweep in NEEDS}


def paper_charts(comparison: Comparison) -> tuple[list[Chart], list[str]]:
    """As many of the four as the runs allow. Only the paper's own sweeps get its numbering, and notes on the rest."""
    panel = comparison.panel
    standard = [group for group in panel.groups if not group.uses_pool and not group.trains_robustly]
    methods = [group for group in panel.groups if group.uses_pool or group.trains_robustly]
    plain_robust = [group for group in methods if not group.uses_pool]
    pooled = [group for group in methods if group.uses_pool and group.trains_robustly]
    to_standard = _pairs(methods, standard, _conditions, "standard")
    to_robust = _pairs(pooled, plain_robust, lambda group: (_conditions(group), _objective(group)), "attacked")
    without_pool = [pair for pair in to_standard if not pair.group.uses_pool]
    # Figure 1a's sweep has threats that the methods with a pool were not run at.
    shared = {pair.group.threat for pair in to_standard if pair.group.uses_pool}
    with_pool = [pair for pair in to_standard if pair.group.threat in shared]
    with_errors = [pair for pair in with_pool if all(theirs < 1 for _, theirs in pair.accuracies)]
    numbered = bool(figures_swept(panel))

    def chart(figure: str, title: str, y_label: str, pairs: list[_Pair], excess: Callable[..., float]) -> list[Chart]:
        if not pairs:
            return []
        measured = listed(dict.fromkeys(_measured(pair.measure) for pair in pairs), separator="; ")
        caption = (
            f"Differences between runs of the same seed, from {measured}. Lower is better. {comparison.how_to_read}"
        )
        axis, plot = labels_axis([pair.baseline for pair in pairs]), Plot(y_label, _series(comparison, pairs, excess))
        title = f"Figure {figure}: {title}" if numbered else title.capitalize()
        return [Chart(f"figure_{figure}{comparison.suffix}", title, caption, "difference", axis, [plot], comparison)]

    extra = "Standard error minus standard training's (points)"
    robust = "Robust error with the pool minus without (points)"
    relative = "Extra standard error (% of standard training's)"
    charts = [
        *chart("1a", "what robust training costs", extra, without_pool, _extra_error),
        *chart("1b", "the cost with and without a pool", extra, with_pool, _extra_error),
        *chart("9a", "what the pool does to robust error", robust, to_robust, _extra_error),
        *chart("9b", "the relative cost", relative, with_errors, _relative_extra_error),
    ]
    notes = [
        *_unpaired(panel, methods, to_standard, "has no run of standard training with the same seed"),
        *_unpaired(panel, pooled, to_robust, "has no run of its objective without a pool with the same seed"),
        *_unpaired(panel, [pair.group for pair in with_pool], with_errors, "has a baseline with no error to divide by"),
    ]
    return charts, notes if numbered else []


def _measured(measure: Measure) -> str:
    return explain(measure) + (f" ({measure.name})" if measure.threat else "")


def _conditions(group: Group) -> Hashable:
    """What a method shares with its baseline. As in the paper, only standard training normalises its input."""
    shared = (key for key in group.settings if key.startswith(("data.", "model.")) and key != "model.normalize")
    return hashable({key: group.settings[key] for key in shared}), group.threat


def _objective(group: Group) -> Hashable:
    return plain([group["objective.name"], group["objective._target_"]])


def _pairs(groups: list[Group], baselines: list[Group], match: Callable[[Group], Hashable], kind: str) -> list[_Pair]:
    finders = {match(part[0]): _finder(part) for part in partition(baselines, match)}
    pairs = []
    for group in groups:
        finder = finders.get(match(group))
        for baseline in finder(group) if finder else ():
            measures = (
                each
                for each in group.kept
                if each.kind == kind and each.threat in (None, group.threat) and each.suite != "smoothed"
            )
            candidates = (_Pair(group, baseline, measure) for measure in measures)
            pairs += [pair for pair in candidates if pair.accuracies][:1]
    return pairs


def _finder(baselines: list[Group]) -> Callable[[Group], list[Group]]:
    """Picks the baselines that are most like a group: in a sweep over attack.steps=3,10, 3 for 3 and 10 for 10."""
    swept = differing(*(baseline.settings for baseline in baselines))
    exact = {plain([baseline[key] for key in swept]): baseline for baseline in baselines}

    def closest(group: Group) -> list[Group]:
        if twin := exact.get(plain([group[key] for key in swept])):
            return [twin]
        if len(baselines) > _MAX_BASELINES:
            return []
        # A baseline that differs from the group in the settings A and B loses to one that differs in A alone.
        gaps = {baseline: set(differing(recipe_of(group), recipe_of(baseline))) for baseline in baselines}
        return [baseline for baseline, gap in gaps.items() if not any(other < gap for other in gaps.values())]

    return closest


def _series(comparison: Comparison, pairs: list[_Pair], excess: Callable[[float, float], float]) -> list[Series]:
    """One for each method, baseline and threat, so that no line joins unlike things."""
    panel, spelt = comparison.panel, comparison.spellings
    several = len({spelt[pair.baseline] for pair in pairs}) > 1
    baselines = Counter(pair.group for pair in pairs)
    series = []
    for part in partition(
        pairs, lambda pair: (spelt[pair.group], spelt[pair.baseline], pair.measure, pair.group.threat)
    ):
        group, baseline = part[0].group, part[0].baseline
        spelling = comparison.spelling(group)
        if several:
            spelling = spelling.replace(spelt[group], f"{spelt[group]} against {spelt[baseline]}", 1)
        points = [
            Point(pair.baseline.labelled or 0, Estimate.of(100 * excess(*both) for both in pair.accuracies), pair.group)
            for pair in part
        ]
        variant = panel.variant(group, "data.subsample")
        if baselines[group] > 1:
            variant = f"{variant} against {panel.method_of[baseline]} {panel.variant(baseline, 'data.subsample')}"
        points = [replace(point, spelling=spelling) for point in sorted(points, key=lambda point: point.x)]
        series.append(Series(panel.method_of[group], variant.strip(), points))
    return series


def _extra_error(ours: float, theirs: float) -> float:
    return theirs - ours


def _relative_extra_error(ours: float, theirs: float) -> float:
    return (theirs - ours) / (1 - theirs)


def _unpaired(panel: Panel, groups: list[Group], pairs: list[_Pair], why: str) -> list[str]:
    paired = {pair.group for pair in pairs}
    notes = []
    for part in partition((group for group in dict.fromkeys(groups) if group not in paired), panel.method_of.get):
        where = listed(filter(None, map(panel.variant, part)), separator="; ")
        notes.append(
            f"Not compared: {panel.method_of[part[0]]} {why}{f' at {where}' if where else ''} ({panel.title})."
        )
    return notes
