"""A *group* is the models that differ only in the seed. Only a group is averaged."""

from collections.abc import Hashable
from functools import cached_property
from pathlib import PurePath
from statistics import fmean
from typing import Any

from rst._runtime.validation import trains_robustly
from rst.config._identity import recorded
from rst.results.measures import threat_of
from rst.results.models import Model
from rst.results.names import ABSENT, attack_name, capitalised, in_words, method_name, network_name
from rst.results.runs import RunRecord
from rst.results.settings import completed, hashable, partition


class Group:
    """One row of a table.

    Attributes:
        settings: Those that apply to its training; empty if that is not among the runs.
        automatic: The keys whose values rst chose.
        name: Its method's name with the details that hold for this group, as in `PGD-AT, half clean`.
        method: The name that it shares with the groups that vary the same method's settings.
        labelled: The number of labelled images, if its training is known.
        pool: The number of pool images: the mean over seeds, since a teacher may keep more or fewer.
    """

    def __init__(self, models: list[Model], names: dict[RunRecord, str]) -> None:
        """`names` are those that the user gave."""
        model, first = models[0], models[0].first
        self.models, self.runs = models, [run for model in models for run in model.runs]
        self.is_teacher, self.other_test_set, self.origin = model.is_teacher, model.other_test_set, first.origin
        trainings = [model.training for model in models if model.training]
        # If possible, one that is new enough to carry names.
        self.training = max(trainings, key=lambda run: run.report.method is not None, default=None)
        settings = completed(model.settings) if trainings and not self.is_teacher else dict(model.settings)
        self.settings = settings | _evaluation_version(model)
        self.automatic = {key for run in trainings for key in run.report.automatic}
        self.threat = threat_of(first) if trainings else None
        student = None if self.is_teacher else self.training
        self.network: str = network_name(student) if student else str(self.settings.pop("teacher.network", ""))
        origins = [model.first.origin for model in models if model.first.origin]
        self.labelled = max((origin.labelled for origin in origins), default=None)
        self.pool = round(fmean(origin.pool for origin in origins)) if origins and not self.is_teacher else None
        self.file = PurePath(first.report.checkpoint.path if first.report.checkpoint else "")
        self.given_name = None if self.is_teacher else names.get(first)
        self.name = self.method = self.given_name or self._default_name()
        self.validation = [] if self.is_teacher else [score for run in trainings if (score := run.validation)]
        self.selects = not self.is_teacher and any(run.report.selection or run.is_of_last_epoch for run in self.runs)
        self.leaks = list(dict.fromkeys(leak for run in (*trainings, *self.runs) for leak in run.report.leaks))

    def _default_name(self) -> str:
        if self.training:
            return "Teacher" if self.is_teacher else method_name(self.training)
        if self.origin:
            return capitalised(self.origin.method) if self.origin.method and not self.origin.pool else self.experiment
        return self.file.name or self.runs[0].folder.name

    @property
    def experiment(self) -> str:
        return self.origin.experiment if self.origin and not self.is_teacher else ""

    @property
    def mark(self) -> str:
        """Follows its name wherever that stands for an accuracy."""
        return " (leak)" if self.leaks else ""

    @property
    def block(self) -> tuple[Any, ...]:
        """The rows of a table compete with each other only if they have the same threat and number of labels."""
        return self.threat or (), -recorded(self.settings, "data.subsample")

    @property
    def seeds(self) -> set[int]:
        return {model.seed for model in self.models}

    @property
    def uses_pool(self) -> bool:
        return bool(recorded(self.settings, "pool.role") != "unused")

    @property
    def trains_robustly(self) -> bool:
        return trains_robustly(self.settings)

    @property
    def loss(self) -> Hashable:
        return recorded(self.settings, "objective.name"), recorded(self.settings, "objective._target_")

    @cached_property
    def values(self) -> dict[str, Any]:
        """Its settings, and under their own names the things that readers think of as one setting."""
        whole: dict[str, Any] = {"threat": self.threat and self.threat.label, "model": self.network, "pool": self.pool}
        whole |= {"experiment": self.experiment, "budget": self.origin and self.origin.budget}
        return self.settings | {key: value for key, value in whole.items() if value}

    def cell(self, key: str) -> str:
        """One of its `values` in words."""
        if key == "data.subsample" and self.labelled:
            return f"{self.labelled:,}"
        if key == "pool" and self.pool:
            return f"{self.pool:,}"
        if key == "threat.epsilon" and self.threat:
            return self.threat.radius
        if key == "attack.name" and key in self.settings:
            return attack_name(self.settings).rstrip("-0123456789 ").replace("worst of", "worst of k")
        return in_words(self.values[key]) if key in self.values else ABSENT


def group_models(models: list[Model], names: dict[RunRecord, str]) -> list[Group]:
    groups = []
    for part in partition(sorted(models, key=lambda model: model.seed), _group_key):
        # Two checkpoints of one training are not two seeds.
        distinct_seeds = len({model.seed for model in part}) == len(part)
        groups += [Group(part, names)] if distinct_seeds else [Group([model], names) for model in part]
    return groups


def _group_key(model: Model) -> Hashable:
    # The stored `group` is not enough for a training, since two releases can give one to unlike runs.
    if model.training:
        return hashable({**model.settings, **_evaluation_version(model)}), model.other_test_set
    return model.first.origin.group if model.first.origin else model, model.other_test_set


def _evaluation_version(model: Model) -> dict[str, int]:
    """That of the newest evaluation with which a training of the model ended, as a setting."""
    versions = [recorded(run.settings, "version.evaluation") for run in model.runs if run.is_training]
    return {"version.evaluation": max(versions)} if versions else {}
