"""Image files: a folder of class folders, one flat folder, or a list of files."""

import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from rst._runtime.storage import digest_of, memo_path, remembered
from rst.data.encoded import Encoded, UnreadableImage
from rst.data.origins import PackedPaths
from rst.data.preprocessing import Preprocessing
from rst.data.readers import idx
from rst.data.readers.base import Candidates, Decoded, NoLabels, Options, Shard, Source
from rst.data.readers.conversion import converted
from rst.data.readers.direct import ImageFileArray, checked_files
from rst.data.readers.encoded_images import SEVERAL_FRAMES, decode_all, shape_for, without_pixels
from rst.data.readers.leftovers import could_hold_images
from rst.data.readers.listing import ListedFile, Listing, Snapshot, portable, walk
from rst.data.readers.names import SPLIT_WORDS, listed, plainest, split_of, visible_entries
from rst.data.stores import progress

_DIRECT_SIDE = 224


def find(listing: Listing, split: str) -> Candidates:
    """The subfolders that are named for the split. One called just "train" wins over train_old and the like."""
    named = [sub for sub in listing.subfolders if split_of(sub.name) == split and not idx.is_name(sub)]
    named = list(filter(could_hold_images, named)) or named
    return [(each,) for each in [sub for sub in named if sub.name.lower() in SPLIT_WORDS][:1] or plainest(named)]


def has_labels(source: Source, options: Options) -> bool:
    return any(map(_class_of, walk(source.paths[0])))


def read(source: Source, options: Options) -> list[Shard]:
    """The first level of subfolders gives the classes: below the folder, or below the one that all files share."""
    if (folder := source.paths[0]).is_dir():
        files = list(walk(folder))
        snapshot = Snapshot.of([folder], files)
        if options.section == "data":
            _check_class_folders(folder, files, source.split, options)
    else:
        paths = [path.absolute() for path in source.paths]
        folder = Path(os.path.commonpath([path.parent for path in paths]))
        files = [ListedFile.of(path.relative_to(folder).as_posix(), str(path)) for path in paths]
        snapshot = Snapshot.of([source.pattern] if source.pattern else paths)
    # This comes before any decoding, since a competition's unlabelled test images may be very many.
    if options.section == "data" and not any(map(_class_of, files)):
        raise NoLabels.of(folder)
    return [read_files(sorted(files), folder, snapshot, options)]


def _check_class_folders(folder: Path, files: list[ListedFile], split: str | None, options: Options) -> None:
    classes = set(map(_class_of, files)) - {""}
    present = {portable(entry.name) for entry in visible_entries(folder) if entry.is_dir()}
    # A test split takes its numbers from the training split, so a gap in it shifts none.
    if split in ("train", None) and (empty := sorted(present - classes)):
        options.log.warn(f"In {folder}, these folders hold no images and are no classes: {listed(empty)}.")
    inner = {tuple(file.name.split("/")[:2]) for file in files if file.name.count("/") > 1}
    if misplaced := sorted(f"{outer}/{name}" for outer, name in inner if name != outer and name in classes):
        options.log.warn(
            f"In {folder}, these are named as classes but count as the class that they lie in: {listed(misplaced)}."
        )


def read_files(files: list[ListedFile], folder: Path, snapshot: Snapshot, options: Options) -> Shard:
    """These image files in this order: converted, or left to be decoded on demand."""
    if not options.convert:
        if options.size is None:
            options.log.info(
                f"With data.convert=false, images are {_DIRECT_SIDE} pixels a side unless data.image_size is set."
            )
        options = replace(options, size=options.size or (_DIRECT_SIDE, _DIRECT_SIDE), channels=options.channels or 3)
    if not options.needs_pixels:
        options.log.set_aside(file.path for file in files)
        images = (Encoded(file.path) for file in files)
        return without_pixels(images, len(files), _classes(files), folder, snapshot, options)
    options.log.use(files)
    shard = (_converted if options.convert else _direct)(files, folder, snapshot, options)
    for row, reason in sorted(shard.unreadable.items()):
        options.log.unreadable(files[row].path, reason)
    return shard


def _converted(files: list[ListedFile], folder: Path, snapshot: Snapshot, options: Options) -> Shard:
    def is_readable(row: int) -> bool:
        with suppress(UnreadableImage):
            Preprocessing((1, 1, 3), pixel_max=options.pixel_max).read(files[row].path)
            return True
        return False

    content = remembered(memo_path(options.cache_dir, "image files", files), lambda: _content(files, folder))
    _warn_of_copies(content["copies"], folder, options)
    key = ["folder", content["digest"], options.size, options.channels]
    decode = partial(_decode, files, folder, options)
    shard = converted(folder, key, snapshot, options, decode, is_readable, is_encoded=True)
    paths = PackedPaths(file.path for row, file in enumerate(files) if row not in shard.unreadable)
    return replace(shard, find_origins=partial(list, [paths]))


def _decode(files: list[ListedFile], folder: Path, options: Options) -> Decoded:
    return decode_all(lambda: (Encoded(file.path) for file in files), len(files), _classes(files), folder, options)


def _direct(files: list[ListedFile], folder: Path, snapshot: Snapshot, options: Options) -> Shard:
    facts, unreadable = checked_files(files, folder, options)
    readable = [file for row, file in enumerate(files) if row not in unreadable]
    _warn_of_copies(_copies(readable, facts["bytes"].tolist()), folder, options)
    if with_frames := [readable[row].name for row in np.flatnonzero(facts["has_frames"])]:
        options.log.warn(f"The images in {folder} {SEVERAL_FRAMES.format(listed(with_frames))}")
    paths = PackedPaths(file.path for file in readable)
    preprocessing = Preprocessing(shape_for((), options, folder, []), False, options.pixel_max)
    images, classes = ImageFileArray(paths, preprocessing, facts), _classes(files)
    identity = digest_of(["direct", images.digest, images.shape, sorted(unreadable), list(map(_class_of, files))])
    read_labels = None if classes is None else partial(np.asarray, classes)
    return Shard(folder, identity, snapshot, images, read_labels, None, unreadable, partial(list, [paths]), facts, True)


def _class_of(file: ListedFile) -> str:
    return file.name.partition("/")[0] if "/" in file.name else ""


def _classes(files: list[ListedFile]) -> np.ndarray | None:
    return np.array(classes) if any(classes := list(map(_class_of, files))) else None


def _content(files: list[ListedFile], folder: Path) -> dict[str, Any]:
    """A digest of the files' classes and bytes, by which their conversion is found; and the copies among them."""
    content, hashes = hashlib.sha256(), []
    with progress(f"Reading {folder.name}", len(files)) as bar:
        for row, file in enumerate(files):
            try:
                encoded = Encoded(file.path).read()
            except UnreadableImage:
                encoded = f"file {row} cannot be opened".encode()
            content.update(f"{_class_of(file)}/{file.size}/".encode() + encoded)
            hashes.append(hash(encoded))
            bar.update()
    return {"digest": content.hexdigest()[:16], "copies": _copies(files, hashes)}


def _copies(files: list[ListedFile], hashes: Iterable[int]) -> str:
    first_with: dict[int, str] = {}
    pairs = ((file.name, first_with.setdefault(each, file.name)) for file, each in zip(files, hashes, strict=True))
    return listed([f"{name} = {first}" for name, first in pairs if name != first])


def _warn_of_copies(copies: str, folder: Path, options: Options) -> None:
    if copies:
        options.log.warn(f"In {folder}, some image files are copies, and count again: {copies}.")
