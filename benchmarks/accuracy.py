"""CIFAR-10 with 1,250 labels at ℓ∞ 4/255: accuracy against the time of the whole command, and what each part gives."""

from argparse import Namespace
from typing import Any

import numpy as np

from benchmarks.commands import accuracies, cifar10, folder_of, timed_run
from benchmarks.tables import Row
from rst.data import load_dataset, subsample

SETTING = "data.subsample=40 threat.epsilon=4/255 evaluation=fast evaluation.examples=2000"
_LONG_STUDENT = "experiment=few_labels schedule.epochs=40"
_LONG = f"""{_LONG_STUDENT} teacher=semi_supervised
    teacher.schedule.epochs=175 teacher.schedule.batch_size=128 teacher.schedule.learning_rate=0.07"""
_SHORT = "experiment=few_labels schedule.epochs=4"
_CONTENDERS = {
    "short": _SHORT,
    "few_labels": "experiment=few_labels",
    "long": _LONG,
}
_WITHOUT = {
    "short": "",
    "no_network": "model=wrn10_2_strided",
    "no_augmentation": "teacher.augment=[] data.crop_padding=4",
    "no_mirror": "model.mirror=false",
    "no_recalibration": "teacher.recalibrate=false",
    "no_warm_start": "model.from_teacher=false",
    "pool_in_teacher": "teacher=semi_supervised teacher.schedule.batch_size=96 teacher.schedule.epoch_size=11520 "
    "teacher.schedule.pool_fraction=0.5",
}


def measure(options: Namespace) -> list[Row]:
    rows = []
    for name, words in _CONTENDERS.items():
        for seed in options.seeds:
            if report := timed_run(options, name, seed, [*f"{words} {SETTING}".split(), cifar10(options)]):
                rows.append({"contender": name, "seed": seed, **accuracies(report), **_stage_fractions(report)})
    return rows


def measure_ingredients(options: Namespace) -> list[Row]:
    """The short recipe, with one ingredient changed in each row. All rows have the same number of steps."""
    rows = []
    for name, words in _WITHOUT.items():
        for seed in options.seeds:
            if report := timed_run(options, name, seed, [*f"{_SHORT} {words} {SETTING}".split(), cifar10(options)]):
                rows.append({"change": words or "none", "seed": seed, **accuracies(report)})
    return rows


def measure_ceiling(options: Namespace) -> list[Row]:
    """The long recipe's student, from the same teacher's weights, on the pool's true labels."""
    rows, data = [], [*SETTING.split(), cifar10(options)]
    for seed in options.seeds:
        if not timed_run(options, "long", seed, [*_LONG.split(), *data]):
            continue
        [teacher] = folder_of(options, "long", seed).glob("cache/teachers/*/model.safetensors")
        cache = teacher.parents[2]
        pool = subsample(load_dataset("cifar10", options.data, cache_dir=cache).train, 40, seed)[1]
        file = cache.parent / "true_labels.npz"
        np.savez(file, images=pool.take(np.arange(len(pool))), labels=np.asarray(pool.labels))
        words = f"{_LONG_STUDENT} model.from_teacher=false pool=files pool.soft=false"
        given = [
            *words.split(),
            "pool.labels=shipped",
            "allow_leak=true",
            f"pool.path={file}",
            f"model.checkpoint={teacher}",
        ]
        if report := timed_run(options, "ceiling", seed, given + data, cache_of="long"):
            rows.append({"contender": "true labels", "seed": seed, **accuracies(report | {"teacher": report})})
            del rows[-1]["teacher %"]
    return rows


def _stage_fractions(report: dict[str, Any]) -> Row:
    """Each stage's percentage of the four stages' wall-clock time."""
    seconds = {stage: report["seconds"][stage] for stage in ("teacher", "pool", "student", "evaluation")}
    return {f"{stage}, % of time": 100 * value / sum(seconds.values()) for stage, value in seconds.items()}
