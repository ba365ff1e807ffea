"""The record of inputs: the user's code and files that stored work depends on, besides its settings and images.

The record lies beside the work in `inputs.json`. It is no part of the work's key, since some inputs are known only once
the work has read them. Work is reused only if every input in its record is unchanged.
"""

import glob
import itertools
import json
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from rst._runtime.dependencies import Dependencies, hub_commit
from rst._runtime.storage import check_format, digest_of, file_digest, write_json
from rst.errors import RstError
from rst.pipeline.store.run_folder import CHECKPOINT_FILE, MADE_FOR_FILE, MODEL_FILE, SETTINGS_FILE, read_report

INPUTS_FILE = "inputs.json"
InputRecord = dict[str, str]
"""From an input's name, such as "the code of my_package.Network", to its digest. That is empty while it is unknown."""

_FORMAT = 2
# Each input's name begins with its kind.
_CODE, _OPENED, _FILE, _FOLDER = "the code of ", "your code's file ", "the file ", "the folder "
_DATA, _HUB = "the data's ", "the hub's commit of "
_CHANGED_MEANWHILE = "changed during the work"
_KEYS_THAT_NAME_CODE = ("_target_", "target", "augment", "select")
# A larger folder goes by its files' sizes and times, since reading them all would delay every start.
_MOST_FILES_READ = 200
_SECONDS_BETWEEN_WRITES = 5


def record_inputs(settings: Mapping[str, Any], cache: Path, **data: Any) -> InputRecord:
    """The inputs that are known before the work starts. `settings` may be nested or have dotted keys.

    `data` are facts about the data that its digest leaves out, such as `class_names`.
    """
    record = {_DATA + name.replace("_", " "): digest_of(value) for name, value in data.items()}
    for keys, text in _texts((), settings):
        if keys[-1] in _KEYS_THAT_NAME_CODE and ("." in text or ":" in text):
            # Whoever builds the component reports a wrong import path, with its key.
            with suppress(RstError):
                code = Dependencies(text)
                record[_CODE + text] = code.fingerprint
                record |= {f"the version of {package}": version for package, version in code.versions().items()}
        elif "arguments" in keys or (keys[-1] == "backbone" and text.startswith("local-dir:")):
            record |= _record_path(text.removeprefix("local-dir:"), cache)
        elif keys[-1] == "backbone":
            record[_HUB + text] = hub_commit(text)
    return record


def code_in(record: InputRecord) -> dict[str, str]:
    """From each import path in the record to its fingerprint."""
    return _entries(record, _CODE)


def stored_inputs(folder: Path) -> InputRecord | None:
    """The record of the work in `folder`, with the files that it opened. An older release's counts as none."""
    version, inputs = _read(folder)
    return inputs if version == _FORMAT else None


def write_inputs(folder: Path, record: InputRecord) -> None:
    """Store the record as the work begins, with the files that its code has read so far."""
    _write(folder, record, _codes(record), has_ended=False)


def _write(folder: Path, record: InputRecord, codes: list[Dependencies], *, has_ended: bool) -> None:
    version, stored = _read(folder)
    # A resume keeps the first record: a file that has appeared since then is more likely an output of the work.
    inputs = dict(stored if version == _FORMAT else record)
    found = {_HUB + backbone: hub_commit(backbone) for backbone in _entries(record, _HUB)}
    for code in codes:
        found |= {_OPENED + name: digest for name, digest in code.files_read().items()}
    for name, digest in found.items():
        if digest:
            inputs[name] = digest if inputs.get(name) in (None, "", digest) else _CHANGED_MEANWHILE
        elif has_ended and name.startswith(_OPENED):
            # The file has changed since the code last read it, so what the work has used is not known.
            inputs.setdefault(name, _CHANGED_MEANWHILE)
    if (version, stored) != (_FORMAT, inputs):
        write_json(folder / INPUTS_FILE, {"format": _FORMAT, "inputs": inputs})


@contextmanager
def recording_inputs(folder: Path, record: InputRecord) -> Iterator[None]:
    """Keep the stored record up to date while the block does the work, so that it is right even after a kill."""
    codes, ended = _codes(record), threading.Event()

    def keep_writing() -> None:
        while not ended.wait(_SECONDS_BETWEEN_WRITES):
            with suppress(RstError):
                _write(folder, record, codes, has_ended=False)

    writer = threading.Thread(target=keep_writing, daemon=True)
    writer.start()
    try:
        yield
    finally:
        ended.set()
        writer.join()
        # A failure to write must not hide the error that ended the work.
        with suppress(RstError):
            _write(folder, record, codes, has_ended=True)


def changed_inputs(folder: Path, record: InputRecord) -> list[str]:
    """The names of the inputs for which the work in `folder` cannot be reused: they differ, or it has no record."""
    version, stored = _read(folder)
    changed = [name for name, digest in record.items() if digest and stored.get(name) not in (None, "", digest)]
    if version != _FORMAT:
        has_work = any((folder / name).exists() for name in (SETTINGS_FILE, MADE_FOR_FILE, MODEL_FILE, CHECKPOINT_FILE))
        unrecorded = [name for name in record if name not in stored and name.startswith((_CODE, _FILE, _FOLDER))]
        return changed + unrecorded if has_work else changed
    codes = _codes(record)
    for name, digest in _entries(stored, _OPENED).items():
        # Work that builds on this work depends on its files too, though it may never open them.
        if codes and digest not in [code.adopt_file(name) for code in codes]:
            changed.append(_OPENED + name)
    return changed


def require_same_inputs(folder: Path, record: InputRecord) -> None:
    if changed := changed_inputs(folder, record):
        raise RstError(f"{_describe_change(folder, changed)}. Choose another run_dir.{_how_to_finish(folder)}")


def folder_for_inputs(folder: Path, record: InputRecord, say: Callable[[str], None]) -> Path:
    """`folder`, unless its work was made from other inputs. Then it is a folder beside it, which may exist already."""
    siblings = sorted(folder.parent.glob(glob.escape(folder.name) + "-" + "[0-9a-f]" * 6))
    matching = [each for each in (*siblings, folder) if not changed_inputs(each, record)]
    if matching:
        return next((each for each in matching if stored_inputs(each) is not None), matching[0])
    # Two folders have the same `record` if they differ only in a file that the work opened.
    names = (folder.with_name(f"{folder.name}-{digest_of([record, number])[:6]}") for number in itertools.count())
    beside = next(each for each in names if each not in siblings)
    change = _describe_change(folder, changed_inputs(folder, record))
    say(f"{change}, so the work is done again in {beside}.{_how_to_finish(folder)}")
    return beside


def _read(folder: Path) -> tuple[int | None, InputRecord]:
    """The format and the content of inputs.json. The fingerprints of format 1 cannot be compared with today's."""
    try:
        content = json.loads((folder / INPUTS_FILE).read_bytes())
        version, inputs = content["format"], dict(content["inputs"])
    except (OSError, ValueError, KeyError, TypeError):
        return None, {}
    check_format(folder / INPUTS_FILE, version, _FORMAT)
    return version, {name: each for name, each in inputs.items() if version == _FORMAT or not name.startswith(_CODE)}


def _codes(record: InputRecord) -> list[Dependencies]:
    return [Dependencies(import_path) for import_path in code_in(record)]


def _entries(record: InputRecord, kind: str) -> dict[str, str]:
    return {name.removeprefix(kind): digest for name, digest in record.items() if name.startswith(kind)}


def _describe_change(folder: Path, changed: list[str]) -> str:
    names = " and ".join(changed[:3] + [f"{len(changed) - 3} more"] * (len(changed) > 3))
    verb = "may have" if stored_inputs(folder) is None else "has" if len(changed) == 1 else "have"
    return f"{names[0].upper()}{names[1:]} {verb} changed since {folder} was made"


def _how_to_finish(folder: Path) -> str:
    if not (folder / SETTINGS_FILE).exists() or not (folder / CHECKPOINT_FILE).exists() or read_report(folder):
        return ""
    first = f"delete its {INPUTS_FILE} and " if stored_inputs(folder) is not None else ""
    return f" If that affects no result, you can finish the old run: {first}use resume={folder}."


def _texts(keys: tuple[str, ...], value: Any) -> Iterator[tuple[tuple[str, ...], str]]:
    """Every string in `value`, with the keys that lead to it."""
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _texts((*keys, *str(name).split(".")), item)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _texts(keys, item)
    elif isinstance(value, str | Path):
        yield keys, str(value)


def _record_path(text: str, cache: Path) -> InputRecord:
    """Nothing if the text names no file or folder. The working directory holds the outputs, so it does not count."""
    with suppress(OSError, RuntimeError, ValueError):
        path = Path(text).expanduser()
        if path.is_file():
            return {_FILE + text: file_digest(path, cache)}
        if path.is_dir() and not Path.cwd().is_relative_to(path.resolve()):
            files = sorted(file for file in path.rglob("[!.]*") if file.is_file())
            if len(files) <= _MOST_FILES_READ:
                contents: list[Any] = [file_digest(file, cache) for file in files]
            else:
                contents = [(status.st_size, status.st_mtime_ns) for status in map(Path.stat, files)]
            return {_FOLDER + text: digest_of([[str(file.relative_to(path)) for file in files], contents])}
    return {}
