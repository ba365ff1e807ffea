"""What lies in a folder, and whether it has changed, judged by names, sizes and times alone."""

import os
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from rst.data.hashes import short_hash
from rst.data.readers.names import is_image, matches_of, natural_order, visible_entries


class Listing(NamedTuple):
    """One folder's visible entries. Image files, which may be very many, stay plain strings."""

    folder: Path
    subfolders: list[Path]
    images: list[str]
    files: list[Path]

    @classmethod
    def of(cls, folder: Path) -> "Listing":
        entries = visible_entries(folder)
        images = [entry.path for entry in entries if is_image(entry.name) and not entry.is_dir()]
        others = sorted(map(Path, {entry.path for entry in entries} - set(images)), key=natural_order)
        return cls(folder, list(filter(Path.is_dir, others)), images, [path for path in others if not path.is_dir()])


class ListedFile(NamedTuple):
    """Plain strings and numbers, since a folder of a million images is listed at every start."""

    name: str
    """The path below the folder that was listed, spelled alike on every system."""
    path: str
    size: int
    modified: int
    changed: int
    """The inode's change time. Unlike the time of modification, no tool can carry it over to another file."""

    @classmethod
    def of(cls, name: str, path: str) -> "ListedFile":
        try:
            stat = os.stat(path)  # noqa: PTH116
        except OSError:
            # A link that leads nowhere is reported when it is read, together with the other broken files.
            return cls(portable(name), path, -1, -1, -1)
        return cls(portable(name), path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)


def walk(folder: str | Path, prefix: str = "") -> Iterator[ListedFile]:
    """The image files at any depth, in no particular order, with absolute paths."""
    for entry in visible_entries(folder if prefix else Path(folder).absolute()):
        if entry.is_dir():
            yield from walk(entry.path, f"{prefix}{entry.name}/")
        elif is_image(entry.name):
            yield ListedFile.of(prefix + entry.name, entry.path)


def files_at(path: Path) -> Iterator[ListedFile]:
    """The file `path`; or the image files in the folder, or in what the glob matches."""
    for match in matches_of(path):
        if match.is_dir():
            yield from walk(match)
        elif match == path or is_image(match.name):
            yield ListedFile.of(match.name, str(match.absolute()))


def portable(name: str) -> str:
    """The same text on every system: macOS stores an accent apart from its letter, and Linux does not."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))


class Snapshot(NamedTuple):
    """The state of some files, folders or globs. Adding, removing or writing to a file gives another snapshot."""

    places: tuple[str, ...]
    stamp: int
    """A sum over the files, so that it does not depend on their order."""

    @classmethod
    def of(cls, places: Iterable[Path], files: Iterable[ListedFile] | None = None) -> "Snapshot":
        """`files` are those at the places, if they have been listed already."""
        places = [place.absolute() for place in places]
        files = (file for place in places for file in files_at(place)) if files is None else files
        stamps = (short_hash(os.fsencode(f"{file.path}/{file.size}/{file.modified}")) for file in files)
        return cls(tuple(map(str, places)), sum(stamps))
