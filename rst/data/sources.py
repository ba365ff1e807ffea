"""Loading data sets and pools from Python. The functions take the commands' keys, and print their warnings."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from rst._runtime.storage import cache_folder
from rst.config._data import Data
from rst.config._pool import Pool
from rst.config._schema import Section, unknown_key, validate
from rst.data.catalogue import PUBLISHED
from rst.data.image_set import ImageSet
from rst.data.labelled import Dataset, read_dataset, read_test_set
from rst.data.pools import read_pool
from rst.data.read_log import ReadLog
from rst.errors import RstError

DATASETS = (*PUBLISHED, "custom")
POOLS = ("tiny_images", "files")

Location = str | os.PathLike[str] | None
T = TypeVar("T")


class _Keys(Section):
    """Validating through this parent makes an error name `data.path`, as the commands do, and not `path`."""

    data: Data = Data()
    pool: Pool = Pool()


def load_dataset(
    name: str,
    path: Location = None,
    *,
    cache_dir: Location = None,
    image_size: int | None = None,
    channels: int | None = None,
    **keys: Any,
) -> Dataset:
    """Load the training and the test split of a labelled data set.

    Args:
        name: `cifar10`, `cifar100`, `svhn`, `digits`, or `custom` for your own images.
        path: A file or folder in any of the manual's layouts. Without it, a published data set is downloaded.
        cache_dir: Where downloads and converted images are kept. By default it is `~/.cache/rst`.
        image_size: Image files are resized to this side, in pixels. Arrays are never resized.
        channels: Image files are converted to 1 (grey) or 3 (colour) channels.
        **keys: The other `data.*` keys that choose what is read, such as `test_fraction=0.2` or `convert=False`.

    Example:
        >>> load_dataset("digits").train
        ImageSet(1,297 images of 8×8×1, 10 classes)
    """
    data = _data(name, path=path, image_size=image_size, channels=channels, **keys)
    return _read_and_print(lambda cache, log: read_dataset(data, cache, log), cache_dir)


def load_test_set(
    name: str,
    path: Location = None,
    *,
    cache_dir: Location = None,
    image_size: int | None = None,
    channels: int | None = None,
    **keys: Any,
) -> ImageSet:
    """Load only the test split of `load_dataset`, with the same image shape and class numbers.

    Args:
        name: `cifar10`, `cifar100`, `svhn`, `digits`, or `custom` for your own images.
        path: The whole data set, or its test split alone: one file, or a folder of class folders.
        cache_dir: Where downloads and converted images are kept. By default it is `~/.cache/rst`.
        image_size: Image files are resized to this side, in pixels. Arrays are never resized.
        channels: Image files are converted to 1 (grey) or 3 (colour) channels.
        **keys: The other `data.*` keys that choose what is read, such as `test="val"`.
    """
    data = _data(name, path=path, image_size=image_size, channels=channels, **keys)
    return _read_and_print(lambda cache, log: read_test_set(data, cache, log), cache_dir)


def load_pool(
    name: str,
    path: Location = None,
    *,
    image_shape: tuple[int, int, int],
    cache_dir: Location = None,
    format: str | None = None,
    pixel_max: float | None = None,
    convert: bool = True,
    skip_unreadable: bool = False,
    allow_doubtful: bool = False,
) -> ImageSet:
    """Load a pool of unlabelled images. It has labels only if its files give one for every image.

    Args:
        name: `files`, or `tiny_images` for the pool of [Carmon et al. 2019](https://arxiv.org/abs/1905.13736).
        path: A file, a folder or a glob. Without it, `tiny_images` is downloaded.
        image_shape: (H, W, C) of the labelled images. Image files are converted to it, and arrays must have it.
        cache_dir: Where downloads and converted images are kept. By default it is `~/.cache/rst`.
        format: Read only this format, such as `npz`, where the path holds several.
        pixel_max: The stored value that is white, such as 4095 for 12 bits.
        convert: False decodes image files whenever they are taken, and caches no pixels.
        skip_unreadable: Leave broken image files out with a warning, instead of raising an error.
        allow_doubtful: Read a pool with missing parts and the like as it is, instead of raising an error.
    """
    if name not in POOLS:
        raise RstError(f"pool={name} is not read from files: choose one of {', '.join(POOLS)}.")
    pool = validate(_Keys, {"pool": _plain(name=name, path=path, format=format, pixel_max=pixel_max)}).pool
    data = _data("custom", convert=convert, skip_unreadable=skip_unreadable, allow_doubtful=allow_doubtful)
    return _read_and_print(lambda cache, log: read_pool(pool, image_shape, cache, log, data), cache_dir)


def _data(name: str, **keys: Any) -> Data:
    if name not in DATASETS:
        raise RstError(f"data={name} is unknown: choose one of {', '.join(DATASETS)}.")
    if unknown := [key for key in keys if key not in Data.READING_KEYS]:
        raise RstError(unknown_key(unknown[0], list(Data.READING_KEYS)))
    # Nothing is trained here, so flip=False drops the message about mirrored training images.
    return validate(_Keys, {"data": _plain(name=name, flip=False, **keys)}).data


def _plain(**keys: Any) -> dict[str, Any]:
    """The keys that are set, with paths as text and NumPy's numbers as Python's."""
    plain = {key: value.item() if hasattr(value, "item") else value for key, value in keys.items() if value is not None}
    return {key: os.fspath(value) if isinstance(value, os.PathLike) else value for key, value in plain.items()}


def _read_and_print(read: Callable[[Path, ReadLog], T], cache_dir: Location) -> T:
    log = ReadLog()
    result = read(cache_folder(cache_dir), log)
    log.close()
    log.print_messages()
    return result
