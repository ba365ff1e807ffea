"""What is worked out image by image, from the runs' outcomes.csv: unions of threats, and paired tests."""

import math
from itertools import product
from typing import Any

import pandas as pd
from scipy.stats import binomtest

from rst.errors import RstError
from rst.results.measures import Measure
from rst.results.runs import RunRecord
from rst.results.settings import partition

MAX_UNIONS = 8


def read_outcomes(run: RunRecord, column: str = "robust") -> pd.Series:
    """Whether each image was `robust`, or else `correct`, by its row in the test set and its label."""
    name = f"{run.place}/outcomes.csv"
    try:
        table = pd.read_csv(run.folder / "outcomes.csv", usecols=["row", "label", column], dtype=int, index_col=False)
    except (OSError, OverflowError, ValueError) as error:
        raise RstError(f"{name} is missing or damaged, so it is not used image by image.") from error
    outcomes = table.drop_duplicates(["row", "label"]).set_index(["row", "label"])[column].astype(bool)
    reported = run.report.robust_accuracy if column == "robust" else run.report.standard_accuracy
    if len(outcomes) != run.report.examples or not math.isclose(outcomes.mean(), reported or 0, abs_tol=1e-9):
        raise RstError(f"{name} does not agree with its report.json, so it is not used image by image.")
    return outcomes


def paired_test(ours: pd.Series, theirs: pd.Series) -> dict[str, Any] | None:
    """McNemar's exact test of two models on the images that both were scored on; None if there are none.

    If neither model is better, each image that only one of them gets right is that one's with a chance of a half.
    """
    ours, theirs = ours.align(theirs, join="inner")
    if ours.empty:
        return None
    won, lost = int((ours & ~theirs).sum()), int((theirs & ~ours).sum())
    return {
        "images": len(ours),
        "only_model": won,
        "only_baseline": lost,
        "difference": 100 * (won - lost) / len(ours),
        "p": float(binomtest(won, won + lost).pvalue) if won + lost else 1.0,
    }


def unions(attacks: dict[Measure, RunRecord], notes: list[str]) -> dict[Measure, float]:
    """One model's accuracy under each union of one threat of every kind. Adds to `notes`.

    An image counts if it is robust under each of the threats (Tramèr and Boneh 2019, https://arxiv.org/abs/1904.13000).
    """
    if len(partition(attacks, _kind)) < 2:
        return {}
    outcomes, found, place = {}, {}, next(iter(attacks.values())).place
    for measure, run in attacks.items():
        try:
            outcomes[measure] = read_outcomes(run)
        except RstError as error:
            notes.append(f"Unreadable: {error}")
    kinds = [partition(part, lambda measure: measure.threat) for part in partition(outcomes, _kind)]
    if (count := math.prod(map(len, kinds))) > MAX_UNIONS:
        notes.append(f"No union: the radii of {place} combine in {count} ways, and a report takes {MAX_UNIONS}.")
        return {}
    for threats in product(*kinds) if len(kinds) > 1 else ():
        measures = [measure for of_threat in threats for measure in of_threat]
        # The union is on the largest draw that some attack under each of the threats covers whole.
        for draw in sorted((outcomes[measure].index for measure in measures), key=len, reverse=True):
            used = [measure for measure in measures if draw.isin(outcomes[measure].index).all()]
            if len({measure.threat for measure in used}) == len(threats):
                table = pd.concat([outcomes[measure][draw] for measure in used], axis="columns")
                found[_union_of(used, len(draw))] = table.all(axis="columns").mean()
                break
        else:
            notes.append(f"No union: the evaluations of {place} under different threats drew different images.")
    return found


def _kind(measure: Measure) -> str:
    return measure.threat.kind if measure.threat else ""


def _union_of(parts: list[Measure], images: int) -> Measure:
    kinds = " ∪ ".join(sorted({_kind(part) for part in parts}))
    attacks = "; ".join(sorted({f"{part.name} at {part.threat.label}" for part in parts if part.threat}))
    return Measure("union", images, f"Union {kinds}", details=(("attacks", attacks), ("parts", frozenset(parts))))
