"""Spreading a few labels to similar images, over the graph of their nearest neighbours (Zhou et al. 2004)."""

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from torch import Tensor

from rst.data.image_set import UNLABELLED

GRAPH_SIZE = 20_000
"""The most images in a graph. Its cost grows with the square of their number, so a larger pool gives a sample."""
NEIGHBOURS = 10
_DECAY, _STEPS = 0.95, 100
_BLOCK_VALUES = 1 << 24


def directions(features: Tensor) -> Tensor:
    """Features (N, D), centred and scaled to length 1. Unrelated images then have a cosine near 0."""
    return F.normalize(features - features.mean(0), dim=1)


def nearest(queries: Tensor, among: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """For each of the unit vectors (N, D), the cosines and rows (N, count) of its nearest ones, the nearest first."""
    blocks = queries.split(max(1, _BLOCK_VALUES // len(among)))
    cosines, rows = zip(*((block @ among.T).topk(min(count, len(among))) for block in blocks), strict=True)
    return torch.cat(cosines), torch.cat(rows)


def spread_labels(features: Tensor, labels: np.ndarray, classes: int) -> np.ndarray:
    """A class for each of the N images with these features (N, D), of which the first ones have `labels` and keep them.

    With W the normalised graph and Y the one-hot labels, it solves Z = Y + 0.95·W·Z and takes each row's largest.
    An image that no path joins to a labelled one gets -1.
    """
    vectors, count = directions(features), len(features)
    cosines, rows = (each.cpu().numpy() for each in nearest(vectors, vectors, NEIGHBOURS + 1))
    starts = np.arange(count).repeat(rows.shape[1])
    weights = cosines.ravel().clip(min=0) ** 3 * (starts != rows.ravel())
    graph = sparse.csr_array((weights, (starts, rows.ravel())), (count, count))
    graph = graph + graph.T
    by_degree = sparse.diags_array(graph.sum(1).clip(min=1e-12) ** -0.5)
    graph = by_degree @ graph @ by_degree

    known = np.zeros((count, classes), np.float32)
    known[np.arange(len(labels)), labels] = 1
    scores = known
    for _ in range(_STEPS):
        scores = known + _DECAY * (graph @ scores)
    # Every class gets the same total, so that one with many labels does not flood the others.
    scores /= scores.sum(0).clip(min=1e-12)
    spread = np.where(scores.any(1), scores.argmax(1), UNLABELLED)
    return np.concatenate([labels, spread[len(labels) :]])
