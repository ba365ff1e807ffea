"""Results that name image files: python -m rst.predict, and the errors that an evaluation shows."""

import csv
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn import metrics
from torchvision import transforms

import rst
from rst._cli import compose
from rst._runtime.storage import write_json
from rst.attacks import Linf
from rst.data import load_test_set
from rst.errors import RstError
from rst.evaluation.figures import confusion_matrix, draw_confusion, worst_errors
from rst.evaluation.result import accuracy_by_class
from rst.models import WideResNet, save_model
from rst.predict import job
from tests.evaluation.toys import as_floats, linear_problem, run

NAMES = ["=cat", "dog $x_$", "狐"]
FILES = [f"{name}/{stem}.png" for name in NAMES for stem in ("a,b", "c")]


@pytest.fixture
def model(tmp_path, monkeypatch):
    """Six photographs in class folders, and a model file. The network's answers depend strongly on the pixels."""
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    for file in FILES:
        Path("photos", file).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(256, size=(18, 27, 3), dtype=np.uint8)).save(Path("photos", file))
    torch.manual_seed(0)
    network = WideResNet(10, 1, 3, mean=[0.5] * 3, std=[0.02] * 3).eval()
    save_model(network, "run/model.safetensors", class_names=NAMES, image_shape=[8, 8, 3])
    return network


def predict(*words):
    job(compose("predict", ["checkpoint=run", "images=photos", "trainer.accelerator=cpu", "cache_dir=cache", *words]))
    return table("predictions.csv")


def table(file):
    return list(csv.DictReader(Path(file).read_text(encoding="utf-8").splitlines()))


def test_predictions_are_those_of_the_evaluation_and_both_name_the_files(model):
    test = load_test_set("custom", "photos", image_size=8, cache_dir="cache")
    probabilities = model(as_floats(test)).softmax(1).detach()
    run(model, test, Linf(0.1), "out", steps=2, restarts=1)
    predictions, outcomes = predict("batch_size=4"), table("out/outcomes.csv")
    assert list(outcomes[0])[-3:] == ["broken_by", "file", "confidence"]
    for rows in (predictions, outcomes):
        assert [row["file"] for row in rows] == [file.replace("=", "'=") for file in FILES]
        assert [float(row["confidence"]) for row in rows] == pytest.approx(probabilities.amax(1).tolist(), abs=1e-4)
    assert [row["class"].lstrip("'") for row in predictions] == [NAMES[each] for each in probabilities.argmax(1)]
    for name in ("confusion.png", "worst_errors.png"):
        with Image.open(Path("out", name)) as figure:
            assert figure.width > 200


@pytest.mark.parametrize("recorded_in", ["the model file", "the run's settings"])
def test_a_run_without_conversion_predicts_on_resize_and_center_crop(model, recorded_in):
    if recorded_in == "the model file":
        save_model(model, "run/model.safetensors", image_shape=[8, 8, 3], preprocessing={"convert": False})
    else:
        write_json(Path("run/settings.json"), {"format": 1, "config": {"data": {"convert": False}}})
    prepare = transforms.Compose([transforms.Resize(9), transforms.CenterCrop(8), transforms.ToTensor()])
    with Image.open("photos/狐/c.png") as image:
        confidence, label = model(prepare(image)[None])[0].softmax(0).max(0)
    (found,) = rst.predict_images("run", "photos/狐/c.png")
    assert (found.file, found.label, found.confidence) == ("c.png", label, pytest.approx(confidence.item(), abs=1e-5))


def test_python_gets_one_prediction_at_a_time_with_gradients_left_on(model):
    predictions = rst.predict_images("run", "photos/*/c.*", batch_size=1)
    assert next(predictions).file == "=cat/c.png" and torch.is_grad_enabled()
    assert len(list(predictions)) == 2


def test_broken_files_are_all_named_and_cost_no_earlier_table(model, capsys):
    before = predict()
    for name in ("photos/first.jpg", "photos/狐/last.png"):
        Path(name).write_text("cut")
    with pytest.raises(RstError, match=r"(?s)first\.jpg.*last\.png.*skip_unreadable"):
        predict()
    assert table("predictions.csv") == before == predict("data.skip_unreadable=true")
    assert "last.png" in capsys.readouterr().out
    with pytest.raises(RstError, match="None of the image files"):
        predict("images=photos/first.jpg", "data.skip_unreadable=true")


def test_a_foreign_checkpoint_needs_a_size_and_gives_numbers(model):
    torch.save(model.state_dict(), "theirs.pt")
    with pytest.raises(RstError, match=r"data\.image_size"):
        predict("checkpoint=theirs.pt")
    rows = predict("checkpoint=theirs.pt", "data.image_size=8", "model.mean=[0.5]", "model.std=[0.02]")
    assert [int(row["class"]) for row in rows] == [each.label for each in rst.predict_images("run", "photos")]


@pytest.mark.parametrize(
    ("word", "cause"), [("out=labels.csv", "something else"), ("out=a.png", "end in .csv"), ("images=no", "not exist")]
)
def test_mistakes_are_named_and_destroy_nothing(model, word, cause):
    Path("labels.csv").write_text("file,label\n")
    with pytest.raises(RstError, match=cause):
        predict(word)
    assert Path("labels.csv").read_text() == "file,label\n"


def test_an_earlier_table_is_kept_unless_it_is_the_same(model):
    tables = [predict(f"images=photos/*/{stem}.png") for stem in ("c", "c", "a*", "c")]
    assert sorted(map(str, Path().glob("*.csv"))) == ["predictions-1.csv", "predictions-2.csv", "predictions.csv"]
    assert [table("predictions-1.csv"), table("predictions-2.csv")] == tables[1:3]


def test_what_needs_no_attack_covers_the_whole_test_set():
    model, test = linear_problem(3, count=300)
    predictions = model(as_floats(test)).argmax(1).numpy()
    result = run(model, test, Linf(2 / 255), name="fast", examples=2)
    report = result.as_report()
    assert report["standard_accuracy_all"] == metrics.accuracy_score(test.labels, predictions)
    assert report["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(test.labels, predictions))
    recalls = metrics.recall_score(test.labels, predictions, average=None)
    assert [each["standard_accuracy"] for each in report["per_class"]] == pytest.approx(recalls)
    assert draw_confusion(result).axes[0].get_title() == "Clean, 300 images"
    assert set(worst_errors(result.answers)) >= set(np.flatnonzero(predictions != test.labels))


def test_the_worst_errors_are_the_most_confident_clean_ones():
    model, test = linear_problem(3, count=60)
    result = run(model, test, Linf(2 / 255), name="fast")
    confidences, predictions = model(as_floats(test)).softmax(1).max(1)
    clean = sorted(np.flatnonzero(predictions.numpy() != test.labels), key=lambda row: -confidences[row])
    worst = worst_errors(result.answers).tolist()
    assert worst[: len(clean)] == clean and sorted(worst) == np.flatnonzero(~result.robust).tolist() != sorted(clean)


def test_of_many_classes_the_worst_are_shown():
    model, test = linear_problem(40, count=400)
    result = run(model, test, Linf(1 / 255), steps=1, restarts=1)
    expected, classes = metrics.confusion_matrix(test.labels, result.predictions, labels=range(40)), np.arange(5, 30)
    matrix = confusion_matrix(test.labels, result.predictions, classes)
    assert np.array_equal(matrix[:, :-1], expected[5:30, 5:30]) and np.array_equal(matrix.sum(1), expected[5:30].sum(1))
    assert draw_confusion(result).axes[0].get_title() == "Clean, 30 of 40 classes"
    heading, first, *others = accuracy_by_class(result.as_report())
    least = min(result.robust[test.labels == each].mean() for each in set(test.labels))
    assert "worst 10 of" in heading and first.rstrip().endswith(f" {least:.1%}") and len(others) == 9
