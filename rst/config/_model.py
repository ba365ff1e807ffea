"""The keys that choose a network: the student's, the teacher's, and that of another code base's checkpoint."""

import re
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from rst.config._data import Augmentations
from rst.config._keys import IF_TAKEN, key, when
from rst.config._schema import Fraction, Integer, Number, Positive, PositiveCount, Section, Text, UserPath
from rst.config._training import TeacherSchedule

_Depth = Annotated[Integer, Field(le=1000)]
_Width = Annotated[PositiveCount, Field(le=64)]
Resolution = Annotated[Integer, Field(ge=8, le=1024)]

FROZEN_BACKBONE, FROZEN_RESOLUTION = "vit_small_patch14_dinov2.lvd142m", 112
# A teacher that is trained, as teacher.model=timm is, needs a cheaper network.
_TRAINED_BACKBONE, _TRAINED_RESOLUTION = "resnet18.a1_in1k", 128

_IF_OPEN = when(lambda facts: "arguments" in facts.options["model"], "only model=custom and model=timm take any")


class _AboutAFile(Section):
    """What another code base's checkpoint does not say. Most of it also applies to a new network."""

    activation: Literal["relu", "silu"] | None = key(None, "relu or silu; by default the lineage's", IF_TAKEN)
    mean: list[Number] | None = key(None, "subtracted from the input, one number a channel", IF_TAKEN)
    std: list[Positive] | None = key(None, "divides the input, one number a channel", IF_TAKEN)
    shortcut: Literal["activated", "input"] | None = key(None, "what a PreActResNet's shortcuts read", IF_TAKEN)
    robustbench: Text | None = key(None, "the checkpoint's entry, such as Linf/Wong2020Fast", IF_TAKEN)
    weights: Text | None = key(None, "which of a checkpoint's sets of weights, such as state_dict_ema", IF_TAKEN)
    target: str | None = key(None, "with model=custom: the import path of your network", alias="_target_")
    backbone: str | None = key(None, "with model=timm: a name such as resnet18.a1_in1k", IF_TAKEN)
    resolution: Resolution | None = key(None, "with model=timm: the side that images are resized to", IF_TAKEN)

    @model_validator(mode="after")
    def _check_statistics(self) -> "_AboutAFile":
        if (self.mean is None) != (self.std is None):
            raise ValueError("Give both model.mean and model.std, or neither")
        return self


class Model(_AboutAFile):
    architecture: str = key("wrn", "set by model=NAME", IF_TAKEN)
    depth: _Depth = key(28, "of a Wide ResNet: 10, 16, 22, 28, …; of a ResNet: 18, 34, 50, …", IF_TAKEN)
    width: _Width = key(10, "of a Wide ResNet or a WhiteningNet", IF_TAKEN)
    lineage: Literal["trades", "deepmind"] = key("trades", "trades (ReLU) or deepmind (SiLU)", IF_TAKEN)
    stem: Literal["plain", "strided"] = key("plain", "strided halves the image first: a quarter of the work", IF_TAKEN)
    mirror: bool = key(False, "a trained WhiteningNet averages an image and its mirror, if data.flip", IF_TAKEN)
    normalize: bool = key(False, "standardise each channel in the first layer, by the labelled images", IF_TAKEN)
    pretrained: bool = key(False, "with model=timm: start from its published weights", IF_TAKEN)
    checkpoint: UserPath | None = key(None, "a run or a checkpoint to start from; it brings its architecture")
    from_teacher: bool | Literal["auto"] = key(
        False, "start from the teacher's weights; auto: unless checkpoint is set"
    )
    arguments: dict[str, Any] = key({}, "for your network or timm's, as +model.arguments.KEY=VALUE", _IF_OPEN)

    @model_validator(mode="after")
    def _check_choice(self) -> "Model":
        if self.architecture == "wrn" and (self.depth < 10 or self.depth % 6 != 4):
            raise ValueError(f"model.depth={self.depth}: a Wide ResNet's depth is 10, 16, 22, 28, …")
        if self.architecture in ("custom", "linear_probe"):
            raise ValueError(f"model.architecture={self.architecture}: use model=custom or teacher=pretrained")
        if self.architecture == "timm" and self.backbone is None:
            raise ValueError("model=timm needs model.backbone, such as resnet18.a1_in1k")
        return self


class ForeignModel(_AboutAFile):
    """For `rst.evaluate`. The keys of a model=NAME are checked against the checkpoint, which has its own shape."""

    arguments: dict[str, Any] | None = key(None, "for your network or timm's, as +model.arguments.KEY=VALUE")
    architecture: str | None = key(None, "set by model=NAME")
    depth: _Depth | None = key(None, "set by model=NAME")
    width: _Width | None = key(None, "set by model=NAME")
    stem: Literal["strided"] | None = key(None, "set by model=NAME")
    normalize: bool | None = key(None, "set by model=NAME")


_IF_TRAINED = when(lambda facts: facts.config.teacher.is_trained, "the teacher is not trained from scratch")
_IF_SUPERVISED = when(lambda facts: not facts.config.teacher.is_semi_supervised, "the teacher has its own views")
_IF_FUNCTION = when(lambda facts: facts.config.teacher.target, "teacher._target_ is not set")
_IF_TIMM = when(lambda facts: facts.config.teacher.model == "timm", "it belongs to teacher.model=timm")
_IF_PRETRAINED = when(lambda facts: facts.config.teacher.name == "pretrained", "it belongs to teacher=pretrained")
_IF_BACKBONE = when(
    lambda facts: (
        facts.config.teacher.name == "pretrained"
        or facts.config.teacher.model == "timm"
        or facts.config.data.ignore_class
    ),
    "it belongs to teacher=pretrained, teacher.model=timm and data.ignore_class",
)


class Teacher(Section):
    name: Literal["scratch", "semi_supervised", "pretrained", "auto"] = key("scratch", "set by teacher=NAME")
    model: str | None = key(None, "a network such as wrn40_2, resnet18 or timm; by default the student's", _IF_TRAINED)
    checkpoint: UserPath | None = key(None, "a run or a checkpoint to use in place of training a teacher")
    schedule: TeacherSchedule = key(TeacherSchedule(), "the teacher's training", _IF_TRAINED)
    augment: Augmentations | None = key(None, "as data.augment, which is the default", _IF_TRAINED, _IF_SUPERVISED)
    label_smoothing: Fraction = key(0, "of the teacher's loss", _IF_TRAINED)
    recalibrate: bool = key(False, "at the end, take BatchNorm's statistics from unaugmented images", _IF_TRAINED)
    test_examples: PositiveCount | None = key(
        None, "test images for its robust accuracy; by default the student's", affects="evaluation"
    )
    backbone: str | None = key(None, "a timm network; by default DINOv2, or a ResNet-18 to train", _IF_BACKBONE)
    resolution: Resolution | None = key(None, "the side that the backbone sees; by default 112, or 128", _IF_BACKBONE)
    spread: bool = key(True, "spread the labels over the pool before the head is fitted", _IF_PRETRAINED)
    pretrained: bool = key(False, "with teacher.model=timm: fine-tune its published weights", _IF_TIMM)
    target: str | None = key(None, "the import path of your function that returns a trained teacher", alias="_target_")
    arguments: dict[str, Any] = key({}, "for that function, as +teacher.arguments.KEY=VALUE", _IF_FUNCTION)

    @model_validator(mode="after")
    def _check_choice(self) -> "Teacher":
        self.named_model()
        if sum(map(bool, (self.name == "pretrained", self.model, self.checkpoint, self.target))) > 1:
            raise ValueError(
                "Choose only one of teacher=pretrained, teacher.model, teacher.checkpoint and teacher._target_"
            )
        if self.name == "semi_supervised" and not self.is_trained:
            raise ValueError("Choose only one of teacher=semi_supervised, teacher.checkpoint and teacher._target_")
        return self

    @property
    def kind(self) -> str:
        """Where the teacher comes from: `function`, `checkpoint`, or else its `name`."""
        return "function" if self.target else "checkpoint" if self.checkpoint else self.name

    @property
    def is_trained(self) -> bool:
        """Whether the run trains it by `schedule`."""
        return self.kind in ("scratch", "semi_supervised")

    @property
    def is_semi_supervised(self) -> bool:
        """Whether it is trained on the pool as well as on the labelled images."""
        return self.kind == "semi_supervised"

    @property
    def spreads(self) -> bool:
        """Whether it is a frozen backbone that learns from the pool too."""
        return self.name == "pretrained" and self.spread

    def backbone_keys(self) -> dict[str, Any]:
        """`backbone` and `resolution`, with the defaults in place of null."""
        is_timm = self.model == "timm"
        return {
            "backbone": self.backbone or (_TRAINED_BACKBONE if is_timm else FROZEN_BACKBONE),
            "resolution": self.resolution or (_TRAINED_RESOLUTION if is_timm else FROZEN_RESOLUTION),
        }

    def named_model(self) -> Model | None:
        """What `teacher.model` stands for: the same as that name in `model=NAME`, at any depth and width."""
        if (name := self.model) is None:
            return None
        values: dict[str, Any] = {}
        if name == "timm":
            values = {"architecture": "timm", "pretrained": self.pretrained, **self.backbone_keys()}
        elif name in ("whitening_net", "slim_whitening_net"):
            values = {"architecture": name, "width": 1, "mirror": name == "slim_whitening_net"}
        elif found := re.fullmatch(r"(resnet|preact_resnet)(\d{2,3})", name):
            values = {"architecture": found[1], "depth": found[2]}
        elif found := re.fullmatch(r"wrn(\d+)_([1-9]\d*)(_strided)?", name):
            strided = {"stem": "strided", "activation": "silu"} if found[3] else {}
            values = {"depth": found[1], "width": found[2], **strided}
        try:
            if values:
                return Model.model_validate(values)
        except ValueError:
            pass
        raise ValueError(f"teacher.model={name}: expected a name such as wrn40_2, wrn28_10, resnet18 or timm")
