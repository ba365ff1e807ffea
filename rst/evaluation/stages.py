"""A suite as a list of attacks, each of which sees only the images that survived those before it."""

from abc import abstractmethod
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from rst.evaluation.curve import accuracy_curve
from rst.evaluation.evaluator import Evaluator, Trial
from rst.evaluation.masking import check_for_masking
from rst.evaluation.outputs import BROKEN, CURVE, draw_broken_examples, draw_curve
from rst.evaluation.result import CLEAN, Evaluation
from rst.evaluation.state import GALLERY_SIZE, Outcome, State, StateFile
from rst.evaluation.subject import NO_CLASS, Attack, Examples, Subject

# Below this share, a clean pass over the whole test set would take longer than the attacks.
_LEAST_SHARE_FOR_ALL = 0.02


class Stage(NamedTuple):
    name: str
    attack: Attack
    """From a batch's `images`, `labels` and `rows` to `Found(broken, perturbed)`."""
    refills: bool = False
    """Whether the attack splits its images into batches itself. It then gets several batches at once, so that the
    survivors still fill batches."""
    uses_gradients: bool = True


class AttackEvaluator(Evaluator):
    """Given the stages, this adds the clean pass, ranks, resuming, the curve and the checks for masked gradients."""

    remedy = "Try evaluation=autoattack"
    """What to do when the checks find masked gradients."""

    @abstractmethod
    def stages(self, trial: Trial) -> list[Stage]: ...

    def settings(self, trial: Trial) -> dict[str, Any]:
        """The suite's `name` for readers, and all else that decides its result, as plain JSON."""
        return {"name": type(self).__name__, **trial.suite.options}

    def is_thorough(self, trial: Trial) -> bool:
        """Whether losing to a short probe would say something about the model, and not just about the attack."""
        return True

    def run(self, trial: Trial) -> Evaluation:
        subject, drawn, test = trial.subject, trial.drawn, trial.subject.test
        stages, settings = self.stages(trial), self.settings(trial)
        whole = len(drawn) >= _LEAST_SHARE_FOR_ALL * len(test)
        seen = np.arange(len(test)) if whole else np.sort(drawn)

        file = trial.state_file({"suite": trial.suite.name, **settings, "seed": trial.suite.seed})
        if stored := file.load():
            state = State(**stored)
        else:
            predictions = np.full(len(test), NO_CLASS)
            predictions[seen] = subject.measure(lambda batch: subject.predict(batch.images), seen, "Clean")
            state = State.fresh(predictions, test.image_shape)
        correct = state.predictions == subject.labels
        state = _run_stages(subject, stages, drawn[correct[drawn]], state, file)

        names = [stage.name for stage in stages]
        broken_by = np.where(correct, np.array([*names, ""])[np.where(state.broken, state.survived, -1)], CLEAN)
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
            figures={
                CURVE: partial(draw_curve, curve, trial.threat, settings["name"]),
                BROKEN: partial(draw_broken_examples, test, state),
            },
        )


def _run_stages(subject: Subject, stages: list[Stage], rows: np.ndarray, state: State, file: StateFile) -> State:
    """Attack `rows`, which are right when clean, from where `state` left off."""
    with file.saving(lambda: vars(state)) as save_if_due:
        for number, stage in enumerate(stages):
            alive = rows[~state.broken[rows]]
            waiting = alive[state.survived[alive] == number]
            title = f"Attack {number + 1} of {len(stages)} ({stage.name})"
            size = subject.round_size if stage.refills else subject.batch_size
            with subject.world.progress(title, len(alive), initial=len(alive) - len(waiting)) as bar:
                for outcomes in subject.rounds(partial(_outcome, subject, stage.attack), waiting, size):
                    for outcome in outcomes:
                        state = state.after(outcome)
                        bar.update(len(outcome.rows))
                    save_if_due()
    return state


def _outcome(subject: Subject, attack: Attack, batch: Examples) -> Outcome:
    broken, perturbed = attack(batch)
    predictions = batch.labels.clone()
    if len(errors := perturbed[broken].detach()):
        predictions[broken] = subject.predict(errors)
    return Outcome(*(each.cpu().numpy() for each in (batch.rows, broken, predictions, errors[:GALLERY_SIZE])))
