"""Contact sheets: small images in rows, with text."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from rst._runtime.storage import atomic_path

TILE, GAP, LINE = 48, 2, 22
LARGE_TILE = 192
_LARGE_IN_A_ROW, _CAPTION_LETTERS = 5, 23


class Sheet:
    def __init__(self, width: int, height: int) -> None:
        self._image = Image.new("RGB", (width, height), "white")
        # Pillow's own font has only Latin letters.
        self._font = ImageFont.truetype(f"{matplotlib.get_data_path()}/fonts/ttf/DejaVuSans.ttf", 13)

    def write(self, text: str, left: int, top: int) -> None:
        ImageDraw.Draw(self._image).text((left, top), " ".join(text.split()), "black", self._font)

    def paste(self, images: Sequence[np.ndarray], left: int, top: int, side: int = TILE) -> None:
        """Images (H, W, C) side by side. Those without three channels are shown in grey."""
        for place, pixels in enumerate(images):
            tile = Image.fromarray(pixels if pixels.shape[2] == 3 else pixels.mean(2).astype(np.uint8))
            method = Image.Resampling.NEAREST if max(tile.size) < TILE / 2 else Image.Resampling.BICUBIC
            self._image.paste(tile.resize((side, side), method), (left + place * (side + GAP), top))

    def save(self, file: Path) -> None:
        with atomic_path(file) as temporary:
            self._image.save(temporary, "PNG", compress_level=1)


def captioned_sheet(title: str, images: Sequence[np.ndarray], captions: Sequence[Sequence[str]]) -> Sheet:
    """Large images, each with its lines of text below it. A long line loses its middle."""
    width, height = LARGE_TILE + 8, LARGE_TILE + 16 * len(captions[0]) + 10
    sheet = Sheet(_LARGE_IN_A_ROW * width, LINE + -(-len(images) // _LARGE_IN_A_ROW) * height)
    sheet.write(title, 4, 2)
    for place, (pixels, lines) in enumerate(zip(images, captions, strict=True)):
        left, top = 4 + place % _LARGE_IN_A_ROW * width, LINE + place // _LARGE_IN_A_ROW * height
        sheet.paste([pixels], left, top, LARGE_TILE)
        for number, line in enumerate(lines):
            text = line if len(line) <= _CAPTION_LETTERS else f"{line[:12]}…{line[-9:]}"
            sheet.write(text, left, top + LARGE_TILE + 2 + 16 * number)
    return sheet
