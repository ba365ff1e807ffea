"""Which runs are averaged, and which stand side by side.

A *group* is the runs that differ only in the seed. A *panel* is the groups that may be compared: they share data,
network, kind of threat, evaluation and budget. Within it a group has a method, a size of threat and a subsample.
"""

import statistics
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from rst.results.runs import Origin, Record
from rst.results.settings import Settings, hashable, model_text, partition, shown, threat_text, told_apart, value_of

_THREAT_SIZE = ("threat.epsilon", "threat.max_angle", "threat.max_shift")


@dataclass(frozen=True)
class Estimate:
    mean: float
    spread: float | None  # the sample standard deviation; one seed has none
    seeds: int

    @classmethod
    def of(cls, values: Iterable[float]) -> "Estimate":
        sample = list(values)
        return cls(statistics.fmean(sample), statistics.stdev(sample) if len(sample) > 1 else None, len(sample))

    def __str__(self) -> str:
        mean = f"{round(self.mean, 2) + 0.0:.2f}"  # adding zero turns -0.00 into 0.00
        return mean if self.spread is None else f"{mean} ± {self.spread:.2f}"


@dataclass(frozen=True, eq=False)
class Group:
    origin: Origin
    settings: Settings
    runs: dict[int, Record]  # by seed

    def __getitem__(self, key: str) -> Any:
        return value_of(self.settings, key)

    @property
    def first(self) -> Record:
        return next(iter(self.runs.values()))

    @property
    def standard(self) -> Estimate:
        return Estimate.of(100 * run.standard for run in self.runs.values())

    @property
    def robust(self) -> Estimate:
        return Estimate.of(100 * run.robust for run in self.runs.values())

    @property
    def threat(self) -> str:
        return threat_text(self.settings)

    @property
    def uses_pool(self) -> bool:
        return self["pool.role"] != "unused"

    @property
    def trains_robustly(self) -> bool:
        return self["objective.name"] != "standard" or self["objective._target_"] is not None

    @property
    def conditions(self) -> Settings:
        """What the groups of a panel share."""
        shared = {key: value for key, value in self.settings.items() if _is_condition(key)}
        return shared | {"budget": self.origin.budget, "test_images": self.first.standard_examples}

    @property
    def recipe(self) -> Settings:
        """What makes the method, whatever the experiment is called."""
        axes = ("data.subsample", *_THREAT_SIZE)
        return {key: value for key, value in self.settings.items() if not _is_condition(key) and key not in axes}


def _is_condition(key: str) -> bool:
    # Standard training normalises its input and the robust methods do not, as in the paper.
    varies = key in ("data.subsample", "model.normalize", *_THREAT_SIZE)
    return key.startswith(("data.", "model.", "threat.", "evaluation.")) and not varies


@dataclass(frozen=True)
class Panel:
    title: str
    methods: dict[str, list[Group]]  # by label; the groups in order of threat, then of labels

    @property
    def groups(self) -> list[Group]:
        return [group for groups in self.methods.values() for group in groups]

    @property
    def threats(self) -> list[str]:
        return list(dict.fromkeys(group.threat for group in sorted(self.groups, key=_position)))

    def label(self, group: Group) -> str:
        return next(label for label, groups in self.methods.items() if group in groups)


def arrange(runs: list[Record]) -> list[Panel]:
    """The training runs, in groups and panels."""
    trained = [(run.origin, run) for run in runs if run.origin and run.report.kind == "train"]
    trained.sort(key=lambda pair: pair[0].seed)
    groups = [
        Group(part[0][0], part[0][1].settings, {origin.seed: run for origin, run in part})
        for part in partition(trained, lambda pair: pair[0].group)
    ]
    groups.sort(key=lambda group: (group.uses_pool, group.trains_robustly, group.origin.experiment, _position(group)))
    parts = partition(groups, lambda group: hashable(group.conditions))
    titles = told_apart([(_title(part[0]), part[0].conditions) for part in parts])
    panels = [Panel(title, _methods(part)) for title, part in zip(titles, parts, strict=True)]
    return sorted(panels, key=lambda panel: panel.title)


def _position(group: Group) -> tuple[float, ...]:
    return (*(group[key] or 0 for key in _THREAT_SIZE), -group["data.subsample"])


def _title(group: Group) -> str:
    threat = {"linf": "ℓ∞", "l2": "ℓ2"}.get(group["threat.name"], group["threat.name"])
    return f"{group['data.name']}, {model_text(group.settings)}, {threat}, budget {group.origin.budget}"


def _methods(groups: list[Group]) -> dict[str, list[Group]]:
    parts = partition(groups, lambda group: hashable(group.recipe))
    labels = told_apart([(part[0].origin.experiment, part[0].recipe) for part in parts])
    return {label: sorted(part, key=_position) for label, part in zip(labels, parts, strict=True)}


def gaps(panel: Panel) -> list[str]:
    """What each method lacks of the threats, subsamples and seeds that the others in its panel have."""
    notes = []
    for threat in panel.threats:
        peers = [group for group in panel.groups if group.threat == threat]
        seeds = {seed for group in peers for seed in group.runs}
        factors = sorted({group["data.subsample"] for group in peers})
        for label, groups in panel.methods.items():
            have = {group["data.subsample"]: set(group.runs) for group in groups if group.threat == threat}
            if groups[0].uses_pool and groups[0]["pool.name"] == "heldout":
                have.setdefault(1, seeds)  # with all labels in use there is no such pool
            lacking = [(factor, tuple(sorted(seeds - have.get(factor, set())))) for factor in factors]
            holes = [
                f"seed={listed(part[0][1])} at data.subsample={listed(factor for factor, _ in part)}"
                for part in partition(lacking, lambda pair: pair[1])
                if part[0][1]
            ]
            if holes:
                notes.append(f"Missing: {label} lacks {' and '.join(holes)} ({panel.title}; {threat}).")
    return notes


def listed(values: Iterable[float]) -> str:
    return ",".join(map(shown, values))
