"""MNIST's IDX files, such as train-images-idx3-ubyte with train-labels-idx1-ubyte, unpacked or as .gz."""

import gzip
import re
from pathlib import Path

import numpy as np

from rst.data.bad_files import reading
from rst.data.readers.base import Candidates, Options, Source
from rst.data.readers.conversion import Loaded, content_of, converted
from rst.data.readers.listing import Listing
from rst.data.readers.names import split_of
from rst.data.shards import Shard
from rst.errors import RstError

_UNSIGNED_BYTES = b"\0\0\x08"


def is_name(path: Path) -> bool:
    return re.search(r"[-.]idx\d-ubyte(\.gz)?$", path.name) is not None


def is_images(file: Path) -> bool:
    return is_name(file) and "idx3" in file.name


def find(listing: Listing, split: str | None) -> Candidates:
    """The files of images. torchvision keeps each .gz beside the file that it unpacked from it."""
    images = filter(is_images, listing.files)
    own = [file for file in images if split in (None, split_of(file.name.replace("t10k", "test")))]
    return [(file,) for file in own if file.suffix != ".gz" or file.with_suffix("") not in own]


def labels_of(images: Path) -> Path:
    name = images.name.replace("images", "labels").replace("idx3", "idx1").removesuffix(".gz")
    return images.with_name(name if images.with_name(name).is_file() else f"{name}.gz")


def read(source: Source, options: Options) -> list[Shard]:
    return [_shard(file, labels_of(file), options) for file in source.paths]


def _shard(images: Path, labels: Path, options: Options) -> Shard:
    files = [images, labels] if labels.is_file() else [images]
    key = ["idx", content_of(files, options)]
    return converted(images, files, key, options, lambda: Loaded(_load(images), _load(labels) if files[1:] else None))


def _load(path: Path) -> np.ndarray:
    """Two zero bytes, the type, the number of axes, their lengths as big-endian int32, and then the values."""
    with reading(path, "an IDX file"):
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        if not content.startswith(_UNSIGNED_BYTES):
            raise RstError(f"{path} does not start as an IDX file of bytes does. If it is compressed, name it .gz.")
        shape = np.frombuffer(content, ">u4", content[3], 4)
        return np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape)
