"""Converting encoded images, from files or from Parquet. What an earlier conversion has decoded is copied from it."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from math import prod
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from PIL import Image

from rst._runtime.storage import digest_of, memo_path, read_json, remembered
from rst.data.cache import FORMAT, READ_ERRORS, checked_entry, map_array, remove_conversion, save_array, source_of
from rst.data.encoded import Encoded, UnreadableImage, upright, upright_size
from rst.data.hashes import FILE_FACTS, original_hash, short_hash
from rst.data.preprocessing import Preprocessing
from rst.data.readers.base import Decoded, Options, Shard
from rst.data.readers.conversion import FACTS_FILE
from rst.data.readers.listing import Snapshot
from rst.data.threads import in_threads
from rst.errors import RstError

MAX_SIDE = 1024
LARGE_CONVERSION_BYTES = 4 * 10**9
_GREY_MODES = ("1", "L", "LA", "I", "I;16", "I;16L", "I;16B", "F")
T = TypeVar("T")


def decoded_with_facts(encoded: Encoded, prepare: Callable[[Image.Image, str], T]) -> tuple[T, np.void]:
    """What `prepare` makes of the image and its name, and its `FILE_FACTS`."""
    content = encoded.read()
    with Encoded(encoded.name, content).opened() as stored:
        has_frames, image = getattr(stored, "is_animated", False), upright(stored)
        facts = short_hash(content), original_hash(image), image.mode.startswith("I"), has_frames
        return prepare(image, encoded.name), np.array([facts], FILE_FACTS)[0]


def decode_all(
    images: Callable[[], Iterable[Encoded]],
    count: int,
    labels: np.ndarray | None,
    source: Path,
    options: Options,
    is_centre_crop: bool = False,
) -> Decoded:
    """All `count` images, in one shape. A broken one is noted and passed over, so that it costs no other's work."""
    warnings, unreadable, facts = list[str](), dict[int, str](), np.empty(count, FILE_FACTS)
    shape = shape_for(images(), options, source, warnings)
    preprocessing = Preprocessing(shape, not is_centre_crop, options.pixel_max)
    settings = [*shape, options.pixel_max, is_centre_crop]
    earlier, copied = _EarlierConversions(options.cache_dir, settings), Counter[Path | None]()
    if (size := count * prod(shape)) >= LARGE_CONVERSION_BYTES and next(iter(images())).content is None:
        # This cannot wait for the log, which is printed when all is read.
        advice = "data.convert=false would read the files as they are needed, and store no pixels."
        print(f"Converting {source} takes {size / 1e9:,.1f} GB in {options.cache_dir}. {advice}", file=sys.stderr)

    def decode_one(encoded: Encoded) -> tuple[Path | None, np.ndarray, np.void] | UnreadableImage:
        try:
            encoded = Encoded(encoded.name, content := encoded.read())
            return earlier.find(content) or (None, *decoded_with_facts(encoded, preprocessing.for_testing))
        except UnreadableImage as error:
            return error

    def blocks() -> Iterator[np.ndarray]:
        # This gives the shape even if no image can be read.
        yield np.empty((0, *shape), np.uint8)
        for row, result in enumerate(in_threads(decode_one, images(), chunk=32)):
            if isinstance(result, UnreadableImage):
                unreadable[row] = result.reason
            else:
                entry, pixels, facts[row] = result
                copied[entry] += 1
                yield pixels[None]

    def finish(folder: Path) -> dict[str, Any]:
        save_array(folder / FACTS_FILE, np.delete(facts, list(unreadable)))
        earlier.remove_replaced(copied)
        return {"preprocessing": settings}

    return Decoded(blocks(), count, labels, warnings=warnings, unreadable=unreadable, finish=finish)


def shape_for(images: Iterable[Encoded], options: Options, source: Path, warnings: list[str]) -> tuple[int, int, int]:
    """The (H, W, C) that the images get. What `options` leaves open is settled by a pass over their headers."""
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
    if not size and len(sizes) > 1:
        warnings.append(
            f"have {len(sizes):,} sizes. All get the commonest, {height}×{width}; data.image_size sets another."
        )
    return height, width, channels or 1


def without_pixels(
    images: Iterable[Encoded], count: int, labels: np.ndarray | None, source: Path, snapshot: Snapshot, options: Options
) -> Shard:
    """A training split of which an evaluation needs only the shape and the classes. Its pixels are placeholders.

    No image is decoded, and headers are read only while `data.image_size` and `data.channels` leave the shape open.
    """

    def read_headers() -> list[Any]:
        warnings: list[str] = []
        return [shape_for(images, options, source, warnings), warnings]

    key = ["shape", snapshot, count, options.size, options.channels]
    shape, warnings = remembered(memo_path(options.cache_dir, key), read_headers)
    for warning in warnings:
        options.log.warn(f"The images in {source} {warning}")
    placeholders = np.broadcast_to(np.uint8(0), (count, *shape))
    identity = digest_of([key, None if labels is None else labels.tolist()])
    return Shard(
        source, identity, snapshot, placeholders, None if labels is None else partial(np.asarray, labels), None
    )


class _EarlierConversions:
    """The images in a cache that were decoded with the same settings, by the hash of their encoded bytes."""

    def __init__(self, cache_dir: Path, settings: list[Any]) -> None:
        self._images: dict[Path, np.ndarray] = {}
        self._facts: dict[Path, np.ndarray] = {}
        self._places: dict[int, tuple[Path, int]] = {}
        # Of entries with the same images, the newest is the likeliest to be replaced now.
        with suppress(OSError):
            for file in sorted(cache_dir.glob(f"images/*/{FACTS_FILE}"), key=lambda file: file.stat().st_mtime_ns):
                with suppress(*READ_ERRORS):
                    folder = file.parent
                    if read_json(folder / "entry.json", newest_format=FORMAT).get("preprocessing") == settings:
                        checked_entry(folder, cache_dir)
                        self._images[folder] = map_array(folder / "images.npy")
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
            if source_of(folder)[1] in ("changed", "gone"):
                remove_conversion(folder)
