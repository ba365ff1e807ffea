"""Image files: read directly, converted a second time, broken, and decoded for prediction."""

import io
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image
from torchvision import transforms

from rst._runtime.world import World
from rst.config import Schedule
from rst.data import ImageSet, Pool, load_dataset, load_pool, load_test_set
from rst.data.augment import AUGMENTATIONS, BatchAugmentation
from rst.data.batches import MixedBatches
from rst.data.encoded import Encoded
from rst.data.image_files import find_image_files
from rst.data.learnt import LearntImages
from rst.data.preprocessing import Preprocessing
from rst.data.read_log import ReadLog
from rst.data.readers import encoded_images
from rst.errors import RstError
from rst.pipeline.inputs import gather_inputs
from tests.data import files
from tests.data.files import everything, made, sample
from tests.makers import config_of

SHAPE = (14, 14, 3)
IMAGES, LABELS = sample(8, 2, (20, 30, 3))
BOTH_WAYS = pytest.mark.parametrize("convert", [True, False])


@pytest.fixture
def root(tmp_path):
    files.write_folder(tmp_path / "train", IMAGES, LABELS, "ab")
    files.write_folder(tmp_path / "test", 255 - IMAGES, LABELS, "ab")
    return tmp_path


@pytest.fixture
def load(root, cache):
    return lambda path=root, **keys: load_dataset("custom", path, cache_dir=cache, **{"image_size": 14} | keys)


def spy(monkeypatch, owner, method, note):
    calls, original = [], getattr(owner, method)
    monkeypatch.setattr(owner, method, lambda *given: calls.append(note(*given)) or original(*given))
    return calls


@pytest.fixture
def opened(monkeypatch):
    return spy(monkeypatch, Encoded, "read", lambda encoded: encoded.name)


@pytest.fixture
def decoded(monkeypatch):
    return spy(monkeypatch, Preprocessing, "for_testing", lambda _, image, name: name)


def cut_jpeg(path):
    """Its header is whole, so only decoding shows the damage."""
    Image.fromarray(sample(1, shape=(64, 64, 3))[0][0]).save(content := io.BytesIO(), "JPEG")
    path.write_bytes(content.getvalue()[:-900])


@pytest.mark.parametrize(("size", "side"), [((375, 500), 224), ((333, 101), 96), ((20, 20), 31), ((64, 49), 14)])
def test_test_images_are_torchvisions_resize_and_centre_crop(size, side, tmp_path, cache):
    Image.fromarray(sample(1, shape=(*size, 3))[0][0]).save(tmp_path / "a.jpg")
    theirs = transforms.CenterCrop(side)(transforms.Resize(int(side / 0.875))(Image.open(tmp_path / "a.jpg")))
    pool = load_pool("files", tmp_path, image_shape=(side, side, 3), cache_dir=cache, convert=False)
    np.testing.assert_array_equal(everything(pickle.loads(pickle.dumps(pool))), [theirs])
    assert not list(cache.rglob("images.npy"))


def test_the_digest_of_direct_files_follows_their_bytes_and_only_new_files_are_read(root, load, opened):
    first = load(convert=False).train.digest
    opened.clear()
    assert load(convert=False).train.digest == first and not opened
    assert load(shutil.copytree(root, root.with_name("moved") / root.name), convert=False).train.digest == first
    others = [load(convert=False, image_size=15), load(convert=False, channels=1), load(convert=True)]
    # Another image, with the size and the time of modification that the file had.
    before = (file := root / "train/a/0000.png").stat()
    file.write_bytes(files.png(IMAGES[0, ::-1]))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert file.stat().st_size == before.st_size
    assert len({first, *(each.train.digest for each in [*others, load(convert=False)])}) == 5


@pytest.mark.parametrize("keys", [{"convert": False}, {"channels": 3}, {"image_size": None}])
def test_evaluating_decodes_no_training_image_and_keeps_their_numbers(keys, root, load, cache, opened, decoded):
    shutil.rmtree(root / "test/a")
    test = load_test_set("custom", root, cache_dir=cache, **{"image_size": 14} | keys)
    assert decoded and not any("/train/" in name for name in (decoded if "image_size" in keys else opened))
    assert test.labels.tolist() == [1] * 4 and test.digest == load(**keys).test.digest


@BOTH_WAYS
def test_a_run_reads_its_pool_as_it_reads_its_data(convert, root, cache):
    def gather(skip):
        words = f"data.path={root} data.image_size=14 pool.path={root}/pool data.convert={convert} {skip}"
        return gather_inputs(config_of(f"experiment=rst_trades data=custom pool=files {words}"), cache)

    files.write_folder(root / "pool", IMAGES // 2)
    cut_jpeg(root / "pool/p.jpg"), cut_jpeg(root / "train/a/t.jpg")
    with pytest.raises(RstError, match=r"t\.jpg.*\n.*p\.jpg"):
        gather("")
    inputs = gather("data.skip_unreadable=true")
    assert (len(inputs.labelled), len(inputs.pool), len(inputs.log.warnings)) == (8, 8, 1)
    assert len(list(cache.rglob("images.npy"))) == 3 * convert


def test_evaluating_decodes_no_training_image_of_parquet(tmp_path, cache, load, decoded):
    files.write_parquet(tmp_path / "hub/train.parquet", IMAGES, np.array(["a", "b"])[LABELS])
    files.write_parquet(tmp_path / "hub/test.parquet", IMAGES[:2, :9, :, :1], ["b", "b"])
    test = load_test_set("custom", tmp_path / "hub", cache_dir=cache)
    assert (len(decoded), test.image_shape, test.labels.tolist()) == (2, (20, 30, 3), [1, 1])
    assert test.digest == load(tmp_path / "hub", image_size=None).test.digest


def test_direct_files_are_not_decoded_again_to_find_test_images_among_them(root, load, opened):
    Image.fromarray(IMAGES[5]).save(root / "test/b/copy.bmp")
    data = load(convert=False)
    opened.clear()
    assert LearntImages.of(data.train.subset([0, 5])).contains(data.test).tolist() == [False] * 8 + [True]
    assert not opened


def ramps(folder, cache, suffix="png", size=(100, 200), **options):
    """Two photographs whose red says where a pixel is from left to right, and whose green from top to bottom."""
    down, across = np.meshgrid(*(np.linspace(0, 255, side) for side in size), indexing="ij")
    for number in (0, 1):
        image = np.dstack([across, down, across * 0 + 255 * number]).round().astype(np.uint8)
        image = Image.fromarray(np.rot90(image) if options else image)
        image.save(made(folder / f"{number}/0.{suffix}"), **options)
    return load_pool("files", folder, image_shape=SHAPE, cache_dir=cache, convert=False)


def batches(images, first, end, pool=None, world=(), resized=False, padding=4, size=16):
    augmentation = BatchAugmentation(padding, True, (AUGMENTATIONS["resized_crop"],) * resized)
    mixed = MixedBatches(images, pool, Schedule(batch_size=size), augmentation, 0, World(torch.device("cpu"), *world))
    return torch.cat([batch.images for batch in mixed.stream(first, end)])


def edges(images):
    """Of each crop of `ramps`: left, right, top and bottom, as fractions of the photograph."""
    ends = torch.stack([images[:, 0, 7, 0], images[:, 0, 7, -1], images[:, 1, 0, 7], images[:, 1, -1, 7]], 1)
    low, high = ends.view(-1, 2, 2).sort(2).values.unbind(2)
    half_pixel = (high - low) / 26
    return torch.stack([low - half_pixel, high + half_pixel], 2).view(-1, 4).unbind(1)


@pytest.mark.parametrize("is_turned_jpeg", [False, True])
def test_training_crops_come_from_the_whole_photograph(is_turned_jpeg, tmp_path, cache):
    (exif := Image.Exif())[0x0112] = 6
    images = ramps(tmp_path, cache, "jpg", (400, 800), exif=exif) if is_turned_jpeg else ramps(tmp_path, cache)
    crops = batches(images, 0, 12)
    left, right, top, bottom = edges(crops)
    assert torch.allclose(bottom - top, torch.tensor(0.875), atol=0.04)
    assert torch.allclose(right - left, torch.tensor(0.875 / 2), atol=0.04)
    assert left.min() < 0.03 and right.max() > 0.97 and top.min() < 0.03 and bottom.max() > 0.97
    assert 0.35 < (crops[:, 0, 7, 0] > crops[:, 0, 7, -1]).float().mean() < 0.65
    centre = torch.from_numpy(images.take([0])[0, ..., 1]) / 255
    assert torch.allclose(batches(images, 0, 1, padding=0)[:, 1], centre, atol=0.02)


def test_resized_crops_have_torchvisions_sizes_and_are_made_once(tmp_path, cache):
    left, right, top, bottom = edges(batches(ramps(tmp_path, cache), 0, 32, resized=True))
    torch.manual_seed(0)
    draw = transforms.RandomResizedCrop.get_params
    theirs = torch.tensor([draw(torch.empty(100, 200), (0.08, 1), (3 / 4, 4 / 3)) for _ in range(1000)])
    levels = torch.tensor([0.1, 0.5, 0.9])
    for ours, column, whole in ((top, 0, 100), (left, 1, 200), (bottom - top, 2, 100), (right - left, 3, 200)):
        assert torch.allclose(ours.quantile(levels), (theirs[:, column] / whole).quantile(levels), atol=0.06)


@pytest.mark.parametrize("resized", [False, True])
def test_crops_follow_from_seed_step_and_rank(resized, tmp_path, cache):
    images = ramps(tmp_path, cache)
    whole = batches(images, 0, 4, resized=resized)
    assert len(whole.unique(dim=0)) == len(whole)
    assert torch.equal(whole[32:], batches(images, 2, 4, resized=resized))
    assert torch.equal(whole[48:], torch.cat([batches(images, 3, 4, None, (rank, 2), resized) for rank in (0, 1)]))


def test_arrays_beside_direct_files_are_padded_and_cropped_as_ever(tmp_path, cache):
    arrays = ImageSet(*sample(8, 2, SHAPE))
    mixed, plain = (batches(arrays, 0, 1, Pool(pool)) for pool in (ramps(tmp_path, cache), arrays))
    assert torch.equal(mixed[:8], plain[:8])
    assert (mixed[8:].sum(1) > 0).all()


def test_one_new_photograph_is_the_only_one_decoded_and_replaces_the_old_conversion(root, load, cache, decoded):
    load()
    decoded.clear()
    (root / "train/a/0001b.png").write_bytes(files.png(IMAGES[0] // 2))
    digest = load().train.digest
    assert [os.path.split(name)[1] for name in decoded] == ["0001b.png"]
    assert len(list(cache.rglob("images.npy"))) == 2
    assert digest == load_dataset("custom", root, cache_dir=cache / "empty", image_size=14).train.digest


def test_a_conversion_stays_while_it_is_in_use_or_its_source_is_unchanged(root, load, cache, decoded):
    running = load()
    (root / "train/a/0000.png").unlink()
    load()
    decoded.clear()
    load(train="train/*/000[1-6].png")
    assert not decoded and len(list(cache.rglob("images.npy"))) == 4 and len(everything(running.train)) == 8


def test_a_large_conversion_suggests_reading_directly(load, monkeypatch, capsys):
    monkeypatch.setattr(encoded_images, "LARGE_CONVERSION_BYTES", 8 * 14 * 14 * 3)
    for is_said in (True, False):
        load()
        assert ("data.convert=false" in capsys.readouterr().err) == is_said


@BOTH_WAYS
def test_broken_files_are_all_named_and_cost_no_other_files_work(convert, root, load, cache, decoded, capsys):
    clean = load_dataset("custom", root, cache_dir=cache / "clean", image_size=14, convert=convert)
    broken = [root / name for name in ("train/a/0001x.jpg", "train/b/empty.png", "test/a/link.png")]
    cut_jpeg(broken[0]), broken[1].touch(), broken[2].symlink_to("gone.png")
    for _ in ("first", "second"):
        with pytest.raises(RstError, match=r"data\.skip_unreadable=true") as error:
            load(convert=convert)
        assert all(str(file) in str(error.value) for file in broken)
    data = load(convert=convert, skip_unreadable=True)
    said = capsys.readouterr().err
    assert all(str(file) in said for file in broken) and said.count("Warning") == 1
    assert (data.train.digest, data.test.digest) == (clean.train.digest, clean.test.digest)
    assert data.train.file_names(range(8)) == clean.train.file_names(range(8))
    for file in broken:
        file.unlink()
    decoded.clear()
    assert load(convert=convert).train.digest == clean.train.digest
    # Of direct files, a sample is decoded for the range of their pixels.
    assert not (convert and decoded)


@BOTH_WAYS
def test_a_skipped_image_shifts_no_label_of_a_table_and_no_class(convert, tmp_path, cache):
    files.write_folder(tmp_path, IMAGES[:4])
    files.write_table(tmp_path / "labels.csv", "id,label", "{row},{label}", "cabc")
    (tmp_path / "0001.png").write_bytes(files.HTML)
    test = load_test_set("custom", tmp_path, cache_dir=cache, image_size=14, convert=convert, skip_unreadable=True)
    assert (test.labels.tolist(), test.class_names) == ([2, 1, 2], ("a", "b", "c"))


@BOTH_WAYS
def test_a_file_that_failed_once_is_tried_again(convert, load, monkeypatch):
    def failing(path):
        if path.name == "0002.png":
            raise OSError(5, "Input/output error")
        return read_bytes(path)

    read_bytes = Path.read_bytes
    with monkeypatch.context() as patch:
        patch.setattr(Path, "read_bytes", failing)
        assert len(load(convert=convert, skip_unreadable=True).train) == 7
    data = load(convert=convert)
    assert len(data.train) == len(data.train.labels) == 8


@BOTH_WAYS
def test_a_folder_of_nothing_but_broken_files(convert, tmp_path, cache):
    cut_jpeg(tmp_path / "a.jpg")
    for skip, message in ((False, "a.jpg"), (True, "holds no images")):
        with pytest.raises(RstError, match=message):
            load_pool("files", tmp_path, image_shape=SHAPE, cache_dir=cache, convert=convert, skip_unreadable=skip)


def test_broken_rows_of_parquet_are_named_and_skipped(tmp_path, cache):
    for name, cells, labels in (("a", [0, None, 1], [0, 3, 1]), ("b", [None, 2], [3, 2])):
        images = [b"junk" if cell is None else files.png(IMAGES[cell]) for cell in cells]
        pq.write_table(pa.table({"image": images, "label": labels}), tmp_path / f"{name}.parquet")
    with pytest.raises(RstError, match=r"row 1 of .*a\.parquet.*\nrow 0 of .*b\.parquet"):
        load_pool("files", tmp_path, image_shape=(20, 30, 3), cache_dir=cache)
    pool = load_pool("files", tmp_path, image_shape=(20, 30, 3), cache_dir=cache, skip_unreadable=True)
    np.testing.assert_array_equal(everything(pool), IMAGES[:3])
    assert (pool.labels.tolist(), pool.source_names(range(3))) == ([0, 1, 2], ["a.parquet", "a.parquet", "b.parquet"])


def test_prediction_names_its_files_and_those_that_it_leaves_out(root, load):
    for name in ("b.jpg_large", "download", "labels.csv", "README"):
        (root / "test" / name).write_text("1")
    log, test = ReadLog(), load().test
    found = list(find_image_files(root / "te*").batches(test.preprocessing, log, batch_size=3))
    assert [name for names, _ in found for name in names] == test.file_names(range(8))
    assert log.warnings[0].endswith("test/b.jpg_large, test/download.")
    [(names, _)] = find_image_files(root / "test/a/0000.png").batches(test.preprocessing, log)
    assert names == ["0000.png"] and len(find_image_files(root / "**")) == 16 and len(log.warnings) == 1


def test_prediction_names_every_broken_file(root):
    cut_jpeg(root / "a.jpg"), cut_jpeg(root / "z.jpg")
    found, log = find_image_files(root), ReadLog()
    with pytest.raises(RstError, match=r"a\.jpg.*\n.*z\.jpg"):
        next(found.batches(Preprocessing(SHAPE), log, batch_size=1))
    [(names, _)] = found.batches(Preprocessing(SHAPE), log, skip_unreadable=True)
    assert len(names) == 16 and "a.jpg" in log.warnings[0] and "z.jpg" in log.warnings[0]
    with pytest.raises(RstError, match="does not exist"):
        find_image_files(root / "*.gif")
