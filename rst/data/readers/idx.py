"""MNIST's IDX files, such as train-images-idx3-ubyte with train-labels-idx1-ubyte, unpacked or as .gz."""

import gzip
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from rst.data.readers.base import Options, Part, reading
from rst.data.readers.conversion import Decoded, content_of, converted
from rst.data.readers.names import split_of
from rst.data.readers.pixel_values import from_arrays
from rst.errors import RstError

_UNSIGNED_BYTES = b"\0\0\x08"


def is_name(path: Path) -> bool:
    return re.search(r"[-.]idx\d-ubyte(\.gz)?$", path.name) is not None


def is_images(file: Path) -> bool:
    return is_name(file) and "idx3" in file.name


def images_among(files: Sequence[Path], split: str | None) -> list[Path]:
    """torchvision keeps each .gz beside the file that it unpacked from it."""
    own = [file for file in files if is_images(file) and split in (None, split_of(file.name.replace("t10k", "test")))]
    return [file for file in own if file.suffix != ".gz" or file.with_suffix("") not in own]


def labels_of(images: Path) -> Path:
    name = images.name.replace("images", "labels").replace("idx3", "idx1").removesuffix(".gz")
    return images.with_name(name if images.with_name(name).is_file() else f"{name}.gz")


def read(files: Sequence[Path], options: Options) -> list[Part]:
    parts = []
    for file in files:
        labels = [labels_of(file)] if labels_of(file).is_file() else []
        key = ["idx", content_of([file, *labels], options)]
        parts.append(converted(file, key, options, partial(_decode, file, labels, options)))
    return parts


def _decode(file: Path, labels: list[Path], options: Options) -> Decoded:
    return from_arrays([_load(file)], file, options.pixel_max, _load(labels[0]) if labels else None)


def _load(path: Path) -> np.ndarray:
    """Two zero bytes, the type, the number of axes, their lengths as big-endian int32, and then the values."""
    with reading(path, "an IDX file"):
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        if not content.startswith(_UNSIGNED_BYTES):
            raise RstError(f"{path} does not start as an IDX file of bytes does. If it is compressed, name it .gz.")
        shape = np.frombuffer(content, ">u4", content[3], 4)
        return np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape)
