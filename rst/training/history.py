"""The Lightning logger: curves go to a CSV file that survives a resume, and to W&B.

No failure to log or to read a log stops a training.
"""

import csv
import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from pytorch_lightning.loggers import Logger
from pytorch_lightning.utilities import rank_zero_only
from tqdm import tqdm

from rst._runtime.storage import atomic_path, digest_of, write_bytes

METRICS_FILE = "metrics.csv"
Rows = dict[int, dict[str, float]]


class History(Logger):
    """A training's curves.

    Args:
        folder: Where `metrics.csv` and the picture of perturbations go; None writes no file.
        wandb_run: A W&B run that gets every value too.
        prefix: Sets a teacher's curves apart from its student's in the same W&B run.
        send_images: Whether the picture of perturbations, which shows training images, goes to W&B too.
    """

    def __init__(self, folder: Path | None, wandb_run: Any = None, prefix: str = "", send_images: bool = False) -> None:
        super().__init__()
        self._folder, self._run, self._prefix, self._send_images = folder, wandb_run, prefix, send_images
        self._step_key = f"{prefix or 'trainer/'}global_step"
        self._rows: Rows = {}
        self._restored: Rows = {}
        self._failed: set[str] = set()
        if wandb_run:
            wandb_run.define_metric(f"{prefix}*", step_metric=self._step_key)

    @property
    def name(self) -> str:
        return "rst"

    @property
    def version(self) -> int:
        return 1

    def log_hyperparams(self, *args: Any, **kwargs: Any) -> None:
        """Nothing to do: a run's settings are in its settings.json."""

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self._rows.setdefault(step or 0, {}).update(metrics)
        self._send(metrics, step or 0)

    @rank_zero_only
    def log_perturbations(self, pixels: np.ndarray, step: int) -> None:
        """Log a picture of clean and perturbed images. `pixels` is uint8 (H, W, 3)."""
        if self._folder:
            with self._trying("perturbations.png"), atomic_path(self._folder / "perturbations.png") as temporary:
                Image.fromarray(pixels).save(temporary, "PNG")
        if self._run and self._send_images:
            import wandb

            with self._trying("W&B"):
                self._send({"perturbations": wandb.Image(pixels, caption="clean, perturbed, difference")}, step)

    def restore(self, curves: str) -> None:
        """Take the copy of the curves that a checkpoint holds. `keep_until` prefers it to the file."""
        self._restored = _parse(curves)

    @rank_zero_only
    def keep_until(self, step: int) -> None:
        """On a resume from `step`, keep the saved rows up to that step. The later ones will be logged again."""
        if not self._folder:
            return
        text = _text_of(self._folder / METRICS_FILE)
        in_file = _parse(text)
        if text != _format(in_file):
            # The next write would replace it, with any notes that the user has added.
            copy = self._folder / f"metrics-as-found-{digest_of(text)[:6]}.csv"
            with self._trying(copy.name):
                write_bytes(copy, (self._folder / METRICS_FILE).read_bytes())
                tqdm.write(f"{METRICS_FILE} was edited or damaged, and is written anew. It is kept as {copy}.")
        self._rows = {at: row for at, row in (self._restored or in_file).items() if at <= step}
        self._restored = {}

    def copy_from(self, folder: Path, leave_out: str | None = None) -> None:
        """Log the curves of a training that ran elsewhere."""
        for step, row in _parse(_text_of(folder / METRICS_FILE)).items():
            self.log_metrics({name: value for name, value in row.items() if name != leave_out}, step)
        self.write()

    def as_csv(self) -> str:
        return _format(self._rows)

    @rank_zero_only
    def write(self) -> None:
        if self._folder and self._rows:
            # On Windows this fails while a spreadsheet has the file open. The next write makes up for it.
            with self._trying(METRICS_FILE):
                write_bytes(self._folder / METRICS_FILE, self.as_csv().encode())

    def _send(self, values: Mapping[str, Any], step: int) -> None:
        # The step is logged as a value. Given as wandb's `step=`, the steps that a resume repeats would be dropped.
        if self._run:
            with self._trying("W&B"):
                self._run.log({self._step_key: step, **{self._prefix + name: value for name, value in values.items()}})

    @contextmanager
    def _trying(self, log: str) -> Iterator[None]:
        """Turn a failure to write `log` into a warning, which is printed once."""
        try:
            yield
        except Exception as error:  # W&B's errors share no base class
            if log not in self._failed:
                tqdm.write(f"Warning: {log} could not be updated ({error.__cause__ or error}). The training goes on.")
            self._failed.add(log)


def _format(rows: Rows) -> str:
    if not rows:
        return ""
    text = io.StringIO()
    columns = dict.fromkeys(name for row in rows.values() for name in row)
    table = csv.DictWriter(text, ["step", *columns], lineterminator="\n")
    table.writeheader()
    table.writerows({"step": step, **{k: f"{v:.6g}" for k, v in row.items()}} for step, row in rows.items())
    return text.getvalue()


def _text_of(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig", errors="replace")
    except OSError:
        return ""


def _parse(text: str) -> Rows:
    """Every number that can be read from what `_format` wrote, even if the file has since been damaged."""
    rows: Rows = {}
    with suppress(csv.Error):
        for cells in csv.DictReader(io.StringIO(text), restval=""):
            if (step := cells.pop("step", "")).isdecimal():
                numbers = rows.setdefault(int(step), {})
                for name, cell in cells.items():
                    with suppress(ValueError):
                        numbers[name] = float(str(cell))
    return rows
