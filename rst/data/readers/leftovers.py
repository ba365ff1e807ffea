"""What lies under a path and was not read: whether it could hold images, and what it is."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import groupby, islice
from pathlib import Path

from rst.data.readers.names import is_hidden, listed, natural_order, visible_entries

# A file whose name ends in any other way could hold images or labels.
_HARMLESS = (
    *(".txt", ".md", ".rst", ".html", ".htm", ".xml", ".json", ".yaml", ".yml", ".toml", ".cfg", ".ini", ".log"),
    *(".py", ".pyc", ".ipynb", ".sh", ".lock", ".md5", ".sha256", ".url", ".cache", ".bib", "thumbs.db"),
    *("readme", "license", "licence", "copying", "citation", "makefile", "_success", "sample_submission.csv"),
)
ARCHIVES = (".zip", ".tar.gz", ".tar.bz2", ".tar.xz", ".tar", ".tgz", ".7z", ".rar", ".gz", ".bz2", ".xz", ".zst")
_TO_NPZ = "save its arrays with np.savez, as x_train, y_train, x_test and y_test"
_UNSUPPORTED = {
    ARCHIVES: ("an archive", "unpack it, and give the folder"),
    (".h5", ".hdf5", ".hdf", ".nc"): ("an HDF5 file", _TO_NPZ),
    (".pt", ".pth", ".safetensors"): ("a file of PyTorch tensors", _TO_NPZ),
    (".tfrecord", ".tfrecords"): ("a TFRecord file", _TO_NPZ),
    (".mdb", ".lmdb", ".beton", ".rec"): ("a database of images", _TO_NPZ),
    (".bin",): ("raw bytes of unknown shape", f"use the set's Python version, or {_TO_NPZ}"),
    (".arrow",): ("an Arrow file, as save_to_disk writes", "write each split with to_parquet instead"),
    (".dcm", ".nii", ".exr", ".svg"): ("an image that Pillow does not read", "convert the images to PNG"),
    (".xlsx", ".xls", ".ods", ".numbers"): ("a workbook", "save its sheet of labels as CSV"),
    (".csv", ".tsv"): ("a table", f"a table gives labels to image files beside it; if it holds pixels, {_TO_NPZ}"),
}
_MAX_DEPTH = 12
_FILES_NAMED_IN_A_FOLDER = 10
_MOST_NAMES = 40


def could_hold_images(path: str | os.PathLike[str], depth: int = 0) -> bool:
    if not os.path.isdir(path):  # noqa: PTH112
        return not os.fspath(path).lower().endswith(_HARMLESS)
    try:
        return depth > _MAX_DEPTH or any(could_hold_images(entry, depth + 1) for entry in visible_entries(path))
    except OSError:
        return True


def left_out(tops: Iterable[str], used: Collection[str]) -> list[Path]:
    """The files and folders, among `tops` or under them, that could hold images and have nothing of `used` in them.

    Paths go in and come out absolute.
    """
    entered = {os.path.dirname(path) for path in used}  # noqa: PTH120
    entered |= {str(parent) for folder in entered for parent in Path(folder).parents}

    def unused(paths: Iterable[str]) -> Iterator[Path]:
        for path in paths:
            if path in entered and path not in used:
                yield from unused(entry.path for entry in visible_entries(path))
            elif path not in used and could_hold_images(path):
                yield Path(path)

    return sorted(unused(tops), key=natural_order)


def describe_left_out(paths: list[Path], base: Path) -> str:
    """Their names from `base` on, for a message. Many files in one folder are counted."""
    names = [f"{path.relative_to(base).as_posix()}/" for path in paths if path.is_dir()]
    files = sorted((path for path in paths if not path.is_dir()), key=lambda path: path.parent)
    for folder, group in groupby(files, lambda path: path.parent):
        own = [path.relative_to(base).as_posix() for path in group]
        many = len(own) > _FILES_NAMED_IN_A_FOLDER
        names += [f"{len(own):,} files in {folder.name}/ (such as {own[0]})"] if many else own
    return listed(names, _MOST_NAMES)


def not_data(root: Path, cache_dir: Path) -> list[Path]:
    """The cache's own folders, and the hub's blobs/, which holds what the links in its snapshots/ lead to."""
    hub = [root / "blobs", root / "refs"] if (root / "snapshots").is_dir() else []
    return [cache_dir / name for name in ("images", "teachers", "labels", "selections", "duplicates", "digests")] + hub


def is_unpacked(file: Path) -> bool:
    """Whether the file is an archive, beside which its content seems to lie."""
    name = file.name
    stem = next((name[: -len(suffix)] for suffix in ARCHIVES if name.lower().endswith(suffix)), None)
    return stem is not None and (file.parent / stem.replace("10-python", "10-batches-py")).exists()


def describe_unsupported(path: Path) -> str | None:
    """For a file in a format that is known but not read, or a folder with one: what it is, and what to do."""
    below = (Path(folder, name) for folder, _, names in os.walk(path) for name in sorted(names) if not is_hidden(name))
    files = [path] if path.is_file() else list(islice(below, 200))
    for suffixes, (kind, remedy) in _UNSUPPORTED.items():
        for file in files:
            if re.sub(r"-\d+-of-\d+$", "", file.name.lower()).endswith(suffixes):
                return f"{file} is not of a known type of data set, but {kind}: {remedy}."
    return None
