"""What a reader gives: consecutive images from one source, as an array or as files that are decoded when taken."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rst.data.encoded import Encoded
from rst.data.preprocessing import Preprocessing
from rst.data.threads import in_threads


class RandomCrops(NamedTuple):
    """How to crop images for training while they are decoded from their files."""

    seeds: np.ndarray
    """One for each image."""
    are_resized: bool
    """Whether each box has a random size and shape, besides a random place."""


class ImageFileArray:
    """Image files that stand in for a uint8 array (n, H, W, C). `facts` are their `FILE_FACTS` (n,)."""

    def __init__(self, paths: list[str], preprocessing: Preprocessing, facts: np.ndarray) -> None:
        self._paths, self._preprocessing, self.facts = paths, preprocessing, facts
        self.shape: tuple[int, ...] = (len(paths), *preprocessing.image_shape)
        self.digest = f"{hashlib.sha256(facts['bytes'].tobytes()).hexdigest()}/{preprocessing.pixel_max}"

    def __len__(self) -> int:
        return len(self._paths)

    def decode(self, rows: np.ndarray, crops: RandomCrops | None) -> list[np.ndarray]:
        """The images (H, W, C) at `rows`, prepared for testing, or with `crops` for training."""

        def decode_one(index: int) -> np.ndarray:
            with Encoded(path := self._paths[rows[index]]).opened() as image:
                if crops is None:
                    return self._preprocessing.for_testing(image, path)
                return self._preprocessing.for_training(image, path, int(crops.seeds[index]), crops.are_resized)

        return list(in_threads(decode_one, range(len(rows)), chunk=2))


@dataclass(frozen=True)
class Shard:
    """Consecutive uint8 images (n, H, W, C) of a set, from the file or folder `source`."""

    images: np.ndarray | ImageFileArray
    source: Path = Path()
    identity: str = ""
    """Changes whenever the images do."""
    labels: np.ndarray | None = None
    """As the source has them: numbers, text or one-hot rows."""
    class_names: tuple[str, ...] | None = None
    unreadable: dict[int, str] = field(default_factory=dict)
    """Why some of the source's images are not in `images`, by their position. Their labels are still there."""
    paths: list[str] | None = None
    """Each image's own file, if it has one."""
    file_facts: np.ndarray | None = None
    """For images that were encoded, their `FILE_FACTS` (n,)."""
    is_centre_crop: bool = False
    """Whether they have the crop of `convert=false`."""
