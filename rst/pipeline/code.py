"""Noticing that a user's code has changed since stored work was made with it.

The fingerprints lie beside the work, not in its digest, so work that has none is still found.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from rst._runtime.storage import digest_of, write_json
from rst._runtime.targets import fingerprint, locate
from rst.config._schema import Section, flat_values
from rst.errors import RstError
from rst.pipeline.folder import read_record

CODE_FILE = "code.json"
Code = dict[str, str]
"""From an import path to its fingerprint."""


def code_of(settings: Section | Mapping[str, Any]) -> Code:
    code = {}
    for path in _import_paths("", flat_values(settings) if isinstance(settings, Section) else settings):
        # Whoever builds the component reports a wrong path, with its key.
        with suppress(RstError):
            code[path] = fingerprint(locate("", path))
    return code


def stored_code(folder: Path) -> Code:
    return (read_record(folder / CODE_FILE) or {}).get("code", {})


def edited_since(folder: Path, code: Code) -> list[str]:
    stored = stored_code(folder)
    return [path for path in code if stored.get(path, code[path]) != code[path]]


def store_code(folder: Path, code: Code) -> None:
    """Call this under the folder's lock, before the work starts."""
    folder_for_code(folder, code, chosen=True)
    if code and stored_code(folder) != code:
        write_json(folder / CODE_FILE, {"format": 1, "code": code})


def folder_for_code(folder: Path, code: Code, *, chosen: bool = False, say: Callable[[str], None] = print) -> Path:
    """`folder`, unless its work was made with other code: then one beside it, or an error if the user chose it."""
    beside = folder.with_name(f"{folder.name}-{digest_of(code)[:6]}") if code and not chosen else None
    if beside and beside.exists():
        return beside
    if not (edited := edited_since(folder, code)):
        return folder
    change = f"The code of {' and '.join(edited)} has changed since {folder} was made"
    remedy = f"If the edit changes no result, delete {folder / CODE_FILE}"
    if beside is None:
        raise RstError(f"{change}. Choose another run_dir. {remedy}.")
    say(f"{change}, so the new code runs in {beside}. {remedy} and that new folder.")
    return beside


def _import_paths(key: str, value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _import_paths(str(name), item)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _import_paths(key, item)
    elif (
        isinstance(value, str)
        and key.rpartition(".")[2] in ("_target_", "target", "augment")
        and ("." in value or ":" in value)
    ):
        yield value
