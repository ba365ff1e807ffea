"""How an image's file is named to the user: by its path from the folder that they gave."""

import os
from pathlib import Path, PurePath


def root_of(path: Path) -> Path:
    """The folder that names are written from: a folder itself, a file's folder, or a glob's part before a wildcard."""
    return next(folder for folder in (path, *path.parents) if folder.is_dir())


def relative_name(path: str | Path, root: Path) -> str:
    """The POSIX path from `root` on. Bytes that are not UTF-8 are escaped, so that it can be written to any file."""
    return os.fsencode(PurePath(os.path.relpath(path, root)).as_posix()).decode(errors="backslashreplace")
