"""From a heap and few labels to a robust model: `rst.suggest`, and the teacher that spreads the labels.

`--photographs` is TensorFlow's flower photographs, whose LICENSE.txt gives the class of each unlabelled one.
"""

import csv
import os
import resource
import shutil
import subprocess
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from benchmarks.commands import accuracies, folder_of, timed_run
from benchmarks.contenders import WITHOUT_BARS
from benchmarks.tables import Row
from rst._runtime.storage import write_json
from rst._runtime.world import World
from rst.config._model import FROZEN_BACKBONE, FROZEN_RESOLUTION
from rst.data import ImageSet, load_dataset, load_pool, load_test_set
from rst.data.splits import random_sample
from rst.pipeline.features import features_of, open_backbone
from rst.pipeline.plan import Backbone
from rst.pipeline.store.run_folder import read_record
from rst.teachers.choosing import choose
from rst.teachers.probing import fit_head, held_out_probabilities
from rst.teachers.spreading import GRAPH_SIZE

_DRAWS = 5
_FLOWERS = 5


def measure(options: Namespace) -> Iterator[Row]:
    """Both commands. Only the first seed computes the features, so only its time is that of a first use."""
    flowers, first = _flowers(options), options.seeds[0]
    for seed in options.seeds:
        folder = folder_of(options, "suggested", seed)
        if seed != first and not folder.exists():
            shutil.copytree(folder_of(options, "suggested", first) / "cache/features", folder / "cache/features")
        seconds = _suggest(folder, [f"images={flowers / 'unlabelled'}", f"seed={seed}"], _true_classes(flowers))
        data = [
            f"data.path={folder / 'labels'}",
            f"data.test={flowers / 'test'}",
            f"pool.path={flowers / 'unlabelled'}",
        ]
        if report := timed_run(options, "twenty", seed, ["experiment=finetune", *data], cache_of="suggested"):
            yield {"seed": seed, "rst.suggest CPU s": seconds, **accuracies(report), **report["seconds"]}


def _suggest(folder: Path, words: list[str], classes: dict[str, str]) -> float:
    """Run the command, and fill its table in with these classes of the files. Returns its processor time."""
    if stored := read_record(folder / "timed.json"):
        return stored["cpu_seconds"]
    places = [f"out={folder / 'labels'}", f"cache_dir={folder / 'cache'}", "test_count=0"]
    before = os.times()
    subprocess.run([sys.executable, "-m", "rst.suggest", *words, *places], check=True, env=WITHOUT_BARS)
    seconds = sum(os.times()[2:4]) - sum(before[2:4])
    names = sorted(file.name for file in (folder / "labels/train").iterdir())
    with (folder / "labels/train.csv").open("w", newline="") as table:
        csv.writer(table).writerows([("file", "label"), *((name, classes[name]) for name in names)])
    write_json(folder / "timed.json", {"format": 1, "cpu_seconds": seconds})
    return seconds


def measure_cifar_suggested(options: Namespace) -> Iterator[Row]:
    """`few_labels` from 40 suggested labels, with 5,000 of CIFAR-10's training images as the heap, on 1,000 to test."""
    data, seed = load_dataset("cifar10", options.data), options.seeds[0]
    train, test = data.train, random_sample(data.test, 1000)
    folder, rows = folder_of(options, "cifar-suggested", seed), np.arange(5000)
    assert train.labels is not None and test.labels is not None and train.class_names
    folder.mkdir(parents=True, exist_ok=True)
    if not (heap := folder / "heap.npz").exists():
        np.savez(folder / "test.npz", image=test.take(rows[:1000]), label=test.labels, class_names=train.class_names)
        np.savez(heap, image=train.take(rows))
    classes = {f"{row}.png": train.class_names[train.labels[row]] for row in rows}
    seconds = _suggest(folder, [f"images={heap}", "count=40", "data.image_size=32", f"seed={seed}"], classes)
    words = ["experiment=few_labels", "threat.epsilon=4/255", "teacher=pretrained", "teacher.test_examples=16"]
    words += ["data=custom", f"data.path={folder / 'labels'}", f"data.test={folder / 'test.npz'}"]
    # So small a pool is seen many times, and needs the crops that the recipe leaves out.
    words += ["pool=files", f"pool.path={heap}", "data.crop_padding=2"]
    if report := timed_run(options, "forty", seed, words, cache_of="cifar-suggested"):
        yield {"seed": seed, "rst.suggest CPU s": seconds, **accuracies(report)}


def measure_spreading(options: Namespace) -> Iterator[Row]:
    """The teacher alone, on the test images: the mean and the standard deviation of five draws."""
    pool, labels, test, test_labels = _flower_features(options)

    def row(heap: str, features: Tensor, truth: np.ndarray, count: int, how: str) -> Row:
        """The class after the flowers is junk."""
        classes, draws = truth.max() + 1, []
        for seed in range(_DRAWS):
            order = np.random.default_rng(seed).permutation(len(truth))
            chosen = choose(features, 0, count, seed) if how == "suggested" else order[:count]
            rows = chosen if how == "random, not spread" else np.concatenate([chosen, np.setdiff1d(order, chosen)])
            is_kept = fit_head(features[rows], truth[chosen], classes)(features).argmax(1).numpy() < _FLOWERS
            # As in a run, the teacher is fitted once the junk is gone.
            chosen, others = chosen[truth[chosen] < _FLOWERS], rows[count:][is_kept[rows[count:]]]
            head = fit_head(features[np.concatenate([chosen, others])], truth[chosen], _FLOWERS)
            is_right, is_flower = head(test).argmax(1).numpy() == test_labels, truth < _FLOWERS
            balanced = np.mean([is_right[test_labels == each].mean() for each in range(_FLOWERS)])
            draws.append(100 * np.array([balanced, is_flower[is_kept].mean(), is_kept[is_flower].mean()]))
        figures = dict(zip(("balanced %", "kept are flowers %", "flowers kept %"), np.mean(draws, 0), strict=True))
        return {"heap": heap, "labels": count, "chosen": how, **figures, "± balanced": np.std(draws, 0, ddof=1)[0]}

    for count in (10, 20, 50, 250):
        for how in ("suggested", "random", "random, not spread"):
            yield row("clean", pool, labels, count, how)
    # The sizes of the classes fall from 380 to 38.
    skewed = np.concatenate([np.flatnonzero(labels == each)[: round(380 / 10 ** (each / 4))] for each in range(5)])
    half, junk = np.random.default_rng(0).permutation(len(labels))[:1000], _cifar_features(options, 1000)
    for count in (20, 40):
        yield row("skewed 10:1", pool[skewed], labels[skewed], count, "suggested")
        truth = np.concatenate([labels[half], np.full(len(junk), _FLOWERS)])
        yield row("half CIFAR-10", torch.cat([pool[half], junk]), truth, count, "suggested")


def measure_doubts(options: Namespace) -> Iterator[Row]:
    """How many of 20 wrong labels among 250 are among the first rows of label_doubts.csv."""
    pool, labels, *_ = _flower_features(options)
    for seed in range(_DRAWS):
        random = np.random.default_rng(seed)
        rows = random.permutation(len(labels))[:250]
        given = (labels[rows] + np.pad(random.integers(1, _FLOWERS, 20), (0, 230))) % _FLOWERS
        probabilities, is_label = (
            held_out_probabilities(pool[rows], given, _FLOWERS),
            np.eye(_FLOWERS, dtype=bool)[given],
        )
        order = np.argsort(probabilities[is_label] - (probabilities * ~is_label).max(1))
        yield {"draw": seed, **{f"in the first {first}": int(np.sum(order[:first] < 20)) for first in (20, 30)}}


def measure_million(options: Namespace) -> Iterator[Row]:
    """Choosing 40 labels, spreading them and labelling the pool, on made-up features of ten classes.

    A backbone's time for an image is a constant, and far more than this.
    """
    generator = torch.Generator().manual_seed(0)
    centres = torch.randn(10, 384, generator=generator) / 2
    for count in (10_000, 100_000, 1_000_000):
        labels = torch.randint(10, (count,), generator=generator)
        features = torch.randn(count, 384, generator=generator).add_(centres[labels]).to(options.device)
        started, sample = time.process_time(), torch.randperm(count, generator=generator)[:GRAPH_SIZE].numpy()
        chosen = sample[choose(features[sample], 0, 40)]
        head = fit_head(features[np.concatenate([chosen, np.setdiff1d(sample, chosen)])], labels[chosen].numpy(), 10)
        right, seconds = (head(features).argmax(1).cpu() == labels).float().mean().item(), time.process_time() - started
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        yield {"vectors": f"{count:,}", "CPU s": seconds, "peak GB": peak, "right %": 100 * right}


def _flowers(options: Namespace) -> Path:
    if not options.photographs:
        raise SystemExit("This section needs --photographs, a folder with test/, unlabelled/ and LICENSE.txt.")
    return Path(options.photographs).absolute()


def _true_classes(flowers: Path) -> dict[str, str]:
    paths = (
        Path(line.split()[0]) for line in (flowers / "LICENSE.txt").read_text("utf-8").splitlines() if "CC-BY" in line
    )
    return {path.name: path.parent.name for path in paths}


def _cache(options: Namespace) -> Path:
    return options.json.parent / "benchmark-runs/features-cache"


def _features(images: ImageSet, options: Namespace) -> Tensor:
    probe = open_backbone(Backbone(FROZEN_BACKBONE, FROZEN_RESOLUTION))
    return features_of(images, probe, _cache(options), World(torch.device(options.device))).cpu()


def _flower_features(options: Namespace) -> tuple[Tensor, np.ndarray, Tensor, np.ndarray]:
    """Of the pool and of the test images, each with their labels."""
    flowers, cache = _flowers(options), _cache(options)
    test = load_test_set("custom", flowers / "test", image_size=96, channels=3, cache_dir=cache)
    pool = load_pool("files", flowers / "unlabelled", image_shape=test.image_shape, cache_dir=cache)
    assert test.labels is not None and test.class_names
    classes = _true_classes(flowers)
    labels = [test.class_names.index(classes[name]) for name in pool.file_names(np.arange(len(pool))) or ()]
    return _features(pool, options), np.array(labels), _features(test, options), test.labels


def _cifar_features(options: Namespace, count: int) -> Tensor:
    small = load_test_set("cifar10", options.data, cache_dir=_cache(options)).take(np.arange(count))
    return _features(
        ImageSet(np.stack([np.asarray(Image.fromarray(each).resize((96, 96))) for each in small])), options
    )
