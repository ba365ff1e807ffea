"""A teacher from few labels: logistic regression on a pretrained backbone's features."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rst._runtime.hardware import pick_device
from rst._runtime.world import World
from rst.data import ImageSet
from rst.data.batches import plain_batches
from rst.data.image_set import UNLABELLED
from rst.errors import RstError
from rst.models.pretrained import LinearProbe
from rst.teachers.spreading import spread_labels

_PENALTIES = (3.0, 10.0, 30.0, 100.0, 300.0, 1000.0)
# For each image, on features whose mean squared length is 1. It keeps the head from fitting the wrong labels.
_PENALTY_AN_IMAGE = 1e-4
_FOLDS = 10


def fit_linear_probe(probe: LinearProbe, labelled: ImageSet, *, flip: bool = True, world: World | None = None) -> None:
    """Fit `probe.head`. Its ℓ2 penalty is the one with the best log-likelihood on a fifth of the labelled images.

    Args:
        probe: A frozen backbone with a linear head. It is changed in place.
        labelled: Images of 1 or 3 channels, with labels.
        flip: Fit on each image's mirror image too.
        world: The device to work on. By default it is the best one.
    """
    check_channels(labelled)
    world = world or World(pick_device())
    probe.to(world.device).eval()
    views, classes = [], []
    with torch.no_grad(), world.progress("teacher's features", len(labelled)) as bar:
        for batch in plain_batches(labelled, np.arange(len(labelled)), 64, world.device):
            mirrored = [batch.images.flip(3)] if flip else []
            views.append(torch.stack([probe.features(images) for images in (batch.images, *mirrored)], 1))
            classes.append(batch.labels)
            bar.update(batch.labelled)
    features, labels = torch.cat(views), torch.cat(classes)
    mean, std = features.mean((0, 1)), features.std((0, 1)).clamp(min=1e-4)
    features = (features - mean) / std
    held = torch.from_numpy(np.random.RandomState(0).permutation(len(labels)) % 5 == 0).to(world.device)

    def held_out_loss(penalty: float) -> float:
        head = _regress(features[~held], labels[~held], probe.head.out_features, penalty)
        return F.cross_entropy(F.linear(features[held, 0], *head), labels[held]).item()

    weight, bias = _regress(features, labels, probe.head.out_features, min(_PENALTIES, key=held_out_loss))
    probe.head.load_state_dict({"weight": weight / std, "bias": bias - weight @ (mean / std)})


def check_channels(images: ImageSet) -> None:
    if images.image_shape[2] not in (1, 3):
        raise RstError(f"A pretrained backbone takes images of 1 or 3 channels, not {images.image_shape[2]}.")


def fit_head(features: Tensor, labels: np.ndarray, classes: int) -> nn.Linear:
    """Logistic regression on features (N, D), in which all classes weigh alike.

    If there are fewer `labels` than images, they are those of the first images, and are spread to the others.
    """
    if len(labels) < len(features):
        labels = spread_labels(features, labels, classes)
    targets = torch.from_numpy(labels).to(features.device)
    features, targets = features[targets != UNLABELLED], targets[targets != UNLABELLED]
    mean = features.mean(0)
    scale = (features - mean).square().sum(1).mean().sqrt().clamp(min=1e-6)
    by_class = 1 / targets.bincount(minlength=classes).clamp(min=1)
    standardised = ((features - mean) / scale)[:, None]
    weight, bias = _regress(standardised, targets, classes, _PENALTY_AN_IMAGE * len(targets), by_class)
    head = nn.utils.skip_init(nn.Linear, len(mean), classes, device=features.device)
    head.load_state_dict({"weight": weight / scale, "bias": bias - weight @ mean / scale})
    return head.requires_grad_(False)


def held_out_probabilities(features: Tensor, labels: np.ndarray, classes: int) -> np.ndarray:
    """(N, K): for each labelled image, what a head predicts that was fitted without it.

    The only image of a class is never held out, since a head without it could not know the class.
    """
    # Dealing the images out class by class gives every fold its share of each.
    folds = np.argsort(np.argsort(labels, kind="stable")) % _FOLDS
    is_alone, probabilities = np.bincount(labels)[labels] == 1, np.empty((len(labels), classes), np.float32)
    for fold in np.unique(folds):
        is_held = folds == fold
        head = fit_head(features[~is_held | is_alone], labels[~is_held | is_alone], classes)
        probabilities[is_held] = head(features[is_held]).softmax(1).cpu()
    return probabilities


def _regress(
    features: Tensor, labels: Tensor, classes: int, penalty: float, by_class: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Minimise the images' summed cross-entropy + penalty·|W|²/2. Features are (N, views, D)."""
    inputs, targets = features.flatten(0, 1), labels.repeat_interleave(features.shape[1])
    weight = inputs.new_zeros(classes, inputs.shape[1]).requires_grad_()
    bias = inputs.new_zeros(classes).requires_grad_()
    optimizer = torch.optim.LBFGS([weight, bias], max_iter=200, history_size=20, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        value = F.cross_entropy(F.linear(inputs, weight, bias), targets, by_class)
        value = value + penalty * weight.square().sum() / (2 * len(labels))
        value.backward()
        return value

    optimizer.step(loss)
    return weight.detach(), bias.detach()
