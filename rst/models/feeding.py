"""The record in a model's file of how it was fed, which evaluation, prediction, export and teachers all follow."""

from typing import Any

from pydantic import ConfigDict

from rst.config import Attack, Threat
from rst.config._schema import Positive, PositiveCount, Section, Text
from rst.data.image_set import ImageSet
from rst.data.preprocessing import Preprocessing


class _FileReading(Section):
    convert: bool = True
    pixel_max: Positive | None = None


class Feeding(Section):
    """What a model's input and output mean. A field is None where the file does not say.

    The fields' names are keys of `extra` in a model's file, so a file that lacks one means the value below.
    """

    model_config = ConfigDict(extra="ignore")

    class_names: tuple[Text, ...] | None = None
    image_shape: tuple[PositiveCount, PositiveCount, PositiveCount] | None = None
    """(H, W, C)."""
    preprocessing: _FileReading = _FileReading()
    """The crop that its test images really got, and the stored value that was white."""
    threat: dict[str, Any] | None = None
    """The `threat.*` keys of its training."""
    sigma: Positive | None = None
    """Of the Gaussian noise that it was trained under."""

    @classmethod
    def of_training(
        cls, labelled: ImageSet, *, test: ImageSet, threat: Threat | None = None, attack: Attack | None = None
    ) -> "Feeding":
        """The record of a model that is trained on `labelled`, and whose run scores it on `test`."""
        return cls(
            class_names=labelled.class_names,
            image_shape=labelled.image_shape,
            preprocessing=_FileReading(**test.preprocessing.keys()),
            threat={key: value for key, value in threat.plain().items() if value is not None} if threat else None,
            sigma=attack.sigma if attack and attack.name == "gaussian" else None,
        )

    def as_extra(self) -> dict[str, Any]:
        """Plain JSON, for the keywords of `save_model`."""
        return self.model_dump(mode="json", exclude_none=True)

    def reading(self, image_size: int | None = None, channels: int | None = None, **keys: Any) -> Preprocessing | None:
        """How a file becomes this model's pixels, or None if its size is not known.

        The arguments are the `data.*` keys that the user has typed, which win over the record.
        """
        if self.image_shape is None:
            return None
        height, width, depth = self.image_shape
        shape = (image_size or height, image_size or width, channels or depth)
        return Preprocessing(shape, **self.preprocessing.model_dump() | keys)
