"""Reading a labelled data set: plan its splits, read them, and check them against each other."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rst.config._data import Data
from rst.data import catalogue
from rst.data.bad_files import file_errors
from rst.data.catalogue import PUBLISHED
from rst.data.classes import (
    check_classes,
    check_first_label,
    check_published_names,
    counted_from_one,
    with_published_classes,
    with_training_classes,
)
from rst.data.image_set import ImageSet, describe_shape
from rst.data.origins import root_of
from rst.data.preprocessing import Preprocessing
from rst.data.read_log import ReadLog
from rst.data.readers.assemble import assemble
from rst.data.readers.base import NoLabels, Options, Source
from rst.data.readers.conversion import on_one_scale
from rst.data.readers.formats import read_sources
from rst.data.readers.leftovers import not_data
from rst.data.readers.names import listed
from rst.data.readers.plan import SEEDED_SPLIT, Need, plan_dataset
from rst.data.readers.table_rows import rows_of
from rst.data.splits import split_off_test
from rst.data.summary import describe_classes, describe_images, describe_mirroring
from rst.errors import RstError

DIGITS_TEST_IMAGES = 500
SHEETS_FOLDER = "contact_sheets"
"""Where `rst.suggest` puts its pictures, within the data set that it writes."""
_REMEDY = "data.format, data.train and data.test choose what is read."


@dataclass(frozen=True)
class Dataset:
    """The two splits of a labelled data set. They have one image shape and the same classes.

    Attributes:
        train: The training images, with their labels.
        test: The test images, with their labels.
        ignored: The training images of `data.ignore_class`, if there are any. They are in neither split.
    """

    train: ImageSet
    test: ImageSet
    ignored: ImageSet | None = None


class _Split(NamedTuple):
    images: ImageSet
    file: Path
    """The file or folder to name in an error."""
    origin: str
    """All of its sources, for the summary."""
    ignored: ImageSet | None = None


def read_dataset(data: Data, cache_dir: Path, log: ReadLog) -> Dataset:
    """Both splits. What was read, and every warning, goes into `log`."""
    options = _options(data, cache_dir, log)
    with log.collecting_unreadable(data.skip_unreadable):
        train, test = _read(data, options, "required")
    assert train
    _describe(data.name, {"Training set": train, "Test set": test}, options)
    if data.flip == "auto" and data.name == "custom":
        describe_mirroring(train.images, log)
    if data.ignore_class is not None and train.ignored is None and test.ignored is None:
        raise RstError(f"data.ignore_class={data.ignore_class}, but no image has that label. {log.summary[-1]}.")
    return Dataset(train.images, test.images, train.ignored)


def read_test_set(data: Data, cache_dir: Path, log: ReadLog, like: Preprocessing | None = None) -> ImageSet:
    """The test split of `read_dataset`, which `data.path` may also name alone. No training image is decoded.

    Image files and Parquet get the preprocessing `like`, which is a model's, in place of what the keys say.
    """
    test, options = None, _options(data, cache_dir, log)
    if like:
        options = replace(options, size=like.image_shape[:2], channels=like.image_shape[2], **like.keys())
        options = replace(options, convert_parquet=like.convert)
    with log.collecting_unreadable(data.skip_unreadable):
        if data.name != "custom" and data.path:
            # A published set's shape and classes are known, so its training split is needed only if the files differ.
            with suppress(RstError):
                _, test = _read(data, options, "unread")
        test = test or _read(data, options, "if present" if data.path else "unread")[1]
    _describe(data.name, {"Test set": test}, options)
    return test.images


def _options(data: Data, cache_dir: Path, log: ReadLog) -> Options:
    size = None if data.image_size is None else (data.image_size, data.image_size)
    keys = data.model_dump(include={"channels", "pixel_max", "label_column", "convert", "allow_doubtful"})
    return Options(cache_dir, log, "data", size, **keys)


def _read(data: Data, options: Options, need: Need) -> tuple[_Split | None, _Split]:
    """`need` is for the training split, which settles the images' size and the classes' numbers."""
    with file_errors():
        if data.name == "digits":
            return _digits(data, options)
        place = _locate(data, options, ("train", "test") if need == "required" else ("test",))
        options = replace(options, root=root_of(data.path or place), scales={})
        plan = plan_dataset(data, place, options, need)
        train, test = on_one_scale(partial(_read_plan, *plan, data, need), options)
    if train:
        check_classes(train.images, test.images, test.file, options)
    if data.first_label is None:
        check_first_label([split.images for split in (train, test) if split], (train or test).file)
    return train, test


def _locate(data: Data, options: Options, splits: tuple[str, ...]) -> Path:
    """The file or folder to read, after downloading these splits if no path is given."""
    if data.test and data.test_fraction:
        raise RstError("data.test and data.test_fraction both choose the test split: drop one.")
    if data.path is None:
        if data.name == "custom" or data.train or data.test:
            raise RstError(
                f"data={data.name} needs data.path here: a folder or an .npz file with a training and a test split."
            )
        return catalogue.fetch_dataset(data.name, ("train",) if data.test_fraction else splits, options.cache_dir)
    if not data.path.exists():
        raise RstError(f"data.path={data.path} does not exist.")
    place = catalogue.place_in(data.path, data.name) or data.path
    options.log.report_unread(place, _REMEDY)
    options.log.set_aside([*not_data(place, options.cache_dir), *_left_by_suggest(place)])
    return place


def _left_by_suggest(place: Path) -> list[Path]:
    """Its contact sheets, and its tables if they are still empty because the images were sorted into folders."""
    if not (place / SHEETS_FOLDER).is_dir():
        return []
    tables = filter(Path.exists, [place / "train.csv", place / "test.csv"])
    return [place / SHEETS_FOLDER, *(table for table in tables if all(len(row) == 1 for row in rows_of(table)[1:]))]


def _read_plan(
    training: list[Source], testing: list[Source], data: Data, need: Need, options: Options
) -> tuple[_Split | None, _Split]:
    if not training:
        return None, _read_split(testing, data, options)
    needs_pixels = need == "required" or bool(data.test_fraction)
    train = _read_split(training, data, replace(options, needs_pixels=needs_pixels), is_training=True)
    if len(np.unique(train.images.labels)) < 2:  # type: ignore[arg-type]
        raise RstError(
            f"{train.file} has one class, and a classifier needs at least two. "
            "If the class folders lie deeper, give the folder that holds them."
        )
    if data.test_fraction:
        kept, held = split_off_test(train.images, data, options.cache_dir)
        origin = f"{train.origin} (data.test_fraction={data.test_fraction:g}, data.test_seed={data.test_seed})"
        return train._replace(images=kept), _Split(held, train.file, origin)
    shape = train.images.image_shape
    # If the training set has other class names than the published ones, the test set is matched against those.
    published = getattr(PUBLISHED.get(data.name), "class_names", None)
    if set(train.images.class_names or ()) != set(published or ()):
        data = data.model_copy(update={"name": "custom"})
    test = _read_split(testing, data, replace(options, size=shape[:2], channels=shape[2]), like=train.images)
    return train, test._replace(images=with_training_classes(train.images, test.images, test.file, options))


def _read_split(
    sources: list[Source], data: Data, options: Options, *, is_training: bool = False, like: ImageSet | None = None
) -> _Split:
    try:
        shards = read_sources(sources, options)
        images, file = assemble(shards, options), shards[0].source
        if images.labels is None:
            raise NoLabels.of(file)
    except RstError as error:
        hint = f" Or else {SEEDED_SPLIT}" if like and isinstance(error, NoLabels) else ""
        if other := sources[0].alternative:
            hint += f"\ndata.format={other.format} reads {other} instead."
        raise RstError(f"{error}{hint}") from error
    if like and images.image_shape != like.image_shape:
        raise RstError(
            f"{file} holds test images of {describe_shape(images.image_shape)}, "
            f"but the training images are {describe_shape(like.image_shape)}."
        )
    if data.first_label == 1:
        images = counted_from_one(images, file)
    _check_shape(name := data.name, images, options, str(file))
    if name != "custom":
        images = with_published_classes(images, name, file, is_complete=is_training)
        size = (PUBLISHED[name].sizes or (0, 0))[0 if is_training else 1]
        if len(images) != size:
            # A test set is often cut down on purpose, and the report states its size.
            report = options.log.warn if is_training else options.log.info
            report(f"{listed(sources)} has {len(images):,} images, but that split of data={name} has {size:,}.")
    return _without_ignored(_Split(images, file, listed(sources)), data)


def _without_ignored(split: _Split, data: Data) -> _Split:
    """The classes after `data.ignore_class` move up by one. Those that had only numbers keep them as their names."""
    images, labels = split.images, split.images.labels
    if data.ignore_class is None or labels is None:
        return split
    names = images.class_names or list(map(str, range(images.num_classes)))
    kept = [number for number, name in enumerate(names) if name.casefold() != data.ignore_class.casefold()]
    is_kept = np.isin(labels, kept)
    if not is_kept.any():
        raise RstError(f"All images in {split.file} have the label data.ignore_class={data.ignore_class}.")
    relabelled = images._relabelled(np.searchsorted(kept, labels), [names[each] for each in kept], len(kept))
    if is_kept.all():
        return split._replace(images=relabelled)
    ignored = images.without_labels().subset(np.flatnonzero(~is_kept))
    return split._replace(images=relabelled.subset(np.flatnonzero(is_kept)), ignored=ignored)


def _describe(name: str, splits: dict[str, _Split], options: Options) -> None:
    describe_images({title: (split.images, split.origin) for title, split in splits.items()}, options)
    describe_classes(splits["Test set"].images, options.log)
    check_published_names(splits["Test set"].images, name, options.log)


def _check_shape(name: str, images: ImageSet, options: Options, source: str) -> None:
    found = f"{source} holds images of {describe_shape(images.image_shape)}"
    size, channels = images.image_shape[:2], images.image_shape[2]
    if options.size not in (None, size) or options.channels not in (None, channels):
        wanted = describe_shape((*(options.size or size), options.channels or channels))
        raise RstError(
            f"{found}, not {wanted}, and arrays are not converted. "
            "Give image files, or set data.image_size and data.channels to the arrays' own."
        )
    if name in PUBLISHED:
        published = PUBLISHED[name].image_shape
        if images.image_shape != (*(options.size or published[:2]), options.channels or published[2]):
            raise RstError(
                f"{found}, but data={name} has {describe_shape(published)}: check data.path, or use data=custom."
            )


def _digits(data: Data, options: Options) -> tuple[_Split, _Split]:
    for key in ("path", "format", "train", "test", "test_fraction", "label_column", "pixel_max"):
        if getattr(data, key):
            raise RstError(f"data=digits comes with scikit-learn and takes no data.{key}: for files, use data=custom.")
    # The file behind sklearn.datasets.load_digits. Importing scikit-learn would take longer than looking up a run.
    package = find_spec("sklearn")
    assert package and package.origin
    file = Path(package.origin).parent / "datasets/data/digits.csv.gz"
    table = np.loadtxt(file, np.int64, delimiter=",")
    images = np.rint(table[:, :-1].reshape(-1, 8, 8) * (255 / 16)).astype(np.uint8)
    # RandomState, because numpy promises that its stream never changes.
    order = np.random.RandomState(0).permutation(len(images))
    train, test = (
        _Split(ImageSet(images[rows], table[rows, -1], PUBLISHED["digits"].class_names), file, "scikit-learn")
        for rows in (order[DIGITS_TEST_IMAGES:], order[:DIGITS_TEST_IMAGES])
    )
    _check_shape("digits", train.images, options, "data=digits")
    return _without_ignored(train, data), _without_ignored(test, data)
