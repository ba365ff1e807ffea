"""The log of a reading: which files were read, which were left out, and the warnings that they raised."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rst.data.readers.leftovers import describe_left_out, is_unpacked, left_out
from rst.data.readers.listing import ListedFile
from rst.data.readers.names import matches_of
from rst.errors import RstError

AnyPath = str | os.PathLike[str]
_absolute = os.path.abspath


class ReadLog:
    """Collects the messages of a reading, so that a command can print it once and keep it in its report."""

    def __init__(self) -> None:
        self.summary: list[str] = []
        """A line for each set of images that was read."""
        self.infos: list[str] = []
        """Choices that follow a documented rule, such as leaving the validation split alone."""
        self.warnings: list[str] = []
        """Whatever may mean that the images or labels are not those that the user has in mind."""
        self._stamps: dict[str, tuple[int, int]] = {}
        self._set_aside: set[str] = set()
        self._roots: dict[Path, str] = {}
        self._unreadable: dict[str, str] | None = None

    def info(self, line: str) -> None:
        if line not in self.infos:
            self.infos.append(line)

    def warn(self, line: str) -> None:
        if line not in self.warnings:
            self.warnings.append(line)

    def use(self, files: Iterable[AnyPath | ListedFile]) -> None:
        """Record files before they are read, so that a change during the reading is noticed too."""
        for file in files:
            listed_file = file if isinstance(file, ListedFile) else ListedFile.of("", os.fspath(file))
            self._stamps.setdefault(_absolute(listed_file.path), (listed_file.size, listed_file.modified))

    def set_aside(self, paths: Iterable[AnyPath]) -> None:
        """Record files or folders that are rightly not read."""
        self._set_aside.update(map(_absolute, paths))

    def report_unread(self, root: Path, remedy: str) -> None:
        """Have `close` name what lies under `root`, a path or a glob, and was neither used nor set aside."""
        self._roots.setdefault(root, remedy)

    def unreadable(self, name: str, reason: str) -> None:
        """Record a broken image. Only valid inside `collecting_unreadable`, so that none can go unreported."""
        assert self._unreadable is not None
        self._unreadable[name] = reason
        # The user may well delete the file while the run goes on.
        self._stamps.pop(_absolute(name), None)
        self.set_aside([name])

    @contextmanager
    def collecting_unreadable(self, skip: bool) -> Iterator[None]:
        """End the block with one error that names all of its broken images, or with `skip` with one warning.

        Blocks may be nested. The outermost one then reports for all, such as for a data set and its pool together.
        """
        if self._unreadable is not None:
            yield
            return
        found: dict[str, str] = {}
        self._unreadable = found
        try:
            yield
        except RstError:
            # Without the broken images a set may be empty or lack a class, so they are the likelier cause.
            if skip or not found:
                raise
        finally:
            self._unreadable = None
        names = [f"{name} ({reason})" for name, reason in found.items()]
        if names and skip:
            self.warn(f"Unreadable images are left out ({len(names):,}): {', '.join(names)}.")
        elif names:
            remedy = "Replace or remove such files, or leave them out with data.skip_unreadable=true."
            if len(names) == 1:
                raise RstError(f"Not a readable image: {names[0]}. {remedy}")
            raise RstError("\n".join([f"{len(names):,} images are not readable:", *names, remedy]))

    def close(self) -> None:
        """Name the unread files. Call it after all reading, since a pool may lie in the data's folder, or around it."""
        for root, remedy in self._roots.items():
            tops = list(map(_absolute, matches_of(root)))
            base = Path(os.path.commonpath([top if Path(top).is_dir() else Path(top).parent for top in tops]))
            unread = left_out(tops, self._stamps.keys() | self._set_aside)
            self.set_aside(unread)
            if archives := list(filter(is_unpacked, unread)):
                self.info(
                    f"Not read in {root}, as they seem to be unpacked there: {describe_left_out(archives, base)}."
                )
            if others := [path for path in unread if path not in archives]:
                self.warn(f"Left out of {root}: {describe_left_out(others, base)}. {remedy}")

    def check_unchanged(self) -> None:
        """Raise if a file that was used has changed. Images are read as a run goes on, so that would change the run."""
        for path, stamp in self._stamps.items():
            now = ListedFile.of("", path)
            if (now.size, now.modified) != stamp:
                raise RstError(
                    f"{path} was changed or removed during the run, so no report is written. "
                    "Run the command again once the data is at rest."
                )

    def print_messages(self) -> None:
        for line in [*self.infos, *(f"Warning: {warning}" for warning in self.warnings)]:
            print(line, file=sys.stderr)
