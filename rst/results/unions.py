"""Accuracy under a union of threats: an image counts if it survives each of them (Tramèr and Boneh, 2019)."""

import csv
import math
from itertools import product

from rst.errors import RstError
from rst.results.measures import Measure
from rst.results.settings import partition
from rst.results.students import Score, Student

MAX_UNIONS = 8
Outcomes = dict[tuple[int, int], bool]
"""Whether each image is robust, by its row in the test set and its label."""


def add_unions(student: Student) -> list[str]:
    """Give the student a figure for each choice of one threat of every kind. Returns notes on what prevented one."""
    attacked = [measure for measure in student.kept if measure.kind == "attacked" and measure.threat]
    if len(partition(attacked, _kind)) < 2:
        return []
    notes, outcomes = [], {}
    for measure in attacked:
        try:
            outcomes[measure] = _read_outcomes(student.kept[measure], measure.images)
        except RstError as error:
            notes.append(f"Unreadable: {error}")
    kinds = [partition(part, lambda measure: measure.threat) for part in partition(outcomes, _kind)]
    if len(kinds) < 2:
        return notes
    place = student.first.place
    if (count := math.prod(map(len, kinds))) > MAX_UNIONS:
        return [*notes, f"No union: the radii of {place} combine in {count} ways, and a report takes {MAX_UNIONS}."]
    for threats in product(*kinds):
        images = _shared_images(threats, outcomes)
        if not images:
            notes.append(f"No union: the evaluations of {place} under different threats drew different images.")
            continue
        used = [measure for attacks in threats for measure in attacks if outcomes[measure].keys() >= images]
        survivors = sum(all(outcomes[measure][image] for measure in used) for image in images)
        student.kept[_union_of(used, len(images))] = Score(survivors / len(images), student.kept[used[0]].record)
    return list(dict.fromkeys(notes))


def _kind(measure: Measure) -> str:
    return measure.threat.kind if measure.threat else ""


def _shared_images(threats: tuple[list[Measure], ...], outcomes: dict[Measure, Outcomes]) -> set[tuple[int, int]]:
    """The largest draw that some attack under each of the threats covers whole; empty if there is none."""
    draws = sorted((set(outcomes[measure]) for attacks in threats for measure in attacks), key=len, reverse=True)
    covered = (
        draw for draw in draws if all(any(outcomes[each].keys() >= draw for each in attacks) for attacks in threats)
    )
    return next(covered, set())


def _union_of(parts: list[Measure], images: int) -> Measure:
    kinds = " ∪ ".join(sorted({_kind(part) for part in parts}))
    attacks = "; ".join(sorted({f"{part.name} at {part.threat.label}" for part in parts if part.threat}))
    return Measure("union", images, f"Union {kinds}", details=(("attacks", attacks), ("parts", frozenset(parts))))


def _read_outcomes(score: Score, images: int) -> Outcomes:
    name = f"{score.record.place}/outcomes.csv"
    try:
        with (score.record.folder / "outcomes.csv").open(newline="", encoding="utf-8-sig") as file:
            outcomes = {(int(row["row"]), int(row["label"])): bool(int(row["robust"])) for row in csv.DictReader(file)}
    except (OSError, csv.Error, KeyError, TypeError, ValueError) as error:
        raise RstError(f"{name} is missing or damaged, so it is in no union of threats.") from error
    if len(outcomes) != images or not math.isclose(sum(outcomes.values()) / images, score.accuracy, abs_tol=1e-9):
        raise RstError(f"{name} does not agree with its report.json, so it is in no union of threats.")
    return outcomes
