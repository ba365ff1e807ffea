"""Checkpoints that a kill cannot damage: taken at epochs' ends, every few minutes, and when a signal asks."""

import io
import pickle
import signal
import threading
import time
from collections.abc import Iterator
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


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's own writes into TMPDIR and then moves, which is not atomic across file systems."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        content = io.BytesIO()
        torch.save(checkpoint, content)
        write_bytes(Path(path), content.getbuffer())

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: bool | None = None) -> dict[str, Any]:
        try:
            checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        except (OSError, RuntimeError, EOFError, pickle.UnpicklingError) as error:
            raise RstError(
                f"{path} is damaged. Restore it, or delete it to train this stage from the start."
            ) from error
        check_format(Path(path), checkpoint.get("rst", {}).get("format"), _FORMAT)
        return checkpoint


class Checkpoints(Callback):
    def __init__(
        self,
        file: Path,
        description: dict[str, Any] | None,
        period: int,
        minutes: float,
        history: History,
        stopwatch: Stopwatch,
        world: World,
    ) -> None:
        self._file, self._description, self._period, self._seconds = file, description, period, 60 * minutes
        self._history, self._stopwatch, self._world = history, stopwatch, world
        self._saved_at = time.monotonic()
        self._outer_handlers: dict[int, Any] = {}
        self._signal = 0

    @contextmanager
    def deferring_signals(self) -> Iterator[None]:
        """Within this block a signal takes effect after the current step, once that step is saved."""
        if threading.current_thread() is threading.main_thread():
            # submitit requeues a job on SIGUSR2.
            numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGINT", "SIGUSR2") if hasattr(signal, name)]
            handlers = {int(number): signal.getsignal(number) for number in numbers}
            self._outer_handlers = {n: h for n, h in handlers.items() if callable(h) or n == signal.SIGTERM}
        try:
            self._listen()
            yield
        finally:
            for number, handler in self._outer_handlers.items():
                signal.signal(number, handler)
        if self._signal:
            self._pass_on(self._signal)

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        # Lightning has put in its own handler by now, which exits 0 and can hang two ranks.
        self._listen()

    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        step = trainer.global_step
        number, overdue = self._world.any(self._signal, time.monotonic() - self._saved_at > self._seconds)
        if number or overdue or step % self._period == 0 or step == trainer.max_steps:
            self._stopwatch.pause()
            finite = torch.stack([value.isfinite().all() for value in module.state_dict().values()]).all()
            if self._world.any(not finite)[0]:
                raise not_finite(step)
            self._history.write()
            trainer.save_checkpoint(self._file, weights_only=False)
            self._saved_at = time.monotonic()
        if number:
            self._world.say(f"{signal.Signals(number).name}: step {step:,} is saved. The same command resumes from it.")
            self._pass_on(number)

    def on_save_checkpoint(self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint["rst"] = {"format": _FORMAT, "model": self._description}

    def _listen(self) -> None:
        for number in self._outer_handlers:
            signal.signal(number, self._note)

    def _note(self, number: int, frame: Any) -> None:
        self._signal = number

    def _pass_on(self, number: int) -> None:
        self._signal = 0
        handler = self._outer_handlers.get(number)
        if number == signal.SIGINT or not callable(handler):
            raise SystemExit(128 + number)
        handler(number, None)
