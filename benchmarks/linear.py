"""The speed of `rst.linear`: the closed form beside CVXPY, the whole sample-size sweep, and one large problem."""

import statistics
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rst._cli import compose
from rst.linear import QuadraticForm, Staircase, min_norm, robust_self_train
from rst.linear._arrays import Array
from rst.linear._job import run_experiment

Clock = Callable[[], float]
Sample = NDArray[np.intp]  # positions among the staircase's points, with repeats


def measure(options: Namespace, clock: Clock = time.perf_counter) -> list[dict[str, Any]]:
    sweep = compose("linear", ["experiment=spline_sample_size"])
    return [_beside_cvxpy(sweep, clock), _whole_sweep(sweep, clock), _large_problem(clock)]


def _beside_cvxpy(sweep: dict[str, Any], clock: Clock, rounds: int = 7) -> dict[str, Any]:
    """Each contender makes the three fits to the same samples, from the same factors of M and Σ, and reuses none."""
    import cvxpy as cp

    staircase, rng = Staircase(delta=sweep["staircase"]["delta"]), np.random.default_rng(0)
    m, sigma, differences = staircase.m, staircase.sigma, staircase.differences
    samples = [rng.choice(len(staircase.points), n, p=staircase.train_probabilities) for n in sweep["sizes"] * 2]

    def rows(sample: Sample) -> tuple[Array, Array]:
        return staircase.x[sample], staircase.labels[sample]

    def in_the_sweep(sample: Sample) -> Sequence[Array]:
        return staircase.fit(staircase.points[sample])

    def general(sample: Sample) -> Sequence[Array]:
        x, y = rows(sample)
        standard = min_norm(x, y, m=m)
        rst = robust_self_train(x, y, differences, sigma, m=m, theta_int=standard)
        return standard, min_norm(*rows(np.append(sample, sample ^ 1)), m=m), rst

    def program(x: Array, y: Array, form: QuadraticForm, centre: Array | None = None) -> Array:
        theta = cp.Variable(x.shape[1])
        cost = cp.sum_squares(form.factor @ (theta if centre is None else theta - centre))
        # Repeated rows can defeat the solver. Such a fit is counted as wrong below.
        with suppress(cp.SolverError):
            cp.Problem(cp.Minimize(cost), [x @ theta == y]).solve(solver=cp.CLARABEL)
        return np.zeros(x.shape[1]) if theta.value is None else np.asarray(theta.value)

    def as_they_are(sample: Sample) -> Sequence[Array]:
        x, y = rows(sample)
        standard = program(x, y, m)
        rst = program(np.vstack([x, differences]), np.append(y, np.zeros(len(differences))), sigma, standard)
        return standard, program(*rows(np.append(sample, sample ^ 1)), m), rst

    def milliseconds(contender: Callable[[Sample], Sequence[Array]], repeats: int) -> float:
        seconds = _seconds(lambda: [contender(sample) for sample in samples * repeats], clock)
        return 1000 * seconds / (3 * len(samples) * repeats)

    # The quick ones repeat, so that all three are timed for a similar while.
    repeats = {in_the_sweep: 40, general: 10, as_they_are: 1}
    # Also the warm-up.
    predictions = np.array([[contender(sample) for sample in samples] for contender in repeats]) @ staircase.x.T
    agreeing = np.count_nonzero(np.ptp(predictions, axis=0).max(axis=2) < 1e-3)
    ours, unstructured, theirs = np.median(
        [[milliseconds(*pair) for pair in repeats.items()] for _ in range(rounds)], 0
    )
    return {
        "work": "Staircase.fit against CVXPY, on the sample-size sweep's problems",
        "value": float(theirs / ours),
        "unit": "times faster",
        "target": "at least 50",
        "detail": f"{ours:.3f} ms a fit against {theirs:.1f} ms for Clarabel on the sampled rows; min_norm and "
        f"robust_self_train on those rows take {unstructured:.3f} ms ({theirs / unstructured:.0f} times faster); "
        f"median of {rounds} interleaved rounds; {agreeing} of {3 * len(samples)} fits agree to 0.001",
    }


def _whole_sweep(sweep: dict[str, Any], clock: Clock, rounds: int = 3) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        seconds = [_seconds(lambda: run_experiment(sweep | {"run_dir": folder}), clock) for _ in range(rounds)]
    return {
        "work": f"Sample-size sweep: {len(sweep['sizes'])} sizes, {sweep['trials']:,} trials each",
        "value": statistics.median(seconds),
        "unit": "s",
        "target": "under 30",
        "detail": f"with the exact curves, the figure and the tables; median of {rounds}",
    }


def _large_problem(clock: Clock, d: int = 2000, n: int = 1000, k: int = 200, rounds: int = 3) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    x, extra, pool, truth = (rng.standard_normal(shape) for shape in ((n, d), (k, d), (2 * d, d), d))
    sigma = pool.T @ pool / len(pool)
    seconds = [
        (
            _seconds(lambda: robust_self_train(x, x @ truth, extra, sigma, y_ext=extra @ truth), clock),
            _seconds(lambda: min_norm(x, x @ truth), clock),
        )
        for _ in range(rounds)
    ]
    rst, standard = (statistics.median(side) for side in zip(*seconds, strict=True))
    return {
        "work": f"Linear RST with d = {d:,}, n = {n:,} and {k} extra rows",
        "value": rst,
        "unit": "s",
        "target": "under 10",
        "detail": f"from a dense Σ, standard fit included; that fit alone takes {standard:.2f} s; median of {rounds}",
    }


def _seconds(work: Callable[[], object], clock: Clock) -> float:
    start = clock()
    work()
    return clock() - start
