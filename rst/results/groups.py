"""A *group* is the models that differ only in the seed. Only a group is averaged."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath
from typing import Any

from rst.results.estimates import Estimate
from rst.results.measures import Measure, ThreatLabel, threat_of
from rst.results.names import capitalised, method_name, network_name, trains_robustly
from rst.results.runs import Origin, Record
from rst.results.settings import Settings, completed, hashable, partition, value_of
from rst.results.students import Score, Student


@dataclass(frozen=True, eq=False)
class Group:
    students: list[Student]  # in order of seed

    def __getitem__(self, key: str) -> Any:
        return value_of(self.settings, key)

    @property
    def first(self) -> Student:
        return self.students[0]

    @property
    def origin(self) -> Origin | None:
        return self.first.origin

    @cached_property
    def training(self) -> Record | None:
        """One of its trainings, if possible one that is new enough to carry names."""
        trainings = [student.training for student in self.students if student.training]
        return max(trainings, key=lambda record: record.report.method is not None, default=None)

    @cached_property
    def settings(self) -> Settings:
        """Those that apply to its training; none if that is not among the runs."""
        return completed(self.first.settings) if self.training else {}

    @cached_property
    def name(self) -> str:
        if self.training:
            return method_name(self.training)
        if self.origin:
            method = capitalised(self.origin.method) if self.origin.method and not self.origin.pool else None
            return method or self.origin.experiment
        return self.file.name or self.first.first.name

    @property
    def file(self) -> PurePath:
        checkpoint = self.first.records[0].report.checkpoint
        return PurePath(checkpoint.path if checkpoint else "")

    @cached_property
    def network(self) -> str:
        return network_name(self.training) if self.training else ""

    @cached_property
    def threat(self) -> ThreatLabel | None:
        return threat_of(self.training) if self.training else None

    @property
    def labelled(self) -> int | None:
        return self.origin.labelled if self.origin else None

    @property
    def pool(self) -> int | None:
        return self.origin.pool if self.origin else None

    @property
    def uses_pool(self) -> bool:
        return self["pool.role"] != "unused"

    @property
    def trains_robustly(self) -> bool:
        return trains_robustly(self.settings)

    @property
    def selects(self) -> bool:
        return any(student.selects for student in self.students)

    @cached_property
    def by_seed(self) -> dict[int, Student]:
        return {student.origin.seed: student for student in self.students if student.origin}

    @cached_property
    def kept(self) -> dict[Measure, Estimate]:
        """Accuracies in % of the models that the runs kept."""
        return _averaged(student.kept for student in self.students)

    @cached_property
    def last(self) -> dict[Measure, Estimate]:
        return _averaged(student.last for student in self.students)


def _averaged(all_scores: Iterable[dict[Measure, Score]]) -> dict[Measure, Estimate]:
    samples = defaultdict(list)
    for scores in all_scores:
        for measure, score in scores.items():
            samples[measure].append(100 * score.accuracy)
    return {measure: Estimate.of(sample) for measure, sample in samples.items()}


def group_students(students: list[Student]) -> list[Group]:
    groups = []
    for part in partition(sorted(students, key=_seed), _group_key):
        # Two checkpoints of one training are not two seeds.
        distinct_seeds = len(set(map(_seed, part))) == len(part)
        groups += [Group(part)] if distinct_seeds else [Group([student]) for student in part]
    return groups


def _seed(student: Student) -> int:
    return student.origin.seed if student.origin else 0


def _group_key(student: Student) -> Hashable:
    training = hashable(student.settings) if student.training else student.origin.group if student.origin else student
    return training, student.other_test_set
