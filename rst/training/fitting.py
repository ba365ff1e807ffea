"""One training, from its start or its last checkpoint to its end."""

import gc
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.utilities.exceptions import MisconfigurationException
from torch import nn

from rst import config
from rst._runtime.hardware import exhausted_memory, pick_device
from rst._runtime.storage import remove_partial_files
from rst._runtime.world import World
from rst.data import ImageDataModule
from rst.data.batches import rows_per_rank
from rst.errors import RstError
from rst.models.checking import check_network
from rst.models.whitening_net import single_view
from rst.objectives import Objective
from rst.objectives.accumulation import check_parts
from rst.training.checkpoints import CHECKPOINT_FILE, CheckpointIO, CheckpointSaver, read_checkpoint
from rst.training.fingerprint import Fingerprint
from rst.training.guard import Guard, GuardRecord, RollBack, is_guarded
from rst.training.history import History
from rst.training.lightning import FINDING_UNUSED, callback_warnings, lightning_quiet, make_trainer, user_callbacks
from rst.training.monitoring import Monitor, Progress, monitoring_period
from rst.training.probe import Probe
from rst.training.selection import Selection
from rst.training.stopwatch import Stopwatch


@dataclass(frozen=True)
class Fitted:
    """What `fit` returns.

    Attributes:
        network: The network after the last step, in eval mode. It has the averaged weights if the objective averages.
        images_per_second: The speed of the training steps alone; None if there were too few to time.
        best: With a validation set: the most robust `epoch`, its `standard_accuracy` and `robust_accuracy` on that set,
            and its `weights` as a state dict.
        guard: What the check for catastrophic overfitting found, if it was on: the number of `checks`, each of the
            `collapses`, and `warnings` about them.
    """

    network: nn.Module
    images_per_second: float | None
    best: dict[str, Any] | None
    guard: GuardRecord | None = None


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
    extra: Mapping[str, Any] | None = None,
    name: str = "training",
    min_interval: int = config.Watch().min_interval,
    checkpoint_minutes: float = 5,
    callbacks: Sequence[pl.Callback] = (),
    before_checkpoint: Callable[[], object] = lambda: None,
    teacher_id: str | None = None,
) -> Fitted:
    """Train an objective's network to the end of the data's schedule.

    Args:
        objective: The loss, with its network and its attack. Optimiser keys that were set in the objective's own
            schedule are kept; the others come from the data's.
        data: The labelled images, the pool and the schedule.
        folder: Where checkpoints and curves go. If it holds a checkpoint of this training, the training resumes.
            One of other settings, images, labels or another teacher is refused.
        watch: Images whose standard and robust accuracy are logged after each epoch. They decide nothing.
        validation: Images whose robust accuracy chooses the best epoch.
        guard: The settings of the check for catastrophic overfitting. By default it is on for cheap attacks.
        trainer: The device, the precision, micro-batches and further arguments of Lightning's Trainer.
        world: This process's rank and device, in a run on several devices.
        history: Where the curves are logged; by default `metrics.csv` in `folder`.
        description: How to rebuild the network, which is stored in each checkpoint. Our own networks carry theirs.
        extra: Plain values that are stored beside it, as by `save_model`, such as `class_names` and `image_shape`.
        name: What the progress bar calls this training.
        min_interval: If an epoch has fewer examples than this, `watch` is measured only every few epochs.
        checkpoint_minutes: The time between two checkpoints.
        callbacks: Further Lightning callbacks.
        before_checkpoint: Called on rank 0 before each checkpoint. If it raises, the training stops and stores nothing
            more. Use it to check that the data's files are unchanged.
        teacher_id: Names the teacher behind the pool's labels. A checkpoint must then have this name, and need not have
            the very same labels: on another GPU, the same teacher may label a few images differently.

    Returns:
        The trained network, with the best epoch's weights and the speed.

    Example:
        >>> from rst.config import Schedule
        >>> from rst.data import ImageDataModule, load_dataset
        >>> from rst.objectives import Standard
        >>> schedule = Schedule(epochs=1, epoch_size=64, batch_size=32)
        >>> data = ImageDataModule(load_dataset("digits").train, schedule=schedule)
        >>> network = nn.Sequential(nn.Flatten(), nn.Linear(64, 10))
        >>> fitted = fit(Standard(network), data)
        >>> fitted.network(torch.rand(5, 1, 8, 8)).shape
        torch.Size([5, 10])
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
    period = monitoring_period(data.steps_per_epoch, batch_size, min_interval)
    stopwatch = Stopwatch(world.device, batch_size)
    progress = Progress(history, stopwatch, world)
    monitor = Monitor(name, data, period, watch, progress)
    fingerprint = saver = None
    if folder:
        about = {"model": description or getattr(objective.network, "description", None), "extra": dict(extra or {})}
        saver = CheckpointSaver(folder / CHECKPOINT_FILE, about, checkpoint_minutes, before_checkpoint, progress)
        fingerprint = Fingerprint(objective, data, teacher_id)
        world.on_main(lambda: remove_partial_files(folder))
    unused = world.size > 1 and _has_unused_parameters(objective.network, data)

    def last_checkpoint() -> CheckpointIO:
        if not (folder and fingerprint and world.on_main((folder / CHECKPOINT_FILE).exists)):
            return CheckpointIO()
        checkpoint = read_checkpoint(folder / CHECKPOINT_FILE, objective.schedule)
        for warning in fingerprint.check(checkpoint, folder / CHECKPOINT_FILE):
            world.say(f"Warning: {warning}")
        return CheckpointIO(checkpoint)

    def train_from(start: CheckpointIO) -> Fitted:
        """One call of Lightning. There are more after a catastrophic overfitting, or if the GPU's memory runs out."""
        selection = validation and Selection(validation, data.steps_per_epoch, progress)
        check = Guard(guard, objective, data, progress) if is_guarded(guard, objective) else None
        # The last two take checkpoints, which must hold what the others have done in the same step.
        ordered = [each for each in (stopwatch, monitor, selection, *callbacks, fingerprint, check, saver) if each]
        lightning = make_trainer(
            trainer, world, ordered, start, unused, folder, max_steps=data.steps, max_epochs=-1, logger=history
        )
        search = objective.search
        try:
            with closing(monitor):
                lightning.fit(objective, datamodule=data, ckpt_path=start.path)
        finally:
            objective.acceleration.release()
            # The check may have switched to a stronger attack, and the caller's objective keeps its own.
            if check:
                objective.search = search
        best, record = selection.best if selection else None, check.record if check else None
        return Fitted(objective.trained_network.eval(), stopwatch.images_per_second, best, record)

    start, first_weights = last_checkpoint(), _weights_for_second_try(objective, world)
    # An attack through both views of a mirroring network would cost twice as much at every step.
    with lightning_quiet(), single_view(objective), saver.signals.deferring() if saver else nullcontext():
        while True:
            try:
                return train_from(start)
            except RollBack as rollback:
                start = CheckpointIO(rollback.checkpoint)
            except (RuntimeError, MemoryError) as error:
                if "parameters that were not used" in str(error):
                    raise RstError(
                        f"Some parameters get no gradient, which several devices must be told of: add "
                        f"+trainer.strategy={FINDING_UNUSED}, or set requires_grad=False on them."
                    ) from error
                if not (memory := exhausted_memory(error)):
                    raise
                if first_weights is None or not isinstance(error, torch.OutOfMemoryError):
                    raise _out_of_memory(memory, name, trainer, world, batch_size) from error
                world.say("The GPU ran out of memory. Trying again, with no CUDA graph and no images kept there.")
                objective.acceleration.graphs_allowed = False
                data.leave_device()
                objective.load_state_dict(first_weights)
                start, first_weights = last_checkpoint(), None
            # The last Trainer and its tensors refer to each other, so only the collector frees them.
            gc.collect()


def check_trainer(trainer: config.Trainer, world: World) -> None:
    """Build a trial Trainer, so that Lightning refuses bad extra keys and callbacks before any work starts."""
    callbacks = user_callbacks(trainer)
    try:
        with lightning_quiet():
            make_trainer(trainer, world, callbacks, logger=False)
    except RstError:
        raise
    except (ValueError, TypeError, MisconfigurationException) as error:
        raise RstError(f"Lightning refuses the trainer.* settings: {str(error).splitlines()[0]}") from error


def check_batches(trainer: config.Trainer, world: World, schedule: config.Schedule, *, with_pool: bool) -> None:
    """Refuse a batch that cannot be split over the devices, and on each device into micro-batches."""
    check_parts(*rows_per_rank(schedule, world.size, with_pool), trainer.accumulate_grad_batches)


def _has_unused_parameters(network: nn.Module, data: ImageDataModule) -> bool:
    """DDP waits for every parameter's gradient unless it is told to look for unused ones, which costs time."""
    # A network that fails this trial may still train under its own objective.
    with suppress(RstError):
        found = check_network(network, data.labelled.image_shape, gradients=False, training=True, train_logits=False)
        return bool(found.unused_parameters)
    return False


def _weights_for_second_try(objective: Objective, world: World) -> dict[str, Any] | None:
    """The initial weights, to start again after running out of memory. One of several ranks cannot do that alone."""
    if world.size > 1 or world.device.type != "cuda":
        return None
    state = objective.state_dict()
    return {name: value.to("cpu", copy=True) if torch.is_tensor(value) else value for name, value in state.items()}


def _out_of_memory(memory: str, name: str, trainer: config.Trainer, world: World, batch_size: int) -> RstError:
    on_gpu = world.device.type == "cuda"
    remedies = [f"trainer.accumulate_grad_batches={2 * trainer.accumulate_grad_batches}, which keeps the batch size"]
    if on_gpu and world.size > 1 and trainer.cuda_graphs:
        remedies.insert(0, "trainer.cuda_graphs=false")
    if on_gpu and trainer.precision.endswith("true"):
        remedies.append("trainer.precision=auto")
    remedies.append(f"a smaller {'teacher.' if name == 'teacher' else ''}schedule.batch_size or model")
    remedies += ["more trainer.devices"] if on_gpu else []
    return RstError(
        f"{memory} ran out of memory with batches of {batch_size}. Try {'; '.join(remedies[:-1])}; or {remedies[-1]}."
    )
