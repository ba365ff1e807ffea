"""What each stage of a run is to do. A stage's spec is its argument, and decides the key under which it is stored."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from rst import config
from rst.attacks import Threat
from rst.data.batches import steps_per_epoch
from rst.evaluation import Suite

LabelSource = Literal["shipped", "teacher", "none"]


@dataclass(frozen=True)
class Training:
    """One network's training, the teacher's or the student's. Nothing in it is `auto`, or left to be computed."""

    role: Literal["teacher", "student"]
    """With the seed, it decides the random numbers. Standard training has the teacher's, so the two are one work."""
    seed: int
    model: config.Model
    objective: config.Objective
    schedule: config.Schedule
    augmentation: dict[str, Any]
    """`crop_padding`, `flip`, `balance` and `augment`, as `ImageDataModule` takes them."""
    trainer: config.Trainer
    compile: bool
    uses_pool: bool
    recalibrate: bool = False
    """Whether BatchNorm's statistics are estimated again at the end, on the labelled images as they are."""
    # The rest is off for a teacher.
    soft_labels: bool = False
    threat: config.Threat = field(default_factory=config.Threat)
    attack: config.Attack = field(default_factory=config.Attack)
    averaging: config.Averaging = field(default_factory=config.Averaging)
    awp: config.WeightPerturbation = field(default_factory=config.WeightPerturbation)
    selection: config.Selection = field(default_factory=config.Selection)
    guard: config.Guard = field(default_factory=lambda: config.Guard(enabled=False))

    def steps(self, labelled: int) -> int:
        """How many there are, with this many labelled images."""
        return self.schedule.epochs * steps_per_epoch(self.schedule, labelled)


@dataclass(frozen=True)
class Backbone:
    """A frozen, pretrained network."""

    backbone: str
    resolution: int


@dataclass(frozen=True)
class BackboneTeacher(Backbone):
    """A linear head that is fitted to it."""

    flip: bool
    uses_pool: bool
    """Whether the head also learns from the pool, over which the labels are spread first."""


@dataclass(frozen=True)
class CheckpointTeacher:
    """A model that has been trained already."""

    path: Path


@dataclass(frozen=True)
class FunctionTeacher:
    """The network that a user's function returns."""

    target: str
    arguments: dict[str, Any]
    seed: int


TeacherSpec = Training | BackboneTeacher | CheckpointTeacher | FunctionTeacher


@dataclass(frozen=True)
class Labelling:
    """How the pool gets its labels, and which of its images the student sees."""

    pool: config.Pool
    source: LabelSource
    probabilities: bool
    """Whether the student needs the teacher's probabilities as well as its classes."""
    mirror: bool
    seed: int
    by_features: bool
    """Whether the teacher's head labels the cached features, in place of the whole teacher the images."""
    ignores: Backbone | None
    """The backbone that finds the images which are like those of `data.ignore_class`."""


@dataclass(frozen=True)
class Scoring:
    """The final evaluation."""

    threat: Threat
    suite: Suite
    teacher_examples: int | None
    data_name: str
    allow_leak: bool


@dataclass(frozen=True)
class Plan:
    """A run, with every value decided."""

    teacher: TeacherSpec | None
    labels: Labelling
    student: Training
    evaluation: Scoring
    config: config.TrainConfig
    """The same values under the user's keys, for the record. No stage reads it."""
