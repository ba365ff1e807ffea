"""Arrays of any usual type and axis order to uint8 (N, H, W, C)."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from rst.data.image_set import is_channel_first
from rst.data.preprocessing import WHITE_OF_16_BITS, scaled, stays_as_stored
from rst.data.readers.base import Decoded, Options
from rst.data.stores import blocks_of
from rst.errors import RstError

# Resizing and colour conversions in floats overshoot a little; less than half a grey level is harmless.
_SLACK = 0.49 / 255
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
    facts = {"scale": ("float" if dtype.kind == "f" else dtype.name, white), "is_rounded": False}

    def pixels() -> Iterable[np.ndarray]:
        for block in blocks():
            rounded = scaled(block, white, source)
            if dtype.kind == "f" and not facts["is_rounded"]:
                # The limit allows for the error with which the type itself stores a level.
                moved = np.abs(block.astype(np.float32) * (255 / white) - rounded).max()
                facts["is_rounded"] = bool(moved > max(0.02, 255 * np.finfo(dtype).eps))
            yield channel_last(rounded, source)

    return Decoded(pixels(), count, finish=lambda folder: facts)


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
    if ("uint16", 255) in scales and ("uint16", WHITE_OF_16_BITS) in scales:
        return read(replace(options, pixel_max=WHITE_OF_16_BITS))
    if ("float", 1) in scales and ("float", 255) in scales:
        options.refuse_doubtful(
            f"The pixels have two scales: 0 to 1 in {scales['float', 1]}, and 0 to 255 in {scales['float', 255]}.",
            f"Set {options.section}.pixel_max=255 if the first is just dark",
        )
    return result


def _white(blocks: Iterable[np.ndarray], dtype: np.dtype, source: Path) -> float:
    """The value that stands for white. All blocks decide together, so that a dark block is scaled like the rest."""
    ranges = np.array([(block.min(), block.max()) for block in blocks], np.float64)
    low, high = ranges.min(), ranges.max()
    if dtype.kind in "bf" and low >= -_SLACK and high <= 1 + _SLACK:
        return 1
    if dtype.kind == "u" and dtype.itemsize == 2 and high > 255:
        return WHITE_OF_16_BITS
    if low > -0.01 and high < 255.5 and (dtype.kind != "f" or high > 2):
        return 255
    raise RstError(
        f"{source} holds pixels from {low:.4g} to {high:.4g}: undo any normalisation, and save them as uint8 or as "
        "floats in [0, 1]. If 0 is black, data.pixel_max can say which value is white."
    )
