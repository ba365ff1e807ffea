"""Which images are most worth a label, judged by a backbone's features."""

import numpy as np
import torch
from sklearn.cluster import KMeans
from torch import Tensor

from rst.teachers.spreading import NEIGHBOURS, directions, nearest

# An image is far from another if their cosine is below this fraction of that with its tenth neighbour.
_FAR = 0.4


def choose(features: Tensor, known: int, count: int, seed: int = 0) -> np.ndarray:
    """`count` more rows of `features` (N, D) to label, given that the first `known` have been chosen before.

    k-means makes as many clusters as there will be labels. The largest of those that hold no known image each give
    the image nearest to their centre. So the choice is typical, and covers the images (Hacohen et al. 2022).
    """
    vectors = directions(features).cpu().numpy()
    clusters = KMeans(known + count, n_init=max(1, 100 // (known + count)), random_state=seed).fit(vectors)
    members, chosen = clusters.labels_, list[int]()
    for cluster in np.argsort(-np.bincount(members), kind="stable"):
        if len(rows := np.flatnonzero(members == cluster)) and rows[0] >= known:
            chosen.append(rows[np.argmax(vectors[rows] @ clusters.cluster_centers_[cluster])])
    return np.array(chosen[:count], np.int64)


def are_far(features: Tensor, labelled: np.ndarray) -> np.ndarray:
    """bool (N,): the images that are much closer to ten others than to any at the rows `labelled`."""
    vectors = directions(features)
    to_labelled = nearest(vectors, vectors[torch.from_numpy(labelled)], 1)[0][:, 0]
    return (to_labelled < _FAR * nearest(vectors, vectors, NEIGHBOURS + 1)[0][:, -1]).cpu().numpy()
