"""How much of a pool shows the labelled classes, and which of its images do.

A teacher's confidence cannot answer the first question: it is as much higher on the images that it was trained on as
it is lower on irrelevant ones. So a second, quick classifier is used, whose leave-one-out scores have a closed form.
It is kernel ridge regression on random convolutional features, with a sample of the pool as examples of no class.

Left out of the fit, a labelled image and a relevant pool image get scores from the same distribution. Irrelevant
images rarely get high ones. So the rate of high scores in the pool, over that among the labelled images, estimates
the relevant fraction (Blanchard et al. 2010). Irrelevant images that do score high make it err towards keeping more.

The fit lowers the scores of a class that is common in the pool, for its labelled images too. So each class has its own
threshold for a high score, and the pool may have any class frequencies.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from rst.data import ImageSet
from rst.data.augment import to_float

_SIDE, _PATCH, _FILTERS = 32, 5, 64
_MOST_LABELLED, _MOST_FROM_POOL = 2000, 1500
_RIDGE = 1.0
# A high score is one that this fraction of the class's labelled images reach.
_HIGH = 0.2
_BLOCK_VALUES = 1 << 22


class RelevantFraction(NamedTuple):
    estimate: float
    upper: float
    """The estimate plus two standard errors."""


class RelevanceModel:
    """It works on the CPU with a fixed seed, and reads at most 3,500 images however large the pool is."""

    def __init__(self, labelled: ImageSet, pool: ImageSet, pool_rows: np.ndarray) -> None:
        assert labelled.labels is not None
        random = np.random.default_rng(0)
        rows = np.sort(random.choice(len(labelled), min(len(labelled), _MOST_LABELLED), replace=False))
        self._sampled = np.sort(random.choice(pool_rows, min(len(pool_rows), _MOST_FROM_POOL), replace=False))
        self._pool, images = pool, _small_images(labelled, rows)
        self._filters, self._bias = _whitened_patches(images, random)
        features = self._features(torch.cat([images, _small_images(pool, self._sampled)]))
        self._mean, self._scale = features.mean(0), (features.std(0, correction=0) + 1e-3) * features.shape[1] ** 0.5
        self._examples = (features - self._mean) / self._scale

        labels = torch.from_numpy(labelled.labels[rows].astype(np.int64))
        targets = torch.zeros(len(features), labelled.num_classes)
        targets[torch.arange(len(rows)), labels] = 1
        system = self._kernel(self._examples) + _RIDGE * torch.eye(len(features))
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(system))
        self._weights = inverse @ targets
        left_out = targets - self._weights / inverse.diagonal()[:, None]

        # A class without a labelled image in the sample gets a threshold that no score reaches.
        self._counts, self._thresholds = targets.sum(0), torch.ones(labelled.num_classes)
        for each in labels.unique():
            self._thresholds[each] = left_out[: len(rows), each][labels == each].quantile(1 - _HIGH)
        self._of_labelled, self._of_sampled = (left_out - self._thresholds).tensor_split([len(rows)])

    def fraction(self) -> RelevantFraction:
        """The fraction of the pool that shows a labelled class."""
        labelled, (sampled, classes) = self._of_labelled.amax(1), self._of_sampled.max(1)
        # Among very many classes, nearly any image would score high in one by chance. The bar then rises.
        bar = labelled.median().clamp(min=0)
        expected = (labelled >= bar).float().mean().item()
        high = torch.bincount(classes[sampled >= bar], minlength=len(self._counts))
        estimate = high.sum().item() / len(sampled) / expected

        # One more high score than was seen keeps the error above zero. A class's threshold is as uncertain as its
        # labelled images are few, and matters as much as its share of the high scores.
        padded = high + self._counts / self._counts.sum()
        of_thresholds = ((padded / padded.sum()).square() / self._counts.clamp(min=1)).sum() * (1 - _HIGH) / _HIGH
        error = padded.sum() / len(sampled) / expected * (of_thresholds + 1 / padded.sum()).sqrt()
        return RelevantFraction(min(1, estimate), estimate + 2 * error.item())

    def scores(self, rows: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """How much the pool's `rows` (n,) look like the labelled images of `classes` (n,). Above 0 is high."""
        scores = []
        for first in range(0, len(rows), 1024):
            block = rows[first : first + 1024]
            features = (self._features(_small_images(self._pool, block)) - self._mean) / self._scale
            values = self._kernel(features) @ self._weights - self._thresholds
            # The fit has pulled the sampled images towards 0, so they get their leave-one-out scores.
            was_sampled = np.flatnonzero(np.isin(block, self._sampled))
            values[was_sampled] = self._of_sampled[np.searchsorted(self._sampled, block[was_sampled])]
            scores.append(values.numpy()[np.arange(len(block)), classes[first : first + 1024]])
        return np.concatenate(scores)

    def _features(self, images: Tensor) -> Tensor:
        """How strongly each filter and its negative respond in each cell of a 3×3 grid (Coates et al. 2011)."""
        pooled = []
        for block in images.split(64):
            responses = F.conv2d(block, self._filters, self._bias, stride=2)
            pooled.append(torch.cat([F.avg_pool2d(each.sub(0.5).relu_(), 6, 4) for each in (responses, -responses)], 1))
        return torch.cat(pooled).flatten(1).sqrt()

    def _kernel(self, features: Tensor) -> Tensor:
        return torch.cdist(features, self._examples).square_().mul_(-0.5).exp_()


def _small_images(images: ImageSet, rows: np.ndarray) -> Tensor:
    size, blocks = max(1, _BLOCK_VALUES // math.prod(images.image_shape)), []
    for first in range(0, len(rows), size):
        block = to_float(torch.from_numpy(images.take(rows[first : first + size])))
        if block.shape[2:] != (_SIDE, _SIDE):
            block = F.interpolate(block, (_SIDE, _SIDE), mode="bilinear", antialias=True)
        blocks.append(block)
    return torch.cat(blocks).contiguous(memory_format=torch.channels_last)


def _whitened_patches(images: Tensor, random: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Filters and biases that compare a whitened patch with random whitened patches of `images`, at unit variance."""
    patches = F.unfold(images[:: math.ceil(len(images) / 300)], _PATCH, stride=3).transpose(1, 2).flatten(0, 1).double()
    mean = patches.mean(0)
    variances, directions = torch.linalg.eigh(torch.cov(patches.T))
    whitening = directions / (variances + 1e-3).sqrt()
    chosen = (patches[random.integers(len(patches), size=_FILTERS)] - mean) @ whitening
    filters = F.normalize(chosen, dim=1) @ whitening.T
    return filters.float().view(_FILTERS, -1, _PATCH, _PATCH), -(filters @ mean).float()
