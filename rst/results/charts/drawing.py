"""Drawing a chart at the width of a paper's column. No pyplot, so no display is needed and no global state is left."""

import io
import math
import textwrap
import warnings
from itertools import pairwise, product
from typing import Any

import matplotlib.style
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, NullLocator

from rst.results.charts.chart import Axis, Chart
from rst.results.charts.styles import Style, styles_of

WIDTH = 3.25
"""In inches: a column of ICML or CVPR. Text is 7 to 8 points at this size, so the PDF needs no scaling."""
_STYLE = {
    "text.parse_math": False,  # a $ in a name is a dollar
    "font.size": 8,
    **dict.fromkeys(("xtick.labelsize", "ytick.labelsize", "legend.fontsize"), 7),
    **{"legend.handlelength": 2.4, "legend.columnspacing": 1.2, "legend.labelspacing": 0.35, "legend.frameon": False},
    **{"axes.linewidth": 0.6, "axes.spines.top": False, "axes.spines.right": False, "axes.formatter.useoffset": False},
    **{"axes.grid": True, "grid.alpha": 0.25, "grid.linewidth": 0.5, "axes.xmargin": 0.07, "axes.ymargin": 0.09},
    **{"lines.linewidth": 1.1, "lines.markersize": 3.3, "lines.markeredgewidth": 0.8},
    "pdf.fonttype": 42,  # conferences refuse Type 3 fonts
}
_LETTERS_IN_A_LINE = 48  # of 7-point text, across the axes
_MAX_NOTES = 16


def render(chart: Chart) -> dict[str, bytes]:
    """The chart's files, by extension."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        # A letter that the font lacks is drawn as a box; the page and the tables have the whole name.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure, files = draw(chart), {}
        for extension, metadata in (("png", None), ("pdf", {"CreationDate": None})):
            content = io.BytesIO()
            figure.savefig(content, format=extension, dpi=300, metadata=metadata)
            files[extension] = content.getvalue()
    return files


def draw(chart: Chart) -> Figure:
    styles, entries = styles_of(chart)
    if (chart.points.form == "published").any():
        entries = entries | {"Published": Style("#555555", "*", "none")}
    labels = [_wrapped(label, _LETTERS_IN_A_LINE, lines=3) for label in entries]
    columns = max(1, min(3, 62 // (max(map(len, labels)) + 9)))
    legend_lines = math.ceil(sum(label.count("\n") + 1 for label in labels) / columns)
    plots = chart.points.groupby("y_label", sort=False)
    each = 2.0 if plots.ngroups == 1 else 1.35
    figure = Figure(figsize=(WIDTH, plots.ngroups * each + 0.55 + 0.135 * legend_lines), layout="constrained")
    all_axes = figure.subplots(plots.ngroups, sharex=True, squeeze=False)[:, 0]
    for axes, (y_label, points) in zip(all_axes, plots, strict=True):
        axes.set_ylabel(_wrapped(str(y_label), int(each * 16), lines=3))
        axes.yaxis.set_major_locator(MaxNLocator(7 if plots.ngroups == 1 else 5, steps=[1, 2, 5, 10]))
        if chart.role == "difference":
            axes.axhline(0, color="black", linewidth=0.6)
        for (legend, form, _), line in points.groupby(["legend", "form", "line"], sort=False):
            # Series that share a name's place on the axis stand side by side.
            shift = 0.5 * ((list(styles).index(legend) + 0.5) / len(styles) - 0.5) if form == "dots" else 0
            line = line if chart.role == "tradeoff" else line.sort_values("x")
            _draw_line(axes, line.assign(x=line.x + shift), styles[legend], form, is_curve=chart.role != "tradeoff")
    _set_x_axis(all_axes[-1], chart.axis)
    figure.align_ylabels()
    handles = [_handle(style, chart) for style in entries.values()]
    legend = figure.legend(handles, ["-"] * len(labels), loc="outside lower center", ncols=columns)
    # Set afterwards: matplotlib before 3.10 drops a label that starts with an underscore.
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)
    # The layout is fixed before the notes are placed, which also saves working it out again for each file.
    figure.get_layout_engine().execute(figure)  # type: ignore[union-attr]
    figure.set_layout_engine("none")
    _annotate(all_axes[0], chart.points.dropna(subset=["x", "mean"]), styles)
    return figure


def _wrapped(text: str, width: int, lines: int) -> str:
    return textwrap.fill(text, width, max_lines=lines, placeholder="…")


def _handle(style: Style, chart: Chart) -> Line2D:
    marker = "" if chart.role == "training" else "." if style.thin else style.marker
    size = 7 if marker == "*" else None
    return Line2D([], [], color=style.colour, marker=marker, markersize=size, linestyle=style.dash)


def _set_x_axis(axes: Axes, axis: Axis) -> None:
    axes.set_xlabel(_wrapped(axis.label, _LETTERS_IN_A_LINE - 6, lines=1))
    axes.set_xscale("log" if axis.log else "linear")
    axes.xaxis.set_minor_locator(NullLocator())
    texts = {value: text if len(text) <= 16 else f"…{text[-15:]}" for value, text in sorted(axis.ticks.items())}
    if axis.of_names:
        is_tight = len(texts) * (max(map(len, texts.values())) + 1) > _LETTERS_IN_A_LINE - 6
        slant: dict[str, Any] = {"rotation": 30, "ha": "right", "rotation_mode": "anchor"} if is_tight else {}
        every = math.ceil(len(texts) / 16)
        axes.set_xticks(list(texts)[::every], list(texts.values())[::every], **slant)
        axes.set_xlim(-0.5, len(texts) - 0.5)
    elif texts:
        # A value gets its tick only if there is room for its text after the one before.
        place = math.log if axis.log else float
        kept, letter = [min(texts)], (place(max(texts)) - place(min(texts))) / _LETTERS_IN_A_LINE
        for value in list(texts)[1:]:
            if place(value) - place(kept[-1]) >= letter * ((len(texts[value]) + len(texts[kept[-1]])) / 2 + 2.5):
                kept.append(value)
        axes.set_xticks(kept, [texts[value] for value in kept])
    else:
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))


def _draw_line(axes: Axes, points: pd.DataFrame, style: Style, form: str, *, is_curve: bool) -> None:
    xs, ys, spreads, colour = points.x, points["mean"], points.spread, style.colour
    width = 0.5 if style.thin else 0.8 if form == "trace" else None
    line: dict[str, Any] = {"color": colour, "linestyle": "none" if form == "dots" else style.dash, "linewidth": width}
    band: dict[str, Any] = {"color": colour, "alpha": 0.13, "linewidth": 0}
    if form == "published":
        axes.plot(xs, ys, "*", color=colour, markersize=7)
    elif form == "upright":
        axes.axvline(xs.iloc[0], color=colour, linestyle=":")
    elif form == "level":
        axes.axhline(ys.iloc[0], **line)
        if spreads.iloc[0] > 0 and not style.thin:
            axes.axhspan(ys.iloc[0] - spreads.iloc[0], ys.iloc[0] + spreads.iloc[0], **band)
    elif form == "trace" or style.thin:
        axes.plot(xs, ys, **line, marker="." if len(xs) == 1 or form == "dots" else "", alpha=0.8)
    else:
        axes.plot(xs, ys, **line)
        if form == "line" and is_curve:
            axes.fill_between(xs, ys - spreads, ys + spreads, **band)
        # The many points of a certified curve would hide it.
        if len(xs) <= 2 * _MAX_NOTES:
            axes.vlines(xs, ys - spreads, ys + spreads, color=colour, linewidth=0.6, alpha=0.7)
            axes.hlines(ys, xs - points.x_spread, xs + points.x_spread, color=colour, linewidth=0.6, alpha=0.7)
            faces = [colour if seeds > 1 else "white" for seeds in points.seeds]
            axes.scatter(
                xs, ys, s=11, marker=style.marker, facecolors=faces, edgecolors=colour, linewidths=0.8, zorder=3
            )


def _annotate(axes: Axes, points: pd.DataFrame, styles: dict[str, Style]) -> None:
    """Write each point's note at the corner of it that is furthest from the other points, lines and notes."""
    if not 0 < (points.note != "").sum() <= _MAX_NOTES or points.note.str.len().max() > 30:
        return
    # Places are in typographic points, as the text's size is. What is taken is a place and half of a width.
    scale = 72 / axes.figure.dpi
    places = axes.transData.transform(points[["x", "mean"]].to_numpy(float)) * scale
    lines = (places[rows] for rows in points.groupby(["legend", "line"]).indices.values())
    marks = np.vstack([places, *(np.linspace(*ends, 20) for line in lines for ends in pairwise(line))])
    taken = np.column_stack([marks, np.full(len(marks), 2)])
    left, right = axes.bbox.intervalx * scale
    for point, (x, y) in zip(points.itertuples(), places, strict=True):
        half, rooms = 1.75 * len(point.note), {}
        for side, up in product((1, -1), repeat=2) if point.note else ():
            centre = x + side * (half + 3), y + 6 * up
            gaps = np.maximum(abs(taken[:, 0] - centre[0]) - half - taken[:, 2], abs(taken[:, 1] - centre[1]) - 6)
            rooms[side, up] = gaps.min() if left <= centre[0] - half and centre[0] + half <= right + 3 else -math.inf
        if rooms:
            side, up = max(rooms, key=rooms.__getitem__)
            taken = np.vstack([taken, (x + side * (half + 3), y + 6 * up, half)])
            text = axes.annotate(point.note, (point.x, point.mean), (3 * side, 6 * up), textcoords="offset points")
            text.set(ha="left" if side > 0 else "right", va="center", fontsize=6, color=styles[point.legend].colour)
