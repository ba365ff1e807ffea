"""Pickled arrays, such as the Tiny Images pool. A pickle can run code, so only the names that arrays need resolve."""

import pickle
from pathlib import Path
from typing import IO, Any

import numpy as np

from rst.data.bad_files import reading
from rst.data.readers.conversion import Loaded
from rst.errors import RstError

IMAGE_KEYS = ("data", "image", "images", "x")
LABEL_KEYS = ("extrapolated_targets", "label", "labels", "fine_labels", "targets", "y")
_CIFAR_PLANES = (3, 32, 32)

_NUMPY_CORE = {
    ("multiarray", "_reconstruct"): lambda *_: np.empty(0),
    ("multiarray", "scalar"): np.float64(0).__reduce__()[0],
    ("numeric", "_frombuffer"): np.empty(1).__reduce_ex__(5)[0],
}
_ALLOWED = {
    # Real pickles only pass ndarray to _reconstruct. Called directly, it can make objects out of raw bytes.
    ("numpy", "ndarray"): None,
    ("numpy", "dtype"): np.dtype,
    # Protocol 2 has no bytes type, and spells bytes with these two.
    ("_codecs", "encode"): lambda text, _: text.encode("latin1"),
    ("__builtin__", "bytes"): lambda: b"",
    **{
        (f"numpy.{core}.{module}", name): value
        for core in ("core", "_core")
        for (module, name), value in _NUMPY_CORE.items()
    },
}


class _ArrayUnpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], source: Path) -> None:
        # The CIFAR batches were written by Python 2.
        super().__init__(file, encoding="latin1")
        self._source = source

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _ALLOWED:
            raise RstError(
                f"{self._source} was refused: the pickle names {f'{module}.{name}'[:80]!r}, and only arrays are "
                "loaded. If you trust it, load it yourself and save its arrays with np.savez."
            )
        return _ALLOWED[module, name]


def unpickle(file: IO[bytes], source: Path) -> dict[str, Any]:
    """The content as a dict with text keys. A bare array counts as the images, a pair as images and labels."""
    content = _ArrayUnpickler(file, source).load()
    if isinstance(content, tuple | list) and len(content) == 2:
        return {"images": content[0], "labels": content[1]}
    if not isinstance(content, dict):
        return {"images": content}
    return {text_of(key).lower(): value for key, value in content.items()}


def text_of(value: object) -> str:
    return value.decode("latin1") if isinstance(value, bytes) else str(value)


def images_and_labels(content: dict[str, Any], source: Path) -> tuple[np.ndarray, np.ndarray | None]:
    images = next((content[key] for key in IMAGE_KEYS if key in content), None)
    if not isinstance(images, np.ndarray) or images.ndim < 2:
        raise RstError(f"{source} holds no array of images under the key 'data' (its keys: {list(content)[:8]}).")
    if images.shape[1:] == (np.prod(_CIFAR_PLANES),):
        images = images.reshape(-1, *_CIFAR_PLANES)
    labels = next((np.asarray(content[key]) for key in LABEL_KEYS if content.get(key) is not None), None)
    if labels is not None and labels.dtype.hasobject:
        raise RstError(f"{source} holds labels that are Python objects: save them as an array of integers.")
    return images, labels


def unpickled(path: Path) -> dict[str, Any]:
    with reading(path, "a pickle of arrays"), path.open("rb") as file:
        if file.peek(2).startswith(b"PK"):
            raise RstError(f"{path} is a zip archive, as torch.save writes, and no pickle: save it with np.savez.")
        return unpickle(file, path)


def load(path: Path) -> Loaded:
    with reading(path, "a pickle of arrays"):
        return Loaded(*images_and_labels(unpickled(path), path))
