"""Parquet shards as the Hugging Face hub lays image data sets out."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from rst.data.bad_files import reading
from rst.data.encoded import Encoded
from rst.data.origins import DataFile
from rst.data.readers.base import Decoded, Options, Shard, Source
from rst.data.readers.conversion import content_of, converted
from rst.data.readers.encoded_images import decode_all, without_pixels
from rst.data.readers.listing import Snapshot
from rst.errors import RstError

IMAGE_COLUMNS = ("img", "image", "images")
LABEL_COLUMNS = ("label", "fine_label", "labels", "target", "class")


@dataclass(frozen=True)
class _ParquetFile:
    path: Path
    count: int
    image_column: str
    labels: np.ndarray | None
    class_names: tuple[str, ...] | None


def has_labels(source: Source, options: Options) -> bool:
    """The Hugging Face hub withholds a test split's labels by setting them to -1."""
    found = (_inspect(file, options.label_column).labels for file in source.paths if file.suffix.lower() == ".parquet")
    return any(labels is not None and set(labels.tolist()) - {-1, ""} for labels in found)


def read(source: Source, options: Options) -> list[Shard]:
    files, is_centre_crop = source.paths, not options.convert_parquet
    place = files[0] if len(files) == 1 else files[0].parent

    def decode() -> Decoded:
        images, count, labels, class_names = _contents(files, options)
        return replace(decode_all(images, count, labels, place, options, is_centre_crop), class_names=class_names)

    if not options.needs_pixels:
        options.log.set_aside(files)
        images, count, labels, class_names = _contents(files, options)
        shard = without_pixels(images(), count, labels, place, Snapshot.of(files), options)
        return [replace(shard, class_names=class_names)]
    digests = content_of(files, options)
    first_with: dict[str, Path] = {}
    for file, digest in zip(files, digests, strict=True):
        if (first := first_with.setdefault(digest, file)) != file:
            options.log.warn(f"{file} is a copy of {first}, and its images count again.")
    key = ["parquet", digests, options.size, options.channels, *filter(None, [options.label_column])]
    whole = converted(
        place, [*key, "centre"] if is_centre_crop else key, Snapshot.of(files), options, decode, is_encoded=True
    )
    if whole.file_facts is not None and (count := whole.file_facts["has_frames"].sum()):
        options.log.warn(f"In {place}, only the first of several frames is read of {count:,} images.")
    paths = [file.absolute() for file in files]
    if whole.unreadable:
        starts = np.cumsum([0, *(origin.length for origin in _origins(paths, ()))])
        for row, reason in whole.unreadable.items():
            owner = int(np.searchsorted(starts, row, side="right")) - 1
            options.log.unreadable(f"row {row - starts[owner]} of {files[owner]}", reason)
    return [
        replace(whole, is_centre_crop=is_centre_crop, find_origins=partial(_origins, paths, list(whole.unreadable)))
    ]


def _contents(
    files: Sequence[Path], options: Options
) -> tuple[Callable[[], Iterator[Encoded]], int, np.ndarray | None, tuple[str, ...] | None]:
    """Of all the files together: a function that goes through the images, their count, labels and class names."""
    shards = [_inspect(file, options.label_column) for file in files]
    first = shards[0]
    for shard in shards:
        if shard.class_names != first.class_names or (shard.labels is None) != (first.labels is None):
            raise RstError(f"{shard.path} and {first.path} have different classes: use the shards of one data set.")
    labels = [shard.labels for shard in shards if shard.labels is not None]
    return (
        lambda: (image for shard in shards for image in _images(shard)),
        sum(shard.count for shard in shards),
        np.concatenate(labels) if labels else None,
        first.class_names,
    )


def _origins(files: Sequence[Path], unreadable: Sequence[int]) -> list[DataFile]:
    import pyarrow.parquet as pq

    ends = np.cumsum([pq.read_metadata(file).num_rows for file in files])
    lengths = np.diff(ends - np.searchsorted(sorted(unreadable), ends), prepend=0)
    return list(map(DataFile, files, lengths.tolist()))


def _inspect(path: Path, label_column: str | None) -> _ParquetFile:
    import pyarrow.parquet as pq

    with reading(path, "a Parquet file"), pq.ParquetFile(path) as file:
        schema = file.schema_arrow
        columns = {name.lower(): name for name in schema.names}
        image = next((columns[name] for name in IMAGE_COLUMNS if name in columns), None)
        label = next((columns[name] for name in LABEL_COLUMNS if name in columns), None)
        if label_column and (label := columns.get(label_column.lower())) is None:
            raise RstError(f"data.label_column={label_column} is not in {path}, which has {', '.join(schema.names)}.")
        if image is None:
            raise RstError(f"{path} has no image column: name it img or image (it has {', '.join(schema.names)}).")
        if label is None:
            return _ParquetFile(path, file.metadata.num_rows, image, None, None)
        values = file.read([label])[label].to_pylist()
        missing = "" if any(isinstance(value, str) for value in values) else -1
        labels = np.array([missing if value is None else value for value in values])
        return _ParquetFile(path, file.metadata.num_rows, image, labels, _class_names(schema.metadata, label))


def _class_names(metadata: dict[bytes, bytes] | None, column: str) -> tuple[str, ...] | None:
    described = json.loads((metadata or {}).get(b"huggingface", b"{}"))
    names = described.get("info", {}).get("features", {}).get(column, {}).get("names")
    return tuple(map(str, names)) if names else None


def _images(shard: _ParquetFile) -> Iterator[Encoded]:
    import pyarrow.parquet as pq

    with reading(shard.path, "a Parquet file"), pq.ParquetFile(shard.path) as file:
        batches = file.iter_batches(256, columns=[shard.image_column])
        cells: Iterator[Any] = (cell for batch in batches for cell in batch.column(0).to_pylist())
        for row, cell in enumerate(cells):
            content = cell.get("bytes") if isinstance(cell, dict) else cell
            if not isinstance(content, bytes):
                raise RstError(f"Row {row} of {shard.path} holds no encoded image: save it with the images embedded.")
            yield Encoded(f"Row {row} of {shard.path}", content)
