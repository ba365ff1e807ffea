"""`evaluation=corruptions`: accuracy on CIFAR-10-C and CIFAR-100-C (Hendrycks and Dietterich 2019).

The folder has `labels.npy` and one `NAME.npy` a corruption. Each file is five blocks of equal length, one a severity,
and every block shows the same test images in the same order.
"""

import os
from pathlib import Path

import numpy as np
from tabulate import tabulate
from torch import nn

from rst._runtime.storage import cache_folder, file_stamp, memo_path
from rst._runtime.world import World
from rst.attacks import Linf, Threat
from rst.data.image_set import ImageSet
from rst.data.read_log import ReadLog
from rst.data.shards import Shard
from rst.data.stores import Pixels
from rst.errors import RstError
from rst.evaluation.evaluator import Evaluator, Trial
from rst.evaluation.result import CLEAN, Evaluation, wilson_interval
from rst.evaluation.running import evaluate
from rst.evaluation.suite import Suite

CORRUPTIONS = """gaussian_noise shot_noise impulse_noise defocus_blur glass_blur motion_blur zoom_blur snow frost fog
    brightness contrast elastic_transform pixelate jpeg_compression""".split()  # noqa: SIM905
SEVERITIES = 5


def evaluate_corruptions(
    model: nn.Module,
    path: str | os.PathLike[str],
    examples: int | None = None,
    *,
    world: World | None = None,
    folder: str | os.PathLike[str] | None = None,
) -> Evaluation:
    """Measure accuracy on common corruptions ([Hendrycks and Dietterich 2019](https://arxiv.org/abs/1903.12261)).

    Args:
        model: Maps images (N, C, H, W) in [0, 1] to logits (N, classes).
        path: The unpacked folder of CIFAR-10-C or CIFAR-100-C.
        examples: The size of a seeded draw, which is the same for every corruption and severity. By default all.
        world: The device, and the processes that share the work. By default one process uses the best device.
        folder: Where to write each image's outcome and the figures. With it, an interrupted evaluation resumes.

    Returns:
        An `Evaluation` whose `robust_accuracy` is the mean over corruptions and severities. `details["corruptions"]`
        has the table.
    """
    log = ReadLog()
    images = _read(Path(path).expanduser(), cache_folder(None), log)
    evaluation = evaluate(model, images, Linf(0), Suite("corruptions", examples), world=world, folder=folder)
    log.check_unchanged()
    return evaluation


class Corruptions(Evaluator):
    brings_images = True

    def takes(self, threat: Threat) -> bool:
        return True

    def read_images(self, path: Path | None, cache: Path, account: ReadLog) -> ImageSet:
        return _read(path, cache, account)

    def run(self, trial: Trial) -> Evaluation:
        subject = trial.subject
        if not isinstance(subject.test, _CorruptedImages):
            raise RstError("Corruptions come with their own images: call rst.evaluation.evaluate_corruptions.")
        names = subject.test.corruptions
        blocks = len(names) * SEVERITIES
        length = len(subject.test) // blocks
        # The draw that the other suites make from the clean test set.
        drawn = np.sort(trial.draw(length))
        rows = (length * np.arange(blocks)[:, None] + drawn).ravel()
        measured = trial.measure(subject.predict_with_confidence, rows, "Corruptions", settings={"confidence": True})
        predictions = measured[:, 0].astype(np.int64)
        right = (predictions == subject.labels[rows]).reshape(len(names), SEVERITIES, len(drawn))
        table = dict(zip(names, right.mean(2).tolist(), strict=True))
        missing = [name for name in CORRUPTIONS if name not in names]
        title = f"mean of {len(names)} of the 15 corruptions" if missing else "common corruptions"
        incomplete = f"The folder lacks {', '.join(missing)}. The mean of the others is not the benchmark's score."
        return trial.result(
            attack={"name": title, "corruptions": names},
            rows=rows,
            threat={"name": "corruptions"},
            examples_all=length,
            warnings=[incomplete] if missing else [],
            predictions=predictions,
            confidences=measured[:, 1],
            attacked_predictions=predictions,
            broken_by=np.where(right.ravel(), "", CLEAN),
            stages=[],
            passes=len(rows),
            columns={
                "image": rows % length,
                "corruption": np.array(names)[rows // length // SEVERITIES],
                "severity": rows // length % SEVERITIES + 1,
            },
            details={
                "measure": "corruptions",
                "corruptions": {"missing": missing, "accuracy": table},
                "examples": len(drawn),
                "robust_interval": _interval(right.mean((0, 1))),
            },
            notes=_as_lines(table),
            has_clean_images=False,
        )


class _CorruptedImages(ImageSet):
    """The files' images, one corruption after the other."""

    corruptions: list[str]


def _read(path: Path | None, cache: Path, log: ReadLog) -> _CorruptedImages:
    if path is None or not (path / "labels.npy").is_file():
        inside = sorted(path.glob("*/labels.npy")) if path else []
        hint = f" Did you mean {' or '.join(str(file.parent) for file in inside)}?" if inside else ""
        raise RstError(
            f"evaluation=corruptions needs data.path to name a folder such as CIFAR-10-C, with labels.npy and "
            f"gaussian_noise.npy in it, but it is {path or 'unset'}.{hint}"
        )
    files = {name: file for name in CORRUPTIONS if (file := path / f"{name}.npy").is_file()}
    if not files:
        raise RstError(f"{path} has none of the 15 corruptions, such as gaussian_noise.npy.")
    log.use([path / "labels.npy", *files.values()])
    labels, parts = _mapped(path / "labels.npy"), [_mapped(file) for file in files.values()]
    whole_blocks = labels.ndim == 1 and len(labels) > 0 and len(labels) % SEVERITIES == 0
    if not whole_blocks or labels.dtype.kind not in "iu" or labels.min() < 0:
        raise RstError(
            f"{path / 'labels.npy'} must hold class numbers in five blocks of equal length, one a severity, "
            f"but holds {labels.dtype} of shape {labels.shape}."
        )
    for file, part in zip(files.values(), parts, strict=True):
        if part.dtype != np.uint8 or part.ndim != 4 or part.shape != (len(labels), *parts[0].shape[1:]):
            raise RstError(
                f"{file} holds {part.dtype} of shape {part.shape}. Each corruption must be uint8 of one shape "
                f"({len(labels)}, height, width, channels), with a row for each label."
            )
    pixels = Pixels(list(map(Shard, parts)), memo_path(cache, "corruptions", *map(file_stamp, files.values())))
    images = _CorruptedImages(pixels, np.tile(labels, len(parts)))
    images.corruptions = list(files)
    log.summary.append(
        f"{path}: {len(files)} corruptions of {len(labels) // SEVERITIES:,} images, at {SEVERITIES} severities each."
    )
    if others := sorted({file.stem for file in path.glob("[!.]*.npy")} - {"labels", *files}):
        log.info(f"Left out, since they are not among the benchmark's 15: {', '.join(others)}.")
    return images


def _mapped(file: Path) -> np.ndarray:
    try:
        return np.lib.format.open_memmap(file, mode="r")
    except ValueError as error:
        raise RstError(f"{file} is cut short or is no array ({error}). Unpack it again.") from error


def _interval(fractions: np.ndarray) -> list[float]:
    """A 95% interval for the mean of each image's fraction of right answers.

    One image's 75 versions are not independent trials. So this is Wilson's interval at the number of independent trials
    that would give the same variance.
    """
    mean, variance = float(fractions.mean()), float(fractions.var())
    trials = len(fractions) * mean * (1 - mean) / variance if variance > 1e-12 else len(fractions)
    return wilson_interval(mean * trials, trials)


def _as_lines(table: dict[str, list[float]]) -> list[str]:
    rows = table | {"mean": np.mean(list(table.values()), 0).tolist()}
    cells = [[name, *row, np.mean(row)] for name, row in rows.items()]
    return tabulate(cells, ["severity", *map(str, range(1, SEVERITIES + 1)), "mean"], "plain", ".1%").splitlines()
