"""Whether a run's `pool.*` keys fit together, and whose labels they give the pool."""

from rst.config import TrainConfig
from rst.data import ImageSet
from rst.errors import NotApplicable, RstError
from rst.pipeline.plan import LabelSource


def check_pool_settings(config: TrainConfig) -> None:
    """Refuse the settings that can be found wrong without reading a file."""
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
        raise no_images_left_out(config)
    if pool.labels == "shipped" and pool.role == "pseudo_labelled":
        if pool.name == "heldout" or (pool.name == "tiny_images" and config.data.subsample > 1):
            raise RstError(
                f"pool.labels=shipped would leak the labels that data.subsample hides into pool={pool.name}."
            )
        if _needs_teacher(config):
            raise RstError("pool.labels=shipped uses no teacher, but the teacher.* or pool.* settings need one.")


def no_images_left_out(config: TrainConfig) -> NotApplicable:
    return NotApplicable(
        f"pool=heldout is empty: data.subsample={config.data.subsample:g} leaves no image out. Use 2 or more."
    )


def keys_for_a_teacher(config: TrainConfig) -> list[str]:
    """The keys that are set and need a teacher. `teacher.schedule` is not among them, since every budget sets it."""
    pool, teacher = config.pool, config.teacher
    is_set = {
        "pool.soft": pool.is_soft,
        "pool.min_confidence": pool.min_confidence,
        "pool.per_class": pool.per_class,
        "pool.select": pool.select != "all",
        "teacher._target_": teacher.target,
        "teacher.name": teacher.name not in ("scratch", "auto"),
        "teacher.model": teacher.model,
        "teacher.checkpoint": teacher.checkpoint,
    }
    return [name for name, value in is_set.items() if value]


def _needs_teacher(config: TrainConfig) -> bool:
    return config.needs_teacher_probabilities or bool(keys_for_a_teacher(config))


def why_labels_do_not_fit(config: TrainConfig, pool: ImageSet, labelled: ImageSet) -> str | None:
    if pool.labels is None:
        return "it has no labels"
    if config.pool.name == "tiny_images":
        return None if config.data.name == "cifar10" else "its labels are CIFAR-10's classes"
    if pool.num_classes != labelled.num_classes:
        return f"it has {pool.num_classes} classes and the labelled set {labelled.num_classes}"
    if pool.class_names and labelled.class_names and pool.class_names != labelled.class_names:
        return "its class names are not the labelled set's"
    return None


def label_source(config: TrainConfig, mismatch: str | None) -> LabelSource:
    pool = config.pool
    if pool.role == "unlabelled":
        return "none"
    if pool.labels != "auto":
        if pool.labels == "shipped" and mismatch:
            raise RstError(f"pool.labels=shipped does not fit {pool.path or pool.name}: {mismatch}.")
        return pool.labels
    as_published = pool.prefer_shipped and config.data.subsample == 1
    return "shipped" if as_published and not mismatch and not _needs_teacher(config) else "teacher"
