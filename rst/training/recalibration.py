"""BatchNorm's statistics for the images that a network will see, where it was trained on strongly augmented ones."""

import math

import numpy as np
import torch
from torch import nn
from torch.optim.swa_utils import update_bn

from rst.data import ImageSet
from rst.data.batches import plain_batches

_MOST_IMAGES, _BATCH_SIZE = 2048, 128


def recalibrate(network: nn.Module, images: ImageSet, device: torch.device) -> None:
    """Replace the running statistics by their means over batches of these images. The weights stay as they are."""
    # The batches weigh alike, so they have equal sizes. They are shuffled, since the images may be sorted by class.
    rows = np.random.default_rng(0).permutation(len(images))[:_MOST_IMAGES]
    parts = np.array_split(rows, math.ceil(len(rows) / _BATCH_SIZE))
    batches = (next(plain_batches(images, np.sort(part), len(part), device)).images for part in parts)
    dtype = next(network.parameters()).dtype
    update_bn((each.to(dtype) for each in batches), network.to(device))
