"""The keys of the labelled data and of the pool."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field

from rst.config._keys import key
from rst.config._schema import Count, Number, PositiveCount, Section, Share, UserPath


def _as_list(value: Any) -> Any:
    """`data.augment=cutout` means `[cutout]`, and `null` means none."""
    return () if value is None else (value,) if isinstance(value, str) else value


class Data(Section):
    READING_KEYS: ClassVar[tuple[str, ...]] = ("name", "path", "image_size", "channels")
    """The keys that say which images are read. `rst.evaluate` has only these, and takes them over from a run."""

    name: Literal["cifar10", "cifar100", "svhn", "digits", "custom"] = key("cifar10", "set by data=NAME")
    path: UserPath | None = key(None, "the file or folder; by default a download", affects="nothing")
    subsample: Annotated[Number, Field(ge=1)] = key(1, "use 1/subsample of the labels")
    image_size: Annotated[PositiveCount, Field(le=1024)] | None = key(None, "resize images to this side")
    channels: Literal[1, 3] | None = key(None, "convert images to grey (1) or colour (3)")
    crop_padding: Annotated[Count, Field(le=256)] = key(4, "the random crop's padding, in pixels", affects="teacher")
    flip: bool = key(True, "mirror half of the training images", affects="teacher")
    augment: Annotated[tuple[str, ...], BeforeValidator(_as_list), Field(max_length=32)] = key(
        (),
        "after crop and flip: a list of cutout, cutmix, resized_crop, trivial_augment or import paths",
        affects="teacher",
    )


class Pool(Section):
    name: Literal["tiny_images", "heldout", "files", "none"] = key("tiny_images", "set by pool=NAME")
    path: UserPath | None = key(None, "the file or folder of the pool's images", affects="nothing")
    role: Literal["unused", "unlabelled", "pseudo_labelled"] = key("unused", "set by the experiment")
    labels: Literal["auto", "shipped", "teacher"] = key("auto", "whose labels the pool gets")
    prefer_shipped: bool = key(False, "whether labels=auto may take shipped labels", affects="nothing")
    soft: bool = key(False, "train on the teacher's probabilities instead of its classes")
    min_confidence: Share = key(0, "keep the images on which the teacher is at least this sure")
    per_class: PositiveCount | None = key(None, "keep the k most confident images of each class")
