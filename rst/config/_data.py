"""The keys of the labelled data."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field

from rst.config._keys import key
from rst.config._schema import (
    Count,
    FractionBelowOne,
    Number,
    Positive,
    PositiveCount,
    Section,
    Seed,
    Text,
    UserPath,
)

Format = Literal["cifar", "npy", "npz", "parquet", "pickle", "mat", "idx", "folders", "table"]


def _as_list(value: Any) -> Any:
    """`data.augment=cutout` means `[cutout]`, and `null` means none."""
    return () if value is None else (value,) if isinstance(value, str) else value


Augmentations = Annotated[tuple[str, ...], BeforeValidator(_as_list), Field(max_length=32)]


class Data(Section):
    """The `data.*` keys: the labelled data set, how it is read, and its augmentation."""

    READING_KEYS: ClassVar[tuple[str, ...]] = (
        *("name", "path", "image_size", "channels", "format", "train", "test"),
        *("test_fraction", "test_seed", "split_by", "label_column", "first_label", "pixel_max", "convert"),
        *("skip_unreadable", "allow_doubtful", "ignore_class"),
    )
    """The keys that decide which images are read. `rst.evaluate` has only these, and takes them over from a run."""

    name: Literal["cifar10", "cifar100", "svhn", "digits", "custom"] = key("cifar10", "set by data=NAME")
    path: UserPath | None = key(None, "the file or folder; by default a download", affects="nothing")
    format: Format | None = key(None, "read only this format, where the path holds several", affects="nothing")
    train: Text | None = key(None, "the training split: a file, folder, table or glob in data.path", affects="nothing")
    test: Text | None = key(None, "the test split, likewise", affects="nothing")
    test_fraction: FractionBelowOne = key(
        0, "hold out about this fraction of the images as the test split", affects="nothing"
    )
    test_seed: Seed = key(0, "decides which images data.test_fraction holds out", affects="nothing")
    split_by: Literal["content", "position"] = key(
        "content", "what decides whether data.test_fraction holds an image out", affects="nothing"
    )
    label_column: Text | None = key(None, "the column of a table or of Parquet with the classes", affects="nothing")
    first_label: Literal[0, 1] | None = key(None, "the first class's number, if no label is 0", affects="nothing")
    pixel_max: Positive | None = key(None, "the stored value that is white, as 4095 for 12 bits", affects="nothing")
    convert: bool = key(True, "false decodes image files for each batch, and caches no pixels", affects="nothing")
    skip_unreadable: bool = key(False, "leave broken image files out, and name them", affects="nothing")
    allow_doubtful: bool = key(False, "read data with missing shards and the like as it is", affects="nothing")
    ignore_class: Text | None = key(
        None, "the label of junk: it is no class, and pool images like it are left out", affects="nothing"
    )
    subsample: Annotated[Number, Field(ge=1)] = key(1, "use 1/subsample of the labels")
    image_size: Annotated[PositiveCount, Field(le=1024)] | None = key(None, "resize images to this side")
    channels: Literal[1, 3] | None = key(None, "convert images to grey (1) or colour (3)")
    crop_padding: Annotated[Count, Field(le=256)] = key(4, "the random crop's padding, in pixels", affects="teacher")
    flip: bool | Literal["auto"] = key(
        "auto", "mirror half of the training images; auto does, but not in MNIST's or SVHN's layout", affects="teacher"
    )
    balance: bool | Literal["auto"] = key(
        "auto",
        "draw rare classes as often as common ones; auto: if the labels are skewed, or spread over the pool",
        affects="teacher",
    )
    augment: Augmentations = key(
        (),
        "after crop and flip: a list of cutout, cutmix, resized_crop, strong, trivial_augment or import paths",
        affects="teacher",
    )
