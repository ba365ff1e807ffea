"""The training curves that runs leave in metrics.csv."""

import csv
import math

from rst.results.runs import Record

CURVES = ("watch/standard_accuracy", "watch/robust_accuracy", "train/loss")


def read_curve(run: Record, metric: str, most: int) -> list[tuple[float, float]]:
    """At most `most` evenly spaced (step, value) pairs, the last included. Empty if the run has no such curve."""
    path = run.folder / "metrics.csv"
    if not path.is_file():
        return []
    values = {}
    with path.open(newline="", encoding="utf-8-sig", errors="replace") as file:
        for row in csv.DictReader(file):
            try:
                # A resumed run repeats the steps after its checkpoint, and the later row counts.
                values[float(row["step"])] = float(row[metric])
            except (KeyError, TypeError, ValueError):
                continue  # an empty cell, or a row that a kill cut short
    points = sorted(point for point in values.items() if math.isfinite(point[1]))
    return points[:: -max(1, math.ceil(len(points) / most))][::-1]
