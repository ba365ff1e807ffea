"""The keys that choose a network: the student's, the teacher's, and that of another code base's checkpoint."""

import re
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from rst.config._keys import IF_TAKEN, key, when
from rst.config._schema import Integer, Number, Positive, PositiveCount, Section, UserPath
from rst.config._training import TeacherSchedule


class Model(Section):
    architecture: str = key("wrn", "set by model=NAME", IF_TAKEN)
    depth: Annotated[Integer, Field(le=1000)] = key(28, "of a Wide ResNet: 10, 16, 22, 28, …", IF_TAKEN)
    width: Annotated[PositiveCount, Field(le=64)] = key(10, "of a Wide ResNet", IF_TAKEN)
    lineage: Literal["trades", "deepmind"] = key("trades", "trades (ReLU) or deepmind (SiLU)", IF_TAKEN)
    activation: Literal["relu", "silu"] | None = key(None, "relu or silu; by default the lineage's", IF_TAKEN)
    stem: Literal["plain", "strided"] = key("plain", "strided halves the image first: a quarter of the work", IF_TAKEN)
    normalize: bool = key(False, "standardise each channel in the first layer")
    target: str | None = key(None, "with model=custom: the import path of your network", alias="_target_")
    arguments: dict[str, Any] = key({}, "for your network, as +model.arguments.KEY=VALUE")

    @model_validator(mode="after")
    def _check_depth(self) -> "Model":
        if self.architecture == "wrn" and (self.depth < 10 or self.depth % 6 != 4):
            raise ValueError(f"model.depth={self.depth}: a Wide ResNet's depth is 10, 16, 22, 28, …")
        return self


class ForeignModel(Section):
    """What another code base's checkpoint does not say."""

    activation: Literal["relu", "silu"] | None = key(None, "relu or silu; by default as the file's lineage has it")
    mean: list[Number] | None = key(None, "subtracted from the input, one number a channel")
    std: list[Positive] | None = key(None, "divides the input, one number a channel")


_IF_TRAINED = when(
    lambda facts: facts.config.teacher.name == "scratch" and facts.config.teacher.checkpoint is None,
    "the teacher is not trained from scratch",
)
_IF_PRETRAINED = when(lambda facts: facts.config.teacher.name == "pretrained", "it belongs to teacher=pretrained")


class Teacher(Section):
    name: Literal["scratch", "pretrained"] = key("scratch", "set by teacher=NAME")
    model: str | None = key(None, "a network such as wrn40_2; by default the student's", _IF_TRAINED)
    checkpoint: UserPath | None = key(None, "a run or a checkpoint to use in place of training a teacher")
    schedule: TeacherSchedule = key(TeacherSchedule(), "the teacher's training", _IF_TRAINED)
    backbone: str = key("resnet18.a1_in1k", "the timm network under the linear head", _IF_PRETRAINED)
    resolution: Annotated[Integer, Field(ge=8, le=1024)] = key(128, "the side that the backbone sees", _IF_PRETRAINED)

    @model_validator(mode="after")
    def _check_choice(self) -> "Teacher":
        if self.model is not None:
            size = re.fullmatch(r"wrn(\d+)_([1-9]\d*)", self.model)
            if not size or int(size[1]) < 10 or int(size[1]) % 6 != 4:
                raise ValueError(f"teacher.model={self.model}: expected a name such as wrn40_2 or wrn28_10")
        if (self.name == "pretrained") + (self.model is not None) + (self.checkpoint is not None) > 1:
            raise ValueError("Choose only one of teacher=pretrained, teacher.model and teacher.checkpoint")
        return self

    @property
    def chosen(self) -> bool:
        return self.name != "scratch" or self.model is not None or self.checkpoint is not None
