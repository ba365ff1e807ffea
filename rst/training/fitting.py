"""One training, from its start or its last checkpoint to its end."""

import gc
import math
from collections.abc import Mapping, Sequence
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.utilities.exceptions import MisconfigurationException
from torch import nn

from rst import config
from rst._runtime.hardware import pick_device
from rst._runtime.storage import remove_partial_files
from rst._runtime.world import World
from rst.data import ImageDataModule
from rst.data.batches import rows_per_rank
from rst.errors import RstError
from rst.models.checking import check_network
from rst.objectives import Objective
from rst.objectives.accumulation import check_parts
from rst.training.checkpoints import CHECKPOINT_FILE, CheckpointSaver, read_checkpoint
from rst.training.fingerprint import Fingerprint
from rst.training.guard import GoBack, Guard, GuardRecord, is_guarded
from rst.training.history import History
from rst.training.lightning import (
    FINDING_UNUSED,
    HeldCheckpoint,
    callback_warnings,
    lightning_quiet,
    make_trainer,
    user_callbacks,
)
from rst.training.monitoring import Monitor
from rst.training.probe import Probe
from rst.training.selection import Selection
from rst.training.stopwatch import Stopwatch


@dataclass(frozen=True)
class Fitted:
    network: nn.Module
    """The last weights, averaged if the objective averages, in eval mode."""
    images_per_second: float | None
    best: dict[str, Any] | None
    """With a validation set: the best `epoch`, its `robust_accuracy` there, and its `weights`."""
    guard: GuardRecord | None = None
    """What the guard against catastrophic overfitting found, if it was on."""


def fit(
    objective: Objective,
    data: ImageDataModule,
    *,
    folder: Path | None = None,
    watch: Probe | None = None,
    validation: Probe | None = None,
    guard: config.Guard | None = None,
    trainer: config.Trainer | None = None,
    world: World | None = None,
    history: History | None = None,
    description: Mapping[str, Any] | None = None,
    name: str = "training",
    min_interval: int = config.Watch().min_interval,
    checkpoint_minutes: float = 5,
    callbacks: Sequence[pl.Callback] = (),
) -> Fitted:
    """Train `objective` by `data`'s schedule. With a `folder`, which keeps checkpoints and curves, it resumes.

    Optimiser keys that were set in the objective's own schedule are kept. `watch` is only logged; `validation` chooses
    the best epoch. Epochs shorter than `min_interval` examples are watched in groups. `description` says how to
    rebuild the network from a checkpoint.
    """
    trainer, guard = trainer or config.Trainer(), guard or config.Guard()
    world = world or World(pick_device(trainer.accelerator, trainer.device_indices[0]))
    if trainer.processes != world.size:
        raise RstError("Several devices need the command python -m rst.train, which starts a process for each.")
    check_batches(trainer, world, data.schedule, with_pool=data.pool is not None)
    objective.batch_parts, objective.acceleration.graphs_allowed = trainer.accumulate_grad_batches, trainer.cuda_graphs
    callbacks = [*user_callbacks(trainer), *callbacks]
    for warning in objective.follow(data.schedule) + callback_warnings(callbacks):
        world.say(f"Warning: {warning}")

    folder = folder and Path(folder)
    history = history or History(folder)
    batch_size = data.schedule.batch_size
    period = data.steps_per_epoch * max(1, math.ceil(min_interval / (data.steps_per_epoch * batch_size)))
    stopwatch = Stopwatch(world.device, batch_size)
    monitor = Monitor(name, data, period, watch, history, stopwatch, world)
    fingerprint = saver = None
    if folder:
        about = {"model": description or getattr(objective.network, "description", None)}
        saver = CheckpointSaver(folder / CHECKPOINT_FILE, about, checkpoint_minutes, history, stopwatch, world)
        fingerprint = Fingerprint(objective, data)
        world.on_main(lambda: remove_partial_files(folder))
    unused = world.size > 1 and _has_unused_parameters(objective.network, data)

    def last_checkpoint() -> HeldCheckpoint:
        if not (folder and fingerprint and world.on_main((folder / CHECKPOINT_FILE).exists)):
            return HeldCheckpoint()
        checkpoint = read_checkpoint(folder / CHECKPOINT_FILE)
        for warning in fingerprint.check(checkpoint, folder / CHECKPOINT_FILE):
            world.say(f"Warning: {warning}")
        return HeldCheckpoint(checkpoint)

    def train_from(start: HeldCheckpoint) -> Fitted:
        selection = validation and Selection(validation, data.steps_per_epoch, history, stopwatch, world)
        watchman = Guard(guard, objective, data, history, stopwatch, world) if is_guarded(guard, objective) else None
        # The last two take checkpoints, which must hold what the others have done in the same step.
        ordered = [each for each in (stopwatch, monitor, selection, *callbacks, fingerprint, watchman, saver) if each]
        lightning = make_trainer(
            trainer, world, ordered, start, unused, folder, max_steps=data.steps, max_epochs=-1, logger=history
        )
        search = objective.search
        try:
            with closing(monitor):
                lightning.fit(objective, datamodule=data, ckpt_path=start.path)
        finally:
            objective.acceleration.release()
            if watchman:
                objective.search = search
        best, record = selection.best if selection else None, watchman.record if watchman else None
        return Fitted(objective.trained_network.eval(), stopwatch.images_per_second, best, record)

    start, first_weights = last_checkpoint(), _weights_for_second_try(objective, world)
    with lightning_quiet(), saver.deferring_signals() if saver else nullcontext():
        while True:
            try:
                return train_from(start)
            except GoBack as back:
                start = HeldCheckpoint(back.checkpoint)
            except torch.OutOfMemoryError as error:
                if first_weights is None:
                    raise _out_of_memory(trainer, world, batch_size) from error
                world.say("The GPU ran out of memory. Trying again, with no CUDA graph and no images kept there.")
                objective.acceleration.graphs_allowed = False
                data.leave_device()
                objective.load_state_dict(first_weights)
                start, first_weights = last_checkpoint(), None
            except RuntimeError as error:
                if "parameters that were not used" not in str(error):
                    raise
                raise RstError(
                    f"Some parameters get no gradient, which several devices must be told of: add "
                    f"+trainer.strategy={FINDING_UNUSED}, or set requires_grad=False on them."
                ) from error
            # The last Trainer and its tensors refer to each other, so only the collector frees them.
            gc.collect()


def check_trainer(trainer: config.Trainer, world: World) -> None:
    """Have Lightning judge the user's extra keys and callbacks before any work starts."""
    callbacks = user_callbacks(trainer)
    try:
        with lightning_quiet():
            make_trainer(trainer, world, callbacks, logger=False)
    except RstError:
        raise
    except (ValueError, TypeError, MisconfigurationException) as error:
        raise RstError(f"Lightning refuses the trainer.* settings: {str(error).splitlines()[0]}") from error


def check_batches(trainer: config.Trainer, world: World, schedule: config.Schedule, *, with_pool: bool) -> None:
    """Refuse a batch that cannot be split over the devices, and there into the parts that are accumulated."""
    check_parts(*rows_per_rank(schedule, world.size, with_pool), trainer.accumulate_grad_batches)


def _has_unused_parameters(network: nn.Module, data: ImageDataModule) -> bool:
    """DDP waits for every parameter's gradient unless it is told to look for unused ones, which costs time."""
    # A network that fails this trial may still train under its own objective.
    with suppress(RstError):
        found = check_network(network, data.labelled.image_shape, gradients=False, training=True, train_logits=False)
        return bool(found.unused_parameters)
    return False


def _weights_for_second_try(objective: Objective, world: World) -> dict[str, Any] | None:
    """Only on a single GPU: one of several ranks cannot start again without the others."""
    if world.size > 1 or world.device.type != "cuda":
        return None
    state = objective.state_dict()
    return {name: value.to("cpu", copy=True) if torch.is_tensor(value) else value for name, value in state.items()}


def _out_of_memory(trainer: config.Trainer, world: World, batch_size: int) -> RstError:
    remedies = [f"trainer.accumulate_grad_batches={2 * trainer.accumulate_grad_batches}, which keeps the batch size"]
    if world.size > 1 and trainer.cuda_graphs:
        remedies.insert(0, "trainer.cuda_graphs=false")
    if trainer.precision.endswith("true"):
        remedies.append("trainer.precision=auto")
    return RstError(
        f"The GPU ran out of memory with batches of {batch_size}. Try {'; '.join(remedies)}; "
        "a smaller schedule.batch_size or model; or more trainer.devices."
    )
