"""How long a run's work takes, from a few real steps of networks that are then thrown away."""

import time
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from pytorch_lightning import Callback, Trainer
from torch import nn

from rst._fast.forward import eval_forward
from rst._runtime.world import World
from rst.attacks import frozen
from rst.config import Guard
from rst.data import ImageSet, Pool
from rst.data.batches import plain_batches
from rst.evaluation import evaluate
from rst.models.whitening_net import single_view
from rst.pipeline.build import Learner, build_batches, step_passes
from rst.pipeline.plan import Scoring, Training
from rst.training import fit

_TIMED_SECONDS = 1.5
_WARM_UP_STEPS = 3
# On a CPU, a step that would take longer than this is timed on a smaller batch.
_LONGEST_STEP_SECONDS = 5
_STAND_IN_IMAGES = 8


@torch.no_grad()
def seconds_a_pass(network: nn.Module, images: ImageSet, device: torch.device) -> float:
    """For one view of one image, in eval mode. The first pass warms up the caches."""
    rows = np.arange(16 if device.type == "cpu" else 256) % len(images)
    pixels = next(plain_batches(images, rows, len(rows), device)).images
    with frozen(network.to(device)), single_view(network):
        forward, times = eval_forward(network), []
        for _ in range(3):
            forward(pixels)
            times.append(_now(device))
    return min(np.diff(times)) / len(rows)


def seconds_a_step(
    training: Training, learner: Learner, labelled: ImageSet, pool: Pool | None, world: World
) -> tuple[float, float]:
    """The time that it takes to start, with compiling, and the time of one step on one device."""
    size = whole = training.schedule.batch_size // training.trainer.processes
    # A user's callbacks are left out, since they may write files.
    trainer = training.trainer.model_copy(update={"devices": 1, "num_nodes": 1, "callbacks": []})
    if world.device.type == "cpu":
        seconds_an_image = step_passes(learner.objective) * seconds_a_pass(
            learner.initial.network, labelled, world.device
        )
        if _LONGEST_STEP_SECONDS / seconds_an_image < whole:
            size = min(whole, max(4, int(_LONGEST_STEP_SECONDS / seconds_an_image)))
            trainer = trainer.model_copy(update={"accumulate_grad_batches": 1})
    timed, timer = (
        replace(training, schedule=training.schedule.model_copy(update={"batch_size": size})),
        _StepTimer(world.device),
    )
    batches = build_batches(timed, labelled, pool)
    fit(
        learner.objective,
        batches,
        trainer=trainer,
        world=world,
        guard=Guard(enabled=False),
        name="timing",
        callbacks=[timer],
    )
    return timer.start, timer.step * whole / size


def passes_an_image(scoring: Scoring, test: ImageSet, world: World) -> float:
    """What the suite spends on an image, in forward passes.

    An attack stops at an image's first error, so that depends on a model which is not trained yet. The suite runs on a
    stand-in, which takes the nearest of a few test images, and is robust on some of them.
    """
    pixels = test.take(np.arange(min(len(test), _STAND_IN_IMAGES)))
    images = torch.from_numpy(pixels).permute(0, 3, 1, 2).flatten(1) / 255
    labels, head = np.arange(len(images)) % test.num_classes, nn.Linear(images.shape[1], test.num_classes)
    with torch.no_grad():
        head.weight.zero_()[labels] = images
        head.bias[:] = -head.weight.square().sum(1) / 2
    suite = replace(scoring.suite, examples=None, diagnostic_examples=0, save_images=False)
    stand_in = nn.Sequential(nn.Flatten(), head)
    return evaluate(stand_in, ImageSet(pixels, labels), scoring.threat, suite, world=world).passes / len(images)


class _StepTimer(Callback):
    """Times steps for a moment, after a few that warm up the caches, and then stops the training."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._began, self._ends = device, time.perf_counter(), list[float]()
        self.start, self.step = 0.0, 0.0

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        self._ends.append(now := _now(self._device))
        if now - self._ends[0] < _TIMED_SECONDS and trainer.global_step < trainer.max_steps:
            return
        # A slow step is timed once, with only the first as a warm-up. A training of one step has only that one.
        timed = self._ends[min(_WARM_UP_STEPS, len(self._ends) // 2) - 1 :] if self._ends[1:] else [self._began, now]
        self.step = (timed[-1] - timed[0]) / (len(timed) - 1)
        self.start = max(0, now - self._began - len(self._ends) * self.step)
        trainer.should_stop = True


def _now(device: torch.device) -> float:
    if device.type != "cpu":
        torch.accelerator.synchronize(device)
    return time.perf_counter()
