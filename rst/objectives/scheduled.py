"""The half of an objective that follows a schedule: its optimiser, its rates and its count of epochs."""

from typing import Any

import torch
from pytorch_lightning import LightningModule
from torch import nn

from rst.config import Schedule
from rst.config._training import BATCH_KEYS
from rst.data import ImageDataModule
from rst.errors import RstError
from rst.objectives.optimization import make_optimizer, set_rates


class ScheduledModule(LightningModule):
    def __init__(self, network: nn.Module, schedule: Schedule | None) -> None:
        super().__init__()
        self.network, self.schedule = network, schedule or Schedule()
        self._steps = 1
        self._own_schedule = self._merged_schedule = self.schedule
        self._scheduled_optimizer: torch.optim.Optimizer | None = None

    @property
    def epoch(self) -> int:
        """From 0. Lightning's own `current_epoch` stays 0."""
        return self.global_step * self.schedule.epochs // self._steps

    def follow(self, data_schedule: Schedule) -> list[str]:
        """Take over the data's schedule, except for optimiser keys that were set in the objective's own.

        Returns a line for each key on which the two disagree.
        """
        if self.schedule is not self._merged_schedule:
            self._own_schedule = self.schedule
        own = {name: getattr(self._own_schedule, name) for name in sorted(self._own_schedule.model_fields_set)}
        kept = {name: value for name, value in own.items() if name not in BATCH_KEYS}
        self.schedule = self._merged_schedule = data_schedule.model_copy(update=kept)
        return [
            f"The objective's schedule has {name}={value}, and the data's {getattr(data_schedule, name)}. "
            f"Training takes the {'objective' if name in kept else 'data'}'s."
            for name, value in own.items()
            if value != getattr(data_schedule, name) and (name in BATCH_KEYS or name in data_schedule.model_fields_set)
        ]

    def on_train_start(self) -> None:
        steps = self.trainer.estimated_stepping_batches
        if data := self._data():
            self.follow(data.schedule)
        if data and steps > data.steps:
            raise RstError(
                f"To Lightning, all {data.schedule.epochs} epochs of an ImageDataModule are one pass. Use "
                "rst.training.fit or Trainer(max_epochs=1), and set the length with Schedule(epochs=…)."
            )
        if any(each.reduce_on_plateau for each in self.trainer.lr_scheduler_configs) and data:
            raise RstError("ReduceLROnPlateau gets no metric here. Use a scheduler that follows the step or the epoch.")
        self._steps = int(steps)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        """The schedule's optimiser. If a subclass returns another one, or a scheduler, its rates are left alone."""
        if data := self._data():
            self.follow(data.schedule)
        self._scheduled_optimizer = make_optimizer(self.network, self.schedule)
        return self._scheduled_optimizer

    def optimizer_step(self, epoch: int, batch_idx: int, optimizer: Any, optimizer_closure: Any = None) -> None:
        step, schedulers = self.global_step, self.trainer.lr_scheduler_configs
        # Compared by a group, which a wrapper such as Lookahead shares with the optimiser inside it.
        ours = self._scheduled_optimizer
        if not schedulers and ours and optimizer.param_groups[0] is ours.param_groups[0]:
            set_rates(optimizer, self.schedule, step, self._steps)
        optimizer.step(closure=optimizer_closure)
        # Lightning sees one long epoch, at whose end alone it would step the schedulers that go by epochs.
        next_epoch = (step + 1) * self.schedule.epochs // self._steps
        if self._data() and self.epoch < next_epoch < self.schedule.epochs:
            for each in schedulers:
                if each.interval == "epoch" and next_epoch % each.frequency == 0:
                    self.lr_scheduler_step(each.scheduler, None)

    def _data(self) -> ImageDataModule | None:
        """None if a plain Trainer was given the user's own loader."""
        data = getattr(self._trainer, "datamodule", None)
        return data if isinstance(data, ImageDataModule) else None
