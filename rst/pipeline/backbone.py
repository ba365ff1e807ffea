"""What a run does with a frozen backbone: it fits the teacher's head, labels the pool, and finds junk in it."""

from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rst._runtime.storage import digest_of
from rst._runtime.world import World
from rst.data import ImageSet, Pool
from rst.data.learnt import LearntImages
from rst.data.splits import random_sample
from rst.data.stores import integers_digest
from rst.models.pretrained import LinearProbe
from rst.pipeline.features import features_of, open_backbone
from rst.pipeline.plan import BackboneTeacher, Labelling
from rst.pipeline.pool_table import PoolTable
from rst.pipeline.run import Run
from rst.pipeline.store.cache import load_or_make_arrays
from rst.pipeline.store.record import record_inputs
from rst.teachers import PseudoLabels, fit_linear_probe
from rst.teachers.probing import fit_head
from rst.teachers.spreading import GRAPH_SIZE

# The pool is labelled this many images at a time, so that its features need not fit into memory.
_BLOCK_ROWS = 1 << 18


def fit_probe(spec: BackboneTeacher, pool: Pool | None, run: Run) -> LinearProbe:
    """One process calls it."""
    labelled = run.inputs.labelled
    assert labelled.labels is not None
    probe = open_backbone(spec, labelled.num_classes)
    if spec.uses_pool:
        probe.head = _fit_head(probe, [labelled], labelled.labels, labelled.num_classes, pool, run)
    else:
        fit_linear_probe(probe, labelled, flip=spec.flip, world=World(run.world.device))
    return probe


def label_by_features(probe: Any, images: ImageSet, probabilities: bool, run: Run) -> PseudoLabels:
    """As `pseudo_label` with a `LinearProbe`, but from the cached features."""

    def predict() -> list[np.ndarray]:
        blocks = [
            (each.argmax(1), each.amax(1), *[each] * probabilities)
            for each in _probabilities(probe, probe.head, images, run)
        ]
        return [torch.cat(parts).numpy() for parts in zip(*blocks, strict=True)]

    return PseudoLabels(images, *run.world.on_main(predict))


def leave_out_ignored(spec: Labelling, table: PoolTable | None, run: Run) -> None:
    """The images of `data.ignore_class` are one more class to spread, and the pool loses what falls into it."""
    labelled, ignored = run.inputs.labelled, run.inputs.dataset.ignored
    if table is None or ignored is None or spec.ignores is None:
        return
    backbone, junk = spec.ignores, labelled.num_classes

    def find() -> dict[str, np.ndarray]:
        assert labelled.labels is not None
        probe = open_backbone(backbone, junk + 1)
        labels = np.concatenate([labelled.labels, np.full(len(ignored), junk)])
        head = _fit_head(probe, [labelled, ignored], labels, junk + 1, table.unlabelled, run)
        is_junk = torch.cat([each.argmax(1) == junk for each in _probabilities(probe, head, table.images, run)])
        return {"rows": np.flatnonzero(is_junk)}

    images = [labelled.digest, ignored.images_digest, table.images.images_digest, integers_digest(table.kept)]
    folder = run.cache / "selections" / digest_of([1, asdict(backbone), images])
    record, before = run.world.on_main(partial(record_inputs, asdict(backbone), run.cache)), len(table.kept)
    rows = load_or_make_arrays(folder, "the search for junk", run.world, find, run.folder, record)["rows"]
    table.leave_out(rows, "looks like data.ignore_class")
    run.world.say(f"{before - len(table.kept):,} of {before:,} pool images look like data.ignore_class: left out.")


def _fit_head(
    probe: LinearProbe, labelled: list[ImageSet], labels: np.ndarray, classes: int, pool: Pool | None, run: Run
) -> nn.Linear:
    sets = list(labelled)
    if pool and len(labels) < GRAPH_SIZE:
        images = pool.images if pool.kept is None else pool.images.subset(pool.kept)
        # A labelled image's own copy in the pool would be its nearest neighbour, and would soak up its label.
        images = LearntImages.of(None, *labelled, cache_dir=run.cache).without(images, run.cache)
        sets.append(random_sample(images, GRAPH_SIZE - len(labels)))
    features = torch.cat([features_of(each, probe, run.cache, run.world) for each in sets if len(each)])
    return fit_head(features, labels, classes)


def _probabilities(probe: LinearProbe, head: nn.Linear, images: ImageSet, run: Run) -> Iterator[Tensor]:
    for rows in np.split(np.arange(len(images)), range(_BLOCK_ROWS, len(images), _BLOCK_ROWS)):
        features = features_of(images.subset(rows), probe, run.cache, run.world)
        yield head.to(features.device)(features).detach().softmax(1).cpu()
