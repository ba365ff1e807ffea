"""Models whose robust accuracy is known."""

import numpy as np
import torch
from torch import nn

from rst._runtime.world import World
from rst.data.image_set import ImageSet
from rst.evaluation import Suite, evaluate

CPU = World(torch.device("cpu"))


def run(model, test, threat, folder=None, **settings):
    """PGD alone and without diagnostics, unless `settings` say otherwise."""
    suite = Suite(**{"name": "pgd", "diagnostic_examples": 0, **settings})
    return evaluate(model, test, threat, suite, world=CPU, folder=folder)


def as_floats(test):
    return torch.from_numpy(test.take(np.arange(len(test)))).permute(0, 3, 1, 2) / 255


def linear_problem(classes=2, count=100, seed=0, shape=(6, 6, 3), pixels=(0, 256), wrong=0.15):
    """A linear model, and random images that it labels rightly but for a share `wrong`."""
    random = np.random.default_rng(seed)
    images = random.integers(*pixels, (count, *shape), dtype=np.uint8)
    layer = nn.Linear(images[0].size, classes)
    layer.weight.data = torch.tensor(random.normal(size=(classes, images[0].size)), dtype=torch.float32)
    layer.bias.data = -0.5 * layer.weight.data.sum(1)
    model = nn.Sequential(nn.Flatten(), layer)
    labels = model(as_floats(ImageSet(images))).argmax(1).numpy()
    labels = (labels + (random.random(count) < wrong)) % classes
    return model, ImageSet(images, labels, [f"class {number}" for number in range(classes)])


def exactly_robust(model, test, epsilon, norm="linf"):
    """The closed form: a linear margin is least at a corner of the box, or against its gradient in an ℓ2 ball."""
    weight, bias = model[1].weight.detach().double(), model[1].bias.detach().double()
    images, labels = as_floats(test).flatten(1).double()[:, None], torch.tensor(test.labels)
    slope, offset = weight[labels][:, None] - weight, bias[labels][:, None] - bias
    if norm == "linf":
        worst = (images - epsilon * slope.sign()).clamp(0, 1)
    elif norm == "l1":
        # The budget goes to the steepest pixels first, each as far as [0, 1] allows.
        order = slope.abs().argsort(2, descending=True)
        room = torch.where(slope > 0, images, 1 - images).gather(2, order)
        spent = (epsilon - (room.cumsum(2) - room)).clamp(min=0).minimum(room)
        worst = images - slope.sign() * torch.zeros_like(spent).scatter(2, order, spent)
    else:
        worst = images - epsilon * nn.functional.normalize(slope, dim=2)
        assert worst.min() >= 0 and worst.max() <= 1
    return ((slope * worst).sum(2) + offset >= 0).all(1).numpy()


class Wrapped(nn.Module):
    """`forward(model, images)` in place of the model's own."""

    def __init__(self, model, forward):
        super().__init__()
        self.model, self.function = model, forward

    def forward(self, images):
        return self.function(self.model, images)


class Counting(nn.Module):
    """Records the size of each batch, and is interrupted after `limit` of them."""

    def __init__(self, model, limit=None):
        super().__init__()
        self.model, self.limit, self.sizes = model, limit, []

    def forward(self, images):
        if len(self.sizes) == self.limit:
            raise KeyboardInterrupt
        self.sizes.append(len(images))
        return self.model(images)
