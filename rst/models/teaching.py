"""A stored model as the teacher of a run whose images or classes may differ from those that it was trained on."""

import torch.nn.functional as F
from torch import Tensor, nn

from rst.data.classes import output_numbers
from rst.data.image_set import ImageSet, describe_shape
from rst.errors import RstError
from rst.models.checking import check_classes, check_network
from rst.models.loading import Checkpoint
from rst.models.logits import to_logits


def as_teacher(checkpoint: Checkpoint, labelled: ImageSet) -> tuple[nn.Module, list[str]]:
    """A network that takes images like `labelled` and has an output for each of its classes; and lines to print."""
    network, feeding, name = checkpoint.model, checkpoint.feeding, f"The teacher {checkpoint.file}"
    own, given = feeding.image_shape or labelled.image_shape, labelled.image_shape
    sizes = f"{name} was trained on images of {describe_shape(own)}, and the data's are {describe_shape(given)}"
    if own[0] * given[1] != own[1] * given[0] or given[2] not in (1, own[2]):
        raise RstError(f"{sizes}. Set data.image_size and data.channels to fit it.")
    outputs = check_network(network, own, name, gradients=False).classes
    try:
        order = labelled.class_names and output_numbers(labelled.class_names, outputs, feeding.class_names, 0)
    except RstError as error:
        raise RstError(f"{name} does not know the data's classes. {error}") from error
    if not (order and feeding.class_names):
        check_classes(name, outputs, labelled.num_classes)
        order = list(range(outputs))
    lines = [f"{sizes}, so it gets them at its own size."] if own != given else []
    if order != list(range(outputs)):
        lines.append(f"{name} has other classes or another order, so its outputs are matched by name.")
    if lines:
        network = _Adapted(network, own, order).eval()
        vars(network)["learnt_images"] = checkpoint.learnt
    return network, lines


class _Adapted(nn.Module):
    def __init__(self, network: nn.Module, image_shape: tuple[int, int, int], order: list[int]) -> None:
        super().__init__()
        self.network, self.image_shape, self.order = network, image_shape, order

    def forward(self, images: Tensor) -> Tensor:
        height, width, channels = self.image_shape
        images = F.interpolate(images, (height, width), mode="area" if height <= images.shape[2] else "bilinear")
        return to_logits(self.network(images.expand(-1, channels, -1, -1).contiguous()))[:, self.order]
