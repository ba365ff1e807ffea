"""The LightningDataModule that gives a Trainer its batches.

A whole training is one Lightning epoch that starts at the trainer's global step. Lightning does not restore a
loader's position, and this way there is none to restore; rst's own epochs are spans of steps.
"""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

import numpy as np
import torch
from pytorch_lightning import LightningDataModule

from rst._runtime.world import World
from rst.config import Schedule
from rst.data.augment import Augment, BatchAugmentation, checked_augmentations, suits_mirroring
from rst.data.batch import Batch
from rst.data.batches import MixedBatches, Pool, plain_batches, steps_per_epoch
from rst.data.image_set import ImageSet
from rst.errors import RstError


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
    """Augmented training batches that mix labelled and pool images. Each follows from the seed, the step and the rank.

    Args:
        labelled: The labelled training images.
        pool: The pool, with its pseudo-labels if it has any.
        schedule: Sets the batch size, the pool's fraction of a batch, and the number of steps.
        test: Images for `Trainer.test` and `Trainer.validate`. Training never reads them.
        crop_padding: The random crop's padding, in pixels. 0 turns the crop off.
        flip: Mirror half of the images. "auto" does, unless they have the layout of MNIST or of SVHN.
        augment: What follows crop and flip, in order: names such as "cutout", import paths, or functions that take a
            `Batch` and a seed and return a `Batch`.
        balance: Where the labels or the pool's pseudo-labels are skewed, draw all classes about equally often.
        seed: Decides the order of the images and their augmentation.

    Example:
        >>> images = ImageSet(np.zeros((10, 8, 8, 1), np.uint8), np.arange(10) % 2)
        >>> data = ImageDataModule(images, Pool(images), schedule=Schedule(batch_size=4))
        >>> batch = next(iter(data.train_dataloader()))
        >>> batch.images.shape, batch.labelled
        (torch.Size([4, 1, 8, 8]), 2)
    """

    def __init__(
        self,
        labelled: ImageSet,
        pool: Pool | None = None,
        *,
        schedule: Schedule,
        test: ImageSet | None = None,
        crop_padding: int = 4,
        flip: bool | Literal["auto"] = "auto",
        augment: Sequence[str | Augment] = (),
        balance: bool = False,
        seed: int = 0,
    ) -> None:
        super().__init__()
        if isinstance(labelled, torch.utils.data.Dataset) and not isinstance(labelled, ImageSet):
            raise RstError("ImageDataModule takes ImageSets: convert yours with ImageSet.from_dataset(dataset).")
        self.labelled, self.pool, self.test, self.schedule, self.seed = labelled, pool, test, schedule, seed
        flip = suits_mirroring(labelled) if flip == "auto" else flip
        self.augmentation = BatchAugmentation(crop_padding, flip, checked_augmentations(augment, labelled))
        self.steps_per_epoch = steps_per_epoch(schedule, len(labelled))
        self.steps = schedule.epochs * self.steps_per_epoch
        self.balance, self._may_stay_on_gpu = balance, True
        self._batches: MixedBatches | None = None

    def leave_device(self) -> bool:
        """Free the GPU's copy of the images, and send them batch by batch from now on. Returns whether there was one.

        It may be called between any two steps, and changes no batch.
        """
        self._may_stay_on_gpu = False
        return self._batches is not None and self._batches.leave_device()

    def teardown(self, stage: str) -> None:
        if self._batches is not None:
            self._batches.leave_device()

    def train_dataloader(self) -> Any:
        parts = self.labelled, self.pool, self.schedule, self.augmentation, self.seed, self._world()
        self._batches = batches = MixedBatches(*parts, self._may_stay_on_gpu, self.balance)
        return _Loader(self.steps, lambda: batches.stream(self.trainer.global_step if self.trainer else 0, self.steps))

    def val_dataloader(self) -> Any:
        """The test set, for `Trainer.validate` alone: nothing in a training may depend on it."""
        if not self.trainer or self.trainer.state.fn != "fit":
            return self.test_dataloader()
        warnings.filterwarnings("ignore", "Total length of `list` across ranks is zero")
        return []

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
