"""An evaluation from start to end: clean pass, attacks on the survivors, diagnostics, files."""

import os
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
from torch import Tensor, nn

from rst._runtime.hardware import pick_device
from rst._runtime.storage import digest_of
from rst._runtime.world import World
from rst.attacks import Threat
from rst.data.image_set import ImageSet, describe_shape
from rst.errors import RstError
from rst.evaluation.curve import accuracy_curve
from rst.evaluation.masking import check_for_masking
from rst.evaluation.outputs import write_outputs
from rst.evaluation.result import CLEAN, Evaluation
from rst.evaluation.settings import describe_threat
from rst.evaluation.stages import Attack, Stage, plan_suite
from rst.evaluation.state import GALLERY_SIZE, Outcome, State, weights_digest
from rst.evaluation.subject import NO_CLASS, Block, Subject, prepared
from rst.evaluation.suite import Suite, check_suite

SAVE_EVERY_SECONDS = 20.0
# Below this share, a clean pass over the whole test set would take longer than the attacks.
_LEAST_SHARE_FOR_ALL = 0.02


def evaluate(
    model: nn.Module,
    test: ImageSet,
    threat: Threat,
    suite: Suite = Suite(),  # noqa: B008 (it is frozen)
    *,
    world: World | None = None,
    folder: str | os.PathLike[str] | None = None,
) -> Evaluation:
    """Standard and robust accuracy of `model`, which maps images (N, C, H, W) in [0, 1] to logits.

    An image is robust only if it is right when clean and at every point that an attack tries. With `folder`, an
    interrupted evaluation resumes, and the outcomes and figures are written there. Every rank of `world` makes this
    call and gets the same result; by default one process uses the best device.
    """
    world = world or World(pick_device())
    with prepared(model, test, world, suite.batch_size, suite.seed) as subject:
        first_logits = _first_logits(subject)
        num_classes = first_logits.shape[1]
        check_suite(suite, threat, num_classes)
        plan = plan_suite(suite, threat, subject, num_classes)
        # The legacy generator's stream is frozen, so a seed means the same images under every NumPy.
        drawn = np.random.RandomState(suite.seed).permutation(len(test))[: suite.examples]
        whole = len(drawn) >= _LEAST_SHARE_FOR_ALL * len(test)
        seen = np.arange(len(test)) if whole else np.sort(drawn)

        file, state = None, None
        if folder is not None:
            identity = [weights_digest(model), test.digest, describe_threat(threat), plan.settings, len(drawn)]
            file = Path(folder) / f"evaluation-{digest_of(identity)}.npz"
            state = world.on_main(partial(State.load, file, first_logits))
        if state is None:
            predictions = np.full(len(test), NO_CLASS)
            predictions[seen] = subject.measure(lambda block: subject.predict(block.images), seen, "Clean")
            state = State.fresh(first_logits, predictions, test.image_shape)
        correct = state.predictions == subject.labels
        state = _run_stages(subject, plan.stages, drawn[correct[drawn]], state, file)

        stages = [stage.name for stage in plan.stages]
        broken_by = np.where(correct, np.array([*stages, ""])[np.where(state.broken, state.survived, -1)], CLEAN)
        probed = drawn[: suite.diagnostic_examples]
        curve = accuracy_curve(subject, threat, suite, probed, broken_by)
        checks, warnings = check_for_masking(subject, threat, suite, drawn, state.predictions[seen], broken_by)

    if undefined := int((state.attacked_predictions[seen] == NO_CLASS).sum()):
        warnings.append(f"The logits hold NaN for {undefined:,} image(s), which count as wrong.")
    rows = np.sort(drawn)
    evaluation = Evaluation(
        threat=describe_threat(threat),
        attack=plan.settings,
        standard_accuracy_all=float(correct.mean()) if whole else None,
        examples_all=len(test),
        warnings=warnings,
        rows=rows,
        labels=subject.labels[rows],
        predictions=state.predictions[rows],
        attacked_predictions=state.attacked_predictions[rows],
        broken_by=broken_by[rows],
        stages=stages,
        class_names=list(test.class_names or map(str, range(num_classes))),
        curve=curve,
        checks=checks,
    )
    if folder is not None:
        world.on_main(partial(write_outputs, Path(folder), evaluation, test, state))
    return evaluation


def _first_logits(subject: Subject) -> np.ndarray:
    """The logits of a few images, which show whether the model fits the data."""
    test = subject.test
    images = subject.block(np.arange(min(len(test), 2))).images
    try:
        logits = subject.network(images)
    except (RuntimeError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise RstError(f"The model fails on images of {describe_shape(test.image_shape)}: {cause}") from error
    if not isinstance(logits, Tensor) or logits.ndim != 2 or len(logits) != len(images) or logits.shape[1] < 2:
        found = f"shape {tuple(logits.shape)}" if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
        raise RstError(f"The model must return logits (images, classes) for 2 or more classes, not {found}.")
    # Without names, the labels in use need not reach the last class.
    classes = logits.shape[1]
    if classes < test.num_classes or (test.class_names is not None and classes > test.num_classes):
        raise RstError(
            f"The model has {classes} classes, but the test set has {test.num_classes}. Use the data it was made for."
        )
    return logits.float().cpu().numpy()


def _run_stages(subject: Subject, stages: list[Stage], rows: np.ndarray, state: State, file: Path | None) -> State:
    """Attack `rows`, which are right when clean, from where `state` left off."""
    world, saved_at = subject.world, time.monotonic()

    def save(after_seconds: float = 0) -> None:
        nonlocal saved_at
        if file is not None and time.monotonic() - saved_at >= after_seconds:
            state.save(file)
            saved_at = time.monotonic()

    try:
        for number, stage in enumerate(stages):
            alive = rows[~state.broken[rows]]
            waiting = alive[state.survived[alive] == number]
            title = f"Attack {number + 1} of {len(stages)} ({stage.name})"
            with world.progress(title, len(alive), initial=len(alive) - len(waiting)) as bar:
                for outcomes in subject.rounds(partial(_outcome, subject, stage.attack), waiting, stage.block_size):
                    for outcome in outcomes:
                        state = state.after(outcome)
                        bar.update(len(outcome.rows))
                    world.on_main(partial(save, SAVE_EVERY_SECONDS))
    except BaseException:
        # Also on Ctrl-C and SIGTERM. A failure to save must not hide the cause.
        if world.is_main:
            with suppress(RstError):
                save()
        raise
    world.on_main(save)
    return state


def _outcome(subject: Subject, attack: Attack, block: Block) -> Outcome:
    broken, perturbed = attack(block)
    predictions = block.labels.clone()
    if len(errors := perturbed[broken]):
        predictions[broken] = subject.predict(errors)
    return Outcome(*(each.cpu().numpy() for each in (block.rows, broken, predictions, errors[:GALLERY_SIZE])))
