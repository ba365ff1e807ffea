"""The table of formats: how each is found in a folder, and how it is read."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from rst.data.bad_files import reading
from rst.data.read_log import ReadLog
from rst.data.readers import arrays, cifar, folders, idx, parquet, pickles, svhn, tables
from rst.data.readers.assemble import is_labelled
from rst.data.readers.base import Candidates, NoLabels, Options, Source
from rst.data.readers.conversion import each_converted
from rst.data.readers.leftovers import describe_unsupported
from rst.data.readers.listing import Listing
from rst.data.readers.names import is_image, listed, missing_parts, plainest, qualifiers, series_of, split_of
from rst.data.shards import Shard
from rst.errors import RstError

DATA_SUFFIXES = {f".{name}": name for name in ("npy", "npz", "parquet", "pickle", "mat")} | {".pkl": "pickle"}


def _find_by_suffix(suffix: str, listing: Listing, split: str) -> Candidates:
    """Files such as train.npz or train-00001.parquet, which together are one candidate."""
    files = [file for file in listing.files if file.suffix.lower() == suffix and split_of(file.stem) == split]
    return [without_variants(files, split)] if files else []


class FileFormat(NamedTuple):
    name: str
    """The value of `data.format` that allows it."""
    find: Callable[[Listing, str], Candidates]
    """The candidates for a split in a folder. If there are several, the user has to choose."""
    read: Callable[[Source, Options], list[Shard]]


_read_pickles = partial(each_converted, "pickle", pickles.load)
# Where a split is there in several formats, the first is read.
FORMATS = (
    FileFormat("cifar", cifar.find, cifar.read),
    FileFormat("npy", partial(_find_by_suffix, ".npy"), arrays.read),
    FileFormat("npz", partial(_find_by_suffix, ".npz"), arrays.read),
    FileFormat("parquet", partial(_find_by_suffix, ".parquet"), parquet.read),
    FileFormat("pickle", partial(_find_by_suffix, ".pickle"), _read_pickles),
    FileFormat("pickle", partial(_find_by_suffix, ".pkl"), _read_pickles),
    FileFormat("mat", partial(_find_by_suffix, ".mat"), partial(each_converted, "svhn", svhn.load)),
    FileFormat("folders", folders.find, folders.read),
    FileFormat("npz", arrays.find_by_keys, arrays.read),
    FileFormat("idx", idx.find, idx.read),
    FileFormat("table", tables.find, tables.read),
)
_BY_NAME = {format.name: format for format in FORMATS}


def format_of(file: Path) -> str:
    """The format that a file's name stands for, or "unknown". CIFAR's batches are pickles without a suffix."""
    if is_image(file.name):
        return "folders"
    return "idx" if idx.is_images(file) else DATA_SUFFIXES.get(file.suffix.lower() or ".pickle", "unknown")


def without_variants(files: list[Path], split: str | None) -> tuple[Path, ...]:
    """The files without the variants, such as test_corrupted.npz beside test.npz. Files of labels always stay.

    A training split loses only its copies: train_extra.npz beside train.npz may well be more of it.
    """
    if len(plainest(files)) == len(files):
        return tuple(files)
    images = [file for file in files if format_of(file) not in ("npy", "npz") or arrays.has_images(file)]
    variants = set(images) - set(plainest(images))
    if split == "train":
        variants = {file for file in variants if "copy" in qualifiers(file.stem)}
    return tuple(file for file in files if file not in variants)


def has_labels(source: Source, options: Options) -> bool:
    """Whether any of its images has a label. No image file is opened for this, and nothing is logged."""
    options = replace(options, log=ReadLog(), scales={}, allow_doubtful=True, needs_pixels=False)
    try:
        # Given a shape, a reader need not look at the images' headers.
        return any(map(is_labelled, read_sources([source], replace(options, size=(1, 1), channels=1))))
    except NoLabels:
        return False


def read_sources(sources: Sequence[Source], options: Options) -> list[Shard]:
    """The shards of all sources. Image files get the shape of the first source's images."""
    shards: list[Shard] = []
    for source in sources:
        if _format(source).name in ("cifar", "folders", "table"):
            shards += _format(source).read(source, options)
        else:
            shards += _read_data_files(source, options)
        if options.convert_parquet and not options.convert and source.format not in ("folders", "table"):
            options.log.info(f"data.convert=false applies to image files, and so not to {source}.")
        height, width, channels = shards[0].images.shape[1:]
        options = replace(options, size=(height, width), channels=channels)
    return shards


def _format(source: Source) -> FileFormat:
    if source.error:
        raise RstError(source.error)
    if source.format not in _BY_NAME:
        with reading(file := source.paths[0], "data"):
            known = f"{file} is not of a known type: give a folder or one of {', '.join(DATA_SUFFIXES)}."
            raise RstError(describe_unsupported(file) or known)
    return _BY_NAME[source.format]


def _read_data_files(source: Source, options: Options) -> list[Shard]:
    """Files of arrays or of encoded images, which need not all have one format."""
    shards, log = [], options.log
    for read in dict.fromkeys(format.read for format in FORMATS):
        if own := tuple(file for file in source.paths if _BY_NAME[format_of(file)].read is read):
            shards += read(replace(source, paths=own), options)
    with_images = {shard.source for shard in shards}
    files = [file for file in source.paths if file in with_images]
    for gap in missing_parts(files):
        # Where a key names the files, or a glob passes over parts that are there, the gap is the user's choice.
        if source.is_explicit or (source.pattern and not any(missing_parts(Listing.of(files[0].parent).files))):
            log.info(gap)
        else:
            options.refuse_doubtful(gap, "Download or copy them again")
    firsts = list({series[0].name: None for series in series_of(files)})
    if len(firsts) > 1 and options.section == "data" and not source.is_explicit:
        log.warn(
            f"{listed(firsts)} in {files[0].parent} are joined into one split, though their names differ in more "
            "than a number. data.train and data.test choose files."
        )
    return shards
