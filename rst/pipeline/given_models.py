"""The trained models that a run is given: `model.checkpoint` and `teacher.checkpoint`."""

from pathlib import Path

import torch

from rst._runtime.storage import digest_of
from rst.models.loading import Checkpoint, load_checkpoint
from rst.pipeline.checkpoint_model import with_run_record
from rst.pipeline.networks import open_start
from rst.pipeline.plan import CheckpointTeacher, Plan
from rst.pipeline.store.keys import checkpoint_digest
from rst.pipeline.store.record import InputRecord, record_inputs


def open_given_models(plan: Plan, trust: bool, cache: Path) -> dict[str, Checkpoint]:
    """Each under its key. The teacher's file may name the code that the student's network is built with."""
    model, given = plan.student.model, {}
    with torch.random.fork_rng(devices=[]):
        if model.checkpoint is not None:
            given["model.checkpoint"] = open_start(model, trust)
        if isinstance(plan.teacher, CheckpointTeacher):
            checkpoint_digest(plan.teacher.path, cache)  # This names the key if there is no such file.
            own_code = {"target": model.target, "arguments": model.arguments} if model.target else None
            loaded = load_checkpoint(plan.teacher.path, trust=trust, own_code=own_code)
            given["teacher.checkpoint"] = with_run_record(loaded, cache)
    return given


def checkpoint_inputs(key: str, loaded: Checkpoint, cache: Path) -> InputRecord:
    """What decides the network besides the file's content: the code that it names, and its entry in RobustBench."""
    reading = {} if loaded.is_ours else {f"the way that {key} is read": digest_of(loaded.from_robustbench)}
    return record_inputs(loaded.description, cache) | reading
