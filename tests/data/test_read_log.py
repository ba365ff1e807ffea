"""Every image is read once, or is named; and whatever may be misread is said."""

import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from rst.config import Data, Schedule
from rst.data import ImageDataModule, load_dataset, load_pool, load_test_set
from rst.data.catalogue import CIFAR10_CLASSES
from rst.data.classes import with_classes_of_model
from rst.data.labelled import read_dataset
from rst.data.learnt import LearntImages
from rst.data.read_log import ReadLog
from rst.errors import RstError
from rst.pipeline.inputs import gather_inputs
from tests.data import files
from tests.data.files import everything, made, sample
from tests.makers import config_of

SHAPE = (6, 6, 3)
IMAGES, LABELS = sample(8, 2, SHAPE)


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def put(tmp_path):
    """Writes four new images of two classes, in the format that the name asks for, and returns them."""
    seeds = iter(range(1000))

    def write(name, count=4):
        images, labels = sample(count, 2, SHAPE, next(seeds))
        path = made(tmp_path / "data" / name)
        writers = {
            ".npz": lambda: np.savez(path, x=images, y=labels),
            ".npy": lambda: np.save(path, images),
            ".pkl": lambda: files.write_pickle(path, (images, labels)),
            ".parquet": lambda: files.write_parquet(path, images, labels),
            "": lambda: files.write_folder(path, images, labels, ("cat", "dog")),
        }
        if path.suffix in writers:
            writers[path.suffix]()
            return images
        path.write_bytes(files.png(images[0]))
        return images[:1]

    return write


def load(**keys):
    return load_dataset("custom", "data", cache_dir="cache", **keys)


def save(**changes):
    np.savez("data.npz", **{"x_train": IMAGES, "y_train": LABELS, "x_test": IMAGES, "y_test": LABELS} | changes)
    return "data.npz"


def splits(dataset):
    return dataset.train, dataset.test


@pytest.mark.parametrize("seed", range(48))
def test_among_strays_every_image_is_read_once_or_named(seed, put, tmp_path, capsys):
    rng, root = np.random.default_rng(seed), tmp_path / "data"
    suffix, is_pool = ["", ".npz", ".parquet", ".pkl"][seed % 4], seed % 8 >= 4
    held = {root / name: put(name) for name in (f"train{suffix}", f"test{suffix}")}
    for number in range(rng.integers(1, 4)):
        folder = rng.choice([root, *sorted(path for path in root.rglob("*") if path.is_dir())])
        stem = rng.choice(["extra", "train_old", "test_corrupted", "train2", "more/val", "unlabelled/part"])
        if rng.random() < 0.3:
            original = rng.choice(sorted(held))
            copy = original.with_name(f"{original.stem}{rng.choice([' copy', ' (1)', '_2'])}{original.suffix}")
            if not copy.exists():
                (shutil.copytree if original.is_dir() else shutil.copy)(original, copy)
                held[copy] = held[original]
        else:
            stray = folder / f"{stem}{rng.choice(['', '.npz', '.npy', '.parquet', '.png', '.dat'])}"
            held[stray] = put(stray.relative_to(root), 4 + 2 * number)
    try:
        sets = [load_pool("files", root, image_shape=SHAPE, cache_dir="cache")] if is_pool else splits(load())
    except RstError as error:
        strays = {step.partition(".")[0] for path in held for step in path.relative_to(root).parts} - {"train", "test"}
        assert any(stray in str(error).replace(str(tmp_path), "") for stray in strays), error
        return
    read = [image.tobytes() for images in sets for image in everything(images)]
    said = capsys.readouterr().err
    for path, images in held.items():
        for row, image in enumerate(images):
            if read.count(image.tobytes()) != 1:
                twins = [other for other in held if held[other] is images]
                inside = f"{('cat', 'dog')[2 * row // len(images)]}/{row:04}.png"
                places = [(twin if twin.suffix else twin / inside).relative_to(root) for twin in twins]
                names = {re.escape("/".join(place.parts[:end])) for place in places for end in range(1, 9)}
                assert re.search(rf"(data/| )({'|'.join(names)})/?([, ]|\.\s)", said), (path, said)


@pytest.mark.parametrize(
    ("names", "sizes", "said"),
    [
        ("train.npz test.npz test_corrupted.npz", (4, 4), "Left out of data: test_corrupted.npz"),
        ("train.npz train_(1).npz test.npz", (4, 4), "Left out of data: train_(1).npz"),
        ("train test test_corrupted", (4, 4), "Left out of data: test_corrupted/"),
        ("train.npz train.pkl test.npz", (4, 4), "train.pkl. data.format"),
        ("train train/cat/scan.dcm test", (4, 4), "train/cat/scan.dcm"),
        ("train train/ant/0.jp2 test", (5, 4), "no images of these classes: ant"),
        ("train_a.npz train_b.npz test.npz", (8, 4), "joined into one split"),
        ("train.npz train_extra.npz test.npz", (8, 4), "train.npz, train_extra.npz in data are joined"),
        ("train val test", (4, 4), "data.test=val"),
    ],
)
def test_what_is_not_plain_is_said(names, sizes, said, put, capsys):
    for name in names.split():
        put(name)
    for _ in ("converted", "cached"):
        data = load()
        assert (len(data.train), len(data.test)) == sizes
        assert said in capsys.readouterr().err


@pytest.mark.parametrize(
    ("names", "count", "said"),
    [
        ("train_0.npz train_1.npz train_3.npz test.npz", 12, "missing: 2."),
        ("train-00000-of-00003.parquet test.parquet", 4, "missing: 00001, 00002."),
        ("train-1-of-3.parquet train-3-of-3.parquet test.parquet", 8, "missing: 2."),
        ("train train/cat/dog/0.png test", 5, "cat/dog"),
    ],
)
def test_doubtful_files_are_refused_unless_the_key_allows_them(names, count, said, put, capsys):
    for name in names.split():
        put(name)
    assert len(load(allow_doubtful=True).train) == count and said in capsys.readouterr().err
    with pytest.raises(RstError, match=rf"{said}.*data\.allow_doubtful"):
        load()


def test_a_pools_glob_may_pass_over_parts_that_are_there(put, tmp_path):
    for number in range(3):
        put(f"set [2024]/part{number}.npy")
    assert len(load_pool("files", "data/set [2024]/part[02].npy", image_shape=SHAPE, cache_dir="cache")) == 8
    (tmp_path / "data/set [2024]/part1.npy").unlink()
    with pytest.raises(RstError, match="missing: 1"):
        load_pool("files", "data/set [2024]/*.npy", image_shape=SHAPE, cache_dir="cache")


def test_shards_with_the_hubs_hashes_are_one_series(put, capsys):
    for name in ("train-00000-of-00002-1a2b3c4d5e6f7a8b", "train-00001-of-00002-0123456789012345", "test"):
        put(f"{name}.parquet")
    assert len(load().train) == 8 and not capsys.readouterr().err
    put("train-00000-of-00001.parquet")
    put("train-00000-of-00003.parquet")
    with pytest.raises(RstError, match="two downloads"):
        load()


def test_several_candidates_are_a_question_that_the_keys_answer(put, capsys):
    images = {name: put(name) for name in ("train_part1", "train_part2", "test", "test.npz", "val", "other.parquet")}
    with pytest.raises(RstError, match=r"train_part1, train_part2\. Name one with data\.train="):
        load()
    for keys, test in (({}, "test.npz"), ({"format": "folders"}, "test"), ({"test": "val"}, "val")):
        data = load(train="train_part*", allow_doubtful=True, **keys)
        np.testing.assert_array_equal(everything(data.train), [*images["train_part1"], *images["train_part2"]])
        np.testing.assert_array_equal(everything(data.test), images[test])
    test = load_test_set(
        "custom", "data", cache_dir="cache", train="train_part1", test="other.parquet", allow_doubtful=True
    )
    np.testing.assert_array_equal(everything(test), images["other.parquet"])
    assert "train_part2/" in capsys.readouterr().err


@pytest.mark.parametrize("path", ["data", "data/*"])
def test_a_pool_names_the_parts_that_it_leaves_out(path, put, capsys):
    put("a.npy"), put("more/b.npy")
    assert len(load_pool("files", path, image_shape=SHAPE, cache_dir="cache")) == 4
    assert "more/" in capsys.readouterr().err
    assert len(load_pool("files", "data/**/*.npy", image_shape=SHAPE, cache_dir="cache")) == 8


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y_train": LABELS * 2 - 1}, "labels -1 and 1"),
        ({"y_test": LABELS * 2 - 1}, "labels -1 and 1"),
        ({"y_train": LABELS * 0 + 1}, "one class"),
        ({"y_train": LABELS + 1}, "from 0 to 1, but the training set from 1 to 2"),
    ],
)
def test_labels_that_cannot_be_meant_are_refused(changes, message):
    with pytest.raises(RstError, match=message):
        load_dataset("custom", save(**changes), cache_dir="cache")


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"y_train": LABELS * 2}, "no training images: 1."),
        ({"x_unlabeled": IMAGES}, "x_unlabeled in data.npz"),
        ({"x_test": IMAGES * 0 + 200}, "are the same"),
        ({"x_test": IMAGES // 128}, "nearly black"),
    ],
)
def test_what_is_odd_is_a_warning(changes, said, capsys):
    load_test_set("custom", save(**changes), cache_dir="cache")
    err = capsys.readouterr().err
    assert said in err and err.count("Warning") == 1


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"y_train": np.array(["b", "a"])[LABELS]}, "the other only numbers them"),
        ({"x_train": IMAGES / 1, "x_test": IMAGES / 255}, "two scales"),
        ({"x_test": IMAGES / 256}, "Rounding"),
        ({"y_train": np.array(["1", "01"])[LABELS], "y_test": np.array(["1", "01"])[LABELS]}, "the same number"),
    ],
)
def test_doubtful_arrays_are_refused_unless_the_key_allows_them(changes, said, capsys):
    assert len(load_test_set("custom", save(**changes), cache_dir="cache", allow_doubtful=True)) == 8
    assert said in capsys.readouterr().err
    with pytest.raises(RstError, match=rf"{said}.*data\.allow_doubtful"):
        load_test_set("custom", "data.npz", cache_dir="cache")


def test_labels_without_a_zero_are_refused_until_the_key_says_where_they_start():
    path = save(y_train=LABELS + 1, y_test=LABELS + 1)
    np.savez("alone.npz", x=IMAGES, y=LABELS + 1)
    for each in (path, "alone.npz"):
        with pytest.raises(RstError, match=r"data\.first_label"):
            load_test_set("custom", each, cache_dir="cache")
        for first in (0, 1):
            test = load_test_set("custom", each, cache_dir="cache", first_label=first)
            assert (test.labels.tolist(), test.num_classes) == ((LABELS + 1 - first).tolist(), 3 - first)
    with pytest.raises(RstError, match="has the label 0"):
        load_dataset("custom", save(), cache_dir="cache", first_label=1)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_floats_on_the_levels_of_eight_bits_are_no_warning(dtype, capsys):
    load_dataset("custom", save(x_test=(IMAGES / 255).astype(dtype)), cache_dir="cache")
    assert not capsys.readouterr().err


def test_a_conversion_from_an_earlier_release_is_made_again_with_what_it_lacks(put, tmp_path):
    put("train"), put("test")
    hashes = LearntImages.of(load(image_size=4).train).labelled.tolist()
    for file in tmp_path.glob("cache/images/*/file_facts.npy"):
        file.unlink()
        entry = json.loads(file.with_name("entry.json").read_text())
        del entry["digests"], entry["preprocessing"]
        file.with_name("entry.json").write_text(json.dumps(entry))
    assert LearntImages.of(load(image_size=4).train).labelled.tolist() == hashes


@pytest.mark.parametrize(("side", "is_mirrored"), [(28, False), (6, True)])
def test_mnists_layout_is_not_mirrored_and_the_choice_is_announced(side, is_mirrored, tmp_path):
    images, log = sample(8, 2, (side, side))[0], ReadLog()
    data = read_dataset(Data(name="custom", path=save(x_train=images, x_test=images)), tmp_path / "cache", log)
    assert ImageDataModule(data.train, schedule=Schedule()).augmentation.flip is is_mirrored
    assert not log.warnings and f"data.flip={str(not is_mirrored).lower()}" in log.infos[0]


@pytest.mark.parametrize(
    ("folders", "outputs", "names", "first", "expected"),
    [
        ("0 02 3", 5, None, None, [0, 2, 3]),
        ("a c d", 4, "dcba", None, [3, 1, 0]),
        ("a b c", 3, "CAB", None, [1, 2, 0]),
        ("0 1 2", 3, "cab", None, [0, 1, 2]),
        ("1 2 3", 4, "1235", None, [0, 1, 2]),
        ("1 2 3", 3, None, None, [0, 1, 2]),
        ("1 2 4", 4, None, None, [0, 1, 3]),
        ("1 2 3", 4, None, 0, [1, 2, 3]),
        ("1 2 3", 4, None, 1, [0, 1, 2]),
        ("10 20 30", 3, None, None, [0, 1, 2]),
        ("a b c", 3, None, None, [0, 1, 2]),
        ("1 2 3", 4, None, None, "data.first_label"),
        ("a b z", 3, "abc", None, "no class called 'z'"),
        ("0 1 2", 3, "123", None, "no class called '0'"),
    ],
)
def test_a_test_folder_gets_the_models_numbers_or_is_refused(folders, outputs, names, first, expected, tmp_path):
    files.write_folder(tmp_path / "data", *sample(3, 3, SHAPE), folders.split())
    given = load_test_set("custom", "data", cache_dir="cache"), outputs, names and list(names), first
    if isinstance(expected, str):
        with pytest.raises(RstError, match=expected):
            with_classes_of_model(*given)
    else:
        test, lines = with_classes_of_model(*given)
        assert (test.labels.tolist(), test.num_classes, len(lines)) == (expected, outputs, outputs > 3)


def test_a_split_that_cannot_be_read_names_its_other_format(put):
    put("train"), put("test")
    np.savez("data/train.npz", features=np.zeros((4, 9)))
    with pytest.raises(RstError, match=r"data\.format=folders reads data/train instead"):
        load()


def test_a_dark_split_has_the_scale_of_the_others():
    path = save(x_train=IMAGES.astype(np.uint16) * 257, x_test=IMAGES.astype(np.uint16))
    data = load_dataset("custom", path, cache_dir="cache")
    np.testing.assert_array_equal(everything(data.train), IMAGES)
    np.testing.assert_array_equal(everything(data.test), IMAGES > 128)


@pytest.mark.parametrize("kind", ["png", "npz", "float tiff"])
def test_twelve_bits_are_refused_until_the_key_says_so(kind, tmp_path, capsys):
    deep = np.rint(IMAGES[..., 0] * (4095 / 255)).astype(np.uint16)
    for split in ("train", "test"):
        if kind == "npz":
            np.savez(made(tmp_path / f"data/{split}.npz"), x=deep, y=LABELS)
        for row, image in enumerate(deep if kind != "npz" else ()):
            path = made(tmp_path / f"data/{split}/{LABELS[row]}/{row}.{kind.split()[-1]}")
            Image.fromarray(image if kind == "png" else image.astype(np.float32)).save(path)
    if kind != "float tiff":
        with pytest.raises(RstError, match=r"data\.pixel_max"):
            load()
        assert everything(load(allow_doubtful=True).train).max() == 16 and "black" in capsys.readouterr().err
    np.testing.assert_array_equal(everything(load(pixel_max=4095).test), IMAGES[..., :1])
    assert not capsys.readouterr().err
    with pytest.raises(RstError, match="should lie from 0 to 1023"):
        load(pixel_max=1023)


def test_eight_bits_are_stretched_only_by_a_maximum_that_they_can_hold():
    path = save(x_train=IMAGES // 16, x_test=IMAGES // 16)
    for pixel_max, factor in ((None, 1), (15, 17), (4095, 1)):
        test = load_test_set("custom", path, cache_dir="cache", pixel_max=pixel_max)
        np.testing.assert_array_equal(everything(test), IMAGES // 16 * factor)
        assert test.images_digest == type(test)(IMAGES // 16 * factor).images_digest


def test_renaming_a_published_class_is_a_warning_if_it_moves_another(tmp_path, capsys):
    files.write_folder(tmp_path / "data", *sample(10), ["plane", "car", *CIFAR10_CLASSES[2:]])
    load_test_set("cifar10", "data", cache_dir="cache")
    assert "'bird' is 0, and not 2" in capsys.readouterr().err


@pytest.mark.parametrize("suffixes", [[""], [".gz"], ["", ".gz"]])
def test_mnist_as_torchvision_keeps_it(suffixes, tmp_path, capsys):
    from torchvision.datasets.mnist import read_image_file

    for suffix in suffixes:
        for split, rows in (("train", slice(0, 6)), ("t10k", slice(3, 8))):
            files.write_idx(tmp_path / f"data/MNIST/raw/{split}-images-idx3-ubyte{suffix}", IMAGES[rows, ..., 0])
            files.write_idx(tmp_path / f"data/MNIST/raw/{split}-labels-idx1-ubyte{suffix}", LABELS[rows])
    data = load()
    np.testing.assert_array_equal(everything(data.test), IMAGES[3:, ..., :1])
    assert data.train.labels.tolist() == LABELS[:6].tolist() and "Warning" not in capsys.readouterr().err
    if "" in suffixes:
        np.testing.assert_array_equal(read_image_file("data/MNIST/raw/t10k-images-idx3-ubyte"), IMAGES[3:, ..., 0])


@pytest.mark.parametrize("name", ["flowers/flowers", "train", "all.npz"])
def test_a_set_without_a_test_split_gets_a_seeded_one_on_request(name, put):
    images, path = put(name, 20), f"data/{name.split('/')[0]}".removesuffix("/train")
    with pytest.raises(RstError, match=r"data\.test_fraction=0\.2"):
        load_dataset("custom", path, cache_dir="cache")
    data = load_dataset("custom", path, cache_dir="cache", test_fraction=0.2)
    assert set(data.test.labels) == set(data.train.labels) == {0, 1}
    assert sorted(map(bytes, [*everything(data.train), *everything(data.test)])) == sorted(map(bytes, images))
    for seed in (0, 1):
        test = load_test_set("custom", path, cache_dir="cache", test_fraction=0.2, test_seed=seed)
        assert (test.digest == data.test.digest) == (seed == 0)


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("set.zip", b"PK\3\4", "an archive: unpack"),
        ("mnist.pkl.gz", b"\x1f\x8b\x08", "an archive: unpack"),
        ("train.h5", b"\x89HDF", "HDF5"),
        ("train.tfrecord-00000-of-00001", b"1", "TFRecord"),
        ("train.csv", b"label,pixel0\n1,0", "if it holds pixels"),
        ("train.mat", b"MATLAB 7.3 MAT-file", "MATLAB 7.3"),
    ],
)
def test_a_sound_file_of_another_format_is_not_called_damaged(name, content, said, tmp_path):
    made(tmp_path / "data" / name).write_bytes(content)
    for path in (tmp_path / "data" / name, tmp_path / "data"):
        with pytest.raises(RstError, match=said):
            load_dataset("custom", path, cache_dir="cache", test_fraction=0.5 * name.endswith(".mat"))


def test_a_run_is_told_what_was_read_and_a_pool_inside_the_data_is_no_stray(put, tmp_path):
    put("train"), put("test"), put("more.npy")
    config = config_of("experiment=rst_trades data=custom data.path=data pool=files pool.path=data/more.npy")
    inputs = gather_inputs(config, tmp_path / "cache")
    assert inputs.log.warnings == []
    assert inputs.log.summary[0] == "Training set: 4 images of 6×6×3, pixels 0 to 255, from data/train"
    assert inputs.log.summary[2].endswith("cat, dog") and inputs.log.summary[3].endswith("data/more.npy")
    inputs.log.check_unchanged()
    put("more.npy", 6)
    with pytest.raises(RstError, match=r"more\.npy was changed"):
        inputs.log.check_unchanged()


def test_a_zeroed_block_in_the_cache_is_made_again(put, tmp_path):
    images = put("p.pkl")
    load_pool("files", "data", image_shape=SHAPE, cache_dir="cache")
    [stored] = tmp_path.glob("cache/images/*/images.npy")
    stored.write_bytes(stored.read_bytes()[:-100] + bytes(100))
    os.utime(stored, (1, 1))
    np.testing.assert_array_equal(everything(load_pool("files", "data", image_shape=SHAPE, cache_dir="cache")), images)


def test_a_read_only_cache_serves_what_it_has_and_the_rest_is_converted_elsewhere(put, tmp_path, monkeypatch, capsys):
    put("train"), put("test")
    digest = load().test.digest
    monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK or "cache" not in Path(path).parts)
    entries = sorted(tmp_path.glob("cache/images/*/*"))
    assert load().test.digest == digest and not capsys.readouterr().err
    images = put("test.pkl")
    np.testing.assert_array_equal(everything(load(allow_doubtful=True).test), images)
    assert "read-only" in capsys.readouterr().err and sorted(tmp_path.glob("cache/images/*/*")) == entries
