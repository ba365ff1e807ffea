"""SVHN's MATLAB files: `X` is (H, W, C, N), and in `y` 10 stands for the digit 0."""

from pathlib import Path

import numpy as np

from rst.data.bad_files import reading
from rst.data.readers.conversion import Loaded
from rst.errors import RstError

DIGITS = tuple("0123456789")


def load(path: Path) -> Loaded:
    from scipy.io import loadmat

    with reading(path, "a MATLAB file"), path.open("rb") as file:
        if file.read(10) == b"MATLAB 7.3":
            raise RstError(f"{path} is a MATLAB 7.3 file, which is not read: save it with -v7, or as an .npz file.")
        file.seek(0)
        content = loadmat(file, variable_names=("X", "y"))
        if "X" not in content or "y" not in content or content["X"].ndim != 4:
            raise RstError(f"{path} is not laid out as SVHN's cropped digits are, with X (H, W, C, N) and y (N, 1).")
        images, labels = content["X"].transpose(3, 0, 1, 2), content["y"].ravel()
        return Loaded(images, np.where(labels == 10, 0, labels), DIGITS)
