"""Image files that stay as they are, and are decoded whenever they are taken (`data.convert=false`)."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rst._runtime.storage import locked, memo_path
from rst.data.array_memo import recall_array, remember_array
from rst.data.encoded import Encoded, UnreadableImage
from rst.data.hashes import FILE_FACTS, short_hash
from rst.data.origins import PackedPaths
from rst.data.preprocessing import Preprocessing
from rst.data.readers.base import Options
from rst.data.readers.encoded_images import decoded_with_facts
from rst.data.readers.listing import ListedFile
from rst.data.stores import RandomCrops, progress
from rst.data.threads import in_threads

# What is remembered of a readable file, under a hash of its path, size and times.
_RECORD = np.dtype([("stamp", "<u8"), ("facts", FILE_FACTS)])


class ImageFileArray:
    """Stands in for a uint8 array (n, H, W, C). `facts` are those that `checked_files` gives for the paths."""

    def __init__(self, paths: PackedPaths, preprocessing: Preprocessing, facts: np.ndarray) -> None:
        self._paths, self._preprocessing = paths, preprocessing
        self.shape: tuple[int, ...] = (len(paths), *preprocessing.image_shape)
        self.digest = f"{hashlib.sha256(facts['bytes'].tobytes()).hexdigest()}/{preprocessing.pixel_max}"

    def __len__(self) -> int:
        return len(self._paths)

    def decode(self, rows: np.ndarray, crops: RandomCrops | None) -> np.ndarray:
        """The images (n, H, W, C) at `rows`, prepared for testing, or with `crops` for training."""
        images = np.empty((len(rows), *self.shape[1:]), np.uint8)

        def decode_one(index: int) -> None:
            path = self._paths[rows[index]]
            if crops is None:
                images[index] = self._preprocessing.read(path)
                return
            with Encoded(path).opened() as image:
                images[index] = self._preprocessing.for_training(
                    image, path, int(crops.seeds[index]), crops.are_resized
                )

        list(in_threads(decode_one, range(len(rows)), chunk=2))
        return images


def checked_files(files: Sequence[ListedFile], folder: Path, options: Options) -> tuple[np.ndarray, dict[int, str]]:
    """The `FILE_FACTS` of each readable file, and from the position of each other file to why it is unreadable.

    A file is read and decoded when it is first seen, so that a broken one stops a run at its start and not hours into
    it. Its record then serves for as long as the file keeps its path, size and times.
    """
    stamps = np.array([short_hash(os.fsencode(repr(file[1:]))) for file in files], "<u8")
    index = memo_path(options.cache_dir, "checked files", str(folder.absolute()), options.pixel_max)
    in_8_bits, unreadable = Preprocessing((1, 1, 3), pixel_max=options.pixel_max).upright_in_8_bits, {}

    def check(row: int) -> tuple[int, np.void] | None:
        try:
            return int(stamps[row]), decoded_with_facts(Encoded(files[row].path), in_8_bits)[1]
        except UnreadableImage as error:
            unreadable[row] = error.reason
            return None

    with locked(index.with_suffix(".lock"), f"a check of the images in {folder}"):
        if (records := recall_array(index)) is None:
            records = np.empty(0, _RECORD)
        unknown, new = np.flatnonzero(~np.isin(stamps, records["stamp"])), []
        try:
            with progress(f"Checking {folder.name}", len(unknown)) as bar:
                for record in in_threads(check, unknown.tolist()):
                    new += [record] if record else []
                    bar.update()
        finally:
            # What an interrupted check has found is kept too.
            if new:
                records = np.sort(np.concatenate([records, np.array(new, _RECORD)]), order="stamp")
                remember_array(index, records)
    return records["facts"][np.searchsorted(records["stamp"], np.delete(stamps, list(unreadable)))], unreadable
