"""Figures 4 and 8: which directions of the staircase's parameters are costly, and which a point moves."""

import numpy as np

from rst.errors import RstError
from rst.linear._config import SplineEigenvectors, SplineLocalGlobal
from rst.linear._experiments.result import COLOURS, Result, panels
from rst.linear._spectrum import Spectrum
from rst.linear._staircase import Staircase


def spline_eigenvectors(settings: SplineEigenvectors) -> Result:
    staircase = settings.build()
    _check_direction("shown", settings.shown, staircase)
    spectrum = Spectrum(staircase)
    functions = spectrum.eigenvectors @ spectrum.rotate_inputs(staircase.x).T
    functions /= abs(functions).max(axis=1, keepdims=True)
    sign_changes = np.count_nonzero(np.diff(np.sign(functions), axis=1), axis=1)

    figure, all_axes = panels(settings.shown, width=3.2, height=1.9, share_y=True)
    for k, axes in enumerate(all_axes):
        axes.axhline(0, color="#BBBBBB", linewidth=0.8)
        axes.plot(staircase.points, functions[k], "o-", color=COLOURS["standard"], markersize=3)
        cost = "not penalised" if k < 2 else f"eigenvalue {spectrum.eigenvalues[k]:.3g}"
        axes.set(title=f"$q_{{{k + 1}}}$: {cost}", xlabel="t")

    shown = slice(settings.shown)
    values = {"k": np.arange(len(functions)) + 1, "eigenvalue": spectrum.eigenvalues, "sign_changes": sign_changes}
    curves = {"t": staircase.points} | {f"q{k + 1}": function for k, function in enumerate(functions[shown])}
    summary = {"eigenvalues": spectrum.eigenvalues[shown].tolist(), "sign_changes": sign_changes[shown].tolist()}
    return Result(figure, {"eigenvalues": values, "curves": curves}, summary)


def spline_local_global(settings: SplineLocalGlobal) -> Result:
    staircase = settings.build()
    local = _check_direction("local_direction", settings.local_direction or len(staircase.points), staircase)
    wide = _check_direction("global_direction", settings.global_direction, staircase)
    seen, added = staircase.locate(settings.train, name="train"), staircase.locate(settings.added, name="added")
    spectrum = Spectrum(staircase)
    vectors = np.vstack([spectrum.rotate_parameters(staircase.theta_star), spectrum.rotate_inputs(staircase.x[added])])
    arrows = spectrum.unexplained(staircase.x[seen], vectors)[:, [local - 1, wide - 1]]
    lengths = np.linalg.norm(arrows, axis=1, keepdims=True)
    # A training point leaves only round-off unexplained, which has no direction.
    real = lengths > 1e-13 * np.linalg.norm(vectors, axis=1, keepdims=True)
    arrows = np.divide(arrows, lengths, out=np.zeros_like(arrows), where=real)
    # An eigenvector's sign is arbitrary: choose it so that the longest component along it is positive.
    arrows *= np.where(arrows.max(axis=0) < -arrows.min(axis=0), -1, 1)
    names = ["θ*", *(f"X({t:g})" for t in staircase.points[added])]

    figure, (axes,) = panels(1, width=4.4, height=4.0)
    for place, (name, arrow) in enumerate(zip(names, arrows, strict=True)):
        colour = COLOURS["augmented" if place else "truth"]
        axes.annotate("", tuple(arrow), (0, 0), arrowprops={"arrowstyle": "-|>", "color": colour, "linewidth": 1.5})
        axes.text(1.08 * arrow[0], 1.08 * arrow[1], name, color=colour, ha="center", va="center")
    left, bottom = 1.1 * arrows.min(axis=0, initial=0) - 0.2
    axes.set(xlim=(left, 1.2), ylim=(bottom, 1.2), aspect="equal", title="What the training set leaves open")
    axes.set(xlabel=f"Local direction $q_{{{local}}}$", ylabel=f"Global direction $q_{{{wide}}}$")

    names[0] = "theta_star"
    table = {"vector": names, "local": arrows[:, 0], "global": arrows[:, 1]}
    summary = {"vectors": names, "local": arrows[:, 0].tolist(), "global": arrows[:, 1].tolist()}
    return Result(figure, {"arrows": table}, summary)


def _check_direction(key: str, k: int, staircase: Staircase) -> int:
    if k > len(staircase.points):
        raise RstError(f"{key}={k}: {staircase.stairs} stairs have only {len(staircase.points)} eigenvectors.")
    return k
