"""Figure 3: with two features and no training data, which directions of one extra point are safe."""

from itertools import pairwise

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch, Wedge
from numpy.polynomial import Polynomial

from rst.linear._arrays import Array
from rst.linear._config import SafeDirections
from rst.linear._experiments.result import COLOURS, Result, panels
from rst.linear._harm import candidate_harms

_SAFE, _HARMFUL = "#BFE6DA", "#F2C9A8"


def safe_directions(settings: SafeDirections) -> Result:
    truth, degrees = np.array(settings.theta_star), np.arange(0, 180, 0.25)
    figure, all_axes = panels(len(settings.variances), width=3.4, height=3.9)
    columns, intervals = {"degrees": degrees}, []
    for axes, variances in zip(all_axes, settings.variances, strict=True):
        columns["harm_{:g}_{:g}".format(*variances)] = _harms(degrees, truth, np.array(variances))
        intervals.append(harmful_angles(truth, np.array(variances)))
        _draw(axes, truth, intervals[-1])
        axes.set_title("Σ = diag({:g}, {:g})".format(*variances))
    keys = [Patch(color=_SAFE, label="Safe direction"), Patch(color=_HARMFUL, label="Harmful direction")]
    figure.legend(handles=keys, loc="outside lower center", ncols=2, frameon=False, fontsize="small")
    summary = {"variances": [list(pair) for pair in settings.variances], "harmful_degrees": intervals}
    return Result(figure, {"harms": columns}, summary)


def harmful_angles(truth: Array, variances: Array) -> list[list[float]]:
    """The intervals within 0° to 180° in which x_ext's direction u gives Δ > 0.

    Δ has the sign of (u'θ*)(u'θ*·u'Σu - 2u'Σθ*·u'u), which for u = (1, tan) is a line times a cubic.
    """
    line = Polynomial(truth)
    cubic = line * Polynomial([variances[0], 0, variances[1]]) - 2 * Polynomial(variances * truth) * Polynomial(
        [1, 0, 1]
    )
    roots = np.concatenate([line.trim().roots(), cubic.trim().roots()])
    # A cut that is no change of sign, such as a complex root's, is merged away below.
    cuts = np.unique(np.append(np.degrees(np.arctan(roots.real)) % 180, [0, 90, 180]).round(9))
    intervals: list[list[float]] = []
    harms = _harms((cuts[:-1] + cuts[1:]) / 2, truth, variances)
    for (start, end), harm in zip(pairwise(cuts.tolist()), harms, strict=True):
        if harm > 0 and intervals and intervals[-1][1] == start:
            intervals[-1][1] = end
        elif harm > 0:
            intervals.append([start, end])
    return intervals


def _harms(degrees: Array, truth: Array, variances: Array) -> Array:
    angles = np.radians(degrees)
    return candidate_harms([], np.column_stack([np.cos(angles), np.sin(angles)]), truth, np.diag(variances))


def _draw(axes: Axes, truth: Array, intervals: list[list[float]]) -> None:
    axes.add_patch(Wedge((0, 0), 1, 0, 360, color=_SAFE))
    for start, end in intervals:
        for turn in (0, 180):
            axes.add_patch(Wedge((0, 0), 1, start + turn, end + turn, color=_HARMFUL))
    tip = 0.9 * truth / (np.linalg.norm(truth) or 1)
    axes.annotate("", tuple(tip), (0, 0), arrowprops={"arrowstyle": "-|>", "color": COLOURS["truth"], "linewidth": 1.5})
    axes.text(1.22 * tip[0], 1.22 * tip[1], "θ*", ha="center", va="center")
    axes.set(xlim=(-1.2, 1.2), ylim=(-1.2, 1.2), aspect="equal", anchor="S", xlabel="Feature 1", ylabel="Feature 2")
    axes.set(xticks=[-1, 0, 1], yticks=[-1, 0, 1])
