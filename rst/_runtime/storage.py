"""Files that survive a kill: atomic writes, locks, versioned JSON, digests and memos."""

import hashlib
import json
import os
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout

from rst.errors import RstError

T = TypeVar("T")
PARTIAL_FILES = ".*.*.partial"
"""The names that `atomic_path` gives its temporary files."""


def default_cache_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rst"


def cache_folder(cache_dir: str | os.PathLike[str] | None) -> Path:
    return default_cache_dir() if cache_dir is None else Path(cache_dir).expanduser()


@contextmanager
def atomic_path(target: Path) -> Iterator[Path]:
    """Yield a temporary path beside `target` that replaces it when the block ends without an error."""
    temporary = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise RstError(
            f"Cannot write {target}: {error.strerror or error}. What was saved before is intact; "
            "make room or choose another folder, then run the command again."
        ) from error


def remove_partial_files(folder: Path) -> None:
    """Delete what killed writers left in `folder`. The caller holds the folder's lock."""
    for leftover in folder.glob(PARTIAL_FILES):
        with suppress(OSError):
            leftover.unlink()


def write_bytes(target: Path, content: bytes | memoryview) -> None:
    with atomic_path(target) as temporary:
        temporary.write_bytes(content)


def write_json(target: Path, content: Any) -> None:
    write_bytes(target, (json.dumps(content, indent=1, ensure_ascii=False) + "\n").encode())


def spreadsheet_text(cell: str) -> str:
    """A user's text for a cell of a CSV file. It gets a leading quote if a spreadsheet would run it as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def read_json(path: Path, *, newest_format: int) -> dict[str, Any]:
    """Read one of our JSON files, all of which carry a `format` number."""
    try:
        content = json.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise RstError(f"Cannot read {path}: {error}.") from error
    check_format(path, content.get("format") if isinstance(content, dict) else None, newest_format)
    return content


def check_format(path: Path, found: object, newest: int) -> None:
    """Refuse a file that has no format number, or one from a later release."""
    if not isinstance(found, int):
        raise RstError(f"{path} was not written by rst: it has no format number.")
    if found > newest:
        raise RstError(f"{path} has format {found}, and this version of rst reads up to {newest}: upgrade rst.")


@contextmanager
def locked(path: Path, what: str) -> Iterator[None]:
    """Hold a lock between processes, which a kill releases. If another job holds it, print that it is making `what`.

    A read-only folder is entered without a lock: nothing can be made there, and finished work can still be read.
    """
    if is_read_only(path.parent):
        yield
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        # Where the file system has no `flock`, the lock is the file itself, and a killed job leaves it behind.
        print(
            f"Waiting for another job that is making {what}. If no such job is running, delete {path}.",
            file=sys.stderr,
            flush=True,
        )
        lock.acquire(poll_interval=0.25)
    try:
        yield
    finally:
        lock.release()


def make_once(load: Callable[[], T | None], make: Callable[[], T], lock: AbstractContextManager[Any]) -> tuple[T, bool]:
    """The one way in which stored work is reused: look, lock, look again, make. Also returns whether it was made now.

    `load` returns None unless the work is complete. Finished work is found without the lock, so it may be read-only.
    """
    if (found := load()) is not None:
        return found, False
    with lock:
        # Another job may have made it while this one waited.
        if (found := load()) is not None:
            return found, False
        return make(), True


def refuse_foreign_folder(folder: Path, names: Iterable[str], marks: Iterable[str]) -> None:
    """Refuse a folder in which we would replace or delete someone else's files.

    Args:
        folder: It need not exist, and may hold other files, such as a job's log.
        names: Patterns for all that we write or delete there.
        marks: Our JSON files, any of which shows that the folder's files of those names are ours.
    """
    # An empty file, such as the lock of a job that was killed at once, has nothing to lose.
    clashes = sorted(
        {file.name for name in names for file in folder.glob(name) if file.is_dir() or file.lstat().st_size}
    )
    for mark in marks:
        with suppress(OSError, ValueError, TypeError):
            content = json.loads((folder / mark).read_text(encoding="utf-8-sig"))
            if "format" in content and ("settings" in content or "inputs" in content):
                return
    if clashes:
        raise RstError(
            f"{folder} is not a folder of rst's, and its {', '.join(clashes)} would be replaced. "
            "Choose another run_dir, or move those files."
        )


def is_read_only(folder: Path) -> bool:
    """For a folder that does not exist yet, its nearest existing parent decides."""
    return not os.access(next(filter(Path.exists, [folder, *folder.absolute().parents])), os.W_OK)


def digest_of(value: Any) -> str:
    """Sixteen hex digits that identify a JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def content_digest(path: Path) -> str:
    content = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 22):
            content.update(block)
    return content.hexdigest()[:16]


def file_digest(path: Path, cache_dir: Path) -> str:
    """A digest of the file's content, remembered by path, size and time so that a large file is read once."""
    return remembered(memo_path(cache_dir, "file", file_stamp(path)), lambda: content_digest(path))


def file_stamp(path: Path) -> tuple[str, int, int]:
    """Changes when the file does, and costs no reading."""
    status = path.stat()
    return str(path.resolve()), status.st_size, status.st_mtime_ns


def memo_path(cache_dir: Path, *key: Any) -> Path:
    """Where the cache keeps a small result that costs a pass over large files."""
    return cache_dir / "digests" / f"{digest_of([1, *key])}.json"


def remembered(memo: Path | None, compute: Callable[[], T]) -> T:
    """The JSON value in `memo`, computed and stored first if it is not there."""
    if memo is None:
        return compute()
    # A memo only saves time, so one that cannot be read or written is no error.
    with suppress(RstError, KeyError):
        return read_json(memo, newest_format=1)["value"]
    value = compute()
    if not is_read_only(memo.parent):
        with suppress(RstError):
            write_json(memo, {"format": 1, "value": value})
    return value
