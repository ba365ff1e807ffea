"""Sweeps in which a failed job stops no other, and whose end lists every job's outcome.

Jobs may run in other processes or on other machines, so each leaves its outcome in Hydra's folder for the sweep.
"""

import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from rst._runtime.storage import read_json, write_json
from rst.errors import NotApplicable, RstError

_OUTCOME = "outcome.json"


def run_sweep_job(job: Callable[[], str | None]) -> None:
    hydra = HydraConfig.get()
    overrides = list(hydra.overrides.task)

    def record(status: str, detail: str) -> None:
        outcome = {"format": 1, "job": hydra.job.num, "overrides": overrides, "status": status, "detail": detail}
        write_json(Path(hydra.runtime.output_dir) / _OUTCOME, outcome)

    record("failed", "it was stopped before its end")
    try:
        record("done", job() or "")
    except NotApplicable as error:
        record("not applicable", str(error))
    except RstError as error:
        print(f"Error: {error}", file=sys.stderr)
        record("failed", str(error))
    except Exception as error:
        traceback.print_exc()
        record("failed", f"{type(error).__name__}: {error}".splitlines()[0])


class SweepSummary(Callback):
    """Named in conf/hydra_defaults.yaml."""

    def on_multirun_end(self, config: DictConfig, **kwargs: Any) -> None:
        files = Path(config.hydra.sweep.dir).glob(f"*/{_OUTCOME}")
        outcomes = sorted((read_json(file, newest_format=1) for file in files), key=lambda outcome: outcome["job"])
        print(f"\nSweep of {len(outcomes)} jobs:")
        for outcome in outcomes:
            varied = [
                word for word in outcome["overrides"] if any(word not in other["overrides"] for other in outcomes)
            ]
            print(f"  {outcome['job']:>3}  {outcome['status']:<15} {' '.join(varied)}  {outcome['detail']}".rstrip())
        if failed := sum(outcome["status"] == "failed" for outcome in outcomes):
            sys.exit(f"Error: {failed} of {len(outcomes)} jobs failed.")
