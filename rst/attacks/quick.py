"""One cheap attack, for watching a training and for choosing among its checkpoints."""

import torch
from torch import Tensor, nn

from rst._fast.folding import cache_sized_chunk, fast_eval_forward
from rst.attacks.freezing import frozen
from rst.attacks.noise import keyed_draw
from rst.attacks.pgd import PGD, misclassified
from rst.attacks.spatial import Grid, Spatial
from rst.attacks.threats import Ball


def quick_outcomes(
    model: nn.Module, images: Tensor, labels: Tensor, image_ids: Tensor, threat: Ball | Spatial, steps: int
) -> Tensor:
    """(N, 2): right when clean, and right under one PGD run of `steps` or on a 3 × 3 × 3 grid."""
    with torch.inference_mode(False), torch.autocast(images.device.type, enabled=False), frozen(model):
        # Copies, since tensors that were made in inference mode cannot take part in autograd.
        images, labels = images.to(next(model.parameters()).dtype).clone(), labels.clone()
        network, chunk = fast_eval_forward(model), cache_sized_chunk(model, images)
        with torch.no_grad():
            right = ~misclassified(network(images), labels)
        images, labels = images[right], labels[right]
        robust = right.clone()
        if isinstance(threat, Spatial):
            found = Grid(threat, 3, 3).find_errors(network, images, labels)
        else:
            start = threat.sample(images, keyed_draw(0, image_ids[right], 0))
            found = PGD.for_evaluation(threat, steps).find_errors(network, images, labels, start, chunk=chunk)
        robust[right] = ~found.broken
        return torch.stack([right, robust], 1)
