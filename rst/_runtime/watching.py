"""Watches, from the moment that it is imported, which source the user's modules run and which files they read."""

import os
import sys
import sysconfig
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import Any

from rst._runtime.storage import file_stamp

_NOT_THE_USERS = (sysconfig.get_path("stdlib") + os.sep, str(Path(__file__).parents[1]) + os.sep, "/proc/", "/sys/")
# These read files for purposes of their own, such as a compiler's cache, also when the user's code calls them.
_READ_FOR_THEMSELVES = ("rst.", "importlib._bootstrap", "linecache", "torch._", "triton.", "wandb.", "huggingface_hub.")
# But a model that the user's code loads through rst is one of its inputs.
_READS_FOR_ITS_CALLER = "rst.models."

imported_sources: dict[str, bytes] = {}
"""Each of the user's source files as it was when it was imported. A later edit does not reach this process."""
files_read: defaultdict[str, dict[str, tuple[str, int, int]]] = defaultdict(dict)
"""From a module's file, or its name if it has none, to the paths that it has opened and their stamps at that time."""


def is_installed(file: str) -> bool:
    return "site-packages" in file or "dist-packages" in file


def note_read(reader: str, path: str) -> None:
    with suppress(OSError):
        if Path(path).is_file():
            files_read[reader][path] = file_stamp(Path(path))


def _is_users(file: str) -> bool:
    return not is_installed(file) and not file.startswith(_NOT_THE_USERS)


def _keep_source(file: str) -> None:
    with suppress(OSError):
        imported_sources[file] = Path(file).read_bytes()


def _note_for_callers(path: str, frame: FrameType | None, *, is_import: bool) -> None:
    """Note the file for each module on the stack, back to where rst called the user's code."""
    while frame is not None:
        name = str(frame.f_globals.get("__name__"))
        is_passed = name.startswith(_READS_FOR_ITS_CALLER) or (is_import and name.startswith("importlib"))
        if name.startswith(_READ_FOR_THEMSELVES) and not is_passed:
            return
        if _is_users(reader := str(frame.f_globals.get("__file__") or name)):
            note_read(reader, path)
        frame = frame.f_back


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open":
        path, _, flags = arguments
        is_read = not isinstance(path, int) and not flags & (os.O_WRONLY | os.O_CREAT)
        if is_read and _is_users(path := os.fsdecode(path)):
            _note_for_callers(path, sys._getframe().f_back, is_import=False)
    elif event == "exec":
        file = getattr(arguments[0], "co_filename", "")
        if file.endswith(".py") and _is_users(file):
            _keep_source(file)
            files_read.pop(file, None)
            # A module that is imported by a computed name shows in no import statement, so it counts as a file.
            _note_for_callers(file, sys._getframe().f_back, is_import=True)


def _start() -> None:
    for module in list(sys.modules.values()):
        # Asking a lazy module for an attribute would import it.
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and file.endswith(".py") and _is_users(file):
            _keep_source(file)
    sys.addaudithook(_audit)


_start()
