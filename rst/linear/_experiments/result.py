"""The result of an experiment, and the style that the figures share."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter
from numpy.typing import ArrayLike

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = {"standard": "#0072B2", "augmented": "#D55E00", "rst": "#009E73", "truth": "#444444"}
LABELS = {"standard": "Standard", "augmented": "Augmented", "rst": "RST"}


@dataclass(frozen=True)
class Result:
    figure: Figure
    tables: Mapping[str, Mapping[str, ArrayLike]]
    """Under each table's title, its columns."""
    summary: dict[str, Any]


def panels(count: int, *, width: float = 3.6, height: float = 3.1, share_y: bool = False) -> tuple[Figure, list[Axes]]:
    """A figure of `count` panels, three to a row. It needs no display and touches none of pyplot's state."""
    rows, columns = -(-count // 3), min(count, 3)
    figure = Figure(figsize=(width * columns, height * rows), layout="constrained")
    axes: list[Axes] = []
    for place in range(count):
        axes.append(figure.add_subplot(rows, columns, place + 1, sharey=axes[0] if axes and share_y else None))
        axes[-1].spines[["top", "right"]].set_visible(False)
    return figure, axes


def label_sizes(axes: Axes) -> None:
    """Plain numbers at 1, 2 and 5 on a logarithmic x axis."""
    low, high = axes.get_xlim()
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter(NullFormatter())
