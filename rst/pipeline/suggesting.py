"""What `rst.suggest` does: a heap of images in, and a data set that lacks only its labels out.

The images that lie in `out` already are all that a later call needs to know, wherever the user has sorted them.
"""

import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from rst import config
from rst._runtime.seeds import derive_seed
from rst._runtime.storage import cache_folder, write_bytes
from rst._runtime.world import World
from rst.config._suggest import SuggestConfig
from rst.data import ImageSet
from rst.data.labelled import SHEETS_FOLDER
from rst.data.learnt import LearntImages
from rst.data.origins import root_of
from rst.data.pools import read_pool
from rst.data.preprocessing import Preprocessing
from rst.data.read_log import ReadLog
from rst.data.readers.listing import ListedFile, walk
from rst.data.sampling import hashed
from rst.errors import RstError
from rst.pipeline.features import features_of, open_backbone
from rst.pipeline.label_tables import LabelTable, free_name, name_key
from rst.pipeline.plan import Backbone
from rst.pipeline.sheets import LARGE_TILE, captioned_sheet
from rst.teachers.choosing import are_far, choose
from rst.teachers.spreading import GRAPH_SIZE

# A few odd images are far from everything in any heap.
_FAR_FRACTION = 0.03
_ON_A_SHEET = 50


@dataclass(frozen=True)
class _Split:
    """What `out` holds of the training or the test images."""

    folder: Path
    table: LabelTable
    images: ImageSet


def write_suggestions(settings: SuggestConfig, world: World) -> str:
    """Fill `out` up to the counts. Returns the line that says what to do next."""
    cache, log, out = cache_folder(settings.cache_dir), ReadLog(), settings.out
    if out.resolve().is_relative_to(settings.images.resolve()):
        raise RstError(f"out={out} lies within images={settings.images}, and would become part of it. Choose another.")
    heap = _read(settings.images, settings, cache, log)
    log.close()
    log.print_messages()
    train, test = (_existing(out / name, heap, settings, cache) for name in ("train", "test"))

    # The order is random, and has one of each set of copies. The test images are its first ones.
    hashes, rows = np.unique(heap._hashes(cache)[:, 0], return_index=True)
    rows = rows[np.argsort(hashed(derive_seed(settings.seed, "suggest"), hashes))]
    rows = rows[~LearntImages.of(None, train.images, test.images, cache_dir=cache).contains(heap, cache)[rows]]
    to_train, to_test = max(0, settings.count - len(train.images)), max(0, settings.test_count - len(test.images))
    if to_train + to_test > len(rows):
        raise RstError(
            f"count and test_count ask for {to_train + to_test:,} more images, but {settings.images} has only "
            f"{len(rows):,} different ones left. Lower them."
        )
    test_rows, candidates = rows[:to_test], rows[to_test:][: max(GRAPH_SIZE, 2 * to_train)]

    probe = open_backbone(Backbone(**settings.teacher.model_dump()))
    known, sets = len(train.images), (train.images, heap.subset(candidates))
    features = torch.cat([features_of(each, probe, cache, world) for each in sets if len(each)])
    chosen = choose(features, known, to_train, settings.seed) if to_train else np.zeros(0, np.int64)
    for split, new in ((train, candidates[chosen - known]), (test, test_rows)):
        _add(split, heap.subset(new), root_of(settings.images), world)
    _tell_of_far_images(features, train, chosen, world)
    world.say(
        line := f"Fill in the column `label` of {out / 'train.csv'} and {out / 'test.csv'}, or sort the images into a "
        f"folder for each class. Then train with data.path={out} pool.path={settings.images}"
    )
    return line


def _read(path: Path, settings: SuggestConfig, cache: Path, log: ReadLog) -> ImageSet:
    """As a training reads its pool, so that the two have the same pixels, and with them the same features."""
    data = settings.data
    pool, shape = (
        config.Pool(name="files", path=path, pixel_max=data.pixel_max),
        (*[data.image_size] * 2, data.channels),
    )
    return read_pool(pool, shape, cache, log, config.Data(**data.model_dump()))  # type: ignore[arg-type]


def _files_in(folder: Path) -> list[ListedFile]:
    return list(walk(folder)) if folder.is_dir() else []


def _existing(folder: Path, heap: ImageSet, settings: SuggestConfig, cache: Path) -> _Split:
    images = _read(folder, settings, cache, ReadLog()) if _files_in(folder) else heap.subset(np.arange(0))
    return _Split(folder, LabelTable(folder.with_suffix(".csv")), images)


def _add(split: _Split, images: ImageSet, root: Path, world: World) -> None:
    """Copy the images, and list those that await a label. A stopped call may have left some copies unlisted."""
    folder, rows = split.folder, np.arange(len(images))
    # A row whose copy the user has deleted must not lend its label to another image of that name.
    taken = {*split.table.labels, *(name_key(file.name) for file in _files_in(folder))}
    for row, name in enumerate(images.file_names(rows) or [""] * len(images)):
        if (source := root / name).is_file():
            content = source.read_bytes()
        else:
            source, content = Path(f"{images._stored_rows(rows)[row]}.png"), _as_png(images.take(rows[[row]])[0])
        target = free_name(folder / source.name, taken)
        write_bytes(target, content)
        taken.add(name_key(target.name))
    unsorted = sorted(Path(file.path).name for file in _files_in(folder) if "/" not in file.name)
    added, reading = (
        split.table.add(unsorted),
        Preprocessing((LARGE_TILE, LARGE_TILE, 3), **images.preprocessing.keys()),
    )
    for first in range(0, len(added), _ON_A_SHEET):
        page = added[first : first + _ON_A_SHEET]
        pixels, captions = [reading.read(folder / name) for _, name in page], [(f"row {n}", name) for n, name in page]
        sheet = free_name(folder.parent / SHEETS_FOLDER / f"{folder.name}.png")
        captioned_sheet(split.table.file.name, pixels, captions).save(sheet)
        world.say(f"{len(page):,} new images in {folder} are shown in {sheet}")


def _as_png(pixels: np.ndarray) -> bytes:
    Image.fromarray(pixels if pixels.shape[2] == 3 else pixels[..., 0]).save(content := io.BytesIO(), "PNG")
    return content.getvalue()


def _tell_of_far_images(features: torch.Tensor, train: _Split, chosen: np.ndarray, world: World) -> None:
    """Far from the images that have a label; or, before any has one, from those that are to get one."""
    names = train.images.file_names(np.arange(len(train.images))) or []
    labelled = np.flatnonzero(["/" in name or bool(train.table.labels.get(name_key(name))) for name in names])
    is_far = are_far(features, labelled if len(labelled) else np.concatenate([np.arange(len(names)), chosen]))
    if is_far.mean() >= _FAR_FRACTION:
        new = np.count_nonzero(is_far[chosen])
        remedy = f"{new:,} of the new images come from there" if new else "Run this again with a larger count"
        world.say(
            f"{is_far.mean():.0%} of the heap is far from every labelled image: a class may be missing. {remedy}."
        )
