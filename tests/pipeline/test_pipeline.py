import csv
import json
import pickle

import numpy as np
import pytest
from PIL import Image

from rst.data import load_dataset, subsample
from rst.errors import NotApplicable, RstError
from rst.pipeline import inputs
from tests.makers import colour_images, same_weights, smoke_run
from tests.offline_wandb import offline_runs
from tests.pipeline.test_config import EXPERIMENTS

MODEL = "model.safetensors"
FIELDS = """format standard_accuracy robust_accuracy examples labelled pool teacher_accuracy images_per_second precision
    parameters warnings threat attack seed versions hardware"""


def save_dataset(file, train, test, train_labels=None, test_labels=None):
    np.savez(
        file,
        x_train=train.take(np.arange(len(train))),
        y_train=train.labels if train_labels is None else train_labels,
        x_test=test.take(np.arange(len(test))),
        y_test=test.labels if test_labels is None else test_labels,
    )
    return f"data=custom data.path={file}"


@pytest.fixture(scope="module")
def shared_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("shared")


@pytest.fixture
def colours(tmp_path):
    """Overrides for a labelled set and a pool file with labels of its own."""
    pool = colour_images(45, seed=2)
    np.savez(tmp_path / "pool.npz", image=pool.take(np.arange(45)), label=pool.labels)
    data = save_dataset(tmp_path / "data.npz", colour_images(60), colour_images(20, seed=1))
    return f"{data} pool=files pool.path={tmp_path}/pool.npz data.subsample=1"


@pytest.mark.parametrize("experiment", EXPERIMENTS)
def test_every_experiment_runs(shared_folder, experiment):
    more = "model=wrn10_1 teacher=scratch data.image_size=null data.channels=null" if experiment == "finetune" else ""
    if experiment in ("rslad", "adaad"):
        more = f"teacher.checkpoint={smoke_run(shared_folder, 'experiment=trades evaluation.examples=8')[0]}"
    _, report = smoke_run(shared_folder, f"experiment={experiment} evaluation.examples=8 {more}")
    with_pool = ("rst_", "srst", "self", "robust", "quick", "rslad", "adaad", "few", "finetune")
    pool = 1167 if experiment.startswith(with_pool) else 0
    assert set(FIELDS.split()) <= set(report)
    assert (report["labelled"], report["pool"]) == (127 if experiment == "rst_modern" else 130, pool)
    assert (report["teacher_accuracy"] is not None) == (pool > 0 and experiment != "robust_consistency")
    assert 0 <= report["robust_accuracy"] <= report["standard_accuracy"] <= 1
    assert report["images_per_second"] > 0


@pytest.mark.parametrize(
    "overrides",
    [
        "threat=l2",
        "trainer.precision=bf16-mixed",
        "trainer.precision=64",
        "pool.soft=true",
        "schedule.epoch_size=labelled",
    ],
)
def test_a_setting_changes_the_student_and_its_folder(shared_folder, overrides):
    start = "experiment=rst_pgd_at trainer.precision=32"
    (plain, _), (changed, _) = (smoke_run(shared_folder, f"{start} {more}") for more in ("", overrides))
    assert not same_weights(plain / MODEL, changed / MODEL)


def test_one_teacher_serves_all_methods_and_a_cache_hit_gives_the_same_student(tmp_path):
    missed, report = smoke_run(tmp_path / "alone", "experiment=rst_trades")
    baseline, standard = smoke_run(tmp_path, "experiment=standard threat.epsilon=2/255")
    hit, _ = smoke_run(tmp_path, "experiment=rst_trades")
    [teacher] = (tmp_path / "cache/teachers").glob(f"*/{MODEL}")
    assert same_weights(missed / MODEL, hit / MODEL)
    assert same_weights(baseline / MODEL, teacher)
    assert report["teacher_accuracy"] == standard["standard_accuracy"]
    assert (baseline / "metrics.csv").exists()
    given, _ = smoke_run(tmp_path, f"experiment=rst_trades teacher.checkpoint={baseline}")
    assert same_weights(given / MODEL, hit / MODEL)
    for change in ("seed=1", "data.subsample=5", "teacher.schedule.epochs=1"):
        smoke_run(tmp_path, f"experiment=standard {change}")
    assert len(list((tmp_path / "cache/teachers").glob(f"*/{MODEL}"))) == 4


def test_hidden_labels_never_reach_the_student_nor_test_labels_the_selection(tmp_path):
    digits = load_dataset("digits")
    hidden = subsample(digits.train, 10, seed=0)[1]._rows
    train_labels = digits.train.labels.copy()
    train_labels[hidden] = np.roll(train_labels[hidden], 1)
    honest = save_dataset(tmp_path / "honest.npz", digits.train, digits.test)
    shuffled = save_dataset(
        tmp_path / "shuffled.npz", digits.train, digits.test, train_labels, digits.test.labels[::-1]
    )
    settings = "experiment=rst_trades selection.fraction=0.2 schedule.epochs=4 data.crop_padding=0 data.flip=false"
    (first, one), (second, other) = (
        smoke_run(tmp_path / name, f"{settings} {data}") for name, data in (("a", honest), ("b", shuffled))
    )
    assert one["pool_labels"]["accuracy"] > other["pool_labels"]["accuracy"] + 0.1
    assert (one["labelled"], one["selection"]["validation_examples"], one["pool"]) == (104, 26, 1167)
    assert one["selection"]["best_epoch"] == other["selection"]["best_epoch"]
    assert all(same_weights(first / name, second / name) for name in (MODEL, "best.safetensors", "last.safetensors"))
    assert one["selection"]["best"]["robust_accuracy"] == one["robust_accuracy"]


@pytest.mark.parametrize(
    ("overrides", "source"),
    [
        ("experiment=rst_trades", "shipped"),
        ("experiment=rst_modern", "shipped"),
        ("experiment=rst_trades data.subsample=2", "teacher"),
        ("experiment=rst_trades teacher.model=wrn16_1", "teacher"),
        ("experiment=rst_trades pool.per_class=5", "teacher"),
        ("experiment=rst_pgd_at", "teacher"),
        ("experiment=rst_pgd_at pool.labels=shipped", "shipped"),
    ],
)
def test_where_the_pools_labels_come_from(tmp_path, colours, overrides, source):
    _, report = smoke_run(tmp_path, f"{colours} {overrides}")
    assert report["pool_labels"]["source"] == source
    assert (tmp_path / "cache/teachers").exists() == (source == "teacher")
    assert sum(report["pool_labels"]["class_counts"]) == report["pool"] <= (15 if "per_class" in overrides else 45)


def test_cifar_trains_on_a_tiny_images_file_with_its_shipped_labels(tmp_path, shared_data):
    images = np.random.default_rng(0).integers(0, 256, (40, 32, 32, 3), dtype=np.uint8)
    (tmp_path / "ti.pickle").write_bytes(pickle.dumps({"data": images, "extrapolated_targets": np.arange(40) // 4}))
    data = (
        f"data=cifar10 data.path={shared_data}/cifar10 data.subsample=1 pool=tiny_images pool.path={tmp_path}/ti.pickle"
    )
    _, report = smoke_run(tmp_path, f"experiment=rst_trades {data}")
    assert (report["labelled"], report["pool"], report["teacher_accuracy"]) == (50_000, 40, None)
    assert report["pool_labels"]["class_counts"] == [4] * 10


def test_a_finished_run_is_neither_redone_nor_given_to_other_settings(tmp_path):
    start = f"experiment=trades run_dir={tmp_path}/mine"
    folder, report = smoke_run(tmp_path, start)
    times = {file: file.stat().st_mtime_ns for file in folder.glob("[!.]*")}
    elsewhere = f"pool=files pool.path={tmp_path}/absent logger=wandb watch.examples=0 cache_dir={tmp_path}/other"
    assert smoke_run(tmp_path, f"{start} {elsewhere}")[1] == report
    with pytest.raises(RstError, match=r"attack\.steps is 2 there, 3 here"):
        smoke_run(tmp_path, f"{start} attack.steps=3")
    assert times == {file: file.stat().st_mtime_ns for file in folder.glob("[!.]*")}


def test_a_run_records_the_values_that_it_used(shared_folder):
    folder, report = smoke_run(shared_folder, "experiment=rst_pgd_at trainer.precision=32")
    assert folder.name == f"rst_pgd_at-smoke-digits-f10-linf8-wrn_10_1-seed0-{report['identity'][:8]}"
    stored = json.loads((folder / "settings.json").read_text())
    used = {"attack.step_size": 8 / 255, "objective.lambda_natural": 0.1, "guard.enabled": True}
    assert {key: stored["settings"][key] for key in used} == used and set(used) <= set(report["automatic"])
    assert "auto" not in stored["settings"].values() and stored["config"]["attack"]["step_size"] == 8 / 255
    # Typing a value that rst would have chosen is the same run.
    assert smoke_run(shared_folder, "experiment=rst_pgd_at trainer.precision=32 attack.step_size=8/255")[0] == folder
    assert smoke_run(shared_folder, "experiment=rst_pgd_at trainer.precision=32 seed=1")[1]["group"] == report["group"]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("pool=none", "needs a pool"),
        ("experiment=rslad", "teacher.checkpoint"),
        ("pool=files", "needs pool.path"),
        ("pool=files pool.path=absent.npz", "absent.npz"),
        ("pool.labels=shipped", "would leak"),
        ("pool=tiny_images pool.labels=shipped", "would leak"),
        ("data.subsample=400", "data.subsample=400 leaves 3 labelled images"),
        ("teacher.checkpoint=absent.pt", "teacher.checkpoint=absent.pt"),
        ("+trainer.gradient_clip=1", "Did you mean trainer.gradient_clip_val"),
        ("+trainer.strategy=ddpp", "ddpp"),
        ("+trainer.gradient_clip_val=much", "gradient_clip_val"),
        ("model=custom model._target_=torch.nn.Linaer", "Cannot import model._target_"),
        ("model=custom model._target_=torchvision.models.resnet18", "does not take images of 8×8×1"),
        ("objective._target_=torch.nn.Linear", "not a subclass"),
    ],
)
def test_mistakes_stop_a_run_before_anything_trains(tmp_path, overrides, message):
    with pytest.raises(RstError, match=message):
        smoke_run(tmp_path, f"experiment=rst_trades {overrides}")
    assert not (tmp_path / "runs").exists()


def test_a_heldout_pool_with_all_labels_is_not_applicable_and_reads_no_data(tmp_path, monkeypatch):
    monkeypatch.setattr(inputs, "read_dataset", None)
    with pytest.raises(NotApplicable, match=r"data\.subsample=1"):
        smoke_run(tmp_path, "experiment=rst_trades data.subsample=1")


def test_a_long_run_on_a_cpu_says_so_first(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("rst.pipeline.train._robust_self_training", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        smoke_run(tmp_path, "experiment=rst_trades budget=paper model=wrn28_4 schedule.epochs=20000")
    assert "days on this CPU. Use a GPU, or add budget=sprint" in capsys.readouterr().out


def test_logs_hold_every_curve_and_a_resume_continues_the_wandb_run(tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("rst.pipeline.train.train_student", lambda *_: 1 / 0)
        smoke_run(tmp_path, "experiment=rst_trades logger=wandb logger.group=mine")
    folder, report = smoke_run(tmp_path, "experiment=rst_trades logger=wandb logger.group=mine")
    runs = offline_runs(folder)
    assert {(run.run.run_id, run.run.run_group) for run in runs} == {(runs[0].run.run_id, "mine")}
    assert (runs[-1].config["objective.beta"], runs[-1].config["labelled"]) == (6, 130)
    assert runs[-1].summary["robust_accuracy"] == report["robust_accuracy"]
    curves = {f"train/{term}_loss_{rows}" for term in ("natural", "robust") for rows in ("labelled", "pool")}
    curves |= {f"{where}/{kind}_accuracy" for where in ("train", "watch") for kind in ("standard", "robust")}
    curves |= {"learning_rate", "images_per_second"}
    logged = {name for run in runs for row in run.history for name in row}
    assert curves | {"trainer/global_step", "teacher/train/loss", "pool/accuracy"} <= logged
    with (folder / "metrics.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["epoch"] for row in rows] == ["1", "2"]
    assert all(row[name] for row in rows for name in curves)
    panel = next(runs[-1].folder.glob("files/media/images/perturbations*"))
    assert np.asarray(Image.open(panel)).max() == 255


def test_a_pretrained_teacher_from_a_local_folder(tmp_path, colours):
    timm = pytest.importorskip("timm")
    from timm.models._hub import save_for_hf

    save_for_hf(timm.create_model("test_resnet"), tmp_path / "backbone", safe_serialization=True)
    teacher = f"teacher=pretrained teacher.backbone=local-dir:{tmp_path}/backbone teacher.resolution=32"
    _, report = smoke_run(tmp_path, f"experiment=rst_trades {colours} {teacher}")
    assert report["teacher_accuracy"] > 0.9
    assert report["pool_labels"]["agreement_with_shipped"] > 0.9
    assert "pretrained on other data" in report["outside_data"]
