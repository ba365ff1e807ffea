"""Converting images once into an array in the cache, which is mapped from then on."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from rst._runtime.storage import atomic_path, file_digest
from rst.data.cache import cached, entry_name, map_array, save_array
from rst.data.image_set import describe_shape
from rst.data.readers.base import Decoded, Options, Shard
from rst.data.readers.listing import Snapshot
from rst.data.stores import progress
from rst.errors import RstError

FACTS_FILE = "file_facts.npy"


def converted(
    source: Path,
    key: list[Any],
    snapshot: Snapshot,
    options: Options,
    decode: Callable[[], Decoded],
    is_readable: Callable[[int], bool] = lambda row: False,
    *,
    is_encoded: bool = False,
) -> Shard:
    """The images that `decode` gives. `key` stands for the content of its files, and for the shape that it gives.

    `is_readable` retries an image that was unreadable during the conversion, which may have been the disk's fault.
    If `is_encoded`, the entry also has the facts of the images' files.
    """

    def make(folder: Path) -> dict[str, Any]:
        decoded = decode()
        if not decoded.count:
            raise RstError(f"{source} holds no images.")
        with atomic_path(folder / "images.npy") as temporary, temporary.open("wb") as file:
            _write_images(file, decoded, source)
        if decoded.labels is not None:
            save_array(folder / "labels.npy", decoded.labels)
        facts = {"class_names": decoded.class_names, "has_labels": decoded.labels is not None}
        return facts | {"doubts": decoded.warnings, "unreadable": decoded.unreadable} | decoded.finish(folder)

    def load(folder: Path, entry: dict[str, Any]) -> tuple[Shard, bool]:
        images = map_array(folder / "images.npy")
        labels = partial(np.asarray, map_array(folder / "labels.npy")) if entry["has_labels"] else None
        names = tuple(entry["class_names"]) if entry["class_names"] else None
        unreadable = {int(row): reason for row, reason in entry.get("unreadable", {}).items()}
        # Any error here has the entry made again, and reaches the user only if the new entry raises it too.
        if any(map(is_readable, unreadable)):
            raise RstError(f"An image in {source} can be read only at times: check its disk.")
        if scale := entry.get("scale"):
            options.scales.setdefault(tuple(scale), source)
        for warning in entry.get("doubts", ()):
            options.log.warn(f"The images in {source} {warning}")
        identity = entry_name([key, sorted(unreadable)] if unreadable else key)
        facts = map_array(folder / FACTS_FILE) if is_encoded else None
        shard = Shard(source, identity, snapshot, images, labels, names, unreadable, file_facts=facts)
        return shard, bool(scale) and entry["is_rounded"]

    if options.pixel_max:
        key = [*key, float(options.pixel_max)]
    shard, is_rounded = cached(options, key, source, snapshot, make, load)
    # No figure is measured on a pool, so rounding it cannot make one wrong.
    if is_rounded and options.section == "data":
        options.refuse_doubtful(
            f"The images in {source} are floats between the 256 levels of 8 bits. Rounding them moves a pixel by up "
            "to 0.5/255, which can undo an adversarial perturbation.",
            "Save them as uint8",
        )
    return shard


def converted_file(kind: str, files: list[Path], options: Options, decode: Callable[..., Decoded]) -> Shard:
    """The images that `decode(*files, pixel_max)` gives, which lie in the first of the files."""
    key = [kind, content_of(files, options)]
    return converted(files[0], key, Snapshot.of(files), options, partial(decode, *files, pixel_max=options.pixel_max))


def content_of(files: Sequence[Path], options: Options) -> list[str]:
    """The digests of files that are about to be read."""
    options.log.use(files)
    return [file_digest(file, options.cache_dir) for file in files]


def _write_images(file: BinaryIO, decoded: Decoded, source: Path) -> None:
    # Plain writes report a full disk as an error; writes through a mapping would end the process with SIGBUS.
    def write_header(count: int) -> None:
        file.seek(0)
        np.lib.format.write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": (count, *shape)})

    shape: tuple[int, ...] = ()
    with progress(f"Converting {source.name}", decoded.count) as bar:
        for block in decoded.blocks:
            if not shape:
                shape = block.shape[1:]
                write_header(0)
            if block.shape[1:] != shape:
                raise RstError(
                    f"{source} mixes images of {describe_shape(shape)} and {describe_shape(block.shape[1:])}."
                )
            file.write(block.tobytes())
            bar.update(len(block))
    # NumPy pads a header so that it keeps its length whatever the number of rows.
    write_header(decoded.count - len(decoded.unreadable))
