"""How far each image has come through the attacks, and the file that lets an evaluation resume."""

import hashlib
import io
import zipfile
from dataclasses import dataclass, fields
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from rst._runtime.storage import check_format, write_bytes
from rst.errors import RstError

FORMAT = 1
GALLERY_SIZE = 8


class Outcome(NamedTuple):
    """One attack on a block: for each image its row, whether it broke and the class then predicted."""

    rows: np.ndarray
    broken: np.ndarray
    predictions: np.ndarray
    examples: np.ndarray
    """The first few broken images, (n, C, H, W)."""


@dataclass
class State:
    """Arrays over the whole test set, whichever images are attacked. All ranks hold the same."""

    first_logits: np.ndarray
    predictions: np.ndarray
    survived: np.ndarray
    """How many stages each image has withstood. A broken one fell to the next."""
    broken: np.ndarray
    attacked_predictions: np.ndarray
    gallery_rows: np.ndarray
    gallery: np.ndarray

    @classmethod
    def fresh(cls, first_logits: np.ndarray, predictions: np.ndarray, image_shape: tuple[int, int, int]) -> "State":
        height, width, channels = image_shape
        return cls(
            first_logits,
            predictions,
            survived=np.zeros(len(predictions), np.int64),
            broken=np.zeros(len(predictions), bool),
            attacked_predictions=predictions.copy(),
            gallery_rows=np.zeros(0, np.int64),
            gallery=np.zeros((0, channels, height, width), np.float32),
        )

    def after(self, outcome: Outcome) -> "State":
        """A new state, so that a signal can never find a half-updated one."""
        survived, broken, attacked = self.survived.copy(), self.broken.copy(), self.attacked_predictions.copy()
        fallen = outcome.rows[outcome.broken]
        survived[outcome.rows[~outcome.broken]] += 1
        broken[fallen] = True
        attacked[fallen] = outcome.predictions[outcome.broken]
        gallery_rows = np.concatenate([self.gallery_rows, fallen])[:GALLERY_SIZE]
        gallery = np.concatenate([self.gallery, outcome.examples])[:GALLERY_SIZE]
        return State(self.first_logits, self.predictions, survived, broken, attacked, gallery_rows, gallery)

    def save(self, path: Path) -> None:
        content = io.BytesIO()
        np.savez_compressed(content, format=FORMAT, **vars(self))
        write_bytes(path, content.getbuffer())

    @classmethod
    def load(cls, path: Path, first_logits: np.ndarray) -> "State | None":
        """None if there is nothing to resume. The logits tell apart networks that differ in code, not in weights."""
        if not path.exists():
            return None
        try:
            with path.open("rb") as file, np.load(file) as stored:
                found = stored["format"].item()
                state = cls(**{each.name: stored[each.name] for each in fields(cls)}) if found == FORMAT else None
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise RstError(f"{path} is damaged. Delete it, and the evaluation starts afresh.") from error
        check_format(path, found, FORMAT)
        # Loose enough for a resume on other hardware.
        tolerance = 0.01 * np.abs(np.nan_to_num(first_logits)).max()
        same = state is not None and np.allclose(state.first_logits, first_logits, 0, tolerance, equal_nan=True)
        return state if same else None


def weights_digest(model: nn.Module) -> str:
    digest = hashlib.sha256()
    for name, tensor in chain(model.named_parameters(), model.named_buffers()):
        digest.update(f"{name}{tuple(tensor.shape)}".encode())
        digest.update(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()[:16]
