"""The LightningDataModule.

A whole training is one Lightning epoch that starts at the trainer's global step. Lightning does not restore a
loader's position, and this way there is none to restore; rst's own epochs are spans of steps.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningDataModule

from rst._runtime.world import World
from rst.config import Schedule
from rst.data.augment import Augmentation, to_float
from rst.data.batches import Batch, MixedBatches, Pool
from rst.data.image_set import ImageSet
from rst.errors import RstError


def steps_per_epoch(schedule: Schedule, labelled: int) -> int:
    return math.ceil((labelled if schedule.epoch_size == "labelled" else schedule.epoch_size) / schedule.batch_size)


def plain_batches(images: ImageSet, rows: np.ndarray, size: int, device: torch.device) -> Iterator[Batch]:
    """These rows in order, unaugmented."""
    for first in range(0, len(rows), size):
        part = rows[first : first + size]
        labels = np.full(len(part), -1) if images.labels is None else images.labels[part].astype(np.int64)
        pixels = torch.from_numpy(images.take(part)).to(device)
        yield Batch(to_float(pixels), torch.from_numpy(labels).to(device), None, len(part))


class _Loader:
    def __init__(self, length: int, batches: Callable[[], Iterator[Batch]]) -> None:
        self._length, self._batches = length, batches

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Batch]:
        return self._batches()

    # These two tell Lightning that the loader can resume in the middle.
    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass


class ImageDataModule(LightningDataModule):
    def __init__(
        self,
        labelled: ImageSet,
        pool: Pool | None = None,
        *,
        schedule: Schedule,
        test: ImageSet | None = None,
        crop_padding: int = 4,
        flip: bool = True,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.labelled, self.pool, self.test, self.schedule, self.seed = labelled, pool, test, schedule, seed
        self.augmentation = Augmentation(crop_padding, flip)
        self.steps_per_epoch = steps_per_epoch(schedule, len(labelled))
        self.steps = schedule.epochs * self.steps_per_epoch

    def train_dataloader(self) -> Any:
        batches = MixedBatches(self.labelled, self.pool, self.schedule, self.augmentation, self.seed, self._world())
        return _Loader(self.steps, lambda: batches.stream(self.trainer.global_step if self.trainer else 0, self.steps))

    def test_dataloader(self) -> Any:
        if (test := self.test) is None:
            raise RstError("This ImageDataModule was given no test set.")
        world, size = self._world(), self.schedule.batch_size
        rows = np.arange(world.rank, len(test), world.size)
        return _Loader(math.ceil(len(rows) / size), lambda: plain_batches(test, rows, size, world.device))

    def transfer_batch_to_device(self, batch: Batch, device: torch.device, dataloader_idx: int) -> Batch:
        return batch

    def _world(self) -> World:
        if self.trainer is None:
            return World(torch.device("cpu"))
        return World(self.trainer.strategy.root_device, self.trainer.global_rank, self.trainer.world_size)
