"""Converting encoded images, from files or from Parquet. What an earlier conversion has decoded is copied from it."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from math import prod
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from PIL import Image

from rst._runtime.storage import digest_of, memo_path, read_json, remembered
from rst.data import cache
from rst.data.encoded import Encoded, UnreadableImage, each_decoded, upright, upright_size
from rst.data.hashes import FILE_FACTS, original_hash, short_hash
from rst.data.preprocessing import Preprocessing
from rst.data.readers.base import Options
from rst.data.readers.conversion import write_images
from rst.data.readers.listing import Snapshot
from rst.data.shards import Shard
from rst.errors import RstError

MAX_SIDE = 1024
LARGE_CONVERSION_BYTES = 4 * 10**9
_FACTS_FILE = "file_facts.npy"
_GREY_MODES = ("1", "L", "LA", "I", "I;16", "I;16L", "I;16B", "F")
T = TypeVar("T")


def decoded_with_facts(encoded: Encoded, prepare: Callable[[Image.Image, str], T]) -> tuple[T, np.void]:
    """What `prepare` makes of the image and its name, and its `FILE_FACTS`."""
    content = encoded.read()
    with Encoded(encoded.name, content).opened() as stored:
        has_frames, image = getattr(stored, "is_animated", False), upright(stored)
        facts = short_hash(content), original_hash(image), image.mode.startswith("I"), has_frames
        return prepare(image, encoded.name), np.array([facts], FILE_FACTS)[0]


@dataclass(frozen=True)
class EncodedImages:
    """The `count` images in the file or folder `source`, which `each()` goes through."""

    source: Path
    count: int
    each: Callable[[], Iterable[Encoded]]
    snapshot: Snapshot

    def converted(self, key: list[Any], options: Options, is_readable: Callable[[int], bool] | None = None) -> Shard:
        """All images in one shape, from the cache if they are there. `key` stands for the content of their files.

        `is_readable` retries an image that was unreadable during the conversion, which may have been the disk's fault.
        """

        def open_entry(folder: Path, entry: dict[str, Any]) -> Shard:
            images, facts = cache.map_array(folder / "images.npy"), cache.map_array(folder / _FACTS_FILE)
            unreadable = {int(row): reason for row, reason in entry["unreadable"].items()}
            # Any error here has the entry made again, and reaches the user only if the new entry raises it too.
            if is_readable and any(map(is_readable, unreadable)):
                raise RstError(f"An image in {self.source} can be read only at times: check its disk.")
            self._warn(entry["doubts"], options)
            identity = cache.entry_name([key, sorted(unreadable)] if unreadable else key)
            return Shard(images, self.source, identity, unreadable=unreadable, file_facts=facts)

        key = [*key, options.size, options.channels, *([] if options.convert_parquet else ["centre"])]
        if options.pixel_max:
            key.append(float(options.pixel_max))
        return cache.cached(options, key, self.source, self.snapshot, partial(self._convert, options), open_entry)

    def without_pixels(self, options: Options) -> Shard:
        """Placeholders, for a split of which only the shape and the classes are needed.

        No image is decoded, and headers are read only while `data.image_size` and `data.channels` leave the shape open.
        """
        key = ["shape", self.snapshot, self.count, options.size, options.channels]
        memo = memo_path(options.cache_dir, key)
        shape, doubts = remembered(memo, lambda: shape_for(self.each(), options, self.source))
        self._warn(doubts, options)
        return Shard(np.broadcast_to(np.uint8(0), (self.count, *shape)), self.source, digest_of(key))

    def _warn(self, doubts: list[str], options: Options) -> None:
        for doubt in doubts:
            options.log.warn(f"The images in {self.source} {doubt}")

    def _convert(self, options: Options, folder: Path) -> dict[str, Any]:
        shape, doubts = shape_for(self.each(), options, self.source)
        preprocessing = Preprocessing(shape, options.convert_parquet, options.pixel_max)
        settings = [*shape, options.pixel_max, not options.convert_parquet]
        earlier, copied = _EarlierConversions(options.cache_dir, settings), Counter[Path | None]()
        unreadable, facts = dict[int, str](), np.empty(self.count, FILE_FACTS)
        if (size := self.count * prod(shape)) >= LARGE_CONVERSION_BYTES and next(iter(self.each())).content is None:
            # This cannot wait for the log, which is printed when all is read.
            advice = "data.convert=false would read the files as they are needed, and store no pixels."
            cost = f"Converting {self.source} takes {size / 1e9:,.1f} GB in {options.cache_dir}."
            print(cost, advice, file=sys.stderr)

        def decode(encoded: Encoded) -> tuple[Path | None, np.ndarray, np.void]:
            encoded = Encoded(encoded.name, content := encoded.read())
            return earlier.find(content) or (None, *decoded_with_facts(encoded, preprocessing.for_testing))

        def blocks() -> Iterator[np.ndarray]:
            # This gives the shape even if no image can be read.
            yield np.empty((0, *shape), np.uint8)
            for row, result in enumerate(each_decoded(decode, self.each(), chunk=32)):
                if isinstance(result, UnreadableImage):
                    unreadable[row] = result.reason
                else:
                    entry, pixels, facts[row] = result
                    copied[entry] += 1
                    yield pixels[None]

        write_images(folder, blocks(), self.count, self.source)
        cache.save_array(folder / _FACTS_FILE, np.delete(facts, list(unreadable)))
        earlier.remove_replaced(copied)
        return {"doubts": doubts, "unreadable": unreadable, "preprocessing": settings}


def shape_for(images: Iterable[Encoded], options: Options, source: Path) -> tuple[tuple[int, int, int], list[str]]:
    """The (H, W, C) that the images get, and warnings that complete "The images in SOURCE …".

    What `options` leaves open is settled by a pass over their headers.
    """
    sizes: Counter[tuple[int, ...]] = Counter()
    size, channels = options.size, options.channels
    for encoded in images:
        if size and channels:
            break
        with suppress(UnreadableImage), encoded.opened() as image:
            sizes[upright_size(image)[::-1]] += 1
            channels = channels or (None if image.mode in _GREY_MODES else 3)
    if channels not in (None, 1, 3):
        raise RstError(f"{source} holds image files, which decode to 1 or 3 channels, not {channels}: give arrays.")
    height, width = size or min(sizes, key=lambda each: (-sizes[each], prod(each), each), default=(1, 1))
    if not size and max(height, width) > MAX_SIDE:
        raise RstError(
            f"{source} holds images of {height}×{width}, and the limit is {MAX_SIDE} pixels a side: "
            "set data.image_size, for example to 64."
        )
    doubt = f"have {len(sizes):,} sizes. All get the commonest, {height}×{width}; data.image_size sets another."
    return (height, width, channels or 1), [doubt] if not size and len(sizes) > 1 else []


class _EarlierConversions:
    """The images in a cache that were decoded with the same settings, by the hash of their encoded bytes."""

    def __init__(self, cache_dir: Path, settings: list[Any]) -> None:
        self._images: dict[Path, np.ndarray] = {}
        self._facts: dict[Path, np.ndarray] = {}
        self._places: dict[int, tuple[Path, int]] = {}
        # Of entries with the same images, the newest is the likeliest to be replaced now.
        with suppress(OSError):
            for file in sorted(cache_dir.glob(f"images/*/{_FACTS_FILE}"), key=lambda file: file.stat().st_mtime_ns):
                with suppress(*cache.READ_ERRORS):
                    folder = file.parent
                    if read_json(folder / "entry.json", newest_format=cache.FORMAT).get("preprocessing") == settings:
                        cache.checked_entry(folder, cache_dir)
                        self._images[folder] = cache.map_array(folder / "images.npy")
                        self._facts[folder] = facts = np.load(file)
                        self._places |= {each: (folder, row) for row, each in enumerate(facts["bytes"].tolist())}

    def find(self, content: bytes) -> tuple[Path, np.ndarray, np.void] | None:
        """The entry that has this encoded image, a copy of its pixels (H, W, C), and its `FILE_FACTS`."""
        if not self._places or (place := self._places.get(short_hash(content))) is None:
            return None
        folder, row = place
        return folder, self._images[folder][row].copy(), self._facts[folder][row]

    def remove_replaced(self, copied: Counter[Path | None]) -> None:
        """Delete the entries that gave most of their images to the new one, and whose own source has changed."""
        replaced = [folder for folder in self._images if 2 * copied[folder] > len(self._images[folder])]
        # This releases our own locks on them.
        self._images.clear()
        for folder in replaced:
            if cache.source_of(folder)[1] in ("changed", "gone"):
                cache.remove_conversion(folder)
