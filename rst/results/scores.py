"""The frame of all accuracies, from which every table and figure is computed, and its means over seeds.

| column | holds |
| --- | --- |
| `group`, `model`, `seed` | whose accuracy it is |
| `is_last` | whether it is of the last epoch of a run that kept another |
| `measure` | how it was measured |
| `accuracy` | in % |
| `run` | the folder that reported it |
| `version` | that of its evaluation |
| `has_outcomes` | whether the run's outcomes.csv has its images |
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import pandas as pd
from scipy.stats import t

from rst.config._identity import recorded
from rst.results.groups import Group
from rst.results.measures import Measure, pgd_measure, robust_measure, standard_measure
from rst.results.models import Model
from rst.results.outcomes import unions
from rst.results.runs import Accuracies, RunRecord

CONFIDENCE = 0.95


class _Score(NamedTuple):
    group: Group
    model: Model
    seed: int
    is_last: bool
    measure: Measure
    accuracy: float
    run: RunRecord
    version: int
    has_outcomes: bool


def scores_of(groups: list[Group], notes: list[str]) -> pd.DataFrame:
    """Each accuracy of each model once. Adds to `notes` what is left out."""
    scores = pd.DataFrame(score for group in groups for model in group.models for score in _scores(group, model))
    is_standard = scores.measure.map(lambda measure: measure.kind == "standard")
    robust = _first_of_each(_newest(scores[~is_standard], notes), notes)
    return pd.concat([_widest(scores[is_standard]), robust, *_unions(robust, notes)], ignore_index=True)


def _scores(group: Group, model: Model) -> Iterator[_Score]:
    for run in model.runs:
        report, version = run.report, recorded(run.settings, "version.evaluation")
        standard, robust = standard_measure(run), robust_measure(run)
        found: list[tuple[bool, Accuracies]] = [(run.is_of_last_epoch, report)]
        if model.is_teacher:
            only_standard = Accuracies(standard_accuracy=report.teacher_accuracy, robust_accuracy=None)
            found = [(False, report.teacher or only_standard)]
        elif report.selection and report.selection.last:
            found.append((True, report.selection.last))
        for is_last, each in found:
            attack = replace(robust, images=each.attacked_examples or robust.images)
            measured = [(standard, each.standard, True), (attack, each.robust_accuracy, True)]
            for measure, accuracy, is_listed in [*measured, (pgd_measure(attack), each.pgd_robust_accuracy, False)]:
                if accuracy is not None:
                    has_outcomes = is_listed and each is report
                    yield _Score(group, model, model.seed, is_last, measure, 100 * accuracy, run, version, has_outcomes)


def _widest(standard: pd.DataFrame) -> pd.DataFrame:
    """Of a classifier's standard accuracies, the newest of those that are on the most images."""
    standard = standard.assign(
        images=[measure.images for measure in standard.measure],
        # A smoothed classifier is another classifier than its network, so each keeps its own.
        classifier=[measure.suite and str(measure.details) for measure in standard.measure],
    )
    ranked = standard.sort_values(["images", "version"], ascending=False, kind="stable")
    return ranked.drop_duplicates(["model", "is_last", "classifier"]).sort_index()[list(_Score._fields)]


def _newest(robust: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """Leave out an evaluation that a later version repeated, or that would be averaged with a later version's."""
    attack = robust.measure.map(lambda measure: Measure(measure.kind, 0, "", measure.suite, measure.threat))
    of_model = robust.groupby(["model", "is_last", attack], sort=False).version.transform("max")
    of_group = robust.groupby(["group", "is_last", "measure"], sort=False).version.transform("max")
    is_newest = (robust.version == of_model) & (robust.version == of_group)
    notes += [
        f"Superseded: {each.measure.name} in {each.run.place} is from an older version of the evaluation than "
        "another result of its row, and is left out."
        for each in robust[~is_newest].itertuples()
        if not each.model.is_teacher
    ]
    return robust[is_newest]


def _first_of_each(robust: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """Of the results that were measured alike, the training's own or else the first counts."""
    same = ["model", "is_last", "measure"]
    first = robust.drop_duplicates(same)
    notes += [
        f"Counted once: {each.run.place} repeats the evaluation of {each.run_first.place} with "
        f"{each.accuracy:.2f}% in place of {each.accuracy_first:.2f}%, and is left out."
        for each in robust.merge(first, on=same, suffixes=("", "_first")).itertuples()
        if each.accuracy != each.accuracy_first and not each.model.is_teacher
    ]
    return first


def _unions(robust: pd.DataFrame, notes: list[str]) -> Iterator[pd.DataFrame]:
    is_attack = robust.measure.map(lambda measure: measure.kind == "attacked")
    attacks = robust[is_attack & robust.has_outcomes & ~robust.is_last]
    for _, of_model in attacks[attacks.duplicated("model", keep=False)].groupby("model", sort=False):
        for measure, accuracy in unions(dict(zip(of_model.measure, of_model.run, strict=True)), notes).items():
            yield of_model.head(1).assign(measure=measure, accuracy=100 * accuracy, has_outcomes=False)


def averaged(frame: pd.DataFrame, by: list[str], value: str = "accuracy") -> pd.DataFrame:
    """A row for each combination of `by`, with the statistics of `value` over its seeds.

    These are `mean`, the sample standard deviation `spread`, the number of `seeds`, and Student's t interval for the
    mean, from `low` to `high`. One seed has neither a spread nor an interval.
    """
    means = frame.groupby(by, sort=False)[value].agg(mean="mean", spread="std", seeds="count").reset_index()
    half_width = t.ppf((1 + CONFIDENCE) / 2, means.seeds - 1) * means.spread / means.seeds**0.5
    return means.assign(low=means["mean"] - half_width, high=means["mean"] + half_width)
