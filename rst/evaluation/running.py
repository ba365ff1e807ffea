"""An evaluation from start to end: check the model, run the suite, write the files."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from torch import nn

from rst._runtime.hardware import pick_device
from rst._runtime.networks import weights_digest
from rst._runtime.world import World
from rst.attacks import Threat
from rst.data.image_set import ImageSet
from rst.errors import RstError
from rst.evaluation.evaluator import Trial
from rst.evaluation.leaks import scored_rows
from rst.evaluation.outputs import require_folder_of_an_evaluation, write_outputs, write_report
from rst.evaluation.plausibility import implausible_result_warnings
from rst.evaluation.result import Evaluation
from rst.evaluation.subject import prepared
from rst.evaluation.suite import Suite, check_suite
from rst.models.checking import check_classes


def evaluate(
    model: nn.Module,
    test: ImageSet,
    threat: Threat,
    suite: Suite = Suite(),  # noqa: B008 (it is frozen)
    *,
    world: World | None = None,
    folder: str | os.PathLike[str] | None = None,
    allow_leak: bool = False,
) -> Evaluation:
    """Measure the standard and robust accuracy of a model.

    An image is robust only if it is classified correctly when clean and at every point that an attack tries. The
    model runs in eval mode and float32. Afterwards it and torch's random generators are as they were.

    A model from `load_model` knows the images that it has learnt from, and is not scored on those.

    Args:
        model: Maps images (N, C, H, W) in [0, 1] to logits (N, classes), so any normalisation must be inside it.
            It may also return probabilities, or an object with `.logits`.
        test: The labelled test images.
        threat: The set within which an attack may move an image, such as `Linf(8 / 255)`.
        suite: The attacks, and how many images they get. By default the fast suite, on all images.
        world: The device, and the processes that share the work. Every rank makes this call and gets the same result.
            By default one process uses the best device.
        folder: Where to write each image's outcome, the figures, and a report that `rst.report` reads. With it, an
            interrupted evaluation resumes.
        allow_leak: Score the model on the images that it has learnt from too. The result's `leaks` then says so.

    Returns:
        The accuracies, each image's outcome, and any warnings.

    Example:
        >>> from rst.attacks import Linf
        >>> from rst.data import load_dataset
        >>> from rst.evaluation import Suite, evaluate
        >>> from rst.models import WideResNet
        >>> model, test = WideResNet(10, 1, channels=1), load_dataset("digits").test
        >>> result = evaluate(model, test, Linf(0.1), Suite("fast", examples=8, diagnostic_examples=0))
        >>> result.robust.shape, result.robust_accuracy <= result.standard_accuracy
        ((8,), True)
    """
    world, path = world or World(pick_device()), None if folder is None else Path(folder)
    if path is not None:
        world.on_main(partial(require_folder_of_an_evaluation, path))
    evaluation = measure(model, test, threat, suite, world=world, folder=path, allow_leak=allow_leak)
    if path is not None:
        world.on_main(partial(write_report, path, evaluation, test, suite.resolved(threat), weights_digest(model)))
    return evaluation


def measure(
    model: nn.Module,
    test: ImageSet,
    threat: Threat,
    suite: Suite,
    *,
    world: World,
    folder: Path | None = None,
    allow_leak: bool = False,
) -> Evaluation:
    """`evaluate` without report.json, for the commands, which add what they know and write it last."""
    suite = suite.resolved(threat)
    evaluator = suite.evaluator()
    with prepared(model, test, world, suite.batch_size, suite.seed) as subject:
        first_logits = subject.network(subject.examples(np.arange(min(len(test), 2))).images).float().cpu().numpy()
        if (outputs := first_logits.shape[1]) < 2:
            raise RstError(f"The model must return logits for 2 or more classes, not {outputs}.")
        # Without names, the labels in use need not reach the last class.
        check_classes("The model", outputs, test.num_classes, "the test set", spare=test.class_names is None)
        check_suite(suite, threat, outputs, test.image_shape)
        learnt = None if evaluator.brings_images else getattr(model, "learnt_images", None)
        scored = scored_rows(test, learnt, allow_leak=allow_leak)
        trial = Trial(
            subject, threat, suite, scored.rows, first_logits, folder, weights_digest(model) if folder else ""
        )
        evaluation = evaluator.run(trial)
    evaluation = replace(
        evaluation,
        warnings=implausible_result_warnings(trial, evaluation) + evaluation.warnings,
        notes=scored.notes + evaluation.notes,
        left_out=len(test) - len(scored.rows),
        leaks=scored.leaks,
    )
    if folder is not None:
        world.on_main(partial(write_outputs, folder, evaluation, test))
    return evaluation
