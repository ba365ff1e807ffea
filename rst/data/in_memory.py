"""Images that a program hands over as arrays, tensors, pictures or a data set, where a command would name files."""

import io
import json
import os
import tempfile
from collections.abc import Iterator, Mapping
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from rst._runtime.storage import content_digest
from rst.data.bad_files import file_errors
from rst.data.encoded import upright
from rst.data.preprocessing import Preprocessing
from rst.data.readers.parquet import IMAGE_COLUMNS, LABEL_COLUMNS
from rst.errors import RstError

_ROWS_AT_A_TIME = 64
_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")


def stored_as_file(data: Any, name: str, cache: Path) -> Path:
    """`data` if it is a path, and else a Parquet file in the cache that is named after its content.

    A run is then read, identified, resumed and evaluated just as one from files is. `name` is for error messages.
    """
    if isinstance(data, str | os.PathLike):
        return Path(data).expanduser().absolute()
    import pyarrow as pa
    import pyarrow.parquet as pq

    items, folder = _items(data, name), cache.absolute() / "data" / "from-python"
    features = json.dumps({"info": {"features": {"label": {"names": _class_names(data)}}}})
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".") as scratch:
        try:
            blocks = iter(lambda: [_row(*item, name) for item in islice(items, _ROWS_AT_A_TIME)], [])
            if (first := next(blocks, None)) is None:
                raise RstError(f"{name} holds no images.")
            schema = pa.Table.from_pylist(first).schema.with_metadata({"huggingface": features})
            with pq.ParquetWriter(written := Path(scratch, "images.parquet"), schema) as writer:
                for block in chain([first], blocks):
                    writer.write_table(pa.Table.from_pylist(block, schema))
        except pa.ArrowException as error:
            raise RstError(f"The labels of {name} must be all whole numbers or all text: {error}.") from error
        file = folder / f"{content_digest(written)}.parquet"
        # Writing it again would make the jobs that are reading it believe that their data has changed.
        return file if file.exists() else written.replace(file)


def as_picture(image: Any, name: str) -> Image.Image:
    """From a picture, or from an array or tensor (H, W), (H, W, C) or (C, H, W) of bytes or of floats in [0, 1]."""
    if isinstance(image, Image.Image):
        return image
    pixels = np.asarray(image.detach().cpu() if isinstance(image, torch.Tensor) else image)
    if pixels.ndim == 3 and pixels.shape[0] in (1, 3) and (isinstance(image, torch.Tensor) or pixels.shape[2] > 4):
        pixels = np.moveaxis(pixels, 0, -1)
    if pixels.ndim != 2 and not (pixels.ndim == 3 and pixels.shape[2] in (1, 3)):
        raise RstError(f"{name} has an image of shape {pixels.shape}. Give grey or colour images.")
    if pixels.dtype.kind == "f" and -1e-3 <= pixels.min() <= pixels.max() <= 1 + 1e-3:
        pixels = np.rint(pixels.astype(np.float32) * 255).astype(np.uint8)
    if pixels.dtype != np.uint8:
        raise RstError(f"{name} has {pixels.dtype} pixels. Give uint8, or floats in [0, 1] without normalisation.")
    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)


def pixel_batches(images: Any, preprocessing: Preprocessing, batch_size: int) -> Iterator[np.ndarray]:
    """uint8 batches (n, H, W, C) of one image or of many, prepared as the files of `stored_as_file` would be."""
    shape = tuple(getattr(images, "shape", ()))
    # Three axes are N grey images, unless the first or the last can be the channels.
    has_channels = len(shape) == 3 and (shape[2] in (1, 3) or shape[0] == preprocessing.image_shape[2] == 3)
    is_one = isinstance(images, Image.Image) or len(shape) == 2 or has_channels
    pixels = (
        preprocessing.read(image)
        if isinstance(image, str | os.PathLike)
        else preprocessing.for_testing(as_picture(image, "images"), "images")
        for image, _ in _items([images] if is_one else images, "images")
    )
    while batch := list(islice(pixels, batch_size)):
        yield np.stack(batch)


def _items(data: Any, name: str) -> Iterator[tuple[Any, Any]]:
    """Each image with its label, which is None if it has none."""
    if isinstance(data, tuple) and len(data) == 2 and _are_labels(data[1]):
        if len(data[0]) != len(data[1]):
            raise RstError(f"{name} has {len(data[0]):,} images, but {len(data[1]):,} labels.")
        yield from zip(*data, strict=True)
        return
    if isinstance(data, Mapping) or not (hasattr(data, "__iter__") or hasattr(data, "__getitem__")):
        raise RstError(f"{name} is a {type(data).__name__}. Give a path, a pair (images, labels) or one data set.")
    # A torch data set need not raise IndexError at its end.
    for item in data if hasattr(data, "__iter__") else (data[row] for row in range(len(data))):
        if isinstance(item, Mapping):
            if not any(column in item for column in IMAGE_COLUMNS):
                raise RstError(f"{name} has no column called image or img. It has {', '.join(item)}.")
            yield _first_of(item, IMAGE_COLUMNS), _first_of(item, LABEL_COLUMNS)
        else:
            yield (item[0], item[1] if item[1:] else None) if isinstance(item, tuple | list) else (item, None)


def _are_labels(values: Any) -> bool:
    """As against the second of two images, or of two pairs (image, label)."""
    return not isinstance(values, str | Image.Image | os.PathLike) and all(np.ndim(each) == 0 for each in values)


def _row(image: Any, label: Any, name: str) -> dict[str, Any]:
    if isinstance(image, str | os.PathLike):
        with file_errors():
            content = Path(image).expanduser().read_bytes()
    else:
        picture = upright(as_picture(image, name))
        # PNG cannot hold every mode, such as CMYK.
        picture.save(encoded := io.BytesIO(), "PNG" if picture.mode in _PNG_MODES else "TIFF", compress_level=1)
        content = encoded.getvalue()
    return {"image": content} | ({} if label is None else {"label": np.asarray(label).tolist()})


def _first_of(row: Mapping[str, Any], columns: tuple[str, ...]) -> Any:
    return next((row[column] for column in columns if column in row), None)


def _class_names(data: Any) -> list[str] | None:
    """Hugging Face's data sets have them in their `features`, and torchvision's in `classes`."""
    label = _first_of(getattr(data, "features", None) or {}, LABEL_COLUMNS)
    names = getattr(label, "names", None) or getattr(data, "classes", None)
    return None if names is None else [str(each) for each in names]
