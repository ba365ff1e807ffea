"""Tells whether a checkpoint belongs to the training that is about to resume from it."""

import hashlib
import inspect
from pathlib import Path
from typing import Any

import numpy as np
from pytorch_lightning import Callback

from rst._runtime.fingerprints import fingerprint
from rst._runtime.networks import weights_digest
from rst._runtime.storage import digest_of
from rst.attacks.search import traits
from rst.config import Schedule
from rst.config._schema import flat_values
from rst.data import ImageDataModule, ImageSet
from rst.errors import RstError
from rst.objectives import Objective

_SAMPLED_IMAGES = 32


class Fingerprint(Callback):
    """What defines a training, kept in its checkpoints, which store this class's name.

    The hardware, the precision, the guard and what is watched are no part of it. Nor is a setting that has no effect,
    so that its default may change between releases. `teacher_id` is explained in `fit`.
    """

    def __init__(self, objective: Objective, data: ImageDataModule, teacher_id: str | None) -> None:
        parts = {"objective": objective, "search": objective.search, "threat": traits(objective.search).threat}
        self._parts = {name: part for name, part in parts.items() if part is not None}
        # The classes come first, since a class's name says more than the arguments that differ because of it.
        classes = {name: type(part) for name, part in {**self._parts, "network": objective.network}.items()}
        self._code = {kind.__name__: fingerprint(kind) for kind in classes.values()}
        self._settings = {
            **{name: kind.__name__ for name, kind in classes.items()},
            **self._arguments(),
            **_schedule_in_effect(objective.schedule, has_pool=data.pool is not None),
            "network shapes": digest_of([list(each.shape) for each in objective.network.parameters()]),
            **_images_and_augmentation(data),
            **({} if teacher_id else _what_the_teacher_says(objective, data)),
            "teacher_id": teacher_id,
        }

    def state_dict(self) -> dict[str, Any]:
        # An argument that training itself has changed, such as an annealed β, is state and not a setting.
        changed = {name for name, value in self._arguments().items() if value != self._settings.get(name)}
        settings = {name: value for name, value in self._settings.items() if name not in changed}
        return {"settings": settings, "code": self._code}

    def check(self, checkpoint: dict[str, Any], file: Path) -> list[str]:
        """Refuse a checkpoint of another training, and return warnings. What it does not record is taken to fit."""
        stored = checkpoint["callbacks"][self.state_key]
        for name, value in self._settings.items():
            if (before := stored["settings"].get(name, value)) != value:
                raise RstError(
                    f"{file} is of another training: its {name} is {before}, not {value}. "
                    "Use another folder, or delete that file to start again."
                )
        # Edited code is no reason to refuse: the edit may be the fix for the bug that interrupted the training.
        edited = [name for name, value in self._code.items() if stored["code"].get(name, value) != value]
        return [
            f"{file} was trained before an edit to {name} or its file. Delete it to start again." for name in edited
        ]

    def _arguments(self) -> dict[str, Any]:
        """The constructors' plain arguments, where the objects keep them under the same name."""
        arguments = {
            f"{owner}.{name}": float(value) if isinstance(value, float) else value
            for owner, part in self._parts.items()
            for kind in type(part).__mro__
            for name in inspect.signature(vars(kind).get("__init__", lambda: None)).parameters
            if name not in ("cheap", "awp_start_epoch")
            if isinstance(value := getattr(part, name, ...), float) or type(value) in (bool, int, str)
        }
        objective: Any = self._parts["objective"]
        return arguments | ({"objective.awp_start_epoch": objective.first_awp_epoch} if objective.awp_gamma else {})


def _schedule_in_effect(schedule: Schedule, has_pool: bool) -> dict[str, Any]:
    applies = {
        **dict.fromkeys(("adamw_rate", "fixed_norm"), schedule.uses("muon")),
        **dict.fromkeys(("milestones", "drop"), schedule.shape == "step"),
        "hold": schedule.shape == "linear",
        "nesterov": not schedule.uses("adamw"),
        "decay_batchnorm": not schedule.uses("muon"),
        "pool_fraction": has_pool,
    }
    return {f"schedule.{key}": repr(value) for key, value in flat_values(schedule).items() if applies.get(key, True)}


def _images_and_augmentation(data: ImageDataModule) -> dict[str, Any]:
    pool = data.pool
    return {
        "labelled images": _sample_digest(data.labelled),
        "labels": _array_digest(data.labelled.labels),
        "digest of the labelled images": data.labelled.images_digest,
        "pool images": pool and _sample_digest(pool.images),
        "digest of the pool's images": pool and pool.images.images_digest,
        "pool temperature": pool and float(pool.temperature),
        "data seed": int(data.seed),
        "crop_padding": int(data.augmentation.crop_padding),
        "flip": bool(data.augmentation.flip),
        "augment": [getattr(each, "__name__", type(each).__name__) for each in data.augmentation.functions],
    }


def _what_the_teacher_says(objective: Objective, data: ImageDataModule) -> dict[str, Any]:
    pool = data.pool
    return {
        "digest of the pool's labels": pool and _array_digest(pool.labels, pool.kept),
        "digest of the pool's probabilities": pool and _array_digest(pool.probabilities, dtype=np.float32),
        "digest of the teacher": list(map(weights_digest, objective._frozen_teacher)),
    }


def _sample_digest(images: ImageSet) -> str:
    """A digest of a few images as they are decoded. That of a set of image files covers their bytes alone."""
    rows = np.linspace(0, len(images) - 1, _SAMPLED_IMAGES).astype(np.int64)
    return _array_digest(images.take(rows), np.array([len(images)]))


def _array_digest(*arrays: np.ndarray | None, dtype: type = np.int64) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(b"" if array is None else np.ascontiguousarray(array, dtype).data)
    return digest.hexdigest()[:16]
