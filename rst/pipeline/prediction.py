"""What `rst.predict` does: a checkpoint and image files in, a class for each file out."""

import csv
import filecmp
import math
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import count, filterfalse, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from rst._fast.forward import Forward, eval_forward
from rst._runtime.hardware import exhausted_memory, pick_device
from rst._runtime.networks import copy_network, set_training
from rst._runtime.storage import atomic_path, cache_folder, spreadsheet_text
from rst._runtime.world import World
from rst.config._predict import PredictConfig
from rst.config._schema import validate
from rst.data.image_files import find_image_files
from rst.data.in_memory import pixel_batches
from rst.data.preprocessing import Preprocessing
from rst.data.read_log import ReadLog
from rst.errors import RstError
from rst.evaluation.result import shortened
from rst.evaluation.subject import NO_CLASS, as_input, default_batch_size, in_float32
from rst.models.loading import Checkpoint
from rst.models.logits import to_logits
from rst.pipeline.checkpoint_model import check_input, open_checkpoint
from rst.pipeline.evaluate_inputs import find_run

COLUMNS = ("file", "class", "confidence")
_CLASSES_IN_SUMMARY = 10
Say = Callable[[str], None]


class Prediction(NamedTuple):
    file: str
    """The image's path, from the folder that was searched on."""
    label: int
    """The number of the predicted class, or -1 if the logits hold NaN."""
    class_name: str
    confidence: float
    """The softmax probability of that class."""


def predict_images(
    checkpoint: str | os.PathLike[str] | nn.Module,
    images: Any,
    *,
    class_names: Sequence[str] | None = None,
    skip_unreadable: bool = False,
    trust: bool = False,
    **settings: Any,
) -> Iterator[Prediction]:
    """Classify images, prepared as the model's training prepared its test images.

    They are decoded a batch at a time as you iterate, so their number is not limited by memory.

    Args:
        checkpoint: A run's folder, a checkpoint file, or any network for images (N, C, H, W) in [0, 1]. One that does
            not come from `load_model` needs the size of its images, as `data={"image_size": 224}`.
        images: An image file, a folder with images at any depth, or a pattern such as "new/*.jpg". Or an array or
            tensor of images, or a list of arrays, PIL images or files.
        class_names: In the order of the logits, for a model that does not record them.
        skip_unreadable: Leave broken files out, and name them at the end. Otherwise they raise an `RstError`.
        trust: Let the checkpoint name the code that builds its network.
        **settings: Other keys of `python -m rst.predict`, such as `batch_size=16`.

    Returns:
        A named tuple for each image, with files in the order of their paths: `file` (from `images` on, or else the
        image's position), `label` (the class's number, or -1 if the logits hold NaN), `class_name`, and `confidence`
        (the class's softmax probability).

    Example:
        >>> import rst
        >>> from PIL import Image
        >>> from rst.models import WideResNet
        >>> model = WideResNet(10, 1, num_classes=2)
        >>> rst.save_model(model, "pets.safetensors", class_names=["cat", "dog"], image_shape=[32, 32, 3])
        >>> Image.new("RGB", (640, 480)).save("photo.jpg")
        >>> list(rst.predict_images("pets.safetensors", "photo.jpg"))
        [Prediction(file='photo.jpg', label=..., class_name='...', confidence=...)]
    """
    data = {"skip_unreadable": skip_unreadable} | settings.pop("data", {})
    path = type(checkpoint).__name__ if isinstance(checkpoint, nn.Module) else os.fspath(checkpoint)
    config = validate(PredictConfig, {"checkpoint": path, "images": ".", "trust": trust, "data": data, **settings})
    if isinstance(checkpoint, nn.Module):
        loaded = Checkpoint.of_network(checkpoint)
    else:
        loaded = open_checkpoint(config, cache_folder(config.cache_dir))
    if class_names is not None:
        loaded = loaded._replace(extra=loaded.extra | {"class_names": list(class_names)})
    return _predictions(loaded, images, config, World(pick_device(config.trainer.accelerator)), _to_stderr)


def class_probabilities(checkpoint: Checkpoint, images: Any) -> np.ndarray:
    """(N, K), for `images` as `predict_images` takes them."""
    config = PredictConfig(checkpoint=checkpoint.file, images=Path())
    batches = _probabilities(checkpoint, images, config, World(pick_device()), _to_stderr)
    return np.concatenate([probabilities for _, probabilities in batches])


def write_predictions(config: PredictConfig, world: World) -> str:
    """Write the table `config.out`, which appears only once it is whole. Returns a line that says so."""
    _check_replaceable(config.out)
    checkpoint = open_checkpoint(config, cache_folder(config.cache_dir))
    predictions, counts = _predictions(checkpoint, config.images, config, world, world.say), Counter[str]()
    with atomic_path(config.out) as temporary:
        with temporary.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(COLUMNS)
            for path, _, name, confidence in predictions:
                probability = "" if math.isnan(confidence) else f"{confidence:.6g}"
                writer.writerow([spreadsheet_text(path), spreadsheet_text(name), probability])
                counts[name] += 1
        # The earlier table may be of other images, or hold the user's corrections.
        if config.out.exists() and not filecmp.cmp(temporary, config.out, shallow=False):
            names = (config.out.with_stem(f"{config.out.stem}-{number}") for number in count(1))
            world.say(f"The earlier table is now {config.out.rename(next(filterfalse(os.path.lexists, names)))}")
    for name, images in counts.most_common(_CLASSES_IN_SUMMARY):
        world.say(f"{images:>9,}  {shortened(name, 60) or '(no class)'}")
    if len(counts) > _CLASSES_IN_SUMMARY:
        world.say(f"{'':>9}  and {len(counts) - _CLASSES_IN_SUMMARY:,} rarer class(es)")
    world.say(line := f"The classes of {counts.total():,} image(s) are in {config.out}")
    return line


def _predictions(
    checkpoint: Checkpoint, images: Any, config: PredictConfig, world: World, say: Say
) -> Iterator[Prediction]:
    """Raise now what is wrong with the settings, and return an iterator that does the work."""
    batches, names = _probabilities(checkpoint, images, config, world, say), checkpoint.feeding.class_names
    if not names:
        say(f"{checkpoint.file} holds no class names, so classes go by their numbers.")

    def prediction(file: str, probabilities: np.ndarray) -> Prediction:
        if np.isnan(probabilities).any():
            return Prediction(file, NO_CLASS, "", math.nan)
        label = int(probabilities.argmax())
        return Prediction(file, label, str(names[label] if names else label), float(probabilities[label]))

    return (prediction(*each) for batch in batches for each in zip(*batch, strict=True))


def _probabilities(
    checkpoint: Checkpoint, images: Any, config: PredictConfig, world: World, say: Say
) -> Iterator[tuple[list[str], np.ndarray]]:
    """Batches of the images' names and their probabilities (n, K)."""
    files = find_image_files(Path(images).expanduser()) if isinstance(images, str | os.PathLike) else None
    reading = _reading(checkpoint, config)
    _, warnings = check_input(checkpoint, reading.image_shape, find_run(checkpoint.file))
    for line in [*checkpoint.notices, *(f"Warning: {warning}" for warning in warnings)]:
        say(line)

    # A copy, since the caller may still hold the network.
    model = set_training(copy_network(checkpoint.model), False).to(world.device, torch.float32)
    batch_size = config.batch_size or default_batch_size(model, reading.image_shape, world.device)
    with in_float32(world.device):
        forward = eval_forward(model)

    def batches() -> Iterator[tuple[list[str], np.ndarray]]:
        log, positions, done, undefined = ReadLog(), map(str, count()), 0, 0
        named: Iterator[tuple[list[str], np.ndarray]]
        if files is None:
            named = ((list(islice(positions, len(each))), each) for each in pixel_batches(images, reading, batch_size))
        else:
            named = files.batches(reading, log, batch_size, skip_unreadable=config.data.skip_unreadable)
        with world.progress("Predicting", len(files or ())) as bar:
            for names, pixels in named:
                yield names, (probabilities := _softmax(forward, pixels, world.device))
                done, undefined = done + len(names), undefined + np.isnan(probabilities).any(1).sum()
                bar.update(len(names))
        if undefined:
            log.warn(f"The logits hold NaN for {undefined:,} image(s), which have no class.")
        for warning in log.warnings:
            say(f"Warning: {warning}")
        if not done:
            raise RstError(f"None of the image files in {images} is readable." if files else "There are no images.")

    return batches()


@torch.no_grad()
def _softmax(forward: Forward, pixels: np.ndarray, device: torch.device) -> np.ndarray:
    try:
        # Entered for each batch, or it would stay in force while the caller's loop runs.
        with in_float32(device):
            return to_logits(forward(as_input(pixels, device))).float().softmax(1).cpu().numpy()
    except RuntimeError as error:
        if memory := exhausted_memory(error):
            raise RstError(f"{memory} ran out of memory. Set batch_size below {len(pixels)}.") from error
        raise


def _to_stderr(line: str) -> None:
    print(line, file=sys.stderr)


def _reading(checkpoint: Checkpoint, config: PredictConfig) -> Preprocessing:
    feeding, typed = checkpoint.feeding, config.data.model_dump(exclude_none=True, exclude={"skip_unreadable"})
    if feeding.image_shape is None and (size := config.data.image_size):
        feeding = feeding.model_copy(update={"image_shape": (size, size, checkpoint.description.get("channels", 3))})
    if (reading := feeding.reading(**typed)) is None:
        raise RstError(
            f"{checkpoint.file} does not record the size of its images. "
            "Give the size that it was trained on, such as data.image_size=32."
        )
    if (channels := reading.image_shape[2]) not in (1, 3):
        raise RstError(f"{checkpoint.file} takes {channels} channels, but image files decode to 1 or 3.")
    return reading


def _check_replaceable(out: Path) -> None:
    """A slip such as out=labels.csv must not move the user's own table."""
    if out.is_dir():
        raise RstError(f"out={out} is a folder. Name a file.")
    if out.exists() and out.stat().st_size:
        with out.open("rb") as file:
            if not file.read(100).removeprefix(b"\xef\xbb\xbf").startswith(",".join(COLUMNS).encode()):
                raise RstError(f"out={out} exists and holds something else than predictions. Choose another name.")
