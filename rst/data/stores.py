"""What backs an ImageSet: pixels in one array or many, and labels, each with a digest of its content."""

import hashlib
import mmap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
from tqdm import tqdm

from rst._runtime.storage import memo_path, remembered
from rst.data.array_memo import recall_array, remember_array
from rst.data.hashes import pixel_hashes
from rst.data.threads import in_threads

BLOCK_BYTES = 1 << 24
# Below this size the system's read-ahead helps, because it soon has the whole file in memory.
READ_AHEAD_UP_TO_BYTES = 1 << 33
# These threads wait for the disk and not for a core. A disk serves many requests at once far quicker than one by one.
DISK_THREADS = 16
# A smaller set is hashed in less time than it takes to look for its hashes in the cache.
REMEMBER_HASHES_FROM_BYTES = 1 << 26


def block_rows(row_shape: Sequence[int]) -> int:
    """How many rows to handle at a time, so that a pass over any number of them needs little memory."""
    return max(1, BLOCK_BYTES // max(1, prod(row_shape)))


def row_blocks(count: int, row_shape: Sequence[int]) -> Iterator[np.ndarray]:
    """The numbers 0 to `count` - 1, in blocks of `block_rows`."""
    step = block_rows(row_shape)
    return (np.arange(start, min(start + step, count)) for start in range(0, count, step))


def blocks_of(array: np.ndarray) -> Iterator[np.ndarray]:
    return (array[rows[0] : rows[-1] + 1] for rows in row_blocks(len(array), array.shape[1:]))


def progress(description: str, total: int | None) -> tqdm:
    """A bar over images that shows itself only if the work takes a while."""
    return tqdm(desc=description, total=total, unit=" images", unit_scale=True, delay=2, mininterval=1, leave=False)


def integers_digest(values: np.ndarray) -> str:
    return hashlib.sha256(np.ascontiguousarray(values, dtype="<i8").data).hexdigest()[:16]


class Brightness(NamedTuple):
    """The range of a set's pixel values."""

    low: int
    high: int
    typical_high: int
    """The median of each image's brightest value, over a sample."""
    is_varied: int
    """Whether any two images differ."""


class RandomCrops(NamedTuple):
    """How to crop images for training while they are decoded from their files."""

    seeds: np.ndarray
    """One for each image."""
    are_resized: bool
    """Whether each box has a random size and shape, besides a random place."""


class ImageFileStore(Protocol):
    """Image files that stand in for a uint8 array (n, H, W, C), and are decoded whenever they are taken."""

    shape: tuple[int, ...]
    digest: str

    def __len__(self) -> int: ...

    def decode(self, rows: np.ndarray, crops: RandomCrops | None) -> np.ndarray: ...


class Pixels:
    """Shards of shape (n, H, W, C), read as if they were joined.

    `memo` is a file that remembers their digest. `file_facts` has an entry for each shard: its `FILE_FACTS` (n,) if
    its images were decoded from files, and else None.
    """

    def __init__(
        self,
        shards: Sequence[np.ndarray | ImageFileStore],
        memo: Path | None = None,
        file_facts: Sequence[np.ndarray | None] = (),
    ) -> None:
        self._file_facts = list(file_facts) or [None] * len(shards)
        self._hashes: np.ndarray | None = None
        self._shards = list(shards)
        self._arrays = [shard for shard in shards if isinstance(shard, np.ndarray)]
        self._starts = np.cumsum([0, *map(len, shards)])
        self._memo = memo
        self._is_large = sum(array.nbytes for array in self._arrays) > READ_AHEAD_UP_TO_BYTES
        _, height, width, channels = shards[0].shape
        self.image_shape: tuple[int, int, int] = (height, width, channels)
        self.is_direct = not self._arrays
        """Whether every image is decoded from its file when it is taken."""

    def __len__(self) -> int:
        return int(self._starts[-1])

    def hashes(self, cache_dir: Path | None) -> np.ndarray:
        """uint64 (N, k), any of which identifies an image. The first is that of its pixels before any resizing."""
        if self._hashes is None:
            is_large = sum(array.nbytes for array in self._arrays) >= REMEMBER_HASHES_FROM_BYTES
            memo = memo_path(cache_dir, "hashes of images", self.digest) if cache_dir and is_large else None
            if not memo or (hashes := recall_array(memo)) is None:
                hashes = self._hash_each()[:, None]
                if memo:
                    remember_array(memo, hashes)
            if any(facts is not None for facts in self._file_facts):
                hashes = hashes.repeat(3, axis=1)
                for start, facts in zip(self._starts, self._file_facts, strict=False):
                    if facts is not None:
                        hashes[start : start + len(facts), :2] = np.stack([facts["original"], facts["bytes"]], 1)
            self._hashes = hashes
        return self._hashes

    def _hash_each(self) -> np.ndarray:
        """uint64 (N,), of the pixels as they are stored. Files that are read directly are not decoded for this."""
        self._advise(is_scattered=False)
        parts = [np.empty(0, np.uint64)]
        with progress("Hashing the images", len(self)) as bar:
            for shard, facts in zip(self._shards, self._file_facts, strict=True):
                if not isinstance(shard, np.ndarray):
                    assert facts is not None
                    parts.append(facts["original"])
                    continue
                for block in blocks_of(shard):
                    parts.append(pixel_hashes(block))
                    bar.update(len(block))
        return np.concatenate(parts)

    def take(self, rows: np.ndarray, crops: RandomCrops | None = None) -> np.ndarray:
        """A copy (n, H, W, C) of these rows. `crops` apply to image files only."""
        if self._is_large and len(rows):
            is_scattered = np.ptp(rows) > 8 * len(rows)
            self._advise(is_scattered=is_scattered)
            if is_scattered and crops is None:
                # Each image is a page fault, and a thread has only one of those under way at a time.
                pieces = np.array_split(rows, min(DISK_THREADS, len(rows)))
                return np.concatenate(list(in_threads(self._gather, pieces, DISK_THREADS, chunk=1)))
        return self._gather(rows, crops)

    def _gather(self, rows: np.ndarray, crops: RandomCrops | None = None) -> np.ndarray:
        if len(self._shards) == len(self._arrays) == 1:
            return np.ascontiguousarray(self._arrays[0][rows])
        images = np.empty((len(rows), *self.image_shape), np.uint8)
        owners = np.searchsorted(self._starts, rows, side="right") - 1
        for owner in np.unique(owners):
            shard, is_own = self._shards[owner], owners == owner
            own_rows = rows[is_own] - self._starts[owner]
            if isinstance(shard, np.ndarray):
                images[is_own] = shard[own_rows]
            else:
                images[is_own] = shard.decode(own_rows, crops and crops._replace(seeds=crops.seeds[is_own]))
        return images

    @cached_property
    def digest(self) -> str:
        """A digest of the pixels, which does not depend on how they are stored or divided into shards.

        For image files that are read directly, it is a digest of the files' bytes.
        """
        return remembered(self._memo, self._hash)

    @cached_property
    def brightness(self) -> Brightness:
        memo = self._memo and self._memo.with_suffix(".brightness.json")
        return Brightness(*remembered(memo, self._measure))

    def _measure(self) -> list[int]:
        count = min(len(self), 256, block_rows(self.image_shape))
        sample = self.take(np.linspace(0, len(self) - 1, count).astype(np.int64)).reshape(count, -1)
        low, high, is_varied = sample.min(), sample.max(), np.any(sample != sample[0])
        # Nearly every set reaches both ends within the sample, and is not read further. Image files never are.
        for block in (block for array in self._arrays for block in blocks_of(array)):
            if (low, high, is_varied) == (0, 255, True):
                break
            low, high = min(low, block.min()), max(high, block.max())
            is_varied = is_varied or np.any(block != sample[0].reshape(self.image_shape))
        return [int(low), int(high), int(np.median(sample.max(1))), int(is_varied)]

    def _advise(self, *, is_scattered: bool) -> None:
        """Turn read-ahead off for random draws, or the system would read a hundred neighbours with each image."""
        if not self._is_large or not hasattr(mmap, "MADV_RANDOM"):
            return
        for array in self._arrays:
            backing: object = array
            while isinstance(backing, np.ndarray):
                backing = backing.base
            if isinstance(backing, mmap.mmap):
                backing.madvise(mmap.MADV_RANDOM if is_scattered else mmap.MADV_NORMAL)

    def _hash(self) -> str:
        self._advise(is_scattered=False)
        content = hashlib.sha256(repr(self.image_shape).encode())
        with progress("Taking the images' digest", len(self)) as bar:
            for shard in self._shards:
                if not isinstance(shard, np.ndarray):
                    content.update(shard.digest.encode())
                    continue
                for block in blocks_of(shard):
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
