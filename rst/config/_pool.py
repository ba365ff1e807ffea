"""The keys of the pool of unlabelled images."""

from typing import Any, Literal

from pydantic import model_validator

from rst.config._data import Format
from rst.config._keys import IF_TEACHER, key, when
from rst.config._schema import Fraction, Positive, PositiveCount, Section, UserPath

_IF_SOFT = when(lambda facts: facts.config.needs_teacher_probabilities, "pool.soft is false")
_IF_FLIPPING = when(lambda facts: facts.config.data.flip, "data.flip is false")
_UNLESS_SPREAD = when(lambda facts: not facts.config.teacher.spreads, "the teacher sees each image only once")


class Pool(Section):
    name: Literal["tiny_images", "heldout", "files", "none"] = key("tiny_images", "set by pool=NAME")
    path: UserPath | None = key(None, "the file or folder of the pool's images", affects="nothing")
    format: Format | None = key(None, "read only this format, where the path holds several", affects="nothing")
    pixel_max: Positive | None = key(None, "the pool's value of white; by default data.pixel_max", affects="nothing")
    role: Literal["unused", "unlabelled", "pseudo_labelled"] = key(
        "unused", "set by the experiment; if_given is pseudo_labelled where a pool is named, and else unused"
    )
    labels: Literal["auto", "shipped", "teacher"] = key("auto", "whose labels the pool gets")
    prefer_shipped: bool = key(False, "whether labels=auto may take shipped labels", affects="nothing")
    soft: bool | Literal["auto"] = key(False, "train on the teacher's probabilities; auto: if the pool is heldout")
    temperature: Positive = key(1, "below 1, it sharpens the teacher's probabilities", _IF_SOFT)
    mirror: bool = key(
        False, "the teacher labels each image by its mirror image too", IF_TEACHER, _IF_FLIPPING, _UNLESS_SPREAD
    )
    min_confidence: Fraction = key(0, "keep the images on which the teacher is at least this sure")
    per_class: PositiveCount | None = key(None, "keep the k most confident images of each class")
    select: str = key("all", "which images to keep once they are labelled: all, auto, or your function's import path")
    drop_test_duplicates: bool | Literal["auto"] = key(
        "auto", "leave copies of test and validation images out; auto: unless data and pool are the published ones"
    )

    @property
    def is_soft(self) -> bool:
        """Held-out images always get a teacher, whose probabilities then cost nothing. Others may come with labels."""
        return self.name == "heldout" if self.soft == "auto" else self.soft

    @model_validator(mode="before")
    @classmethod
    def _resolve_role(cls, values: Any) -> Any:
        if not isinstance(values, dict) or values.get("role") != "if_given":
            return values
        is_given = values.get("name") != "none" and (values.get("name") != "files" or values.get("path") is not None)
        return values | {"role": "pseudo_labelled" if is_given else "unused"}
