"""The account of a reading: what was read, what was left out, and what is in doubt."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path

from rst.errors import RstError

AnyPath = str | os.PathLike[str]


class Account:
    def __init__(self) -> None:
        self.summary: list[str] = []
        self.notices: list[str] = []
        """Choices that follow a documented rule, such as leaving the validation split alone."""
        self.warnings: list[str] = []
        """Whatever may mean that the images or labels are not those that the user has in mind."""
        self._stamps: dict[str, tuple[int, int]] = {}

    def note(self, line: str) -> None:
        if line not in self.notices:
            self.notices.append(line)

    def doubt(self, line: str) -> None:
        if line not in self.warnings:
            self.warnings.append(line)

    def use(self, files: Iterable[AnyPath]) -> None:
        for file in files:
            self._stamps.setdefault(os.path.abspath(file), _stamp(file))  # noqa: PTH100

    def check_unchanged(self) -> None:
        """Images are mapped from their files, so a file that is written to changes them under a run."""
        for file, stamp in self._stamps.items():
            if not Path(file).exists() or _stamp(file) != stamp:
                raise RstError(
                    f"{file} was changed or removed during the run, so no report is written. "
                    "Run the command again once the data is at rest."
                )

    def print_remarks(self) -> None:
        for line in [*self.notices, *(f"Warning: {warning}" for warning in self.warnings)]:
            print(line, file=sys.stderr)


def _stamp(file: AnyPath) -> tuple[int, int]:
    stat = os.stat(file)  # noqa: PTH116
    return stat.st_size, stat.st_mtime_ns
