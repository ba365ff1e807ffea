"""List what is in the cache, and remove what is stale: conversions of changed data, and leftovers of killed jobs.

python -m rst.cache
python -m rst.cache prune=true
python -m rst.cache cache_dir=/scratch/rst
"""

from pathlib import Path
from typing import Any

from tabulate import tabulate
from tqdm import tqdm

from rst._cli import run
from rst._runtime.storage import cache_folder
from rst.config._cache import CacheConfig
from rst.config._schema import validate
from rst.errors import RstError
from rst.pipeline.store.inventory import CacheEntry, list_entries, remove_entry


def job(values: dict[str, Any]) -> str:
    config = validate(CacheConfig, values)
    cache = cache_folder(config.cache_dir)
    if cache.exists() and not cache.is_dir():
        raise RstError(f"cache_dir={cache} is a file, and not a folder.")
    if not cache.exists() or not (entries := list_entries(cache)):
        print(summary := f"The cache {cache} is empty." if cache.exists() else f"There is no cache at {cache}.")
        return summary
    stale = [entry for entry in entries if entry.state == "stale"]
    removed = {entry for entry in stale if config.prune and remove_entry(entry, cache)}
    print(_table(entries, removed, cache))
    summary = f"{cache} holds {_total([entry for entry in entries if entry not in removed])}."
    if removed:
        summary += f" Removed {_total(list(removed))}."
    if not stale:
        summary += " Nothing is stale."
    elif not config.prune:
        summary += f" prune=true would remove {_total(stale)}."
    elif left := [entry for entry in stale if entry not in removed]:
        summary += f" Could not remove {_total(left)}: the folder is read-only, or a job has begun to use it."
    print(f"\n{summary}")
    return summary


def _table(entries: list[CacheEntry], removed: set[CacheEntry], cache: Path) -> str:
    rows = []
    for entry in entries:
        name, state = entry.path.relative_to(cache).as_posix(), "removed" if entry in removed else entry.state
        rows.append([_printable(name), _size(entry.size), entry.user, state, _printable(entry.what)])
    return tabulate(rows, ("entry", "size", "user", "state", "what it is"), tablefmt="plain", disable_numparse=True)


def _printable(text: str) -> str:
    """A file's name may hold line breaks, escape codes and bytes that are not UTF-8."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def _total(entries: list[CacheEntry]) -> str:
    noun = "entry" if len(entries) == 1 else "entries"
    return f"{_size(sum(entry.size for entry in entries))} in {len(entries):,} {noun}"


def _size(count: int) -> str:
    return tqdm.format_sizeof(count, "B")


if __name__ == "__main__":
    run("cache", job)
