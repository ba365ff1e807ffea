"""One cheap attack, for monitoring a training and for choosing among its checkpoints."""

import torch
from torch import Tensor, nn

from rst._fast.forward import chunk_size, eval_forward
from rst.attacks.freezing import frozen
from rst.attacks.noise import keyed_draw
from rst.attacks.search import misclassified
from rst.attacks.spatial import Spatial
from rst.attacks.threats import Ball


def quick_outcomes(
    model: nn.Module,
    images: Tensor,
    labels: Tensor,
    image_ids: Tensor,
    threat: Ball | Spatial,
    steps: int,
    relative_step: float | None = None,
) -> Tensor:
    """For each image, whether it is classified correctly when clean, and after `steps` steps of attack: (N, 2)."""
    with torch.inference_mode(False), torch.autocast(images.device.type, enabled=False), frozen(model):
        # Copies, since tensors that were made in inference mode cannot take part in autograd.
        images, labels = images.to(next(model.parameters()).dtype).clone(), labels.clone()
        network, chunk = eval_forward(model), chunk_size(model, images)
        with torch.no_grad():
            right = ~misclassified(network(images), labels)
        images, labels = images[right], labels[right]
        robust = right.clone()
        found = threat.find_errors(
            network, images, labels, keyed_draw(0, image_ids[right], 0), steps, relative_step, chunk
        )
        robust[right] = ~found.broken
        return torch.stack([right, robust], 1)
