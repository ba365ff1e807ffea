"""Checkpoints that a kill cannot damage: taken every few minutes, when a signal asks, and at the last step."""

import io
import signal
import threading
import time
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.plugins.io import TorchCheckpointIO

from rst._runtime.storage import check_format, write_bytes
from rst._runtime.world import World
from rst.errors import RstError
from rst.training.history import History
from rst.training.monitoring import not_finite
from rst.training.stopwatch import Stopwatch

CHECKPOINT_FILE = "last.ckpt"
_FORMAT = 1
# In the order in which they are passed on. submitit requeues a job on SIGUSR2, so no other may end the process first.
_SIGNALS = [getattr(signal, name) for name in ("SIGUSR2", "SIGTERM", "SIGINT") if hasattr(signal, name)]


def read_checkpoint(path: Path) -> dict[str, Any]:
    """The content of a `last.ckpt`, on the CPU, once its checksums are verified. `torch.load` verifies none."""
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
    return checkpoint


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's own writes into TMPDIR and then moves, which is not atomic across file systems."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        content = io.BytesIO()
        torch.save(checkpoint, content)
        write_bytes(Path(path), content.getbuffer())

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: bool | None = None) -> dict[str, Any]:
        return read_checkpoint(Path(path))


class CheckpointSaver(Callback):
    """It comes last among the callbacks, and takes each batch for one optimiser step.

    `about` holds plain values for the checkpoint's entry `rst`, such as the network's description under `model`.
    """

    def __init__(
        self, file: Path, about: Mapping[str, Any], minutes: float, history: History, stopwatch: Stopwatch, world: World
    ) -> None:
        self._file, self._about, self._seconds = file, about, 60 * minutes
        self._history, self._stopwatch, self._world = history, stopwatch, world
        self._saved_at = time.monotonic()
        self._outer_handlers: dict[int, Any] = {}
        self._pending: set[int] = set()

    @contextmanager
    def deferring_signals(self) -> Iterator[None]:
        """Within this block a signal takes effect after the current step, once that step is saved."""
        if threading.current_thread() is threading.main_thread():
            handlers = {number: signal.getsignal(number) for number in _SIGNALS}
            self._outer_handlers = {n: h for n, h in handlers.items() if callable(h) or n == signal.SIGTERM}
        try:
            for number in self._outer_handlers:
                signal.signal(number, lambda received, frame: self._pending.add(received))
            yield
        finally:
            for number, handler in self._outer_handlers.items():
                signal.signal(number, handler)
        self._pass_on([number for number in _SIGNALS if number in self._pending])

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        # Lightning's own handling of SIGTERM has no switch. It saves nothing, exits with status 0, can hang two
        # ranks, and makes every rank wait for its GPU at every step to ask whether the signal has come.
        trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
        trainer.fit_loop.epoch_loop._broadcast_sigterm_tensor = lambda: None  # type: ignore[method-assign]

    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        step = trainer.global_step
        if not self._world.any(self._is_due(trainer))[0]:
            return
        self._stopwatch.pause()
        if self._world.any(not _is_finite(module))[0]:
            raise not_finite(step)
        self._history.write()
        trainer.save_checkpoint(self._file, weights_only=False)
        self._saved_at = time.monotonic()
        # Asked after the save, so that a signal that came during it counts too.
        received = self._world.any(*(number in self._pending for number in _SIGNALS))
        if numbers := [number for number, came in zip(_SIGNALS, received, strict=True) if came]:
            names = " and ".join(number.name for number in numbers)
            self._world.say(f"{names}: step {step:,} is saved. The same command resumes from it.")
            self._pass_on(numbers)

    def on_save_checkpoint(self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint["rst"] = {"format": _FORMAT, **self._about, "curves": self._history.as_csv()}

    def on_load_checkpoint(self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]) -> None:
        self._history.restore(checkpoint["rst"].get("curves", ""))

    def _is_due(self, trainer: Trainer) -> bool:
        # A user's callback may end the training early, through `should_stop`.
        is_last = trainer.global_step == trainer.max_steps or trainer.should_stop
        return is_last or bool(self._pending) or time.monotonic() - self._saved_at > self._seconds

    def _pass_on(self, numbers: list[int]) -> None:
        for number in numbers:
            self._pending.discard(number)
            handler = self._outer_handlers.get(number)
            if number == signal.SIGINT or not callable(handler):
                raise SystemExit(128 + number)
            handler(number, None)


def _is_finite(module: LightningModule) -> bool:
    """A buffer may be infinite on purpose, as an attention mask is."""
    checks = [parameter.isfinite().all() for parameter in module.parameters()]
    checks += [~buffer.isnan().any() for buffer in module.buffers()]
    return all(checks)
