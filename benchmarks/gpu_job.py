"""A short `experiment=rst_trades` from teacher to report, which is stopped by SIGTERM and run again."""

import json
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
from pytorch_lightning import Callback, Trainer

from benchmarks.contenders import WITHOUT_BARS


class StopAt(Callback):
    def __init__(self, step: int) -> None:
        self._step = step

    def on_train_batch_end(self, trainer: Trainer, *arguments: Any) -> None:
        if trainer.global_step == self._step:
            signal.raise_signal(signal.SIGTERM)


def stop_and_resume(folder: Path, model: str, batch: int, steps: int, limit: float) -> str:
    """A line about the result. Raises RuntimeError, with the command's output, if anything is not as it should be."""
    _write_data(folder / "data.npz", 8 * batch)
    stop = steps // 2
    overrides = f"""experiment=rst_trades model={model} data=custom data.path=data.npz pool=heldout data.subsample=2
        schedule.epochs=1 schedule.epoch_size={steps * batch} schedule.batch_size={batch}
        teacher.schedule.epochs=1 teacher.schedule.epoch_size={steps * batch} teacher.schedule.batch_size={batch}
        watch.examples={batch} evaluation.steps=5 evaluation.restarts=1 evaluation.diagnostic_examples=0
        trainer.accelerator=cuda trainer.callbacks=[{{_target_:{__name__}.StopAt,step:{stop}}}]
        logger=csv cache_dir=cache run_dir=run"""
    command = [sys.executable, "-m", "rst.train", *overrides.split()]
    for status, words in ((128 + signal.SIGTERM, f"step {stop} is saved"), (0, f"Resuming the student at step {stop}")):
        ended = subprocess.run(command, cwd=folder, env=WITHOUT_BARS, capture_output=True, text=True, timeout=limit)
        if ended.returncode != status or words not in ended.stdout:
            raise RuntimeError(f"rst.train ended with status {ended.returncode}.\n{ended.stdout}{ended.stderr}")
    report = json.loads((folder / "run/report.json").read_text(encoding="utf-8"))
    return (
        f"{model} in {report['settings']['trainer.precision']} resumed at step {stop} of {steps}; on made-up images, "
        f"standard {report['standard_accuracy']:.0%}, robust {report['robust_accuracy']:.0%}"
    )


def _write_data(file: Path, count: int) -> None:
    """Ten classes, each a colour under noise. An eighth of the images is the test set."""
    random, labels, test = np.random.default_rng(0), np.arange(count) % 10, count // 8
    colours = random.integers(0, 192, (10, 1, 1, 3))
    images = (colours[labels] + random.integers(0, 64, (count, 32, 32, 3))).astype(np.uint8)
    np.savez(file, x_train=images[test:], y_train=labels[test:], x_test=images[:test], y_test=labels[:test])
