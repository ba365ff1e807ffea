"""Checkpoints that a kill cannot damage: taken every few minutes, when a signal asks, and at the last step."""

import io
import time
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.plugins.io import TorchCheckpointIO

from rst._runtime.signals import STOP_SIGNALS, DeferredSignals
from rst._runtime.storage import check_format, write_bytes
from rst.config import Schedule
from rst.errors import RstError
from rst.training.lightning import disable_signal_handling
from rst.training.monitoring import Progress, not_finite

CHECKPOINT_FILE = "last.ckpt"
_FORMAT = 1


def read_checkpoint(path: Path, schedule: Schedule | None = None) -> dict[str, Any]:
    """The content of a `last.ckpt`, on the CPU and in today's format. To resume from it, give the training's schedule.

    The archive's checksums are verified first, which `torch.load` does not do.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            # torch can be told to write no checksums, and then writes zeros.
            if any(member.CRC for member in archive.infolist()) and (member := archive.testzip()):
                raise zipfile.BadZipFile(f"{member} has the wrong checksum")
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except (FileNotFoundError, PermissionError) as error:
        raise RstError(f"Cannot read {path}: {error.strerror}.") from error
    except Exception as error:  # a broken archive can raise almost anything
        raise RstError(f"{path} is damaged. Restore it, or delete it to train this stage from the start.") from error
    check_format(path, checkpoint.get("rst", {}).get("format"), _FORMAT)
    _upgrade(checkpoint, schedule or Schedule())
    return checkpoint


def _upgrade(checkpoint: dict[str, Any], schedule: Schedule) -> None:
    """Give a checkpoint of an older release what today's have, in place. Every rule about those is here."""
    callbacks = checkpoint["callbacks"]
    # 0.1 kept no curves, no fingerprint, and neither the first rate nor the first momentum, which were the schedule's.
    if "Fingerprint" not in callbacks:
        checkpoint["rst"].setdefault("curves", "")
        callbacks["Fingerprint"] = {"settings": {}, "code": {}}
        for group in checkpoint["optimizer_states"][0]["param_groups"]:
            group |= {"initial_lr": schedule.learning_rate, "initial_momentum": schedule.momentum}
    # 0.2 and 0.3 kept the digest of the pool's labels beside digests of code, which cannot be compared with today's.
    record = callbacks["Fingerprint"]
    record.setdefault("code", {})
    if labels := record.pop("suspects", {}).get("the pool's labels"):
        record["settings"]["digest of the pool's labels"] = labels


class CheckpointIO(TorchCheckpointIO):
    """Writes checkpoints atomically, and lets Lightning, which resumes only from a path, resume from `start`.

    Lightning's own plugin writes into TMPDIR and then moves the file, which is not atomic across file systems.
    """

    def __init__(self, start: dict[str, Any] | None = None) -> None:
        super().__init__()
        # It is handed over once, so that its memory is free during the training.
        self._held = [start] if start else []
        self.path = "checkpoint in memory" if start else None
        """What to pass as `Trainer.fit(ckpt_path=…)`."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        torch.save(checkpoint, content := io.BytesIO())
        write_bytes(Path(path), content.getbuffer())

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: bool | None = None) -> dict[str, Any]:
        return self._held.pop() if self._held else read_checkpoint(Path(path))


class CheckpointSaver(Callback):
    """Saves a checkpoint every `minutes`, at the last step, and before a signal takes effect.

    It must be the last callback, so that the checkpoint holds what the others did in the same step. `about` holds
    plain values for the checkpoint's entry `rst`, such as the network's description under `model`. `check` runs on
    rank 0 before each checkpoint, and prevents it by raising.
    """

    def __init__(
        self, file: Path, about: Mapping[str, Any], minutes: float, check: Callable[[], object], progress: Progress
    ) -> None:
        self._file, self._about, self._seconds, self._check = file, about, 60 * minutes, check
        self._history, self._stopwatch, self._world = progress
        self._saved_at = time.monotonic()
        self.signals = DeferredSignals()
        """Train inside `with saver.signals.deferring():`, and a signal takes effect once the current step is saved."""

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        disable_signal_handling(trainer)

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        step = trainer.global_step
        if not self._world.any(self._is_due(trainer))[0]:
            return
        self._stopwatch.pause()
        if self._world.any(not _is_finite(module))[0]:
            raise not_finite(step)
        self._world.on_main(self._check)
        self._history.write()
        trainer.save_checkpoint(self._file, weights_only=False)
        self._saved_at = time.monotonic()
        # Asked after the save, so that a signal that came during it counts too.
        received = self._world.any(*(number in self.signals.pending for number in STOP_SIGNALS))
        if numbers := [number for number, came in zip(STOP_SIGNALS, received, strict=True) if came]:
            names = " and ".join(number.name for number in numbers)
            self._world.say(f"{names}: step {step:,} is saved. The same command resumes from it.")
            self.signals.deliver(numbers)

    def on_save_checkpoint(self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint["rst"] = {"format": _FORMAT, **self._about, "curves": self._history.as_csv()}

    def on_load_checkpoint(self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]) -> None:
        self._history.restore(checkpoint["rst"]["curves"])

    def _is_due(self, trainer: Trainer) -> bool:
        # A user's callback may end the training early, through `should_stop`.
        is_last = trainer.global_step == trainer.max_steps or trainer.should_stop
        return is_last or bool(self.signals.pending) or time.monotonic() - self._saved_at > self._seconds


def _is_finite(module: LightningModule) -> bool:
    """Buffers are checked for NaN alone, since one may be infinite on purpose, as an attention mask is."""
    checks = [parameter.isfinite().all() for parameter in module.parameters()]
    checks += [~buffer.isnan().any() for buffer in module.buffers()]
    return all(checks)
