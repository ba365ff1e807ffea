"""Pools that mix held-out CIFAR-10 images with other things: `pool.select=auto`, and the search for duplicates."""

import io
import tempfile
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance

from benchmarks.commands import accuracies, cifar10, folder_of, timed_run
from benchmarks.tables import Row
from rst.data import Dataset, ImageSet, load_dataset, load_pool, subsample
from rst.data.duplicates import DuplicateFinder

_POOL_SIZE = 15_000
# All runs share one cache, and so one teacher. The student is short, since there are many of them.
_RECIPE = (
    "experiment=few_labels data.subsample=40 threat.epsilon=4/255 pool=files teacher.schedule.epochs=10 "
    "model=whitening_net teacher.recalibrate=false schedule.epoch_size=6400 schedule.learning_rate=0.04 "
    "pool.temperature=0.4 teacher.test_examples=200 watch.examples=0 evaluation.diagnostic_examples=0"
)
_STUDENT = "schedule.epochs=3 evaluation.examples=1000"
_NO_STUDENT = "schedule.epochs=1 schedule.epoch_size=64 evaluation.examples=1 guard.enabled=false"


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--others", help="for uncurated and duplicates: 13,500 or more images of other things")
    parser.add_argument("--photographs", help="a folder with train/, test/ and unlabelled/, such as of flowers")


def measure(options: Namespace) -> Iterator[Row]:
    others = _pixels(_load_others(options.others))
    for seed in options.seeds:
        relevant = _held_out(options, seed)
        for percent in (10, 25, 50, 100):
            count = _POOL_SIZE * percent // 100
            pool = _write_pool(
                options, f"pool{percent}", seed, relevant=relevant[:count], other=others[: _POOL_SIZE - count]
            )
            ways = {"all": (pool, "all"), "auto": (pool, "auto"), "relevant": (pool / "relevant.npy", "all")}
            # A clean pool from which `auto` leaves nothing out gives the student of `all`, so none is trained for it.
            for way, (path, select) in ways.items() if percent < 100 else [("auto", ways["auto"])]:
                words = f"{_STUDENT if percent < 100 else _NO_STUDENT} pool.select={select}"
                if report := _run(options, f"{way}{percent}", seed, path, words):
                    row = {"relevant %": percent, "pool": way, "seed": seed, **_kept(report)}
                    yield row | (accuracies(report) if percent < 100 else {})


def measure_junk(options: Namespace) -> Iterator[Row]:
    """A quarter of each pool is relevant, and the rest is of a kind that the method was not developed on."""
    seed, random = options.seeds[0], np.random.default_rng(0)
    photographs = _pixels(_load_others(Path(options.photographs) / "unlabelled"))
    shape = photographs.shape
    noise, colours = random.integers(256, size=shape, dtype=np.uint8), random.integers(256, size=(shape[0], 1, 1, 3))
    kinds = {"photographs": photographs, "noise": noise, "blank": np.broadcast_to(colours, shape).astype(np.uint8)}
    for name, junk in kinds.items():
        pool = _write_pool(
            options, f"pool_{name}", seed, relevant=_held_out(options, seed)[: len(junk) // 3], other=junk
        )
        if report := _run(options, f"junk_{name}", seed, pool, f"{_NO_STUDENT} pool.select=auto"):
            yield {"junk": name, **_kept(report)}


def measure_selection(options: Namespace) -> Iterator[Row]:
    """The seconds of each step on a pool of real bytes, and on ten times as many. A quarter of both is relevant."""
    seed, others = options.seeds[0], _pixels(_load_others(options.others))
    mixed = np.concatenate([_held_out(options, seed)[:2500], others[:7500]])
    for copies in (1, 10):
        shifted = np.concatenate([np.roll(mixed, divmod(number, 3), (1, 2)) for number in range(copies)])
        pool = _write_pool(options, f"pool_times{copies}", seed, mixed=shifted)
        # The first run leaves its labels in the cache, so the second's pool stage is the selection alone.
        labelled = _run(options, f"label{copies}", seed, pool, f"{_NO_STUDENT} pool.min_confidence=1e-9")
        chosen = _run(options, f"choose{copies}", seed, pool, f"{_NO_STUDENT} pool.select=auto")
        searched = _run(
            options,
            f"search{copies}",
            seed,
            pool,
            f"{_NO_STUDENT} pool.min_confidence=1e-9 pool.drop_test_duplicates=true",
        )
        if labelled and chosen and searched:
            yield {
                "images": len(shifted),
                "labelling s": labelled["seconds"]["pool"],
                "selection s": chosen["seconds"]["pool"],
                "duplicates s": searched["seconds"]["duplicates"],
                "anonymous MB": max(each["anonymous_mb"] for each in (labelled, chosen, searched)),
            }


def measure_duplicates(options: Namespace) -> Iterator[Row]:
    data = _cifar10(options)
    finder, originals = DuplicateFinder(data.test), [Image.fromarray(each) for each in _pixels(data.test)[:1000]]
    sets = {
        name: ImageSet(np.stack([np.array(change(each)) for each in originals])) for name, change in _CHANGES.items()
    }
    sets |= {"unrelated images": _load_others(options.others), "CIFAR-10's training images": data.train}
    for name, images in sets.items():
        found = finder.match(images, np.arange(len(images)))
        yield {
            "images": name,
            "count": len(images),
            "taken for copies": int(found.is_copy.sum()),
            "of different test images": len(np.unique(found.test_rows[found.is_copy])),
        }


def _as_jpeg(image: Image.Image) -> Image.Image:
    image.save(file := io.BytesIO(), "JPEG", quality=50)
    return Image.open(file)


_CHANGES: dict[str, Callable[[Image.Image], Image.Image]] = {
    "mirrored": lambda image: image.transpose(Image.Transpose.FLIP_LEFT_RIGHT),
    "shifted by two pixels on both axes": lambda image: image.crop((2, -2, 34, 30)),
    "enlarged by two pixels on each side": lambda image: image.crop((2, 2, 30, 30)).resize((32, 32)),
    "shrunk by two pixels on each side": lambda image: image.crop((-2, -2, 34, 34)).resize((32, 32)),
    "brightened by 30%": lambda image: ImageEnhance.Brightness(image).enhance(1.3),
    "JPEG of quality 50": _as_jpeg,
}


def _run(options: Namespace, name: str, seed: int, pool: Path, words: str) -> Row | None:
    given = [*f"{_RECIPE} {words}".split(), cifar10(options), f"pool.path={pool}"]
    return timed_run(options, name, seed, given, cache_of="few_labels")


def _kept(report: Row) -> Row:
    summary = report["pool_labels"]
    relevant = summary["sources"].get("relevant.npy", {"kept": report["pool"]})["kept"]
    return {
        "estimate %": 100 * summary["relevant_fraction"],
        "kept": report["pool"],
        "of them relevant": relevant,
        "warned": "pool.select" in report["warning_keys"],
    }


def _write_pool(options: Namespace, name: str, seed: int, **files: np.ndarray) -> Path:
    folder = folder_of(options, name, seed)
    folder.mkdir(parents=True, exist_ok=True)
    for stem, pixels in files.items():
        if len(pixels) and not (folder / f"{stem}.npy").exists():
            np.save(folder / f"{stem}.npy", pixels)
    return folder


def _cifar10(options: Namespace) -> Dataset:
    return load_dataset("cifar10", options.data, cache_dir=folder_of(options, "few_labels", options.seeds[0]) / "cache")


def _held_out(options: Namespace, seed: int) -> np.ndarray:
    """A random sample of the training images that this seed leaves unlabelled."""
    images = subsample(_cifar10(options).train, 40, seed)[1]
    return images.take(np.random.default_rng(seed).permutation(len(images))[:_POOL_SIZE])


def _load_others(path: str | Path | None) -> ImageSet:
    if not path:
        raise SystemExit(
            "This section needs --others, a file or folder of images that show none of CIFAR-10's classes."
        )
    with tempfile.TemporaryDirectory() as cache:
        return ImageSet(_pixels(load_pool("files", path, image_shape=(32, 32, 3), cache_dir=cache)))


def _pixels(images: ImageSet) -> np.ndarray:
    return images.take(np.arange(len(images)))
