"""NumPy files. Images are known by their shape, and their labels by a matching name: x_train goes with y_train."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from rst._runtime.storage import digest_of, file_stamp
from rst.data.preprocessing import stays_as_stored
from rst.data.readers.base import Candidates, Options, Source
from rst.data.readers.conversion import Loaded, channel_last, content_of, converted
from rst.data.readers.listing import Listing
from rst.data.readers.names import IMAGE_WORDS, LABEL_WORDS, listed, plainest, qualifiers, split_of, words_of
from rst.data.readers.stored_array import StoredArray, arrays_in
from rst.data.shards import Shard
from rst.errors import RstError

NAME_KEYS = ("class_names", "classes", "label_names")


def has_split(file: Path, split: str) -> bool:
    """Whether the file has a key such as x_train."""
    return any(split_of(array.key) == split for array in arrays_in(file))


def find_by_keys(listing: Listing, split: str) -> Candidates:
    """Files with a key such as x_train. Each is a whole data set, unless their names only number or letter them."""
    files = plainest([file for file in listing.files if file.suffix.lower() == ".npz" and has_split(file, split)])
    kinds = {frozenset(word for word in qualifiers(file.stem) if len(word) > 1) for file in files}
    return [tuple(files)] if len(kinds) == 1 else [(file,) for file in files]


def has_images(file: Path) -> bool:
    return any(len(array.shape) >= 3 for array in arrays_in(file))


def labels_beside(file: Path) -> Path | None:
    """y_train.npy for x_train.npy, if it is there."""
    others = sorted(file.parent.glob("*.npy")) if file.suffix.lower() == ".npy" else []
    named = (other for other in others if LABEL_WORDS.intersection(words_of(other.stem)))
    return next(
        (other for other in named if _without_role(words_of(other.stem)) == _without_role(words_of(file.stem))), None
    )


def read(source: Source, options: Options) -> list[Shard]:
    """The images in the files. Where keys name splits, those of the source's; by default, all but the test splits."""
    files, split = source.paths, source.split
    stored = [array for file in files for array in arrays_in(file)]
    wanted = (split, None) if split else ("train", None)
    if any(split_of(array.key) in wanted for array in stored if split_of(array.key) or len(array.shape) >= 3):
        stored = [array for array in stored if split_of(array.key) in wanted]
    found = [_images_among([array for array in stored if array.path == file]) for file in files]
    shards = [
        _shard(images, _labels_of(images, stored), _class_names(images, stored), options) for images in found if images
    ]
    if not shards:
        if not stored:
            raise RstError(f"{files[0]} is an archive without NumPy arrays: unpack it, or save them with np.savez.")
        contents = ", ".join(f"{array.key or 'an array'} {array.shape}" for array in stored[:6])
        raise RstError(f"{files[0]} holds no images of shape (N, H, W, C), only {contents}. Reshape flat images.")
    unread = [array for array in stored if len(array.shape) >= 3 and array not in found]
    if names := [f"{array.key} in {array.path}" for array in unread]:
        options.log.warn(f"These arrays could hold images, and are left out: {listed(names)}.")
    return shards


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


def _shard(images: StoredArray, labels: StoredArray | None, names: tuple[str, ...] | None, options: Options) -> Shard:
    options.log.use(array.path for array in (images, labels) if array)
    if not images.shape[0] or (images.offset is not None and stays_as_stored(images.dtype, options.pixel_max)):
        identity = digest_of([file_stamp(images.path), images.key])
        shard = Shard(channel_last(images.load(), images.path), images.path, identity)
    else:
        key = ["array", *content_of([images.path], options), images.key]
        shard = converted(images.path, [images.path], key, options, lambda: Loaded(images))
    # The labels are copied, since a mapping would hold another file descriptor.
    return replace(shard, labels=np.array(labels.load()) if labels else None, class_names=names)
