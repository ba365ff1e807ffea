"""`experiment=finetune` on folders of photographs at ℓ∞ 2/255, from all of their labels, with either teacher."""

from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from benchmarks.commands import accuracies, timed_run
from benchmarks.tables import Row

_CONTENDERS = {
    "finetune": "experiment=finetune",
    "finetune160": "experiment=finetune data.image_size=160",
    "scratch": "experiment=finetune teacher=scratch",
}


def measure(options: Namespace) -> Iterator[Row]:
    if not options.photographs:
        raise SystemExit("This section needs --photographs, a folder with train/, test/ and unlabelled/.")
    folder = Path(options.photographs).absolute()
    data = [f"data.path={folder}", "data.train=train", "data.test=test", f"pool.path={folder / 'unlabelled'}"]
    for name, words in _CONTENDERS.items():
        for seed in options.seeds:
            if report := timed_run(options, name, seed, words.split() + data):
                yield {"contender": name, "seed": seed, **accuracies(report)}
