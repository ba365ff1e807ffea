"""A suite as a list of attacks, each of which sees only the images that survived those before it."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np
import torch

from rst.attacks import Found
from rst.errors import RstError
from rst.evaluation.curve import accuracy_curve
from rst.evaluation.evaluator import Evaluator, Trial
from rst.evaluation.masking import check_for_masking
from rst.evaluation.outputs import BROKEN, CURVE, draw_broken_examples, draw_curve
from rst.evaluation.result import CLEAN, Evaluation
from rst.evaluation.state import GALLERY_SIZE, Outcome, State, StateFile
from rst.evaluation.subject import NO_CLASS, Examples, Subject

# Below this share, a clean pass over the whole test set would take longer than the attacks.
_LEAST_SHARE_FOR_ALL = 0.02
_MAX_SAVED_BYTES = 8 << 30


class Stage(NamedTuple):
    name: str
    attack: Callable[..., Found]
    """From a batch's `images`, `labels` and `rows` to `Found(broken, perturbed)`."""
    refills: bool = False
    """Whether the attack splits its images into batches itself. It then gets several batches at once, so that the
    survivors still fill batches."""
    uses_gradients: bool = True
    takes_notes: bool = False
    """Whether the attack takes a second argument: the batch's notes (N, `notes_per_image`), to read or to fill in."""


class AttackEvaluator(Evaluator):
    """Given the stages, this adds the clean pass, ranks, resuming, the curve and the checks for masked gradients."""

    remedy = "Try evaluation=autoattack"
    """What to do when the checks find masked gradients."""

    @classmethod
    def options(cls) -> tuple[str, ...]:
        return (*super().options(), "save_images")

    @abstractmethod
    def stages(self, trial: Trial) -> list[Stage]: ...

    def settings(self, trial: Trial) -> dict[str, Any]:
        """The suite's `name` for readers, and all else that decides its result, as plain JSON."""
        return {"name": type(self).__name__, **trial.suite.arguments()}

    def is_thorough(self, trial: Trial) -> bool:
        """Whether losing to a short probe would say something about the model, and not just about the attack."""
        return True

    def notes_per_image(self, trial: Trial) -> int:
        """How many numbers the stages hand on to each other. They are kept for a resume."""
        return 0

    def is_needed(self, stage: str, broken_by: np.ndarray) -> bool:
        """Whether to go on to `stage`, given what the earlier ones did to the drawn images. If not, the suite ends."""
        return True

    def run(self, trial: Trial) -> Evaluation:
        subject, drawn, test = trial.subject, trial.drawn, trial.subject.test
        stages, settings = self.stages(trial), self.settings(trial)
        whole = len(drawn) >= _LEAST_SHARE_FOR_ALL * len(test)
        seen = np.arange(len(test)) if whole else np.sort(drawn)

        keeps_images = trial.suite.save_images
        if keeps_images and 4 * len(drawn) * prod(test.image_shape) > _MAX_SAVED_BYTES:
            raise RstError("evaluation.save_images keeps at most 8 GiB of images. Lower evaluation.examples.")
        # A state that was saved without the images cannot supply them.
        kept = {"save_images": True} if keeps_images else {}
        file = trial.state_file({"suite": trial.suite.name, **settings, "seed": trial.suite.seed, **kept})
        if stored := file.load():
            # The first release stored no notes.
            state = State(**{"notes": np.zeros((len(test), 0), np.float32), **stored})
        else:
            predictions = np.full(len(test), NO_CLASS)
            predictions[seen] = subject.measure(lambda batch: subject.predict(batch.images), seen, "Clean")
            state = State.fresh(predictions, test.image_shape, self.notes_per_image(trial))
        correct = state.predictions == subject.labels
        state, names = self._run_stages(trial, stages, state, file)
        broken_by = _broken_by(subject, stages, state)
        blind = [stage.name for stage in stages if not stage.uses_gradients]
        curve = accuracy_curve(trial, broken_by)
        checks, warnings = check_for_masking(
            trial, state.predictions[seen], broken_by, blind, thorough=self.is_thorough(trial), remedy=self.remedy
        )
        if undefined := int((state.attacked_predictions[seen] == NO_CLASS).sum()):
            warnings.append(f"The logits hold NaN for {undefined:,} image(s), which count as wrong.")
        rows = np.sort(drawn)
        return trial.result(
            attack=settings,
            rows=rows,
            standard_accuracy_all=float(correct.mean()) if whole else None,
            warnings=warnings,
            predictions=state.predictions[rows],
            attacked_predictions=state.attacked_predictions[rows],
            broken_by=broken_by[rows],
            stages=names,
            curve=curve,
            checks=checks,
            passes=len(drawn) + int(state.passes),
            images=_attacked_images(subject, rows, state) if keeps_images else None,
            figures={
                CURVE: partial(draw_curve, curve, trial.threat, settings["name"]),
                BROKEN: partial(draw_broken_examples, test, state),
            },
        )

    def _run_stages(self, trial: Trial, stages: list[Stage], state: State, file: StateFile) -> tuple[State, list[str]]:
        """Attack the drawn images that are right when clean, from where `state` left off. Also names the stages run."""
        subject, drawn = trial.subject, trial.drawn
        rows, names = drawn[(state.predictions == subject.labels)[drawn]], []
        gallery_size = len(rows) if trial.suite.save_images else GALLERY_SIZE
        with file.saving(lambda: vars(state)) as save_if_due:
            for number, stage in enumerate(stages):
                if not self.is_needed(stage.name, _broken_by(subject, stages, state)[drawn]):
                    break
                names.append(stage.name)
                alive = rows[~state.broken[rows]]
                waiting = alive[state.survived[alive] == number]
                title = f"Attack {number + 1} of {len(stages)} ({stage.name})"
                work = partial(_outcome, subject, stage, state.notes, gallery_size)
                size = subject.round_size if stage.refills else subject.batch_size
                with subject.world.progress(title, len(alive), initial=len(alive) - len(waiting)) as bar:
                    for outcomes in subject.rounds(work, waiting, size):
                        for outcome in outcomes:
                            state = state.after(outcome, gallery_size)
                            bar.update(len(outcome.rows))
                        save_if_due()
        return state, names


def _broken_by(subject: Subject, stages: list[Stage], state: State) -> np.ndarray:
    names = np.array([*(stage.name for stage in stages), ""])
    return np.where(state.predictions == subject.labels, names[np.where(state.broken, state.survived, -1)], CLEAN)


def _outcome(subject: Subject, stage: Stage, all_notes: np.ndarray, gallery_size: int, batch: Examples) -> Outcome:
    passes = subject.network.passes
    notes = torch.tensor(all_notes[batch.rows.cpu().numpy()], device=batch.rows.device)
    broken, perturbed = stage.attack(batch, notes) if stage.takes_notes else stage.attack(batch)
    predictions = batch.labels.clone()
    if len(errors := perturbed[broken].detach()):
        predictions[broken] = subject.predict(errors)
    arrays = (each.cpu().numpy() for each in (batch.rows, broken, predictions, errors[:gallery_size], notes))
    return Outcome(subject.network.passes - passes, *arrays)


def _attacked_images(subject: Subject, rows: np.ndarray, state: State) -> np.ndarray:
    """The misclassified point where an attack found one, and else the clean image."""
    images = np.ascontiguousarray(subject.test.take(rows).transpose(0, 3, 1, 2), np.float32) / 255
    images[np.searchsorted(rows, state.gallery_rows)] = state.gallery
    return images
