"""Image files without labels, listed and then decoded a batch at a time, as prediction needs them."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from rst.data.bad_files import file_errors
from rst.data.encoded import UnreadableImage, each_decoded
from rst.data.origins import relative_name, root_of
from rst.data.preprocessing import Preprocessing
from rst.data.read_log import ReadLog
from rst.data.readers.leftovers import describe_left_out, left_out
from rst.data.readers.listing import files_at
from rst.data.readers.names import matches_of
from rst.errors import RstError


@dataclass(frozen=True)
class ImageFiles:
    """The image files that a path stands for, in the order of their paths."""

    root: Path
    paths: list[str]
    left_out: str
    """The other files there that could be images, for a message. It is empty if there are none."""

    def __len__(self) -> int:
        return len(self.paths)

    def batches(
        self, preprocessing: Preprocessing, log: ReadLog, batch_size: int = 64, skip_unreadable: bool = False
    ) -> Iterator[tuple[list[str], np.ndarray]]:
        """Batches of names and of uint8 images (n, H, W, C). What is left out is a warning in `log`.

        Unless `skip_unreadable`, the batches stop at the first broken file, and the error comes when the other files
        have been tried too.
        """

        def readable() -> Iterator[tuple[str, np.ndarray]]:
            is_wanted = True
            for path, result in zip(self.paths, each_decoded(preprocessing.read, self.paths), strict=True):
                if isinstance(result, UnreadableImage):
                    log.unreadable(path, result.reason)
                    is_wanted = skip_unreadable
                elif is_wanted:
                    yield relative_name(path, self.root), result

        if self.left_out:
            log.warn(f"Left out of {self.root}, as their names are not those of image files: {self.left_out}.")
        with log.collecting_unreadable(skip_unreadable):
            images = readable()
            while batch := list(islice(images, batch_size)):
                yield [name for name, _ in batch], np.stack([pixels for _, pixels in batch])


def find_image_files(path: Path) -> ImageFiles:
    """The image file `path`, or all image files at any depth in the folder, or in what the glob matches."""
    with file_errors():
        found = sorted({file.path for file in files_at(path)})
        if not found:
            raise RstError(f"{path} holds no image files." if matches_of(path) else f"{path} does not exist.")
        others = left_out((str(match.absolute()) for match in matches_of(path)), set(found))
    # A table beside the images holds their labels or earlier predictions, and nobody expects it to be classified.
    others = [other for other in others if other.suffix.lower() not in (".csv", ".tsv", ".jsonl")]
    return ImageFiles(root_of(path), found, describe_left_out(others, root_of(path).absolute()))
