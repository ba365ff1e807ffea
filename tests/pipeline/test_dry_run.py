"""What a dry run says would happen. How right its times are is measured by `scripts/benchmark estimates`."""

import re
import sys

import pytest

from rst import train
from rst.errors import RstError
from rst.models import save_model
from rst.models.whitening_net import SlimWhiteningNet
from rst.pipeline import costs, run_experiment, timing
from rst.pipeline.dry_run import Planner
from rst.training.checkpoints import CheckpointSaver
from tests.makers import config_of, smoke_overrides, smoke_run


@pytest.fixture(autouse=True)
def brief_timings(monkeypatch):
    monkeypatch.setattr(timing, "_TIMED_SECONDS", 0.01)


def planned(folder, *jobs):
    planner = Planner()
    for overrides in jobs:
        planner.add(overrides, lambda words=overrides: config_of(smoke_overrides(folder, words)))
    return planner


def test_a_sweep_is_told_what_is_finished_shared_and_wrong_and_leaves_no_run(tmp_path, monkeypatch, capsys):
    smoke_run(tmp_path, "experiment=standard")
    before = set(tmp_path.rglob("*"))
    words = smoke_overrides(tmp_path, "experiment=standard,rst_trades seed=0,1,-1 dry_run=true").split()
    monkeypatch.setattr(sys, "argv", ["rst.train", "-m", *words])
    capsys.readouterr()
    with pytest.raises(SystemExit, match="2 of 6 jobs would fail"):
        train.main()
    printed = capsys.readouterr().out
    for expected in (
        r"0 +experiment=standard seed=0 +finished\n",
        r"1 +experiment=standard seed=1 +new +T1, to train ",
        r"3 +experiment=rst_trades seed=0 +new +T2, cached ",
        r"4 +experiment=rst_trades seed=1 +new +T1, from job 1 ",
        r"Job 5, would fail: .*seed",
    ):
        assert re.search(expected, printed), printed
    assert set(tmp_path.rglob("*")) == before


def test_a_student_that_is_begun_or_shared_is_not_paid_for_again(tmp_path, monkeypatch):
    def save_and_stop(saver, trainer, *arguments):
        if trainer.global_step == 6:
            trainer.save_checkpoint(saver._file, weights_only=False)
            raise ZeroDivisionError

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(CheckpointSaver, "on_train_batch_end", save_and_stop)
        smoke_run(tmp_path, "experiment=trades")
    jobs = ["experiment=trades", "experiment=trades evaluation.steps=3", "experiment=trades seed=1"]
    planner = planned(tmp_path, *jobs, jobs[2], "experiment=rst_trades data.subsample=1")
    states = ["resumes at step 6", "trained by job 0", "new", "same as job 2", "not applicable"]
    assert [job.state for job in planner.jobs] == states
    assert [sorted(job.seconds) for job in planner.jobs[:2]] == [["evaluation", "student"], ["evaluation"]]
    assert planner.jobs[0].seconds["student"] < planner.jobs[2].seconds["student"]


def test_every_stage_and_phase_gets_a_time(tmp_path):
    [job] = planned(
        tmp_path, "experiment=rst_trades teacher=semi_supervised awp.enabled=true selection.fraction=0.1"
    ).jobs
    assert list(job.seconds) == ["teacher", "pool", "student", "evaluation"] and min(job.seconds.values()) > 0


def test_a_checkpoint_that_mirrors_is_charged_for_both_views(tmp_path, monkeypatch):
    monkeypatch.setattr(costs, "seconds_a_pass", lambda *_: 1)
    monkeypatch.setattr(costs, "passes_an_image", lambda *_: 5)

    def seconds(mirror):
        save_model(SlimWhiteningNet(channels=1, mirror=mirror), file := tmp_path / f"{mirror}.safetensors")
        words = f"experiment=rst_trades model.checkpoint={file} teacher.checkpoint={file} data.flip=true"
        [job] = planned(tmp_path, f"{words} allow_leak=true").jobs
        return job.seconds

    one, both = seconds(False), seconds(True)
    assert [both[stage] / one[stage] for stage in ("pool", "evaluation")] == [2, 2]


def never_called():
    raise AssertionError


def test_what_cannot_be_estimated_is_named_and_not_run(tmp_path):
    function = f"experiment=rslad teacher._target_={__name__}.never_called"
    text = planned(tmp_path, f"{function} threat=l2 evaluation=certify evaluation.early_stop=true").describe()
    assert "leaves out teacher._target_" in text


def test_a_slow_step_is_timed_on_a_smaller_batch(tmp_path, monkeypatch):
    monkeypatch.setattr(timing, "_LONGEST_STEP_SECONDS", 1e-9)
    text = planned(tmp_path, "experiment=rst_spatial_random trainer.devices=2").describe()
    assert "divided by 2 devices" in text


def test_a_run_dir_that_holds_another_run_would_fail(tmp_path):
    (tmp_path / "settings.json").write_text('{"format": 1, "kind": "evaluate", "settings": {"seed": 7}}')
    [job] = planned(tmp_path, f"experiment=trades run_dir={tmp_path}").jobs
    assert job.state == "would fail" and "other settings" in job.problem


def test_python_callers_are_refused_and_not_trained_for(tmp_path):
    with pytest.raises(RstError, match="dry_run"):
        run_experiment(config_of(smoke_overrides(tmp_path, "experiment=trades dry_run=true")))
