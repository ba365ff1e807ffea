"""What backs an ImageSet: its shards read as one, with a digest of their content and a hash of each image."""

import hashlib
import mmap
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property, partial
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from rst._runtime.storage import memo_path, remembered
from rst.data.array_memo import recall_array, remember_array
from rst.data.hashes import pixel_hashes
from rst.data.origins import relative_name
from rst.data.preprocessing import Preprocessing
from rst.data.shards import ImageFileArray, RandomCrops, Shard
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


def progress(description: str, total: int | None, images: Iterable[Any] | None = None) -> tqdm:
    """A bar over images that shows itself only if the work takes a while. Iterate over it, or update it."""
    return tqdm(images, description, total, unit=" images", unit_scale=True, delay=2, mininterval=1, leave=False)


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


class Pixels:
    """The images of some shards, read as if they were joined.

    `memo` is a file that remembers their digest. If they were read from the user's files, `root` is the folder from
    which on those are named.
    """

    def __init__(self, shards: Sequence[Shard], memo: Path | None = None, root: Path | None = None) -> None:
        self._shards, self._memo, self._root = shards, memo, root
        self._hashes: np.ndarray | None = None
        self._arrays = [shard.images for shard in shards if isinstance(shard.images, np.ndarray)]
        self._starts = np.cumsum([0, *(len(shard.images) for shard in shards)])
        self._nbytes = sum(array.nbytes for array in self._arrays)
        _, height, width, channels = shards[0].images.shape
        self.image_shape: tuple[int, int, int] = (height, width, channels)
        self.preprocessing = Preprocessing(self.image_shape)
        self.is_direct = not self._arrays
        """Whether every image is decoded from its file when it is taken."""

    def __len__(self) -> int:
        return int(self._starts[-1])

    def take(self, rows: np.ndarray, crops: RandomCrops | None = None) -> np.ndarray:
        """A copy (n, H, W, C) of these rows. `crops` apply to image files only."""
        if self._nbytes > READ_AHEAD_UP_TO_BYTES and len(rows):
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
        owners, places = self._located(rows)
        for owner in np.unique(owners):
            stored, is_own = self._shards[owner].images, owners == owner
            if isinstance(stored, np.ndarray):
                images[is_own] = stored[places[is_own]]
            else:
                images[is_own] = stored.decode(places[is_own], crops and crops._replace(seeds=crops.seeds[is_own]))
        return images

    def _located(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each row, the number of its shard and its position there."""
        owners = np.searchsorted(self._starts, rows, side="right") - 1
        return owners, rows - self._starts[owners]

    def file_names(self, rows: np.ndarray) -> list[str] | None:
        if self._root is None or not any(shard.paths for shard in self._shards):
            return None
        places = ((self._shards[owner].paths, place) for owner, place in zip(*self._located(rows), strict=True))
        return [relative_name(paths[place], self._root) if paths else "" for paths, place in places]

    def source_names(self, rows: np.ndarray) -> list[str] | None:
        if self._root is None:
            return None
        name = cache(partial(relative_name, root=self._root))
        places = ((self._shards[owner], place) for owner, place in zip(*self._located(rows), strict=True))
        return [name(os.path.dirname(each.paths[place]) if each.paths else each.source) for each, place in places]  # noqa: PTH120

    def hashes(self, cache_dir: Path | None) -> np.ndarray:
        """uint64 (N, k), any of which identifies an image. The first is that of its pixels before any resizing."""
        if self._hashes is None:
            is_large = self._nbytes >= REMEMBER_HASHES_FROM_BYTES
            memo = memo_path(cache_dir, "hashes of images", self.digest) if cache_dir and is_large else None
            if not memo or (hashes := recall_array(memo)) is None:
                hashes = self._hash_each()[:, None]
                if memo:
                    remember_array(memo, hashes)
            if any(shard.file_facts is not None for shard in self._shards):
                hashes = hashes.repeat(3, axis=1)
            for start, shard in zip(self._starts, self._shards, strict=False):
                if (facts := shard.file_facts) is not None:
                    hashes[start : start + len(facts), :2] = np.stack([facts["original"], facts["bytes"]], 1)
            self._hashes = hashes
        return self._hashes

    def _hash_each(self) -> np.ndarray:
        """uint64 (N,), of the pixels as they are stored. Files that are read directly are not decoded for this."""
        blocks = self._blocks("Hashing the images")
        parts = (pixel_hashes(block) if isinstance(block, np.ndarray) else block.facts["original"] for block in blocks)
        return np.concatenate([np.empty(0, np.uint64), *parts])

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
        if self._nbytes <= READ_AHEAD_UP_TO_BYTES or not hasattr(mmap, "MADV_RANDOM"):
            return
        for array in self._arrays:
            backing: object = array
            while isinstance(backing, np.ndarray):
                backing = backing.base
            if isinstance(backing, mmap.mmap):
                backing.madvise(mmap.MADV_RANDOM if is_scattered else mmap.MADV_NORMAL)

    def _hash(self) -> str:
        content = hashlib.sha256(repr(self.image_shape).encode())
        for block in self._blocks("Taking the images' digest"):
            content.update(np.ascontiguousarray(block).data if isinstance(block, np.ndarray) else block.digest.encode())
        return content.hexdigest()[:16]

    def _blocks(self, description: str) -> Iterator[np.ndarray | ImageFileArray]:
        """One pass over all images, with a progress bar. Files that are read directly come undecoded, as one block."""
        self._advise(is_scattered=False)
        with progress(description, len(self)) as bar:
            for shard in self._shards:
                for block in blocks_of(shard.images) if isinstance(shard.images, np.ndarray) else [shard.images]:
                    yield block
                    bar.update(len(block))
