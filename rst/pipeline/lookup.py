"""Answering a command that has finished before, in less time than torch takes to load.

Working out a run's identity means reading its data and asking its components. So the cache remembers which run a config
led to, for as long as no file that the config names has changed its size or time.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from rst import __version__
from rst._runtime.storage import default_cache_dir, digest_of, write_json
from rst.config import TrainConfig
from rst.config._schema import flat_values, flatten
from rst.errors import RstError
from rst.pipeline.folder import read_record, read_report
from rst.pipeline.report import Report
from rst.pipeline.restoring import lost_models

_OUTPUTS = ("run_dir", "runs_root", "cache_dir")
# Listing more files than this would cost every run more than the shortcut saves.
_MAX_FILES = 20_000


class Shortcut:
    """Make it before the run, so that a file which changes meanwhile is not taken for the one that was read."""

    def __init__(self, config: TrainConfig) -> None:
        values: dict[str, Any] = flatten(config.model_dump())
        paths = [value for key, value in values.items() if isinstance(value, Path) and key not in _OUTPUTS]
        files = list(islice((stamp for path in paths for stamp in _stamps(path)), _MAX_FILES + 1))
        key = digest_of([__version__, str(Path.cwd()), flat_values(config) | {"sweep": None}, sorted(files)])
        # Several ranks must all decide alike, which is sure only if rank 0 decides for them.
        usable = len(files) <= _MAX_FILES and config.trainer.processes == 1
        self._file = (config.cache_dir or default_cache_dir()) / "finished" / f"{key}.json" if usable else None

    def follow(self) -> tuple[Path, Report] | None:
        if self._file is None or (note := read_record(self._file)) is None:
            return None
        folder = Path(note.get("folder", ""))
        report = read_report(folder)
        if report is None or report.get("identity") != note.get("identity") or lost_models(folder):
            return None
        return folder, report

    def remember(self, folder: Path, report: Report) -> None:
        # A user's code may be edited at any time, and only importing it shows that.
        if self._file is not None and not report.get("code"):
            with suppress(RstError):
                write_json(self._file, {"format": 1, "folder": str(folder), "identity": report.get("identity")})


def _stamps(path: Path) -> Iterator[tuple[str, int, int]]:
    with suppress(OSError):
        if path.is_dir():
            for child in path.iterdir():
                yield from _stamps(child)
        else:
            status = path.stat()
            yield str(path.resolve()), status.st_size, status.st_mtime_ns
