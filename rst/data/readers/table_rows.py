"""A CSV, TSV or JSON Lines file as rows of text, however a spreadsheet saved it."""

import csv
import io
import json
import unicodedata
from pathlib import Path

from rst.data.bad_files import reading
from rst.errors import RstError

MAX_BYTES = 1 << 28
# What Excel and LibreOffice write: "CSV UTF-8", "Unicode text", and plain "CSV" on Western Windows.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def rows_of(path: Path) -> list[list[str]]:
    """The rows that have any text, with their cells stripped and without empty cells at their ends."""
    from charset_normalizer import from_bytes

    with reading(path, "a table"):
        if path.stat().st_size > MAX_BYTES:
            raise RstError(f"{path} is larger than {MAX_BYTES >> 20} MiB, the limit for a label table: use Parquet.")
        decoded = from_bytes(path.read_bytes(), cp_isolation=_ENCODINGS, threshold=1).best()
        if decoded is None:
            raise RstError(f"{path} is not text: save the table as CSV in UTF-8.")
        text = unicodedata.normalize("NFC", str(decoded))
        cells = _json_lines(text) if path.suffix.lower() == ".jsonl" else _delimited(text)
    rows = [[cell.strip() for cell in row] for row in cells]
    for row in rows:
        while row and not row[-1]:
            row.pop()
    return [row for row in rows if row]


def _delimited(text: str) -> list[list[str]]:
    from clevercsv import Detector

    # Spaces divide the cells only if nothing else does, since names have them too.
    dialect = Detector().detect(text[:20_000], delimiters="\t;,|")
    separator = (dialect and dialect.delimiter) or " "
    return list(csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=separator != "\t"))


def _json_lines(text: str) -> list[list[str]]:
    records = [json.loads(line) for line in text.split("\n") if line.strip()]
    names = list(dict.fromkeys(name for record in records for name in record))
    return [names, *(["" if record.get(name) is None else str(record[name]) for name in names] for record in records)]
