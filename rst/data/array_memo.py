"""Arrays that cost a pass over many images, kept in the cache. They only save time, so no failure here is an error."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from rst._runtime.storage import atomic_path
from rst.errors import RstError


def recall_array(memo: Path) -> np.ndarray | None:
    """None if it is missing or damaged. It is kept in a zip file, whose checksum shows any damage."""
    # Reading a damaged zip file may raise nearly anything.
    with suppress(Exception), memo.with_suffix(".npz").open("rb") as file:
        return np.load(file)["values"]
    return None


def remember_array(memo: Path, values: np.ndarray) -> None:
    with suppress(RstError), atomic_path(memo.with_suffix(".npz")) as temporary, temporary.open("wb") as file:
        np.savez(file, values=values)
