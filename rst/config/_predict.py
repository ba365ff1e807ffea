"""The schema of `rst.predict`."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, model_validator

from rst.config._keys import key
from rst.config._model import ForeignModel
from rst.config._schema import Positive, PositiveCount, Section, UserPath


class ImageReading(Section):
    """The `data.*` keys that apply to single image files. Unset ones come from the checkpoint."""

    image_size: Annotated[PositiveCount, Field(le=1024)] | None = key(None, "resize images to this side")
    channels: Literal[1, 3] | None = key(None, "convert images to grey (1) or colour (3)")
    pixel_max: Positive | None = key(None, "the stored value that is white, as 4095 for 12 bits")
    convert: bool | None = key(None, "true keeps the largest central box; false is ImageNet's Resize and CenterCrop")
    skip_unreadable: bool = key(False, "leave broken image files out, and name them")


class Device(Section):
    accelerator: Literal["auto", "cpu", "gpu", "cuda", "mps"] = key("auto", "auto picks CUDA, then MPS, then the CPU")


class PredictConfig(Section):
    checkpoint: UserPath = key(..., "a run's folder or a checkpoint file")
    images: UserPath = key(..., "an image file, a folder with images at any depth, or a pattern such as 'new/*.jpg'")
    out: UserPath = key(Path("predictions.csv"), "the table to write; an earlier one is kept under another name")
    batch_size: Annotated[PositiveCount, Field(le=65_536)] | None = key(None, "by default what suits the device")
    trust: bool = key(False, "let the checkpoint name the code that builds its network")
    cache_dir: UserPath | None = key(None, "as for every command")
    model: ForeignModel = key(ForeignModel(), "what another code base's checkpoint does not say")
    data: ImageReading = key(ImageReading(), "how images are prepared; by default as in the model's training")
    trainer: Device = key(Device(), "the device")

    @model_validator(mode="after")
    def _check_out(self) -> "PredictConfig":
        if self.out.suffix.lower() != ".csv":
            raise ValueError(f"out={self.out}: the name must end in .csv")
        return self
