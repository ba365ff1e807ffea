"""Reusing the stored work of a stage, or making it, with all ranks of a run."""

import os
import zipfile
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from rst._runtime.storage import (
    atomic_path,
    check_format,
    is_read_only,
    make_once,
    refuse_foreign_folder,
    remove_partial_files,
    write_json,
)
from rst.pipeline.store.record import (
    INPUTS_FILE,
    InputRecord,
    folder_for_inputs,
    recording_inputs,
    require_same_inputs,
    write_inputs,
)
from rst.pipeline.store.run_folder import MADE_FOR_FILE, REPORT_FILE, SETTINGS_FILE, Report, claim, read_report

if TYPE_CHECKING:
    from rst._runtime.world import World

T = TypeVar("T")
_SHARD_ROWS = 1 << 14

# Every name that a command writes or deletes in its folder. A test compares these with what the commands leave there.
_FILES_OF_AN_EVALUATION = (
    *(".lock", SETTINGS_FILE, INPUTS_FILE, REPORT_FILE, "outcomes.csv", "adversarial.npz", "model_info.json"),
    *("curve.png", "broken_examples.png", "confusion.png", "worst_errors.png", "evaluation-*.npz"),
)
_FILES_OF_A_RUN = (
    *_FILES_OF_AN_EVALUATION,
    *("model.safetensors", "best.safetensors", "last.safetensors", "last.ckpt", "training.json", "seconds.json"),
    *("teacher.safetensors", "teacher.json", "metrics.csv", "perturbations.png"),
    *("pool.csv", "pool.png", "pool_duplicates.png", "label_doubts.*"),
    *("evaluation-last", "evaluation-*teacher"),
)


def load_or_make(
    folder: Path,
    what: str,
    world: "World",
    *,
    load: Callable[[], T | None],
    make: Callable[[], object],
    record: InputRecord | None = None,
    lock: Path | None = None,
    made_for: Path | None = None,
) -> tuple[T, bool]:
    """The finished work in `folder`, and whether it had to be made now.

    Finished work is only read, so its folder may be read-only. A job that finds another one at work waits for it.

    Args:
        folder: Where the work is kept.
        what: Completes "Waiting for another job that is making …".
        world: All of its ranks call this together.
        load: Runs on rank 0, and returns None unless the work is complete and undamaged.
        make: Runs on every rank. It resumes what it can, and last writes the mark that `load` looks for.
        record: The files and code that the work depends on besides its key. It is stored beside the work.
        lock: The lock file, where that is not the folder's own.
        made_for: For an entry of the cache, the folder of the run that wants it. `rst.cache` shows it.
    """

    def look() -> T | None:
        if record is not None:
            require_same_inputs(folder, record)
        return load()

    def begin() -> None:
        remove_partial_files(folder)
        if record is not None:
            write_inputs(folder, record)
        if made_for is not None:
            run = os.fsencode(made_for.absolute()).decode(errors="backslashreplace")
            write_json(folder / MADE_FOR_FILE, {"format": 1, "run": run})

    def make_and_load() -> T:
        world.on_main(begin)
        with recording_inputs(folder, record) if record is not None and world.is_main else nullcontext():
            make()
        made = world.on_main(load)
        assert made is not None
        return made

    return make_once(partial(world.on_main, look), make_and_load, world.locked(lock or folder / ".lock", what))


def require_own_folder(folder: Path, kind: str) -> None:
    """Refuse a `run_dir` in which a command of this `kind`, "train" or "evaluate", would replace the user's files."""
    names = _FILES_OF_AN_EVALUATION if kind == "evaluate" else _FILES_OF_A_RUN
    refuse_foreign_folder(folder, names, marks=(SETTINGS_FILE, INPUTS_FILE))


def load_or_make_report(
    folder: Path, settings: dict[str, Any], record: InputRecord | None, world: "World", make: Callable[[], Report]
) -> tuple[Report, bool]:
    """`load_or_make` for the folder of a run or an evaluation. `settings` becomes its settings.json."""

    def load() -> Report | None:
        # A folder that holds another run is refused here, before this run's record of inputs can get into it.
        if (folder / SETTINGS_FILE).exists() or (folder / REPORT_FILE).exists():
            claim(folder, settings)
        return read_report(folder)

    def write_report() -> None:
        world.on_main(lambda: claim(folder, settings))
        if world.on_main((folder / REPORT_FILE).exists):
            world.say(f"{folder / REPORT_FILE} is damaged, and will be written again.")
        report = make()
        world.on_main(lambda: write_json(folder / REPORT_FILE, report))

    world.on_main(lambda: require_own_folder(folder, settings.get("kind", "train")))
    return load_or_make(folder, f"the run {folder}", world, load=load, make=write_report, record=record)


def load_or_make_shards(
    folder: Path,
    what: str,
    world: "World",
    count: int,
    compute: Callable[[np.ndarray], dict[str, np.ndarray]],
    made_for: Path | None = None,
) -> dict[str, np.ndarray]:
    """`load_or_make_arrays` for `count` rows, a shard at a time so that a stopped job resumes, and then joined."""
    shards = []
    with world.progress(what, count) as bar:
        for first in range(0, count, _SHARD_ROWS):
            rows = np.arange(first, min(first + _SHARD_ROWS, count))
            entry = folder.with_name(f"{folder.name}-{first}")
            shards.append(load_or_make_arrays(entry, what, world, partial(compute, rows), made_for))
            bar.update(len(rows))
    return {name: np.concatenate([shard[name] for shard in shards]) for name in shards[0]}


def load_or_make_arrays(
    folder: Path,
    what: str,
    world: "World",
    compute: Callable[[], dict[str, np.ndarray]],
    made_for: Path | None = None,
    record: InputRecord | None = None,
) -> dict[str, np.ndarray]:
    """`load_or_make` for a few arrays that rank 0 computes. In a read-only cache they are computed and not kept."""
    if record is not None:
        folder = world.on_main(partial(folder_for_inputs, folder, record, world.say))
    file = folder / "arrays.npz"

    def load() -> dict[str, np.ndarray] | None:
        # Reading verifies the archive's checksums.
        try:
            with np.load(file) as stored:
                arrays = dict(stored)
        except (OSError, ValueError, EOFError, zipfile.BadZipFile):
            return None
        check_format(file, arrays.pop("format").item(), 1)
        return arrays

    def write() -> None:
        arrays: dict[str, Any] = compute()
        with atomic_path(file) as temporary, temporary.open("wb") as stream:
            np.savez(stream, format=1, **arrays)

    if world.on_main(lambda: is_read_only(folder)):
        return world.on_main(lambda: load() or compute())
    return load_or_make(
        folder, what, world, load=load, make=lambda: world.on_main(write), record=record, made_for=made_for
    )[0]
