import io
import struct
import unicodedata

import numpy as np
import pytest
from PIL import Image, PngImagePlugin
from torchvision import transforms

from rst.data.preprocessing import Preprocessing
from rst.data.sources import load_dataset, load_pool, load_test_set
from rst.errors import RstError
from tests.data import files
from tests.data.files import everything, made, sample

COLOUR = sample(1, shape=(6, 8, 3))[0][0]
GREY = COLOUR[..., 0]
GREY_AS_COLOUR = np.stack([GREY] * 3, axis=-1)
ALPHA = np.where(GREY > 127, 255, 0).astype(np.uint8)


def palette():
    image = Image.fromarray(np.arange(48, dtype=np.uint8).reshape(6, 8))
    image.putpalette(COLOUR.tobytes())
    return image


def turned(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return {"exif": exif}


@pytest.mark.parametrize(
    ("name", "image", "options", "expected"),
    [
        ("é 1.PNG", Image.fromarray(COLOUR), {}, COLOUR),
        ("grey.png", Image.fromarray(GREY), {}, GREY_AS_COLOUR),
        ("16.png", Image.fromarray(GREY.astype(np.uint16) * 257), {}, GREY_AS_COLOUR),
        ("bits.png", Image.fromarray(GREY > 127), {}, (GREY_AS_COLOUR > 127) * 255),
        ("palette.png", palette(), {}, COLOUR),
        ("opaque.png", Image.fromarray(COLOUR).convert("RGBA"), {}, COLOUR),
        ("clear.png", Image.fromarray(np.dstack([COLOUR, ALPHA])), {}, np.where(ALPHA[..., None], COLOUR, 255)),
        ("cmyk.tiff", Image.fromarray(COLOUR).convert("CMYK"), {}, COLOUR),
        ("phone.png", Image.fromarray(np.rot90(COLOUR)), turned(6), COLOUR),
        ("mirror.png", Image.fromarray(COLOUR[:, ::-1]), turned(2), COLOUR),
        ("large.JPEG", Image.new("L", (50, 90), 77), {"quality": 100}, np.full((6, 8, 3), 77)),
    ],
)
def test_an_image_as_people_save_it_gives_the_clean_pixels(name, image, options, expected, tmp_path, cache):
    image.save(tmp_path / name, **options)
    for clutter in (".DS_Store", "Thumbs.db", "notes.txt", "._a.png", ".ipynb_checkpoints/a.png", "__MACOSX/a.png"):
        made(tmp_path / clutter).write_bytes(b"\0\1")
    pool = load_pool("files", tmp_path, image_shape=(6, 8, 3), cache_dir=cache)
    np.testing.assert_array_equal(everything(pool), [expected])
    assert pool.labels is None


def test_resizing_crops_the_middle_and_does_not_stretch(tmp_path, cache):
    wide = np.zeros((1, 20, 100, 1), np.uint8)
    wide[:, :, 30:70] = 200
    files.write_folder(tmp_path, wide)
    assert np.all(everything(load_pool("files", tmp_path, image_shape=(10, 10, 1), cache_dir=cache)) == 200)


@pytest.mark.parametrize(
    ("modes", "options", "shape"),
    [
        (("L", "L", "L"), {}, (6, 8, 1)),
        (("L", "L", "RGB"), {}, (6, 8, 3)),
        (("L", "L", "RGB"), {"channels": 1, "image_size": 5}, (5, 5, 1)),
    ],
)
def test_the_training_images_settle_the_shape(modes, options, shape, tmp_path, cache, capsys):
    Image.new(modes[0], (20, 20)).save(made(tmp_path / "train/a/0.png"))
    Image.new(modes[1], (8, 6)).save(made(tmp_path / "train/a/1.png"))
    Image.new(modes[2], (6, 8)).save(made(tmp_path / "train/b/0.jpg"), **turned(8))
    Image.new("RGB", (9, 9)).save(made(tmp_path / "test/b/0.png"))
    data = load_dataset("custom", tmp_path, cache_dir=cache, **options)
    assert data.train.image_shape == data.test.image_shape == shape
    assert load_test_set("custom", tmp_path, cache_dir=cache, **options).digest == data.test.digest
    assert ("the commonest, 6×8" in capsys.readouterr().err) == (not options)


def test_photographs_need_an_image_size(tmp_path, cache):
    Image.new("L", (2000, 1500)).save(made(tmp_path / "a/0.jpg"))
    with pytest.raises(RstError, match=r"1500×2000.*data\.image_size"):
        load_test_set("custom", tmp_path, cache_dir=cache)


def test_accents_match_however_the_system_spells_them(tmp_path, cache):
    names = ("crème brûlée", "éclair")
    files.write_folder(tmp_path / "train", *sample(2, 2), names)
    files.write_folder(tmp_path / "test", *sample(2, 2), [unicodedata.normalize("NFD", name) for name in names])
    data = load_dataset("custom", tmp_path, cache_dir=cache)
    assert (data.test.class_names, data.test.labels.tolist()) == (names, [0, 1])


def test_numbered_classes_go_by_value(tmp_path, cache):
    files.write_folder(tmp_path, *sample(12, 12))
    test = load_test_set("custom", tmp_path, cache_dir=cache)
    np.testing.assert_array_equal(everything(test), sample(12, 12)[0][test.labels])


def test_a_turned_jpeg_with_a_mistyped_tag_is_read_upright(tmp_path):
    """XResolution is stored as text."""
    tags = struct.pack("<HHI4s", 0x112, 3, 1, b"\6\0\0\0") + struct.pack("<HHI4s", 0x11A, 2, 3, b"72\0\0")
    image = Image.fromarray(files.sample(1, shape=(8, 12, 3))[0][0])
    image.save(tmp_path / "a.jpg", exif=b"Exif\0\0II*\0\x08\0\0\0\2\0" + tags + bytes(4))
    upright = np.rot90(np.asarray(Image.open(tmp_path / "a.jpg")), -1)
    np.testing.assert_array_equal(Preprocessing((12, 8, 3)).read(tmp_path / "a.jpg"), upright)


@pytest.mark.parametrize("suffix", ["jpg", "webp", "png", "tiff"])
def test_an_orientation_outside_exif_decides_the_size_too(suffix, tmp_path, cache):
    xmp = '<x:xmpmeta><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'
    (text := PngImagePlugin.PngInfo()).add_itxt("XML:com.adobe.xmp", xmp)
    options = {"png": {"pnginfo": text}, "tiff": {"tiffinfo": {0x112: 6}}}.get(suffix, {"xmp": xmp.encode()})
    image, path = Image.fromarray(files.sample(1, shape=(8, 12, 3))[0][0]), files.made(tmp_path / f"0/a.{suffix}")
    image.save(path, **options)
    image.save(plain := io.BytesIO(), Image.open(path).format)
    upright = np.rot90(np.asarray(Image.open(plain)), -1)
    np.testing.assert_array_equal(files.everything(load_test_set("custom", tmp_path, cache_dir=cache)), [upright])


def test_a_phones_200_megapixels_are_read_and_a_larger_jpeg_names_the_limit(tmp_path):
    Image.new("L", (16320, 12240), 77).save(path := tmp_path / "a.jpg")
    assert (Preprocessing((8, 8, 1)).read(path) == 77).all()
    path.write_bytes(path.read_bytes().replace(struct.pack(">HH", 12240, 16320), b"\xff\0\xff\0", 1))
    with pytest.raises(RstError, match="the limit is 260,000,000"):
        Preprocessing((8, 8, 1)).read(path)


def test_only_the_centre_of_a_thin_strip_is_enlarged(tmp_path):
    strip = Image.fromarray(files.sample(1, shape=(1, 4000))[0][0])
    strip.save(tmp_path / "a.png")
    theirs = transforms.CenterCrop(56)(transforms.Resize(64)(strip))
    ours = Preprocessing((56, 56, 1), convert=False).read(tmp_path / "a.png")
    np.testing.assert_allclose(ours[..., 0].astype(int), theirs, atol=1)
