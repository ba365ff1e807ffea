"""Augmentation of a whole batch, on its device: crop and flip, and then the functions that `data.augment` lists.

Such a function takes a `Batch` and a seed, and returns a `Batch`. One that mixes images sets its attribute
`soft_labels = True`, and then gets the labels as probabilities (N, K), which it can mix alike.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from rst._runtime.seeds import derive_seed, seed_torch
from rst._runtime.targets import locate
from rst.data.batch import Batch
from rst.data.image_set import ImageSet
from rst.data.strong import strong
from rst.data.transforms import cutmix, cutout, resized_crop
from rst.data.trivial_augment import trivial_augment
from rst.errors import RstError

Augment = Callable[[Batch, int], Batch]
AUGMENTATIONS: dict[str, Augment] = {
    "cutout": cutout,
    "cutmix": cutmix,
    "resized_crop": resized_crop,
    "strong": strong,
    "trivial_augment": trivial_augment,
}


@dataclass(frozen=True)
class BatchAugmentation:
    crop_padding: int = 4
    flip: bool = True
    functions: tuple[Augment, ...] = ()

    def windows(self, bits: np.ndarray, height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
        """From 64 random bits an image (...), the rows (..., H) and columns (..., W) to read from the padded image."""
        bits = (bits >> np.uint64(1)).astype(np.int64)[..., None]
        offsets = 2 * self.crop_padding + 1
        mirrored = (bits & 1 == 1) & self.flip
        top, left = np.divmod((bits >> 1) % offsets**2, offsets)
        return top + np.arange(height), left + np.where(mirrored, np.arange(width)[::-1], np.arange(width))

    def apply(self, images: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
        """Images are uint8 (N, H, W, C); one gather does both crop and flip."""
        padded = F.pad(images, (0, 0, *[self.crop_padding] * 4))
        count, height, width, channels = padded.shape
        first_rows = torch.arange(0, count * height, height, device=images.device)
        pixels = ((first_rows[:, None] + rows) * width)[:, :, None] + columns[:, None, :]
        return padded.view(-1, channels).index_select(0, pixels.view(-1)).view(images.shape)

    def after_crop(self, batch: Batch, num_classes: int, place: tuple[int, ...]) -> Batch:
        """Apply the functions in order. `place` is (seed, step, rank), from which each function's seed follows."""
        for number, function in enumerate(self.functions):
            if getattr(function, "soft_labels", False) and batch.labels.ndim == 1:
                one_hot = batch.labels[:, None] == torch.arange(num_classes, device=batch.labels.device)
                batch = batch._replace(labels=one_hot.float())
            # 32 bits, which NumPy's and Python's generators take too.
            seed = derive_seed("augment", number, *place) % 2**32
            # So that a function which draws with plain torch.rand resumes bit for bit as well.
            seed_torch(seed, batch.images.device)
            batch = function(batch, seed)
        return batch._replace(images=batch.images.contiguous(memory_format=torch.channels_last))


def suits_mirroring(images: ImageSet) -> bool:
    """What `data.flip=auto` decides. Mirroring suits photographs, but MNIST's and SVHN's layouts mostly hold digits."""
    [source] = images.source_names(np.arange(min(1, len(images)))) or [""]
    return images.image_shape != (28, 28, 1) and not source.lower().endswith(".mat")


def checked_augmentations(
    entries: Sequence[str | Augment], labelled: ImageSet, key: str = "data.augment"
) -> tuple[Augment, ...]:
    """The functions for names in the table, import paths or functions, each tried on a few of the images."""
    functions = tuple(_located(entry, key) if isinstance(entry, str) else entry for entry in entries)
    if not functions or labelled.labels is None or not len(labelled):
        return functions
    rows = np.linspace(0, len(labelled) - 1, 7).astype(np.int64)
    batch = Batch(to_float(torch.from_numpy(labelled.take(rows))), torch.from_numpy(labelled.labels[rows]), None, 4)
    shape, classes = batch.images.shape, labelled.num_classes
    for entry, function in zip(entries, functions, strict=True):
        name = f"{key}: {getattr(entry, '__name__', entry)}"
        try:
            with torch.random.fork_rng(devices=[]):
                batch = BatchAugmentation(functions=(function,)).after_crop(batch, classes, ())
        except Exception as error:  # The user's own code may raise anything.
            raise RstError(
                f"{name} must take a Batch and a seed, and return a Batch ({type(error).__name__}: {error})."
            ) from error
        if (batch.images.shape, batch.images.dtype, batch.labelled) != (shape, torch.float32, 4):
            raise RstError(f"{name} must keep the images' shape and type, and the number of labelled rows.")
        if batch.labels.shape != ((len(rows), classes) if batch.labels.is_floating_point() else (len(rows),)):
            raise RstError(f"{name} must leave labels that are integer classes (N,) or probabilities (N, {classes}).")
        low, high = batch.images.aminmax()
        if not -1e-5 <= low <= high <= 1 + 1e-5:
            raise RstError(f"{name} gives pixels from {low:.3g} to {high:.3g}, but attacks need them in [0, 1].")
    return functions


def _located(name: str, key: str) -> Augment:
    if name in AUGMENTATIONS:
        return AUGMENTATIONS[name]
    if "." not in name and ":" not in name:
        raise RstError(
            f"{key} has no {name!r}: choose among {', '.join(AUGMENTATIONS)}, "
            "or give your own function as package.module.function."
        )
    return locate(key, name)


def to_float(images: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """uint8 (N, H, W, C) to (N, C, H, W) in [0, 1]. Nothing moves, so the result is channels-last."""
    return images.permute(0, 3, 1, 2).to(dtype).div_(255)
