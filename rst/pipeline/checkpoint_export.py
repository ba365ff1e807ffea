"""Exporting a checkpoint. Each function returns a line for the terminal."""

from pathlib import Path

import numpy as np
import torch

from rst.data.image_set import ImageSet
from rst.data.preprocessing import Preprocessing
from rst.errors import RstError
from rst.evaluation.subject import as_input
from rst.models.exporting import export_model
from rst.models.loading import Checkpoint, load_checkpoint
from rst.models.saving import save_model

_CHECKED_IMAGES = 5


def export_weights(checkpoint: Checkpoint, target: Path, trust: bool) -> str:
    """Write the network in our format, unless that file holds it already."""
    if not target.exists():
        extra = checkpoint.extra | ({} if checkpoint.is_ours else {"imported_from": checkpoint.file.name})
        save_model(checkpoint.model, target, checkpoint.description, learnt=checkpoint.learnt, **extra)
    else:
        old = load_checkpoint(target, trust=trust, own_code=checkpoint.description)
        pairs = zip(old.model.state_dict().values(), checkpoint.model.state_dict().values(), strict=False)
        if old.description != checkpoint.description or not all(torch.equal(*pair) for pair in pairs):
            raise RstError(f"export={target} already holds another model. Choose another name, or delete that file.")
    return f"The weights are in {target}"


def export_alone(checkpoint: Checkpoint, target: Path, trust: bool) -> str:
    """Write any of the three formats without reading data. A program is checked on noise of the recorded shape."""
    if target.suffix == ".safetensors":
        return export_weights(checkpoint, target, trust)
    if (reading := checkpoint.feeding.reading()) is None:
        raise RstError(f"{checkpoint.file} does not record the size of its images. Name some with data.path.")
    noise = np.random.default_rng(0).integers(256, size=(_CHECKED_IMAGES, *reading.image_shape), dtype=np.uint8)
    return export_program(checkpoint, target, ImageSet(noise), reading)


def export_program(checkpoint: Checkpoint, target: Path, test: ImageSet, preprocessing: Preprocessing) -> str:
    """Write the network as ONNX or for `torch.export`, for images like `test`."""
    difference = export_model(
        checkpoint.model,
        target,
        as_input(test.take(np.arange(min(len(test), _CHECKED_IMAGES))), torch.device("cpu")),
        class_names=checkpoint.feeding.class_names or test.class_names,
        preprocessing=preprocessing.describe(),
        **{key: checkpoint.extra.get(key) for key in ("threat", "sigma", "outside_data")},
    )
    return f"The model is in {target}. Its logits differ from the checkpoint's by at most {difference:.1g}."
