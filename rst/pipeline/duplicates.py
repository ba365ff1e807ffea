"""Copies and near copies of test and validation images stay out of the labelled set and the pool."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from rst._runtime.storage import digest_of
from rst._runtime.world import World
from rst.data import ImageSet
from rst.data.duplicates import DuplicateFinder
from rst.errors import RstError
from rst.pipeline.inputs import Inputs
from rst.pipeline.plan import Labelling
from rst.pipeline.pool_table import ClosestPairs, PoolTable
from rst.pipeline.run import Run
from rst.pipeline.store.cache import load_or_make_shards

_PAIRS = 12
_SEARCH_VERSION = 2


def without_copies(inputs: Inputs, cache_dir: Path, world: World) -> Inputs:
    """The inputs without the labelled and validation images that are copies of the images which score them."""

    def unlike(images: ImageSet, name: str, reference: ImageSet, kind: str) -> ImageSet:
        found = _search(images, reference, cache_dir, world)
        if not len(copies := found["rows"][found["is_copy"]]):
            return images
        kept = images.subset(np.setdiff1d(np.arange(len(images)), copies))
        text = _describe(copies, images, name, kind)
        if not len(kept) or (name == "labelled" and set(kept.labels) != set(images.labels)):  # type: ignore[arg-type]
            raise RstError(f"{text}, and a class has no others. Separate the splits, or add allow_leak=true.")
        inputs.log.infos.append(f"{text}, and are left out.")
        return kept

    test, validation = inputs.dataset.test, inputs.validation
    labelled = unlike(inputs.labelled, "labelled", test, "test")
    if validation is not None:
        validation = unlike(validation, "validation", test, "test")
        labelled = unlike(labelled, "labelled", validation, "validation")
    if labelled is inputs.labelled and validation is inputs.validation:
        return inputs
    left_out = {"data.left_out": digest_of([labelled.digest, validation and validation.digest])}
    return replace(inputs, labelled=labelled, validation=validation, left_out=left_out)


def screen_pool(labelling: Labelling, run: Run) -> PoolTable | None:
    """The table of the run's pool, in which nothing but copies has been left out so far."""
    inputs = run.inputs
    if inputs.pool is None:
        return None
    table = PoolTable(inputs.pool, inputs.labelled.class_names)
    if not labelling.pool.drop_test_duplicates:
        return table
    for kind, reference in (("test", inputs.dataset.test), ("validation", inputs.validation)):
        if reference is None:
            continue
        found = _search(inputs.pool, reference, run.cache, run.world)
        table.closest_pairs = table.closest_pairs or _closest_pairs(found)
        if len(copies := found["rows"][found["is_copy"]]):
            table.leave_out(copies, f"near-duplicate of a {kind} image")
            run.world.say(f"{_describe(copies, inputs.pool, 'pool', kind)}, and are left out.")
    if not table.is_kept.any():
        raise RstError(f"All {len(inputs.pool):,} images of the pool are copies of test or validation images.")
    return table


def _describe(copies: np.ndarray, images: ImageSet, name: str, kind: str) -> str:
    return f"{len(copies):,} of the {len(images):,} {name} images are copies or near copies of {kind} images"


def _search(images: ImageSet, reference: ImageSet, cache_dir: Path, world: World) -> dict[str, np.ndarray]:
    """The `rows` of the copies and of the closest few others, each with its match. A stopped search resumes."""
    finder = cache(lambda: DuplicateFinder(reference, world.device, cache_dir))

    def search(rows: np.ndarray) -> dict[str, np.ndarray]:
        matches = finder().match(images, rows)
        is_kept = matches.is_copy.copy()
        is_kept[np.argsort(-matches.similarity)[:_PAIRS]] = True
        return {name: values[is_kept] for name, values in {"rows": rows, **matches._asdict()}.items()}

    folder = cache_dir / "duplicates" / digest_of([_SEARCH_VERSION, reference.images_digest, images.images_digest])
    return load_or_make_shards(folder, "the search for copies", world, len(images), search, None)


def _closest_pairs(found: dict[str, np.ndarray]) -> ClosestPairs:
    """The closest pairs, and after them the least similar ones that still count as copies."""
    order = np.argsort(-found["similarity"], kind="stable")
    shown = np.concatenate([order[:_PAIRS], order[_PAIRS : found["is_copy"].sum()][-_PAIRS:]])
    return ClosestPairs(*(found[name][shown] for name in ClosestPairs._fields))
