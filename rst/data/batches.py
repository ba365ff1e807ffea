"""Training batches of a fixed shape, with the labelled examples first. Each follows from seed, step and rank."""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from rst._runtime.seeds import derive_seed
from rst._runtime.world import World
from rst.config import Schedule
from rst.data.augment import BatchAugmentation, to_float
from rst.data.batch import Batch
from rst.data.image_set import UNLABELLED, ImageSet
from rst.data.sampling import balanced_rows, hashed, shuffled_rows
from rst.data.shards import RandomCrops
from rst.data.stores import row_blocks
from rst.data.transforms import resized_crop
from rst.errors import RstError

# Batches are prepared in blocks of several steps, of about this size.
_BLOCK_BYTES = 1 << 23
# A set of images stays on the GPU if it takes less than this fraction of the free memory.
_RESIDENT_FRACTION = 0.4


@dataclass(frozen=True)
class Pool:
    """The N pool images that a student trains on, with what a teacher has predicted for them.

    Attributes:
        images: The pool's images. Their own `labels` are never read, so that hidden labels cannot leak.
        labels: int64 pseudo-labels (N,), or None for an unlabelled pool.
        probabilities: The teacher's probabilities (N, K), for soft labels.
        kept: The rows of `images` to train on. None means all.
        temperature: Batches get the probabilities to the power 1 / temperature, renormalised.
    """

    images: ImageSet
    labels: np.ndarray | None = None
    probabilities: np.ndarray | None = None
    kept: np.ndarray | None = None
    temperature: float = 1.0

    def __post_init__(self) -> None:
        if not len(self):
            raise RstError("The pool is empty.")
        if any(values is not None and len(values) != len(self.images) for values in (self.labels, self.probabilities)):
            raise RstError(f"A pool of {len(self.images)} images needs as many labels and probabilities.")

    def __len__(self) -> int:
        return len(self.images if self.kept is None else self.kept)

    def soft_labels(self, rows: np.ndarray) -> np.ndarray:
        """The probabilities (..., K) of these rows, at the pool's temperature."""
        assert self.probabilities is not None
        values = self.probabilities[rows]
        if self.temperature == 1:
            return values
        # Dividing by the largest first keeps a low temperature from rounding all of them to zero.
        values = (values / values.max(-1, keepdims=True)) ** (1 / self.temperature)
        return values / values.sum(-1, keepdims=True)


def steps_per_epoch(schedule: Schedule, labelled: int) -> int:
    return math.ceil((labelled if schedule.epoch_size == "labelled" else schedule.epoch_size) / schedule.batch_size)


def plain_batches(images: ImageSet, rows: np.ndarray, size: int, device: torch.device) -> Iterator[Batch]:
    """Batches of `size` with the images at `rows`, in order and without augmentation."""
    for first in range(0, len(rows), size):
        part = rows[first : first + size]
        labels = np.full(len(part), UNLABELLED) if images.labels is None else images.labels[part].astype(np.int64)
        pixels = torch.from_numpy(images.take(part)).to(device)
        yield Batch(to_float(pixels), torch.from_numpy(labels).to(device), None, len(part))


def rows_per_rank(schedule: Schedule, ranks: int, with_pool: bool) -> tuple[int, int]:
    """How many labelled and how many pool examples each rank's batch has."""
    size, left_over = divmod(schedule.batch_size, ranks)
    if left_over or size < 2:
        raise RstError(
            f"A batch_size of {schedule.batch_size} cannot be split evenly over {ranks} devices, 2 or more each."
        )
    from_pool = min(max(round(size * schedule.pool_fraction), 1), size - 1) if with_pool else 0
    return size - from_pool, from_pool


class _ImageFeed:
    """Images that live on the GPU when they fit, and else are read from their files a block ahead."""

    def __init__(self, images: ImageSet, device: torch.device, may_stay_on_gpu: bool) -> None:
        self.images = images
        self.resident: Tensor | None = None
        if (
            may_stay_on_gpu
            and not images._is_direct
            and device.type == "cuda"
            and images.nbytes < _RESIDENT_FRACTION * torch.cuda.mem_get_info(device)[0]
        ):
            self.resident = torch.empty(len(images), *images.image_shape, dtype=torch.uint8, device=device)
            for rows in row_blocks(len(images), images.image_shape):
                self.resident[rows[0] : rows[-1] + 1] = torch.from_numpy(images.take(rows))

    def request(self, rows: np.ndarray, crops: RandomCrops | None) -> np.ndarray:
        """What the host must send for these rows: their numbers, or their pixels."""
        if self.resident is not None:
            return rows
        return self.images._take_crops(rows.ravel(), crops).reshape(*rows.shape, *self.images.image_shape)

    def pixels(self, sent: Tensor) -> Tensor:
        return sent if self.resident is None else self.resident[sent]


class MixedBatches:
    """One rank's batches of labelled and pool examples. It keeps no position, so it can start at any step."""

    def __init__(
        self,
        labelled: ImageSet,
        pool: Pool | None,
        schedule: Schedule,
        augmentation: BatchAugmentation,
        seed: int,
        world: World,
        may_stay_on_gpu: bool = True,
        balance: bool = False,
    ) -> None:
        if labelled.labels is None or not len(labelled):
            raise RstError("The labelled set needs images and their labels.")
        if pool and pool.images.image_shape != labelled.image_shape:
            raise RstError(f"Pool images are {pool.images.image_shape}, but labelled ones {labelled.image_shape}.")
        self._labels, self._pool, self._shape = labelled.labels, pool, labelled.image_shape
        self._num_classes = labelled.num_classes
        # The rows that are drawn from, where None is all of them.
        self._labelled_rows = balanced_rows(labelled.labels) if balance else None
        self._pool_rows = pool.kept if pool else None
        if balance and pool and pool.labels is not None:
            self._pool_rows = balanced_rows(pool.labels, pool.kept)
        self._augmentation, self._seed, self._world = augmentation, seed, world
        self._counts = rows_per_rank(schedule, world.size, pool is not None)
        sets = [labelled, pool.images] if pool else [labelled]
        self._sources = [_ImageFeed(images, world.device, may_stay_on_gpu) for images in sets]
        # If all images are read directly, resized_crop is done on the whole photograph, and not again on the batch.
        self._resizes = resized_crop in augmentation.functions and all(images._is_direct for images in sets)
        if self._resizes:
            others = tuple(function for function in augmentation.functions if function is not resized_crop)
            self._augmentation = replace(augmentation, functions=others)

    @property
    def _is_resident(self) -> bool:
        return any(source.resident is not None for source in self._sources)

    def leave_device(self) -> bool:
        """Free the images on the GPU. Returns whether there were any."""
        was_resident = self._is_resident
        for source in self._sources:
            source.resident = None
        return was_resident

    def stream(self, first: int, end: int) -> Iterator[Batch]:
        """The batches of steps `first` to `end` - 1. A thread prepares the next block of steps in pinned memory."""
        length = min(64, max(1, _BLOCK_BYTES // (sum(self._counts) * math.prod(self._shape))))
        device, was_resident = self._world.device, self._is_resident
        # Only pinned memory may be copied without waiting: on MPS, a block that is freed meanwhile arrives as garbage.
        is_pinned = device.type == "cuda"

        def prepare(start: int) -> dict[str, Tensor]:
            return self._block(np.arange(start, min(start + length, end))) if start < end else {}

        with ThreadPoolExecutor(1) as reader:
            ahead = reader.submit(prepare, first)
            for start in range(first, end, length):
                block = {name: part.to(device, non_blocking=is_pinned) for name, part in ahead.result().items()}
                ahead = reader.submit(prepare, start + length)
                for step in range(min(length, end - start)):
                    if was_resident and not self._is_resident:
                        # The prepared blocks hold the numbers of images that are no longer on the GPU.
                        yield from self.stream(start + step, end)
                        return
                    yield self._batch({name: part[step] for name, part in block.items()}, start + step)

    def _positions(self, steps: np.ndarray, count: int) -> np.ndarray:
        """(steps, count): this rank's places in an endless stream from which each rank takes `count` a step."""
        return (steps[:, None] * self._world.size + self._world.rank) * count + np.arange(count)

    def _block(self, steps: np.ndarray) -> dict[str, Tensor]:
        """All that the device needs for these steps, each tensor with the steps as its first axis."""

        def draw(name: str, count: int, size: int, among: np.ndarray | None) -> np.ndarray:
            positions, seed = self._positions(steps, count), derive_seed(self._seed, name)
            if among is None:
                return shuffled_rows(positions, size, seed)
            return among[shuffled_rows(positions, len(among), seed)]

        bits = hashed(derive_seed(self._seed, "augment"), self._positions(steps, sum(self._counts)))
        rows_at, columns_at = self._augmentation.windows(bits, *self._shape[:2])

        def request(source: _ImageFeed, rows: np.ndarray, own: slice) -> np.ndarray:
            """`own` is where the source's examples lie in a batch."""
            padding = self._augmentation.crop_padding
            if not source.images._is_direct or not (padding or self._resizes):
                return source.request(rows, None)
            # Direct images are cropped while they are decoded, so the device only has to mirror them.
            centred = replace(self._augmentation, crop_padding=0).windows(bits[:, own], *self._shape[:2])
            rows_at[:, own], columns_at[:, own] = (indices + padding for indices in centred)
            seeds = hashed(derive_seed(self._seed, "crop"), bits[:, own].ravel())
            return source.request(rows, RandomCrops(seeds, self._resizes))

        rows = draw("labelled", self._counts[0], len(self._labels), self._labelled_rows)
        labels = self._labels[rows].astype(np.int64)
        block = {"source0": request(self._sources[0], rows, slice(self._counts[0])), "labels": labels}
        if pool := self._pool:
            rows = draw("pool", self._counts[1], len(pool), self._pool_rows)
            block["source1"] = request(self._sources[1], rows, slice(self._counts[0], None))
            pool_labels = np.full(rows.shape, UNLABELLED) if pool.labels is None else pool.labels[rows]
            block["labels"] = np.concatenate([labels, pool_labels], 1, dtype=np.int64)
            if pool.probabilities is not None:
                one_hot = labels[..., None] == np.arange(pool.probabilities.shape[1])
                block["probabilities"] = np.concatenate([one_hot, pool.soft_labels(rows)], 1, dtype=np.float32)
        block["rows"], block["columns"] = rows_at, columns_at
        tensors = {name: torch.from_numpy(array) for name, array in block.items()}
        if self._world.device.type != "cuda":
            return tensors
        # A new thread starts on GPU 0, and pinning would open a context there.
        with torch.cuda.device(self._world.device):
            return {name: tensor.pin_memory() for name, tensor in tensors.items()}

    def _batch(self, sent: dict[str, Tensor], step: int) -> Batch:
        pixels = torch.cat([source.pixels(sent[f"source{number}"]) for number, source in enumerate(self._sources)])
        images = to_float(self._augmentation.apply(pixels, sent["rows"], sent["columns"]))
        batch = Batch(images, sent["labels"], sent.get("probabilities"), self._counts[0])
        return self._augmentation.after_crop(batch, self._num_classes, (self._seed, step, self._world.rank))
