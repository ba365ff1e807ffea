"""All the data of one run, found and checked before anything trains."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from rst._runtime.storage import digest_of
from rst.config import Data, TrainConfig
from rst.data import Dataset, ImageSet, subsample
from rst.data.augment import checked_augmentations
from rst.data.labelled import read_dataset
from rst.data.pools import read_pool
from rst.data.read_log import ReadLog
from rst.data.splits import hold_out
from rst.pipeline.plan import LabelSource
from rst.pipeline.pool_settings import check_pool_settings, label_source, no_images_left_out, why_labels_do_not_fit


@dataclass(frozen=True)
class Inputs:
    dataset: Dataset
    """As it was read. The next three are the parts of its training split."""
    labelled: ImageSet
    validation: ImageSet | None
    hidden: ImageSet
    """The training images whose labels `data.subsample` hides."""
    log: ReadLog
    pool: ImageSet | None = None
    """The pool's images, without labels."""
    label_source: LabelSource = "none"
    """Where the student's pool labels come from."""
    pool_labels: np.ndarray | None = None
    """The labels in the pool's files, or the held-out ones. They only score the teacher, unless they are `shipped`."""
    pool_digest: str | None = None
    """For a pool from files: a digest of its images, of its labels if they are used, and of what tells its junk."""
    left_out: dict[str, Any] = field(default_factory=dict)
    """Settings for the run's identity, which tell what was left out so that nothing leaks."""


def data_digest(dataset: Dataset) -> str:
    """What a run stores as `data.digest`."""
    return digest_of([dataset.train.digest, dataset.test.digest])


def has_published_splits(data: Data) -> bool:
    """Everyone trains on such splits as they are, near copies and all, so that figures compare."""
    return data.name != "custom" and not (data.train or data.test or data.test_fraction)


def gather_inputs(config: TrainConfig, cache: Path) -> Inputs:
    """Read the data set and the pool, and draw the labelled and the validation images."""
    check_pool_settings(config)
    data, log = config.data, ReadLog()
    log.set_aside(filter(None, [config.runs_root, config.run_dir]))
    # One error then names the broken images of the data set and of the pool together.
    with log.collecting_unreadable(data.skip_unreadable):
        dataset = read_dataset(data, cache, log)
        checked_augmentations(data.augment, dataset.train)
        checked_augmentations(config.teacher.augment or (), dataset.train, "teacher.augment")
        labelled, hidden = subsample(dataset.train, data.subsample, config.seed)
        validation = None
        if config.selection.fraction:
            labelled, validation = hold_out(labelled, config.selection.fraction, config.seed)
        pool = _read_pool(config, hidden, cache, log)
    log.close()
    parts = dataset, labelled, validation, hidden, log
    if pool is None:
        return Inputs(*parts)
    mismatch = why_labels_do_not_fit(config, pool, labelled)
    source = label_source(config, mismatch)
    digest = None if config.pool.name == "heldout" else pool.digest if source == "shipped" else pool.images_digest
    if digest and dataset.ignored is not None:
        digest = digest_of([digest, dataset.ignored.images_digest, config.teacher.backbone_keys()])
    return Inputs(*parts, pool.without_labels(), source, None if mismatch else pool.labels, digest)


def _read_pool(config: TrainConfig, hidden: ImageSet, cache: Path, log: ReadLog) -> ImageSet | None:
    if config.pool.role == "unused":
        return None
    if config.pool.name == "heldout":
        if not len(hidden):
            raise no_images_left_out(config)
        return hidden
    settings = config.pool.model_copy(update={"pixel_max": config.pool.pixel_max or config.data.pixel_max})
    return read_pool(settings, hidden.image_shape, cache, log, config.data)
