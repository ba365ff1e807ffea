"""How an image file becomes uint8 pixels of one shape. Training, evaluation and prediction all go through this."""

import math
import os
import random
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from rst.data.encoded import Encoded, upright, upright_size
from rst.errors import RstError

WHITE_OF_16_BITS = 65535
CROP_AREAS = (0.08, 1.0)
CROP_LOG_RATIO = math.log(4 / 3)
CROP_TRIES = 10
# ImageNet's convention for testing: the shorter side is resized to 256, and the central 224 pixels are kept.
_CENTRE_FRACTION = 0.875
_MOST_RESIZED_PIXELS = 1 << 23


@dataclass(frozen=True)
class Preprocessing:
    """How an image of any size and mode becomes uint8 (H, W, C). A model's file records it."""

    image_shape: tuple[int, int, int]
    convert: bool = True
    """True keeps the largest central box, as a conversion does. False is torchvision's Resize and CenterCrop."""
    pixel_max: float | None = None
    """The stored value that is white. None stands for the largest value of a file's 8 or 16 bits."""

    def keys(self) -> dict[str, Any]:
        """The fields besides the shape, which are named as the `data.*` keys are."""
        return {"convert": self.convert, "pixel_max": self.pixel_max}

    def read(self, path: str | os.PathLike[str]) -> np.ndarray:
        """The pixels (H, W, C) of an image file, as for testing."""
        with Encoded(os.fspath(path)).opened() as image:
            return self.for_testing(image, os.fspath(path))

    def for_testing(self, image: Image.Image, name: str) -> np.ndarray:
        image, (height, width, _) = self.upright_in_8_bits(image, name), self.image_shape
        if not self.convert:
            image = self._resized_centre(image)
        elif image.size != (width, height):
            image = ImageOps.fit(image, (width, height), Image.Resampling.BICUBIC)
        return np.asarray(image).reshape(self.image_shape)

    def for_training(self, image: Image.Image, name: str, seed: int, is_resized: bool) -> np.ndarray:
        """A box at a random place in the whole image: as large as for testing, or if `is_resized` of a random size."""
        height, width, _ = self.image_shape

        def box_in(wide: int, high: int) -> tuple[float, float, float, float]:
            draws, scale = random.Random(seed), self._scale((wide, high))
            across, down = _random_sides(wide, high, draws) if is_resized else (width / scale, height / scale)
            left, top = draws.random() * max(0, wide - across), draws.random() * max(0, high - down)
            return left, top, min(left + across, wide), min(top + down, high)

        # A JPEG decodes several times faster at 1/2, 1/4 or 1/8 of its size, if the box then still has enough pixels.
        left, top, right, bottom = box_in(*upright_size(image))
        needed = max(width / (right - left), height / (bottom - top))
        image.draft(None, (math.ceil(image.width * needed), math.ceil(image.height * needed)))
        image = self.upright_in_8_bits(image, name)
        image = image.resize((width, height), Image.Resampling.BILINEAR, box_in(*image.size))
        return np.asarray(image).reshape(self.image_shape)

    def describe(self) -> dict[str, Any]:
        """What `for_testing` does, for someone who has an exported model and does not have rst."""
        height, width, channels = self.image_shape
        mode, interpolation = {1: "L", 3: "RGB"}.get(channels), "bicubic" if self.convert else "bilinear"
        white = self.pixel_max or WHITE_OF_16_BITS
        deep = "pixels" if white < 255 else "pixels of more than 8 bits"
        cover = [side if self.convert else int(side / _CENTRE_FRACTION) for side in (height, width)]
        steps = (
            f"Apply the EXIF orientation. Multiply {deep} by 255/{white:g}, and round them to 8 bits. "
            f"Put transparent pixels on white, and convert to Pillow's mode {mode}. "
            f"Keeping the aspect ratio, resize ({interpolation}) until the image just covers {cover[0]}x{cover[1]} "
            f"pixels, and crop the central {height}x{width}. Divide by 255. The normalisation is inside the model."
        )
        sizes = {"height": height, "width": width, "channels": channels, "resize_to_cover": cover}
        pixels = {"mode": mode, "interpolation": interpolation, "pixel_max": self.pixel_max}
        return sizes | pixels | {"steps": mode and steps}

    def _resized_centre(self, image: Image.Image) -> Image.Image:
        height, width, _ = self.image_shape
        # The rounding is torchvision's.
        wide, high = (int(side * self._scale(image.size) + 1e-6) for side in image.size)
        left, top = round((wide - width) / 2), round((high - height) / 2)
        box = left, top, left + width, top + height
        if wide * high <= _MOST_RESIZED_PIXELS:
            return image.resize((wide, high), Image.Resampling.BILINEAR).crop(box)
        # A thin strip would grow to a gigabyte, so only its centre is resized. That can round a pixel differently.
        across, down = image.width / wide, image.height / high
        centre = box[0] * across, box[1] * down, box[2] * across, box[3] * down
        return image.resize((width, height), Image.Resampling.BILINEAR, centre)

    def _scale(self, size: tuple[int, int]) -> float:
        """The factor by which Resize scales an image of this width and height."""
        wanted = (int(side / _CENTRE_FRACTION) for side in self.image_shape[1::-1])
        return max(side / own for side, own in zip(wanted, size, strict=True))

    def upright_in_8_bits(self, image: Image.Image, name: str) -> Image.Image:
        """All but the resizing and the crop."""
        image, pixel_max, mode = upright(image), self.pixel_max, "RGB" if self.image_shape[2] == 3 else "L"
        if pixel_max and image.mode.startswith(("I", "F")):
            image = Image.fromarray(scaled(np.asarray(image), pixel_max, name))
        elif image.mode.startswith("I"):
            # Pillow's own conversion clips 16-bit grey at 255, which turns nearly every pixel white.
            image = Image.fromarray(np.rint(np.asarray(image).clip(0, WHITE_OF_16_BITS) / 257).astype(np.uint8))
        elif image.mode == "F":
            raise RstError(f"{name} has pixels that are floats: set data.pixel_max to the value that is white.")
        elif pixel_max and not stays_as_stored(np.dtype(np.uint8), pixel_max):
            image = Image.fromarray(scaled(np.asarray(image.convert("RGB")), pixel_max, name))
        if "A" in image.mode.removeprefix("LAB") or "transparency" in image.info:
            # The colour under a transparent pixel is arbitrary, and often that of the drawing itself.
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image if image.mode == mode else image.convert(mode)


def _random_sides(width: int, height: int, draws: random.Random) -> tuple[float, float]:
    """As in torchvision's RandomResizedCrop: the first of ten boxes that fits, or else the largest that is allowed."""
    for _ in range(CROP_TRIES):
        area = width * height * draws.uniform(*CROP_AREAS)
        ratio = math.exp(draws.uniform(-CROP_LOG_RATIO, CROP_LOG_RATIO))
        across, down = math.sqrt(area * ratio), math.sqrt(area / ratio)
        if across <= width and down <= height:
            return across, down
    return min(width, height * 4 / 3), min(height, width * 4 / 3)


def stays_as_stored(dtype: np.dtype, pixel_max: float | None) -> bool:
    """Whether pixels need no scaling. A `pixel_max` above 255 is meant for other files, such as 12-bit ones."""
    return dtype == np.uint8 and (pixel_max is None or pixel_max >= 255)


def scaled(pixels: np.ndarray, white: float, source: object) -> np.ndarray:
    """uint8, with 255 for `white`."""
    values = np.rint(pixels.astype(np.float32) * (255 / white))
    if values.size and not 0 <= values.min() <= values.max() <= 255:
        raise RstError(
            f"{source} holds pixels from {pixels.min():.5g} to {pixels.max():.5g}, but they should lie from 0 to "
            f"{white:g}: check data.pixel_max, or for a pool pool.pixel_max."
        )
    return values.astype(np.uint8)
