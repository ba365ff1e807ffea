"""The tables that `rst.suggest` writes and the user fills in, however a spreadsheet has saved them since."""

import csv
import io
import unicodedata
from collections.abc import Collection
from itertools import chain, count
from pathlib import Path

from rst._runtime.storage import spreadsheet_text, write_bytes
from rst.data.readers.table_rows import rows_of
from rst.errors import RstError


class LabelTable:
    """It may have other columns besides `file` and `label`, in any order."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self._rows = (file.exists() and rows_of(file)) or [["file", "label"]]
        header = [cell.casefold() for cell in self._rows[0]]
        if not {"file", "label"} <= set(header):
            raise RstError(f"{file} does not begin with the columns file and label. Mend it, or choose another out.")
        self._rows = [row + [""] * (len(header) - len(row)) for row in self._rows]
        self._file_column = header.index("file")
        self.labels = {name_key(row[self._file_column]): row[header.index("label")] for row in self._rows[1:]}
        """By the `name_key` of each row's file."""

    def add(self, names: list[str]) -> list[tuple[int, str]]:
        """Append the files that it lacks. Returns them, each with the number that a spreadsheet gives its row."""
        added = list(enumerate((name for name in names if name_key(name) not in self.labels), len(self._rows) + 1))
        if not added:
            return []
        for _, name in added:
            self._rows.append(row := [""] * len(self._rows[0]))
            # A spreadsheet would run a name such as =1.jpg as a formula. The readers take ./ for the same folder.
            row[self._file_column] = name if spreadsheet_text(name) == name else f"./{name}"
        csv.writer(text := io.StringIO()).writerows(self._rows)
        if self.file.exists():
            write_bytes(free_name(self.file.with_name(f"{self.file.name}.before.txt")), self.file.read_bytes())
        # Excel reads UTF-8 only after a byte order mark.
        write_bytes(self.file, text.getvalue().encode("ascii" if text.getvalue().isascii() else "utf-8-sig"))
        return added


def name_key(path: str) -> str:
    """The same for all the ways in which a file system or a spreadsheet may spell a file's name."""
    return unicodedata.normalize("NFC", Path(path).name).strip().casefold()


def free_name(file: Path, taken: Collection[str] = ()) -> Path:
    """`file`, with a number added if it exists or if its `name_key` is `taken`."""
    names = chain([file], (file.with_stem(f"{file.stem}-{number}") for number in count(2)))
    return next(each for each in names if not each.exists() and name_key(each.name) not in taken)
