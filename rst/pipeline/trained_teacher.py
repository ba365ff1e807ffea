"""A teacher as the later stages see it, and the copy of it that a run's folder holds."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import nn

from rst._runtime.storage import file_digest, write_bytes, write_json
from rst.models.architectures import pretraining
from rst.models.loading import load_checkpoint
from rst.pipeline.run import Run
from rst.pipeline.store.record import InputRecord, record_inputs
from rst.pipeline.store.run_folder import (
    CHECKPOINT_FILE,
    MODEL_FILE,
    TEACHER_FILE,
    TEACHER_MODEL_FILE,
    TRAINING_FILE,
    read_record,
)


@dataclass(frozen=True)
class TrainedTeacher:
    network: Callable[[], nn.Module]
    """Loads the network on first use."""
    digest: str
    """Of its file, or of its predictions if it comes from a user's function."""
    record: InputRecord
    """The code and files that decide what the network computes, besides its weights."""
    outside_data: str | None = None
    origin: dict[str, Any] | None = None
    """The `path` of `teacher.checkpoint`, and the `identity` of the run that it comes from."""
    test_accuracy: float | None = None
    """Set for a user's function, whose network is not kept and so is not evaluated with the student."""


def teacher_in(file: Path, digest: str, run: Run) -> TrainedTeacher:
    """The teacher always comes from its file, so that a cache hit and a miss give the same one."""
    loaded = load_checkpoint(file, trust=run.trusts_own_files)
    pretrained = pretraining(loaded.description)
    outside_data = loaded.extra.get("outside_data") or (pretrained and f"the teacher's {pretrained}")
    return TrainedTeacher(lambda: loaded.model, digest, record_inputs(loaded.description, run.cache), outside_data)


def first_teacher(folder: Path) -> str | None:
    """The digest of the teacher that the run began with."""
    return (read_record(folder / TEACHER_FILE) or {}).get("digest")


def note_first_teacher(teacher: TrainedTeacher, folder: Path) -> None:
    """Until the student has begun, a teacher that had to be made again simply takes the place of the lost one."""
    has_begun = any((folder / name).exists() for name in (CHECKPOINT_FILE, TRAINING_FILE))
    if first_teacher(folder) is None or not has_begun:
        write_json(folder / TEACHER_FILE, {"format": 1, "digest": teacher.digest})


def find_first_teacher(run: Run) -> str | None:
    """Its digest, once the run's folder has its file. An older run has left that file in the cache."""
    digest, own = first_teacher(run.folder), run.folder / TEACHER_MODEL_FILE
    for file in [own, *run.cache.glob(f"teachers/*/{MODEL_FILE}")] if digest else ():
        if file.exists() and file_digest(file, run.cache) == digest:
            if file != own:
                write_bytes(own, file.read_bytes())
            return digest
    return None
