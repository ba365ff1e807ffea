"""Reading a pool: a file, a folder or a glob, or the download of Tiny Images."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from rst.config._data import Data
from rst.config._pool import Pool
from rst.data import catalogue
from rst.data.bad_files import file_errors
from rst.data.image_set import ImageSet, describe_shape
from rst.data.origins import root_of
from rst.data.read_log import ReadLog
from rst.data.readers.assemble import assemble
from rst.data.readers.base import Options
from rst.data.readers.conversion import on_one_scale
from rst.data.readers.formats import read_sources
from rst.data.readers.leftovers import not_data
from rst.data.readers.names import listed
from rst.data.readers.plan import plan_pool
from rst.data.summary import describe_images
from rst.errors import RstError

_DEFAULTS = Data()
_REMEDY = "pool.format chooses a format, and a glob in pool.path any files."


def read_pool(
    pool: Pool, image_shape: tuple[int, int, int], cache_dir: Path, log: ReadLog, data: Data = _DEFAULTS
) -> ImageSet:
    """The pool's images, in the labelled images' shape. `data` says whether to convert them, and what to refuse."""
    with log.collecting_unreadable(data.skip_unreadable), file_errors():
        path = _locate(pool, image_shape, cache_dir)
        options = Options(cache_dir, log, "pool", image_shape[:2], image_shape[2], pool.pixel_max)
        options = replace(options, convert=data.convert, allow_doubtful=data.allow_doubtful, root=root_of(path))
        sources = plan_pool(path, pool.format, options)
        shards = on_one_scale(partial(read_sources, sources), options)
        for shard in shards:
            _check_shape(str(shard.source), shard.images.shape[1:], image_shape)
        if pool.name == "tiny_images":
            shards = [replace(shard, class_names=shard.class_names or catalogue.CIFAR10_CLASSES) for shard in shards]
        images = assemble(shards, options)
        log.report_unread(path, _REMEDY)
        log.set_aside(not_data(path, cache_dir))
    describe_images({"Pool": (images, listed(sources))}, options)
    return images


def _locate(pool: Pool, image_shape: tuple[int, int, int], cache_dir: Path) -> Path:
    if pool.path is None:
        if pool.name == "files":
            raise RstError("pool=files needs pool.path: a file, a folder or a glob.")
        _check_shape("pool=tiny_images", catalogue.PUBLISHED["cifar10"].image_shape, image_shape)
        return catalogue.fetch_tiny_images(cache_dir)
    inside = pool.path / catalogue.TINY_IMAGES_FILE
    return inside if pool.name == "tiny_images" and inside.is_file() else pool.path


def _check_shape(source: str, found: tuple[int, ...], wanted: tuple[int, int, int]) -> None:
    if found != tuple(wanted):
        raise RstError(
            f"{source} holds images of {describe_shape(found)}, but the labelled images are {describe_shape(wanted)}: "
            "choose a pool of that shape, or pool=heldout."
        )
