"""What each entry of a cache is, and whether it can be removed. It needs no torch.

An entry is stale only if no run can gain from it: a conversion whose source has changed or gone, a half-written file,
or a folder in which a killed job had saved nothing yet. Whatever is not recognised is kept.
"""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from rst._runtime.storage import is_read_only
from rst.data import cache as conversions
from rst.pipeline.store.record import INPUTS_FILE
from rst.pipeline.store.run_folder import CHECKPOINT_FILE, MADE_FOR_FILE, TEACHER_FILE, read_record

_UNKNOWN = "not known to this version of rst"
_HALF_WRITTEN = "a half-written file"
_PARTIAL_FILES = ".*.partial"
_KEY = r"[0-9a-f]{16}(-[0-9a-f]{6})?"
# A job writes these before it has any result to save.
_BOOKKEEPING = {".lock", INPUTS_FILE, MADE_FOR_FILE, "code.json", "metrics.csv"}


@dataclass(frozen=True)
class CacheEntry:
    """A file or folder in the cache."""

    path: Path
    what: str
    size: int
    """In bytes."""
    user: str
    """The account that owns it."""
    state: Literal["kept", "in use", "stale"]
    within: Path | None = None
    """For a half-written file, the entry in which it lies."""


def list_entries(cache: Path) -> list[CacheEntry]:
    """All that is in the folder `cache`. The source of each conversion is listed, but not read."""
    paths = []
    for path in sorted(cache.iterdir()):
        is_opened = path.name in ("data", "images", *_RESULTS) and os.access(path, os.R_OK) and path.is_dir()
        paths += sorted(each for each in path.iterdir() if each.name != ".lock") if is_opened else [path]
    entries = []
    for path in paths:
        # A running job may rename or remove a file while it is looked at.
        with suppress(FileNotFoundError):
            kind = _kind(path, cache)
            with ExitStack() as locks:
                is_in_use = not _take_locks(path, kind, locks)
            entries += _examine(path, kind, is_in_use)
    return entries


def remove_entry(entry: CacheEntry, cache: Path) -> bool:
    """Delete a stale entry, unless a job has begun to use it or it cannot be deleted. Returns whether it is gone."""
    path = entry.within or entry.path
    kind = _kind(path, cache)
    with suppress(OSError), ExitStack() as locks:
        if is_read_only(path) or not _take_locks(path, kind, locks):
            return False
        # A job may have finished the entry since it was listed.
        if any(now.path == entry.path and now.state == "stale" for now in _examine(path, kind, is_in_use=False)):
            conversions.remove_locked(entry.path)
    return not entry.path.exists()


def _kind(path: Path, cache: Path) -> str | None:
    """The cache's folder that the path belongs to, or None if rst would not have made anything of that name there."""
    folder = path.relative_to(cache).parts[0]
    if path.parent == cache:
        return folder if folder in ("digests", "students") and path.is_dir() else None
    if folder == "data":
        return folder
    pattern = f"v{conversions.FORMAT}-[0-9a-f]+" if folder == "images" else _KEY
    return folder if re.fullmatch(pattern, path.name) and path.is_dir() and not path.is_symlink() else None


def _take_locks(path: Path, kind: str | None, locks: ExitStack) -> bool:
    """Returns False, without waiting, if a job holds one of the entry's locks."""
    if kind == "images":
        return conversions.take_locks(path, locks)
    if kind in _RESULTS:
        return conversions.take_lock(path / ".lock", locks)
    if kind == "data" and path.name.startswith("."):
        return conversions.take_lock(path.parent / ".lock", locks)
    # The files in digests/ have no lock. A job that loses one while writing it goes on without it.
    return True


def _examine(path: Path, kind: str | None, is_in_use: bool) -> list[CacheEntry]:
    """The entry, followed by the half-written files that killed jobs have left in it."""
    try:
        what, is_stale = _describe(path, kind)
    except conversions.READ_ERRORS:
        return [_entry(path, "damaged, unreadable, or from a later version of rst", "in use" if is_in_use else "kept")]
    if is_in_use or is_stale or kind in (None, "data"):
        return [_entry(path, what, "in use" if is_in_use else "stale" if is_stale else "kept")]
    partial_files = [_entry(file, _HALF_WRITTEN, "stale", within=path) for file in sorted(path.rglob(_PARTIAL_FILES))]
    return [_entry(path, what, "kept", listed_apart=sum(each.size for each in partial_files)), *partial_files]


def _entry(
    path: Path, what: str, state: Literal["kept", "in use", "stale"], within: Path | None = None, listed_apart: int = 0
) -> CacheEntry:
    size = -listed_apart
    for file in _files_in(path):
        with suppress(OSError):
            size += file.lstat().st_size
    try:
        user = path.owner()
    except (KeyError, NotImplementedError, OSError):  # An account in a container may have no name.
        user = str(path.lstat().st_uid)
    return CacheEntry(path, what, size, user, state, within)


def _files_in(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    for folder, _, names in os.walk(path):
        yield from (Path(folder, name) for name in names)


def _describe(path: Path, kind: str | None) -> tuple[str, bool]:
    """What the entry is, and whether it is stale."""
    if kind == "images":
        return _describe_conversion(path)
    if kind == "data":
        return _describe_download(path)
    if kind == "digests":
        return "memos: digests of files, checks of images and other small results", False
    if kind == "students":
        return "locks, by which jobs that need the same student train it once", False
    if kind is None:
        return _UNKNOWN, False
    made_for = (read_record(path / MADE_FOR_FILE) or {}).get("run")
    of_run = f", for the run {made_for}" if made_for else ""
    if all(file.name in _BOOKKEEPING or file.match(_PARTIAL_FILES) for file in _files_in(path)):
        return f"begun, with nothing saved yet{of_run}", True
    return _RESULTS[kind](path) + of_run, False


def _describe_conversion(folder: Path) -> tuple[str, bool]:
    if not (folder / conversions.ENTRY_FILE).exists():
        return "an unfinished conversion", True
    has_images = (folder / "images.npy").exists()
    count, *shape = np.load(folder / ("images.npy" if has_images else "labels.npy"), mmap_mode="r").shape
    what = f"{count:,} converted images of {'×'.join(map(str, shape))}" if has_images else f"{count:,} checked labels"
    source, state = conversions.source_of(folder)
    suffixes = {"unchanged": "", "changed": ", which has changed", "gone": ", which is gone"}
    suffix = suffixes.get(state, " (whether that has changed is not known)")
    return f"{what} from {source or 'some files'}{suffix}", state in ("changed", "gone")


def _describe_download(path: Path) -> tuple[str, bool]:
    if path.match(_PARTIAL_FILES):
        return _HALF_WRITTEN, path.is_file()
    if path.match(".*.download"):
        is_superseded = path.with_name(path.stem[1:]).exists()
        return "part of a download that is complete" if is_superseded else "a download to be continued", is_superseded
    return "a download that could not be read" if path.match(".*.refused") else "a download, or data put here", False


def _describe_teacher(folder: Path) -> str:
    if (mark := read_record(folder / TEACHER_FILE)) is None:
        return "an unfinished teacher" + (", which its run resumes" if (folder / CHECKPOINT_FILE).exists() else "")
    recipe = mark["recipe"]
    if "function" in recipe:
        return f"a record of the teacher from {recipe['function']}, seed {recipe['seed']}"
    if "backbone" in recipe:
        return f"a teacher: a linear probe on {recipe['backbone']}"
    model = " ".join(f"{name}={value}" for name, value in recipe["model"].items()) or "the default model"
    return f"a teacher or standard model: {model}, seed {recipe['seed']}"


def _describe_labels(folder: Path) -> str:
    if (mark := read_record(folder / "labels.json")) is None:
        return "unfinished pseudo-labels, which their run resumes"
    return f"pseudo-labels of {mark['images']:,} images"


_RESULTS: dict[str, Callable[[Path], str]] = {
    "teachers": _describe_teacher,
    "labels": _describe_labels,
    "selections": lambda folder: "the pool images that pool.select chose",
    "duplicates": lambda folder: "the result of a search for near-duplicates of test images in a pool",
}
"""The folders that hold a stage's results, each with a function that describes one of its entries."""
