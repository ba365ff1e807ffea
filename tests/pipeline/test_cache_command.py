"""python -m rst.cache: what it lists, what it removes, and what it must leave."""

import re
import shutil

import numpy as np
import pytest
from filelock import FileLock

from rst._cli import compose
from rst.cache import job
from rst.data import load_pool
from rst.errors import RstError
from rst.pipeline.store.inventory import list_entries, remove_entry
from tests.data import files
from tests.data.files import everything, made, sample
from tests.makers import smoke_run

SHAPE, KEY = (6, 6, 3), "0123456789abcdef"
IMAGES, LABELS = sample(6, 2, SHAPE)
WRITERS = {
    "p.pkl": files.write_tiny_images,
    "p.parquet": files.write_parquet,
    "é [%41]": files.write_folder,
    "all/*/*.png": lambda path, *content: files.write_folder(path.parents[1], *content),
}


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


def load(path, cache):
    return load_pool("files", path, image_shape=SHAPE, cache_dir=cache)


def command(cache, *words):
    return job(compose("cache", [f"cache_dir={cache}", *words]))


def conversions(cache):
    return [entry for entry in list_entries(cache) if entry.path.parent.name == "images"]


def contents(cache):
    """Locks come and go, and are empty."""
    found = (file for file in cache.rglob("*") if file.is_file() and not file.name.endswith("lock"))
    return {file.relative_to(cache).as_posix(): file.stat().st_size for file in found}


@pytest.mark.parametrize("name", WRITERS)
def test_a_conversion_is_stale_once_its_source_has_changed_or_gone(name, tmp_path, cache):
    def listed():
        return sorted((entry.what, entry.state) for entry in conversions(cache))

    def expected(source, state):
        return [(f"5 converted images of 6×6×3 from {source}", state)]

    first, second = tmp_path / "a" / name, tmp_path / "b" / name
    WRITERS[name](first, IMAGES[:5], LABELS[:5])
    load(first, cache)
    assert listed() == expected(first, "kept")
    assert sum(entry.size for entry in list_entries(cache)) == sum(contents(cache).values())
    (tmp_path / "a").rename(tmp_path / "b")
    assert listed() == expected(f"{first}, which is gone", "stale")
    load(second, cache)
    assert listed() == expected(second, "kept")
    WRITERS[name](second, IMAGES, LABELS)
    assert listed() == expected(f"{second}, which has changed", "stale")


def test_a_conversion_whose_source_is_not_known_is_kept(tmp_path, cache):
    files.write_folder(tmp_path / "a", IMAGES)
    load(tmp_path / "a", cache)
    shutil.rmtree(cache / "digests"), shutil.rmtree(tmp_path / "a")
    assert [entry.state for entry in conversions(cache)] == ["kept"]


def test_an_older_releases_teacher_is_kept(cache):
    made(cache / f"teachers/{KEY}/teacher.json").write_text('{"format": 1}')
    assert [(entry.state, "older" in entry.what) for entry in list_entries(cache)] == [("kept", True)]


def test_a_conversion_stays_while_a_job_has_it_mapped(tmp_path, cache):
    files.write_pickle(tmp_path / "p.pkl", IMAGES)
    view = load(tmp_path / "p.pkl", cache).subset([1])
    (tmp_path / "p.pkl").unlink()
    assert "Nothing is stale" in command(cache, "prune=true") and conversions(cache)[0].state == "in use"
    np.testing.assert_array_equal(everything(view), IMAGES[1:2])
    del view
    assert "prune=true would remove" in command(cache) and conversions(cache)
    assert "Removed" in command(cache, "prune=true") and not conversions(cache)


def test_an_entry_that_a_job_takes_up_after_the_listing_stays(tmp_path, cache):
    files.write_pickle(tmp_path / "p.pkl", IMAGES)
    load(tmp_path / "p.pkl", cache)
    (tmp_path / "p.pkl").rename(tmp_path / "q.pkl")
    [entry] = conversions(cache)
    load(tmp_path / "q.pkl", cache)
    assert entry.state == "stale" and not remove_entry(entry, cache) and conversions(cache)


@pytest.mark.parametrize(
    ("leftover", "lock", "needed"),
    [
        (f"images/v1-{KEY}/.images.npy.1a2b3c4d.partial", f"images/v1-{KEY}/lock", None),
        (f"teachers/{KEY}/metrics.csv", f"teachers/{KEY}/.lock", None),
        (f"teachers/{KEY}/.last.ckpt.1a2b3c4d.partial", f"teachers/{KEY}/.lock", f"teachers/{KEY}/last.ckpt"),
        (f"labels/{KEY}/parts/.8192.npz.1a2b3c4d.partial", f"labels/{KEY}/.lock", f"labels/{KEY}/parts/0.npz"),
        (f"selections/{KEY}/.arrays.npz.1a2b3c4d.partial", f"selections/{KEY}/.lock", None),
        (f"duplicates/{KEY}-16384/.arrays.npz.1a2b3c4d.partial", f"duplicates/{KEY}-16384/.lock", None),
        ("data/.a.mat.receivedx1y2.part", "data/.lock", "data/a.mat"),
        ("data/.a.mat.1a2b3c4d.partial", "data/.lock", "data/.a.mat.receivedx1y2.part"),
    ],
)
def test_what_a_killed_job_left_goes_unless_a_job_is_at_work_there(leftover, lock, needed, cache):
    for name in filter(None, [leftover, needed]):
        made(cache / name).write_bytes(b"12345")
    before = contents(cache)
    with FileLock(cache / lock):
        command(cache, "prune=true")
    command(cache)
    assert contents(cache) == before
    assert "Removed 5.00B in 1 entry." in command(cache, "prune=true")
    assert list(contents(cache)) == ([needed] if needed else [])


def test_what_rst_did_not_make_is_listed_and_left(cache, capsys):
    names = ["notes\x1b[2J\n.txt", "labels/mine/.a.partial", f"images/v2-{KEY}/images.npy", "new_kind/a/b", "data/.x"]
    for name in names:
        made(cache / name).write_bytes(b"1")
    made(cache / f"teachers/{KEY}/teacher.json").write_text('{"format": 2}')
    (cache / "images/empty").mkdir()
    before = contents(cache)
    command(cache, "prune=true")
    said = capsys.readouterr().out
    assert contents(cache) == before and (cache / "images/empty").exists()
    assert said.count("not known to this version") == 5 and "later version" in said and r"notes\x1b[2J\n.txt" in said


def test_a_runs_entries_say_whose_they_are_and_survive(tmp_path, cache, capsys):
    folder, _ = smoke_run(tmp_path, "experiment=rst_trades watch.examples=0 evaluation.examples=4")
    before = contents(cache)
    capsys.readouterr()
    command(cache, "prune=true")
    said, run = capsys.readouterr().out, re.escape(str(folder))
    assert re.search(rf"teachers/\w+ +[\d.]+[kM]B +\w+ +kept +.*teacher.*, for the run {run}\n", said)
    assert re.search(rf"labels/.* pseudo-labels of [\d,]+ images, for the run {run}\n", said)
    assert contents(cache) == before and "not known" not in said


def test_a_cache_that_is_missing_empty_or_a_file(cache):
    assert "no cache" in command(cache, "prune=true") and not cache.exists()
    cache.mkdir()
    assert "empty" in command(cache)
    shutil.rmtree(cache), cache.touch()
    with pytest.raises(RstError, match="is a file"):
        command(cache)
