"""Large pools. Linux only.

`pools` times a second start with 5 million images, beside one with 500,000. Its sparse files measure no disk.
It leaves out the search for copies of test images, which the section `selection` times.
`cold_pool` draws images at random from a file of real bytes that is not in memory. Set TMPDIR to choose the disk.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from argparse import Namespace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

from benchmarks.contenders import WITHOUT_BARS
from benchmarks.trainers import random_images
from rst.data import load_pool, stores

SIZES = (500_000, 5_000_000)
# 9.2 GB, which is just above the size from which a pool is read by several threads.
_COLD_SIZE, _SHAPE = 3_000_000, (32, 32, 3)
_DRAWS, _IMAGES_A_DRAW = 10, 1_000


def measure(options: Namespace) -> list[dict[str, Any]]:
    if sys.platform != "linux":
        return [{"work": "second start", "note": "not measured: needs Linux"}]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        images, labels = random_images(600)
        np.savez(
            folder / "data.npz", x_train=images[:500], y_train=labels[:500], x_test=images[500:], y_test=labels[500:]
        )
        for size in SIZES:
            _write_sparse_pool(folder / f"{size}.npz", size)
        first = {size: _start(folder, size, 0) for size in SIZES}
        rounds = [{size: _start(folder, size, 1 + seed) for size in SIZES} for seed in range(options.rounds)]
    medians = {size: [statistics.median(each[size][part] for each in rounds) for part in (0, 1)] for size in SIZES}
    return [
        {
            "work": f"a smoke run, pool of {size:,}",
            "first start s": first[size][0],
            "second start s": seconds,
            "anonymous MB": memory,
            "time ratio": seconds / medians[SIZES[0]][0],
            "memory ratio": memory / medians[SIZES[0]][1],
        }
        for size, (seconds, memory) in medians.items()
    ]


def measure_cold_pool(options: Namespace) -> list[dict[str, Any]]:
    """Wall-clock speed, since the time goes in waiting for the disk. One thread is how version 0.2 read."""
    if sys.platform != "linux":
        return [{"work": "cold pool", "note": "not measured: needs Linux"}]
    speeds: dict[int, list[float]] = {1: [], stores.DISK_THREADS: []}
    with tempfile.TemporaryDirectory() as name:
        _write_random_pool(file := Path(name, "pool.npy"))
        random = np.random.default_rng(0)
        for _ in range(options.rounds):
            for threads, measured in speeds.items():
                with patch.object(stores, "DISK_THREADS", threads):
                    measured.append(_cold_speed(file, random))
    work = f"random draws from {_COLD_SIZE:,} images on a cold disk"
    return [
        {"work": work, "threads": threads, "images/s": statistics.median(each), "min": min(each), "max": max(each)}
        for threads, each in speeds.items()
    ]


def _write_random_pool(path: Path) -> None:
    block = np.random.default_rng(0).integers(256, size=(20_000, *_SHAPE), dtype=np.uint8)
    with path.open("wb") as file:
        header = {"descr": "|u1", "fortran_order": False, "shape": (_COLD_SIZE, *_SHAPE)}
        np.lib.format.write_array_header_1_0(file, header)
        for _ in range(_COLD_SIZE // len(block)):
            # No two blocks are alike, so that a disk cannot store them as one.
            block += 1
            file.write(block.data)
            file.flush()
            _forget(file.fileno())


def _forget(descriptor: int) -> None:
    """Drop a file from the page cache."""
    os.fsync(descriptor)
    os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)


def _cold_speed(path: Path, random: np.random.Generator) -> float:
    pool = load_pool("files", path, image_shape=_SHAPE, cache_dir=path.with_name("cache"))
    with path.open("rb") as file:
        _forget(file.fileno())
    started = time.perf_counter()
    for rows in random.integers(len(pool), size=(_DRAWS, _IMAGES_A_DRAW)):
        pool.take(rows)
    return _DRAWS * _IMAGES_A_DRAW / (time.perf_counter() - started)


def anonymous_megabytes(process: int | str = "self") -> float:
    """A process's own memory, without the files that it has mapped. It is 0 once the process has ended."""
    status = Path(f"/proc/{process}/status").read_text().splitlines()
    return sum(int(line.split()[1]) for line in status if line.startswith("RssAnon")) / 1000


class _Holes:
    """A file that skips over long runs of zeros instead of writing them."""

    def __init__(self, file: Any) -> None:
        self._file = file

    def write(self, content: bytes) -> int:
        if len(content) > 1 << 20 and not np.frombuffer(content, np.uint8).any():
            self._file.seek(len(content), 1)
            return len(content)
        return self._file.write(content)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)


def _write_sparse_pool(path: Path, size: int) -> None:
    black = np.broadcast_to(np.uint8(0), (size, 32, 32, 3))
    arrays: dict[str, np.ndarray] = {"image": black, "label": np.arange(size) * 10 // size}
    with path.open("wb") as file, zipfile.ZipFile(_Holes(file), "w") as archive:  # type: ignore[call-overload]
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array)


def _start(folder: Path, size: int, seed: int) -> tuple[float, float]:
    """Seconds and peak anonymous megabytes of a whole run."""
    overrides = f"""experiment=rst_trades budget=smoke data=custom data.path=data.npz pool=files pool.path={size}.npz
        pool.labels=shipped pool.drop_test_duplicates=false logger=csv
        cache_dir=cache seed={seed} trainer.accelerator=cpu"""
    started, peak = time.perf_counter(), 0.0
    command = [sys.executable, "-m", "rst.train", *overrides.split()]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, env=WITHOUT_BARS) as process:
        while process.poll() is None:
            peak = max(peak, anonymous_megabytes(process.pid))
            time.sleep(0.02)
    if process.returncode:
        raise RuntimeError(f"The run with a pool of {size} failed.")
    return time.perf_counter() - started, peak
