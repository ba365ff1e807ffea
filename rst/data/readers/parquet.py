"""Parquet shards as the Hugging Face hub lays image data sets out."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np

from rst.data.bad_files import reading
from rst.data.encoded import Encoded
from rst.data.readers.base import Options, Source
from rst.data.readers.conversion import content_of
from rst.data.readers.encoded_images import EncodedImages
from rst.data.readers.listing import Snapshot
from rst.data.shards import Shard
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


def read(source: Source, options: Options) -> list[Shard]:
    """A shard for each file. The files are converted together, so that they get one shape and one file descriptor."""
    first, *_ = files = [_inspect(path, options.label_column) for path in source.paths]
    for file in files:
        if file.class_names != first.class_names or (file.labels is None) != (first.labels is None):
            raise RstError(f"{file.path} and {first.path} have different classes: use the shards of one data set.")
    place, count = first.path if len(files) == 1 else first.path.parent, sum(file.count for file in files)
    images = EncodedImages(place, count, lambda: chain.from_iterable(map(_images, files)), Snapshot.of(source.paths))
    if options.needs_pixels:
        whole = images.converted(["parquet", content_of(source.paths, options)], options)
    else:
        options.log.set_aside(source.paths)
        whole = images.without_pixels(options)
    if whole.file_facts is not None and (animated := whole.file_facts["has_frames"].sum()):
        options.log.warn(f"In {place}, only the first of several frames is read of {animated:,} images.")
    return list(_divided(replace(whole, is_centre_crop=not options.convert_parquet), files, options))


def _divided(whole: Shard, files: list[_ParquetFile], options: Options) -> Iterator[Shard]:
    """The part of `whole` that each file gave, with the file's labels."""
    assert isinstance(whole.images, np.ndarray)
    start, own = 0, slice(0)
    for file in files:
        unreadable = {row - start: why for row, why in whole.unreadable.items() if 0 <= row - start < file.count}
        for row, reason in unreadable.items():
            options.log.unreadable(f"row {row} of {file.path}", reason)
        start, own = start + file.count, slice(own.stop, own.stop + file.count - len(unreadable))
        facts = None if whole.file_facts is None else whole.file_facts[own]
        part = replace(whole, source=file.path, images=whole.images[own], file_facts=facts, unreadable=unreadable)
        yield replace(part, labels=file.labels, class_names=file.class_names)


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
        # `to_numpy` would import pandas, which takes longer than listing millions of labels.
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
        cells = (cell for batch in batches for cell in batch.column(0).to_pylist())
        for row, cell in enumerate(cells):
            content = cell.get("bytes") if isinstance(cell, dict) else cell
            if not isinstance(content, bytes):
                raise RstError(f"Row {row} of {shard.path} holds no encoded image: save it with the images embedded.")
            yield Encoded(f"Row {row} of {shard.path}", content)
