"""The cache of converted images: made once, under a lock, and mapped from then on."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import numpy as np

from rst._runtime.storage import (
    atomic_path,
    digest_of,
    file_digest,
    locked,
    read_json,
    remove_partial_files,
    write_json,
)
from rst.data.image_set import describe_shape
from rst.data.readers.base import Part
from rst.data.stores import progress
from rst.errors import RstError

# Raise this whenever a reader would turn the same file into other pixels or labels.
FORMAT = 1
T = TypeVar("T")


@dataclass(frozen=True)
class Decoded:
    """A reader's output: blocks of uint8 images (n, H, W, C), and the labels as the files have them."""

    blocks: Iterable[np.ndarray]
    count: int
    labels: np.ndarray | None = None
    class_names: tuple[str, ...] | None = None


def cached(
    cache_dir: Path,
    key: Any,
    source: Path,
    make: Callable[[Path], dict[str, Any]],
    load: Callable[[Path, dict[str, Any]], T],
) -> T:
    """Load the entry for `key`. If it is missing or damaged, `make` first fills its folder and describes it."""
    folder = cache_dir / "images" / f"v{FORMAT}-{digest_of(key)}"
    marker = folder / "entry.json"

    def load_entry() -> T:
        return load(folder, read_json(marker, newest_format=FORMAT))

    with suppress(OSError, ValueError, EOFError):
        return load_entry()
    try:
        with locked(folder / "lock", f"a copy of {source} that can be mapped"):
            with suppress(OSError, ValueError, EOFError):
                return load_entry()
            remove_partial_files(folder)
            write_json(marker, {"format": FORMAT, "source": ascii(str(source))[1:-1], **make(folder)})
            return load_entry()
    except OSError as error:
        raise RstError(f"Cannot write {folder}: {error.strerror}. Make room, or set cache_dir.") from error


def converted(source: Path, key: Any, cache_dir: Path, decode: Callable[[], Decoded]) -> Part:
    """The images that `decode` gives. `key` stands for the content of its files and for its options."""

    def make(folder: Path) -> dict[str, Any]:
        decoded = decode()
        if not decoded.count:
            raise RstError(f"{source} holds no images.")
        with atomic_path(folder / "images.npy") as temporary, temporary.open("wb") as file:
            _write_images(file, decoded, source)
        if decoded.labels is not None:
            save_array(folder / "labels.npy", decoded.labels)
        return {"has_labels": decoded.labels is not None, "class_names": decoded.class_names}

    def load(folder: Path, entry: dict[str, Any]) -> Part:
        labels = partial(np.asarray, map_array(folder / "labels.npy")) if entry["has_labels"] else None
        names = tuple(entry["class_names"]) if entry["class_names"] else None
        return Part(source, folder.name, map_array(folder / "images.npy"), labels, names)

    return cached(cache_dir, key, source, make, load)


def content_of(files: Iterable[Path], cache_dir: Path) -> list[str]:
    return [file_digest(file, cache_dir) for file in files]


def save_array(target: Path, array: np.ndarray) -> None:
    with atomic_path(target) as temporary, temporary.open("wb") as file:
        np.save(file, array, allow_pickle=False)


def map_array(path: Path) -> np.ndarray:
    return np.asarray(np.load(path, mmap_mode="r"))


def _write_images(file: BinaryIO, decoded: Decoded, source: Path) -> None:
    # Plain writes report a full disk as an error; writes through a mapping would end the process with SIGBUS.
    with progress(f"Converting {source.name}", decoded.count) as bar:
        for block in _of_one_shape(decoded.blocks, source):
            if file.tell() == 0:
                header = {"descr": "|u1", "fortran_order": False, "shape": (decoded.count, *block.shape[1:])}
                np.lib.format.write_array_header_1_0(file, header)
            file.write(np.ascontiguousarray(block).data)
            bar.update(len(block))


def _of_one_shape(blocks: Iterable[np.ndarray], source: Path) -> Iterator[np.ndarray]:
    first = None
    for block in blocks:
        first = first or block.shape[1:]
        if block.shape[1:] != first:
            raise RstError(f"{source} mixes images of {describe_shape(first)} and {describe_shape(block.shape[1:])}.")
        yield block
