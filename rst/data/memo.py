"""Small results that cost a pass over large files, kept in the cache."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from rst._runtime.storage import default_cache_dir, digest_of, read_json, write_json
from rst.errors import RstError

FORMAT = 1
T = TypeVar("T")


def cache_folder(cache_dir: str | os.PathLike[str] | None) -> Path:
    return default_cache_dir() if cache_dir is None else Path(cache_dir).expanduser()


def memo_path(cache_dir: Path, *key: Any) -> Path:
    return cache_dir / "digests" / f"{digest_of([FORMAT, *key])}.json"


def remembered(memo: Path | None, compute: Callable[[], T]) -> T:
    """The JSON value in `memo`, computed and stored first if it is not there."""
    if memo is None:
        return compute()
    with suppress(RstError, KeyError):
        return read_json(memo, newest_format=FORMAT)["value"]
    value = compute()
    # It only saves time, so a read-only cache is no error.
    with suppress(RstError):
        write_json(memo, {"format": FORMAT, "value": value})
    return value


def file_stamp(path: Path) -> list[str | int]:
    """Changes when the file does, and costs no reading."""
    stat = path.stat()
    return [str(path.resolve()), stat.st_size, stat.st_mtime_ns]
