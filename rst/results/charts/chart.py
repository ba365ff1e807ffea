"""What a figure shows, as a frame of points. `drawing` draws them, and figures.csv and W&B get the same.

| column | holds |
| --- | --- |
| `group` | whose result it is |
| `y_label` | the plot that it is in. Plots stand one above the other, over the same x axis |
| `x`, `x_spread` | its place, and the standard deviation of that over seeds |
| `mean`, `spread`, `seeds` | its height, as `averaged` gives it |
| `variant` | what follows the method's name in the legend |
| `line` | a key that it shares with the points that it is joined to |
| `form` | how it is drawn, as below |
| `note` | written beside it, where there is room |
| `series` | its name in figures.csv, if that is not the legend's |

The forms are `line`, `dots` on an axis of names, `level` for a value that holds for every x, `upright` for one that
holds for every y, `trace` for too many points to mark, and `published`.
"""

import math
import statistics
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

import pandas as pd

from rst.results.groups import Group
from rst.results.panels import Panel, with_variant

MAX_COLOURS = 10
HOW_TO_READ = "Bands and bars are one standard deviation over seeds; a hollow point has one seed."
_DEFAULTS = {"x_spread": math.nan, "spread": math.nan, "seeds": 1, "line": 0, "form": "line", "note": "", "series": ""}


@dataclass(frozen=True)
class Axis:
    label: str
    ticks: dict[float, str] = field(default_factory=dict)
    """Empty to leave the choice to matplotlib."""
    log: bool = False
    of_names: bool = False
    """Whether the ticks are names, at 0, 1, 2 and so on."""


def number_axis(label: str, ticks: dict[float, str]) -> Axis:
    """Logarithmic if most of the values are near its lower end, as 1, 3 and 10 are."""
    low, middle, high = min(ticks), statistics.median(ticks), max(ticks)
    return Axis(label, ticks, log=0 < 8 * low <= high and middle - low < (high - low) / 3)


def labels_axis(counts: Iterable[float]) -> Axis:
    return Axis("Labelled images", {count: f"{count:,.0f}" for count in counts}, log=True)


@dataclass(eq=False)
class Chart:
    name: str
    """Of its files. The panel's suffix is added."""
    title: str
    description: str
    role: Literal["against", "labels", "tradeoff", "radius", "training", "difference"]
    axis: Axis
    points: pd.DataFrame
    panel: Panel
    left_out: list[str]
    """A clause for each reason why some of the panel's results are not in it."""

    def __post_init__(self) -> None:
        self.name += self.panel.suffix
        points = self.points.assign(**{key: math.nan for key in _DEFAULTS if key not in self.points})
        filled = {key: [value if pd.isna(each) else each for each in points[key]] for key, value in _DEFAULTS.items()}
        legend = list(map(with_variant, points.group, points.variant))
        self.points = points.assign(**filled, legend=legend).reset_index(drop=True)

    @property
    def caption(self) -> str:
        best = " Runs that chose an epoch count with their best." if any(g.selects for g in self.panel.groups) else ""
        how = "" if self.role == "training" else f" {HOW_TO_READ}{best}"
        return " ".join([self.description + how, *(f"Left out: {clause}." for clause in self.left_out)])


def by_method(panel: Panel, points: pd.DataFrame) -> pd.DataFrame:
    """The points method by method, which is the order of a legend."""
    return pd.DataFrame({"group": [group for method in panel.methods.values() for group in method]}).merge(points)


def spelling(panel: Panel, group: Group, against: str = "") -> str:
    return panel.spellings[group] + against + (f", {group.threat.label}" if group.threat else "")
