"""Image files that stay as they are, and are decoded whenever they are taken (`data.convert=false`)."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rst._runtime.storage import digest_of, locked, memo_path
from rst.data.array_memo import recall_array, remember_array
from rst.data.encoded import Encoded, UnreadableImage, each_decoded
from rst.data.hashes import FILE_FACTS, short_hash
from rst.data.preprocessing import Preprocessing
from rst.data.readers.base import Options
from rst.data.readers.encoded_images import decoded_with_facts, shape_for
from rst.data.readers.listing import ListedFile
from rst.data.shards import ImageFileArray, Shard
from rst.data.stores import progress

# What is remembered of a readable file, under a hash of its path, size and times.
_RECORD = np.dtype([("stamp", "<u8"), ("facts", FILE_FACTS)])


def read(files: Sequence[ListedFile], folder: Path, options: Options) -> Shard:
    preprocessing = Preprocessing(shape_for((), options, folder)[0], convert=False, pixel_max=options.pixel_max)
    facts, unreadable = _checked(files, folder, options)
    paths = [file.path for row, file in enumerate(files) if row not in unreadable]
    images = ImageFileArray(paths, preprocessing, facts)
    return Shard(images, folder, digest_of([images.digest, images.shape]), unreadable=unreadable, file_facts=facts)


def _checked(files: Sequence[ListedFile], folder: Path, options: Options) -> tuple[np.ndarray, dict[int, str]]:
    """The `FILE_FACTS` of each readable file, and from the position of each other file to why it is unreadable.

    A file is read and decoded when it is first seen, so that a broken one stops a run at its start and not hours into
    it. Its record then serves for as long as the file keeps its path, size and times.
    """
    stamps = np.array([short_hash(os.fsencode(repr(file[1:]))) for file in files], "<u8")
    index = memo_path(options.cache_dir, "checked files", str(folder.absolute()), options.pixel_max)
    in_8_bits, unreadable = Preprocessing((1, 1, 3), pixel_max=options.pixel_max).upright_in_8_bits, {}
    with locked(index.with_suffix(".lock"), f"a check of the images in {folder}"):
        if (records := recall_array(index)) is None:
            records = np.empty(0, _RECORD)
        unknown, new = np.flatnonzero(~np.isin(stamps, records["stamp"])).tolist(), []
        results = each_decoded(lambda row: decoded_with_facts(Encoded(files[row].path), in_8_bits)[1], unknown)
        try:
            for row, result in zip(unknown, progress(f"Checking {folder.name}", len(unknown), results), strict=True):
                if isinstance(result, UnreadableImage):
                    unreadable[row] = result.reason
                else:
                    new.append((stamps[row], result))
        finally:
            # What an interrupted check has found is kept too.
            if new:
                records = np.sort(np.concatenate([records, np.array(new, _RECORD)]), order="stamp")
                remember_array(index, records)
    return records["facts"][np.searchsorted(records["stamp"], np.delete(stamps, list(unreadable)))], unreadable
