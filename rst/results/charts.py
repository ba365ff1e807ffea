"""The numbers behind each figure. Differences are taken seed by seed, since a seed fixes the labelled subset."""

from collections.abc import Callable
from dataclasses import dataclass, field
from operator import attrgetter

from rst.results.groups import Estimate, Group, Panel, listed
from rst.results.published import published_for
from rst.results.runs import Record
from rst.results.settings import attack_text, differing, partition

LABELS_AXIS = "Labelled images"
_BAND = "Bands and bars are one standard deviation over seeds; a hollow point has one seed."


@dataclass(frozen=True)
class Point:
    labelled: int
    y: Estimate
    x: Estimate | None = None  # None: the number of labels


@dataclass(frozen=True)
class Series:
    method: str
    threat: str
    points: list[Point]
    published: bool = False

    @property
    def label(self) -> str:
        return f"{self.method}, {self.threat}{', published' if self.published else ''}"


@dataclass(frozen=True)
class Chart:
    name: str  # of its files
    title: str
    panel: Panel
    y_label: str
    caption: str
    series: list[Series]
    x_label: str = LABELS_AXIS
    is_difference: bool = False


@dataclass(frozen=True)
class Pair:
    group: Group
    baseline: Group


@dataclass
class _Pairing:
    """Groups with their baselines, and what had to be left out."""

    panel: Panel
    notes: list[str] = field(default_factory=list)

    def pair(self, groups: list[Group], fits: Callable[[Group, Group], bool], wanted: str) -> list[Pair]:
        pairs, alone = [], []
        for group in groups:
            peers = [
                other
                for other in self.panel.groups
                if (other.threat, other["data.subsample"]) == (group.threat, group["data.subsample"])
                and fits(group, other)
            ]
            found = [Pair(group, other) for other in _closest(group, peers) if group.runs.keys() & other.runs.keys()]
            pairs += found
            alone += [] if found else [group]
        for part in partition(alone, lambda group: (self.panel.label(group), group.threat)):
            factors = listed(sorted(group["data.subsample"] for group in part))
            self.notes.append(
                f"Not compared: {self.panel.label(part[0])} has no {wanted} with the same seed at "
                f"data.subsample={factors} ({self.panel.title}; {part[0].threat})."
            )
        return pairs

    def series(self, pairs: list[Pair], measure: Callable[[Record, Record], float]) -> list[Series]:
        """One series for each method, baseline and threat, so that no line joins unlike things."""
        label = self.panel.label
        parts = partition(pairs, lambda pair: (label(pair.group), label(pair.baseline), pair.group.threat))
        name_baselines = len({label(pair.baseline) for pair in pairs}) > 1
        series = []
        for part in parts:
            method = label(part[0].group) + (f" against {label(part[0].baseline)}" if name_baselines else "")
            series.append(Series(method, part[0].group.threat, [_paired_point(pair, measure) for pair in part]))
        return series

    def with_errors(self, pairs: list[Pair]) -> list[Pair]:
        """The pairs whose baseline has an error to divide by."""
        perfect = [run for pair in pairs for run in pair.baseline.runs.values() if run.standard == 1]
        self.notes += [
            f"Not compared: {run.place} makes no standard error, so Figure 9b has no point for it."
            for run in dict.fromkeys(perfect)
        ]
        return [pair for pair in pairs if not any(run in perfect for run in pair.baseline.runs.values())]


def _closest(group: Group, candidates: list[Group]) -> list[Group]:
    """Drop a candidate if another differs from the group in only some of the settings in which it does."""
    distances = [set(differing(group.recipe, other.recipe)) for other in candidates]
    return [one for one, keys in zip(candidates, distances, strict=True) if not any(near < keys for near in distances)]


def _paired_point(pair: Pair, measure: Callable[[Record, Record], float]) -> Point:
    ours, theirs = pair.group.runs, pair.baseline.runs
    values = (100 * measure(ours[seed], theirs[seed]) for seed in ours if seed in theirs)
    return Point(pair.baseline.origin.labelled, Estimate.of(values))


def _is_standard(group: Group) -> bool:
    return not group.uses_pool and not group.trains_robustly


def _same_loss_without_pool(group: Group, other: Group) -> bool:
    return not other.uses_pool and all(group[key] == other[key] for key in ("objective.name", "objective._target_"))


def _extra_error(run: Record, baseline: Record) -> float:
    return baseline.standard - run.standard


def _relative_extra_error(run: Record, baseline: Record) -> float:
    return _extra_error(run, baseline) / (1 - baseline.standard)


def _extra_robust_error(run: Record, baseline: Record) -> float:
    return baseline.robust - run.robust


def measured_on(group: Group) -> tuple[str, str]:
    """What standard and robust accuracy were measured on."""
    run = group.first
    whole = "" if run.report.standard_accuracy_all is None else "all "
    return (
        f"Standard accuracy is on {whole}{run.standard_examples:,} test images.",
        f"Robust accuracy is on {run.report.examples:,} test images, against {attack_text(group.settings)}.",
    )


def paper_charts(panel: Panel, suffix: str) -> tuple[list[Chart], list[str]]:
    """Figures 1a, 1b, 9a and 9b, as far as the panel's runs allow, and notes on the rest."""
    pairing = _Pairing(panel)
    methods = [group for group in panel.groups if not _is_standard(group)]
    to_standard = pairing.pair(methods, lambda _, other: _is_standard(other), "run of standard training")
    pooled = [group for group in methods if group.uses_pool and group.trains_robustly]
    to_robust = pairing.pair(pooled, _same_loss_without_pool, "run of its objective without a pool")
    without_pool = [pair for pair in to_standard if not pair.group.uses_pool]
    # Figure 1a's sweep has threats that the methods with a pool were not run at.
    shared = {pair.group.threat for pair in to_standard if pair.group.uses_pool}
    with_pool = [pair for pair in to_standard if pair.group.threat in shared]
    standard, robust = measured_on(panel.groups[0])

    def chart(figure: str, title: str, y_label: str, measured: str, series: list[Series]) -> Chart:
        caption = f"Differences between runs of the same seed; lower is better. {measured} {_BAND}"
        name = f"figure_{figure}{suffix}"
        return Chart(name, f"Figure {figure}: {title}", panel, y_label, caption, series, is_difference=True)

    extra = "Standard error minus standard training's (points)"
    charts = [
        chart("1a", "what robust training costs", extra, standard, pairing.series(without_pool, _extra_error)),
        chart("1b", "the cost with and without a pool", extra, standard, pairing.series(with_pool, _extra_error)),
        chart(
            "9a",
            "what the pool does to robust error",
            "Robust error with the pool minus without (points)",
            robust,
            pairing.series(to_robust, _extra_robust_error),
        ),
        chart(
            "9b",
            "the relative cost",
            "Extra standard error (% of standard training's)",
            standard,
            pairing.series(pairing.with_errors(with_pool), _relative_extra_error),
        ),
    ]
    return [chart for chart in charts if chart.series], pairing.notes


def accuracy_charts(panel: Panel, suffix: str) -> list[Chart]:
    """The trade-off and, if the number of labels varies, each accuracy against it."""
    lines = [
        (method, part)
        for method, groups in panel.methods.items()
        for part in partition(groups, lambda group: group.threat)
    ]

    def series(point: Callable[[Group], Point]) -> list[Series]:
        return [Series(method, part[0].threat, [point(group) for group in part]) for method, part in lines]

    def against_labels(kind: str, measured: str) -> Chart:
        points = series(lambda group: Point(group.origin.labelled, attrgetter(kind)(group)))
        title = f"{kind.capitalize()} accuracy"
        return Chart(f"{kind}_accuracy{suffix}", title, panel, f"{title} (%)", f"{measured} {_BAND}", points)

    standard, robust = measured_on(panel.groups[0])
    labels_vary = len({group["data.subsample"] for group in panel.groups}) > 1
    tradeoff = Chart(
        f"tradeoff{suffix}",
        "Robust against standard accuracy",
        panel,
        "Robust accuracy (%)",
        f"{standard} {robust} {_BAND}{' Larger points have more labels.' if labels_vary else ''}",
        series(lambda group: Point(group.origin.labelled, group.robust, group.standard)) + _published_series(panel),
        x_label="Standard accuracy (%)",
    )
    if not labels_vary:
        return [tradeoff]
    return [tradeoff, against_labels("standard", standard), against_labels("robust", robust)]


def _published_series(panel: Panel) -> list[Series]:
    series = []
    for group in panel.groups:
        entry = published_for(group)
        if entry and entry.robust[0].isdigit():
            point = Point(
                group.origin.labelled, Estimate.of([float(entry.robust)]), Estimate.of([float(entry.standard)])
            )
            series.append(Series(panel.label(group), group.threat, [point], published=True))
    return series
