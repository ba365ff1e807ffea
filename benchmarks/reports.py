"""The time of `rst.report` against the number of groups, on made-up sweeps. It is processor time, start-up included."""

import json
import math
import os
import random
import subprocess
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from itertools import islice, product
from pathlib import Path
from typing import Any

from PIL import Image

from rst._runtime.storage import digest_of

SIZES = (30, 120, 500, 2000)
_SEEDS, _EPOCHS = 2, 200
_METHODS = list(product(("trades", "mart"), ("unused", "pseudo_labelled")))


def measure(options: Namespace) -> Iterator[dict[str, Any]]:
    for groups in SIZES:
        with tempfile.TemporaryDirectory() as name:
            write_sweep(Path(name), groups)
            before = os.times()
            command = [sys.executable, "-m", "rst.report", f"runs={name}", "x=objective.beta"]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            after = os.times()
            seconds = after.children_user + after.children_system - before.children_user - before.children_system
            heights = [Image.open(file).height for file in Path(name, "report").glob("*.png")]
        yield {
            "work": f"report of {groups:,} groups",
            "seconds": round(seconds, 1),
            "note": f"{len(heights)} figures, up to {max(heights):,} pixels tall",
        }


def write_sweep(root: Path, groups: int) -> None:
    """Two losses with and without a pool, over five values of β and as many learning rates as it takes."""
    draw = random.Random(0)
    rates = (round(0.01 * step, 2) for step in range(1, groups))
    for rate, beta, (loss, role) in islice(product(rates, (0.5, 1, 3, 6, 12), _METHODS), groups):
        settings = {
            **{"data.name": "cifar10", "data.digest": "made up", "threat.name": "linf", "threat.epsilon": 8 / 255},
            **{"objective.name": loss, "objective.beta": beta, "pool.role": role, "schedule.learning_rate": rate},
        }
        level = 0.05 * (role != "unused") - 0.01 * math.log(rate / 0.1) ** 2 + 0.01 * (loss == "mart")
        for seed in range(_SEEDS):
            standard = 0.85 + level - 0.02 * math.log(beta) + draw.gauss(0, 0.002)
            robust = 0.5 + level - 0.01 * math.log(beta / 6) ** 2 + draw.gauss(0, 0.002)
            _write_run(root, settings, seed, standard, robust)


def _write_run(root: Path, settings: dict[str, Any], seed: int, standard: float, robust: float) -> None:
    identity = digest_of([settings, seed])
    report = {
        **{"format": 1, "kind": "train", "identity": identity, "group": digest_of(settings), "seed": seed},
        **{"experiment": settings["objective.name"], "method": settings["objective.name"].upper(), "budget": "paper"},
        **{"labelled": 50_000, "pool": 0, "examples": 10_000, "examples_all": 10_000, "settings": settings},
        **{"standard_accuracy": standard, "robust_accuracy": robust},
        "threat": {"name": "linf", "epsilon": 8 / 255},
        "attack": {"suite": "pgd", "name": "PGD-40"},
        "curve": [
            {"epsilon": step * 4 / 255, "accuracy": standard * (robust / standard) ** (step / 2), "examples": 500}
            for step in range(5)
        ],
    }
    rises = ((epoch, 1 - math.exp(-epoch / 30)) for epoch in range(1, _EPOCHS + 1))
    log = "".join(f"{196 * epoch},{epoch},{standard * rise:.4f},{robust * rise:.4f}\n" for epoch, rise in rises)
    (root / identity).mkdir(parents=True)
    (root / identity / "report.json").write_text(json.dumps(report))
    (root / identity / "metrics.csv").write_text("step,epoch,watch/standard_accuracy,watch/robust_accuracy\n" + log)
