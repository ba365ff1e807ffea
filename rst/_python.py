"""What `python -m rst.train` and `python -m rst.suggest` do, each as one call."""

import html
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from rst._cli.layering import key_of
from rst._cli.main import compose_call
from rst._runtime.hardware import pick_device
from rst._runtime.storage import cache_folder
from rst._runtime.world import World
from rst.config import TrainConfig
from rst.config._schema import validate
from rst.config._suggest import SuggestConfig
from rst.data.in_memory import stored_as_file
from rst.errors import RstError
from rst.models.loading import Checkpoint, load_checkpoint
from rst.pipeline.checkpoint_export import export_alone
from rst.pipeline.display import describe_result
from rst.pipeline.prediction import class_probabilities
from rst.pipeline.suggesting import write_suggestions
from rst.pipeline.train import run_command


@dataclass(frozen=True, repr=False)
class RunResult:
    """A finished run. It shows its accuracies when it is printed, or is the last line of a notebook's cell.

    Attributes:
        folder: The run's folder, which the commands take as `checkpoint`.
        report: The content of its report.json.
    """

    folder: Path
    report: dict[str, Any]

    @property
    def model(self) -> nn.Module:
        """The student, in eval mode. It maps images (N, C, H, W) in [0, 1] to logits (N, K)."""
        return self._checkpoint.model

    @property
    def class_names(self) -> list[str]:
        """In the order of the logits. Classes without names go by their numbers."""
        numbers = map(str, range(self._checkpoint.description["num_classes"]))
        return list(self._checkpoint.feeding.class_names or numbers)

    def predict(self, images: Any, *, probabilities: bool = False) -> list[str] | np.ndarray:
        """Classify images of any sizes, prepared as the run's test images were.

        Args:
            images: A file, a folder or a pattern; an array or tensor of N images; or a list of files, arrays or PIL
                images. A folder's files come in the order of their paths.
            probabilities: Return all probabilities (N, K), in the order of `class_names`.

        Returns:
            The name of each image's class, or the probabilities.
        """
        found = class_probabilities(self._checkpoint, images)
        return found if probabilities else [self.class_names[label] for label in found.argmax(1)]

    def export(self, path: str | os.PathLike[str]) -> Path:
        """Write the student as NAME.onnx, NAME.pt2 or NAME.safetensors, with its class names and preprocessing."""
        export_alone(self._checkpoint, file := Path(path).expanduser(), trust=True)
        return file

    def __repr__(self) -> str:
        return describe_result(self.report, self.folder).strip("\n")

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"

    @cached_property
    def _checkpoint(self) -> Checkpoint:
        # The caller's own overrides have named whatever code builds this network.
        return load_checkpoint(self.folder, trust=True)


def run(
    experiment: str, *, train: Any = None, test: Any = None, pool: Any = None, overrides: Sequence[str] = ()
) -> RunResult:
    """Train and evaluate as `python -m rst.train` does, with the same recipes and cache. The same call again resumes.

    Each set of images may be a path, a pair (images, labels), or a torch or Hugging Face data set. Images may be
    arrays, tensors, PIL images or paths, of any sizes, and labels numbers or text. What is not a path is copied into
    the cache.

    Args:
        experiment: The recipe, such as "finetune".
        train: The labelled images. A path may hold the test split too. By default the recipe's own data set.
        test: The test images. If neither this nor a path has any, set `data.test_fraction` in `overrides`.
        pool: Unlabelled images.
        overrides: The command's other words, such as `["threat.epsilon=4/255", "seed=1"]`.

    Returns:
        The finished run, which predicts and exports.

    Example:
        >>> import rst
        >>> result = rst.run("quickstart", overrides=["budget=smoke", "logger=csv", "cache_dir=cache"])
        Run      quickstart, budget smoke, seed 0
        ...
        >>> result.predict(np.zeros((2, 8, 8), np.uint8), probabilities=True).shape
        (2, 10)
    """
    words = [f"experiment={experiment}", *_words(overrides)]
    if test is not None and train is None:
        raise RstError("test= needs train= as well. To evaluate a model on other images, use rst.evaluation.evaluate.")
    typed = set(map(key_of, words))
    groups = {"data": "custom" if train is not None else None, "pool": "files" if pool is not None else None}
    implied = [f"{group}={option}" for group, option in groups.items() if option and group not in typed]
    values, user_set = compose_call("train", [*implied, *words])
    cache = cache_folder(values["cache_dir"])
    if pool is not None:
        values["pool"]["path"] = stored_as_file(pool, "pool", cache)
    if train is not None:
        values["data"]["path"] = stored_as_file(train, "train", cache)
    if test is not None:
        values["data"] |= {"train": str(values["data"]["path"]), "test": str(stored_as_file(test, "test", cache))}
    config = validate(TrainConfig, values)
    world = World(pick_device(config.trainer.accelerator, config.trainer.device_indices[0]))
    folder, report = run_command(config, world, user_set=user_set)
    return RunResult(folder.absolute(), report)


def suggest_images(
    images: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    count: int = 20,
    test_count: int = 50,
    overrides: Sequence[str] = (),
) -> Path:
    """Choose which images of a heap to label, as `python -m rst.suggest` does. A later call keeps their labels.

    Args:
        images: The heap: a folder, a file or a pattern.
        out: The folder for the chosen images, their contact sheets, and the tables train.csv and test.csv.
        count: How many images to train on.
        test_count: How many to test on.
        overrides: The command's other words, such as `["data.image_size=160"]`.

    Returns:
        The folder `out`, which `run` takes as `train` once the tables are filled in.
    """
    words = [f"images={images}", f"out={out}", f"count={count}", f"test_count={test_count}", *_words(overrides)]
    settings = validate(SuggestConfig, compose_call("suggest", words)[0])
    write_suggestions(settings, World(pick_device(settings.trainer.accelerator)))
    return settings.out


def _words(overrides: Sequence[str]) -> list[str]:
    return overrides.split() if isinstance(overrides, str) else list(overrides)
