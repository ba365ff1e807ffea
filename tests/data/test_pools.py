import threading
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from rst.data import stores
from rst.data.catalogue import CIFAR10_CLASSES
from rst.data.image_set import ImageSet
from rst.data.sources import load_pool
from rst.errors import RstError
from tests.data import files
from tests.data.files import everything, made, sample

SHAPE = (32, 32, 3)
IMAGES, LABELS = sample(24)
OTHER = sample(5, seed=1)


@pytest.fixture(autouse=True)
def several_blocks_a_file(monkeypatch):
    monkeypatch.setattr(stores, "BLOCK_BYTES", 5 * 3072)


def load(path, cache, name="files"):
    return load_pool(name, path, image_shape=SHAPE, cache_dir=cache)


def write_parts(folder):
    for part in range(12):
        save = np.savez_compressed if part == 3 else np.savez
        save(made(folder / f"part{part}.npz"), image=IMAGES[2 * part :][:2], label=LABELS[2 * part :][:2])
    (folder / "preview.png").write_bytes(files.png(IMAGES[0]))
    (folder / "._part0.npz").write_bytes(b"\0\5\26\7")


def write_npy_parts(folder):
    for part in range(2):
        np.save(made(folder / f"images_{part}.npy"), IMAGES[12 * part :][:12])
        np.save(folder / f"labels_{part}.npy", LABELS[12 * part :][:12])


def write_with_test_split(write, suffix):
    def write_both(folder):
        write(made(folder / f"train{suffix}"), IMAGES, LABELS)
        write(folder / f"test{suffix}", *OTHER)

    return write_both


LABELLED = {
    "p.npz": lambda path: np.savez(path, image=IMAGES, label=LABELS),
    "compressed.NPZ": lambda path: np.savez_compressed(path.open("wb"), image=IMAGES, label=LABELS.astype(np.uint8)),
    "keys.npz": lambda path: np.savez(path, data=IMAGES, extrapolated_targets=LABELS, index=LABELS + 1),
    "splits.npz": lambda path: np.savez(path, x_train=IMAGES, y_train=LABELS, x_test=OTHER[0], y_test=OTHER[1]),
    "parts": write_parts,
    "parts/*": lambda path: write_parts(path.parent),
    "odd [name]": write_npy_parts,
    "nested": lambda path: write_parts(path / "data"),
    "p.parquet": lambda path: files.write_parquet(path, IMAGES, LABELS),
    "classes": lambda path: files.write_folder(path, IMAGES, LABELS, [*"abcdefghi", "train"]),
    "classes/*/*.png": lambda path: files.write_folder(path.parent.parent, IMAGES, LABELS),
    "hub": write_with_test_split(files.write_parquet, "-0.parquet"),
    "folders": write_with_test_split(files.write_folder, ""),
    "svhn": write_with_test_split(files.write_svhn, "_32x32.mat"),
    "torchvision": lambda path: files.write_cifar(path, (IMAGES, LABELS), OTHER, CIFAR10_CLASSES),
    **{f"{n}.pickle": lambda path, n=n: files.write_tiny_images(path, IMAGES, LABELS, n) for n in (2, 3, 4, 5)},
}
UNLABELLED = {
    "p.npy": lambda path: np.save(path, IMAGES),
    "first.npy": lambda path: np.save(path, IMAGES.transpose(0, 3, 1, 2).copy()),
    "half.npy": lambda path: np.save(path, (IMAGES / 255).astype(np.float16)),
    "floats.npz": lambda path: np.savez_compressed(path, IMAGES.astype(">f8")),
    "int64.npy": lambda path: np.save(path, IMAGES.astype(np.int64)),
    "uint16.npy": lambda path: np.save(path, IMAGES.astype(np.uint16) * 257),
    "none.npz": lambda path: np.savez(path, image=IMAGES, label=np.full(24, -1)),
    "some.npz": lambda path: np.savez(path, image=IMAGES, label=LABELS - 1),
    "bare.pkl": lambda path: files.write_pickle(path, IMAGES),
    "p.parquet": lambda path: files.write_parquet(path, IMAGES),
    "flat": lambda path: files.write_folder(path, IMAGES),
}


@pytest.mark.parametrize(("table", "entry"), [(table, entry) for table in (LABELLED, UNLABELLED) for entry in table])
def test_every_layout_gives_the_same_pool(table, entry, tmp_path, cache):
    table[entry](tmp_path / entry)
    pool = load(tmp_path / entry, cache)
    rows = np.random.default_rng(0).integers(24, size=100)
    assert len(pool) == 24
    np.testing.assert_array_equal(pool.take(rows), IMAGES[rows])
    assert pool.take(rows).flags.c_contiguous and pool.take(rows).flags.writeable
    assert pool.digest == ImageSet(IMAGES, LABELS if table is LABELLED else None).digest


def test_tiny_images_has_the_classes_of_cifar10(tmp_path, cache):
    files.write_tiny_images(tmp_path / "ti_500K_pseudo_labeled.pickle", IMAGES, LABELS)
    np.save(tmp_path / "unrelated.npy", IMAGES)
    assert load(tmp_path / "ti_500K_pseudo_labeled.pickle", cache).class_names is None
    pool = load(tmp_path, cache, "tiny_images")
    assert (len(pool), pool.class_names) == (24, CIFAR10_CLASSES)


def test_a_dark_block_is_scaled_like_the_rest(tmp_path, cache):
    images = IMAGES.copy()
    images[:5] = 1
    np.save(tmp_path / "p.npy", images.astype(np.float32))
    np.testing.assert_array_equal(everything(load(tmp_path / "p.npy", cache)), images)


def test_uncompressed_parts_are_mapped_and_a_second_start_holds_only_their_labels(tmp_path, cache, monkeypatch):
    monkeypatch.setattr(stores, "BLOCK_BYTES", 1 << 24)
    count = 100_000
    for part in range(2):
        np.savez(tmp_path / f"{part}.npz", image=np.zeros((count, 8, 8, 1), np.uint8), label=np.arange(count) % 7)

    def start():
        pool = load_pool("files", tmp_path, image_shape=(8, 8, 1), cache_dir=cache)
        return len(pool), pool.num_classes, pool.digest, pool.without_labels().digest, pool.labels[-1]

    first = start()
    monkeypatch.setattr(stores.Pixels, "_hash", lambda _: pytest.fail("the images were read again"))
    tracemalloc.start()
    second = start()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert second == first and first[:2] == (2 * count, 7)
    assert peak < 2 * count * 20
    assert not list(cache.rglob("images.npy"))


@pytest.mark.parametrize(
    ("entry", "write", "message"),
    [
        ("p.npy", lambda path: np.save(path, IMAGES[:, :8, :8, :1]), "8×8×1, but the labelled images are 32×32×3"),
        ("p.npz", lambda path: np.savez(path, image=IMAGES[:0], label=LABELS[:0]), "holds no images"),
        ("p.npz", lambda path: np.savez(path, a=IMAGES, b=IMAGES), "several arrays of images"),
        ("p.pickle", lambda path: files.write_tiny_images(path, IMAGES[:0], LABELS[:0]), "holds no images"),
        ("p.pickle", lambda path: files.write_pickle(path, {"pixels": IMAGES}), "under the key 'data'"),
        ("p.pickle", lambda path: files.write_pickle(path, {"data": IMAGES.astype(object)}), "type object"),
        ("p.parquet", lambda path: files.write_parquet(path, IMAGES, columns=("photo",)), "no image column"),
        ("p.csv", lambda path: path.write_text("1,2"), "not of a known type"),
        ("folder", lambda path: path.mkdir(), "holds no images"),
        ("*.npz", lambda path: None, "does not exist"),
    ],
)
def test_a_pool_that_does_not_fit_is_named(entry, write, message, tmp_path, cache):
    write(tmp_path / entry)
    with pytest.raises(RstError, match=message) as error:
        load(tmp_path / entry, cache)
    assert entry in str(error.value)


@pytest.mark.skipif(not Path("/proc/self/smaps").exists(), reason="needs Linux")
def test_a_large_pool_is_read_ahead_only_when_it_is_read_in_order(tmp_path, cache, monkeypatch):
    monkeypatch.setattr(stores, "READ_AHEAD_UP_TO_BYTES", 0)
    np.savez(tmp_path / "p.npz", image=IMAGES)
    pool = load(tmp_path / "p.npz", cache)
    for rows, is_random in (([23, 0], True), ([3, 4, 5], False)):
        np.testing.assert_array_equal(pool.take(np.array(rows)), IMAGES[rows])
        mapping = Path("/proc/self/smaps").read_text().partition(str(tmp_path / "p.npz"))[2]
        flags = mapping.partition("VmFlags:")[2].splitlines()[0].split()
        assert ("rr" in flags) == is_random


def test_files_need_a_path(cache):
    with pytest.raises(RstError, match=r"pool\.path"):
        load(None, cache)


def test_scattered_rows_of_a_large_pool_are_read_by_several_threads(tmp_path, cache, monkeypatch):
    monkeypatch.setattr(stores, "READ_AHEAD_UP_TO_BYTES", 0)
    write_parts(tmp_path)
    pool, gather, meeting = load(tmp_path, cache), stores.Pixels._gather, threading.Barrier(2, timeout=30)
    monkeypatch.setattr(stores.Pixels, "_gather", lambda *given: (meeting.wait(), gather(*given))[1])
    np.testing.assert_array_equal(pool.take(np.array([23, 1])), IMAGES[[23, 1]])
