"""Make the files in a user's `--config-dir` mean what they look like.

Hydra silently ignores an overlay that has a byte-order mark or no `@package` line, or that is named like a built-in
one, and does not find `.yml` files.
"""

import re
from pathlib import Path

from rst._runtime.storage import default_cache_dir, digest_of, write_bytes
from rst.errors import RstError

_OVERLAY_GROUPS = {"experiment", "sweep", "budget"}
_FLAGS = ("--config-dir", "-cd")


def with_tidy_config_dir(words: list[str], built_in: Path) -> list[str]:
    """The command line, with `--config-dir` pointing to a tidied copy where the user's files need one."""
    words = [part for word in words for part in (word.split("=", 1) if word.startswith(_FLAGS) else [word])]
    for position, word in enumerate(words[:-1]):
        if word in _FLAGS:
            words[position + 1] = str(_tidy(Path(words[position + 1]), built_in))
    return words


def _tidy(folder: Path, built_in: Path) -> Path:
    if not folder.is_dir():
        raise RstError(f"--config-dir {folder}: there is no such folder.")
    if folder.resolve() == built_in:
        return folder
    texts, changed = {}, False
    # Group folders only: the folder may be a project's root, with runs and environments below it.
    for file in sorted(
        file for group in _OVERLAY_GROUPS | _groups(built_in) for file in folder.glob(f"{group}/*.y*ml")
    ):
        name = file.relative_to(folder).with_suffix(".yaml")
        if file.name.startswith("."):
            continue
        if (built_in / name).exists():
            raise RstError(f"{file} has the name of a built-in file, which would be used in its place. Rename it.")
        text = _read(file)
        if name.parent.name in _OVERLAY_GROUPS and not re.match(r"\s*#\s*@package\s", text):
            text = "# @package _global_\n" + text
        texts[str(name)] = text
        changed |= file.suffix != ".yaml" or text.encode() != file.read_bytes()
    if not changed:
        return folder
    # Not a temporary folder: jobs on a cluster compose their config later, on other machines.
    copy = default_cache_dir() / "configs" / digest_of(texts)
    for relative, text in texts.items():
        write_bytes(copy / relative, text.encode())
    return copy


def _groups(built_in: Path) -> set[str]:
    return {str(file.parent.relative_to(built_in)) for file in built_in.glob("*/**/*.yaml")}


def _read(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise RstError(f"{file} is not UTF-8 text. Save it as UTF-8.") from error
