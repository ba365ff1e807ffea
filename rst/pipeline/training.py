"""Training one network, a teacher or a student, unless it is stored already."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from torch import nn

from rst._runtime.storage import file_digest, write_json
from rst.attacks.building import threat_from_config
from rst.data import Pool
from rst.data.learnt import LearntImages
from rst.models import load_model, save_model
from rst.pipeline.build import Learner, build_batches
from rst.pipeline.plan import Training
from rst.pipeline.run import Run
from rst.pipeline.store.run_folder import (
    BEST_FILE,
    LAST_FILE,
    MODEL_FILE,
    TRAINING_FILE,
    lost_models,
    read_record,
)
from rst.training import Probe, fit
from rst.training.history import History
from rst.training.recalibration import recalibrate


@dataclass(frozen=True)
class Destination:
    """Where a trained network is kept, and what its files say besides the weights."""

    folder: Path
    facts: dict[str, Any]
    """How the model is fed, and `outside_data`."""
    learnt: LearntImages
    notes: dict[str, Any] = field(default_factory=dict)
    """For training.json."""

    def save(self, network: nn.Module, description: Any = None, name: str = MODEL_FILE) -> None:
        save_model(network, self.folder / name, description, learnt=self.learnt, **self.facts)

    def mark_finished(self, training: dict[str, Any], run: Run) -> None:
        # Nothing may be stored under the digest of images that have changed meanwhile.
        run.inputs.log.check_unchanged()
        digest = file_digest(self.folder / MODEL_FILE, run.cache)
        write_json(
            self.folder / TRAINING_FILE, {**training, **self.notes, "format": 1, "about": self.facts, "digest": digest}
        )


def train(
    training: Training,
    learner: Learner,
    pool: Pool | None,
    to: Destination,
    run: Run,
    name: str,
    *,
    teacher_id: str | None = None,
) -> None:
    """Train or resume, and store the network.

    `name` is "teacher" or "student". A student's checkpoints are in the run's folder, wherever its model goes.
    `teacher_id` vouches for the pool's labels, of which a few may flip if the same teacher labels on another GPU.
    """
    folder, description = to.folder if name == "teacher" else run.folder, learner.initial.description
    selecting, validation = training.selection, None
    if selecting.fraction and run.inputs.validation:
        threat = threat_from_config(training.threat)
        validation = Probe(run.inputs.validation, threat, selecting.steps, selecting.attack, selecting.relative_step)
    if outside_data := learner.initial.outside_data:
        to = replace(to, facts={"outside_data": outside_data} | to.facts)
    fitted = fit(
        learner.objective,
        build_batches(training, run.inputs.labelled, pool),
        folder=folder,
        watch=run.watch,
        validation=validation,
        guard=training.guard,
        trainer=training.trainer,
        world=run.world,
        history=History(folder, run.tracker, "teacher/" if name == "teacher" else "", run.sends_images),
        description=description,
        extra=to.facts,
        name=name,
        min_interval=run.watch_interval,
        checkpoint_minutes=run.checkpoint_minutes,
        before_checkpoint=run.inputs.log.check_unchanged,
        teacher_id=teacher_id,
    )

    def store() -> None:
        if training.recalibrate:
            recalibrate(fitted.network, run.inputs.labelled, run.world.device)
        selection = None
        if fitted.best and validation:
            selection = {
                "validation_examples": len(validation.images),
                "best_epoch": fitted.best["epoch"],
                "validation_standard_accuracy": fitted.best.get("standard_accuracy"),
                "validation_robust_accuracy": fitted.best["robust_accuracy"],
            }
            to.save(fitted.network, description, LAST_FILE)
            fitted.network.load_state_dict(fitted.best["weights"])
            to.save(fitted.network, description, BEST_FILE)
        to.save(fitted.network, description)
        if folder != to.folder:
            History(to.folder).copy_from(folder)
        outcome = {"images_per_second": fitted.images_per_second, "selection": selection, "guard": fitted.guard}
        to.mark_finished(outcome | {"watched_threat": run.watched_threat}, run)

    run.world.on_main(store)


def finished_training(folder: Path, cache: Path) -> dict[str, Any] | None:
    """The content of training.json. None if the training is unfinished, or if a purge or a fault has touched it."""
    training = read_record(folder / TRAINING_FILE)
    if training is None or lost_models(folder):
        return None
    return training if training.get("digest") in (None, file_digest(folder / MODEL_FILE, cache)) else None


def copy_training(source: Path, training: dict[str, Any], to: Destination, run: Run) -> None:
    """Store a training that was finished elsewhere. `training` is the content of its training.json."""
    for name in (MODEL_FILE, BEST_FILE, LAST_FILE) if training.get("selection") else (MODEL_FILE,):
        to.save(load_model(source / name, trust=run.trusts_own_files), name=name)
    to.mark_finished(training, run)


def replay_curves(source: Path, training: dict[str, Any], run: Run, history: History) -> None:
    """The robust accuracy that was watched belongs to the threat of the run that trained the network."""
    is_other_threat = training.get("watched_threat", run.watched_threat) != run.watched_threat
    history.copy_from(source, leave_out="watch/robust_accuracy" if is_other_threat else None)
