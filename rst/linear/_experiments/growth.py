"""Theorems 3 and 4: the harm of augmentation has no bound."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rst.linear._arrays import Array
from rst.linear._config import L1Growth, SplineGrowth
from rst.linear._experiments.result import COLOURS, LABELS, Result, label_sizes, panels
from rst.linear._l1_growth import ThreeInputs
from rst.linear._spline_growth import RareStairs


def spline_growth(settings: SplineGrowth) -> Result:
    stairs = sorted(set(settings.stairs))
    problems = [RareStairs(s, settings.c, settings.epsilon) for s in stairs]
    rngs = [np.random.default_rng([settings.seed, s]) for s in stairs]
    standard, sem = np.array([p.standard_error(settings.trials, rng) for p, rng in zip(problems, rngs, strict=True)]).T
    augmented, bound = np.array([(p.augmented_error(), p.augmented_lower_bound()) for p in problems]).T

    figure, errors_axes = _draw(stairs, standard, augmented, "Stairs s", claimed_power=2)
    errors_axes.plot(stairs, bound, ":", color="black", label="Lower bound on augmented")
    errors_axes.legend(frameon=False, fontsize="small")
    columns = {"standard": standard, "standard_sem": sem, "augmented": augmented, "augmented_lower_bound": bound}
    table = {"stairs": stairs, **columns, "ratio": augmented / standard}
    return Result(figure, {"errors": table}, _summary("stairs", stairs, augmented / standard))


def l1_growth(settings: L1Growth) -> Result:
    repeats = sorted(set(settings.repeats))
    sizes = [max(round(settings.samples_per_repeat * d), 1) for d in repeats]
    errors = [ThreeInputs(d, settings.delta).expected_errors([n])[0] for d, n in zip(repeats, sizes, strict=True)]
    standard, augmented = np.array(errors).T

    figure, errors_axes = _draw(repeats, standard, augmented, "Repeats d", claimed_power=1)
    errors_axes.legend(frameon=False, fontsize="small")
    table = {"d": repeats, "n": sizes, "standard": standard, "augmented": augmented, "ratio": augmented / standard}
    return Result(figure, {"errors": table}, _summary("d", repeats, augmented / standard))


def _draw(
    sizes: Sequence[int], standard: Array, augmented: Array, label: str, claimed_power: int
) -> tuple[Figure, Axes]:
    figure, (errors, ratios) = panels(2, width=4.4, height=3.3)
    for name, values in (("standard", standard), ("augmented", augmented)):
        errors.loglog(sizes, values, "o-", color=COLOURS[name], markersize=4, label=LABELS[name])
    errors.set(xlabel=label, title="Expected standard error")
    ratio = augmented / standard
    ratios.loglog(sizes, ratio, "o-", color=COLOURS["truth"], markersize=4, label="Ratio")
    claimed = ratio[0] * (np.array(sizes) / sizes[0]) ** claimed_power
    ratios.loglog(sizes, claimed, "--", color="#999999", label=f"The theorem's rate: power {claimed_power}")
    ratios.set(xlabel=label, title="Augmented / standard")
    ratios.legend(frameon=False, fontsize="small")
    for axes in (errors, ratios):
        label_sizes(axes)
    return figure, errors


def _summary(key: str, sizes: Sequence[int], ratio: Array) -> dict[str, object]:
    power = float(np.polyfit(np.log(sizes), np.log(ratio), 1)[0]) if len(sizes) > 1 else None
    return {key: list(sizes), "ratio": ratio.tolist(), "fitted_power": power}
