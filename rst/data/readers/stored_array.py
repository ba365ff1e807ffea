"""One array in an .npy or .npz file, described by its header and read only on demand."""

import struct
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import IO

import numpy as np

from rst.data.bad_files import reading
from rst.data.stores import block_rows, blocks_of
from rst.errors import RstError

_KIND = "a NumPy file"
_LOCAL_HEADER = struct.Struct("<26xHH")


@dataclass(frozen=True)
class StoredArray:
    path: Path
    key: str
    """Empty in an .npy file."""
    shape: tuple[int, ...]
    dtype: np.dtype
    is_fortran: bool
    offset: int | None
    """Where the values start in the file. None if they are compressed."""

    def load(self) -> np.ndarray:
        """Mapped, unless it is compressed. (np.load reads all of an .npz member even when asked to map it.)"""
        if self.dtype.hasobject:
            raise RstError(f"{self.path} holds pickled objects, which are not loaded: save arrays of numbers or text.")
        with reading(self.path, _KIND):
            if not prod(self.shape):
                return np.empty(self.shape, self.dtype)
            if self.offset is None:
                with self._member() as member:
                    return np.lib.format.read_array(member, allow_pickle=False)
            order = "F" if self.is_fortran else "C"
            return np.asarray(np.memmap(self.path, self.dtype, "r", self.offset, self.shape, order))  # type: ignore[call-overload]

    def blocks(self) -> Iterator[np.ndarray]:
        if self.offset is not None or self.is_fortran or self.dtype.hasobject:
            yield from blocks_of(self.load())
            return
        count, *row_shape = self.shape
        step = block_rows(row_shape)
        with reading(self.path, _KIND), self._member() as member:
            _read_header(member)
            for start in range(0, count, step):
                shape = (min(step, count - start), *row_shape)
                yield np.frombuffer(member.read(prod(shape) * self.dtype.itemsize), self.dtype).reshape(shape)

    @contextmanager
    def _member(self) -> Iterator[IO[bytes]]:
        with zipfile.ZipFile(self.path) as archive, archive.open(f"{self.key}.npy") as member:
            yield member


def arrays_in(path: Path) -> list[StoredArray]:
    with reading(path, _KIND), path.open("rb") as file:
        if file.read(2) != b"PK":
            file.seek(0)
            return [_describe(path, "", file, path.stat().st_size, 0)]
        arrays = []
        with zipfile.ZipFile(path) as archive:
            for info in archive.infolist():
                if info.filename.endswith(".npy"):
                    start = _member_start(file, info) if info.compress_type == zipfile.ZIP_STORED else None
                    with archive.open(info) as member:
                        arrays.append(
                            _describe(path, info.filename.removesuffix(".npy"), member, info.file_size, start)
                        )
        return arrays


def _member_start(file: IO[bytes], info: zipfile.ZipInfo) -> int:
    # The extra field of the local header differs in length from that of the central directory, which ZipInfo has.
    file.seek(info.header_offset)
    return info.header_offset + _LOCAL_HEADER.size + sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size)))


def _describe(path: Path, key: str, stream: IO[bytes], size: int, start: int | None) -> StoredArray:
    shape, is_fortran, dtype = _read_header(stream)
    needed = stream.tell() + prod(shape) * dtype.itemsize
    if size < needed and not dtype.hasobject:
        raise RstError(f"{path} is cut off ({size:,} of {needed:,} bytes): download or copy it again.")
    return StoredArray(path, key, shape, dtype, is_fortran, None if start is None else start + stream.tell())


def _read_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    if np.lib.format.read_magic(stream) == (1, 0):
        return np.lib.format.read_array_header_1_0(stream)
    return np.lib.format.read_array_header_2_0(stream)
