"""Which files under a path hold a split or a pool. docs/data.md describes each layout.

This module goes by names, and offers every `Source` that fits, the preferred one first. It need not be complete:
whatever is not read is named afterwards (leftovers.py), and the keys `format`, `train` and `test` choose otherwise.
"""

import copy
import glob
import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from rst.data.readers import arrays, cifar, folders, idx, tables
from rst.data.readers.formats import DATA_SUFFIXES, Source, format_of
from rst.data.readers.leftovers import could_hold_images, describe_unsupported
from rst.data.readers.names import SPLIT_WORDS, is_hidden, listed, natural_order, plainest, qualifiers, split_of
from rst.errors import RstError

TEST_SPLITS = ("test", "val")
# Enough for the hub's cache: snapshots/REVISION/plain_text/.
_SEARCH_DEPTH = 3
# Looked for only where nothing else fits, since they often lie beside a converted copy that is meant.
_LAST_RESORTS = {"idx", "table"}


class _Listing:
    """One folder's visible entries. Image files, which may be very many, stay plain names."""

    def __init__(self, folder: Path) -> None:
        with os.scandir(folder) as found:
            entries = [entry for entry in found if not is_hidden(entry.name)]
        files = [entry.path for entry in entries if not entry.is_dir()]
        self.subfolders = sorted((Path(entry) for entry in entries if entry.is_dir()), key=natural_order)
        self.images = [file for file in files if file.lower().endswith(folders.SUFFIXES)]
        self.files = sorted(map(Path, set(files) - set(self.images)), key=natural_order)


class Finder:
    def __init__(self, formats: Collection[str], *, is_pool: bool = False) -> None:
        self._formats, self._is_pool = set(formats), is_pool
        self._list = cache(_Listing)

    def root(self, path: Path, splits: Sequence[str]) -> Path | None:
        """`path`, or the nearest file or folder below it, that has one of the splits."""
        first_resorts = copy.copy(self)
        first_resorts._formats = self._formats - _LAST_RESORTS
        for finder in (first_resorts, self):
            level = [path]
            for _ in range(_SEARCH_DEPTH + 1):
                roots = [place for place in level if any(any(finder.split(place, split)) for split in splits)]
                if len(roots) > 1:
                    raise RstError(f"{path} holds several data sets ({listed(roots)}): give one of them.")
                if roots:
                    return roots[0]
                listings = [self._list(place) for place in level if place.is_dir()]
                level = [sub for each in listings for sub in each.subfolders if sub.name.lower() not in SPLIT_WORDS]
                level += [file for each in listings for file in each.files if cifar.is_packed(file, level)]
        return None

    def split(self, root: Path, split: str) -> Iterator[Source]:
        return (source for source in self._split(root, split) if source.format in self._formats)

    def whole(self, path: Path, split: str | None = None) -> Iterator[Source]:
        """A file, or a folder that is not divided into splits."""
        if self._is_table(path) and any(folders.walk(path.parent)):
            return iter([self._of_table(path, path.parent, split)])
        if path.is_file():
            return iter([Source(format_of(path) or "unknown", (path,), split, is_explicit=True)])
        return (source for source in self._whole(path, split) if source.format in self._formats)

    def chosen(self, key: str, path: Path, root: Path, split: str | None) -> list[Source]:
        """What a key names: a file, a folder, a label table for the images under `root`, or a glob."""
        if self._is_table(path):
            return [self._of_table(path, root, split)]
        names = [str(path)] if path.exists() else glob.glob(str(path), recursive=True)  # noqa: PTH207
        matches = sorted(map(Path, names), key=natural_order)
        if not matches:
            raise RstError(f"{key}={path} does not exist.")
        images = [str(match) for match in matches if format_of(match) == "folders" and "folders" in self._formats]
        if files := self._parts(matches, images) or list(map(Path, images)):
            files += [labels for file in files if (labels := arrays.labels_beside(file)) and key != "pool.path"]
            return [Source(str(format_of(files[0])), tuple(dict.fromkeys(files)), split, is_explicit=path.exists())]
        usable = [match for match in matches if could_hold_images(match)] or matches
        return [self.pool(match) if self._is_pool else first_of(self.whole(match, split), match) for match in usable]

    def pool(self, path: Path) -> Source:
        """Everything in a file or folder; but of a data set with splits, only the training images."""
        has_parts = path.is_dir() and self._parts(self._list(path).files, self._list(path).images)
        root = None if has_parts else self.root(path, ["train"])
        return first_of(self.split(root, "train") if root else self.whole(path), path)

    def _split(self, root: Path, split: str) -> Iterator[Source]:
        if root.is_file():
            if cifar.is_archive(root) and split != "val":
                yield Source("cifar", (root,), split)
            elif format_of(root) == "npz" and arrays.has_split(root, split):
                yield Source("npz", (root,), split)
            return
        listing = self._list(root)
        if cifar.batches_of(split, {file.name for file in listing.files}):
            yield Source("cifar", (root,), split)
        named = [file for file in listing.files if split_of(file.stem) == split]
        for suffix, name in DATA_SUFFIXES.items():
            if files := [file for file in named if file.suffix.lower() == suffix]:
                yield Source(name, _one_set(files, split), split)
        candidates = [folder for folder in self._split_folders(root, split) if self._is_split(folder)]
        if len(candidates) > 1:
            yield self._question("folders", candidates, split)
        elif candidates:
            yield from self._whole(candidates[0], split)
        if files := [file for file in listing.files if format_of(file) == "npz" and arrays.has_split(file, split)]:
            # Each of these is a whole data set, unless the names only number or letter them as parts.
            files = plainest(files)
            kinds = {frozenset(word for word in qualifiers(file.stem) if len(word) > 1) for file in files}
            yield Source("npz", tuple(files), split) if len(kinds) == 1 else self._question("npz", files, split)
        yield from self._only("idx", idx.images_among(listing.files, split), split)
        if "table" in self._formats and not candidates:
            yield from self._tabled(root, tables.of_split(listing.files, split), split)

    def _whole(self, outer: Path, split: str | None) -> Iterator[Source]:
        folder = outer
        while len(inner := self._list(folder).subfolders) == 1 and self._only_wraps(folder, inner[0]):
            folder = inner[0]
        listing = self._list(folder)
        files = self._parts(listing.files, listing.images)
        if not files and not listing.images:
            # Parts one level down, as in data/ or in a folder for each part.
            below = map(self._list, listing.subfolders)
            files = [file for each in below for file in self._parts(each.files, each.images)]
        if files and self._is_pool:
            files = [file for file in files if split_of(file.stem) not in TEST_SPLITS] or files
            yield Source(str(format_of(files[0])), tuple(files), split)
        elif files:
            yield Source(str(format_of(files[0])), _one_set(files, split), split)
        # Class folders come before a table, and a table before a folder without classes.
        by_folder = [Source("folders", (folder,), split)] if any(folders.walk(folder)) else []
        by_table = self._tabled(outer, self._tables_of(outer, folder), split or split_of(outer.name))
        for sources in (by_folder, by_table) if len(listing.subfolders) > 1 else (by_table, by_folder):
            yield from sources
        yield from self._only("idx", idx.images_among(listing.files, None), split)

    def _parts(self, files: Sequence[Path], images: Sequence[str]) -> list[Path]:
        """The data files among `files`, unless image files lie beside them and take more bytes than they do.

        So part1.npz is read and not preview.png, but a folder of photographs is read and not its features.npy.
        """
        data = [file for file in files if DATA_SUFFIXES.get(file.suffix.lower()) in self._formats]
        if data and "folders" in self._formats and sum(map(os.path.getsize, images)) > sum(map(os.path.getsize, data)):
            return []
        return data

    def _split_folders(self, root: Path, split: str) -> list[Path]:
        named = [sub for sub in self._list(root).subfolders if split_of(sub.name) == split and not idx.is_name(sub)]
        named = [folder for folder in named if could_hold_images(folder)] or named
        return [folder for folder in named if folder.name.lower() in SPLIT_WORDS][:1] or plainest(named)

    def _is_split(self, folder: Path) -> bool:
        """A folder called "train" that holds only images, among other such folders, is the class of trains."""
        inside = self._list(folder)
        return bool(
            inside.subfolders
            or any(file.suffix.lower() in DATA_SUFFIXES for file in inside.files)
            or all(split_of(sibling.name) for sibling in self._list(folder.parent).subfolders)
            or any(table.parent == folder or split_of(table.stem) for table in self._tables_of(folder, folder))
        )

    def _only_wraps(self, folder: Path, inner: Path) -> bool:
        """As when seg_train.zip is unpacked to seg_train/seg_train/, or in Tiny ImageNet's val/images/."""
        listing, name = self._list(folder), inner.name.lower()
        is_same = name == folder.absolute().name.lower() or (split_of(name) or "") == split_of(folder.name)
        has_own = listing.images or self._parts(listing.files, [])
        return (is_same or name in ("images", "imgs", "img")) and not has_own

    def _is_table(self, path: Path) -> bool:
        return "table" in self._formats and path.suffix.lower() in tables.SUFFIXES and path.is_file()

    def _of_table(self, table: Path, root: Path, split: str | None) -> Source:
        split = split_of(table.stem) or split_of(table.parent.name) or split
        own = self._split_folders(root, split) if split else []
        return Source("table", (own[0] if len(own) == 1 else root,), split, table)

    def _tables_of(self, outer: Path, folder: Path) -> list[Path]:
        """The label tables in a folder, or else, for the folder of a split, those beside it."""
        if "table" not in self._formats:
            return []
        inside = tables.among(self._list(folder).files) or tables.among(self._list(outer).files)
        if inside or not (split := split_of(outer.name)):
            return inside
        beside = tables.among(self._list(outer.parent).files)
        return [each for each in beside if split_of(each.stem) == split] or [
            each for each in beside if not split_of(each.stem)
        ]

    def _tabled(self, folder: Path, found: list[Path], split: str | None) -> Iterator[Source]:
        if found and any(folders.walk(folder)):
            for source in self._only("table", found, split):
                yield replace(source, paths=(folder,), table=found[0])

    def _only(self, name: str, found: list[Path], split: str | None) -> Iterator[Source]:
        if found:
            yield Source(name, tuple(found), split) if len(found) == 1 else self._question(name, found, split)

    def _question(self, name: str, candidates: list[Path], split: str | None) -> Source:
        key = "pool.path" if self._is_pool else "data.train" if split == "train" else "data.test"
        question = (
            f"{candidates[0].parent} has several candidates for the {split or 'whole'} split: "
            f"{listed([path.name for path in candidates])}. Name one with {key}=, or several with a glob."
        )
        return Source(name, tuple(candidates), split, question=question)


def first_of(sources: Iterator[Source], path: Path) -> Source:
    """Without a source, `path` stands in, so that reading it says what is wrong."""
    return next(sources, None) or Source(
        "folders",
        (path,),
        question=f"{path} holds no images that can be read. {describe_unsupported(path) or ''}".strip(),
    )


def _one_set(files: list[Path], split: str | None) -> tuple[Path, ...]:
    """Without variants of another file, such as test_corrupted.npz. Files of labels stay, whatever their names.

    A training split loses only its copies: train_extra.npz beside train.npz may well be more of it.
    """
    if len(plainest(files)) == len(files):
        return tuple(files)
    images = [file for file in files if format_of(file) not in ("npy", "npz") or arrays.has_images(file)]
    variants = set(images) - set(plainest(images))
    if split == "train":
        variants = {file for file in variants if "copy" in qualifiers(file.stem)}
    return tuple(file for file in files if file not in variants)
