"""Before anything trains: which images a run's models will have learnt from, and what must not be scored on them."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rst.config import TrainConfig
from rst.data import ImageSet
from rst.data.learnt import LearntImages
from rst.errors import RstError
from rst.evaluation.leaks import scored_rows
from rst.models.loading import Checkpoint
from rst.pipeline.inputs import Inputs, data_digest, has_published_splits
from rst.pipeline.plan import BackboneTeacher, Plan, Training
from rst.pipeline.store.run_folder import read_settings

# Published splits share a few images, as CIFAR-100's do. More than this fraction means that the files are not those.
_SHARED_AS_PUBLISHED = 0.01


class Exposure(NamedTuple):
    """What the run's models will have seen."""

    teacher: LearntImages
    """For a teacher that the run trains or fits."""
    student: LearntImages
    """With all that its teacher and its first weights have learnt from."""
    leaks: list[str]
    """What only `allow_leak=true` lets through, for the report."""


def prevent_leaks(plan: Plan, inputs: Inputs, given: Mapping[str, Checkpoint], cache: Path) -> tuple[Inputs, Exposure]:
    """The inputs without the validation images that were learnt. Raises if the run would leak in another way."""
    config = plan.config
    teacher, student = _learnt(plan, inputs, given, cache)
    leaks = [leak for key, model in given.items() if (leak := _checkpoints_leak(key, model, config, inputs, cache))]
    if inputs.label_source == "shipped" and config.data.subsample > 1:
        leaks.append("The pool's shipped labels may carry knowledge of labels that data.subsample hides")
    if inputs.validation is not None and (seen := student.contains(inputs.validation, cache)).any():
        text = f"{seen.sum():,} of the {len(seen):,} validation images are among those that the model learns from"
        if config.allow_leak or seen.mean() > 0.5:
            leaks.append(text)
        else:
            inputs.log.infos.append(f"{text}, and are left out.")
            inputs = replace(inputs, validation=inputs.validation.subset(np.flatnonzero(~seen)))
    if leaks and not config.allow_leak:
        raise RstError(f"{leaks[0]}. That would inflate the result. To go on all the same, add allow_leak=true.")
    test = inputs.dataset.test
    if unscored := len(test) - len(scored_rows(test, student, allow_leak=config.allow_leak).rows):
        inputs = replace(inputs, left_out=inputs.left_out | {"evaluation.left_out": unscored})
    return inputs, Exposure(teacher, student, [f"{leak}." for leak in leaks])


def _learnt(plan: Plan, inputs: Inputs, given: Mapping[str, Checkpoint], cache: Path) -> tuple[LearntImages, ...]:
    """By the teacher, and by the student."""
    test, nothing = inputs.dataset.test, LearntImages()
    labelled = LearntImages.of(inputs.labelled, cache_dir=cache)
    pool = nothing if inputs.pool is None else LearntImages.of(None, inputs.pool, cache_dir=cache)
    if plan.labels.pool.drop_test_duplicates:
        pool = pool.forgetting(test, *filter(None, [inputs.validation]), cache_dir=cache)
    if has_published_splits(plan.config.data):
        labelled = _without_the_few_shared(labelled, test, cache)
        pool = pool if plan.labels.pool.name == "files" else _without_the_few_shared(pool, test, cache)
    brought = {key: model.learnt or nothing for key, model in given.items()}
    teacher = labelled
    if isinstance(plan.teacher, Training | BackboneTeacher) and plan.teacher.uses_pool:
        teacher |= pool
    if isinstance(plan.teacher, Training):
        teacher |= brought["model.checkpoint"] if plan.teacher.model.checkpoint else nothing
    student = labelled | pool
    for each in brought.values():
        student |= each
    return teacher, student


def _without_the_few_shared(learnt: LearntImages, test: ImageSet, cache: Path) -> LearntImages:
    """A published test set is scored whole, so that figures compare."""
    is_as_published = learnt.contains(test, cache).mean() <= _SHARED_AS_PUBLISHED
    return learnt.forgetting(test, cache_dir=cache) if is_as_published else learnt


def _checkpoints_leak(key: str, model: Checkpoint, config: TrainConfig, inputs: Inputs, cache: Path) -> str | None:
    if model.learnt is not None:
        # A copy of a labelled image hides nothing.
        hidden = LearntImages.of(inputs.labelled, cache_dir=cache).without(inputs.hidden, cache)
        count = len(hidden) and model.learnt.had_label(hidden, cache).sum()
        return f"{key} was trained on {count:,} labels that data.subsample hides from this run" if count else None
    if (run := read_settings(model.file.parent)) and run.get("kind") == "train":
        return _leak_by_settings(key, run, config, inputs)
    if len(inputs.hidden) and model.description["num_classes"] == inputs.labelled.num_classes:
        return (
            f"{key} does not say what it learnt from, which may be the labels that data.subsample hides from this run"
        )
    return None


def _leak_by_settings(key: str, run: Mapping[str, Any], config: TrainConfig, inputs: Inputs) -> str | None:
    """For a file that does not list its images, as a last.ckpt or an older release's model, its run's settings tell."""
    theirs, data = run["settings"], config.data
    is_same_data = theirs["data.digest"] == data_digest(inputs.dataset)
    if not is_same_data and not theirs["data.name"] == data.name != "custom":
        if data.path and run["config"]["data"]["path"] == str(data.path.absolute()):
            return f"{key} was trained on another split of {data.path}, and may have learnt today's test images"
        return None
    # With one seed, a larger factor keeps a subset of the labels.
    is_same_draw = is_same_data and theirs["seed"] == config.seed
    if data.subsample > 1 and not (is_same_draw and theirs["data.subsample"] >= data.subsample):
        return f"{key} was trained on labels that data.subsample hides from this run"
    is_same_validation = is_same_draw and theirs["data.subsample"] == data.subsample
    if config.selection.fraction > (theirs["selection.fraction"] if is_same_validation else 0):
        return f"{key} was trained on this run's validation images"
    return None
