"""Students trained as the published code bases do it: float32, default layout, eager, and PIL for every image."""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn
from torchvision import transforms

from rst.data import ImageSet
from rst.data.splits import channel_statistics
from rst.models import WideResNet


class Recipe(NamedTuple):
    loss: Callable[[nn.Module, Tensor, Tensor, float], Tensor]
    rate: Callable[[float], float]
    """From the share of the training that is done."""
    nesterov: bool
    batch_size: int


def _trades(network: nn.Module, clean: Tensor, labels: Tensor, epsilon: float) -> Tensor:
    def divergence(attacked: Tensor, reference: Tensor) -> Tensor:
        return F.kl_div(attacked.log_softmax(1), reference.softmax(1), reduction="batchmean")

    network.eval()
    perturbed = clean + 0.001 * torch.randn_like(clean)
    for _ in range(10):
        [gradient] = torch.autograd.grad(divergence(network(perturbed.requires_grad_()), network(clean)), perturbed)
        perturbed = (perturbed.detach() + 0.007 * gradient.sign()).clamp(clean - epsilon, clean + epsilon).clamp(0, 1)
    network.train()
    attacked, logits = network(perturbed), network(clean)
    return F.cross_entropy(logits, labels) + 6 * divergence(attacked, logits)


def _noisy_fgsm(network: nn.Module, clean: Tensor, labels: Tensor, epsilon: float) -> Tensor:
    noisy = (clean + 2 * epsilon * (2 * torch.rand_like(clean) - 1)).clamp(0, 1).requires_grad_()
    [gradient] = torch.autograd.grad(F.cross_entropy(network(noisy), labels), noisy)
    return F.cross_entropy(network((noisy.detach() + epsilon * gradient.sign()).clamp(0, 1)), labels)


# TRADES has the laptop budget's batch of 32: with the paper's 256, a training of minutes would have a few dozen steps.
PAPER = Recipe(_trades, lambda done: 0.05 * (1 + np.cos(np.pi * done)), nesterov=True, batch_size=32)
NFGSM = Recipe(_noisy_fgsm, lambda done: 0.4 * min(done, 1 - done), nesterov=False, batch_size=128)


def train(
    recipe: Recipe, labelled: ImageSet, pool: ImageSet, epsilon: float, examples: int, seed: int
) -> tuple[nn.Module, float]:
    """A WRN-10-1, and the seconds that its steps took. Half of each batch is `pool`, with the teacher's labels."""
    torch.manual_seed(seed)
    random = np.random.default_rng(seed)
    mean, std = channel_statistics(labelled)
    network = WideResNet(10, 1, mean=mean, std=std)
    optimizer = torch.optim.SGD(network.parameters(), 0.1, 0.9, weight_decay=5e-4, nesterov=recipe.nesterov)
    augment = transforms.Compose(
        [transforms.RandomCrop(32, 4), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
    )
    steps, started = examples // recipe.batch_size, time.perf_counter()
    for step in range(steps):
        halves = [each.subset(random.integers(len(each), size=recipe.batch_size // 2)) for each in (labelled, pool)]
        images = [augment(Image.fromarray(image)) for half in halves for image in half.take(np.arange(len(half)))]
        labels = torch.cat([torch.tensor(half.labels) for half in halves])
        optimizer.param_groups[0]["lr"] = recipe.rate((step + 0.5) / steps)
        optimizer.zero_grad()
        recipe.loss(network, torch.stack(images), labels, epsilon).backward()
        optimizer.step()
    return network.eval(), time.perf_counter() - started
