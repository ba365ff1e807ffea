"""Fits a `Schedule` to Lightning, which sees all epochs of an `ImageDataModule` as a single one."""

from pytorch_lightning import LightningModule, Trainer

from rst.config import Schedule
from rst.config._training import BATCH_KEYS
from rst.data import ImageDataModule
from rst.errors import RstError


def our_data(trainer: Trainer | None) -> ImageDataModule | None:
    """The trainer's data module, or None if a plain Trainer was given the user's own loader."""
    data = getattr(trainer, "datamodule", None)
    return data if isinstance(data, ImageDataModule) else None


def merge_schedules(of_objective: Schedule, of_data: Schedule) -> tuple[Schedule, list[str]]:
    """The data's schedule with the optimiser keys that were set in the objective's, and a line for each conflict."""
    own, theirs = ({key: getattr(each, key) for key in each.model_fields_set} for each in (of_objective, of_data))
    kept = {name: value for name, value in own.items() if name not in BATCH_KEYS}
    conflicts = [
        f"The objective's schedule has {name}={value}, and the data's {getattr(of_data, name)}. "
        f"Training takes the {'objective' if name in kept else 'data'}'s."
        for name, value in sorted(own.items())
        if value != getattr(of_data, name) and (name in BATCH_KEYS or name in theirs)
    ]
    # It is built anew and not copied, so that a rate which neither has set follows the optimiser.
    return of_data.model_construct(**theirs | kept), conflicts


def check_trainer_fits(trainer: Trainer, data: ImageDataModule) -> None:
    """Refuse what only makes sense if Lightning counts the epochs."""
    if trainer.estimated_stepping_batches > data.steps:
        raise RstError(
            f"To Lightning, all {data.schedule.epochs} epochs of an ImageDataModule are one pass. Use "
            "rst.training.fit or Trainer(max_epochs=1), and set the length with Schedule(epochs=…)."
        )
    if any(each.reduce_on_plateau for each in trainer.lr_scheduler_configs):
        raise RstError("ReduceLROnPlateau gets no metric here. Use a scheduler that follows the step or the epoch.")


def step_epoch_schedulers(module: LightningModule, next_epoch: int) -> None:
    """Step a user's schedulers that go by epochs. Lightning would do so only at the end of the whole training."""
    for each in module.trainer.lr_scheduler_configs:
        if each.interval == "epoch" and next_epoch % each.frequency == 0:
            module.lr_scheduler_step(each.scheduler, None)
