import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression

from rst.data import ImageSet, load_dataset
from rst.errors import RstError
from rst.teachers import PseudoLabels, labelling, pseudo_label
from rst.teachers.probing import _regress
from rst.teachers.relevance import RelevanceModel
from tests.makers import colour_images, small_network


def test_labelling_resumes_part_by_part_and_gives_the_teachers_predictions(tmp_path, monkeypatch):
    teacher, images, predict, labelled = small_network().eval(), colour_images(50), labelling._predict, []
    expected = teacher(torch.from_numpy(images.take(np.arange(50))).permute(0, 3, 1, 2) / 255).softmax(1).detach()

    def fails_once(teacher, images, rows, *rest):
        labelled.append(int(rows[0]))
        if len(labelled) == 3:
            raise ZeroDivisionError
        return predict(teacher, images, rows, *rest)

    monkeypatch.setattr(labelling, "_PART_SIZE", 16)
    monkeypatch.setattr(labelling, "_predict", fails_once)
    with pytest.raises(ZeroDivisionError):
        pseudo_label(teacher, images, probabilities=True, folder=tmp_path)
    for _ in range(2):
        labels = pseudo_label(teacher, images, probabilities=True, folder=tmp_path)
    assert labelled == [0, 16, 32, 32, 48]
    assert labels.images.labels is None
    np.testing.assert_allclose(labels.probabilities, expected, atol=1e-4)
    np.testing.assert_allclose(labels.confidence, expected.amax(1), atol=1e-4)
    assert np.array_equal(labels.labels, expected.argmax(1))


def test_a_teachers_probabilities_go_through_no_second_softmax():
    teacher, images = small_network().eval(), colour_images(9)
    plain, with_softmax = (
        pseudo_label(each, images, probabilities=True, mirror=True).probabilities
        for each in (teacher, torch.nn.Sequential(teacher, torch.nn.Softmax(1)))
    )
    np.testing.assert_allclose(with_softmax, plain, atol=1e-5)


@pytest.mark.parametrize("classes", [range(10), (0, 1), (3, 8), (5,)], ids=str)
def test_junk_is_irrelevant_and_a_lack_of_classes_is_not(classes):
    random, digits = np.random.default_rng(0), load_dataset("digits").train
    order = random.permutation(len(digits))
    relevant = digits.take(order[400:][np.isin(digits.labels[order[400:]], classes)][:200])
    junk = random.integers(256, size=(3 * len(relevant), 8, 8, 1), dtype=np.uint8)
    clean, mixed = (
        RelevanceModel(digits.subset(order[:400]), ImageSet(pool), np.arange(len(pool))).fraction()
        for pool in (relevant, np.concatenate([relevant, junk]))
    )
    assert clean.upper > 0.85 and mixed.upper < 0.75 and mixed.estimate == pytest.approx(0.25, abs=0.12)


LABELS = PseudoLabels(colour_images(6), np.array([1, 0, 1, 1, 0, 2]), np.array([0.5, 0.9, 0.8, 0.7, 0.4, 0.3]))


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({"min_confidence": 0.7}, [1, 2, 3]),
        ({"per_class": 1}, [1, 2, 5]),
        ({"per_class": 2, "min_confidence": 0.45}, [1, 2, 3]),
    ],
)
def test_filters(options, kept):
    assert LABELS.pool(**options).kept.tolist() == kept


def test_a_threshold_that_empties_the_pool_is_named():
    with pytest.raises(RstError, match=r"pool\.min_confidence=0\.95 .* 0\.900"):
        LABELS.pool(min_confidence=0.95)


def test_the_linear_head_is_scikit_learns():
    torch.manual_seed(0)
    features, labels = torch.randn(60, 1, 5, dtype=torch.float64), torch.arange(60) % 3
    features[:, 0, 0] += labels
    theirs = LogisticRegression(C=1 / 3, tol=1e-10).fit(features[:, 0], labels)
    np.testing.assert_allclose(_regress(features, labels, 3, 3.0)[0], theirs.coef_, atol=1e-3)
