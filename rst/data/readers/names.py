"""Parsing the names of files, folders and arrays: their split, their role, and their place in a series of parts."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from rst.data.origins import root_of
from rst.errors import RstError

SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
}
IMAGE_WORDS = {"x", "xs", "image", "images", "img", "imgs", "data", "inputs", "samples"}
LABEL_WORDS = {"y", "ys", "label", "labels", "lbl", "lbls", "target", "targets"}
# Pillow may not support all of these. They are listed so that such a file is an error, and is not left out.
_IMAGE_SUFFIXES = (
    *(".png", ".apng", ".jpg", ".jpeg", ".jpe", ".jfif", ".jp2", ".j2k", ".jpx", ".bmp", ".gif", ".webp"),
    *(".tif", ".tiff", ".ppm", ".pgm", ".pbm", ".pnm", ".tga", ".pcx", ".qoi", ".avif", ".heic", ".heif"),
)
_PART_WORDS = {"part", "shard", "batch", "chunk", "of"}
# The Hugging Face hub and Spark append such hashes to the names of shards.
_HASH = re.compile(r"(?<![0-9a-z])(?=[a-f]*\d)[0-9a-f]{12,}(?![0-9a-z])|(?<=-of-\d{5})-[0-9a-f]{6,}\b")


def words_of(name: str) -> list[str]:
    """'X_train-01' and 'xTrain01' both give x, train, 01."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name)]


def split_of(name: str) -> str | None:
    """The split that a file name or key contains. The last word wins, as in 'train_test_set-test'."""
    return next((SPLIT_WORDS[word] for word in words_of(name)[::-1] if word in SPLIT_WORDS), None)


def natural_order(name: object) -> tuple[list[str | int], str]:
    """A sort key that puts part2 before part10."""
    pieces = re.split(r"(\d+)", str(name))
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], str(name)


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "__pycache__", "@eaDir", "lost+found")


def is_image(name: str) -> bool:
    return name.lower().endswith(_IMAGE_SUFFIXES)


def visible_entries(folder: str | os.PathLike[str]) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        return [entry for entry in entries if not is_hidden(entry.name)]


def matches_of(path: Path) -> list[Path]:
    """The path itself if it exists, and else what it matches as a glob, in natural order."""
    if path.exists():
        return [path]
    # The folders that exist are no part of the pattern, so that "photos [2024]/*.jpg" finds its files.
    root = root_of(path)
    names = glob.glob(str(path.relative_to(root)), root_dir=root, recursive=True)  # noqa: PTH207
    return sorted((root / name for name in names), key=natural_order)


def without_leading_zeros(name: str) -> str:
    """A spreadsheet saves 0042 as 42."""
    return name.lstrip("0") or "0" if name.isdecimal() else name


def qualifiers(name: str) -> frozenset[str]:
    """The words besides those for split, role and part: none in x_train_part2, and 'corrupted' in test_corrupted."""
    # Browsers and file managers number their copies in brackets.
    words = words_of(re.sub(r"\(\d+\)", " copy", _HASH.sub("", name)))
    return frozenset(word for word in words if not word.isdigit()) - {*SPLIT_WORDS, *IMAGE_WORDS, *_PART_WORDS}


def plainest(paths: Sequence[Path]) -> list[Path]:
    """The paths, without those whose name is another's with words added: test.npz, and not test_blur.npz."""
    found = {qualifiers(path.stem) for path in paths if not path.stem.isdecimal()}
    return [path for path in paths if not any(other < qualifiers(path.stem) for other in found)]


def series_of(files: Sequence[Path]) -> list[list[Path]]:
    """The files, grouped so that the names in a group differ only in their numbers."""
    series = defaultdict(list)
    for file in files:
        series[file.parent, re.sub(r"\d+", "#", _HASH.sub("", file.name))].append(file)
    return list(series.values())


def missing_parts(files: Sequence[Path]) -> Iterator[str]:
    """A sentence for each series with a gap, or with fewer files than 'train-00000-of-00010' promises."""
    for series in series_of(files):
        names = [_HASH.sub("", file.name) for file in series]
        shards = [found for name in names if (found := re.search(r"(\d+)[-_]of[-_](\d+)", name))]
        if shards:
            totals = defaultdict(set)
            for shard in shards:
                totals[shard.string[: shard.start()]].add(int(shard[2]))
            if any(len(each) > 1 for each in totals.values()):
                raise RstError(
                    f"{series[0].parent} mixes the shards of two downloads, since they disagree on their number "
                    f"({listed(names, 4)}): remove the old ones."
                )
            numbers, total = {shard[1] for shard in shards}, int(shards[0][2])
            if len(shards) >= total * len(totals):
                continue
            # Some tools count from 0, and some from 1.
            first = int(total in map(int, numbers))
            expected = range(first, first + min(total, 100_000))
        else:
            columns = zip(*(re.findall(r"\d+", name) for name in names), strict=True)
            varying = [set(column) for column in columns if len(set(column)) > 1]
            if len(varying) != 1:
                continue
            numbers = varying[0]
            expected = range(min(map(int, numbers)), max(map(int, numbers)) + 1)
            # Numbers that lie far apart, as in part_1000 and part_2000, do not count the parts.
            if expected.stop - expected.start > 2 * len(numbers):
                continue
        present, width = set(map(int, numbers)), min(map(len, numbers))
        if missing := [f"{number:0{width}}" for number in expected if number not in present]:
            yield f"{len(missing)} of the {len(expected)} parts beside {series[0]} are missing: {listed(missing)}."


def listed(things: Sequence[object], limit: int = 8) -> str:
    """For a message: "a, b, c and 7 more"."""
    shown = ", ".join(map(str, things[:limit]))
    return shown if len(things) <= limit else f"{shown} and {len(things) - limit:,} more"
