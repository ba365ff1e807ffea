"""One training, from its start or its last checkpoint to its end."""

import inspect
import logging
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.plugins.environments import LightningEnvironment, TorchElasticEnvironment
from pytorch_lightning.utilities.exceptions import MisconfigurationException
from torch import nn

from rst import config
from rst._runtime.hardware import pick_device, pick_precision
from rst._runtime.storage import remove_partial_files
from rst._runtime.world import World
from rst.config._schema import unknown_key
from rst.data import ImageDataModule
from rst.errors import RstError
from rst.objectives import Objective
from rst.training.checkpoints import CHECKPOINT_FILE, AtomicCheckpointIO, Checkpoints
from rst.training.history import History
from rst.training.monitoring import Monitor, Probe
from rst.training.selection import Selection
from rst.training.stopwatch import Stopwatch

_NOISE = (
    ".* in eval mode at the start",
    "GPU available but not used",
    ".*LeafSpec",
    "The `srun` command",
    "The number of training batches",
)


@dataclass(frozen=True)
class Fitted:
    network: nn.Module
    """The last weights, averaged if the objective averages, in eval mode."""
    images_per_second: float | None
    best: dict[str, Any] | None
    """With a validation set: the best `epoch`, its `robust_accuracy` there, and its `weights`."""


def fit(
    objective: Objective,
    data: ImageDataModule,
    *,
    folder: Path | None = None,
    watch: Probe | None = None,
    validation: Probe | None = None,
    trainer: config.Trainer | None = None,
    world: World | None = None,
    history: History | None = None,
    description: dict[str, Any] | None = None,
    name: str = "training",
    min_interval: int = 10_000,
    checkpoint_minutes: float = 5,
    callbacks: Sequence[pl.Callback] = (),
) -> Fitted:
    """Train `objective` by `data`'s schedule. With a `folder`, which keeps checkpoints and curves, it resumes.

    `watch` is only logged; `validation` chooses the best epoch. Epochs shorter than `min_interval` examples are
    watched and saved in groups. `description` says how to rebuild the network from a checkpoint.
    """
    trainer = trainer or config.Trainer()
    world = world or World(pick_device(trainer.accelerator, trainer.device_indices[0]))
    if trainer.processes != world.size:
        raise RstError("Several devices need the command python -m rst.train, which starts a process for each.")
    folder = folder and Path(folder)
    history = history or History(folder)
    for disagreement in objective.follow(data.schedule):
        world.say(f"Warning: {disagreement}")
    batch_size = data.schedule.batch_size
    period = data.steps_per_epoch * max(1, math.ceil(min_interval / (data.steps_per_epoch * batch_size)))

    stopwatch = Stopwatch(world.device, batch_size)
    monitor = Monitor(name, data, period, watch, history, stopwatch, world)
    selection = validation and Selection(validation, data.steps_per_epoch, history, stopwatch, world)
    checkpoints, resume_from = None, None
    if folder:
        file, description = folder / CHECKPOINT_FILE, description or getattr(objective.network, "description", None)
        checkpoints = Checkpoints(file, description, period, checkpoint_minutes, history, stopwatch, world)
        world.on_main(lambda: remove_partial_files(folder))
        resume_from = file if world.on_main(file.exists) else None

    callbacks = [callback for callback in (stopwatch, monitor, selection, *callbacks, checkpoints) if callback]
    with _lightning_quiet(), checkpoints.deferring_signals() if checkpoints else nullcontext():
        lightning = pl.Trainer(
            **_trainer_arguments(trainer, world),
            max_steps=data.steps,
            max_epochs=-1,
            logger=history,
            callbacks=callbacks,
        )
        try:
            lightning.fit(objective, datamodule=data, ckpt_path=resume_from)
        finally:
            monitor.close()
    return Fitted(objective.trained_network.eval(), stopwatch.images_per_second, selection.best if selection else None)


def check_trainer(trainer: config.Trainer, world: World) -> None:
    """Have Lightning judge the user's extra keys before any work starts."""
    arguments = _trainer_arguments(trainer, world)
    try:
        with _lightning_quiet():
            pl.Trainer(**arguments, logger=False)
    except (ValueError, TypeError, MisconfigurationException) as error:
        raise RstError(f"Lightning refuses the trainer.* settings: {str(error).splitlines()[0]}") from error


def _trainer_arguments(trainer: config.Trainer, world: World) -> dict[str, Any]:
    """Lightning's arguments; the user's extra keys are checked here and come last."""
    extra, known = trainer.model_extra or {}, list(inspect.signature(pl.Trainer.__init__).parameters)
    for key in extra.keys() - set(known):
        raise RstError(unknown_key(f"trainer.{key}", [f"trainer.{name}" for name in known]))
    if extra.get("sync_batchnorm") and world.device.type != "cuda":
        raise RstError("trainer.sync_batchnorm needs CUDA devices.")
    several, on_gpu = world.size > 1, world.device.type == "cuda"
    indices = trainer.device_indices if several else [world.device.index]
    return {
        "accelerator": world.device.type,
        "devices": indices if on_gpu else len(indices),
        "num_nodes": trainer.num_nodes,
        "strategy": "ddp" if several else "auto",
        # The processes exist already, and the environment describes them as torchrun would.
        "plugins": [AtomicCheckpointIO(), TorchElasticEnvironment() if several else LightningEnvironment()],
        "precision": pick_precision(trainer.precision, world.device),
        "benchmark": on_gpu and not extra.get("deterministic"),
        "use_distributed_sampler": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
        **extra,
    }


@contextmanager
def _lightning_quiet() -> Iterator[None]:
    """Lightning's banners and tips say nothing that the run's own first lines do not."""
    loggers = [logging.getLogger(name) for name in ("pytorch_lightning", "lightning_fabric")]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        for message in _NOISE:
            warnings.filterwarnings("ignore", message)
        try:
            for logger in loggers:
                logger.setLevel(logging.WARNING)
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)
