"""What a run finds, shares, mends or refuses among the work that is stored already."""

import json
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from rst._cli import compose
from rst._runtime.storage import content_digest
from rst._runtime.world import World
from rst.config import TrainConfig
from rst.config._identity import STAGE_VERSIONS
from rst.errors import RstError
from rst.models import save_model
from rst.objectives import Objective
from rst.pipeline import resolving, run_experiment, train
from rst.pipeline.checkpoint_evaluation import evaluate_checkpoint
from rst.pipeline.evaluate_inputs import resolve
from tests.makers import colour_images, same_weights, smoke_overrides, smoke_run
from tests.pipeline.test_command_line import run_command
from tests.pipeline.test_pipeline import save_dataset

MODEL = "model.safetensors"
LINEAR = "model=custom model._target_=tests.released.networks.linear watch.examples=0 trainer.precision=32"
TRADES, RST = f"experiment=trades {LINEAR}", f"experiment=rst_trades {LINEAR}"


class Stopped(Exception):
    pass


@pytest.fixture
def steps(monkeypatch):
    """Counts training steps. With `stop_at` set, the student's training fails at that step."""

    class Steps(list):
        stop_at = None

    taken, original = Steps(), Objective.training_step

    def counting(self, *arguments):
        if self.attacks and self.global_step == taken.stop_at:
            raise Stopped
        taken.append(self.global_step)
        return original(self, *arguments)

    monkeypatch.setattr(Objective, "training_step", counting)
    return taken


def interrupt(tmp_path, words, steps):
    steps.stop_at = 5
    with pytest.raises(Stopped):
        smoke_run(tmp_path, f"{words} checkpoint_minutes=1e-9")
    steps.stop_at = None
    steps.clear()
    [folder] = (tmp_path / "runs").iterdir()
    return folder


def test_another_evaluation_takes_over_the_student(tmp_path, steps):
    words = f"{RST} selection.fraction=0.2"
    first, one = smoke_run(tmp_path, words)
    steps.clear()
    second, other = smoke_run(tmp_path, f"{words} evaluation.examples=9 run_dir={tmp_path}/elsewhere")
    assert steps == []
    assert (other["examples"], other["student"]) == (9, one["student"])
    assert other["selection"]["best_epoch"] == one["selection"]["best_epoch"]
    assert all(same_weights(first / name, second / name) for name in (MODEL, "last.safetensors"))
    with pytest.raises(RstError, match=r"takes over its student, or use rst\.evaluate"):
        smoke_run(tmp_path, f"{words} evaluation.examples=10 run_dir={second}")
    smoke_run(tmp_path, f"{words} evaluation.examples=9 objective.beta=2")
    assert steps == list(range(8))


def test_another_evaluation_resumes_an_unfinished_student(tmp_path, steps):
    interrupt(tmp_path, TRADES, steps)
    resumed, _ = smoke_run(tmp_path, f"{TRADES} evaluation.restarts=2")
    assert steps == [5, 6, 7]
    assert same_weights(resumed / MODEL, smoke_run(tmp_path / "unbroken", TRADES)[0] / MODEL)


def test_one_identity_is_one_model(tmp_path):
    (first, one), (second, other) = (
        smoke_run(tmp_path / key, f"experiment=standard {LINEAR} {key}=3")
        for key in ("schedule.epochs", "teacher.schedule.epochs")
    )
    assert one["identity"] == other["identity"]
    assert same_weights(first / MODEL, second / MODEL)


def test_edited_code_runs_and_the_old_result_is_kept(tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def run(layer, more=""):
        body = f"nn.Sequential(nn.Flatten(), {layer}, nn.Linear(64, num_classes))"
        (tmp_path / "edited.py").write_text(f"from torch import nn\ndef network(num_classes):\n    return {body}\n")
        monkeypatch.delitem(sys.modules, "edited", raising=False)
        return smoke_run(tmp_path, f"{RST} model._target_=edited.network {more}")

    (old, before), (new, after) = run("nn.Identity()"), run("nn.Tanh()")
    assert "The code of edited.network has changed" in capsys.readouterr().out
    assert before["identity"] == after["identity"] and before["code"] != after["code"]
    assert not same_weights(old / MODEL, new / MODEL)
    assert len(list(tmp_path.glob(f"cache/teachers/*/{MODEL}"))) == 2
    assert [run(layer)[0] for layer in ("nn.Identity( )", "nn.Tanh()")] == [old, new]
    assert same_weights(run("nn.Tanh()", "evaluation.examples=9")[0] / MODEL, new / MODEL)
    with pytest.raises(RstError, match=r"edited\.network has changed.*another run_dir"):
        run("nn.Tanh()", f"run_dir={old}")
    glance = f"checkpoint={old} trust=true runs_root={tmp_path}/runs evaluation.examples=8 evaluation.restarts=1"
    with pytest.raises(RstError, match="since"):
        evaluate_checkpoint(*resolve(compose("evaluate", glance.split())), World(torch.device("cpu")))
    (old / "inputs.json").unlink()
    assert run("nn.Identity()")[0] not in (old, new)


@pytest.mark.parametrize(
    "pattern", [f"teachers/*/{MODEL}", "teachers/*/training.json", "labels/*/labels.npy", "labels/*/labels.json"]
)
def test_a_damaged_cache_entry_is_made_again(tmp_path, pattern):
    sound, _ = smoke_run(tmp_path, RST)
    [file] = (tmp_path / "cache").glob(pattern)
    content = file.read_bytes()
    # The last is zeros in place of weights or labels, which no check of the length would notice.
    for number, damaged in enumerate([None, content[: len(content) // 2], content[:-200] + bytes(200)]):
        file.unlink() if damaged is None else file.write_bytes(damaged)
        again, _ = smoke_run(tmp_path, f"{RST} run_dir={tmp_path}/again{number}")
        assert same_weights(again / MODEL, sound / MODEL)


def test_a_damaged_report_and_lost_models_come_back_without_training(tmp_path, steps):
    words = f"{TRADES} selection.fraction=0.2 schedule.epochs=6 schedule.learning_rate=3 averaging.decay=0.5"
    folder, report = smoke_run(tmp_path, words)
    shutil.copytree(folder, tmp_path / "sound")
    assert not same_weights(folder / MODEL, folder / "last.safetensors")
    steps.clear()
    for names in ([MODEL, "last.safetensors"], ["report.json"], ["report.json", "best.safetensors", "training.json"]):
        for name in names:
            (folder / name).write_bytes((folder / name).read_bytes()[:50])
        assert smoke_run(tmp_path, words)[1] == report
        assert all(same_weights(file, folder / file.name) for file in (tmp_path / "sound").glob("*.safetensors"))
    assert steps == []


def test_a_finished_run_can_drop_its_checkpoint_and_says_how_to_train_on(tmp_path):
    folder, report = smoke_run(tmp_path, TRADES)
    assert (folder / "last.ckpt").exists()
    assert smoke_run(tmp_path, f"{TRADES} keep_checkpoint=false") == (folder, report)
    assert not (folder / "last.ckpt").exists()
    with pytest.raises(RstError, match=r"schedule\.epochs is 2 there, 5 here.*model\.checkpoint="):
        smoke_run(tmp_path, f"{TRADES} schedule.epochs=5 run_dir={folder}")


def test_clearing_the_cache_costs_an_unfinished_run_nothing(tmp_path, steps):
    folder = interrupt(tmp_path, RST, steps)
    shutil.rmtree(tmp_path / "cache")
    assert smoke_run(tmp_path, RST)[0] == folder
    assert steps == [5, 6, 7]
    unbroken, _ = smoke_run(tmp_path / "unbroken", RST)
    assert all(same_weights(folder / name, unbroken / name) for name in (MODEL, "teacher.safetensors"))


def test_a_student_never_resumes_with_another_teachers_labels(tmp_path, steps, monkeypatch):
    folder = interrupt(tmp_path, RST, steps)
    (folder / "teacher.safetensors").unlink()
    shutil.rmtree(tmp_path / "cache")
    with monkeypatch.context() as patch, pytest.raises(RstError, match="teacher"):
        # On a GPU, training the same teacher again gives other weights.
        patch.setattr("rst.pipeline.networks.derive_seed", lambda *_: 1)
        smoke_run(tmp_path, RST)
    assert steps == list(range(8))
    shutil.rmtree(tmp_path / "cache")
    assert smoke_run(tmp_path, RST)[0] == folder
    assert steps[-4:] == [7, 5, 6, 7]


def test_resume_finishes_a_run_by_its_stored_settings(tmp_path, steps):
    folder = interrupt(tmp_path, f"{RST} objective.beta=2", steps)
    for keys, message in (({}, "trust=true"), ({"trust": True, "seed": 1}, "leave seed unset")):
        with pytest.raises(RstError, match=message):
            run_experiment(TrainConfig(resume=folder, **keys))
    _, report = run_experiment(TrainConfig(resume=folder, trust=True, cache_dir=tmp_path / "another cache"))
    assert steps == [5, 6, 7]
    assert smoke_run(tmp_path, f"{RST} objective.beta=2") == (folder, report)
    with pytest.raises(RstError, match="not the folder of a run"):
        run_experiment(TrainConfig(resume=tmp_path))


@pytest.mark.parametrize("file", [MODEL, "teacher.safetensors"])
def test_resume_runs_no_code_that_only_a_file_of_the_run_names(tmp_path, file):
    folder, _ = smoke_run(tmp_path, "experiment=rst_trades watch.examples=0 evaluation.examples=2")
    (folder / "report.json").unlink()
    named = {"architecture": "custom", "target": f"{__name__}.Stopped", "arguments": {}, "num_classes": 10}
    save_model(torch.nn.Identity(), folder / file, named)
    for name, of in (("training.json", MODEL), ("teacher.json", "teacher.safetensors")):
        mark = json.loads((folder / name).read_text()) | {"digest": content_digest(folder / of)}
        (folder / name).write_text(json.dumps(mark))
    with pytest.raises(RstError, match="trust"):
        run_experiment(TrainConfig(resume=folder))


@pytest.mark.parametrize(("stage", "steps_again"), [("evaluation", 0), ("student", 8), ("labels", 8), ("teacher", 16)])
def test_a_corrected_stage_is_done_again_beside_the_old_result(tmp_path, steps, monkeypatch, stage, steps_again):
    old, report = smoke_run(tmp_path, RST)
    steps.clear()
    monkeypatch.setitem(STAGE_VERSIONS, f"version.{stage}", 99)
    assert smoke_run(tmp_path, RST)[0] != old
    assert len(steps) == steps_again and json.loads((old / "report.json").read_text()) == report


def test_read_only_runs_and_teachers_are_read(tmp_path, monkeypatch):
    folder, report = smoke_run(tmp_path, RST)
    shutil.rmtree(tmp_path / "cache/labels")
    protected = (str(tmp_path / "runs"), str(tmp_path / "cache"))

    def listing():
        return {path: path.stat().st_mtime_ns for root in protected for path in Path(root).rglob("*")}

    before = listing()
    # Root may write anywhere, so the permissions are played.
    monkeypatch.setattr("os.access", lambda path, mode: not str(path).startswith(protected))
    assert smoke_run(tmp_path, f"{RST} keep_checkpoint=false") == (folder, report)
    again, _ = smoke_run(tmp_path, f"{RST} run_dir={tmp_path}/writable")
    assert same_weights(again / MODEL, folder / MODEL)
    assert listing() == before


@pytest.mark.parametrize(
    ("begun_in", "auto_now", "ends_in"),
    [("32-true", "bf16-mixed", "32-true"), ("32-true", "16-mixed", "32-true"), ("bf16-mixed", "32-true", "32-true")],
)
def test_a_requeue_on_other_hardware_resumes_or_says_why_not(
    tmp_path, monkeypatch, steps, capsys, begun_in, auto_now, ends_in
):
    words = f"{TRADES} trainer.precision=auto"
    monkeypatch.setattr(resolving, "pick_precision", lambda asked, _: begun_in if asked == "auto" else asked)
    begun = interrupt(tmp_path, words, steps)
    monkeypatch.setattr(resolving, "pick_precision", lambda asked, _: auto_now if asked == "auto" else asked)
    folder, report = smoke_run(tmp_path, words)
    assert f"was begun in {begun_in}" in capsys.readouterr().out
    assert (report["precision"], folder == begun) == (ends_in, begun_in == ends_in)
    assert steps[0] == (5 if folder == begun else 0)


def test_a_sweep_names_its_values_warns_of_idle_keys_and_is_found_by_single_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    words = smoke_overrides(tmp_path, f"{TRADES} pool.min_confidence=0.5 awp.gamma=0.1")
    run_command(monkeypatch, "rst.train", f"-m {words} objective.beta=1,2.5")
    said = capsys.readouterr().out
    assert "pool.name, pool.min_confidence have no effect" in said
    assert "awp.gamma has no effect, since awp.enabled is false" in said
    assert "selection.steps" not in said
    [folder] = (tmp_path / "runs").glob("*linear-beta2.5-seed0-*")
    assert smoke_run(tmp_path, f"{TRADES} objective.beta=2.5")[0] == folder
    report = json.loads((folder / "report.json").read_text())
    assert re.search(f"student +{report['standard_accuracy_all']:.1%}", said)


@pytest.mark.parametrize(
    ("words", "idle"),
    [("experiment=standard", False), ("experiment=standard schedule.learning_rate=0.3", True), (TRADES, True)],
)
def test_the_teachers_schedule_is_idle_unless_standard_training_follows_it(tmp_path, monkeypatch, capsys, words, idle):
    run_command(monkeypatch, "rst.train", smoke_overrides(tmp_path, f"{words} teacher.schedule.learning_rate=0.02"))
    assert ("teacher.schedule.learning_rate has no effect" in capsys.readouterr().out) == idle


def test_data_that_changes_during_a_run_gets_no_report(tmp_path, monkeypatch):
    data = save_dataset(tmp_path / "data.npz", colour_images(60), colour_images(20, seed=1))
    evaluate_run = train.evaluate_run

    def overwrite_afterwards(*arguments):
        figures = evaluate_run(*arguments)
        np.savez(tmp_path / "data.npz", **{key: value[::-1] for key, value in np.load(tmp_path / "data.npz").items()})
        return figures

    monkeypatch.setattr(train, "evaluate_run", overwrite_afterwards)
    with pytest.raises(RstError, match=r"data\.npz.*changed"):
        smoke_run(tmp_path, f"experiment=trades {data} data.subsample=1 watch.examples=0")
    assert not list(tmp_path.glob("runs/*/report.json"))
