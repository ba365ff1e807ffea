"""Converting arrays of any usual type and axis order, once, into uint8 (N, H, W, C) in the cache."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from rst._runtime.storage import atomic_path, file_digest
from rst.data.cache import cached, entry_name, map_array, save_array
from rst.data.image_set import is_channel_first
from rst.data.preprocessing import WHITE_OF_16_BITS, scaled, stays_as_stored
from rst.data.readers.base import Options, Source
from rst.data.readers.listing import Snapshot
from rst.data.readers.stored_array import StoredArray
from rst.data.shards import Shard
from rst.data.stores import blocks_of, progress
from rst.errors import RstError

# Resizing and colour conversions in floats overshoot a little; less than half a grey level is harmless.
_SLACK = 0.49 / 255
T = TypeVar("T")


class Loaded(NamedTuple):
    """The content of a data file, as the file has it."""

    images: np.ndarray | StoredArray
    labels: np.ndarray | None = None
    class_names: tuple[str, ...] | None = None


def converted(source: Path, files: list[Path], key: list[Any], options: Options, load: Callable[[], Loaded]) -> Shard:
    """What `load` gives, from the cache if it is there. `key` stands for the content of the files."""

    def make(folder: Path) -> dict[str, Any]:
        images, labels, class_names = load()
        if labels is not None:
            save_array(folder / "labels.npy", labels)
        facts = _convert(images, folder, source, options.pixel_max)
        return {"class_names": class_names, "has_labels": labels is not None, **facts}

    def open_entry(folder: Path, entry: dict[str, Any]) -> tuple[Shard, bool]:
        labels = np.load(folder / "labels.npy") if entry["has_labels"] else None
        names = tuple(entry["class_names"]) if entry["class_names"] else None
        if scale := entry.get("scale"):
            options.scales.setdefault(tuple(scale), source)
        shard = Shard(map_array(folder / "images.npy"), source, entry_name(key), labels, names)
        return shard, bool(scale) and entry["is_rounded"]

    if options.pixel_max:
        key = [*key, float(options.pixel_max)]
    shard, is_rounded = cached(options, key, source, Snapshot.of(files), make, open_entry)
    # No figure is measured on a pool, so rounding it cannot make one wrong.
    if is_rounded and options.section == "data":
        options.refuse_doubtful(
            f"The images in {source} are floats between the 256 levels of 8 bits. Rounding them moves a pixel by up "
            "to 0.5/255, which can undo an adversarial perturbation.",
            "Save them as uint8",
        )
    return shard


def each_converted(kind: str, load: Callable[[Path], Loaded], source: Source, options: Options) -> list[Shard]:
    """The reader of a format in which `load` reads each file on its own."""
    return [
        converted(file, [file], [kind, content_of([file], options)], options, partial(load, file))
        for file in source.paths
    ]


def content_of(files: Sequence[Path], options: Options) -> list[str]:
    """The digests of files that are about to be read."""
    options.log.use(files)
    return [file_digest(file, options.cache_dir) for file in files]


def write_images(folder: Path, blocks: Iterable[np.ndarray], count: int, source: Path) -> None:
    """Store blocks (n, H, W, C) of up to `count` images as the entry's images.npy. The first block gives the shape."""
    if not count:
        raise RstError(f"{source} holds no images.")
    header, written = {"descr": "|u1", "fortran_order": False}, 0
    # Plain writes report a full disk as an error; writes through a mapping would end the process with SIGBUS.
    with (
        atomic_path(folder / "images.npy") as temporary,
        temporary.open("wb") as file,
        progress(f"Converting {source.name}", count) as bar,
    ):
        for block in blocks:
            if not file.tell():
                np.lib.format.write_array_header_1_0(file, header | {"shape": block.shape})
            file.write(block.tobytes())
            written += len(block)
            bar.update(len(block))
        # NumPy pads a header so that it keeps its length whatever the number of rows.
        file.seek(0)
        np.lib.format.write_array_header_1_0(file, header | {"shape": (written, *block.shape[1:])})


def channel_last(images: np.ndarray, source: Path) -> np.ndarray:
    """A view (n, H, W, C) of (n, H, W), (n, H, W, C) or (n, C, H, W)."""
    if images.ndim not in (3, 4) or 0 in images.shape[1:]:
        raise RstError(f"{source} holds an array of shape {images.shape}: images have shape (N, H, W, C).")
    if images.ndim == 3:
        return images[..., None]
    return images.transpose(0, 2, 3, 1) if is_channel_first(images.shape) else images


def on_one_scale(read: Callable[[Options], T], options: Options) -> T:
    """Call `read`, and check that all files got one scale: a dark file alone would be scaled to look brighter."""
    result, scales = read(options), options.scales
    if ("uint16", 255) in scales and ("uint16", WHITE_OF_16_BITS) in scales:
        return read(replace(options, pixel_max=WHITE_OF_16_BITS))
    if ("float", 1) in scales and ("float", 255) in scales:
        options.refuse_doubtful(
            f"The pixels have two scales: 0 to 1 in {scales['float', 1]}, and 0 to 255 in {scales['float', 255]}.",
            f"Set {options.section}.pixel_max=255 if the first is just dark",
        )
    return result


def _convert(images: np.ndarray | StoredArray, folder: Path, source: Path, pixel_max: float | None) -> dict[str, Any]:
    """Store the images. If they had to be scaled, returns on which `scale`, and whether that `is_rounded`."""
    blocks = images.blocks if isinstance(images, StoredArray) else partial(blocks_of, images)
    count, dtype = images.shape[0], images.dtype
    if stays_as_stored(dtype, pixel_max) or not count:
        write_images(folder, (channel_last(block, source) for block in blocks()), count, source)
        return {}
    if dtype.kind not in "biuf":
        raise RstError(f"{source} holds images of type {dtype}: save them as one uint8 array (N, H, W, C).")
    white = pixel_max or _white(blocks(), dtype, source)
    facts = {"scale": ("float" if dtype.kind == "f" else dtype.name, white), "is_rounded": False}

    def pixels() -> Iterator[np.ndarray]:
        for block in blocks():
            rounded = scaled(block, white, source)
            if dtype.kind == "f" and not facts["is_rounded"]:
                # The limit allows for the error with which the type itself stores a level.
                moved = np.abs(block.astype(np.float32) * (255 / white) - rounded).max()
                facts["is_rounded"] = bool(moved > max(0.02, 255 * np.finfo(dtype).eps))
            yield channel_last(rounded, source)

    write_images(folder, pixels(), count, source)
    return facts


def _white(blocks: Iterable[np.ndarray], dtype: np.dtype, source: Path) -> float:
    """The value that stands for white. All blocks decide together, so that a dark block is scaled like the rest."""
    ranges = np.array([(block.min(), block.max()) for block in blocks], np.float64)
    low, high = ranges.min(), ranges.max()
    if dtype.kind in "bf" and low >= -_SLACK and high <= 1 + _SLACK:
        return 1
    if dtype.kind == "u" and dtype.itemsize == 2 and high > 255:
        return WHITE_OF_16_BITS
    if low > -0.01 and high < 255.5 and (dtype.kind != "f" or high > 2):
        return 255
    raise RstError(
        f"{source} holds pixels from {low:.4g} to {high:.4g}: undo any normalisation, and save them as uint8 or as "
        "floats in [0, 1]. If 0 is black, data.pixel_max can say which value is white."
    )
