"""Arrays of any usual type and axis order to uint8 (N, H, W, C)."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from rst.data.image_set import is_channel_first
from rst.data.preprocessing import scaled, stays_as_stored
from rst.data.readers.base import Decoded, Options
from rst.data.stores import blocks_of
from rst.errors import RstError

# Resizing and colour conversions in floats overshoot a little; less than half a grey level is harmless.
_SLACK = 0.49 / 255
_ROUNDED = (
    "are floats that lie between the 256 levels of 8 bits, and are rounded to those. That moves a pixel by up to "
    "0.5/255, which can undo an adversarial perturbation."
)
T = TypeVar("T")


def channel_last(images: np.ndarray, source: Path) -> np.ndarray:
    """A view (n, H, W, C) of (n, H, W), (n, H, W, C) or (n, C, H, W)."""
    if images.ndim not in (3, 4) or 0 in images.shape[1:]:
        raise RstError(f"{source} holds an array of shape {images.shape}: images have shape (N, H, W, C).")
    if images.ndim == 3:
        return images[..., None]
    return images.transpose(0, 2, 3, 1) if is_channel_first(images.shape) else images


def from_blocks(
    blocks: Callable[[], Iterable[np.ndarray]], count: int, dtype: np.dtype, source: Path, pixel_max: float | None
) -> Decoded:
    if stays_as_stored(dtype, pixel_max) or not count:
        return Decoded((channel_last(block, source) for block in blocks()), count)
    if dtype.kind not in "biuf":
        raise RstError(f"{source} holds images of type {dtype}: save them as one uint8 array (N, H, W, C).")
    white = pixel_max or _white(blocks(), dtype, source)
    warnings: list[str] = []

    def pixels() -> Iterable[np.ndarray]:
        for block in blocks():
            rounded = scaled(block, white, source)
            if dtype.kind == "f" and not warnings:
                # The limit allows for the error with which the type itself stores a level.
                moved = np.abs(block.astype(np.float32) * (255 / white) - rounded).max()
                warnings.extend([_ROUNDED] if moved > max(0.02, 255 * np.finfo(dtype).eps) else [])
            yield channel_last(rounded, source)

    return Decoded(pixels(), count, scale=("float" if dtype.kind == "f" else dtype.name, white), warnings=warnings)


def from_arrays(
    arrays: Sequence[np.ndarray],
    source: Path,
    pixel_max: float | None,
    labels: np.ndarray | None,
    class_names: tuple[str, ...] | None = None,
) -> Decoded:
    def blocks() -> Iterable[np.ndarray]:
        return (block for array in arrays for block in blocks_of(array))

    decoded = from_blocks(blocks, sum(map(len, arrays)), arrays[0].dtype, source, pixel_max)
    return replace(decoded, labels=labels, class_names=class_names)


def on_one_scale(read: Callable[[Options], T], options: Options) -> T:
    """Call `read`, and check that all files got one scale: a dark file alone would be scaled to look brighter."""
    result, scales = read(options), options.scales
    if ("uint16", 255) in scales and ("uint16", 65535) in scales:
        return read(replace(options, pixel_max=65535))
    if ("float", 1) in scales and ("float", 255) in scales:
        options.log.warn(
            f"The pixels are read on two scales: {scales['float', 1]} has the range 0 to 1, and "
            f"{scales['float', 255]} 0 to 255. If the first is just dark, set {options.section}.pixel_max=255."
        )
    return result


def _white(blocks: Iterable[np.ndarray], dtype: np.dtype, source: Path) -> float:
    """The value that stands for white. All blocks decide together, so that a dark block is scaled like the rest."""
    ranges = np.array([(block.min(), block.max()) for block in blocks], np.float64)
    low, high = ranges.min(), ranges.max()
    if dtype.kind in "bf" and low >= -_SLACK and high <= 1 + _SLACK:
        return 1
    if dtype.kind == "u" and dtype.itemsize == 2 and high > 255:
        return 65535
    if low > -0.01 and high < 255.5 and (dtype.kind != "f" or high > 2):
        return 255
    raise RstError(
        f"{source} holds pixels from {low:.4g} to {high:.4g}: undo any normalisation, and save them as uint8 or as "
        "floats in [0, 1]. If 0 is black, data.pixel_max can say which value is white."
    )
