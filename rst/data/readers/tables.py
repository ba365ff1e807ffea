"""Labels in a table beside the image files: the hub's metadata.csv, Kaggle's train.csv, val_annotations.txt."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rst.data.image_set import UNLABELLED
from rst.data.readers import folders
from rst.data.readers.assemble import class_order
from rst.data.readers.base import Candidates, NoLabels, Options, Source
from rst.data.readers.listing import ListedFile, Listing, Snapshot, files_at, portable, walk
from rst.data.readers.names import LABEL_WORDS, is_image, listed, qualifiers, split_of, without_leading_zeros
from rst.data.readers.table_rows import rows_of
from rst.data.shards import Shard
from rst.errors import RstError

ROBOFLOW_TABLE = "_classes.csv"
SUFFIXES = (".csv", ".tsv", ".jsonl", ".txt")
# A table with another word in its name, such as test_predictions.csv, has to be chosen by a key.
_NAME_WORDS = LABEL_WORDS | {"metadata", "meta", "annotations", "set", "dataset", "ground", "truth", "gt"}
# Columns go by their letters and digits in lower case, so "File Name" is filename.
_IMAGE_COLUMNS = {"file", "filename", "filepath", "path", "image", "imagename", "imagepath", "imageid", "img", "id"}
_LABEL_COLUMNS = {"label", "labels", "class", "classid", "classname", "category", "target"}
_SPLIT_COLUMNS = {"split", "set", "subset"}
_NO_LABEL = {"", "nan", "n/a", "null", "#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!"}
_FRACTION = r"-?\d*[.,]\d+([eE][+-]\d+)?"
_FIRST_ROWS = 200


class ParsedTable(NamedTuple):
    files: dict[ListedFile, str]
    """Each image file that the table names, with its label as text. The text is empty for no label."""
    missing: list[str]
    """The names in the rows that match no image."""
    rivals: list[str]
    """The columns that could name the files, if several could. The one that was taken comes first."""
    snapshot: Snapshot


def label_tables(files: Sequence[Path]) -> list[Path]:
    """The files whose names suit a label table. Text files are often mere lists, so they count only if alone."""
    found = [file for file in files if file.suffix.lower() in SUFFIXES and qualifiers(file.stem) <= _NAME_WORDS]
    return [file for file in found if file.suffix.lower() != ".txt"] or found


def find(listing: Listing, split: str) -> Candidates:
    """The tables that are named for the split, or else those whose column `split` has it."""
    found = label_tables(listing.files)
    named: Candidates = [(file,) for file in found if split_of(file.stem) == split]
    return named or [(file,) for file in found if not split_of(file.stem) and _rows_of_split(rows_of(file), split)]


def read(source: Source, options: Options) -> list[Shard]:
    """The images in the source's folder that its table names, in the order of their names."""
    assert source.table
    options.log.use([source.table])
    texts, missing, rivals, snapshot = parsed(source, options)
    if missing:
        options.log.warn(f"{len(missing):,} rows of {source.table} name no image that is there: {listed(missing)}.")
    if rivals:
        finding = f"Several columns of {source.table} could name the image files: {listed(rivals)}."
        options.refuse_doubtful(f"{finding} The first fits best.", "Call the right one file_name")
    files = sorted(texts)
    labels, names = _numbered([texts[file] for file in files], source.table, options)
    shard = folders.read_files(files, source.paths[0], snapshot, options)
    return [replace(shard, source=source.table, labels=labels, class_names=names)]


def parsed(source: Source, options: Options) -> ParsedTable:
    assert source.table
    if source not in options.tables:
        options.tables[source] = _parse(source.table, source.paths[0], source.split, options.label_column)
    return options.tables[source]


def _parse(table: Path, folder: Path, split: str | None, label_column: str | None) -> ParsedTable:
    rows = rows_of(table)
    is_own = bool(split_of(table.stem)) or table.absolute().is_relative_to(folder.absolute())
    own_rows = _rows_of_split(rows, split) if split and not split_of(table.stem) else None
    # A table for all splits is matched against all images, or train/1.png would lend its label to test/1.png.
    files = list(walk(folder))
    is_shared = not is_own and own_rows is None and folder.absolute().is_relative_to(table.absolute().parent)
    index = _FileIndex(list(walk(table.parent)) if is_shared else files, [table.parent, folder])
    header, rows = _header_and_rows(rows if own_rows is None else own_rows, index, label_column)
    image, *rivals = _image_columns(header, rows, index, table)
    by_path, labels, missing = {file.path: file for file in files}, dict[ListedFile, str](), []
    for row, text in zip(rows, _labels(header, rows, image, table, label_column), strict=True):
        found = index.find(name := _cell(row, image))
        if header and len(row) > len(header):
            raise RstError(f"{table} has more cells than columns in the row of {name!r}: put such labels in quotes.")
        if len(found) > 1:
            raise RstError(f"{name!r} in {table} could be {found[0]} or {found[1]}: write the path from the table on.")
        if not found:
            missing.append(repr(name))
        elif (file := by_path.get(found[0])) and _class_key(labels.setdefault(file, text)) != _class_key(text):
            raise RstError(f"{table} labels {name!r} both {labels[file]!r} and {text!r}: give one label an image.")
    if not labels:
        raise NoLabels(f"{table} names none of the images in {folder}.")
    snapshot = Snapshot.of([folder, table], [*files, *files_at(table)])
    return ParsedTable(labels, missing, [header[column] for column in (image, *rivals)] if rivals else [], snapshot)


class _FileIndex:
    """Finds a file by its name or the end of its path, in any letter case, and with or without its suffix.

    Its keys are paths backwards, such as (name, folder, the folder above), so a look-up takes the same time however
    many files share a name.
    """

    def __init__(self, files: Sequence[ListedFile], places: Sequence[Path]) -> None:
        base = os.path.commonpath([place.absolute() for place in places])
        self._by_exact_path: dict[str, str] = {}
        self._by_path: dict[tuple[str, ...], list[str]] = defaultdict(list)
        self._by_end_of_path: dict[tuple[str, ...], list[str]] = defaultdict(list)
        for file in files:
            steps = _steps(portable(os.path.relpath(file.path, base)))
            name, *above = map(_folded, reversed(steps))
            stem = name.rpartition(".")[0]
            self._by_exact_path["/".join(steps)] = file.path
            for key in {name, stem, without_leading_zeros(stem)}:
                self._by_path[(key, *above)].append(file.path)
                for depth in range(len(above)):
                    self._by_end_of_path[(key, *above[:depth])].append(file.path)
        self.find = cache(self._find)

    def _find(self, cell: str) -> list[str]:
        steps = _steps(cell)
        if exact := self._by_exact_path.get("/".join(steps)):
            return [exact]
        key = tuple(map(_folded, reversed(steps)))
        # Either the file's path ends with the cell, or the cell, a path on another machine, ends with the file's.
        found = [*self._by_end_of_path.get(key, ())]
        found += [path for depth in range(len(key)) for path in self._by_path.get(key[: depth + 1], ())]
        names = [Path(portable(path)) for path in found] if len(found) > 1 else []
        return [path for path, own in zip(found, names, strict=False) if steps[-1] in (own.name, own.stem)] or found


def _steps(path: str) -> list[str]:
    return [step for step in re.split(r"[/\\]", path) if step not in ("", ".", "..")]


def _cell(row: list[str], column: int) -> str:
    return row[column] if column < len(row) else ""


def _folded(text: str) -> str:
    """Without what typing changes by accident: letter case, the kind and number of spaces, and a full stop."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".")


def _class_key(text: str) -> str:
    """The same for all spellings of a class, such as Dog and dog, or 01 and 1."""
    return without_leading_zeros(_folded(text))


def _column_key(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _rows_of_split(rows: list[list[str]], split: str) -> list[list[str]] | None:
    """The header and the split's rows; none if it has no rows; None if the table has no column of splits."""
    for top, header in enumerate(rows[:20]):
        for column, name in enumerate(header):
            if _column_key(name) in _SPLIT_COLUMNS and any(split_of(_cell(row, column)) for row in rows[top + 1 :]):
                own = [row for row in rows[top + 1 :] if split_of(_cell(row, column)) == split]
                return [header, *own] if own else []
    return None


def _header_and_rows(rows: list[list[str]], index: _FileIndex, wanted: str | None) -> tuple[list[str], list[list[str]]]:
    """The header is above the first row that names an image, and below any title. A table may have none."""
    # In a one-hot header, classes that are called by number could name numbered files.
    is_data = (any(map(index.find, row)) and "filename" not in map(_column_key, row) for row in rows)
    first = next((number for number, found in enumerate(is_data) if found), len(rows))
    known = _IMAGE_COLUMNS | _LABEL_COLUMNS | {_column_key(wanted or "label")}
    above = [row for row in rows[:first] if sum(map(bool, row)) > 1 and not any(map(is_image, row))]
    if not above:
        return [], [row for number, row in enumerate(rows) if number >= first or len(row) > 1]
    header = max(above, key=lambda row: sum(_column_key(cell) in known for cell in row))
    # Joined tables repeat their header.
    return header, [row for row in rows[rows.index(header) :] if row != header]


def _image_columns(header: list[str], rows: list[list[str]], index: _FileIndex, table: Path) -> list[int]:
    """The column whose cells name image files, and then any others that could, as numbers can for numbered files."""
    evidence = {}
    for column in range(max(map(len, rows[:_FIRST_ROWS]), default=0)):
        if cells := {cell for row in rows if index.find(cell := _cell(row, column))}:
            name = _column_key(_cell(header, column))
            is_named = name in _IMAGE_COLUMNS - {"id"}
            # The strongest evidence comes first, since the tuples are compared in order.
            evidence[column] = (any(map(is_image, cells)), is_named, name == "id", bool(name), len(cells))
    if not evidence:
        raise NoLabels(f"{table} has no column that names the image files beside it.")
    best = max(evidence, key=evidence.__getitem__)
    if list(evidence.values()).count(evidence[best]) > 1:
        raise RstError(f"Several columns of {table} name image files: call the right one file_name.")
    has_suffix, is_named, *_, most = evidence[best]
    if has_suffix or _column_key(_cell(header, best)) == "filename":
        return [best]
    # Bare numbers are weak evidence, so a column that names about as many files, but other ones, is a rival.
    rivals = [
        column
        for column, (*_, has_name, count) in evidence.items()
        if has_name and count >= 0.9 * most and _column_key(header[column]) not in _LABEL_COLUMNS
        if not (is_named and _counts_rows(rows, column))
        if any(index.find(_cell(row, column)) != index.find(_cell(row, best)) for row in rows)
    ]
    of_images = [column for column in rivals if re.search("image|img|photo|pic|file", _column_key(header[column]))]
    is_outdone = len(of_images) == 1 and not is_named and _counts_rows(rows, best)
    return list(dict.fromkeys([*(of_images if is_outdone else []), best, *rivals]))


def _counts_rows(rows: list[list[str]], column: int) -> bool:
    cells = [_cell(row, column) for row in rows]
    return all(map(str.isdecimal, cells)) and all(int(a) < int(b) for a, b in pairwise(cells))


def _labels(header: list[str], rows: list[list[str]], image: int, table: Path, wanted: str | None) -> list[str]:
    """Each row's label as text, from one column, or from a column of 0 and 1 for each class."""

    @cache
    def cells(column: int) -> list[str]:
        return [_as_label(_cell(row, column)) for row in rows]

    if table.name == "val_annotations.txt":
        # Tiny ImageNet's has no header, and a box after the class.
        return cells(1)
    names = {column: _column_key(_cell(header, column)) for column in range(max(map(len, [header, *rows])))}
    # pandas writes its index as a column without a name.
    others = [column for column, name in names.items() if column != image and (name or not header)]
    others = [column for column in others if names[column] not in _SPLIT_COLUMNS | _IMAGE_COLUMNS]
    if not others:
        raise NoLabels(f"{table} has no labels, only the names of images.")
    for known in [{_column_key(wanted)}] if wanted else [{"label"}, _LABEL_COLUMNS]:
        if len(found := [column for column in others if names[column] in known]) == 1:
            return cells(found[0])
    # A column of captions or of sizes would make nearly every image a class of its own.
    values = set(cells(others[0]))
    are_classes = len(values) <= len(rows) / 2 or (len(values) <= 20 and not all(" " in value for value in values))
    if len(others) == 1 and not wanted and (are_classes or not header):
        return cells(others[0])
    if header and not wanted and all(set(cells(column)) <= {"0", "1"} for column in others):
        marked = [[header[column] for column in others if cells(column)[row] == "1"] for row in range(len(rows))]
        if all(len(classes) <= 1 for classes in marked):
            return ["".join(classes) for classes in marked]
    columns = f"Its columns are {listed(header, 12)}" if header else "It has no header, so add one"
    raise RstError(f"Which column of {table} holds the classes? {columns}: set data.label_column to its name.")


def _as_label(text: str) -> str:
    """Empty for no label. pandas writes 3 as 3.0, and NumPy as 3.00e+00; but 3,000 could mean either number."""
    plain = unicodedata.normalize("NFKC", text)
    if re.fullmatch(r"-?\d+([.,]\d+)?[eE][+-]\d\d?|-?\d+[.,](?!000$)0+", plain):
        value = float(plain.replace(",", "."))
        return str(int(value)) if value.is_integer() else text
    return "" if plain.casefold() in _NO_LABEL else plain if plain.isdecimal() else text


def _numbered(texts: list[str], table: Path, options: Options) -> tuple[np.ndarray, tuple[str, ...]]:
    """Labels (N,), and the names of their classes."""
    counts = Counter(filter(None, texts))
    if set(counts) != {"-1", "1"}:
        del counts["-1"]
    if not counts:
        raise NoLabels(f"{table} has no labels: its column of labels is empty.")
    if fraction := next((text for text in counts if re.fullmatch(_FRACTION, text)), None):
        raise RstError(f"{table} has labels such as {fraction}, which are neither whole numbers nor names.")
    words = [text for text in counts if not text.lstrip("-").isdecimal()]
    if 0 < sum(counts[word] for word in words) <= counts.total() / 4:
        options.log.warn(f"Most labels in {table} are numbers, but these are classes too: {listed(words)}.")
    # Each class goes by its commonest spelling. The case of single letters stays: it tells 'a' from 'A'.
    spellings: dict[str, str] = {}
    name_of = {
        text: spellings.setdefault(_class_key(text) if len(text) > 1 else text, text)
        for text in sorted(counts, key=lambda text: (-counts[text], text))
    }
    if merged := [f"{text!r} as {name!r}" for text, name in name_of.items() if text != name]:
        options.log.warn(f"Labels in {table} that are typed alike are one class: {listed(merged)}.")
    names = class_order(list(spellings.values()))
    if not all(map(str.isdecimal, names)):
        names.sort(key=str.casefold)
    number = {name: index for index, name in enumerate(names)}
    return np.array([number[name_of[text]] if text in name_of else UNLABELLED for text in texts]), tuple(names)
