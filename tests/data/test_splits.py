import numpy as np
import pytest

from rst.config import Data
from rst.data import ImageSet, subsample
from rst.data.splits import channel_statistics, hold_out, split_off_test
from rst.errors import RstError
from tests.makers import colour_images

NUMBERED = ImageSet(np.arange(240, dtype=np.uint8).reshape(-1, 1, 1, 1), np.arange(240) // 80, ["a", "b", "c"])


def members(images):
    return set(images.take(np.arange(len(images))).ravel().tolist())


def test_subsamples_are_seeded_nested_and_leave_the_rest():
    kept, rest = subsample(NUMBERED, 8, seed=0)
    assert len(kept) == 30
    assert members(rest) == set(range(240)) - members(kept)
    assert members(kept) < members(subsample(NUMBERED, 2, seed=0)[0])
    assert members(kept) != members(subsample(NUMBERED, 8, seed=1)[0])


def test_validation_images_are_not_trained_on():
    kept, validation = hold_out(NUMBERED, 0.1, 0)
    assert len(validation) == 24
    assert members(kept) == set(range(240)) - members(validation)


@pytest.mark.parametrize("factor", [120, 1000])
def test_an_empty_class_is_named(factor):
    with pytest.raises(
        RstError, match=rf"data.subsample={factor} leaves \d labelled images, and none of class '[abc]'"
    ):
        subsample(NUMBERED, factor)


def held_out(values, labels, **keys):
    images = ImageSet(np.array(values, np.uint8).reshape(-1, 1, 1), labels)
    train, test = split_off_test(images, Data(**{"test_fraction": 0.25} | keys))
    assert len(train) + len(test) == len(images) and not members(train) & members(test)
    assert set(train.labels) == set(labels)
    return members(test)


@pytest.mark.parametrize("seed", range(10))
def test_an_images_side_follows_from_its_content(seed):
    whole = held_out(np.arange(240), np.arange(240) % 3, test_seed=seed)
    assert 35 < len(whole) < 85
    some = np.random.default_rng(seed).integers(240, size=200)
    assert held_out(some, some % 3, test_seed=seed) == whole & set(some)


@pytest.mark.parametrize("fraction", [0.01, 0.5, 0.99])
def test_each_class_of_two_different_images_is_on_both_sides(fraction):
    values = np.array([*range(40), 100, 100])
    test = held_out(values, np.minimum(values // 2, 20), test_fraction=fraction)
    assert sorted(value // 2 for value in test) == list(range(20))


def test_both_splits_hold_out_the_images_that_they_always_have():
    assert held_out(range(24), np.arange(24) % 2, split_by="position") == {1, 6, 7, 8, 22, 23}
    assert held_out(range(24), np.arange(24) % 2) == {1, 4, 14, 15, 17, 21, 22}


def test_channel_statistics_are_numpys():
    images = colour_images(50)
    pixels = images.take(np.arange(50)) / 255
    np.testing.assert_allclose(channel_statistics(images), [pixels.mean((0, 1, 2)), pixels.std((0, 1, 2))], atol=1e-8)
