"""The columns of accuracies in a table: which measures share one, and what heads it."""

from dataclasses import dataclass, replace
from typing import Any, get_args

import pandas as pd

from rst.results.measures import Kind, Measure
from rst.results.names import heading, lower_first, numbered
from rst.results.settings import in_order, partition

# From the weakest to the strongest. Any other suite follows these.
_SUITES = ("pgd", "grid", "fast", "fast_and_pgd", "apgd", "autoattack")


@dataclass(eq=False)
class Column:
    measure: Measure
    """If it has no threat although its kind needs one, each row is measured at the threat that it was trained for."""
    name: str = ""
    """The attack's name with whatever tells it from the other columns, as the CSV files have it."""
    heading: str = ""
    """The same for readers, or `Robust`."""

    @property
    def axis_label(self) -> str:
        """The word `accuracy` is left out where it would follow a comma or a bracket."""
        return f"{self.heading} (%)" if {",", "("} & set(self.heading) else f"{self.heading} accuracy (%)"


def explanations(columns: list[Column]) -> str:
    """A sentence on each column, for a caption."""
    return " ".join(f"{column.heading}: {column.measure.explanation}." for column in columns)


def assign_columns(scores: pd.DataFrame) -> tuple[pd.DataFrame, list[Column]]:
    """The scores with the `column` of each, and the columns in their order.

    Measures share a column if they differ only in the number of images, or in being at each row's own threat.
    """
    threats = {group.threat for group in scores.group} - {None}
    measured = scores[["group", "measure"]].drop_duplicates()
    # A model that was trained for the threat at which others were also evaluated belongs in that column too.
    is_own = [len(threats) > 1 and measure.threat == group.threat for group, measure in measured.to_numpy()]
    own = measured[is_own].assign(key=[replace(measure, threat=None) for measure in measured.measure[is_own]])
    shared = measured[measured.measure.isin(measured.measure[[not each for each in is_own]])]
    keyed = pd.concat([shared.assign(key=shared.measure), own], ignore_index=True).drop_duplicates()
    parts = []
    for _, alike in keyed.groupby(keyed.key.map(_loosened), sort=False):
        # A step that grows with the radius is one attack, but two steps at one radius are two.
        steps = {(measure.threat, measure.detail("step_size")) for measure in alike.measure}
        is_one = alike.group.is_unique and len(steps) == len({threat for threat, _ in steps})
        for part in [alike] if is_one else [part for _, part in alike.groupby("key", sort=False)]:
            widest = max(part.key, key=lambda measure: measure.images)
            parts.append(
                part.assign(column=Column(widest.without("step_size") if len(steps) > 1 and is_one else widest))
            )
    placed = pd.concat(parts)[["group", "measure", "column"]]
    columns = sorted(placed.column.unique(), key=lambda column: _position(column.measure, threats))
    _add_names(columns)
    return scores.merge(placed, on=["group", "measure"]), _add_headings(columns, threats)


def _loosened(measure: Measure) -> Measure:
    return replace(measure.without("seed" if measure.is_clean else "step_size"), images=0)


def _position(measure: Measure, threats: set[Any]) -> tuple[object, ...]:
    threat = () if measure.threat is None or threats == {measure.threat} else (measure.threat,)
    strength = _SUITES.index(measure.suite) if measure.suite in _SUITES else len(_SUITES) * bool(measure.suite)
    details = [(name, in_order(value)) for name, value in measure.details if name != "parts"]
    return get_args(Kind).index(measure.kind), threat, strength, in_order(measure.name), -measure.images, details


def _add_names(columns: list[Column]) -> None:
    """The attack's name, then the threat if there are several, then whatever else tells two columns apart."""
    threats = {column: column.measure.threat for column in columns if column.measure.kind in ("attacked", "certified")}
    for column in columns:
        column.name = column.measure.name
        if column in threats and len(set(threats.values())) > 1:
            column.name += f", {threat.label if (threat := threats[column]) else 'own threat'}"
    for twins in partition(columns, lambda column: column.name):
        facts = [_facts(column.measure) for column in twins]
        for column, own in zip(twins, facts, strict=True):
            telling = [fact for fact in own if any(fact not in others for others in facts)]
            column.name += f" ({', '.join(telling)})" if telling else ""
    for column, name in zip(columns, numbered(column.name for column in columns), strict=True):
        column.name = column.heading = name


def _facts(measure: Measure) -> list[str]:
    # A union's parts are too long for a heading; the caption has them.
    details = () if measure.kind == "union" else measure.details
    return [f"{measure.images:,} images", *(f"{lower_first(heading(name))}={value}" for name, value in details)]


def _add_headings(columns: list[Column], threats: set[Any]) -> list[Column]:
    """The only attack at the trainings' `threats` is headed `Robust`. PGD's own count within it follows it."""
    attacks = [column for column in columns if column.measure.kind == "attacked"]
    attacks = [column for column in attacks if column.measure.threat in (None, *threats)] or attacks
    if [column.measure.suite for column in attacks] == ["pgd", "fast_and_pgd"]:
        columns.insert(columns.index(attacks[1]), columns.pop(columns.index(attacks[0])))
        attacks.pop(0).heading = "PGD alone"
    if len(attacks) == 1:
        attacks[0].heading = "Robust"
    return columns
