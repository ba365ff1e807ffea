"""An image file before it is decoded: opening it, and turning it upright."""

import io
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, TypeVar

from PIL import Image, JpegImagePlugin

from rst.data.bad_files import placeholder_kind
from rst.data.threads import in_threads
from rst.errors import RstError

MAX_JPEG_PIXELS = 260_000_000
# Pillow refuses a larger image, which would take 700 MB or more in each thread.
_MAX_PIXELS = 178_956_970
_ORIENTATION_TAG = 0x0112
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
T = TypeVar("T")
R = TypeVar("R")


class UnreadableImage(RstError):
    """A fault of one file, as opposed to a setting that does not fit the files."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(f"{name} is not a readable image ({reason}): replace or remove it.")
        self.reason = reason


class Encoded(NamedTuple):
    """An image before it is decoded."""

    name: str
    """Its file, or else what to call it in an error."""
    content: bytes | None = None
    """None for a file that has not been read."""

    def read(self) -> bytes:
        try:
            return Path(self.name).read_bytes() if self.content is None else self.content
        except OSError as error:
            raise UnreadableImage(self.name, error.strerror or str(error)) from error

    @contextmanager
    def opened(self) -> Iterator[Image.Image]:
        """The image, with only its header parsed. Whatever Pillow raises in the block becomes `UnreadableImage`."""
        content = self.read()
        # Left to itself Pillow loads its plug-ins on demand, and one thread can then miss those that another loads.
        Image.init()
        try:
            with _open(content) as image:
                yield image
        except (RstError, MemoryError):
            raise
        except Exception as error:  # Pillow's decoders raise OSError, SyntaxError, struct.error and more.
            reason = "not in a known image format" if isinstance(error, Image.UnidentifiedImageError) else str(error)
            raise UnreadableImage(self.name, placeholder_kind(content[:512]) or reason) from error


def each_decoded(decode: Callable[[T], R], images: Iterable[T], chunk: int = 8) -> Iterator[R | UnreadableImage]:
    """`decode` of each image, in threads. A broken one gives its error as its result, and costs no other's work."""

    def attempt(image: T) -> R | UnreadableImage:
        try:
            return decode(image)
        except UnreadableImage as error:
            return error

    return in_threads(attempt, images, chunk=chunk)


def _open(content: bytes) -> Image.Image:
    if not content.startswith(b"\xff\xd8\xff"):
        return Image.open(io.BytesIO(content))
    # Image.open would refuse a phone's 200 megapixels, and would take a camera's preview for a second frame.
    image = JpegImagePlugin.JpegImageFile(io.BytesIO(content))
    if (pixels := math.prod(image.size)) > MAX_JPEG_PIXELS:
        raise ValueError(f"it has {pixels:,} pixels, and the limit is {MAX_JPEG_PIXELS:,}")
    if pixels > _MAX_PIXELS:
        # This decodes it at an eighth of its sides.
        image.draft(None, (1, 1))
    return image


def upright(image: Image.Image) -> Image.Image:
    """The decoded image, turned as its EXIF or XMP data says.

    `ImageOps.exif_transpose` also writes the tags back, which fails where a camera has mistyped one of them.
    """
    image.load()
    turn = _TURNS.get(image.getexif().get(_ORIENTATION_TAG, 1))
    if turn is None:
        return image
    turned = image.transpose(turn)
    # Without its tags, the image cannot be turned a second time.
    turned.info = {key: value for key, value in image.info.items() if key == "transparency"}
    return turned


def upright_size(image: Image.Image) -> tuple[int, int]:
    """The width and height of `upright(image)`, from the header alone."""
    # Pillow turns a TIFF itself, and it would decode a PNG to look for tags that the header lacks.
    has_tags = image.format != "TIFF" and (image.format != "PNG" or image.info.keys() & {"exif", "XML:com.adobe.xmp"})
    is_turned = has_tags and image.getexif().get(_ORIENTATION_TAG) in (5, 6, 7, 8)
    return (image.height, image.width) if is_turned else image.size
