import numpy as np
import pytest

from rst.data.image_set import ImageSet
from rst.errors import RstError
from tests.data.files import everything, sample

IMAGES, LABELS = sample(12, 4, (5, 5, 3))


@pytest.mark.parametrize("seed", range(5))
def test_subsets_of_subsets_index_as_numpy_does(seed):
    rng = np.random.default_rng(seed)
    outer, inner, rows = rng.integers(12, size=9), rng.integers(9, size=6), rng.integers(6, size=20)
    view = ImageSet(IMAGES, LABELS, "abcde").subset(outer).subset(inner)
    np.testing.assert_array_equal(view.take(rows), IMAGES[outer][inner][rows])
    np.testing.assert_array_equal(view.labels, LABELS[outer][inner])
    assert (len(view), view.nbytes, view.num_classes, view.class_names) == (6, 6 * 75, 5, tuple("abcde"))


def test_taken_images_are_a_copy():
    images = IMAGES.copy()
    everything(ImageSet(images))[:] = 0
    np.testing.assert_array_equal(images, IMAGES)


def test_grey_images_a_column_of_labels_and_no_rows_are_accepted():
    image_set = ImageSet(IMAGES[..., 0], LABELS[:, None].astype(np.uint8))
    assert (image_set.image_shape, image_set.labels.dtype, image_set.labels.shape) == ((5, 5, 1), np.int64, (12,))
    assert everything(image_set.subset([])).shape == (0, 5, 5, 1)


def test_a_digest_follows_the_content_and_nothing_else():
    whole, changed = ImageSet(IMAGES, LABELS), IMAGES.copy()
    changed[-1, -1, -1, -1] ^= 1
    different = [
        whole,
        whole.without_labels(),
        whole.subset(np.array([0, 1])),
        whole.subset(np.array([1, 0])),
        ImageSet(changed, LABELS),
        ImageSet(IMAGES, LABELS[::-1]),
        ImageSet(IMAGES.reshape(12, 5, 15), LABELS),
    ]
    assert len({image_set.digest for image_set in different}) == len(different)
    assert ImageSet(np.asfortranarray(IMAGES), LABELS.astype(np.int8)).digest == whole.digest


def test_hidden_labels_leave_no_trace():
    relabelled = LABELS.copy()
    relabelled[6:] = relabelled[6:][::-1]
    first, second = ImageSet(IMAGES, LABELS), ImageSet(IMAGES, relabelled)
    assert first.subset(np.arange(6)).digest == second.subset(np.arange(6)).digest
    hidden = [image_set.subset(np.arange(6, 12)).without_labels() for image_set in (first, second)]
    assert hidden[0].digest == hidden[1].digest
    assert hidden[0].labels is None and hidden[0].subset(np.arange(2)).labels is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((IMAGES / 255,), "must be uint8"),
        ((IMAGES[0, 0],), "must have shape"),
        ((IMAGES.transpose(0, 3, 1, 2),), "channel-first"),
        ((IMAGES, LABELS[1:]), "12 images need labels"),
        ((IMAGES, LABELS / 2), "must be integers"),
        ((IMAGES, LABELS - 1), "go from -1"),
        ((IMAGES, LABELS, ["a", "b"]), "only 2 class names"),
    ],
)
def test_bad_arrays_are_refused(arguments, message):
    with pytest.raises(RstError, match=message):
        ImageSet(*arguments)


@pytest.mark.parametrize(("rows", "error"), [([12], IndexError), ([-1], IndexError), (LABELS > 1, RstError)])
def test_bad_rows_are_refused(rows, error):
    with pytest.raises(error):
        ImageSet(IMAGES).take(np.asarray(rows))
