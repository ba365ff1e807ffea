"""Shuffling without state: what is drawn at a position of an endless stream is computed, never stored."""

import numpy as np


def hashed(seed: int, values: np.ndarray) -> np.ndarray:
    """64 random bits for each value (SplitMix64)."""
    bits = (values.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(seed)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def is_skewed(labels: np.ndarray) -> bool:
    """Whether one class has over three times as many images as another, by more than chance would give."""
    counts = np.bincount(labels)
    return bool(counts.max() > 3 * counts[counts > 0].min() + 2 * np.sqrt(counts.max()))


def balanced_rows(labels: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray | None:
    """`rows`, where None is all. If their classes are skewed, rows repeat until each class nears the largest."""
    classes = labels if rows is None else labels[rows]
    if not is_skewed(classes):
        return rows
    counts = np.bincount(classes)
    return np.repeat(np.arange(len(labels)) if rows is None else rows, counts.max() // counts[classes])


def shuffled_rows(positions: np.ndarray, count: int, seed: int) -> np.ndarray:
    """The rows at `positions` of a stream that passes over `count` rows again and again, each time in a new order.

    The order is a Feistel permutation, so a pool of 50 million costs no more memory or start-up time than one of 50.
    """
    passes, offsets = np.divmod(positions.ravel(), count)
    keys, rows = hashed(seed, passes), offsets.astype(np.uint64)
    half = np.uint64(max(2, ((count - 1).bit_length() + 1) // 2))
    mask = (np.uint64(1) << half) - np.uint64(1)
    pending = np.arange(len(rows))
    # It permutes a power of two; applying it again until the result is in range permutes the range.
    while len(pending):
        left, right, key = rows[pending] >> half, rows[pending] & mask, keys[pending]
        for round_ in range(6):
            left, right = right, left ^ (hashed(round_, right ^ key) & mask)
        rows[pending] = (left << half) | right
        pending = pending[rows[pending] >= count]
    return rows.astype(np.int64).reshape(positions.shape)
