"""What became of each image of the pool, and why: the content of pool.csv."""

import csv
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import compress, repeat
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rst._runtime.storage import atomic_path, spreadsheet_text
from rst.data import ImageSet, Pool

POOL_FILE = "pool.csv"
_BLOCK_ROWS = 1 << 16
_MOST_SOURCES = 1000


class ClosestPairs(NamedTuple):
    """A few pool images, each with the test image that is most like it."""

    rows: np.ndarray
    test_rows: np.ndarray
    similarity: np.ndarray
    is_copy: np.ndarray


class PoolTable:
    """The stages fill it in. It takes one byte an image besides the labels, which may be mapped from disk."""

    def __init__(self, images: ImageSet, class_names: Sequence[str] | None) -> None:
        self.images, self.class_names = images, class_names
        self.labels: np.ndarray | None = None
        self.confidence: np.ndarray | None = None
        self.ranking: np.ndarray | None = None
        """What the selection has ordered the images by, where that is not their confidence."""
        self.relevant_fraction: float | None = None
        self.closest_pairs: ClosestPairs | None = None
        self._reasons = [""]
        self._reason_of = np.zeros(len(images), np.uint8)

    @property
    def is_kept(self) -> np.ndarray:
        return self._reason_of == 0

    @property
    def kept(self) -> np.ndarray:
        """The rows that are still in use."""
        return np.flatnonzero(self.is_kept)

    @property
    def kept_or_all(self) -> np.ndarray | None:
        """`kept` as a `Pool` takes it: None unless something was asked to be left out."""
        return self.kept if len(self._reasons) > 1 else None

    @property
    def unlabelled(self) -> Pool:
        """What a teacher may see of the pool."""
        return Pool(self.images, kept=self.kept_or_all)

    def keep_only(self, rows: np.ndarray, reason: str) -> None:
        """Leave out all other rows for this reason."""
        others = np.ones(len(self.images), bool)
        others[rows] = False
        self.leave_out(np.flatnonzero(others), reason)

    def leave_out(self, rows: np.ndarray, reason: str) -> None:
        """A row that has been left out already keeps its first reason."""
        self._reason_of[rows[self._reason_of[rows] == 0]] = len(self._reasons)
        self._reasons.append(reason)

    def counts_by_reason(self) -> dict[str, int]:
        return {reason: int((self._reason_of == code).sum()) for code, reason in enumerate(self._reasons) if code}

    def counts_by_source(self) -> dict[str, dict[str, int]]:
        """How many images each file or folder has offered, and how many of them are kept. Small ones are added up."""
        offered: Counter[str] = Counter()
        kept: Counter[str] = Counter()
        for rows in self._blocks():
            if (names := self.images.source_names(rows)) is None:
                return {}
            offered.update(names)
            kept.update(compress(names, self._reason_of[rows] == 0))
        counts = {name: {"offered": count, "kept": kept[name]} for name, count in offered.most_common(_MOST_SOURCES)}
        if others := offered.keys() - counts.keys():
            totals = {"offered": sum(offered[name] for name in others), "kept": sum(kept[name] for name in others)}
            counts[f"({len(others):,} others)"] = totals
        return counts

    def write(self, folder: Path) -> None:
        with atomic_path(folder / POOL_FILE) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(["row", "file", "class", "confidence", "kept", "reason"])
            for rows in self._blocks():
                files = self.images.file_names(rows) or self.images.source_names(rows) or repeat("")
                reasons = self._reason_of[rows].tolist()
                columns = rows.tolist(), map(spreadsheet_text, files), self._classes(rows), self._confidences(rows)
                outcome = (int(not each) for each in reasons), (self._reasons[each] for each in reasons)
                writer.writerows(zip(*columns, *outcome, strict=False))

    def _blocks(self) -> Iterator[np.ndarray]:
        count = len(self.images)
        return (np.arange(first, min(first + _BLOCK_ROWS, count)) for first in range(0, count, _BLOCK_ROWS))

    def _classes(self, rows: np.ndarray) -> Iterator[str | int]:
        if self.labels is None:
            return repeat("")
        names = self.class_names and [spreadsheet_text(name) for name in self.class_names]
        return (names[label] if names else label for label in self.labels[rows].tolist())

    def _confidences(self, rows: np.ndarray) -> Iterator[str]:
        return repeat("") if self.confidence is None else (f"{each:.6g}" for each in self.confidence[rows].tolist())


def rows_left_out(folder: Path, reason: str) -> np.ndarray | None:
    """The rows that have this reason in a run's pool.csv, or None without that file."""
    if not (folder / POOL_FILE).exists():
        return None
    with (folder / POOL_FILE).open(encoding="utf-8-sig", newline="") as file:
        return np.fromiter((int(line["row"]) for line in csv.DictReader(file) if line["reason"] == reason), np.int64)
