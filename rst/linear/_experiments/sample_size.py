"""The effect of augmentation and of RST on the staircase, against the size of the training set."""

from typing import Any

import numpy as np

from rst.linear._config import SplineSampleSize
from rst.linear._experiments.result import COLOURS, LABELS, Result, label_sizes, panels
from rst.linear._learning_curves import expected_errors, sampled_errors

# A change in error below this is round-off.
_NO_CHANGE = 1e-9


def spline_sample_size(settings: SplineSampleSize) -> Result:
    staircase, sizes = settings.build(), sorted(set(settings.sizes))
    errors = sampled_errors(
        staircase,
        sizes,
        trials=settings.trials,
        seed=settings.seed,
        unlabelled=settings.unlabelled,
        solver=settings.solver,
    )
    exact = expected_errors(staircase, sizes) if settings.exact else None
    series = {name: errors[:, :, place] for place, name in enumerate(LABELS)}
    series |= {f"{name}_change": series[name] - series["standard"] for name in ("augmented", "rst")}
    columns = {"n": np.array(sizes)}
    for name, trials in series.items():
        columns[f"{name}_mean"] = trials.mean(axis=1)
        columns[f"{name}_sem"] = trials.std(axis=1, ddof=1) / np.sqrt(settings.trials)
    if exact is not None:
        columns |= {f"{name}_exact": exact[:, place] for place, name in enumerate(LABELS)}
        for name in ("augmented", "rst"):
            columns[f"{name}_change_exact"] = columns[f"{name}_exact"] - columns["standard_exact"]

    figure, all_axes = panels(2, width=4.8, height=3.4)
    summary: dict[str, Any] = {"means": "exact" if settings.exact else "sampled"}
    # Logarithmic on both sides of 0, or the small gain at large n would be invisible next to the harm.
    all_axes[0].set_yscale("symlog", linthresh=1e-3)
    for axes, name in zip(all_axes, ("augmented", "rst"), strict=True):
        mean, sem = columns[f"{name}_change_mean"], columns[f"{name}_change_sem"]
        axes.axhline(0, color=COLOURS["truth"], linewidth=0.8)
        label = f"Mean of {settings.trials:,} trials ± s.e.m."
        axes.errorbar(sizes, mean, sem, fmt="o", color=COLOURS[name], markersize=4, label=label)
        if settings.exact:
            mean = columns[f"{name}_change_exact"]
            label = "Exact, with the true Σ" if settings.unlabelled and name == "rst" else "Exact"
            axes.plot(sizes, mean, color=COLOURS[name], linewidth=1, label=label)
        axes.set(xscale="log", xlabel="Labelled examples", ylabel="Change in standard error")
        label_sizes(axes)
        axes.set_title(f"{LABELS[name]} − standard")
        axes.legend(frameon=False, fontsize="small", loc="upper right" if name == "augmented" else "center left")
        summary[name] = {
            "hurts_on_average_at": [n for n, change in zip(sizes, mean, strict=True) if change > _NO_CHANGE],
            "helps_on_average_at": [n for n, change in zip(sizes, mean, strict=True) if change < -_NO_CHANGE],
            "share_of_trials_hurt": float((series[f"{name}_change"] > _NO_CHANGE).mean()),
        }
    return Result(figure, {"errors": columns}, summary)
