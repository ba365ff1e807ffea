"""The schema of `rst.suggest`."""

from typing import Annotated, Literal

from pydantic import Field

from rst.config._keys import key
from rst.config._model import FROZEN_BACKBONE, FROZEN_RESOLUTION, Resolution
from rst.config._predict import Device
from rst.config._schema import Count, Positive, PositiveCount, Section, Seed, UserPath


class HeapReading(Section):
    image_size: Annotated[PositiveCount, Field(le=1024)] = key(96, "resize image files to this side; arrays: their own")
    channels: Literal[1, 3] = key(3, "convert images to grey (1) or colour (3)")
    pixel_max: Positive | None = key(None, "the stored value that is white, as 4095 for 12 bits")
    convert: bool = key(True, "false decodes image files as they are needed, and caches no pixels")
    skip_unreadable: bool = key(False, "leave broken image files out, and name them")


class Backbone(Section):
    backbone: str = key(FROZEN_BACKBONE, "the name of a timm network")
    resolution: Resolution = key(FROZEN_RESOLUTION, "the side that the backbone sees")


class SuggestConfig(Section):
    images: UserPath = key(..., "the heap: a folder, a file or a pattern, as for pool.path")
    out: UserPath = key(..., "the folder for the images to label, which then is a data.path")
    count: Annotated[PositiveCount, Field(le=10_000)] = key(20, "the images to train on, with those in out already")
    test_count: Count = key(50, "the images to test on, likewise")
    seed: Seed = key(0, "decides both choices")
    cache_dir: UserPath | None = key(None, "as for every command")
    data: HeapReading = key(HeapReading(), "how images are read; a training with the same keys shares the features")
    teacher: Backbone = key(Backbone(), "the network whose features tell which images are alike")
    trainer: Device = key(Device(), "the device")
