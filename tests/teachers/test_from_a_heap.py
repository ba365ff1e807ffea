"""From a heap to a run: `rst.suggest`, the teacher that spreads its labels, junk, and doubts. Nothing is downloaded."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from rst._cli import compose
from rst._runtime.world import World
from rst.config._schema import validate
from rst.config._suggest import SuggestConfig
from rst.data import load_dataset, load_test_set
from rst.errors import RstError
from rst.models import load_model, save_model
from rst.models.architectures import build_network
from rst.models.pretrained import LinearProbe
from rst.pipeline import run_experiment
from rst.pipeline.suggesting import write_suggestions
from tests.makers import config_of, resolved, save_small_backbone

timm = pytest.importorskip("timm")
COLOURS = {"red": (200, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 200), "junk": (200, 200, 30)}
SHARED = "teacher.backbone=local-dir:backbone teacher.resolution=32 data.image_size=16 cache_dir=cache"


@pytest.fixture(autouse=True)
def heap(tmp_path, monkeypatch):
    """Thirty images of each colour, named after it, and a ViT that was made for 224 pixels."""
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    Path("heap").mkdir()
    for name, colour in COLOURS.items():
        for number in range(30):
            pixels = colour + random.integers(-30, 30, (16, 16, 3))
            Image.fromarray(pixels.astype(np.uint8)).save(f"heap/{name}_{number}.png")
    save_small_backbone("backbone")


@pytest.fixture
def passes(monkeypatch):
    """The sizes of the batches of real images that go through the backbone."""
    sizes, features = [], LinearProbe.features

    def counted(self, images):
        sizes.extend([len(images)] if images.any() else [])
        return features(self, images)

    monkeypatch.setattr(LinearProbe, "features", counted)
    return sizes


def suggest(words=""):
    words = f"images=heap out=out count=8 test_count=16 {SHARED} {words}"
    write_suggestions(validate(SuggestConfig, compose("suggest", words.split())), World(torch.device("cpu")))


def rows(file):
    with Path(file).open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream))


def fill_in(split, label_of=lambda name: name.partition("_")[0], encoding="utf-8", separator=","):
    lines = [f"{label_of(row['file'])}{separator}{row['file']}{separator}é" for row in rows(f"out/{split}.csv")]
    Path(f"out/{split}.csv").write_text("\r\n".join([separator.join(["Label", "File", "note"]), *lines]), encoding)


def train(words=""):
    quick = (
        "budget=smoke model=wrn10_1 logger=csv trainer.accelerator=cpu evaluation.examples=4 teacher.test_examples=1"
    )
    return run_experiment(config_of(f"experiment=finetune data.path=out pool.path=heap {quick} {SHARED} {words}"))


def dataset(**keys):
    return load_dataset("custom", "out", cache_dir="cache", **keys)


def test_from_a_heap_with_junk_to_a_run_with_one_pass_through_the_backbone(passes, monkeypatch):
    suggest()
    names = {
        split: [row["file"] for row in rows(f"out/{split}.csv") if not row["label"]] for split in ("train", "test")
    }
    assert (len(names["train"]), len(names["test"]), len({*names["train"], *names["test"]})) == (8, 16, 24)
    assert all(Path("out/train", name).read_bytes() == Path("heap", name).read_bytes() for name in names["train"])
    assert {name.partition("_")[0] for name in names["train"]} == set(COLOURS)
    fill_in("train"), fill_in("test")
    by_suggest, before_the_student = sum(passes), []
    monkeypatch.setattr("rst.pipeline.pool.track_pool", lambda *_: before_the_student.append(sum(passes)))

    folder, report = train("data.ignore_class=junk")
    # Besides the test images, only the two fixed images by which a model's file is checked are new to the backbone.
    assert by_suggest == 104 and before_the_student[0] - by_suggest <= 16 + 2 * 2
    pool = rows(folder / "pool.csv")
    kept = {row["file"]: row["class"] for row in pool if row["kept"] == "1"}
    assert set(kept) == {row["file"] for row in pool if "junk" not in row["file"]} - set(names["test"])
    assert all(file.startswith(label) for file, label in kept.items())
    assert report["teacher_accuracy"] == 1 and report["left_out"] == 0
    assert not [text for text in report["warnings"] if "Left out" in text or "no effect" in text]
    assert load_model(folder).description["num_classes"] == 3
    learnt = load_model(folder / "teacher.safetensors", trust=True).learnt_images
    assert len(learnt.unlabelled) > len(learnt.labelled)
    assert not learnt.contains(dataset(ignore_class="junk").test).any()


def test_a_wrong_label_heads_the_doubts():
    suggest("count=60")
    wrong = next(row["file"] for row in rows("out/train.csv") if row["file"].startswith("red"))
    fill_in("train", lambda name: "=blue" if name == wrong else name.replace("blue", "=blue").partition("_")[0])
    fill_in("test", lambda name: name.replace("blue", "=blue").partition("_")[0])
    folder, _ = train("teacher.spread=false")
    doubts = rows(folder / "label_doubts.csv")
    assert (doubts[0]["file"], doubts[0]["label"], doubts[0]["suggested"]) == (f"train/{wrong}", "'=blue", "red")
    assert len(doubts) == 60 and (folder / "label_doubts.png").exists()


@pytest.mark.parametrize(("encoding", "separator"), [("utf-8-sig", ","), ("cp1252", ";"), ("utf-16", "\t")])
def test_a_larger_count_keeps_a_half_filled_table_and_finds_the_missing_class(encoding, separator, capsys):
    suggest("count=4")
    fill_in("train", lambda name: "" if "blue" in name else name.partition("_")[0], encoding, separator)
    fill_in("test", lambda name: "" if "blue" in name else name.partition("_")[0], encoding, separator)
    assert dataset().train.class_names == ("green", "junk", "red")
    before = {file: file.read_bytes() for file in Path("out").rglob("*.*")}
    assert "far from" not in capsys.readouterr().out

    suggest("count=7")
    assert "far from every labelled image" in capsys.readouterr().out
    assert set(before.values()) <= {file.read_bytes() for file in Path("out").rglob("*.*")}
    assert all(file.read_bytes() == content for file, content in before.items() if file.name != "train.csv")
    table = rows("out/train.csv")
    assert len({row["File"] for row in table}) == 7 and [row["note"] for row in table] == ["é"] * 4 + [""] * 3
    assert len(dataset().train) == 3


def test_copies_that_were_sorted_into_folders_stay_there(capsys):
    suggest()
    for file in list(Path("out").glob("t*/*.png")):
        (folder := file.parent / file.name.partition("_")[0]).mkdir(exist_ok=True)
        shutil.move(file, folder)
    assert (len(dataset().train), len(dataset().test)) == (8, 16)
    assert "Warning" not in capsys.readouterr().err
    suggest("count=10")
    assert len(list(Path("out/train").glob("*.png"))) == 2
    assert len({file.name for file in Path("out").glob("t*/**/*.png")}) == 26


def test_names_that_clash_or_that_a_spreadsheet_would_run():
    for number, file in enumerate(sorted(Path("heap").iterdir())):
        Path(f"heap/{number}").mkdir()
        file.rename(f"heap/{number}/=a.png")
    suggest()
    for split in ("train", "test"):
        labels = iter("xy" * 8)
        assert all(row["file"].startswith("./=a") for row in rows(f"out/{split}.csv"))
        fill_in(split, lambda _, labels=labels: next(labels))
    assert (len(dataset().train), len(dataset().test)) == (8, 16)


def test_a_row_is_listed_once_however_it_is_spelt_and_keeps_its_name():
    for file in list(Path("heap").iterdir()):
        file.rename(file.with_name(f"e\u0301{file.name}"))
    suggest()
    next(Path("out/train").iterdir()).unlink()
    suggest()
    assert len({row["file"] for row in rows("out/train.csv")}) == len(rows("out/train.csv")) == 9


def test_features_survive_damage_and_only_new_images_are_computed(passes):
    suggest("test_count=0")
    Image.new("RGB", (16, 16), "pink").save("heap/pink.png")
    suggest("test_count=0 out=second")
    assert sum(passes) == 121
    min(Path("cache/features").glob("*/*.npz"), key=lambda file: file.stat().st_size).write_bytes(b"damaged")
    suggest("test_count=0 out=third")
    assert sum(passes) == 122 and rows("third/train.csv") == rows("second/train.csv")


def test_what_is_refused_changes_nothing():
    Path("out").mkdir()
    for words, cause in (("count=200", "only 120"), ("out=heap/out", "lies within")):
        with pytest.raises(RstError, match=cause):
            suggest(words)
    Path("out/test.csv").write_text("my,own\n1,2\n")
    with pytest.raises(RstError, match="columns file and label"):
        suggest()
    assert [file.name for file in Path("out").iterdir()] == ["test.csv"]


def test_an_ignored_class_is_in_neither_split():
    whole, less = load_dataset("digits"), load_dataset("digits", ignore_class=3)
    assert less.train.class_names == tuple("012456789") and len(less.ignored) == np.sum(whole.train.labels == 3)
    names = np.array(less.test.class_names, int)[load_test_set("digits", ignore_class="3").labels]
    assert names.tolist() == [each for each in whole.test.labels if each != 3]
    with pytest.raises(RstError, match="no image has that label"):
        load_dataset("digits", ignore_class="jnuk")


def test_a_probe_from_before_any_size_is_the_same_function():
    """timm's test_vit takes other sizes by itself, so such a file holds the embeddings for its own size."""
    old = {"architecture": "linear_probe", "backbone": "test_vit", "resolution": 32, "num_classes": 3}
    assert build_network(old).backbone.pos_embed.shape == timm.create_model("test_vit").pos_embed.shape
    save_model(probe := LinearProbe("test_vit", 32, 3).eval(), "new.safetensors")
    images = torch.rand(2, 3, 16, 16)
    assert torch.equal(load_model("new.safetensors")(images), probe(images))


@pytest.mark.parametrize(
    ("words", "teacher", "starts_from_it"),
    [
        ("pool.path=heap", "pretrained", False),
        ("pool.path=heap teacher=scratch", "scratch", True),
        ("pool.path=heap teacher.model=timm", "scratch", True),
        ("", "scratch", True),
    ],
)
def test_the_teacher_of_finetune(words, teacher, starts_from_it):
    config = resolved(f"experiment=finetune {words}")
    assert (config.teacher.name, config.model.from_teacher) == (teacher, starts_from_it)
    assert ("dinov2" in config.teacher.backbone) == ("timm" not in words)
