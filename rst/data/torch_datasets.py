"""The items of a torch `Dataset`, as one array of images and a list of labels."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from PIL import Image

from rst.data.stores import progress
from rst.errors import RstError


def stack_items(dataset: Any) -> tuple[np.ndarray, list[Any] | None]:
    """uint8 (N, H, W, C) or (N, H, W), and the labels if the items have any."""
    is_stream = isinstance(dataset, torch.utils.data.IterableDataset) or not hasattr(dataset, "__getitem__")
    images: list[np.ndarray] = []
    labels = []
    items = dataset if is_stream else (dataset[row] for row in range(len(dataset)))
    for row, item in enumerate(progress("Reading the data set", None if is_stream else len(dataset), iter(items))):
        if isinstance(item, Mapping):
            raise RstError(f"The data set's items are dicts of {list(item)}: give (image, label) pairs.")
        image, *rest = item if isinstance(item, tuple | list) else [item]
        images.append(_pixels(image, row))
        labels += [np.asarray(label) for label in rest[:1]]
        if images[-1].shape != images[0].shape:
            raise RstError(
                f"Image {row} has shape {images[-1].shape}, but image 0 has {images[0].shape}: "
                "give the data set a transform to one size and number of channels."
            )
    if not images:
        raise RstError("The data set is empty.")
    return np.stack(images), labels or None


def _pixels(image: Any, row: int) -> np.ndarray:
    if isinstance(image, Image.Image) and image.mode in ("1", "P", "CMYK"):
        image = image.convert("L" if image.mode == "1" else "RGB")
    if isinstance(image, torch.Tensor):
        image = image.detach().cpu()
        image = image.movedim(0, -1) if image.ndim == 3 else image
    # A copy, since a stream may hand out one buffer again and again.
    pixels = np.asarray(image).copy()
    if pixels.dtype == np.uint8:
        return pixels
    if pixels.dtype.kind != "f" or not -1e-3 <= pixels.min() <= pixels.max() <= 1 + 1e-3:
        found = f" from {pixels.min():.3g} to {pixels.max():.3g}" if pixels.dtype.kind in "fiu" else ""
        raise RstError(
            f"Image {row} has {pixels.dtype} pixels{found}: give uint8, or floats in [0, 1] without normalisation."
        )
    return np.rint(pixels.astype(np.float32) * 255).astype(np.uint8)
