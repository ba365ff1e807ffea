"""The times of `dry_run=true` beside those that the same runs then report. With `--data`, also on CIFAR-10.

On a CPU with one thread, both are processor time, so that other work on the machine does not count.
"""

import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import nullcontext, redirect_stdout
from io import StringIO
from typing import Any
from unittest.mock import patch

import torch

from rst._cli import compose
from rst.config import TrainConfig
from rst.config._schema import validate
from rst.pipeline import run_experiment
from rst.pipeline.dry_run import STAGES, Planner

_SHORT = "experiment=quickstart schedule.epochs=2 teacher.schedule.epochs=2"
ON_DIGITS = {
    "quickstart, 2 epochs": _SHORT,
    "the same with rotations": f"{_SHORT} threat=spatial attack.tries=3 evaluation.examples=50 selection.fraction=0.2",
}
ON_CIFAR10 = {
    "few_labels, 2 epochs": "experiment=few_labels data.subsample=50 schedule.epochs=2 threat.epsilon=2/255",
}


def measure(options: Namespace) -> Iterator[dict[str, Any]]:
    runs = {name: words.split() for name, words in ON_DIGITS.items()}
    if options.data:
        runs |= {name: [*words.split(), f"data.path={options.data}"] for name, words in ON_CIFAR10.items()}
    for name, words in runs.items():
        yield compare(name, [*words, f"trainer.accelerator={options.device}"])


def compare(name: str, words: list[str]) -> dict[str, Any]:
    one_thread = torch.get_num_threads() == 1 and "trainer.accelerator=cpu" in words
    clock = patch("time.perf_counter", time.process_time) if one_thread else nullcontext()
    with tempfile.TemporaryDirectory() as folder, clock, redirect_stdout(StringIO()):
        places = [f"runs_root={folder}/runs", f"cache_dir={folder}/cache", "logger=csv"]
        config, planner = validate(TrainConfig, compose("train", words + places)), Planner()
        planner.add(name, lambda: config)
        measured = run_experiment(config)[1]["seconds"]
    [job] = planner.jobs
    stages = (f"{each} {job.seconds[each]:.1f} for {measured[each]:.1f}" for each in STAGES if each in job.seconds)
    total, estimated = sum(measured.values()), sum(filter(None, job.seconds.values()))
    note = f"estimated {estimated:.1f} ({estimated / total - 1:+.0%}): {', '.join(stages)}"
    return {"work": name, "seconds": round(total, 1), "note": note}
