"""Finding copies of some reference images, even if they were mirrored, shifted, rescaled, brightened or compressed.

Two images are compared by the cosine between their patterns: the low spatial frequencies of their grey middles, with
the lowest ones damped, since unrelated photographs share those. A coarse pattern picks a few candidates among the
reference images. A finer one is then aligned with each candidate over a grid of shifts, scales and the mirror image.

A high cosine alone does not make a copy, because different digits or scans look alike too. The distance, which is one
minus the cosine, must also be small for a pattern of so little detail, and far smaller than that to the other images.
"""

from collections.abc import Iterator
from math import prod
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from rst.data.image_set import ImageSet

_MIN_SIMILARITY = 0.89
# Below this side, different images agree in so many of their few pixels that only a far closer match is a copy.
_SMALL_SIDE, _MIN_SIMILARITY_IF_SMALL = 16, 0.995
# The distance that a copy may have for each wave that its pattern has. Photographs have about 30, and digits about 8.
_DISTANCE_PER_WAVE = 0.003
_CANDIDATES = 8
# The other images are the reference images and a sample of the searched ones. The distance is to the farthest of k
# candidates among them, so fewer than k twins or frames of a scene do not hide a copy. k grows with the number of
# images, but stays below the size of a class, whose images may all look alike.
_SAMPLE, _FEWEST_AROUND, _MOST_AROUND = 2000, 8, 32
# Images are first resampled to this side. Shifts are in its pixels, and a pattern leaves a border of 4 of them unread.
_SIDE, _MIDDLE = 32, 24
_BLOCK_VALUES = 1 << 23
_CPU = torch.device("cpu")


class Matches(NamedTuple):
    """For each of N images, its closest reference image."""

    test_rows: np.ndarray
    similarity: np.ndarray
    """From -1 to 1."""
    is_copy: np.ndarray


class _Views:
    """The patterns of an image under every pair of `shifts`, at each of `scales`, from frequencies² cosine waves."""

    def __init__(
        self, frequencies: int, shifts: tuple[float, ...], scales: tuple[float, ...], device: torch.device
    ) -> None:
        steps, waves = torch.arange(_MIDDLE) + 0.5, torch.arange(frequencies)
        cosines = (torch.pi * waves[:, None] * steps / _MIDDLE).cos()
        centred = torch.tensor(scales)[:, None, None] * (steps - _MIDDLE / 2) + torch.tensor(shifts)[:, None]
        places = (centred + (_SIDE - 1) / 2).clamp(0, _SIDE - 1)
        bases = cosines @ (1 - (places[..., None] - torch.arange(_SIDE)).abs()).clamp(min=0)
        self._bases = bases.flatten(1, 2).to(device)
        self._shape = len(shifts), frequencies, len(shifts), frequencies
        self._weights = (waves[:, None] ** 2 + waves**2).sqrt().to(device)
        self.mirror = ((-1.0) ** waves.repeat(frequencies)).to(device)
        """Multiplying a pattern by this gives the pattern of the mirror image."""

    def __call__(self, grey: Tensor) -> Tensor:
        """(N, 32, 32) to unit vectors (N, views, frequencies²). A blank image gives zeros."""
        # Each scale takes two large products, which is far quicker than two small ones for each image.
        halves = (grey.flatten(0, 1) @ self._bases.mT).unflatten(1, grey.shape[:2]).mT.flatten(1, 2)
        waves = (halves @ self._bases.mT).view(len(self._bases), len(grey), *self._shape).permute(1, 0, 2, 4, 5, 3)
        patterns = waves.contiguous().mul_(self._weights).flatten(4).flatten(1, 3)
        return patterns.div_(patterns.norm(dim=2, keepdim=True).clamp_(min=1))


class _Index(NamedTuple):
    """The patterns of N images as they are."""

    coarse: Tensor
    fine: Tensor


class DuplicateFinder:
    """Holds 180 numbers for each reference image, on `device`. `cache_dir` remembers the hashes of large sets."""

    def __init__(self, reference: ImageSet, device: torch.device = _CPU, cache_dir: Path | None = None) -> None:
        self._device, self._cache_dir, self._classes = device, cache_dir, reference.num_classes
        self._coarse = _Views(6, (-1.5, 0, 1.5), (1.0,), device)
        self._fine = _Views(12, (-2, -1, 0, 1, 2), (0.88, 0.94, 1.0, 1.06, 1.13), device)
        # Exact copies are left out of the index, or they would crowd out the other candidates.
        hashes = reference._hashes(cache_dir)
        self._rows = np.sort(np.unique(hashes[:, 0], return_index=True)[1])
        self._index = self._indexed(reference, self._rows)
        self._hashes, places = np.unique(hashes, return_index=True)
        self._row_of_hash = places // hashes.shape[1]
        self._around: tuple[ImageSet, _Index] | None = None

    def match(self, images: ImageSet, rows: np.ndarray) -> Matches:
        """Compare the images at `rows` (n,) with the reference images. No row's result depends on the other rows."""
        closest, similarity = (each[:, 0] for each in self._ranked(images, rows, self._index, _CANDIDATES))
        closest = self._rows[closest]
        hashes = images.subset(rows)._hashes(self._cache_dir)
        places = np.searchsorted(self._hashes, hashes).clip(max=len(self._hashes) - 1)
        same_as = np.where(self._hashes[places] == hashes, self._row_of_hash[places], -1).max(1)
        is_copy = same_as >= 0
        closest[is_copy], similarity[is_copy] = same_as[is_copy], 1

        least = _MIN_SIMILARITY if min(images.image_shape[:2]) >= _SMALL_SIDE else _MIN_SIMILARITY_IF_SMALL
        if len(suspects := np.flatnonzero(~is_copy & (similarity >= least))):
            around = self._images_around(images)
            count = min(max(len(around.fine) // max(20, 2 * self._classes), _FEWEST_AROUND), _MOST_AROUND)
            others = self._ranked(images, rows[suspects], around, count)[1][:, -1]
            waves = 1 / self._indexed(images, rows[suspects]).fine.pow(4).sum(1).cpu().numpy()
            # The margin keeps rounding errors from deciding among images that all have one pattern.
            distance = 1 - similarity[suspects] + 1e-4
            is_copy[suspects] = (distance < _DISTANCE_PER_WAVE * waves) & (distance < (1 - others) ** 2 / 2)
        return Matches(closest, similarity, is_copy)

    def _images_around(self, images: ImageSet) -> _Index:
        """The reference images and a sample of `images`, which shows how alike they are where the former are few."""
        if self._around is None or self._around[0] is not images:
            rows = np.unique(np.linspace(0, len(images) - 1, _SAMPLE).astype(np.int64))
            rows = rows[np.unique(images.subset(rows)._hashes(self._cache_dir)[:, 0], return_index=True)[1]]
            parts = zip(self._index, self._indexed(images, np.sort(rows)), strict=True)
            self._around = images, _Index(*map(torch.cat, parts))
        return self._around[1]

    def _indexed(self, images: ImageSet, rows: np.ndarray) -> _Index:
        plain = _Views(6, (0,), (1.0,), self._device), _Views(12, (0,), (1.0,), self._device)
        blocks = [[view(grey)[:, 0] for view in plain] for grey in self._grey_blocks(images, rows)]
        return _Index(*map(torch.cat, zip(*blocks, strict=True)))

    def _ranked(self, images: ImageSet, rows: np.ndarray, index: _Index, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Each image's candidates in the index and their similarities, both (n, count), the closest first."""
        candidates, similarities = [], []
        is_even = self._coarse.mirror > 0
        even, odd = index.coarse[:, is_even].T.contiguous(), index.coarse[:, ~is_even].T.contiguous()
        # A CPU is quickest while the scores fit in its cache, and a GPU when it gets them all at once.
        step = max(1, (1 << (17 if self._device.type == "cpu" else 26)) // (5 * len(index.coarse)))
        for grey in self._grey_blocks(images, rows):
            # The centre and the four corners of the grid of shifts find the same candidates as all nine.
            coarse = self._coarse(grey)[:, ::2]
            # Mirroring changes only the sign of the odd waves' part of a cosine, so one product serves both ways.
            parts = zip(coarse[..., is_even].split(step), coarse[..., ~is_even].split(step), strict=True)
            scores = torch.cat([(ours @ even).add_((others @ odd).abs_()).amax(1) for ours, others in parts])
            closest = scores.topk(min(count, scores.shape[1])).indices
            patterns = index.fine[closest]
            both_ways = torch.cat([patterns, patterns * self._fine.mirror], 1) @ self._fine(grey).mT
            similarity, order = both_ways.amax(2).unflatten(1, (2, -1)).amax(1).sort(descending=True, stable=True)
            candidates.append(closest.gather(1, order))
            similarities.append(similarity)
        return torch.cat(candidates).cpu().numpy(), torch.cat(similarities).cpu().numpy()

    def _grey_blocks(self, images: ImageSet, rows: np.ndarray) -> Iterator[Tensor]:
        """Blocks of grey images (n, 32, 32), in grey levels around a mean of 0."""
        size = min(64 if self._device.type == "cpu" else 1024, max(1, _BLOCK_VALUES // prod(images.image_shape)))
        for first in range(0, len(rows), size):
            pixels = torch.from_numpy(images.take(rows[first : first + size])).to(self._device).float()
            grey = (pixels @ pixels.new_full((pixels.shape[3],), 1 / pixels.shape[3]))[:, None]
            if grey.shape[2:] != (_SIDE, _SIDE):
                grey = F.interpolate(grey, (_SIDE, _SIDE), mode="bilinear", antialias=True)
            yield (grey - grey.mean((2, 3), keepdim=True))[:, 0]
