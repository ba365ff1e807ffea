"""Contact sheets of a pool: what was kept and rejected of each class, and the closest pairs with the test set."""

from pathlib import Path

import numpy as np

from rst.data import ImageSet
from rst.pipeline.pool_table import ClosestPairs, PoolTable
from rst.pipeline.sheets import GAP, LINE, TILE, Sheet

_MARGIN = 130
_PER_GROUP, _MOST_CLASSES, _PAIRS_IN_A_ROW = 6, 40, 6


def draw_pool(table: PoolTable, test: ImageSet, folder: Path) -> list[Path]:
    """Write pool.png if a teacher has labelled the pool, and pool_duplicates.png if it was searched for test images."""
    sheets = {}
    if table.confidence is not None:
        sheets[folder / "pool.png"] = _by_class(table)
    if table.closest_pairs is not None:
        sheets[folder / "pool_duplicates.png"] = _pairs(table.images, test, table.closest_pairs)
    for file, sheet in sheets.items():
        sheet.save(file)
    return list(sheets)


def _by_class(table: PoolTable) -> Sheet:
    assert table.labels is not None and table.confidence is not None
    ranking = table.confidence if table.ranking is None else table.ranking
    names = table.class_names or [str(number) for number in range(int(table.labels.max()) + 1)]
    shown, group_width = names[:_MOST_CLASSES], _PER_GROUP * (TILE + GAP) + 14
    sheet = Sheet(_MARGIN + 3 * group_width, LINE + len(shown) * (TILE + GAP))
    sheet.write("teacher's class" if len(shown) == len(names) else f"{len(shown)} of {len(names)} classes", 4, 2)
    for column, title in enumerate(("surest", "borderline: the last that were kept", "rejected, from best to worst")):
        sheet.write(title, _MARGIN + column * group_width, 2)
    is_kept = table.is_kept
    for label, name in enumerate(shown):
        rows, top = np.flatnonzero(table.labels == label), LINE + label * (TILE + GAP)
        rows = rows[np.argsort(-ranking[rows], kind="stable")]
        kept, rejected = rows[is_kept[rows]], rows[~is_kept[rows]]
        spread = np.linspace(0, len(rejected) - 1, min(len(rejected), _PER_GROUP)).astype(np.int64)
        sheet.write(name[:16], 4, top + 6)
        sheet.write(f"{len(kept):,} of {len(rows):,}", 4, top + 24)
        for column, group in enumerate((kept[:_PER_GROUP], kept[_PER_GROUP:][-_PER_GROUP:], rejected[spread])):
            sheet.paste(list(table.images.take(group)) if len(group) else [], _MARGIN + column * group_width, top)
    return sheet


def _pairs(images: ImageSet, test: ImageSet, pairs: ClosestPairs) -> Sheet:
    width, height = 2 * (TILE + GAP) + 14, TILE + LINE + 6
    sheet = Sheet(_PAIRS_IN_A_ROW * width, LINE + -(-len(pairs.rows) // _PAIRS_IN_A_ROW) * height)
    sheet.write("A pool image, the closest test image, and their similarity", 4, 2)
    for place, (*both, similarity, is_copy) in enumerate(
        zip(images.take(pairs.rows), test.take(pairs.test_rows), pairs.similarity, pairs.is_copy, strict=True)
    ):
        left, top = 4 + place % _PAIRS_IN_A_ROW * width, LINE + place // _PAIRS_IN_A_ROW * height
        sheet.paste(both, left, top)
        sheet.write(f"{similarity:.2f} {'copy' if is_copy else 'different'}", left, top + TILE + 2)
    return sheet
