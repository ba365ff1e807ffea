"""Data sets and pools by name: a path or a download goes in, ImageSets come out."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from rst.data import catalogue
from rst.data.catalogue import CIFAR10_CLASSES, PUBLISHED
from rst.data.classes import with_classes_of, with_published_classes
from rst.data.image_set import ImageSet, describe_shape
from rst.data.memo import cache_folder
from rst.data.readers import layouts
from rst.data.readers.assemble import assemble
from rst.data.readers.base import Options, Part
from rst.data.readers.decoding import MAX_SIDE
from rst.errors import RstError

DATASETS = (*PUBLISHED, "custom")
POOLS = ("tiny_images", "files")
DIGITS_TEST_IMAGES = 500

Location = str | os.PathLike[str] | None


@dataclass(frozen=True)
class Dataset:
    """A labelled training set and a labelled test set, of one image shape and with the same classes."""

    train: ImageSet
    test: ImageSet


def load_dataset(
    name: str,
    path: Location = None,
    *,
    cache_dir: Location = None,
    image_size: int | None = None,
    channels: int | None = None,
) -> Dataset:
    """With a `path`, nothing is downloaded. `image_size` and `channels` convert image files, but never arrays."""
    options = _options(name, cache_dir, image_size, channels)
    if name == "digits":
        return _digits(path, options)
    with _file_errors():
        place = _place(name, path, ("train", "test"), options)
        root = layouts.find_root(place, ["train"])
        if root is None:
            # Reading it first gives a bad file its own message.
            if place.is_file():
                layouts.read_whole(place, options)
            raise RstError(
                f"data.path={place} has no training split: give a folder with train/ and test/, or with files "
                "named train… and test…, or an .npz with x_train, y_train, x_test and y_test."
            )
        return _read_splits(name, root, options)


def load_test_set(
    name: str,
    path: Location = None,
    *,
    cache_dir: Location = None,
    image_size: int | None = None,
    channels: int | None = None,
) -> ImageSet:
    """The test split of `load_dataset`. `path` may also be that split alone: one file, or a folder of classes."""
    options = _options(name, cache_dir, image_size, channels)
    if name == "digits":
        return _digits(path, options).test
    with _file_errors():
        place = _place(name, path, ("test",), options)
        root = layouts.find_root(place, layouts.TEST_SPLITS)
        if root is None and place.is_dir() and (root := layouts.find_root(place, ["train"])):
            raise _no_test_split(root)
        if root is None:
            return _labelled(name, layouts.read_whole(place, options), options)
        if not layouts.find_split(root, "train"):
            return _labelled(name, _test_parts(root, options), options)
        if name != "custom":
            with suppress(RstError):
                return _labelled(name, _test_parts(root, options), options)
        # The training set settles what the test set leaves open: the images' size and the classes' numbers.
        return _read_splits(name, root, options).test


def load_pool(
    name: str, path: Location = None, *, image_shape: tuple[int, int, int], cache_dir: Location = None
) -> ImageSet:
    """`path` is a file, a folder or a glob. Image files are converted to `image_shape`; arrays must have it."""
    if name not in POOLS:
        raise RstError(f"pool={name} is not read from files: choose one of {', '.join(POOLS)}.")
    height, width, channels = image_shape
    options = Options(cache_folder(cache_dir), (height, width), channels)
    if path is None and name == "files":
        raise RstError("pool=files needs pool.path: a file, a folder or a glob.")
    with _file_errors():
        if path is None:
            _check_pool_shape("pool=tiny_images", PUBLISHED["cifar10"].image_shape, image_shape)
            path = catalogue.fetch_tiny_images(options.cache_dir)
        place = Path(path).expanduser()
        if name == "tiny_images" and (place / catalogue.TINY_IMAGES_FILE).is_file():
            place /= catalogue.TINY_IMAGES_FILE
        parts = layouts.read_pool(place, options)
        for part in parts:
            _check_pool_shape(str(part.source), part.images.shape[1:], image_shape)
        if name == "tiny_images":
            parts = [replace(part, class_names=part.class_names or CIFAR10_CLASSES) for part in parts]
        return assemble(parts, options.cache_dir, is_pool=True)


@contextmanager
def _file_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RstError(f"Cannot use {error.filename or 'the data'}: {error.strerror or error}.") from error


def _options(name: str, cache_dir: Location, image_size: int | None, channels: int | None) -> Options:
    if name not in DATASETS:
        raise RstError(f"data={name} is unknown: choose one of {', '.join(DATASETS)}.")
    if image_size is not None and not 1 <= image_size <= MAX_SIDE:
        raise RstError(f"data.image_size must lie from 1 to {MAX_SIDE}, not {image_size}.")
    if channels not in (None, 1, 3):
        raise RstError(f"data.channels must be 1 or 3, not {channels}.")
    return Options(cache_folder(cache_dir), None if image_size is None else (image_size, image_size), channels)


def _place(name: str, path: Location, splits: tuple[str, ...], options: Options) -> Path:
    if path is None:
        if name == "custom":
            raise RstError("data=custom needs data.path: a folder or an .npz file with a training and a test split.")
        return catalogue.fetch_dataset(name, splits, options.cache_dir)
    place = Path(path).expanduser()
    if not place.exists():
        raise RstError(f"data.path={place} does not exist.")
    return catalogue.place_in(place, name) or place


def _read_splits(name: str, root: Path, options: Options) -> Dataset:
    read_train = layouts.find_split(root, "train")
    assert read_train is not None
    if not any(layouts.find_split(root, split) for split in layouts.TEST_SPLITS):
        raise _no_test_split(root)
    train_parts = read_train(options)
    train = _labelled(name, train_parts, options, is_complete=True)
    if train.num_classes < 2:
        raise RstError(f"{train_parts[0].source} has one class, and a classifier needs at least two.")
    height, width, channels = train.image_shape
    options = replace(options, size=(height, width), channels=channels)
    test_parts = _test_parts(root, options)
    source = test_parts[0].source
    if (shape := test_parts[0].images.shape[1:]) != train.image_shape:
        raise RstError(
            f"{source} holds test images of {describe_shape(shape)}, "
            f"but the training images are {describe_shape(train.image_shape)}."
        )
    # Names that the training set has as its own are matched against those, and not against the published ones.
    has_own_names = set(train.class_names or ()) != set(getattr(PUBLISHED.get(name), "class_names", None) or ())
    test = _labelled("custom" if has_own_names else name, test_parts, options)
    return Dataset(train, with_classes_of(train, test, source))


def _test_parts(root: Path, options: Options) -> list[Part]:
    """The test split; the validation split if there is none, or if its labels are withheld."""
    parts: list[Part] = []
    for split in layouts.TEST_SPLITS:
        if read := layouts.find_split(root, split):
            parts = read(options)
            if assemble(parts, options.cache_dir, is_pool=False, quiet=True).labels is not None:
                break
    return parts


def _no_test_split(root: Path) -> RstError:
    return RstError(f"{root} has a training split but no test split: add one, named test or val.")


def _labelled(name: str, parts: list[Part], options: Options, *, is_complete: bool = False) -> ImageSet:
    images, source = assemble(parts, options.cache_dir, is_pool=False), parts[0].source
    if images.labels is None:
        raise RstError(
            f"{source} has no labels: put the images in one folder a class, or store labels under the name 'label'."
        )
    _check_shape(name, images, options, str(source))
    return images if name == "custom" else with_published_classes(images, name, source, is_complete=is_complete)


def _check_shape(name: str, images: ImageSet, options: Options, source: str) -> None:
    found = f"{source} holds images of {describe_shape(images.image_shape)}"
    size, channels = images.image_shape[:2], images.image_shape[2]
    if options.size not in (None, size) or options.channels not in (None, channels):
        raise RstError(f"{found}, and arrays are not converted: leave data.image_size and data.channels out.")
    if name in PUBLISHED:
        published = PUBLISHED[name].image_shape
        if images.image_shape != (*(options.size or published[:2]), options.channels or published[2]):
            raise RstError(
                f"{found}, but data={name} has {describe_shape(published)}: check data.path, or use data=custom."
            )


def _check_pool_shape(source: str, found: tuple[int, ...], wanted: tuple[int, int, int]) -> None:
    if found != tuple(wanted):
        raise RstError(
            f"{source} holds images of {describe_shape(found)}, but the labelled images are {describe_shape(wanted)}: "
            "choose a pool of that shape, or pool=heldout."
        )


def _digits(path: Location, options: Options) -> Dataset:
    if path is not None:
        raise RstError("data=digits comes with scikit-learn and takes no data.path: for your files, use data=custom.")
    # The file behind sklearn.datasets.load_digits. Importing scikit-learn would take longer than looking up a run.
    package = find_spec("sklearn")
    assert package and package.origin
    table = np.loadtxt(Path(package.origin).parent / "datasets/data/digits.csv.gz", np.int64, delimiter=",")
    images = np.rint(table[:, :-1].reshape(-1, 8, 8) * (255 / 16)).astype(np.uint8)
    # RandomState, because numpy promises that its stream never changes.
    order = np.random.RandomState(0).permutation(len(images))
    train, test = (
        ImageSet(images[rows], table[rows, -1], PUBLISHED["digits"].class_names)
        for rows in (order[DIGITS_TEST_IMAGES:], order[:DIGITS_TEST_IMAGES])
    )
    _check_shape("digits", train, options, "data=digits")
    return Dataset(train, test)
