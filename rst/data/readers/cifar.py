"""CIFAR-10 and CIFAR-100 as torchvision keeps them: the folder of pickled batches, or its archive.

torchvision's own reader would unpack the archive into the user's folder, and refuses any batch but the original.
"""

import io
import tarfile
import zlib
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from rst.data.bad_files import reading
from rst.data.readers.base import Candidates, Options, Source
from rst.data.readers.conversion import Loaded, content_of, converted
from rst.data.readers.listing import Listing
from rst.data.readers.pickles import images_and_labels, text_of, unpickle, unpickled
from rst.data.shards import Shard
from rst.errors import RstError

_BATCHES = {
    "train": ([f"data_batch_{number}" for number in range(1, 6)], ["train"]),
    "test": (["test_batch"], ["test"]),
}
_META = ("batches.meta", "meta")


def is_archive(file: Path) -> bool:
    name = file.name.lower()
    with suppress(EOFError, zlib.error):
        return name.endswith((".tar.gz", ".tgz", ".tar")) or (name.endswith(".gz") and tarfile.is_tarfile(file))
    return False


def is_packed(file: Path, folders: Collection[Path]) -> bool:
    """Whether it is CIFAR's archive, and not also there unpacked, as torchvision leaves it."""
    stem = file.name.lower().partition("python")[0]
    is_unpacked = any(folder.name.lower().startswith(stem) for folder in folders)
    return stem.startswith("cifar") and is_archive(file) and not is_unpacked


def _batches_of(split: str, present: Collection[str]) -> list[str]:
    """The files that make up the split, if any of them is among those present."""
    return next((names for names in _BATCHES.get(split, ()) if any(name in present for name in names)), [])


def find(listing: Listing, split: str) -> Candidates:
    return [(listing.folder,)] if _batches_of(split, {file.name for file in listing.files}) else []


def read(source: Source, options: Options) -> list[Shard]:
    [path], split = source.paths, str(source.split)
    files = [path]
    if path.is_dir():
        present = {file.name for file in path.iterdir() if file.is_file()}
        files = [path / name for name in (*_batches_of(split, present), *(name for name in _META if name in present))]

    def load() -> Loaded:
        contents = {file.name: unpickled(file) for file in files} if path.is_dir() else _unpacked(path, split)
        return _join(contents, split, path)

    key = ["cifar", content_of(files, options), *([] if path.is_dir() else [split])]
    return [converted(path, files, key, options, load)]


def _unpacked(path: Path, split: str) -> dict[str, dict[str, Any]]:
    wanted, contents = {*_META, *(name for names in _BATCHES[split] for name in names)}, {}
    with reading(path, "a CIFAR archive"), tarfile.open(path) as archive:
        for member in archive:
            name = PurePosixPath(member.name).name
            if name in wanted and member.isfile() and (file := archive.extractfile(member)):
                contents[name] = unpickle(io.BytesIO(file.read()), path)
    return contents


def _join(contents: dict[str, dict[str, Any]], split: str, source: Path) -> Loaded:
    names = _batches_of(split, contents)
    if not names or not set(names) <= set(contents):
        raise RstError(
            f"{source} lacks CIFAR's {split} batches, and no other archive is read: unpack it, and give the folder."
        )
    with reading(source if source.is_file() else source / names[0], "a CIFAR batch"):
        batches = [images_and_labels(contents[name], source / name) for name in names]
        images = np.concatenate([images for images, _ in batches])
        labels = np.concatenate([labels for _, labels in batches if labels is not None])
    meta = next((contents[name] for name in _META if name in contents), {})
    class_names = tuple(map(text_of, meta.get("label_names") or meta.get("fine_label_names") or ()))
    return Loaded(images, labels, class_names or None)
