"""python -m rst.evaluate."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch

from rst._cli import compose
from rst._runtime.storage import write_json
from rst.attacks import Linf
from rst.config import TrainConfig
from rst.data.sources import load_test_set
from rst.errors import RstError
from rst.evaluate import job
from rst.models import WideResNet, load_model, save_model
from rst.models.robustbench import PublishedResult
from rst.pipeline import run_experiment
from rst.pipeline.evaluate_inputs import resolve
from rst.pipeline.leaderboard import compare_with_published, write_model_info
from rst.results.runs import find_runs
from tests.data.files import everything, write_folder
from tests.evaluation.toys import CPU, as_floats
from tests.offline_wandb import offline_runs

QUICK = [f"evaluation.{each}" for each in ("examples=24", "steps=4", "restarts=1", "diagnostic_examples=0")]
QUICK.append("trainer.accelerator=cpu")
ORIGIN = {"identity": "abc", "group": "g", "experiment": "pgd_at", "budget": "smoke"}
COUNTS = {"seed": 7, "labelled": 100, "pool": 0}


@pytest.fixture(scope="module")
def model():
    """A few steps of training, so that some digits are right and some of those break."""
    torch.manual_seed(0)
    digits, network = load_test_set("digits"), WideResNet(10, 1, channels=1)
    optimiser = torch.optim.Adam(network.parameters(), 0.01)
    for rows in torch.randint(len(digits), (40, 32)):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(
            network(as_floats(digits)[rows]), torch.tensor(digits.labels)[rows]
        ).backward()
        optimiser.step()
    return network.eval()


@pytest.fixture
def training(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = tmp_path / "trained"
    config = TrainConfig(data={"name": "digits"}, threat={"epsilon": 0.1}).model_dump(mode="json", by_alias=True)
    write_json(folder / "settings.json", {"format": 1, **ORIGIN, "settings": {"seed": 7}, "config": config})
    write_json(folder / "report.json", {"format": 1, **COUNTS, "teacher_accuracy": None})
    save_model(model, folder / "model.safetensors", class_names=list("0123456789"), image_shape=[8, 8, 1])
    return folder


def command(*overrides):
    return job(compose("evaluate", [*QUICK, *overrides]))


def report_in(folder):
    (file,) = folder.glob("**/report.json")
    return json.loads(file.read_text())


def test_a_test_folder_that_lacks_a_class_is_scored_by_the_models_numbers(model, training, tmp_path):
    digits = load_test_set("digits")
    some = digits.subset(np.flatnonzero(digits.labels != 2)[:24])
    write_folder(tmp_path / "some", everything(some), some.labels)
    command(f"checkpoint={training}", "data=custom", "data.path=some")
    report = report_in(tmp_path / "runs")
    assert report["standard_accuracy"] == np.mean(model(as_floats(some)).argmax(1).numpy() == some.labels) > 0.5


def test_classes_in_another_order_are_matched_by_name(model, training, tmp_path):
    digits = load_test_set("digits")
    save_model(model, training / "model.safetensors", class_names=list("1023456789"))
    command(f"checkpoint={training}")
    named = np.array([1, 0, *range(2, 10)])[model(as_floats(digits)).argmax(1)]
    assert report_in(tmp_path / "runs")["standard_accuracy_all"] == np.mean(named == digits.labels)


def test_a_run_is_evaluated_once_in_its_own_folder(training, tmp_path, capsys):
    before = {file: file.read_bytes() for file in training.iterdir()}
    command(f"checkpoint={training}", "logger=wandb")
    report = report_in(tmp_path / "runs")
    assert report["run"] == ORIGIN | COUNTS | {"weights": "chosen"}
    assert report["threat"] == {"name": "linf", "epsilon": 0.1}
    assert 0 < report["robust_accuracy"] < report["standard_accuracy"]
    assert (report["examples"], report["labelled"], report["precision"], report["warnings"]) == (24, 100, "32-true", [])
    assert report.keys() >= {"pool", "teacher_accuracy", "images_per_second", "parameters", "versions", "hardware"}
    said = capsys.readouterr().out
    assert (
        f"robust accuracy   {report['robust_accuracy']:7.2%}" in said
        and f"alone leaves {report['pgd_robust_accuracy']:.2%}" in said
    )
    assert report["standard_accuracy_all"] != report["standard_accuracy"]
    assert f"standard accuracy {report['standard_accuracy_all']:7.2%}" in said
    assert offline_runs(tmp_path)[0].summary["robust_accuracy"] == report["robust_accuracy"]
    (found,), notes = find_runs(tmp_path / "runs")
    assert (found.origin.identity, notes) == ("abc", [])

    (found.folder / "outcomes.csv").unlink()
    command(f"checkpoint={training}", "evaluation.batch_size=3")
    assert "finished before" in capsys.readouterr().out
    assert not (found.folder / "outcomes.csv").exists()
    for folder in (found.folder, training):
        with pytest.raises(RstError, match="other settings"):
            command(f"checkpoint={training}", "seed=1", f"run_dir={folder}")
    assert {file: file.read_bytes() for file in before} == before


@pytest.mark.parametrize(
    ("overrides", "data", "threat"),
    [
        ([], ("custom", "/mine", 16), ("l2", 0.25, None)),
        (["threat.epsilon=1", "data.path=/other"], ("custom", "/other", 16), ("l2", 1, None)),
        (["threat=linf", "data=svhn"], ("svhn", "None", None), ("linf", 8 / 255, None)),
        (["threat=spatial", "threat.max_angle=5", "data=custom"], ("custom", "/mine", 16), ("spatial", None, 5)),
    ],
)
def test_the_command_line_wins_over_the_runs_settings(tmp_path, overrides, data, threat):
    trained = TrainConfig(
        data={"name": "custom", "path": "/mine", "image_size": 16}, threat={"name": "l2", "epsilon": 0.25}
    )
    write_json(tmp_path / "settings.json", {"format": 1, "config": trained.model_dump(mode="json")})
    config, _ = resolve(compose("evaluate", [f"checkpoint={tmp_path}/best.safetensors", *overrides]))
    assert (config.data.name, str(config.data.path), config.data.image_size) == data
    assert (config.threat.name, config.threat.epsilon, config.threat.max_angle) == threat


def test_a_foreign_file_is_evaluated_and_exported(model, training, tmp_path):
    file, export = tmp_path / "epoch=3 é.pt", tmp_path / "out" / "plain.safetensors"
    torch.save({"state_dict": model.state_dict()}, file)
    for _ in range(2):
        command(f"checkpoint={file}", "data=digits", f"export={export}", "model.activation=silu", "seed=3")
    report = report_in(tmp_path / "runs")
    assert (report["run"], report["labelled"], report["attack"]["seed"]) == (None, None, 3)
    assert load_model(export).description == report["model"] == model.description | {"activation": "silu"}
    with pytest.raises(RstError, match="already holds another model"):
        command(f"checkpoint={training}", f"export={export}")


def test_an_unfinished_run_is_warned_of(model, training, tmp_path):
    (training / "report.json").unlink()
    save_model(model, training / "best.safetensors")
    command(f"checkpoint={training}/best.safetensors")
    assert ["unfinished" in each for each in report_in(tmp_path / "runs")["warnings"]] == [True]


def test_a_file_alone_is_evaluated_under_its_own_threat_and_sigma(model, training, tmp_path, no_figures):
    save_model(model, "shared.safetensors", threat={"name": "l2", "epsilon": 0.3}, sigma=0.5)
    words = ["checkpoint=shared.safetensors", "data=digits", "evaluation.examples=2"]
    command(*words, "evaluation=certify", "evaluation.draws=10", "evaluation.early_stop=true", "run_dir=own")
    report = report_in(tmp_path / "own")
    assert (report["threat"], report["attack"]["sigma"]) == ({"name": "l2", "epsilon": 0.3}, 0.5)
    command(*words, "threat=linf", "run_dir=typed")
    assert report_in(tmp_path / "typed")["threat"] == {"name": "linf", "epsilon": 8 / 255}


@pytest.mark.parametrize(
    ("options", "extra", "overrides", "cause"),
    [
        ({"num_classes": 100}, {}, [], "model.safetensors has 100 classes, but data=digits has 10"),
        ({"channels": 3}, {}, [], "model.safetensors takes images of 3 channel"),
        ({}, {"class_names": list("x123456789")}, [], "no class called '0'"),
        ({}, {"image_shape": [9, 9, 1]}, [], "8×8×1"),
        ({}, {}, ["threat.epsilon=8"], "threat.epsilon=8/255"),
        ({}, {}, ["evaluation=grid"], "does not fit threat=linf"),
        ({}, {}, ["export=weights.pt"], "must end in .safetensors"),
        ({}, {}, ["+trainer.max_epochs=1"], "trainer.max_epochs"),
        ({}, {}, ["seed=1", "evaluation.seed=2"], "give only one"),
    ],
)
def test_mistakes_are_named_before_a_folder_is_made(training, tmp_path, options, extra, overrides, cause):
    save_model(WideResNet(10, 1, **{"channels": 1, **options}), training / "model.safetensors", **extra)
    with pytest.raises(RstError, match=cause):
        command(f"checkpoint={training}", *overrides)
    assert not (tmp_path / "runs").exists()


def test_a_real_training_is_evaluated_as_it_evaluated_itself(tmp_path):
    random = np.random.default_rng(0)
    images, labels = random.integers(256, size=(40, 8, 8, 1), dtype=np.uint8), np.arange(40) % 2
    np.savez(tmp_path / "set.npz", x_train=images[:30], y_train=labels[:30], x_test=images[30:], y_test=labels[30:])
    words = ["experiment=pgd_at", "budget=smoke", "data=custom", f"data.path={tmp_path}/set.npz", "logger=csv"]
    words += ["model=wrn10_1", "threat=l2", f"run_dir={tmp_path}/trained", *QUICK]
    _, trained = run_experiment(TrainConfig.model_validate(compose("train", words)), CPU)
    command(f"checkpoint={tmp_path}/trained", f"run_dir={tmp_path}/again")
    report = report_in(tmp_path / "again")
    for key in ("standard_accuracy", "robust_accuracy", "threat", "attack", "parameters", "labelled", "warnings"):
        assert report[key] == trained[key]
    assert report["run"]["identity"] == trained["identity"]
    assert report["test_digest"] == trained["test_digest"]


@pytest.fixture
def no_figures(monkeypatch):
    for name in ("stages.draw_broken_examples", "outputs.draw_confusion", "outputs.draw_worst_errors"):
        monkeypatch.setattr(f"rst.evaluation.{name}", lambda *arguments: None)


def test_an_older_run_is_certified_at_the_sigma_in_its_settings(training, tmp_path, no_figures):
    record = json.loads((training / "settings.json").read_text())
    record["config"]["attack"] |= {"name": "gaussian", "sigma": 0.5}
    write_json(training / "settings.json", record)
    words = ["evaluation=certify", "evaluation.draws=10", "evaluation.early_stop=true", "evaluation.examples=2"]
    command(f"checkpoint={training}", *words)
    assert report_in(tmp_path / "runs")["settings"]["evaluation.sigma"] == 0.5


def test_a_run_is_exported_with_its_classes_and_preprocessing(model, training, no_figures):
    command(f"checkpoint={training}", "export=out/model.pt2")
    files = {"rst.json": ""}
    program, images = torch.export.load("out/model.pt2", extra_files=files).module(), torch.rand(3, 1, 8, 8)
    assert torch.allclose(program(images), model(images), atol=1e-4)
    metadata = json.loads(files["rst.json"])
    assert (metadata["class_names"], metadata["input_shape"]) == (list("0123456789"), [None, 1, 8, 8])
    assert metadata["preprocessing"].items() >= {"mode": "L", "resize_to_cover": [8, 8]}.items()


def test_a_pattern_evaluates_each_run_and_goes_on_after_a_failure(training, tmp_path, capsys, no_figures):
    for name in ("a", "b [1]", "c"):
        shutil.copytree(training, tmp_path / "runs" / name)
    (tmp_path / "runs/a/model.safetensors").write_text("cut")
    save_model(WideResNet(10, 1, channels=1), tmp_path / "runs/c/model.safetensors")
    (tmp_path / "runs/empty").mkdir()
    for _ in range(2):
        with pytest.raises(RstError, match="1 of 3 checkpoints"):
            command("checkpoint=runs/*")
        assert capsys.readouterr().err.count("Left out") == 1
    assert sorted(each.name[:10] for each in tmp_path.glob("runs/evaluate-*")) == ["evaluate-b", "evaluate-c"]
    assert "robust" in command("checkpoint=runs/b [1]")
    with pytest.raises(RstError, match="matches no run"):
        command("checkpoint=runs/x*")


def test_the_last_model_is_told_from_the_best_and_damaged_reports_block_nothing(training, tmp_path, capsys, no_figures):
    shutil.copy(training / "model.safetensors", training / "last.safetensors")
    words = [f"checkpoint={training}/last.safetensors", "run_dir=out", "evaluation=fast"]
    command(*words)
    report = report_in(tmp_path / "out")
    assert report["run"]["weights"] == "last"
    assert "evaluation.steps has no effect" in capsys.readouterr().out
    for folder in (training, tmp_path / "out"):
        (folder / "report.json").write_text("{")
    command(*words)
    assert report_in(tmp_path / "out")["robust_accuracy"] == report["robust_accuracy"]


def test_data_that_changes_during_the_evaluation_leaves_no_report(training, tmp_path, monkeypatch):
    digits, file = load_test_set("digits"), tmp_path / "set.npz"
    np.savez(file, x=digits.take(np.arange(40)), y=digits.labels[:40])
    monkeypatch.setattr("rst.evaluation.running.write_outputs", lambda *arguments: os.utime(file, (0, 0)))
    with pytest.raises(RstError, match=r"set\.npz was changed"):
        command(f"checkpoint={training}", "data=custom", f"data.path={file}", "run_dir=out")
    assert not (tmp_path / "out/report.json").exists()


def test_a_runs_own_threat_class_needs_trust(tmp_path):
    trained = TrainConfig(threat={"_target_": "mine.Ball"}).model_dump(mode="json", by_alias=True)
    write_json(tmp_path / "settings.json", {"format": 1, "config": trained})
    with pytest.raises(RstError, match="trust=true"):
        resolve(compose("evaluate", [f"checkpoint={tmp_path}"]))
    assert resolve(compose("evaluate", [f"checkpoint={tmp_path}", "trust=true"]))[0].threat.target == "mine.Ball"


@pytest.mark.parametrize(
    ("accuracy", "count", "warns"),
    [(0.8969, 10_000, False), (0.8949, 10_000, True), (0.86, 200, False), (0.8, 200, True)],
)
def test_a_standard_accuracy_that_differs_from_the_published_one_is_warned_of(accuracy, count, warns):
    published = PublishedResult("Carmon2019Unlabeled", "cifar10", "Linf", 8 / 255, 0.8969, 0.5953, True)
    report = {"standard_accuracy": 1.0, "examples": 10, "standard_accuracy_all": accuracy, "examples_all": count}
    line, warnings = compare_with_published(published, report, "cifar10")
    assert "89.69% standard, 59.53% under AutoAttack at ℓ∞ ε = 8/255" in line
    assert bool(warnings) == warns
    assert compare_with_published(published, report, "svhn") == (line, [])


def test_a_state_dict_goes_into_the_users_network(model, training, tmp_path, no_figures):
    torch.save({"net": model.state_dict()}, tmp_path / "weights.pt")
    words = ["data=digits", "threat.epsilon=0.1", "model=custom", f"model._target_={__name__}.small_network"]
    command("checkpoint=weights.pt", *words, "run_dir=own")
    command(f"checkpoint={training}", "run_dir=run")
    assert (tmp_path / "own/outcomes.csv").read_text() == (tmp_path / "run/outcomes.csv").read_text()
    assert list(report_in(tmp_path / "own")["code"]) == [f"{__name__}.small_network"]


def small_network(num_classes):
    return WideResNet(10, 1, num_classes, channels=1)


def test_only_a_full_autoattack_run_gets_robustbenchs_file(tmp_path):
    report = {"attack": {"name": "AutoAttack"}, "threat": Linf(8 / 255).describe(), "examples": 10_000}
    report |= {"standard_accuracy": 0.8969, "robust_accuracy": 0.5953}
    for change in ({"examples": 9999}, {"attack": {"name": "APGD-CE + APGD-T"}}, {"threat": Linf(0.031).describe()}):
        assert write_model_info(tmp_path, report | change, "cifar10", "WRN-28-10") == []
    assert write_model_info(tmp_path, report, "custom", "WRN-28-10") == list(tmp_path.iterdir()) == []
    assert "model_info/cifar10/Linf" in write_model_info(tmp_path, report, "cifar10", "WRN-28-10")[0]
    # As RobustBench's own file for Carmon2019Unlabeled spells them.
    expected = {"architecture": "WideResNet-28-10", "eps": "8/255", "clean_acc": "89.69", "autoattack_acc": "59.53"}
    assert json.loads((tmp_path / "model_info.json").read_text()).items() >= expected.items()


@pytest.mark.slow
def test_two_processes_give_the_result_of_one(training, tmp_path):
    words = [f"checkpoint={training}", "evaluation.diagnostic_examples=1"]
    command(*words, "run_dir=one")
    line = [sys.executable, "-m", "rst.evaluate", *QUICK, *words, "run_dir=two", "trainer.devices=2"]
    done = subprocess.run(line, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("robust accuracy") == 1
    assert (tmp_path / "two" / "outcomes.csv").read_text() == (tmp_path / "one" / "outcomes.csv").read_text()
    assert report_in(tmp_path / "two")["curve"] == report_in(tmp_path / "one")["curve"]
