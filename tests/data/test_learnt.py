"""A model knows the images that it learnt from, and every route from a file gives the same pixels."""

import hashlib
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from rst.config import Data
from rst.data import ImageSet, load_dataset, load_pool, load_test_set, stores
from rst.data.image_files import find_image_files
from rst.data.labelled import read_test_set
from rst.data.learnt import LearntImages
from rst.data.preprocessing import Preprocessing
from rst.data.read_log import ReadLog
from rst.errors import RstError
from tests.data import files
from tests.data.files import everything, made, sample

IMAGES, LABELS = sample(12, 2, (10, 14, 3))
FIXED = 6678974130776904628


def sha(content):
    return int.from_bytes(hashlib.sha256(content).digest()[:8], "little", signed=True)


def test_the_stored_hashes_never_change(tmp_path, cache):
    image = np.arange(6, dtype=np.uint8).reshape(1, 2, 3)
    stored = LearntImages.of(ImageSet(image)).arrays()
    assert {name: values.tolist() for name, values in stored.items()} == {"labelled_v1": [FIXED], "unlabelled_v1": []}
    assert sha(b"2x3\0\1\2\3\4\5") == FIXED
    files.write_folder(tmp_path, image[..., None])
    pool = load_pool("files", tmp_path, image_shape=(1, 1, 1), cache_dir=cache)
    expected = {FIXED, sha((tmp_path / "0000.png").read_bytes()), sha(b"1x1" + everything(pool).tobytes())}
    assert set(LearntImages.of(None, pool).arrays()["unlabelled_v1"].tolist()) == expected
    with pytest.raises(RstError, match="later version"):
        LearntImages.from_arrays({"labelled_v2": stored["labelled_v1"]})


@pytest.mark.parametrize("shape", [(2, 2, 2), (3, 3, 1), (1, 3, 3)])
def test_the_record_answers_as_sets_of_bytes_do(shape, monkeypatch):
    monkeypatch.setattr(stores, "BLOCK_BYTES", 300)
    test, labelled, pool, gone = (sample(count, shape=shape)[0] & 128 for count in (100, 90, 80, 70))
    has_label, in_pool, is_gone = (
        np.array([bytes(image) in set(map(bytes, each)) for image in test]) for each in (labelled, pool, gone)
    )
    is_learnt = has_label | in_pool
    assert 0 < has_label.sum() < is_learnt.sum() < 100
    record = LearntImages.of(ImageSet(labelled)) | LearntImages.of(None, ImageSet(pool[:9]), ImageSet(pool[9:]))
    record, test_set = LearntImages.from_arrays(record.arrays()), ImageSet(test)
    np.testing.assert_array_equal(record.had_label(test_set), has_label)
    np.testing.assert_array_equal(record.contains(test_set), is_learnt)
    np.testing.assert_array_equal(everything(record.without(test_set)), test[~is_learnt])
    np.testing.assert_array_equal(record.forgetting(ImageSet(gone)).contains(test_set), is_learnt & ~is_gone)
    assert record and not LearntImages() and LearntImages.from_arrays({}).without(test_set) is test_set


@pytest.mark.parametrize("learnt_with", [{}, {"image_size": 6, "channels": 1}, {"image_size": 8, "convert": False}])
def test_an_image_is_known_under_any_name_container_and_size(learnt_with, tmp_path, cache):
    files.write_folder(tmp_path / "first", IMAGES, LABELS)
    is_learnt = np.arange(12) % 3 == 0
    first = load_test_set("custom", tmp_path / "first", cache_dir=cache, **learnt_with)
    record = LearntImages.of(first.subset(np.flatnonzero(is_learnt)))
    for row, image in enumerate(IMAGES):
        Image.fromarray(image).save(made(tmp_path / f"renamed/{LABELS[row]}/copy {row:02}.bmp"))
    files.write_parquet(tmp_path / "hub.parquet", IMAGES, LABELS)
    np.savez(tmp_path / "arrays.npz", x=IMAGES, y=LABELS)
    ways = [("renamed", {}), ("renamed", {"image_size": 5}), ("renamed", {"convert": False, "image_size": 7})]
    for name, keys in [*ways, ("hub.parquet", {"image_size": 9}), ("arrays.npz", {})]:
        test = load_test_set("custom", tmp_path / name, cache_dir=cache, **keys)
        np.testing.assert_array_equal(record.contains(test), is_learnt)
    np.testing.assert_array_equal(record.contains(ImageSet(everything(first))), is_learnt & first.preprocessing.convert)


def test_the_split_of_files_does_not_depend_on_how_they_are_read(tmp_path, cache):
    files.write_folder(tmp_path, IMAGES, LABELS)
    ways = {}, {"image_size": 6}, {"image_size": 8, "convert": False}
    tests = [load_dataset("custom", tmp_path, cache_dir=cache, test_fraction=0.4, **keys).test for keys in ways]
    assert len({tuple(test.file_names(range(len(test)))) for test in tests}) == 1


def test_the_hashes_of_a_large_set_are_remembered_and_survive_damage(cache, monkeypatch):
    monkeypatch.setattr(stores, "REMEMBER_HASHES_FROM_BYTES", 0)
    record = LearntImages.of(ImageSet(IMAGES), cache_dir=cache)
    [memo] = cache.rglob("*.npz")
    memo.write_bytes(memo.read_bytes().replace(record.labelled[0].tobytes(), bytes(8)))
    assert record.contains(ImageSet(IMAGES), cache).all()
    monkeypatch.setattr(stores, "pixel_hashes", lambda _: pytest.fail("hashed again"))
    assert record.contains(ImageSet(IMAGES), cache).all()


def odd_file(path, rng):
    """An image of a random size, mode, format and orientation."""
    shape = rng.integers(3, 40, 2)
    mode, suffix = rng.choice(["RGB.jpg", "L.jpg", "CMYK.jpg", "RGBA.png", "P.png", "I;16.png", "RGB.webp"]).split(".")
    image = Image.fromarray(rng.integers(256, size=(*shape, 4), dtype=np.uint8))
    image = Image.fromarray(rng.integers(65536, size=shape, dtype=np.uint16)) if mode == "I;16" else image.convert(mode)
    (exif := Image.Exif())[0x0112] = int(rng.integers(1, 9))
    image.save(path := made(path.with_suffix(f".{suffix}")), exif=exif)
    return path


@pytest.mark.parametrize("seed", range(8))
def test_every_route_from_a_file_gives_the_same_pixels(seed, tmp_path, cache):
    rng = np.random.default_rng(seed)
    paths = [odd_file(tmp_path / f"folders/{row // 4}/{row}", rng) for row in range(8)]
    keys = {"image_size": int(rng.integers(4, 20)), "channels": int(rng.choice([1, 3])), "convert": seed % 2 == 0}
    trained = load_test_set("custom", tmp_path / "folders", cache_dir=cache, **keys)
    like = Preprocessing(trained.image_shape, **trained.preprocessing.keys())
    assert like.pixel_max == (65535 if any(Image.open(path).mode == "I;16" for path in paths) else None)

    labels = trained.labels.tolist()
    pq.write_table(pa.table({"img": [path.read_bytes() for path in paths], "label": labels}), tmp_path / "hub.parquet")
    for path in paths:
        shutil.copy(path, made(tmp_path / "table" / path.name))
    files.write_table(tmp_path / "table/labels.csv", "file_name,label", "{row},{label}", labels)
    routes = [[like.read(path) for path in paths]]
    routes += [pixels for _, pixels in find_image_files(tmp_path / "folders").batches(like, ReadLog())]
    for name in ("folders", "table", "hub.parquet"):
        test = read_test_set(Data(name="custom", path=tmp_path / name), cache, ReadLog(), like)
        assert test.preprocessing == like
        routes.append(everything(test))
    pool = load_pool("files", tmp_path / "table", image_shape=like.image_shape, cache_dir=cache, convert=like.convert)
    for pixels in [*routes, everything(pool)]:
        np.testing.assert_array_equal(pixels, everything(trained))


def test_parquet_and_arrays_are_not_cropped_whatever_the_key_says(tmp_path, cache):
    files.write_parquet(tmp_path / "hub.parquet", IMAGES, LABELS)
    np.savez(tmp_path / "deep.npz", x=IMAGES.astype(np.uint16) * 257, y=LABELS)
    for name, white in (("hub.parquet", None), ("deep.npz", 65535)):
        test = load_test_set("custom", tmp_path / name, cache_dir=cache, convert=False)
        assert test.preprocessing == Preprocessing((10, 14, 3), True, white)
