"""Join shards into an ImageSet, and check and number their labels."""

import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from rst._runtime.storage import memo_path
from rst.data.image_set import MAX_CLASSES, UNLABELLED, ImageSet, describe_shape
from rst.data.preprocessing import WHITE_OF_16_BITS, Preprocessing
from rst.data.readers.base import Options
from rst.data.readers.names import listed
from rst.data.shards import Shard
from rst.data.stores import Pixels
from rst.errors import RstError


def assemble(shards: Sequence[Shard], options: Options) -> ImageSet:
    """Where some labels are missing, a pool keeps all images and no labels, and a labelled set the labelled images."""
    source, is_pool = shards[0].source, options.section == "pool"
    for shard in shards:
        if shard.images.shape[1:] != shards[0].images.shape[1:]:
            raise RstError(
                f"{shard.source} holds images of {describe_shape(shard.images.shape[1:])}, but {source} of "
                f"{describe_shape(shards[0].images.shape[1:])}: all parts must have one shape."
            )
    if options.needs_pixels:
        _warn_of_copies(shards, options)
    memo = memo_path(options.cache_dir, "pixels", [shard.identity for shard in shards])
    stored = [replace(shard, source=shard.source.absolute(), labels=None) for shard in shards]
    pixels = Pixels(stored, memo, options.root.absolute())
    pixels.preprocessing = _preprocessing(shards, pixels.image_shape, options)
    if not len(images := ImageSet(pixels)):
        raise RstError(f"{source} holds no images.")
    if all(shard.labels is None for shard in shards):
        return images
    labels, names = _joined_labels(shards)
    if (unlabelled := np.count_nonzero(labels == UNLABELLED)) == len(images):
        return images
    classes = len(names) if names else int(labels.max()) + 1
    if not unlabelled:
        return images._relabelled(labels, names, classes)
    if not is_pool and not names and classes == 2 and not np.any(labels == 0):
        raise RstError(f"{source} has the labels -1 and 1, but -1 means no label: number the classes 0 and 1.")
    outcome = "the pool's labels are not used" if is_pool else "they are left out"
    where = listed([shard.source for shard in shards])
    options.log.warn(f"{unlabelled:,} of the {len(images):,} images in {where} have no label (or -1): {outcome}.")
    if is_pool:
        return images
    return images._relabelled(labels, names, classes).subset(np.flatnonzero(labels != UNLABELLED))


def is_labelled(shard: Shard) -> bool:
    """Whether any of its images has a label. The Hugging Face hub withholds a test split's by setting them to -1."""
    return bool(np.any(_checked_labels(shard)[0] != UNLABELLED))


def _preprocessing(shards: Sequence[Shard], image_shape: tuple[int, int, int], options: Options) -> Preprocessing:
    """What was really done, which the keys alone do not say: arrays are never cropped, and white may be inferred."""
    whites = [white for kind, white in options.scales if kind == "uint16"]
    if any(shard.file_facts is not None and shard.file_facts["has_16_bits"].any() for shard in shards):
        whites.append(WHITE_OF_16_BITS)
    is_centre_crop = any(shard.is_centre_crop for shard in shards)
    return Preprocessing(image_shape, not is_centre_crop, options.pixel_max or max(whites, default=None))


def _warn_of_copies(shards: Sequence[Shard], options: Options) -> None:
    """By each shard's length and three of its images, so that large shards are not read."""
    first_with: dict[object, Shard] = {}
    for shard in shards:
        if count := len(images := shard.images):
            key = (count, images[[0, count // 2, -1]].tobytes()) if isinstance(images, np.ndarray) else images.digest
            if (first := first_with.setdefault(key, shard)) is not shard:
                options.log.warn(f"{shard.source} seems a copy of {first.source}, and its images count again.")


def class_order(names: Sequence[str]) -> list[str]:
    """Sorted as torchvision's ImageFolder sorts them, except that names which are all numbers go by value."""
    return sorted(set(names), key=(lambda name: (int(name), name)) if all(map(str.isdecimal, names)) else None)


def _joined_labels(shards: Sequence[Shard]) -> tuple[np.ndarray, list[str] | None]:
    checked = [_checked_labels(shard) for shard in shards]
    named = [names for _, names in checked if names]
    all_names = None
    if named:
        all_names = named[0] if all(names == named[0] for names in named) else class_order(list(chain(*named)))
    # Unreadable images go only now, so that a class keeps its number even if it loses all of its images.
    pairs = zip((renumbered(values, names, all_names) for values, names in checked), shards, strict=True)
    labels = np.concatenate([np.delete(own, list(each.unreadable)) if each.unreadable else own for own, each in pairs])
    if all_names and labels.max() >= len(all_names):
        raise RstError(f"{shards[0].source} names {len(all_names)} classes, but labels go up to {labels.max()}.")
    return labels, all_names


def renumbered(values: np.ndarray, names: Sequence[str] | None, new_names: Sequence[str] | None) -> np.ndarray:
    """Labels that index `names`, as labels that index `new_names`."""
    if not names or not new_names or list(names) == list(new_names):
        return values
    number = {name: index for index, name in enumerate(new_names)}
    # The last entry is the one that -1 picks.
    return np.array([*(number[name] for name in names), UNLABELLED], np.int64)[values]


def _checked_labels(shard: Shard) -> tuple[np.ndarray, list[str] | None]:
    """int64 labels (n,) with -1 for none, and their names, from numbers, one-hot rows or text."""
    count = len(shard.images) + len(shard.unreadable)
    if (values := shard.labels) is None or not count:
        return np.full(count, UNLABELLED, np.int64), None
    if values.shape in ((count, 1), (1, count)):
        values = values.reshape(count)
    if values.ndim == 2 and len(values) == count and values.dtype.kind in "biuf":
        if not (np.all(values.max(axis=1) == 1) and np.all(np.count_nonzero(values, axis=1) == 1)):
            raise RstError(
                f"{shard.source} has labels of shape {values.shape} that are not one-hot: give one an image."
            )
        values = values.argmax(axis=1)
    if values.shape != (count,):
        raise RstError(f"{shard.source} has {count:,} images but labels of shape {values.shape}: give one an image.")
    if values.dtype.kind in "SU":
        return _from_text(values, shard.source)
    if values.dtype.kind == "f":
        values = np.where(np.isnan(values), UNLABELLED, values)
    if values.dtype.kind not in "biuf" or (values.dtype.kind == "f" and np.any(values != values.round())):
        raise RstError(f"{shard.source} has labels that are neither whole numbers nor names ({values.dtype}).")
    classes = len(shard.class_names) if shard.class_names else MAX_CLASSES
    if values.min() < UNLABELLED or values.max() >= classes:
        raise RstError(
            f"{shard.source} has labels from {values.min()} to {values.max()}: "
            f"number its classes from 0 to at most {classes - 1:,}, with -1 for no label."
        )
    return values.astype(np.int64, copy=False), [_composed(name) for name in shard.class_names or ()] or None


def _from_text(values: np.ndarray, source: Path) -> tuple[np.ndarray, list[str] | None]:
    distinct, inverse = np.unique(values, return_inverse=True)
    if len(distinct) > MAX_CLASSES:
        raise RstError(f"{source} has {len(distinct):,} different labels; the limit is {MAX_CLASSES:,} classes.")
    found = [
        _composed(name.decode(errors="replace") if isinstance(name, bytes) else name) for name in distinct.tolist()
    ]
    names = class_order([name for name in found if name])
    number = {name: index for index, name in enumerate(names)}
    return np.array([number.get(name, UNLABELLED) for name in found], np.int64)[inverse], names or None


def _composed(name: str) -> str:
    """macOS stores an accent apart from its letter, and Linux does not."""
    return unicodedata.normalize("NFC", name)
