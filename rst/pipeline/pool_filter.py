"""Choosing among the pool's images once the teacher has labelled them.

To add a rule, write a function like `_auto`, and give it a row in `_RULES`.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from rst._runtime.seeds import derive_seed, seed_everything
from rst._runtime.storage import digest_of
from rst._runtime.targets import locate
from rst.data.stores import integers_digest
from rst.errors import RstError
from rst.pipeline.plan import Labelling
from rst.pipeline.pool_table import PoolTable, rows_left_out
from rst.pipeline.run import Run
from rst.pipeline.store.cache import load_or_make_arrays, load_or_make_shards
from rst.pipeline.store.record import record_inputs
from rst.pipeline.store.run_folder import CHECKPOINT_FILE
from rst.teachers import PseudoLabels
from rst.teachers.relevance import RelevanceModel, RelevantFraction

# Both apply to the upper bound of the relevant fraction. Above the first, `auto` keeps everything.
_CLEAN_FROM, _WARN_BELOW = 0.85, 0.75
# An image's rank is the teacher's confidence plus this times its score from the relevance model.
_RELEVANCE_WEIGHT = 3.0
_IRRELEVANT = "looks irrelevant"


def filter_pool(spec: Labelling, labels: PseudoLabels, labels_key: str, table: PoolTable, run: Run) -> None:
    """Apply `pool.select`, then `pool.min_confidence`, then `pool.per_class`, each to what the one before has kept."""
    settings = spec.pool
    _RULES.get(settings.select, _by_function)(spec, labels, labels_key, table, run)
    if not len(table.kept):
        raise RstError(f"pool.select={settings.select} keeps none of the pool's {len(table.images):,} images.")
    if settings.min_confidence:
        table.keep_only(labels.confident(table.kept, settings.min_confidence), "below pool.min_confidence")
    if settings.per_class:
        table.keep_only(labels.most_confident(table.kept, settings.per_class), "beyond pool.per_class")


def _all(spec: Labelling, labels: PseudoLabels, labels_key: str, table: PoolTable, run: Run) -> None:
    """Keeps everything, and warns if that looks like a mistake."""
    settings = spec.pool
    if settings.name == "heldout" or settings.min_confidence or settings.per_class:
        return
    fraction, _ = _estimate(run, table)
    if fraction.upper < _WARN_BELOW:
        text = (
            f"Only about {fraction.estimate:.0%} of the pool looks like the labelled images. Irrelevant images cost "
            "accuracy: look at pool.png, and keep the relevant ones with pool.select=auto."
        )
        run.warn("pool.select", text)


def _auto(spec: Labelling, labels: PseudoLabels, labels_key: str, table: PoolTable, run: Run) -> None:
    """A student that has begun keeps its images, also if an older release chose them in another way."""
    found = _irrelevant_rows(labels, labels_key, table, run)
    has_begun = run.world.on_main((run.folder / CHECKPOINT_FILE).exists)
    earlier = run.world.on_main(partial(rows_left_out, run.folder, _IRRELEVANT)) if has_begun else None
    if len(rows := found if earlier is None else earlier):
        table.leave_out(rows, _IRRELEVANT)


def _irrelevant_rows(labels: PseudoLabels, labels_key: str, table: PoolTable, run: Run) -> np.ndarray:
    """All but as many images as are estimated to be relevant."""
    candidates = table.kept
    fraction, model = _estimate(run, table)
    if fraction.upper >= _CLEAN_FROM:
        run.world.say("The pool looks like the labelled images, so pool.select=auto keeps all of it.")
        return candidates[:0]
    run.world.say(f"About {fraction.estimate:.0%} of the pool looks like the labelled images.")
    scores = load_or_make_shards(
        run.cache / "selections" / digest_of([_relevance_key(run, table), labels_key]),
        "the pool's relevance",
        run.world,
        len(table.images),
        lambda rows: {"scores": model().scores(rows, labels.labels[rows])},
        run.folder,
    )["scores"]
    table.ranking = labels.confidence + _RELEVANCE_WEIGHT * scores
    order = np.argsort(-table.ranking[candidates], kind="stable")
    return candidates[order[max(1, round(fraction.estimate * len(candidates))) :]]


def _by_function(spec: Labelling, labels: PseudoLabels, labels_key: str, table: PoolTable, run: Run) -> None:
    """The rows are cached, so that a resumed student gets the same ones even from a function that draws at random."""
    name, seed = spec.pool.select, spec.seed

    def select() -> dict[str, np.ndarray]:
        seed_everything(derive_seed(seed, "select"))
        return {"rows": _checked_rows(locate("pool.select", name)(labels), len(labels.labels), name)}

    folder = run.cache / "selections" / digest_of([1, labels_key, name, seed])
    record = record_inputs({"select": name}, run.cache)
    rows = load_or_make_arrays(folder, "this selection", run.world, select, run.folder, record)["rows"]
    table.keep_only(rows, f"not chosen by pool.select={name}")


_RULES = {"all": _all, "auto": _auto}


def _estimate(run: Run, table: PoolTable) -> tuple[RelevantFraction, Callable[[], RelevanceModel]]:
    """The relevant fraction, which is also noted in the table, and a function that gives the model behind it."""
    model = cache(partial(RelevanceModel, run.inputs.labelled, table.images, table.kept))
    stored = load_or_make_arrays(
        run.cache / "selections" / _relevance_key(run, table),
        "the pool's relevance",
        run.world,
        lambda: {"fraction": np.array(model().fraction())},
        run.folder,
    )
    fraction = RelevantFraction(*stored["fraction"].tolist())
    table.relevant_fraction = fraction.estimate
    return fraction, model


def _relevance_key(run: Run, table: PoolTable) -> str:
    return digest_of([2, run.inputs.labelled.digest, table.images.images_digest, integers_digest(table.kept)])


def _checked_rows(chosen: Any, count: int, name: str) -> np.ndarray:
    rows = np.asarray(chosen)
    if rows.dtype == bool and rows.shape == (count,):
        rows = np.flatnonzero(rows)
    if not rows.size:
        return np.zeros(0, np.int64)
    if rows.ndim != 1 or rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= count:
        raise RstError(
            f"pool.select={name} must return the rows to keep, as integers from 0 to {count - 1} or as {count} "
            f"booleans. It returned {rows.dtype} values of shape {rows.shape}."
        )
    return np.unique(rows)
