"""The Lightning logger: curves go to a CSV file that survives a resume, and to W&B."""

import csv
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from pytorch_lightning.loggers import Logger
from pytorch_lightning.utilities import rank_zero_only

from rst._runtime.storage import atomic_path, write_bytes

METRICS_FILE = "metrics.csv"


class History(Logger):
    """`prefix` sets a teacher's curves apart from its student's in the same W&B run."""

    def __init__(self, folder: Path | None, wandb_run: Any = None, prefix: str = "") -> None:
        super().__init__()
        self._folder, self._run, self._prefix = folder, wandb_run, prefix
        self._step_key = f"{prefix or 'trainer/'}global_step"
        self._rows: dict[int, dict[str, float]] = {}
        if wandb_run:
            wandb_run.define_metric(f"{prefix}*", step_metric=self._step_key)

    @property
    def name(self) -> str:
        return "rst"

    @property
    def version(self) -> int:
        return 1

    def log_hyperparams(self, *args: Any, **kwargs: Any) -> None:
        """A run's settings are in its settings.json."""

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self._rows.setdefault(step or 0, {}).update(metrics)
        self._send(metrics, step or 0)

    @rank_zero_only
    def log_panel(self, pixels: np.ndarray, step: int) -> None:
        """`pixels` is uint8 (H, W, 3)."""
        if self._folder:
            with atomic_path(self._folder / "perturbations.png") as temporary:
                Image.fromarray(pixels).save(temporary, "PNG")
        if self._run:
            import wandb

            self._send({"perturbations": wandb.Image(pixels, caption="clean, perturbed, difference")}, step)

    def keep_until(self, step: int) -> None:
        """On a resume, take over the saved rows that the checkpoint covers."""
        if self._folder:
            self._rows = {at: row for at, row in _read(self._folder).items() if at <= step}

    def copy_from(self, folder: Path, leave_out: str | None = None) -> None:
        """Log the curves of a training that ran elsewhere."""
        for step, row in _read(folder).items():
            self.log_metrics({name: value for name, value in row.items() if name != leave_out}, step)
        self.write()

    @rank_zero_only
    def write(self) -> None:
        if self._folder and self._rows:
            text = io.StringIO()
            columns = dict.fromkeys(name for row in self._rows.values() for name in row)
            table = csv.DictWriter(text, ["step", *columns], lineterminator="\n")
            table.writeheader()
            table.writerows(
                {"step": step, **{k: f"{v:.6g}" for k, v in row.items()}} for step, row in self._rows.items()
            )
            write_bytes(self._folder / METRICS_FILE, text.getvalue().encode())

    def _send(self, values: Mapping[str, Any], step: int) -> None:
        # Never wandb's own `step=`: it drops the lower steps that a resume repeats.
        if self._run:
            self._run.log({self._step_key: step, **{self._prefix + name: value for name, value in values.items()}})


def _read(folder: Path) -> dict[int, dict[str, float]]:
    if not (folder / METRICS_FILE).exists():
        return {}
    with (folder / METRICS_FILE).open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    return {int(row["step"]): {k: float(v) for k, v in row.items() if v and k != "step"} for row in rows}
