"""How far each image has come through the attacks, and the file that lets an evaluation resume."""

import copy
import io
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rst._runtime.storage import check_format, write_bytes
from rst._runtime.world import World
from rst.errors import RstError

FORMAT = 1
GALLERY_SIZE = 8
SAVE_EVERY_SECONDS = 20.0

Arrays = dict[str, Any]


class Outcome(NamedTuple):
    """One attack on a batch: for each image its row, whether it broke and the class then predicted."""

    passes: int
    rows: np.ndarray
    broken: np.ndarray
    predictions: np.ndarray
    examples: np.ndarray
    """The first few broken images, or all of them, (n, C, H, W)."""
    notes: np.ndarray


@dataclass
class State:
    """Arrays over the whole test set, whichever images are attacked. All ranks hold the same.

    The fields' names are the keys of the stored file.
    """

    predictions: np.ndarray
    confidences: np.ndarray
    survived: np.ndarray
    """How many stages each image has withstood. A broken image was broken by the next one."""
    broken: np.ndarray
    attacked_predictions: np.ndarray
    gallery_rows: np.ndarray
    gallery: np.ndarray
    """The attacked images that are kept for the figure or for `save_images`, (n, C, H, W)."""
    notes: np.ndarray
    """What the suite's earlier stages have found out about each image, for its later ones."""
    passes: int = 0

    @classmethod
    def fresh(
        cls, predictions: np.ndarray, confidences: np.ndarray, image_shape: tuple[int, int, int], notes_per_image: int
    ) -> "State":
        height, width, channels = image_shape
        return cls(
            predictions,
            confidences,
            survived=np.zeros(len(predictions), np.int64),
            broken=np.zeros(len(predictions), bool),
            attacked_predictions=predictions.copy(),
            gallery_rows=np.zeros(0, np.int64),
            gallery=np.zeros((0, channels, height, width), np.float32),
            notes=np.zeros((len(predictions), notes_per_image), np.float32),
        )

    def after(self, outcome: Outcome, gallery_size: int) -> "State":
        """A new state, so that a signal can never find a half-updated one."""
        state, broken_rows = copy.copy(self), outcome.rows[outcome.broken]
        for name in ("survived", "broken", "attacked_predictions", "notes"):
            setattr(state, name, getattr(self, name).copy())
        state.survived[outcome.rows[~outcome.broken]] += 1
        state.broken[broken_rows] = True
        state.attacked_predictions[broken_rows] = outcome.predictions[outcome.broken]
        state.gallery_rows = np.concatenate([self.gallery_rows, broken_rows])[:gallery_size]
        state.gallery = np.concatenate([self.gallery, outcome.examples])[:gallery_size]
        state.notes[outcome.rows] = outcome.notes
        state.passes = self.passes + outcome.passes
        return state


@dataclass(frozen=True)
class StateFile:
    """Arrays that outlive an interruption. Without a path, nothing is kept. Every rank makes each call."""

    path: Path | None
    first_logits: np.ndarray
    """These are stored too, since they tell apart networks that have the same weights but other code."""
    world: World

    def load(self) -> Arrays | None:
        """None if there is nothing to resume."""
        return self.world.on_main(self._read)

    @contextmanager
    def saving(self, arrays: Callable[[], Arrays | None]) -> Iterator[Callable[[], None]]:
        """Save at the end, and on Ctrl-C or SIGTERM. The function that this yields saves if some time has passed."""
        saved_at = time.monotonic()

        def save(after_seconds: float = 0) -> None:
            nonlocal saved_at
            if self.path is not None and time.monotonic() - saved_at >= after_seconds and (current := arrays()):
                content = io.BytesIO()
                np.savez_compressed(content, format=FORMAT, first_logits=self.first_logits, **current)
                write_bytes(self.path, content.getbuffer())
                saved_at = time.monotonic()

        try:
            yield partial(self.world.on_main, partial(save, SAVE_EVERY_SECONDS))
        except BaseException:
            # A failure to save must not hide the cause.
            if self.world.is_main:
                with suppress(RstError):
                    save()
            raise
        self.world.on_main(save)

    def _read(self) -> Arrays | None:
        if self.path is None or not self.path.exists():
            return None
        try:
            with self.path.open("rb") as file, np.load(file) as stored:
                arrays = dict(stored)
            check_format(self.path, arrays.pop("format").item(), FORMAT)
            first_logits = arrays.pop("first_logits")
        except RstError:
            raise
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error):
            self.world.say(f"{self.path} is damaged, so the evaluation starts afresh.")
            return None
        # Loose enough for a resume on other hardware.
        tolerance = 0.01 * np.abs(np.nan_to_num(self.first_logits)).max()
        return arrays if np.allclose(first_logits, self.first_logits, 0, tolerance, equal_nan=True) else None
