"""What backs an ImageSet: pixels in one array or many, and labels, each with a digest of its content."""

import hashlib
import mmap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from rst.data.memo import remembered

BLOCK_BYTES = 1 << 24
# Below this size the system's read-ahead helps: it soon has the whole file in memory.
READ_AHEAD_UP_TO_BYTES = 1 << 33


def block_rows(row_shape: Sequence[int]) -> int:
    """How many rows to handle at a time, so that a pass over any number of them needs little memory."""
    return max(1, BLOCK_BYTES // max(1, prod(row_shape)))


def blocks_of(array: np.ndarray) -> Iterator[np.ndarray]:
    step = block_rows(array.shape[1:])
    for start in range(0, len(array), step):
        yield array[start : start + step]


def progress(description: str, total: int | None) -> tqdm:
    """A bar over images that shows itself only if the work takes a while."""
    return tqdm(desc=description, total=total, unit=" images", unit_scale=True, delay=2, mininterval=1, leave=False)


def integers_digest(values: np.ndarray) -> str:
    return hashlib.sha256(np.ascontiguousarray(values, dtype="<i8").data).hexdigest()[:16]


class Brightness(NamedTuple):
    low: int
    high: int
    typical_high: int
    """The median of each image's brightest value, over a sample."""
    is_varied: int
    """Whether any two images differ."""


class Pixels:
    """Arrays of shape (n, H, W, C), read as if they were joined. `memo` is a file that remembers their digest."""

    def __init__(self, parts: Sequence[np.ndarray], memo: Path | None = None) -> None:
        self._parts = list(parts)
        self._starts = np.cumsum([0, *map(len, parts)])
        self._memo = memo
        self._is_large = sum(part.nbytes for part in parts) > READ_AHEAD_UP_TO_BYTES
        _, height, width, channels = parts[0].shape
        self.image_shape: tuple[int, int, int] = (height, width, channels)

    def __len__(self) -> int:
        return int(self._starts[-1])

    def take(self, rows: np.ndarray) -> np.ndarray:
        if len(rows):
            self._advise(is_scattered=np.ptp(rows) > 8 * len(rows))
        if len(self._parts) == 1:
            return np.ascontiguousarray(self._parts[0][rows])
        images = np.empty((len(rows), *self.image_shape), np.uint8)
        owners = np.searchsorted(self._starts, rows, side="right") - 1
        for owner in np.unique(owners):
            owned = owners == owner
            images[owned] = self._parts[owner][rows[owned] - self._starts[owner]]
        return images

    @cached_property
    def digest(self) -> str:
        """Of the pixels alone, not of their files: those may hold labels too, and may be cut into other parts."""
        return remembered(self._memo, self._hash)

    @cached_property
    def brightness(self) -> Brightness:
        memo = self._memo and self._memo.with_suffix(".brightness.json")
        return Brightness(*remembered(memo, self._measure))

    def _measure(self) -> list[int]:
        count = min(len(self), 256, block_rows(self.image_shape))
        sample = self.take(np.linspace(0, len(self) - 1, count).astype(np.int64)).reshape(count, -1)
        low, high, is_varied = sample.min(), sample.max(), np.any(sample != sample[0])
        # Nearly every set reaches both ends within the sample, and is not read further.
        for block in (block for part in self._parts for block in blocks_of(part)):
            if (low, high, is_varied) == (0, 255, True):
                break
            low, high = min(low, block.min()), max(high, block.max())
            is_varied = is_varied or np.any(block != sample[0].reshape(self.image_shape))
        return [int(low), int(high), int(np.median(sample.max(1))), int(is_varied)]

    def _advise(self, *, is_scattered: bool) -> None:
        """Left alone, the system reads a hundred neighbours from disk for each small image drawn at random."""
        if not self._is_large or not hasattr(mmap, "MADV_RANDOM"):
            return
        for part in self._parts:
            backing: object = part
            while isinstance(backing, np.ndarray):
                backing = backing.base
            if isinstance(backing, mmap.mmap):
                backing.madvise(mmap.MADV_RANDOM if is_scattered else mmap.MADV_NORMAL)

    def _hash(self) -> str:
        self._advise(is_scattered=False)
        content = hashlib.sha256(repr(self.image_shape).encode())
        with progress("Taking the images' digest", len(self)) as bar:
            for part in self._parts:
                for block in blocks_of(part):
                    content.update(np.ascontiguousarray(block).data)
                    bar.update(len(block))
        return content.hexdigest()[:16]


@dataclass(frozen=True)
class Labels:
    """Labels (N,), with the facts that would otherwise cost a pass over them at every start."""

    values: np.ndarray
    num_classes: int
    digest: str

    @classmethod
    def of(cls, values: np.ndarray) -> "Labels":
        return cls(values, int(values.max(initial=-1)) + 1, integers_digest(values))
