"""The entries under `cache_dir/images`: converted images, or checked labels, with a folder each.

An entry is named by a digest of the content that it was made from, so it never gives a stale result. It is made once,
under a lock, and mapped from then on. `entry.json`, which is written last, marks it as complete. A complete entry
is never written to. A memo beside it records which files it was last used for, so that one can tell when it is stale.
"""

import os
import shutil
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any, Literal, TypeVar
from urllib.parse import quote, unquote_to_bytes

import numpy as np
from filelock import FileLock

from rst._runtime.storage import (
    atomic_path,
    digest_of,
    file_digest,
    is_read_only,
    locked,
    make_once,
    memo_path,
    read_json,
    remove_partial_files,
    write_json,
)
from rst.data.readers.base import Options
from rst.data.readers.listing import Snapshot
from rst.errors import RstError

# Raise this whenever a reader would turn the same file into other pixels or labels.
FORMAT = 1
ENTRY_FILE = "entry.json"
READ_ERRORS = (OSError, ValueError, EOFError, KeyError, TypeError, AttributeError)
"""What reading a missing or damaged entry raises. RstError is a ValueError."""
SourceState = Literal["unchanged", "changed", "gone", "unknown"]
T = TypeVar("T")


def remove_conversion(folder: Path) -> None:
    """Delete an entry, unless a running job uses it or it cannot be deleted."""
    with suppress(OSError), ExitStack() as locks:
        if not is_read_only(folder) and take_locks(folder, locks):
            remove_locked(folder)


def remove_locked(path: Path) -> None:
    """Delete a file, or an entry's folder whose locks the caller holds."""
    if not path.is_dir():
        path.unlink()
        return
    # The mark of a complete entry goes first. The lock goes last, since another job may then make the entry anew.
    for each in sorted(path.iterdir(), key=lambda each: (each.name != ENTRY_FILE, each.name.endswith("lock"))):
        if each.is_dir():
            shutil.rmtree(each)
        else:
            each.unlink()
    path.rmdir()


def source_of(folder: Path) -> tuple[str, SourceState]:
    """The files that an entry was last used for, and whether they still have their sizes and times."""
    if (then := _stored_snapshot(folder)) is None:
        return "files that are no longer known", "unknown"
    first, more = then.places[0], len(then.places) - 1
    source = f"{first} and {more:,} more" if more else first
    try:
        now = Snapshot.of(map(Path, then.places))
    except OSError:
        return source, "unknown"
    return source, "unchanged" if now == then else "changed" if now.stamp else "gone"


def entry_name(key: Any) -> str:
    return f"v{FORMAT}-{digest_of(key)}"


def cached(
    options: Options,
    key: Any,
    source: Path,
    snapshot: Snapshot,
    make: Callable[[Path], dict[str, Any]],
    load: Callable[[Path, dict[str, Any]], T],
) -> T:
    """Load the entry for `key`. If it is missing or damaged, `make` first fills its folder and describes it."""
    cache_dir = options.cache_dir
    folder = cache_dir / "images" / entry_name(key)

    def load_entry(place: Path) -> T:
        loaded = load(place, checked_entry(place, cache_dir))
        _store_snapshot(folder, snapshot)
        return loaded

    def make_entry(place: Path) -> T:
        remove_partial_files(place)
        entry = {"format": FORMAT, "source": ascii(str(source))[1:-1], **make(place)}
        digests = {file.name: file_digest(file, cache_dir) for file in place.glob("*.npy")}
        write_json(place / ENTRY_FILE, entry | {"digests": digests})
        return load_entry(place)

    def look() -> T | None:
        with suppress(*READ_ERRORS):
            return load_entry(folder)
        return None

    def convert() -> T:
        if not is_read_only(folder):
            return make_entry(folder)
        options.log.info(f"{cache_dir} is read-only, so what it lacks is converted anew at every start.")
        # The mapping outlives the file.
        with TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
            return make_entry(Path(temporary))

    try:
        return make_once(look, convert, locked(folder / "lock", f"a copy of {source} that can be mapped"))[0]
    except OSError as error:
        raise RstError(f"Cannot write {folder}: {error.strerror}. Make room, or set cache_dir.") from error


def checked_entry(folder: Path, cache_dir: Path) -> dict[str, Any]:
    """The content of entry.json. Raises if an array beside it is damaged."""
    entry = read_json(folder / ENTRY_FILE, newest_format=FORMAT)
    # An array is read for this only when its size or time is new.
    if any(file_digest(folder / name, cache_dir) != digest for name, digest in entry.get("digests", {}).items()):
        raise ValueError("damaged")
    return entry


def save_array(target: Path, array: np.ndarray) -> None:
    with atomic_path(target) as temporary, temporary.open("wb") as file:
        np.save(file, array, allow_pickle=False)


def map_array(path: Path, mode: Literal["r", "c"] = "r") -> np.ndarray:
    """Map an entry's array, and mark the entry as in use.

    The mapping keeps the file open, so the shared lock lasts until the array is freed or its process ends.
    """
    with path.open("rb") as file:
        with suppress(OSError):
            _flock(file, is_shared=True)
        np.lib.format.read_magic(file)
        shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(file)
        if dtype.hasobject:
            raise ValueError("damaged")
        if 0 in shape:
            return np.empty(shape, dtype)
        return np.asarray(np.memmap(file, dtype, mode, file.tell(), shape, "F" if is_fortran else "C"))


def take_locks(folder: Path, locks: ExitStack) -> bool:
    """Take all of an entry's locks without waiting. Where locks do not work, the entry counts as in use."""
    try:
        for array in folder.glob("*.npy"):
            # NFS gives an exclusive lock only on a file that is open for writing.
            _flock(locks.enter_context(array.open("rb+" if os.access(array, os.W_OK) else "rb")), is_shared=False)
    except OSError:
        return False
    return take_lock(folder / "lock", locks)


def take_lock(file: Path, locks: ExitStack) -> bool:
    """Hold the lock until `locks` is closed, or return False at once. A read-only folder has nothing to lock."""
    try:
        if not is_read_only(file.parent):
            locks.enter_context(FileLock(file, timeout=0))
    except OSError:
        return False
    return True


def _flock(file: IO[bytes], *, is_shared: bool) -> None:
    if sys.platform == "win32":
        raise OSError("Windows has no flock.")
    import fcntl

    fcntl.flock(file, fcntl.LOCK_SH if is_shared else fcntl.LOCK_EX | fcntl.LOCK_NB)


def _snapshot_memo(folder: Path) -> Path:
    return memo_path(folder.parents[1], "source", folder.name)


def _store_snapshot(folder: Path, snapshot: Snapshot) -> None:
    if _stored_snapshot(folder) != snapshot:
        # Paths need not be UTF-8, which JSON is. A read-only cache does without the memo.
        places = [quote(os.fsencode(place), safe="/ *") for place in snapshot.places]
        with suppress(RstError):
            write_json(_snapshot_memo(folder), {"format": 1, "places": places, "stamp": snapshot.stamp})


def _stored_snapshot(folder: Path) -> Snapshot | None:
    with suppress(*READ_ERRORS):
        stored = read_json(_snapshot_memo(folder), newest_format=1)
        return Snapshot(tuple(os.fsdecode(unquote_to_bytes(place)) for place in stored["places"]), stored["stamp"])
    return None
