"""A suite as a list of attacks, each of which sees only the images that survived those before it."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np
import torch

from rst.attacks import Found
from rst.errors import RstError
from rst.evaluation.curve import accuracy_curve
from rst.evaluation.evaluator import Evaluator, Trial
from rst.evaluation.figures import draw_broken_examples, draw_curve
from rst.evaluation.masking import check_for_masking, masking_warnings, probes
from rst.evaluation.outputs import BROKEN, CURVE
from rst.evaluation.result import CLEAN, Answers, Evaluation
from rst.evaluation.state import GALLERY_SIZE, Outcome, State
from rst.evaluation.subject import NO_CLASS, Examples, ModelUnderTest

_MAX_SAVED_BYTES = 8 << 30


class Stage(NamedTuple):
    """One attack of an `AttackEvaluator`.

    Attributes:
        name: What `broken_by` calls the stage.
        attack: Gets a batch with `images` (N, C, H, W) in [0, 1], `labels` (N,) and `rows` (N,), and returns
            `Found(broken, perturbed)` of shapes (N,) and (N, C, H, W).
        refills: Whether the attack splits its images into batches itself. It then gets several batches at once, so
            that the images that it has not yet broken still fill batches.
        uses_gradients: False for a gradient-free attack.
        takes_notes: Whether the attack takes a second argument: the batch's notes (N, `notes_per_image`), which it
            may read, or fill in for later stages.
        always: Whether it runs even if `is_needed` has ended the suite before it.
    """

    name: str
    attack: Callable[..., Found]
    refills: bool = False
    uses_gradients: bool = True
    takes_notes: bool = False
    always: bool = False


class AttackEvaluator(Evaluator):
    """A suite that is a list of attacks, each of which gets only the images that those before it did not break.

    A subclass writes `stages`. This class adds the clean pass, several devices, resuming, the accuracy curve and the
    checks for masked gradients.

    Attributes:
        remedy: The advice that ends a warning of masked gradients.
        counts_checks: Whether the errors that those checks find count as the suite's own.
    """

    remedy = "Try evaluation=autoattack"
    counts_checks = False

    @classmethod
    def options(cls) -> tuple[str, ...]:
        return (*super().options(), "save_images")

    @abstractmethod
    def stages(self, trial: Trial) -> list[Stage]:
        """The attacks, in the order in which they run."""

    def settings(self, trial: Trial) -> dict[str, Any]:
        """The suite's `name` for readers, and all else that decides its result, as plain JSON."""
        return {"name": type(self).__name__, **trial.suite.arguments()}

    def is_thorough(self, trial: Trial) -> bool:
        """False for a weak attack, which misses errors even without masking. PGD-10 then runs before the checks."""
        return True

    def notes_per_image(self, trial: Trial) -> int:
        """How many numbers about each image the stages hand on to each other. They are kept for a resume."""
        return 0

    def is_needed(self, stage: str, broken_by: np.ndarray) -> bool:
        """Whether to go on to the next stage. If not, the suite ends.

        Args:
            stage: The name of that stage.
            broken_by: For each drawn image, the stage that broke it, "clean", or an empty string, (N,).
        """
        return True

    def run(self, trial: Trial) -> Evaluation:
        subject, stages, settings = trial.subject, self.stages(trial), self.settings(trial)
        rows, keeps_images = np.sort(trial.drawn), trial.suite.save_images
        if keeps_images and 4 * len(rows) * prod(subject.test.image_shape) > _MAX_SAVED_BYTES:
            raise RstError("evaluation.save_images keeps at most 8 GiB of images. Lower evaluation.examples.")

        search = self._attack(trial, stages, settings)
        checks = self._check(trial, stages, search)
        state, broken_by = search.state, search.broken_by()
        curve, warnings = accuracy_curve(trial, broken_by), masking_warnings(checks, self.remedy)
        columns = (subject.labels, state.predictions, state.attacked_predictions, state.confidences)
        whole = Answers(trial.scored, *(column[trial.scored] for column in columns))
        if undefined := int((whole.attacked_predictions == NO_CLASS).sum()):
            warnings.append(f"The logits hold NaN for {undefined:,} image(s), which count as wrong.")
        return trial.result(
            attack=settings,
            rows=rows,
            standard_accuracy_all=float((whole.predictions == whole.labels).mean()),
            whole=whole,
            warnings=warnings,
            predictions=state.predictions[rows],
            confidences=state.confidences[rows],
            attacked_predictions=state.attacked_predictions[rows],
            broken_by=broken_by[rows],
            stages=search.names,
            curve=curve,
            checks=checks,
            passes=len(rows) + int(state.passes),
            images=_attacked_images(subject, rows, state) if keeps_images else None,
            figures={
                CURVE: partial(draw_curve, curve, trial.threat, settings["name"]),
                BROKEN: partial(draw_broken_examples, subject.test, state),
            },
        )

    def _attack(self, trial: Trial, stages: list[Stage], settings: dict[str, Any]) -> "_Search":
        """The clean pass and the stages, from where an interrupted evaluation left off."""
        subject, suite = trial.subject, trial.suite
        # A state that was saved without the images cannot supply them.
        file = trial.state_file({"suite": suite.name, **settings, "seed": suite.seed, "images": suite.save_images})
        if stored := file.load():
            search = _Search(trial, State(**stored))
        else:
            rows, notes = np.arange(len(subject.test)), self.notes_per_image(trial)
            classes, confidences = subject.measure(subject.predict_with_confidence, rows, "Clean").T
            search = _Search(trial, State.fresh(classes.astype(np.int64), confidences, subject.test.image_shape, notes))
        with file.saving(lambda: vars(search.state)) as save_if_due:
            goes_on = True
            for stage in stages:
                goes_on = goes_on and self.is_needed(stage.name, search.broken_by()[trial.drawn])
                if goes_on or stage.always:
                    search.run(stage, save_if_due)
        return search

    def _check(self, trial: Trial, stages: list[Stage], search: "_Search") -> dict[str, dict[str, int]]:
        """The checks see only the diagnostic images, so one that finds an error there goes on to attack them all."""
        gradient_free = [stage.name for stage in stages if not stage.uses_gradients]
        predictions, thorough = search.state.predictions, self.is_thorough(trial)
        checks = check_for_masking(trial, predictions, search.broken_by(), gradient_free, thorough=thorough)
        for name, attack in probes(trial).items() if checks and self.counts_checks else ():
            if checks[name]["count"]:
                search.run(Stage(f"check-{name}", attack, refills=True))
        return checks


@dataclass
class _Search:
    """The stages that have run so far, and what they have found."""

    trial: Trial
    state: State
    names: list[str] = field(default_factory=list)

    def broken_by(self) -> np.ndarray:
        """For the whole test set. A resumed state knows of later stages too, whose errors do not count yet."""
        state, count = self.state, len(self.names)
        stages = np.where(state.broken, np.minimum(state.survived, count), count)
        return np.where(state.predictions == self.trial.subject.labels, np.array([*self.names, ""])[stages], CLEAN)

    def run(self, stage: Stage, after_round: Callable[[], None] = lambda: None) -> None:
        """Attack the drawn images that are still robust, unless the state shows that this stage has had them."""
        subject, drawn, number = self.trial.subject, self.trial.drawn, len(self.names)
        robust = drawn[self.broken_by()[drawn] == ""]
        waiting = robust[~self.state.broken[robust] & (self.state.survived[robust] == number)]
        self.names.append(stage.name)
        gallery_size = len(drawn) if self.trial.suite.save_images else GALLERY_SIZE
        work = partial(_outcome, subject, stage, self.state.notes, gallery_size)
        title = f"Attack {number + 1} ({stage.name})"
        with subject.world.progress(title, len(robust), initial=len(robust) - len(waiting)) as bar:
            for outcomes in subject.rounds(work, waiting, subject.round_size if stage.refills else subject.batch_size):
                for outcome in outcomes:
                    self.state = self.state.after(outcome, gallery_size)
                    bar.update(len(outcome.rows))
                after_round()


def _outcome(
    subject: ModelUnderTest, stage: Stage, all_notes: np.ndarray, gallery_size: int, batch: Examples
) -> Outcome:
    passes = subject.network.passes
    notes = torch.tensor(all_notes[batch.rows.cpu().numpy()], device=batch.rows.device)
    broken, perturbed = stage.attack(batch, notes) if stage.takes_notes else stage.attack(batch)
    predictions = batch.labels.clone()
    if len(errors := perturbed[broken].detach()):
        predictions[broken] = subject.predict(errors)
    arrays = (each.cpu().numpy() for each in (batch.rows, broken, predictions, errors[:gallery_size], notes))
    return Outcome(subject.network.passes - passes, *arrays)


def _attacked_images(subject: ModelUnderTest, rows: np.ndarray, state: State) -> np.ndarray:
    """The misclassified point where an attack found one, and else the clean image."""
    images = np.ascontiguousarray(subject.test.take(rows).transpose(0, 3, 1, 2), np.float32) / 255
    images[np.searchsorted(rows, state.gallery_rows)] = state.gallery
    return images
