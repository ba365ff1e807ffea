"""What a training logs, and the progress bar."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from pytorch_lightning import Callback, Trainer
from torch import Tensor
from tqdm import tqdm

from rst._runtime.world import World
from rst.data import ImageDataModule
from rst.errors import RstError
from rst.training.history import History
from rst.training.probe import Probe
from rst.training.stopwatch import Stopwatch


class Progress(NamedTuple):
    """What the callbacks of one training share: its curves, its clock, and the ranks with their terminal."""

    history: History
    stopwatch: Stopwatch
    world: World


def not_finite(step: int) -> RstError:
    return RstError(
        f"The loss was not finite by step {step}, so training stopped; the last good checkpoint is kept. "
        "Try a lower learning_rate, or trainer.precision=32-true."
    )


def monitoring_period(steps_per_epoch: int, batch_size: int, min_interval: int) -> int:
    """The steps between two measurements: the fewest whole epochs that have `min_interval` examples."""
    return steps_per_epoch * max(1, math.ceil(min_interval / (steps_per_epoch * batch_size)))


class Monitor(Callback):
    """Logs the training's means every few steps.

    Every `period` steps it also logs the accuracies on the images of `watch`, and a picture of perturbed images.
    """

    def __init__(self, name: str, data: ImageDataModule, period: int, watch: Probe | None, progress: Progress) -> None:
        self._name, self._data, self._period, self._watch = name, data, period, watch
        self._history, self._stopwatch, self._world = progress
        self._bar: tqdm | None = None

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self._history.keep_until(trainer.global_step)
        if trainer.global_step:
            self._world.say(f"Resuming the {self._name} at step {trainer.global_step:,} of {self._data.steps:,}.")

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        step = trainer.global_step
        if self._bar is None:
            # Made after the first step, so that compiling does not spoil the time left.
            self._bar = self._world.progress(self._name, self._data.steps, initial=step, unit="step")
        else:
            self._bar.update()
        period_ends = step % self._period == 0 or step == self._data.steps
        log_every = trainer.log_every_n_steps  # type: ignore[attr-defined]
        if not period_ends and (not log_every or step % log_every):
            return
        row = self._training_row(trainer, module)
        if period_ends and self._watch:
            watched = self._watch.measure(module.trained_network, self._world)
            row |= {f"watch/{name}": value for name, value in watched.items()}
            shown = f"watched standard {watched['standard_accuracy']:.1%}, robust {watched['robust_accuracy']:.1%}"
            self._bar.set_postfix_str(f"epoch {row['epoch']:.0f}, {shown}", refresh=False)
        self._history.log_metrics(row, step)
        if period_ends:
            self._history.write()
            if module.attacks and self._world.is_main:
                self._history.log_perturbations(_perturbations_picture(*module.last_images), step)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    def _training_row(self, trainer: Trainer, module: Any) -> dict[str, float]:
        speed = self._stopwatch.pause()
        means = module.training_means.drain()
        if not math.isfinite(means["loss"]):
            raise not_finite(trainer.global_step)
        row = {"epoch": trainer.global_step / self._data.steps_per_epoch}
        for name, value in means.items():
            # NaN stands for what the objective does not compute, such as a pool's loss where there is no pool.
            if (module.attacks or "robust" not in name) and not math.isnan(value):
                row[f"train/{name}"] = value
        row["learning_rate"] = trainer.optimizers[0].param_groups[0]["lr"]
        return row if speed is None else row | {"images_per_second": speed}


def _perturbations_picture(clean: Tensor, perturbed: Tensor) -> np.ndarray:
    """Rows of clean images, perturbed images and their difference, stretched to be seen. uint8 (H, W, 3)."""
    picks = torch.linspace(0, len(clean) - 1, min(8, len(clean))).long()
    clean, perturbed = clean.cpu()[picks], perturbed.cpu()[picks]
    difference = perturbed - clean
    rows = torch.stack([clean, perturbed, 0.5 + difference / (2 * difference.abs().max()).clamp(min=1e-9)])
    colours = rows[:, :, :3] if rows.shape[2] >= 3 else rows[:, :, :1].expand(-1, -1, 3, -1, -1)
    sheet = colours.permute(0, 3, 1, 4, 2).flatten(0, 1).flatten(1, 2)
    zoom = max(1, 96 // clean.shape[2])
    return (sheet * 255).round().byte().numpy().repeat(zoom, 0).repeat(zoom, 1)
