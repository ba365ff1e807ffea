"""Comparing a group with a baseline seed by seed, and a model with another image by image.

The seed chooses the labelled images, which moves accuracy more than most methods do. Two runs with the same seed share
those images, so the difference between them is far less noisy than the difference between two means.
"""

from collections.abc import Callable, Hashable
from dataclasses import replace
from pathlib import Path

import pandas as pd

from rst.config._identity import recorded
from rst.errors import RstError
from rst.results.conditions import Conditions
from rst.results.groups import Group
from rst.results.models import Model
from rst.results.outcomes import paired_test, read_outcomes
from rst.results.panels import Panel
from rst.results.settings import differing, hashable, partition, shown

# A group that has more baselines than this, of which none is closest, gets none.
_MAX_BASELINES = 10


def same_task(group: Group) -> Hashable:
    """What two groups must share for their runs of one seed to have the same labelled images, threat and test set."""
    labelled = (shown(recorded(group.settings, key)) for key in ("data.digest", "data.subsample", "selection.fraction"))
    return *labelled, group.threat, group.other_test_set


def setup_of(group: Group) -> dict[str, object]:
    """Its data, augmentation and network. In the paper only standard training normalises its input, so that is free."""
    keys = (key for key in group.settings if key.startswith(("data.", "model.")) and key != "model.normalize")
    return {key: group.settings[key] for key in keys}


def _same_setup(group: Group) -> Hashable:
    return same_task(group), hashable(setup_of(group))


def paired(
    panel: Panel, groups: list[Group], baselines: list[Group], shared: Callable[[Group], Hashable] = same_task
) -> pd.DataFrame:
    """Each score of the groups beside that of the closest `baseline` with the same seed and measure.

    `shared` gives what the two must share. The baseline's score is `theirs`; `difference` is the group's minus that.
    """
    candidates = {shared(part[0]): part for part in partition(baselines, shared)}
    swept = {key: differing(*(baseline.settings for baseline in part)) for key, part in candidates.items()}
    pairs = [
        (group, baseline)
        for group in groups
        if (key := shared(group)) in candidates
        for baseline in _closest(group, candidates[key], swept[key])
    ]
    kept = panel.scores[~panel.scores.is_last]
    theirs = kept[["group", "seed", "column", "measure", "accuracy"]]
    theirs = theirs.rename(columns={"group": "baseline", "accuracy": "theirs"})
    both = pd.DataFrame(pairs, columns=["group", "baseline"], dtype=object).merge(kept, on="group").merge(theirs)
    return both.assign(difference=both.accuracy - both.theirs)


def _closest(group: Group, baselines: list[Group], swept: list[str]) -> list[Group]:
    """The baselines that are most like a group: in a sweep over attack.steps=3,10, 3 for 3 and 10 for 10."""
    # A baseline with the group's own loss is closer than any other, whatever else differs.
    baselines = [each for each in baselines if each.loss == group.loss] or baselines
    ours = {key: recorded(group.settings, key) for key in swept}
    gaps = {each: frozenset(key for key in swept if recorded(each.settings, key) != ours[key]) for each in baselines}
    # A baseline that differs from the group in the settings A and B loses to one that differs in A alone.
    distinct = set(gaps.values())
    closest = [each for each, gap in gaps.items() if not any(other < gap for other in distinct)]
    return closest if len(closest) <= _MAX_BASELINES else []


def differing_keys(panel: Panel, group: Group, baseline: Group) -> list[str]:
    """The chosen settings that apply to both and have different values, and `pool` if only one of them has a pool."""
    ours, theirs, chosen = group.settings, baseline.settings, {*panel.recipe(group), *panel.recipe(baseline)}
    keys = [key for key in differing(ours, theirs) if key in chosen and key in ours and key in theirs]
    return keys if group.uses_pool == baseline.uses_pool else ["pool", *keys]


def is_among(group: Group, conditions: Conditions | None) -> bool:
    trainings = (model.training for model in group.models if model.training)
    return conditions is not None and any(map(conditions.hold_for, trainings))


def with_baseline(panel: Panel, baseline: Conditions, notes: list[str]) -> pd.DataFrame:
    """The panel's other trainings, `paired` with those that the user named. Adds to `notes` what is not."""
    others = [group for group in panel.groups if group.training and not is_among(group, baseline)]
    pairs = paired(panel, others, [group for group in panel.groups if is_among(group, baseline)])
    runs = f"run of {baseline.text} with"
    clauses = panel.lacking(others, pairs.group, f"{runs} the same seed, labelled images, threat and test images")
    for column, measured in panel.kept[panel.kept.group.isin(pairs.group)].groupby("column", sort=False):
        clauses += panel.lacking(measured.group, pairs.group[pairs.column == column], f"{runs} the same {column.name}")
    notes += [f"Not compared: {clause} ({panel.title})." for clause in clauses]
    return pairs


def with_standard_training(panel: Panel, baseline: Conditions | None) -> pd.DataFrame:
    """Each method `paired` with standard training. If the user named that, its network and augmentation may differ."""
    methods = [group for group in panel.groups if group.uses_pool or group.trains_robustly]
    standard = [group for group in panel.groups if not (group.uses_pool or group.trains_robustly)]
    named = [group for group in standard if is_among(group, baseline)]
    return paired(panel, methods, named or standard, same_task if named else _same_setup)


def with_twins(panel: Panel) -> pd.DataFrame:
    """Each robust method with a pool, `paired` with the same objective without one."""
    robust = [group for group in panel.groups if group.trains_robustly]
    with_pool, without = ([group for group in robust if group.uses_pool == each] for each in (True, False))
    return paired(panel, with_pool, without, lambda group: (_same_setup(group), group.loss))


def model_at(path: str, models: list[Model]) -> Model | None:
    """The model whose run's folder, evaluation's folder or checkpoint has this path."""
    place = Path(path).expanduser().resolve()
    for model in models:
        for run in model.runs:
            file = Path(run.report.checkpoint.path) if run.report.checkpoint else run.folder / "model.safetensors"
            if place in (run.folder.resolve(), file.resolve()) or (run.origin and place == file.parent):
                return model
    return None


def by_image(panels: list[Panel], baseline: Model, notes: list[str]) -> list[dict[str, object]]:
    """A `paired_test` of each other model against this one, for each attack that both had on one test set."""
    rows, scores = [], pd.concat(panel.scores.assign(panel=panel) for panel in panels)
    scores = scores[scores.has_outcomes & ~scores.is_last].drop_duplicates(["model", "measure"])
    # Two draws of different sizes are compared on the images that they share.
    attacks = [replace(each, images=0) if each.kind == "attacked" else None for each in scores.measure]
    scores = scores.assign(attack=attacks, test_set=[run.report.test_digest or "" for run in scores.run]).dropna()
    theirs = scores.loc[scores.model == baseline, ["attack", "test_set", "run"]].rename(columns={"run": "theirs"})
    both = scores[scores.model != baseline].merge(theirs).drop_duplicates(["model", "attack"])
    for each, is_first in zip(both.itertuples(), ~both.duplicated("model"), strict=True):
        name = each.panel.full_names[each.group] + (f", seed {each.seed}" if each.group.models[1:] else "")
        measures = {"correct": "Standard", "robust": f"{each.measure.name}, {each.measure.threat.label}"}
        for column in measures if is_first else ["robust"]:
            try:
                test = paired_test(read_outcomes(each.run, column), read_outcomes(each.theirs, column))
            except RstError as error:
                notes.append(f"Unreadable: {error}")
                continue
            rows += [{"model": name, "folder": each.run.place, "measure": measures[column], **test}] if test else []
    for panel in panels:
        others = [group for group in panel.groups if group.models != [baseline]]
        clauses = panel.lacking(others, both.group, "result under an attack and on a test set of the baseline's")
        notes += [f"Not compared: {clause} ({panel.title})." for clause in clauses]
    return rows
