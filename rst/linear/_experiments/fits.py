"""Figures 2 and 7: fits to the staircase."""

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from rst.linear._arrays import Array
from rst.linear._config import SplineAddedPoint, SplineFits
from rst.linear._estimators import min_norm
from rst.linear._experiments.result import COLOURS, LABELS, Result, panels
from rst.linear._staircase import Staircase


def spline_fits(settings: SplineFits) -> Result:
    staircase = settings.build()
    seen = staircase.locate(settings.train, name="train")
    fits = staircase.fit(settings.train, solver=settings.solver)._asdict()
    errors = {
        name: {"standard_error": staircase.standard_error(theta), "robust_error": staircase.robust_error(theta)}
        for name, theta in fits.items()
    }
    t = _grid(staircase)
    curves = {name: staircase.features(t) @ theta for name, theta in fits.items()}

    figure, (truth, *compared) = panels(3, share_y=True)
    _draw_stairs(truth, staircase)
    areas = 150 * staircase.probabilities / staircase.probabilities.max()
    truth.scatter(staircase.points, staircase.labels, areas, color=COLOURS["truth"], linewidths=0.5)
    truth.set(title="The truth (area: probability)", ylabel="f(t)")
    for axes, name, extra in zip(compared, ("augmented", "rst"), (np.setdiff1d(seen ^ 1, seen), seen[:0]), strict=True):
        _draw_fits(axes, staircase, curves["standard"], curves[name], name, seen, extra)
        axes.set_title(f"Error {errors['standard']['standard_error']:.2g} → {errors[name]['standard_error']:.2g}")

    points = {"t": staircase.points, "label": staircase.labels, "probability": staircase.probabilities}
    points |= {name: staircase.x @ theta for name, theta in fits.items()}
    return Result(figure, {"points": points, "curves": {"t": t, **curves}}, errors)


def spline_added_point(settings: SplineAddedPoint) -> Result:
    staircase = settings.build()
    seen, shown = staircase.locate(settings.train, name="train"), staircase.locate(settings.added, name="added")

    def fit(rows: NDArray[np.intp]) -> Array:
        return min_norm(staircase.x[rows], staircase.labels[rows], m=staircase.m, solver=settings.solver)

    standard, after = fit(seen), [fit(np.append(seen, point)) for point in range(len(staircase.points))]
    before = staircase.standard_error(standard)
    harms = np.array([staircase.standard_error(theta) - before for theta in after])
    t = _grid(staircase)
    curves = {"t": t, "standard": staircase.features(t) @ standard}

    figure, (bars, *compared) = panels(1 + len(shown))
    bars.bar(staircase.points, harms, 0.8 * np.diff(staircase.points).min(), color=COLOURS["augmented"])
    bars.axhline(0, color=COLOURS["truth"], linewidth=0.8)
    bars.set(title="Harm of one added point", xlabel="t of the added point", ylabel="Change in standard error")
    for axes, point in zip(compared, shown, strict=True):
        curve = curves[f"after_{staircase.points[point]:g}"] = staircase.features(t) @ after[point]
        _draw_fits(axes, staircase, curves["standard"], curve, "augmented", seen, np.array([point]))
        axes.set(title=f"Adding t = {staircase.points[point]:g}: {harms[point]:+.2g}", ylabel="f(t)")

    summary = {
        "standard_error": before,
        "most_harmful_point": float(staircase.points[harms.argmax()]),
        "largest_harm": float(harms.max()),
        "added": staircase.points[shown].tolist(),
        "harm_of_added": harms[shown].tolist(),
    }
    return Result(figure, {"harms": {"t": staircase.points, "harm": harms}, "curves": curves}, summary)


def _grid(staircase: Staircase) -> Array:
    return np.linspace(0, staircase.points[-1], max(10 * staircase.stairs, 400) + 1)


def _draw_stairs(axes: Axes, staircase: Staircase) -> None:
    axes.hlines(staircase.labels[::2], staircase.points[::2], staircase.points[1::2], "#BBBBBB", linewidth=4, zorder=0)
    axes.set_xlabel("t")


def _draw_fits(
    axes: Axes,
    staircase: Staircase,
    standard: Array,
    other: Array,
    name: str,
    seen: NDArray[np.intp],
    extra: NDArray[np.intp],
) -> None:
    _draw_stairs(axes, staircase)
    axes.plot(_grid(staircase), standard, "--", color=COLOURS["standard"], label=LABELS["standard"])
    axes.plot(_grid(staircase), other, color=COLOURS[name], label=LABELS[name])
    axes.plot(staircase.points[seen], staircase.labels[seen], "o", color="black", markersize=5, label="Training point")
    if len(extra):
        axes.plot(staircase.points[extra], staircase.labels[extra], "X", color=COLOURS[name], label="Added point")
    axes.legend(frameon=False, fontsize="small")
