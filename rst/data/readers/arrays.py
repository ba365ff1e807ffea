"""NumPy files. Images are known by their shape, and their labels by a matching name: x_train goes with y_train."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rst._runtime.storage import digest_of, file_digest
from rst.data.memo import file_stamp
from rst.data.readers.base import Options, Part, split_of, words_of
from rst.data.readers.conversion import Decoded, converted
from rst.data.readers.pixel_values import as_uint8, channel_last
from rst.data.readers.stored_array import StoredArray, arrays_in
from rst.errors import RstError

SUFFIXES = (".npy", ".npz")
IMAGE_WORDS = {"x", "xs", "image", "images", "img", "imgs", "data", "inputs", "samples"}
LABEL_WORDS = {"y", "ys", "label", "labels", "lbl", "lbls", "target", "targets"}
NAME_KEYS = ("class_names", "classes", "label_names")


def has_split(file: Path, split: str) -> bool:
    """Whether the file has a key such as x_train."""
    return any(split_of(array.key) == split for array in arrays_in(file))


def read(files: Sequence[Path], options: Options, split: str | None = None) -> list[Part]:
    """The images in `files`. Where keys name splits, those of `split`; by default, all but the test splits."""
    stored = [array for file in files for array in arrays_in(file)]
    wanted = (split, None) if split else ("train", None)
    if any(split_of(array.key) in wanted for array in stored if split_of(array.key) or len(array.shape) >= 3):
        stored = [array for array in stored if split_of(array.key) in wanted]
    found = [_images_among([array for array in stored if array.path == file]) for file in files]
    parts = [
        _part(images, _labels_of(images, stored), _class_names(images, stored), options) for images in found if images
    ]
    if not parts:
        contents = ", ".join(f"{array.key or 'an array'} {array.shape}" for array in stored[:6]) or "nothing"
        raise RstError(f"{files[0]} holds no images of shape (N, H, W, C), only {contents}.")
    return parts


def _words(array: StoredArray) -> list[str]:
    return words_of(array.key or array.path.stem)


def _without_role(words: list[str]) -> list[str]:
    return [word for word in words if word not in IMAGE_WORDS | LABEL_WORDS]


def _images_among(arrays: list[StoredArray]) -> StoredArray | None:
    candidates = [array for array in arrays if len(array.shape) >= 3]
    named = [array for array in candidates if IMAGE_WORDS.intersection(_words(array))] or candidates
    named = [array for array in named if split_of(array.key)] or named
    if len(named) > 1:
        keys = ", ".join(array.key for array in named)
        raise RstError(f"{named[0].path} holds several arrays of images ({keys}): keep one, under the key 'image'.")
    return named[0] if named else None


def _labels_of(images: StoredArray, stored: list[StoredArray]) -> StoredArray | None:
    beside = [array for array in stored if len(array.shape) in (1, 2) and array.key not in NAME_KEYS]
    named = [array for array in beside if LABEL_WORDS.intersection(_words(array))]
    if images.key:
        named = [array for array in named if array.path == images.path]
        # np.savez(file, images, labels) calls them arr_0 and arr_1.
        named += [array for array in beside if (array.path, array.key) == (images.path, "arr_1")]
    else:
        named = [array for array in named if not array.key and array.path.parent == images.path.parent]
    matching = [array for array in named if _without_role(_words(array)) == _without_role(_words(images))]
    # Labels under a looser name, such as extrapolated_targets, count only if nothing else could be meant.
    is_only_set = images.key or sum(len(array.shape) >= 3 for array in stored) == 1
    return next(iter(matching or (named if is_only_set and len(named) == 1 else [])), None)


def _class_names(images: StoredArray, stored: list[StoredArray]) -> tuple[str, ...] | None:
    for array in stored:
        if array.path == images.path and array.key in NAME_KEYS and array.dtype.kind == "U":
            return tuple(array.load().ravel().tolist())
    return None


def _part(images: StoredArray, labels: StoredArray | None, names: tuple[str, ...] | None, options: Options) -> Part:
    def decode() -> Decoded:
        return Decoded(as_uint8(images.blocks, images.dtype, images.path), images.shape[0])

    if not images.shape[0] or (images.offset is not None and images.dtype == np.uint8):
        pixels = channel_last(images.load(), images.path)
    else:
        key = ["array", file_digest(images.path, options.cache_dir), images.key]
        pixels = converted(images.path, key, options.cache_dir, decode).images
    identity = digest_of([(file_stamp(array.path), array.key) for array in (images, labels) if array])
    return Part(images.path, identity, pixels, labels.load if labels else None, names)
