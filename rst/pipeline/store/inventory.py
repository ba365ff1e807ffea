"""What each entry of a cache is, and whether it can be removed. It needs no torch.

An entry is stale only if no run can gain from it: a conversion whose source has changed or gone, a half-written file,
or a folder in which a killed job had saved nothing yet. Whatever is not recognised is kept.
"""

import os
import re
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from rst._runtime.storage import PARTIAL_FILES, is_read_only
from rst.data import cache as conversions
from rst.pipeline.store.record import INPUTS_FILE
from rst.pipeline.store.run_folder import MADE_FOR_FILE, TRAINING_FILE, read_record

State = Literal["kept", "in use", "stale"]

# The folders that are listed as a whole.
_SMALL_FILES = {
    "configs": "tidied copies of the files in a --config-dir",
    "digests": "memos: digests of files, checks of images and other small results",
    "students": "locks, by which jobs that need the same student train it once",
}
# The folders that have an entry for each result of a stage, and what one is unless its mark says more.
_RESULTS = {
    "teachers": "an unfinished teacher, which its run resumes",
    "labels": "unfinished pseudo-labels, which their run resumes",
    "features": "a backbone's features of images, which rst.suggest and teacher=pretrained share",
    "selections": "the pool images that pool.select chose",
    "duplicates": "the result of a search for copies of test images",
}
_RESULT_NAME = r"[0-9a-f]{16}(-[0-9]+|-[0-9a-f]{6})?"
# A job writes these before it has any result to save.
_BOOKKEEPING = {".lock", INPUTS_FILE, MADE_FOR_FILE, "metrics.csv"}


class CacheEntry(NamedTuple):
    """A file or folder in the cache."""

    path: Path
    what: str
    state: State
    size: int
    """In bytes."""
    user: str
    """The account that owns it."""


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
    # A half-written file lies within the entry that has its lock.
    parts = entry.path.relative_to(cache).parts
    path = cache.joinpath(*parts[: 1 if parts[0] in _SMALL_FILES else 2])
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
        return folder if folder in _SMALL_FILES and path.is_dir() else None
    pattern = f"v{conversions.FORMAT}-[0-9a-f]+" if folder == "images" else _RESULT_NAME
    is_ours = folder == "data" or (re.fullmatch(pattern, path.name) and path.is_dir() and not path.is_symlink())
    return folder if is_ours else None


def _take_locks(path: Path, kind: str | None, locks: ExitStack) -> bool:
    """Returns False, without waiting, if a job holds one of the entry's locks."""
    if kind == "images":
        return conversions.take_locks(path, locks)
    if kind in _RESULTS:
        return conversions.take_lock(path / ".lock", locks)
    if kind == "data" and path.name.startswith("."):
        return conversions.take_lock(path.parent / ".lock", locks)
    # The small files have no lock. A job that loses a memo while writing it goes on without it.
    return True


def _examine(path: Path, kind: str | None, is_in_use: bool) -> list[CacheEntry]:
    """The entry, followed by the half-written files that killed jobs have left in it."""
    files = [Path(folder, name) for folder, _, names in os.walk(path) for name in names] if path.is_dir() else [path]
    try:
        what, is_stale = _describe(path, kind, files)
    except conversions.READ_ERRORS:
        what, is_stale, kind = "damaged, unreadable, or from a later version of rst", False, None
    if is_in_use or is_stale or kind in (None, "data"):
        return [_entry(path, what, "in use" if is_in_use else "stale" if is_stale else "kept", files)]
    leftovers = [_entry(file, "a half-written file", "stale", [file]) for file in files if file.match(PARTIAL_FILES)]
    return [_entry(path, what, "kept", [file for file in files if not file.match(PARTIAL_FILES)]), *leftovers]


def _entry(path: Path, what: str, state: State, files: list[Path]) -> CacheEntry:
    size = 0
    for file in files:
        with suppress(OSError):
            size += file.lstat().st_size
    try:
        user = path.owner()
    except (KeyError, NotImplementedError, OSError):  # An account in a container may have no name.
        user = str(path.lstat().st_uid)
    return CacheEntry(path, what, state, size, user)


def _describe(path: Path, kind: str | None, files: list[Path]) -> tuple[str, bool]:
    """What the entry is, and whether it is stale."""
    if kind == "images":
        return _describe_conversion(path)
    if kind == "data":
        return _describe_download(path)
    if kind not in _RESULTS:
        return _SMALL_FILES.get(kind or "", "not known to this version of rst"), False
    made_for = (read_record(path / MADE_FOR_FILE) or {}).get("run")
    of_run = f", for the run {made_for}" if made_for else ""
    if all(file.name in _BOOKKEEPING or file.match(PARTIAL_FILES) for file in files):
        return f"begun, with nothing saved yet{of_run}", True
    if mark := read_record(path / TRAINING_FILE):
        return mark["what"] + of_run, False
    if mark := read_record(path / "labels.json"):
        return f"pseudo-labels of {mark['images']:,} images{of_run}", False
    if read_record(path / "teacher.json"):
        return f"an older release's teacher, which an unfinished run of that release may need{of_run}", False
    return _RESULTS[kind] + of_run, False


def _describe_conversion(folder: Path) -> tuple[str, bool]:
    if not (folder / conversions.ENTRY_FILE).exists():
        return "an unfinished conversion", True
    has_images = (folder / "images.npy").exists()
    count, *shape = np.load(folder / ("images.npy" if has_images else "labels.npy"), mmap_mode="r").shape
    what = f"{count:,} converted images of {'×'.join(map(str, shape))}" if has_images else f"{count:,} checked labels"
    source, state = conversions.source_of(folder)
    suffix = {"changed": ", which has changed", "gone": ", which is gone"}.get(state, "")
    return f"{what} from {source}{suffix}", bool(suffix)


def _describe_download(path: Path) -> tuple[str, bool]:
    if path.match(PARTIAL_FILES):
        return "a half-written file", path.is_file()
    if unfinished := re.fullmatch(r"\.(.+)\.(received.*|download|refused)", path.name):
        is_superseded = path.with_name(unfinished[1]).exists()
        return "part of a download that is complete" if is_superseded else "an unfinished download", is_superseded
    return "a download, or data put here", False
