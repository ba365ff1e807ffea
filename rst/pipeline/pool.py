"""The second stage: the pool gets its labels, and the log a description of them."""

from typing import TYPE_CHECKING, Any

import numpy as np

from rst._runtime.storage import digest_of
from rst.data import Pool
from rst.pipeline.run import Run
from rst.pipeline.teacher import Teacher
from rst.teachers import pseudo_label

if TYPE_CHECKING:
    import wandb

_CONFIDENCE_EDGES = np.linspace(0, 1, 21)


def label_pool(run: Run, teacher: Teacher | None) -> tuple[Pool | None, dict[str, Any] | None]:
    """The pool as the student sees it, and for the report where its labels come from and how good they are."""
    inputs, settings = run.inputs, run.config.pool
    if inputs.pool is None:
        return None, None
    if inputs.label_source == "none":
        return Pool(inputs.pool), None
    summary: dict[str, Any] = {"source": inputs.label_source, "offered": len(inputs.pool)}
    if teacher is None:
        pool = Pool(inputs.pool, inputs.pool_labels)
    else:
        soft = run.config.needs_teacher_probabilities
        folder = run.cache / "labels" / digest_of([1, teacher.digest, inputs.pool.images_digest, soft])
        labels = pseudo_label(teacher.network, inputs.pool, probabilities=soft, folder=folder, world=run.world)
        teacher.network.cpu()
        pool = labels.pool(min_confidence=settings.min_confidence, per_class=settings.per_class)
        summary["confidence_counts"] = np.histogram(labels.confidence, _CONFIDENCE_EDGES)[0].tolist()
    assert pool.labels is not None
    kept = slice(None) if pool.kept is None else pool.kept
    summary["class_counts"] = _count_classes(pool.labels[kept], inputs.labelled.num_classes)
    if teacher is not None and inputs.pool_labels is not None:
        # Only held-out images have labels that are known to be true.
        name = "accuracy" if settings.name == "heldout" else "agreement_with_shipped"
        summary[name] = float(np.mean(pool.labels[kept] == inputs.pool_labels[kept]))
    run.world.on_main(inputs.check_unchanged)
    return pool, summary


def log_pool(run: Run, summary: dict[str, Any], tracker: "wandb.Run | None") -> None:
    counts = summary["class_counts"]
    scores = {name: summary[name] for name in ("accuracy", "agreement_with_shipped") if name in summary}
    run.world.say(
        f"Pool labels ({summary['source']}): {sum(counts):,} of {summary['offered']:,} images in use, "
        f"{min(counts):,} to {max(counts):,} a class"
        + "".join(f", {name.replace('_', ' ')} {value:.1%}" for name, value in scores.items())
        + "."
    )
    if tracker:
        import wandb

        names = run.inputs.labelled.class_names or [str(number) for number in range(len(counts))]
        table = wandb.Table(columns=["class", "images"], data=[list(row) for row in zip(names, counts, strict=True)])
        logged: dict[str, Any] = {"classes": wandb.plot.bar(table, "class", "images", title="Pool images by class")}
        if "confidence_counts" in summary:
            logged["confidence"] = wandb.Histogram(np_histogram=(summary["confidence_counts"], _CONFIDENCE_EDGES))
        tracker.log({f"pool/{name}": value for name, value in (logged | scores).items()})


def _count_classes(labels: np.ndarray, classes: int) -> list[int]:
    # In blocks, since bincount copies a read-only array.
    blocks = np.split(labels, range(1 << 18, len(labels), 1 << 18))
    return np.sum([np.bincount(block, minlength=classes) for block in blocks], 0).tolist()
