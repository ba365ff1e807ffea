"""What a run sends to W&B besides its curves."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from rst._runtime.tracking import wandb_run
from rst.config import Logger
from rst.pipeline.run import Run
from rst.pipeline.store.run_folder import Report

CONFIDENCE_EDGES = np.linspace(0, 1, 21)
_IN_CONFIG = ("identity", "group", "student", "experiment", "budget", "sweep")
_IN_SUMMARY = "standard_accuracy robust_accuracy standard_accuracy_all teacher_accuracy labelled images_per_second"


@contextmanager
def tracked(run: Run, logger: Logger, record: Mapping[str, Any]) -> Iterator[Run]:
    """The run, with a `tracker` on rank 0 under `logger=wandb`. `record` is the content of its settings.json."""
    if logger.name != "wandb" or not run.world.is_main:
        yield run
        return
    sizes = {"labelled": len(run.inputs.labelled), "pool_size": len(run.inputs.pool or ())}
    with wandb_run(
        run.folder,
        mode=logger.mode,
        id=record["wandb_id"],
        project=logger.project,
        entity=logger.entity,
        group=logger.group or record["sweep"],
        name=run.folder.name,
        job_type="train",
        config=record["settings"] | {name: record[name] for name in _IN_CONFIG} | sizes,
    ) as active:
        where = f"offline, in {run.folder / 'wandb'}" if active.offline else active.url
        if not (active.disabled or (active.offline and run.is_brief)):
            run.world.say(f"{'W&B':<8} {where}")
        yield replace(run, tracker=active)


def track_pool(run: Run, summary: dict[str, Any] | None, pictures: list[Path]) -> None:
    """`summary` is the report's `pool_labels`."""
    if not run.tracker:
        return
    import wandb

    logged: dict[str, Any] = {file.stem: wandb.Image(str(file)) for file in pictures if run.sends_images}
    if summary:
        counts = summary["class_counts"]
        names = run.inputs.labelled.class_names or [str(number) for number in range(len(counts))]
        table = wandb.Table(columns=["class", "images"], data=[list(row) for row in zip(names, counts, strict=True)])
        logged["classes"] = wandb.plot.bar(table, "class", "images", title="Pool images by class")
        logged |= {name: summary[name] for name in ("accuracy", "agreement_with_shipped") if name in summary}
        if "confidence_counts" in summary:
            logged["confidence"] = wandb.Histogram(np_histogram=(summary["confidence_counts"], CONFIDENCE_EDGES))
    run.tracker.log({f"pool/{name}": value for name, value in logged.items()})


def track_result(run: Run, report: Report) -> None:
    if run.tracker:
        run.tracker.summary.update({name: report[name] for name in _IN_SUMMARY.split()})
