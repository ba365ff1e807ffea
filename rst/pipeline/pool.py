"""The second stage: the teacher labels the pool, and the images to train on are chosen."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from rst._runtime.storage import digest_of, is_read_only
from rst._runtime.world import World
from rst.config._identity import STAGE_VERSIONS
from rst.data import ImageSet, Pool
from rst.pipeline.backbone import label_by_features
from rst.pipeline.plan import Labelling
from rst.pipeline.pool_filter import filter_pool
from rst.pipeline.pool_pictures import draw_pool
from rst.pipeline.pool_table import PoolTable
from rst.pipeline.run import Run
from rst.pipeline.store.cache import load_or_make
from rst.pipeline.store.record import folder_for_inputs
from rst.pipeline.tracking import CONFIDENCE_EDGES, track_pool
from rst.pipeline.trained_teacher import TrainedTeacher
from rst.teachers import PseudoLabels, pseudo_label
from rst.teachers.labelling import has_labels, read_labels, write_labels


class LabelledPool(NamedTuple):
    for_student: Pool | None
    summary: dict[str, Any] | None
    """The report's `pool_labels`."""


def label_pool(spec: Labelling, table: PoolTable | None, teacher: TrainedTeacher | None, run: Run) -> LabelledPool:
    """Also writes pool.csv and the pictures, which show what became of each image."""
    if table is None:
        return LabelledPool(None, None)
    inputs, images, probabilities, summary = run.inputs, table.images, None, None
    if teacher and spec.source == "teacher":
        key, labels = _pseudo_labels(spec, teacher, images, run)
        table.labels, table.confidence, probabilities = labels.labels, labels.confidence, labels.probabilities
        filter_pool(spec, labels, key, table, run)
    elif spec.source == "shipped":
        table.labels = inputs.pool_labels
    if table.labels is not None:
        summary = _summarise(spec, table, run)
        run.world.say(_describe(summary))
    run.world.on_main(inputs.log.check_unchanged)
    run.world.on_main(partial(table.write, run.folder))
    track_pool(run, summary, run.world.on_main(partial(draw_pool, table, inputs.dataset.test, run.folder)))
    return LabelledPool(Pool(images, table.labels, probabilities, table.kept_or_all, spec.pool.temperature), summary)


def _pseudo_labels(spec: Labelling, teacher: TrainedTeacher, images: ImageSet, run: Run) -> tuple[str, PseudoLabels]:
    """The key under which they are cached, and the labels."""
    # A user's function is called once and on rank 0 alone, so its labels also have to serve runs that want soft ones.
    world, is_function = run.world, teacher.test_accuracy is not None
    soft, version = spec.probabilities or is_function, STAGE_VERSIONS["version.labels"]
    key = digest_of([version, teacher.digest, images.images_digest, soft, spec.mirror])
    if spec.by_features:
        return key, label_by_features(teacher.network(), images, spec.probabilities, run)
    folder = world.on_main(partial(folder_for_inputs, run.cache / "labels" / key, teacher.record, world.say))
    if world.on_main(lambda: is_read_only(folder) and not has_labels(folder, len(images), soft)):
        return folder.name, pseudo_label(
            teacher.network(), images, probabilities=spec.probabilities, mirror=spec.mirror, world=world
        )

    def write(ranks: World) -> None:
        write_labels(teacher.network(), images, soft, folder, ranks, mirror=spec.mirror)
        teacher.network().cpu()

    load_or_make(
        folder,
        "these pseudo-labels",
        world,
        load=lambda: has_labels(folder, len(images), soft) or None,
        make=lambda: world.on_main(lambda: write(World(world.device))) if is_function else write(world),
        record=teacher.record,
        made_for=run.folder,
    )
    return folder.name, read_labels(folder, images, spec.probabilities)


def _describe(summary: dict[str, Any]) -> str:
    counts, scores = (
        summary["class_counts"],
        (name for name in ("accuracy", "agreement_with_shipped") if name in summary),
    )
    return (
        f"Pool labels ({summary['source']}): {sum(counts):,} of {summary['offered']:,} images in use, "
        f"{min(counts):,} to {max(counts):,} a class"
        + "".join(f", {name.replace('_', ' ')} {summary[name]:.1%}" for name in scores)
        + "."
    )


def _summarise(spec: Labelling, table: PoolTable, run: Run) -> dict[str, Any]:
    inputs, kept = run.inputs, slice(None) if table.kept_or_all is None else table.kept
    assert table.labels is not None
    labels = table.labels[kept]
    # In blocks, since bincount copies a read-only array.
    blocks = np.split(labels, range(1 << 18, len(labels), 1 << 18))
    counts = np.sum([np.bincount(block, minlength=inputs.labelled.num_classes) for block in blocks], 0)
    summary = {"source": spec.source, "offered": len(table.images), "class_counts": counts.tolist()}
    summary |= {"left_out": table.counts_by_reason(), "sources": table.counts_by_source()}
    if table.relevant_fraction is not None:
        summary["relevant_fraction"] = table.relevant_fraction
    if table.confidence is not None:
        summary["confidence_counts"] = np.histogram(table.confidence, CONFIDENCE_EDGES)[0].tolist()
        if inputs.pool_labels is not None:
            # Only held-out images have labels that are known to be true.
            name = "accuracy" if spec.pool.name == "heldout" else "agreement_with_shipped"
            summary[name] = float(np.mean(labels == inputs.pool_labels[kept]))
    return summary
