import errno
import shutil

import numpy as np
import pytest

from rst.data.readers import conversion
from rst.data.sources import load_pool
from rst.errors import RstError
from tests.data import files
from tests.data.files import everything, sample

IMAGES, LABELS = sample(10)
WRITERS = {
    "p.pickle": files.write_tiny_images,
    "p.parquet": files.write_parquet,
    "p.npz": lambda path, images, labels: np.savez_compressed(files.made(path), image=images, label=labels),
    "folder": files.write_folder,
}


@pytest.fixture
def conversions(monkeypatch):
    """A progress bar stands for each."""
    bars, progress = [], conversion.progress
    monkeypatch.setattr(conversion, "progress", lambda *given: bars.append(given) or progress(*given))
    return bars


def load(path, cache):
    return load_pool("files", path, image_shape=(32, 32, 3), cache_dir=cache)


@pytest.mark.parametrize("entry", WRITERS)
def test_content_is_converted_once_wherever_it_lies_and_again_when_it_changes(
    entry, tmp_path, cache, conversions, jobs
):
    WRITERS[entry](tmp_path / "a" / entry, IMAGES, LABELS)
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    digests = set(jobs.map(lambda place: load(tmp_path / place / entry, cache).digest, "abab"))
    assert (len(digests), len(conversions)) == (1, 1)
    WRITERS[entry](tmp_path / "a" / entry, 255 - IMAGES, LABELS)
    np.testing.assert_array_equal(everything(load(tmp_path / "a" / entry, cache)), 255 - IMAGES)


def test_new_labels_in_a_mapped_file_change_its_digest_but_not_that_of_its_images(tmp_path, cache):
    digests = []
    for labels in (LABELS, LABELS[::-1].astype(np.int32)):
        np.savez(tmp_path / "p.npz", image=IMAGES, label=labels)
        pool = load(tmp_path / "p.npz", cache)
        np.testing.assert_array_equal(pool.labels, labels)
        digests.append((pool.digest, pool.without_labels().digest))
    assert digests[0][0] != digests[1][0] and digests[0][1] == digests[1][1]


@pytest.mark.parametrize("pattern", ["images.npy", "labels.npy", "*.json"])
@pytest.mark.parametrize("keep", [None, 0, 0.5])
def test_a_damaged_cache_entry_is_made_again(pattern, keep, tmp_path, cache):
    files.write_tiny_images(tmp_path / "p.pickle", IMAGES, LABELS)
    digest = load(tmp_path / "p.pickle", cache).digest
    for path in list((cache / "images").rglob(pattern)):
        content = path.read_bytes()
        path.unlink()
        if keep is not None:
            path.write_bytes(content[: int(keep * len(content))])
        (path.parent / ".images.npy.0.partial").touch()
    pool = load(tmp_path / "p.pickle", cache)
    np.testing.assert_array_equal(everything(pool), IMAGES)
    assert pool.digest == digest and not list(cache.rglob("*.partial"))


def test_a_full_disk_leaves_no_entry(tmp_path, cache, monkeypatch):
    def fill(file, _):
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    files.write_pickle(tmp_path / "p.pickle", IMAGES)
    monkeypatch.setattr(np.lib.format, "write_array_header_1_0", fill)
    with pytest.raises(RstError, match="No space left"):
        load(tmp_path / "p.pickle", cache)
    assert {path.name for path in cache.glob("images/*/*")} <= {"lock"}
