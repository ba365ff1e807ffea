"""Copies of reference images are found, and images that merely look alike are not taken for copies."""

import io

import numpy as np
import pytest
from PIL import Image

from rst.data import ImageSet, load_dataset
from rst.data.duplicates import DuplicateFinder
from tests.data.files import everything, sample


def enlarged(images, side=32):
    return np.stack([Image.fromarray(each[..., 0]).resize((side, side), Image.Resampling.BICUBIC) for each in images])


def textures(count, seed):
    return enlarged(sample(count, shape=(10, 10, 1), seed=seed)[0])


def saved_again(images, box=None, quality=70):
    def one(pixels):
        image = Image.fromarray(pixels).resize((32, 32), Image.Resampling.BICUBIC, box)
        image.save(file := io.BytesIO(), "JPEG", quality=quality)
        return Image.open(file)

    return np.stack(list(map(one, images)))


def match(reference, images, rows=None):
    rows = np.arange(len(images)) if rows is None else rows
    return DuplicateFinder(ImageSet(reference)).match(ImageSet(images), rows)


@pytest.mark.parametrize("twins", [0, 1, 5])
def test_copies_are_found_though_every_reference_image_has_twins(twins):
    originals = textures(40, 0)
    reference = np.concatenate([originals, *(saved_again(originals, quality=90 - each) for each in range(twins))])
    images = np.concatenate([saved_again(originals, (1, 0.5, 31.5, 31))[:, :, ::-1], textures(60, 1)])
    found = match(reference, images)
    assert found.is_copy.tolist() == [True] * 40 + [False] * 60
    assert (found.test_rows[:40] % 40).tolist() == list(range(40))
    assert match(reference, images, np.array([70, 3])).is_copy.tolist() == [False, True]


def test_exact_copies_count_even_if_they_are_blank():
    blanks = np.arange(4, dtype=np.uint8).repeat(64).reshape(4, 8, 8)
    found = match(blanks[[2, 2, 0]], blanks)
    assert found.is_copy.tolist() == [True, False, True, False] and found.test_rows[[0, 2]].tolist() == [2, 0]


@pytest.mark.parametrize("side", [8, 32])
@pytest.mark.parametrize("kind", ["noise", "flat colours", "one pattern a class"])
def test_synthetic_images_are_no_copies(kind, side):
    noise = sample(120, shape=(side, side, 1))[0]
    patterns = enlarged(sample(4, shape=(4, 4, 1))[0], side)[..., None] // 2
    ground = {"flat colours": patterns[:, :1, :1], "one pattern a class": patterns}.get(kind)
    images = noise if ground is None else ground[np.arange(120) % 4] + noise // 4
    assert not match(images[:24], images[24:]).is_copy.any()


@pytest.mark.parametrize(("references", "count"), [(500, 600), (20, 600), (20, 20)])
def test_different_digits_are_no_copies(references, count):
    digits = load_dataset("digits")
    reference, images = everything(digits.test)[:references], everything(digits.train)[:count]
    assert not match(reference, images).is_copy.any()
    assert match(enlarged(reference, 28), enlarged(images, 28)).is_copy.mean() < 0.01
