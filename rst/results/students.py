"""Joining each model's evaluations, whether `rst.train` or `rst.evaluate` made them."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from rst.results.measures import Measure, robust_measure, standard_measure
from rst.results.runs import Accuracies, Origin, Record, standard_of
from rst.results.settings import Settings, affects, hashable, partition, shown

# Another device or batch size rounds differently, which can change the prediction for an image on the boundary.
_SAME_ACCURACY = 0.001


class Score(NamedTuple):
    accuracy: float
    record: Record


@dataclass(eq=False)
class Student:
    """One model, with what was measured of it on one test set."""

    training: Record | None
    """None if the training is not among the runs."""
    records: list[Record] = field(default_factory=list)
    other_test_set: str = ""
    """The digest of the test set, unless that is the training's own."""
    kept: dict[Measure, Score] = field(default_factory=dict)
    last: dict[Measure, Score] = field(default_factory=dict)
    """Of the last epoch, if the run kept its best one."""

    @property
    def first(self) -> Record:
        return self.training or self.records[0]

    @property
    def origin(self) -> Origin | None:
        return self.first.origin

    @property
    def selects(self) -> bool:
        return bool(self.last or (self.training and self.training.report.selection))

    @cached_property
    def settings(self) -> Settings:
        return training_settings(self.training) if self.training else {}


def training_settings(record: Record) -> Settings:
    """What decides the model, less the seed. A user's code counts, as `code.KEY`."""
    settings = {key: value for key, value in record.settings.items() if not _is_of_evaluation(key)}
    return settings | {
        f"code.{key}": digest for key, digest in record.report.code.items() if not _is_of_evaluation(key)
    }


def _is_of_evaluation(key: str) -> bool:
    return key.startswith("evaluation.") or affects(key) == "evaluation"


def join(records: list[Record]) -> tuple[list[Student], list[str]]:
    """The models, and notes on the evaluations that could not be joined to theirs."""
    trainings = [record for record in records if record.is_training]
    students = [Student(part[0], part) for part in partition(trainings, _student_key)]
    notes = [note for student in students for note in _trained_twice(student)]
    evaluations = [record for record in records if not record.is_training]
    trained = _trained_models(students, evaluations)
    own = _on_own_test_set(trained)
    apart = []
    for record in evaluations:
        if record in own:
            trained[record].records.append(record)
            continue
        apart.append(record)
        if record in trained and _looks_alike(record, trained[record].first):
            notes.append(
                f"Kept apart: {record.place} is of other test images or weights than {trained[record].first.place}, "
                "so it has a table of its own."
            )
    for part in _saved_models(apart, trained):
        students.append(Student(trained[part[0]].training if part[0] in trained else None, part, _test_set(part[0])))
    for student in students:
        notes += _score(student)
    return students, notes


def _student_key(record: Record) -> Hashable:
    # Worked out from the settings, and not read from the report's `student`, which older reports lack.
    return hashable(training_settings(record)), record.origin and record.origin.seed


def _trained_twice(student: Student) -> list[str]:
    return [
        f"Trained twice: {record.place} has the training settings of {student.first.place} but another standard "
        "accuracy, so their row shows two models."
        for record in student.records[1:]
        if _contradicts(record, student.first)
    ]


def _trained_models(students: list[Student], evaluations: list[Record]) -> dict[Record, Student]:
    """The model of each evaluation whose training is among the runs."""
    by_digest: dict[str | None, list[Student]] = {}
    for student in students:
        origins = [record.origin for record in student.records if record.origin]
        for digest in {digest for origin in origins for digest in (origin.identity, origin.student) if digest}:
            by_digest.setdefault(digest, []).append(student)
    found = {}
    for record in evaluations:
        origin = record.origin
        candidates = (by_digest.get(origin.identity) or by_digest.get(origin.student, [])) if origin else []
        # Several have one digest where the user's code was edited between two trainings.
        if len(candidates) > 1:
            candidates = [each for each in candidates if not _contradicts(record, each.first)]
        if len(candidates) == 1 and (not _is_of_last(record) or candidates[0].selects):
            found[record] = candidates[0]
    return found


def _on_own_test_set(trained: dict[Record, Student]) -> set[Record]:
    """The evaluations whose figures belong in the row of their training.

    Reports of version 0.1 have no digest of the test set to compare. Then the data's name and size and the model's
    standard accuracy must agree, and if several test sets pass for one training set, only the most used one counts.
    """
    corrupted = {record for record in trained if record.report.measure == "corruptions"}
    fitting = [record for record in trained if record not in corrupted and _fits(record, trained[record].first)]
    own = set()
    for part in partition(fitting, lambda record: shown(trained[record].settings.get("data.digest"))):
        [(usual, _)] = Counter(map(_test_set, part)).most_common(1)
        own |= {record for record in part if _test_set(record) == usual}
    return own | corrupted


def _fits(record: Record, training: Record) -> bool:
    digests = {record.report.test_digest, training.report.test_digest}
    same_images = _looks_alike(record, training) if None in digests else len(digests) == 1
    return same_images and not _contradicts(record, training)


def _looks_alike(record: Record, training: Record) -> bool:
    sizes = {record.report.examples_all, training.report.examples_all} - {None}
    return record.settings.get("data.name") == training.settings.get("data.name") and len(sizes) < 2


def _contradicts(record: Record, training: Record) -> bool:
    """Whether the two measured the standard accuracy in the same way, and found another."""
    selection = training.report.selection
    theirs = (selection.last if selection else None) if _is_of_last(record) else training.report
    measure, here, there = standard_measure(record), standard_of(record.report), standard_of(theirs) if theirs else None
    if here is None or there is None or measure != standard_measure(training):
        return False
    return abs(here - there) > max(_SAME_ACCURACY, 1.5 / measure.images)


def _is_of_last(record: Record) -> bool:
    return record.origin is not None and record.origin.weights == "last"


def _test_set(record: Record) -> str:
    return shown(record.settings.get("data.digest") or "unknown")


def _saved_models(records: list[Record], trained: dict[Record, Student]) -> list[list[Record]]:
    """The evaluations of each model on each test set. A training's best and last epoch count as one model."""

    def setting(record: Record) -> Hashable:
        network = {key: value for key, value in record.settings.items() if key.startswith("model.")}
        return trained.get(record), record.origin and record.origin.identity, hashable(network), _test_set(record)

    def weights(record: Record) -> str:
        return record.report.checkpoint.digest if record.report.checkpoint else record.place

    models = []
    for part in partition(records, setting):
        files = partition(part, weights)
        is_best_and_last = sorted(_is_of_last(file[0]) for file in files) == [False, True]
        models += [part] if is_best_and_last else files
    return models


def _score(student: Student) -> list[str]:
    """Fill in the student's figures. Of two that were measured alike, the training's own or the first counts."""
    notes = []
    found: list[tuple[dict[Measure, Score], Record, Accuracies]] = []
    for record in student.records:
        found.append((student.last if _is_of_last(record) else student.kept, record, record.report))
        if record.report.selection and record.report.selection.last:
            found.append((student.last, record, record.report.selection.last))
    for scores, record, accuracies in found:
        first = scores.setdefault(robust_measure(record), Score(accuracies.robust_accuracy, record))
        if first.accuracy != accuracies.robust_accuracy:
            notes.append(
                f"Counted once: {record.place} repeats the evaluation of {first.record.place} with "
                f"{accuracies.robust_accuracy:.2%} in place of {first.accuracy:.2%}, and is left out."
            )
    for scores in (student.kept, student.last):
        measured = ((standard_of(accuracies), record) for into, record, accuracies in found if into is scores)
        clean = [Score(accuracy, record) for accuracy, record in measured if accuracy is not None]
        # A smoothed classifier is another classifier than its network, so each keeps its own standard accuracy.
        for alike in partition(clean, lambda score: _classifier(score.record)):
            widest = max(alike, key=lambda score: standard_measure(score.record).images)
            scores[standard_measure(widest.record)] = widest
    return notes


def _classifier(record: Record) -> Hashable:
    measure = standard_measure(record)
    return measure.suite and measure.details
