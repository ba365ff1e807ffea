"""Pseudo-labelling: streamed in parts, shared among the ranks, and resumed part by part."""

import json
import shutil
import zipfile
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import nn

from rst._fast.forward import eval_forward
from rst._runtime.hardware import pick_device
from rst._runtime.storage import atomic_path, check_format, is_read_only, remove_partial_files, write_json
from rst._runtime.world import World
from rst.attacks import frozen
from rst.data import ImageSet, Pool
from rst.data.batches import plain_batches
from rst.errors import RstError

# Fixed, so that the result does not depend on the number of ranks.
_PART_SIZE = 8192
_DONE = "labels.json"


@dataclass(frozen=True)
class PseudoLabels:
    """A teacher's classes (N,) for `images`, its probability (N,) of each, and optionally all (N, K)."""

    images: ImageSet
    labels: np.ndarray
    confidence: np.ndarray
    probabilities: np.ndarray | None = None

    def pool(self, *, min_confidence: float = 0, per_class: int | None = None) -> Pool:
        """The images that the teacher is sure enough of, and of those the `per_class` surest of each class."""
        kept = None
        if min_confidence > 0 or per_class is not None:
            kept = np.flatnonzero(self.confidence >= min_confidence)
            if not len(kept):
                raise RstError(
                    f"pool.min_confidence={min_confidence:g} leaves the pool empty: "
                    f"the teacher's highest confidence is {self.confidence.max():.3f}."
                )
        if kept is not None and per_class is not None:
            kept = kept[np.lexsort((-self.confidence[kept], self.labels[kept]))]
            classes = self.labels[kept]
            place_in_class = np.arange(len(kept)) - np.searchsorted(classes, classes)
            kept = np.sort(kept[place_in_class < per_class])
        return Pool(self.images, self.labels, self.probabilities, kept)


def pseudo_label(
    teacher: nn.Module,
    images: ImageSet,
    *,
    probabilities: bool = False,
    folder: Path | None = None,
    world: World | None = None,
) -> PseudoLabels:
    """Label `images` in float32. With a `folder` of its own, the result is kept there and mapped from disk."""
    world, images = world or World(pick_device()), images.without_labels()
    names = ["labels", "confidence", "probabilities"][: 2 + probabilities]
    if folder is not None:
        with world.locked(folder / ".lock", "these pseudo-labels"):
            stored = world.on_main(lambda: _is_sound(folder, names, len(images)))
            if not stored and not world.on_main(lambda: is_read_only(folder)):
                _write_parts(teacher, images, names, folder / "parts", world)
                world.on_main(lambda: _join_parts(folder, names, len(images)))
                stored = True
        if stored:
            return PseudoLabels(images, **{name: np.load(folder / f"{name}.npy", mmap_mode="r") for name in names})
    return PseudoLabels(images, **_predict(teacher, images, np.arange(len(images)), names, world))


def _is_sound(folder: Path, names: list[str], count: int) -> bool:
    """A block of zeros would read as sure labels of class 0, so the content is checked as well as the length."""
    try:
        record = json.loads((folder / _DONE).read_bytes())
        arrays = {name: np.load(folder / f"{name}.npy", mmap_mode="r") for name in names}
    except (OSError, ValueError, EOFError):
        return False
    check_format(folder / _DONE, record.get("format"), 1)
    sums = record.get("checksums", {})
    return all(
        len(array) == count and (name not in sums or sums[name] == zlib.crc32(array)) for name, array in arrays.items()
    )


@torch.no_grad()
def _predict(
    teacher: nn.Module, images: ImageSet, rows: np.ndarray, names: list[str], world: World
) -> dict[str, np.ndarray]:
    with frozen(teacher.to(world.device)):
        network, dtype = eval_forward(teacher), next(teacher.parameters()).dtype
        batches = plain_batches(images, rows, 64 if world.device.type == "cpu" else 512, world.device)
        shares = torch.cat([network(batch.images.to(dtype)).float().softmax(1) for batch in batches]).cpu()
    if not shares.isfinite().all():
        raise RstError("The teacher's outputs are not finite, so it cannot label the pool.")
    confidence, labels = shares.max(1)
    arrays = {"labels": labels, "confidence": confidence, "probabilities": shares}
    return {name: arrays[name].numpy() for name in names}


def _write_parts(teacher: nn.Module, images: ImageSet, names: list[str], parts: Path, world: World) -> None:
    def missing() -> list[int]:
        remove_partial_files(parts)
        return [first for first in range(0, len(images), _PART_SIZE) if not _is_whole(parts / f"{first}.npz")]

    firsts = world.on_main(missing)
    done = max(0, len(images) - len(firsts) * _PART_SIZE)
    with world.progress("pseudo-labels", len(images), initial=done) as bar:
        for first in firsts[world.rank :: world.size]:
            rows = np.arange(first, min(first + _PART_SIZE, len(images)))
            pieces = []
            for piece in np.split(rows, range(1024, len(rows), 1024)):
                pieces.append(_predict(teacher, images, piece, names, world))
                bar.update(min(len(piece) * world.size, len(images) - bar.n))
            arrays: dict = {name: np.concatenate([piece[name] for piece in pieces]) for name in names}
            with atomic_path(parts / f"{first}.npz") as temporary, temporary.open("wb") as file:
                np.savez(file, **arrays)
    world.gather(None)


def _is_whole(part: Path) -> bool:
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(part) as archive:
        return archive.testzip() is None
    return False


def _join_parts(folder: Path, names: list[str], count: int) -> None:
    remove_partial_files(folder)
    checksums = dict.fromkeys(names, 0)
    for name in names:
        # Written as a stream: a full disk under a memory map is a crash, not an error.
        with atomic_path(folder / f"{name}.npy") as temporary, temporary.open("wb") as file:
            for first in range(0, count, _PART_SIZE):
                with np.load(folder / "parts" / f"{first}.npz") as part:
                    values = part[name]
                if first == 0:
                    header = np.lib.format.header_data_from_array_1_0(values) | {"shape": (count, *values.shape[1:])}
                    np.lib.format.write_array_header_1_0(file, header)
                file.write(values.tobytes())
                checksums[name] = zlib.crc32(values.tobytes(), checksums[name])
    write_json(folder / _DONE, {"format": 1, "images": count, "checksums": checksums})
    shutil.rmtree(folder / "parts")
