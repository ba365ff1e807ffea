"""The plan of a reading: which sources are the training and the test split, settled before any image is decoded."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal, get_args

from rst.config._data import Data, Format
from rst.data.bad_files import reading
from rst.data.readers import idx, tables
from rst.data.readers.base import Options, Source
from rst.data.readers.discovery import TEST_SPLITS, Finder, no_images
from rst.data.readers.formats import has_labels
from rst.data.readers.leftovers import describe_unsupported
from rst.data.readers.names import SPLIT_WORDS, split_of
from rst.errors import RstError

SEEDED_SPLIT = "data.test_fraction=0.2 holds out a seeded fifth of each class as the test split."
Need = Literal["required", "if present", "unread"]
"""Whether the training split is read: always, only for its shape and classes, or not at all."""


def plan_pool(path: Path, format: Format | None, options: Options) -> list[Source]:
    # A pool needs no labels, so it takes those of a table only when asked to.
    finder = Finder([format] if format else set(get_args(Format)) - {"table"}, is_pool=True)
    sources = [finder.pool(path)] if path.exists() else finder.named("pool.path", path, path.parent, None)
    # An ambiguous test split gets the warning that all stray files get.
    with suppress(RstError):
        if path.is_dir() and (root := finder.root(path, ["train"])):
            for source in filter(None, (next(finder.split(root, split), None) for split in TEST_SPLITS)):
                _leave_out(source, "stays out of the pool", options)
    return sources


def plan_dataset(data: Data, place: Path, options: Options, need: Need) -> tuple[list[Source], list[Source]]:
    """The sources of the training and of the test split. Unless the former is "required", `place` may be the latter."""
    finder, train = Finder([data.format] if data.format else get_args(Format)), []
    if need == "required" or data.train or data.test_fraction:
        root = _root_of_dataset(data, place, finder)
        if data.train:
            train = _named_by_key("train", data.train, place, finder, options)
        else:
            train = _preferred(finder.split(root, "train") if root else finder.whole(place), place, options)
    else:
        root = _root_of_test_set(data, place, finder)
        if root and (found := next(finder.split(root, "train"), None)):
            if need == "unread":
                _leave_out(found, None, options)
            else:
                train = _preferred(finder.split(root, "train"), place, options)
    if data.test_fraction:
        return train, []
    if data.test:
        return train, _named_by_key("test", data.test, place, finder, options)
    if root:
        return train, _test_split(root, finder, options)
    if split_of(place.stem) == "train":
        options.log.warn(f"{place} is named as a training split, but serves as the test set.")
    return train, _preferred(finder.whole(place), place, options)


def _leave_out(source: Source, reason: str | None, options: Options) -> None:
    """Log a split that is not read by design. `reason` completes "The val split in PATH …"."""
    # The files of a table that cannot be read get the warning that all stray files get.
    with suppress(RstError):
        labelled = tables.parsed(source, options).files if source.table else {}
        paths = [source.table, *(file.path for file in labelled)] if source.table else source.paths
        options.log.set_aside([*paths, *map(idx.labels_of, filter(idx.is_images, source.paths))])
        if reason:
            options.log.info(f"The {source.split} split in {source} {reason}.")


def _root_of_dataset(data: Data, place: Path, finder: Finder) -> Path | None:
    """The file or folder that holds the splits which no key names."""
    if data.test or data.test_fraction:
        return None if data.train else finder.root(place, ["train"])
    root = finder.root(place, TEST_SPLITS if data.train else ["train"])
    if root is None and not data.train:
        if place.is_file():
            with reading(place, "data"):
                pass  # A failed download gets its own message.
        unsupported = (place.is_file() or not any(finder.whole(place))) and describe_unsupported(place)
        raise RstError(
            f"data.path={place} has no training split: give a folder with train/ and test/, or with files "
            "named train… and test…, or an .npz with x_train, y_train, x_test and y_test. "
            + (unsupported or f"If it is all one set, {SEEDED_SPLIT}")
        )
    if root is None or not any(any(finder.split(root, split)) for split in TEST_SPLITS):
        raise _no_test_split(root or place)
    return root


def _root_of_test_set(data: Data, place: Path, finder: Finder) -> Path | None:
    """As `_root_of_dataset`, but None if all of `place` is the test split."""

    def is_stray_table(root: Path, split: str) -> bool:
        """Whether the split is only a table, such as test.csv, that lies among folders of classes."""
        found = next(finder.split(root, split), None)
        return bool(found and found.table and found.paths == (root,) and not next(finder.whole(root), found).table)

    if root := finder.root(place, ["train"] if data.test else TEST_SPLITS):
        return root if any(finder.split(root, "train")) or not is_stray_table(root, "test") else None
    if place.is_dir() and (root := finder.root(place, ["train"])) and not is_stray_table(root, "train"):
        raise _no_test_split(root)
    return None


def _test_split(root: Path, finder: Finder, options: Options) -> list[Source]:
    """The test split; or the validation split if there is none, or if its labels are withheld."""
    first = {split: source for split in ("train", "test") if (source := next(finder.split(root, split), None))}
    # An ambiguous validation split must not stop a run that does not need it.
    with suppress(RstError, StopIteration):
        first["val"] = next(finder.split(root, "val"))
    order = [split for split in TEST_SPLITS if split in first]
    if [split for split, source in first.items() if source.table] == ["test"]:
        # The other splits need no table, so this one is more likely a competition's list than the labels.
        order.reverse()
    test = _preferred(finder.split(root, order[0]), root, options)
    if len(order) == 2 and not has_labels(test[0], options):
        _leave_out(first[order[0]], f"has no labels, so the {order[1]} split is the test set", options)
        return _preferred(finder.split(root, order[1]), root, options)
    if order == ["test", "val"]:
        _leave_out(first["val"], "is not used; data.test=val would test on it", options)
    return test


def _named_by_key(split: str, value: str, place: Path, finder: Finder, options: Options) -> list[Source]:
    """What `data.train` or `data.test` names: a split, such as `val`, or a path from the data's folder on."""
    if (name := SPLIT_WORDS.get(value.lower())) and (root := finder.root(place, [name])):
        found = finder.whole(root / value, name) if (root / value).is_dir() else finder.split(root, name)
        return _preferred(found, place, options)
    folder = place if place.is_dir() else place.parent
    sources = finder.named(f"data.{split}", folder / Path(value).expanduser(), folder, split)
    return [replace(source, is_explicit=True) for source in sources]


def _preferred(sources: Iterable[Source], place: Path, options: Options) -> list[Source]:
    """The first source, unless it is a table without labels and the next source has some."""
    later = iter(sources)
    first = next(later, None) or no_images(place)
    if first.table and not has_labels(first, options):
        second = next((source for source in later if not source.table or has_labels(source, options)), first)
        return [second if has_labels(second, options) else first]
    with suppress(RstError):
        others = (source for source in later if source.format != first.format and not source.error)
        first = first if first.table else replace(first, alternative=next(others, None))
    return [first]


def _no_test_split(root: Path) -> RstError:
    unsupported = next(filter(None, map(describe_unsupported, sorted(root.glob("[tT]est*")))), None)
    return RstError(
        f"{root} has a training split but no test split: add one, named test or val, or name it with data.test. "
        + (unsupported or f"Or else {SEEDED_SPLIT}")
    )
