"""Image files: a folder of class folders, one flat folder, or a list of files."""

import hashlib
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from rst._runtime.storage import memo_path, remembered
from rst.data.encoded import Encoded, UnreadableImage
from rst.data.preprocessing import Preprocessing
from rst.data.readers import direct, idx
from rst.data.readers.base import Candidates, NoLabels, Options, Source
from rst.data.readers.encoded_images import EncodedImages
from rst.data.readers.leftovers import could_hold_images
from rst.data.readers.listing import ListedFile, Listing, Snapshot, portable, walk
from rst.data.readers.names import SPLIT_WORDS, listed, plainest, split_of, visible_entries
from rst.data.shards import Shard
from rst.data.stores import progress

_DIRECT_SIDE = 224


def find(listing: Listing, split: str) -> Candidates:
    """The subfolders that are named for the split. One called just "train" wins over train_old and the like."""
    named = [sub for sub in listing.subfolders if split_of(sub.name) == split and not idx.is_name(sub)]
    named = list(filter(could_hold_images, named)) or named
    return [(each,) for each in [sub for sub in named if sub.name.lower() in SPLIT_WORDS][:1] or plainest(named)]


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
    files.sort()
    labels = np.array(classes) if any(classes := list(map(_class_of, files))) else None
    # This comes before any decoding, since a competition's unlabelled test images may be very many.
    if options.section == "data" and labels is None:
        raise NoLabels.of(folder)
    return [replace(read_files(files, folder, snapshot, options), labels=labels)]


def _check_class_folders(folder: Path, files: list[ListedFile], split: str | None, options: Options) -> None:
    classes = set(map(_class_of, files)) - {""}
    present = {portable(entry.name) for entry in visible_entries(folder) if entry.is_dir()}
    # A test split takes its numbers from the training split, so a gap in it shifts none.
    if split in ("train", None) and (empty := sorted(present - classes)):
        options.log.warn(f"In {folder}, these folders hold no images and are no classes: {listed(empty)}.")
    inner = {tuple(file.name.split("/")[:2]) for file in files if file.name.count("/") > 1}
    if misplaced := sorted(f"{outer}/{name}" for outer, name in inner if name != outer and name in classes):
        finding = f"In {folder}, these are named as classes but lie in another class: {listed(misplaced)}."
        options.refuse_doubtful(finding, "Move or rename them")


def read_files(files: list[ListedFile], folder: Path, snapshot: Snapshot, options: Options) -> Shard:
    """These image files in this order: converted, or left to be decoded on demand."""
    if not options.convert:
        if options.size is None:
            options.log.info(
                f"With data.convert=false, images are {_DIRECT_SIDE} pixels a side unless data.image_size is set."
            )
        options = replace(options, size=options.size or (_DIRECT_SIDE, _DIRECT_SIDE), channels=options.channels or 3)
    images = EncodedImages(folder, len(files), lambda: (Encoded(file.path) for file in files), snapshot)
    if not options.needs_pixels:
        options.log.set_aside(file.path for file in files)
        return images.without_pixels(options)
    options.log.use(files)
    shard = _converted(images, files, options) if options.convert else direct.read(files, folder, options)
    for row, reason in sorted(shard.unreadable.items()):
        options.log.unreadable(files[row].path, reason)
    readable = [file for row, file in enumerate(files) if row not in shard.unreadable]
    assert shard.file_facts is not None
    _check_files(readable, shard.file_facts, folder, options)
    return replace(shard, paths=[file.path for file in readable], is_centre_crop=not options.convert)


def _check_files(files: list[ListedFile], facts: np.ndarray, folder: Path, options: Options) -> None:
    _, firsts, which = np.unique(facts["bytes"], return_index=True, return_inverse=True)
    rows = np.flatnonzero(firsts[which] != np.arange(len(files)))
    if copies := [f"{files[row].name} = {files[firsts[which[row]]].name}" for row in rows]:
        options.log.warn(f"In {folder}, some image files are copies, and count again: {listed(copies)}.")
    if with_frames := [files[row].name for row in np.flatnonzero(facts["has_frames"])]:
        options.log.warn(f"In {folder}, only the first of several frames is read of {listed(with_frames)}.")


def _converted(images: EncodedImages, files: list[ListedFile], options: Options) -> Shard:
    def is_readable(row: int) -> bool:
        with suppress(UnreadableImage):
            Preprocessing((1, 1, 3), pixel_max=options.pixel_max).read(files[row].path)
            return True
        return False

    content = remembered(memo_path(options.cache_dir, "folder's digest", files), lambda: _digest(files, images.source))
    return images.converted(["folder", content], options, is_readable)


def _class_of(file: ListedFile) -> str:
    return file.name.partition("/")[0] if "/" in file.name else ""


def _digest(files: list[ListedFile], folder: Path) -> str:
    """A digest of the files' classes and bytes, by which their conversion is found."""
    content = hashlib.sha256()
    for row, file in enumerate(progress(f"Reading {folder.name}", len(files), files)):
        try:
            encoded = Encoded(file.path).read()
        except UnreadableImage:
            encoded = f"file {row} cannot be opened".encode()
        content.update(f"{_class_of(file)}/{file.size}/".encode() + encoded)
    return content.hexdigest()[:16]
