"""All the data of one run, found and checked before anything trains."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from rst._runtime.seeds import derive_seed
from rst.config import Schedule, TrainConfig
from rst.data import Dataset, ImageDataModule, ImageSet, Pool, load_dataset, load_pool, subsample
from rst.data.overlap import count_shared
from rst.data.splits import hold_out
from rst.errors import NotApplicable, RstError

LabelSource = Literal["shipped", "teacher", "none"]


@dataclass(frozen=True)
class Inputs:
    dataset: Dataset
    labelled: ImageSet
    validation: ImageSet | None
    pool: ImageSet | None
    """Without labels."""
    label_source: LabelSource
    pool_labels: np.ndarray | None
    """Shipped or hidden ones. Unless `label_source` is `shipped`, they only score the teacher."""
    pool_digest: str | None = None
    """Of a pool from files: its images, and its labels where they are used."""


def gather_inputs(config: TrainConfig, cache: Path) -> Inputs:
    _check_pool_settings(config)
    data = config.data
    dataset = load_dataset(data.name, data.path, cache_dir=cache, image_size=data.image_size, channels=data.channels)
    labelled, left_out = subsample(dataset.train, data.subsample, config.seed)
    validation = None
    if config.selection.fraction:
        labelled, validation = hold_out(labelled, config.selection.fraction, config.seed)
    if config.pool.role == "unused":
        return Inputs(dataset, labelled, validation, None, "none", None)
    if config.pool.name == "heldout":
        pool = left_out
        if not len(pool):
            raise _no_images_left_out(config)
    else:
        pool = load_pool(config.pool.name, config.pool.path, image_shape=labelled.image_shape, cache_dir=cache)
    mismatch = _why_labels_do_not_fit(config, pool, labelled)
    source = _label_source(config, mismatch)
    digest = None if config.pool.name == "heldout" else pool.digest if source == "shipped" else pool.images_digest
    labels = None if mismatch else pool.labels
    return Inputs(dataset, labelled, validation, pool.without_labels(), source, labels, digest)


def data_module(
    config: TrainConfig, labelled: ImageSet, pool: Pool | None, schedule: Schedule, role: str
) -> ImageDataModule:
    augmentation: dict[str, Any] = {"crop_padding": config.data.crop_padding, "flip": config.data.flip}
    return ImageDataModule(labelled, pool, schedule=schedule, seed=derive_seed(config.seed, role), **augmentation)


def leak_warnings(config: TrainConfig, inputs: Inputs, cache: Path) -> list[str]:
    test, warnings = inputs.dataset.test, []
    for name, images in (("labelled set", inputs.labelled), ("pool", inputs.pool)):
        if images is not None and (count := count_shared(test, images, cache_dir=cache)):
            warnings.append(f"{count:,} of the {len(test):,} test images also occur in the {name}.")
    if inputs.label_source == "shipped" and config.data.subsample > 1:
        warnings.append("The pool's shipped labels may carry knowledge of labels that data.subsample leaves out.")
    return warnings


def _check_pool_settings(config: TrainConfig) -> None:
    """What can be refused without reading a file."""
    pool = config.pool
    if pool.role == "unused":
        return
    if pool.name == "none":
        raise RstError(
            f"experiment={config.experiment} needs a pool, but pool=none. Use tiny_images, heldout or files."
        )
    if pool.name == "files" and pool.path is None:
        raise RstError("pool=files needs pool.path: the file or folder of unlabelled images.")
    if pool.name == "heldout" and pool.path is not None:
        raise RstError("pool=heldout reads no pool.path. Drop it, or use pool=files.")
    if pool.name == "heldout" and config.data.subsample == 1:
        raise _no_images_left_out(config)
    if pool.labels == "shipped" and pool.role == "pseudo_labelled":
        if pool.name == "heldout" or (pool.name == "tiny_images" and config.data.subsample > 1):
            raise RstError(
                f"pool.labels=shipped would leak the labels that data.subsample hides into pool={pool.name}."
            )
        if _needs_teacher(config):
            raise RstError("pool.labels=shipped uses no teacher, but the teacher.* or pool.* settings need one.")


def _no_images_left_out(config: TrainConfig) -> NotApplicable:
    return NotApplicable(
        f"pool=heldout is empty: data.subsample={config.data.subsample:g} leaves no image out. Use 2 or more."
    )


def _needs_teacher(config: TrainConfig) -> bool:
    filtered = config.pool.min_confidence > 0 or config.pool.per_class is not None
    return config.teacher.chosen or config.needs_teacher_probabilities or filtered


def _why_labels_do_not_fit(config: TrainConfig, pool: ImageSet, labelled: ImageSet) -> str | None:
    if pool.labels is None:
        return "it has no labels"
    if config.pool.name == "tiny_images":
        return None if config.data.name == "cifar10" else "its labels are CIFAR-10's classes"
    if pool.num_classes != labelled.num_classes:
        return f"it has {pool.num_classes} classes and the labelled set {labelled.num_classes}"
    if pool.class_names and labelled.class_names and pool.class_names != labelled.class_names:
        return "its class names are not the labelled set's"
    return None


def _label_source(config: TrainConfig, mismatch: str | None) -> LabelSource:
    pool = config.pool
    if pool.role == "unlabelled":
        return "none"
    if pool.labels != "auto":
        if pool.labels == "shipped" and mismatch:
            raise RstError(f"pool.labels=shipped does not fit {pool.path or pool.name}: {mismatch}.")
        return pool.labels
    as_published = pool.prefer_shipped and config.data.subsample == 1
    return "shipped" if as_published and not mismatch and not _needs_teacher(config) else "teacher"
