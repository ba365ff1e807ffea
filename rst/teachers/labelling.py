"""Pseudo-labelling: streamed in shards, which the ranks divide among them and a resume skips."""

import json
import shutil
import zipfile
import zlib
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from rst._fast.forward import eval_forward
from rst._runtime.hardware import pick_device
from rst._runtime.storage import atomic_path, check_format, is_read_only, remove_partial_files, write_json
from rst._runtime.world import World
from rst.attacks import frozen
from rst.data import ImageSet, Pool
from rst.data.batches import plain_batches
from rst.errors import RstError
from rst.models.logits import to_logits
from rst.models.whitening_net import single_view

# Fixed, so that the result does not depend on the number of ranks.
_PART_SIZE = 8192
_DONE = "labels.json"


@dataclass(frozen=True)
class PseudoLabels:
    """A teacher's predictions for N images in K classes. The arrays may be mapped from disk, and are then read-only.

    Attributes:
        images: The images, without labels.
        labels: The predicted classes, (N,).
        confidence: The teacher's probability of each predicted class, (N,).
        probabilities: All of its probabilities, (N, K), if they were asked for.
    """

    images: ImageSet
    labels: np.ndarray
    confidence: np.ndarray
    probabilities: np.ndarray | None = None

    def pool(self, *, min_confidence: float = 0, per_class: int | None = None) -> Pool:
        """The pool to train a student on.

        Args:
            min_confidence: Keep only the images on which the teacher is at least this confident.
            per_class: Of those, keep only this many of each class, the most confident first.
        """
        kept = None
        if min_confidence > 0 or per_class is not None:
            kept = self.confident(np.arange(len(self.labels)), min_confidence)
            kept = kept if per_class is None else self.most_confident(kept, per_class)
        return Pool(self.images, self.labels, self.probabilities, kept)

    def confident(self, rows: np.ndarray, min_confidence: float) -> np.ndarray:
        """Those of `rows` (n,) whose confidence is at least `min_confidence`. It is an error if there is none."""
        confidence = self.confidence[rows]
        if confidence.max() < min_confidence:
            raise RstError(
                f"pool.min_confidence={min_confidence:g} leaves the pool empty: "
                f"the teacher's highest confidence is {confidence.max():.3f}."
            )
        return rows[confidence >= min_confidence]

    def most_confident(self, rows: np.ndarray, per_class: int | np.ndarray) -> np.ndarray:
        """Of `rows` (n,), each class's most confident ones, sorted. `per_class` is one count, or one a class (K,)."""
        rows = rows[np.lexsort((-self.confidence[rows], self.labels[rows]))]
        classes = self.labels[rows]
        place_in_class = np.arange(len(rows)) - np.searchsorted(classes, classes)
        return np.sort(rows[place_in_class < (per_class[classes] if isinstance(per_class, np.ndarray) else per_class)])


def pseudo_label(
    teacher: nn.Module,
    images: ImageSet,
    *,
    probabilities: bool = False,
    mirror: bool = False,
    folder: Path | None = None,
    world: World | None = None,
) -> PseudoLabels:
    """Have a teacher label images, in eval mode and without mixed precision.

    Args:
        teacher: Maps images (N, C, H, W) in [0, 1] to logits or probabilities (N, K).
        images: Any labels that they have are ignored.
        probabilities: Keep all K probabilities, for soft labels.
        mirror: Average the logits of each image and of its mirror image, which gives slightly better labels.
        folder: A folder for these labels alone. They are written there in resumable shards, and mapped from disk.
        world: The device, and the ranks that share the work. By default it is one process on the best device.

    Example:
        >>> images = ImageSet(np.zeros((5, 8, 8, 1), np.uint8))
        >>> pseudo_label(nn.Sequential(nn.Flatten(), nn.Linear(64, 3)), images).labels.shape
        (5,)
    """
    world, images = world or World(pick_device()), images.without_labels()
    if folder is not None:
        with world.locked(folder / ".lock", "these pseudo-labels"):
            stored = world.on_main(lambda: has_labels(folder, len(images), probabilities))
            if not stored and not world.on_main(lambda: is_read_only(folder)):
                write_labels(teacher, images, probabilities, folder, world, mirror=mirror)
                stored = True
        if stored:
            return read_labels(folder, images, probabilities)
    return PseudoLabels(
        images, **_predict(teacher, images, np.arange(len(images)), _names(probabilities), mirror, world)
    )


def has_labels(folder: Path, count: int, probabilities: bool) -> bool:
    """A block of zeros would read as confident labels of class 0, so the content is checked as well as the length."""
    try:
        record = json.loads((folder / _DONE).read_bytes())
        arrays = {name: np.load(folder / f"{name}.npy", mmap_mode="r") for name in _names(probabilities)}
    except (OSError, ValueError, EOFError):
        return False
    check_format(folder / _DONE, record.get("format"), 1)
    sums = record.get("checksums", {})
    return all(
        len(array) == count and (name not in sums or sums[name] == zlib.crc32(array)) for name, array in arrays.items()
    )


def write_labels(
    teacher: nn.Module, images: ImageSet, probabilities: bool, folder: Path, world: World, *, mirror: bool = False
) -> None:
    """All ranks call this together, while rank 0 holds the folder's lock."""
    _write_shards(teacher, images, _names(probabilities), mirror, folder / "parts", world)
    world.on_main(lambda: _join_shards(folder, _names(probabilities), len(images)))


def read_labels(folder: Path, images: ImageSet, probabilities: bool) -> PseudoLabels:
    arrays = {name: np.load(folder / f"{name}.npy", mmap_mode="r") for name in _names(probabilities)}
    return PseudoLabels(images.without_labels(), **arrays)


def _names(probabilities: bool) -> list[str]:
    return ["labels", "confidence", "probabilities"][: 2 + probabilities]


@torch.no_grad()
def _predict(
    teacher: nn.Module, images: ImageSet, rows: np.ndarray, names: list[str], mirror: bool, world: World
) -> dict[str, np.ndarray]:
    # A teacher that averages both views by itself would otherwise see each of them twice.
    with frozen(teacher.to(world.device)), single_view(teacher) if mirror else nullcontext():
        network, dtype = eval_forward(teacher), next(teacher.parameters(), torch.zeros(0)).dtype
        batches = plain_batches(images, rows, 64 if world.device.type == "cpu" else 512, world.device)

        def logits(pixels: Tensor) -> Tensor:
            plain = to_logits(network(pixels))
            return (plain + to_logits(network(pixels.flip(3)))) / 2 if mirror else plain

        softmax = torch.cat([logits(batch.images.to(dtype)).float().softmax(1) for batch in batches]).cpu()
    if not softmax.isfinite().all():
        raise RstError("The teacher's outputs are not finite, so it cannot label the pool.")
    confidence, labels = softmax.max(1)
    arrays = {"labels": labels, "confidence": confidence, "probabilities": softmax}
    return {name: arrays[name].numpy() for name in names}


def _write_shards(
    teacher: nn.Module, images: ImageSet, names: list[str], mirror: bool, parts: Path, world: World
) -> None:
    def missing() -> list[int]:
        remove_partial_files(parts)
        return [first for first in range(0, len(images), _PART_SIZE) if not _is_complete(parts / f"{first}.npz")]

    firsts = world.on_main(missing)
    done = max(0, len(images) - len(firsts) * _PART_SIZE)
    with world.progress("pseudo-labels", len(images), initial=done) as bar:
        for first in firsts[world.rank :: world.size]:
            rows = np.arange(first, min(first + _PART_SIZE, len(images)))
            pieces = []
            for piece in np.split(rows, range(1024, len(rows), 1024)):
                pieces.append(_predict(teacher, images, piece, names, mirror, world))
                bar.update(min(len(piece) * world.size, len(images) - bar.n))
            arrays: dict = {name: np.concatenate([piece[name] for piece in pieces]) for name in names}
            with atomic_path(parts / f"{first}.npz") as temporary, temporary.open("wb") as file:
                np.savez(file, **arrays)
    world.gather(None)


def _is_complete(part: Path) -> bool:
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(part) as archive:
        return archive.testzip() is None
    return False


def _join_shards(folder: Path, names: list[str], count: int) -> None:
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
