"""Colours, dashes and markers, and a legend that stays short however many series there are."""

from dataclasses import dataclass
from typing import Any

from matplotlib import colormaps
from matplotlib.colors import to_hex, to_rgb

from rst.results.charts.chart import MAX_COLOURS, Chart
from rst.results.names import counted
from rst.results.settings import partition, spread_out

# Okabe and Ito's, which colour-blind readers can tell apart, then three of Paul Tol's.
_COLOURS = "#0072B2 #D55E00 #009E73 #CC79A7 #E69F00 #56B4E9 #000000 #882255 #999933 #332288".split()  # noqa: SIM905
_MARKERS = "os^DvPX<>p"
_DASHES: tuple[Any, ...] = ("-", (0, (4, 1.5)), (0, (1, 1.2)), (0, (5, 1.2, 1, 1.2)))
_MAX_ENTRIES, _MAX_VARIANTS = 12, 6


@dataclass(frozen=True)
class Style:
    colour: str
    marker: str = "o"
    dash: Any = "-"
    thin: bool = False
    """One of too many to name: drawn without bars."""


_OTHERS, _TEACHER = Style("#BBBBBB", ".", thin=True), Style("#555555", "h")


def styles_of(chart: Chart) -> tuple[dict[str, Style], dict[str, Style]]:
    """The style of each `legend` of the points, and the legend's entries. A method keeps its colour in every figure."""
    series = chart.points.drop_duplicates("legend")
    methods = partition(series.itertuples(), lambda each: each.group.method)
    teachers = {each.legend: _TEACHER for each in series.itertuples() if each.group.is_teacher}
    methods = [variants for variants in methods if not variants[0].group.is_teacher]
    if len(methods) == 1 and len(methods[0]) > 2:
        styles, entries = _by_variant([each.legend for each in methods[0]])
    else:
        styles, entries = _by_method(chart, {part[0].group.method: [each.legend for each in part] for part in methods})
    return styles | teachers, entries | ({"Teacher": _TEACHER} if teachers else {})


def _by_method(chart: Chart, methods: dict[str, list[str]]) -> tuple[dict[str, Style], dict[str, Style]]:
    # Of too many methods, the most robust get the colours.
    leading = list(dict.fromkeys(group.method for group in chart.panel.ranked))[:MAX_COLOURS]
    coloured = [method for method in chart.panel.methods if method in leading]
    sizes = list(map(len, methods.values()))
    crowded = sum(sizes) > _MAX_ENTRIES or max(sizes, default=0) > _MAX_VARIANTS
    styles = {label: _OTHERS for labels in methods.values() for label in labels}
    entries = {}
    for at, method in enumerate(coloured):
        labels, style = methods.get(method, []), Style(_COLOURS[at], thin=True)
        if crowded and labels[1:]:
            styles |= dict.fromkeys(labels, style)
            entries[f"{method} ({counted(len(labels), 'setting')})"] = style
            continue
        for rank, label in enumerate(labels):
            shade = _lighter(style.colour, min(0.15, 0.5 / len(labels)) * rank)
            styles[label] = entries[label] = Style(
                shade, _MARKERS[(at + rank) % len(_MARKERS)], _DASHES[rank % len(_DASHES)]
            )
    if others := methods.keys() - coloured:
        entries[counted(len(others), "other method")] = _OTHERS
    return styles, entries


def _by_variant(labels: list[str]) -> tuple[dict[str, Style], dict[str, Style]]:
    """With one method, its variants get the colours: a scale, since they come in order of their settings."""
    crowded = len(labels) > _MAX_ENTRIES
    shades = [to_hex(colormaps["viridis"](0.8 * rank / (len(labels) - 1))) for rank in range(len(labels))]
    styles = {label: Style(shades[at], _MARKERS[at % len(_MARKERS)], thin=crowded) for at, label in enumerate(labels)}
    if not crowded:
        return styles, styles
    named = {label: styles[label] for label in spread_out(labels, 6)}
    return styles, named | {f"and {len(labels) - len(named):,} between these": Style("none")}


def _lighter(colour: str, amount: float) -> str:
    red, green, blue = (channel + amount * (1 - channel) for channel in to_rgb(colour))
    return to_hex((red, green, blue))
