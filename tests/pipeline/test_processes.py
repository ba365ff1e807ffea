"""Real processes: kills, ranks, launchers and the command line."""

import json
import os
import signal
import subprocess
import sys
import time
import zipfile

import pytest
import torch

from rst.attacks import Linf
from rst.data import load_dataset
from rst.evaluation import Suite, evaluate
from rst.models import load_model
from tests.makers import same_weights, smoke_overrides
from tests.pipeline.commands import ROOT, Command, srun_variables

pytestmark = pytest.mark.slow

INTERRUPTED = "tests.pipeline.interrupted_train"
WITH_ALL_STATE = "experiment=rst_trades averaging.decay=0.9 awp.enabled=true selection.fraction=0.1 run_dir=run"
SAVING_OFTEN = f"{WITH_ALL_STATE} checkpoint_minutes=1e-9"
FIGURES = ("standard_accuracy", "robust_accuracy", "teacher_accuracy", "selection", "pool_labels")


def start(folder, overrides, module="rst.train", *, fresh=False, **environment):
    """`fresh` starts a new interpreter, which takes seconds longer."""
    folder.mkdir(exist_ok=True)
    # Each key once, and flags other than -m first.
    words = {word.split("=")[0]: word for word in smoke_overrides(folder, overrides).split()}.values()
    words = sorted(words, key=lambda word: not word.startswith("--"))
    return Command(module, words, folder, environment, fresh=fresh)


def interrupted(folder, overrides, strike=None, status=0, **environment):
    environment |= {"STRIKE": strike} if strike else {}
    return start(folder, overrides, INTERRUPTED, **environment).finish(status)


def as_srun_would(folder, overrides, **environment):
    return [start(folder, overrides, INTERRUPTED, **variables, **environment) for variables in srun_variables(2)]


def assert_same_result(first, second):
    reports = [json.loads((folder / "run/report.json").read_text()) for folder in (first, second)]
    assert [reports[0][key] for key in FIGURES] == [reports[1][key] for key in FIGURES]
    for name in ("best", "last"):
        assert same_weights(first / f"run/{name}.safetensors", second / f"run/{name}.safetensors")


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    interrupted(folder := tmp_path_factory.mktemp("unbroken"), WITH_ALL_STATE)
    return folder


@pytest.mark.parametrize(("name", "status"), [("SIGKILL", -signal.SIGKILL), ("SIGTERM", 143)])
def test_a_run_that_is_killed_in_every_stage_ends_as_an_unbroken_one(tmp_path, unbroken, name, status):
    # Each start gets further; the checkpoint that is struck is the student's second.
    for place in ("teacher 6", "labelling 3", "checkpoint 2", "student 3"):
        interrupted(tmp_path, SAVING_OFTEN, f"{place} {name} 0", status)
    assert "Resuming the student" in interrupted(tmp_path, WITH_ALL_STATE)
    assert_same_result(unbroken, tmp_path)
    assert not list(tmp_path.rglob("*.partial"))


def ranks_agree(folder):
    """On the weights of every training in the folder, and not on the images."""
    for file in (files := list(folder.glob("*-rank0.pt"))):
        first, second = torch.load(file), torch.load(str(file).replace("rank0", "rank1"))
        torch.testing.assert_close(first["weights"], second["weights"], rtol=0, atol=0)
        assert not torch.equal(first["images"][0], second["images"][0])
    return len(files)


def test_two_ranks_stop_on_sigterm_resume_exactly_and_count_each_image_once(tmp_path):
    overrides = f"{WITH_ALL_STATE} trainer.devices=2 evaluation.examples=101"
    tasks = as_srun_would(tmp_path / "unbroken", overrides, NOTE_RANKS="1")
    assert ["Report:" in task.finish() for task in tasks] == [True, False]
    assert ranks_agree(tmp_path / "unbroken") == 2
    # Here the command starts the ranks itself.
    assert "step 6 is saved" in interrupted(tmp_path / "killed", overrides, "student 6 SIGTERM 1", 143)
    for task in as_srun_would(tmp_path / "killed", overrides):
        task.finish()
    assert_same_result(tmp_path / "unbroken", tmp_path / "killed")

    report = json.loads((tmp_path / "killed/run/report.json").read_text())
    suite = Suite(examples=101, steps=2, restarts=1, diagnostic_examples=0)
    alone = evaluate(load_model(tmp_path / "killed/run"), load_dataset("digits").test, Linf(8 / 255), suite)
    assert (report["standard_accuracy"], report["robust_accuracy"]) == (alone.standard_accuracy, alone.robust_accuracy)
    assert sum(report["pool_labels"]["class_counts"]) == 1167


def test_two_nodes_as_srun_starts_them_train_pgd_at(tmp_path):
    overrides = "experiment=rst_pgd_at trainer.num_nodes=2"
    nodes = [each | {"SLURM_LOCALID": "0", "SLURM_NODEID": each["SLURM_PROCID"]} for each in srun_variables(2)]
    tasks = [start(tmp_path, overrides, INTERRUPTED, NOTE_RANKS="1", **variables) for variables in nodes]
    assert ["Report:" in task.finish() for task in tasks] == [True, False]
    assert ranks_agree(tmp_path) == 2


@pytest.mark.parametrize(
    ("strike", "statuses", "said"),
    [
        ("teacher 2 SIGKILL 0", [-signal.SIGKILL, 1], ["", "was killed or cannot be reached"]),
        ("teacher 2 error 1", [1, 1], ["Rank 1 failed: planted", "Error: planted"]),
        ("teacher 2 error 0", [1, 1], ["Error: planted", ""]),
        # Rank 0 is in no collective that could fail.
        ("lock 1 error 1", [1, 1], ["Rank 1 failed: planted", "Error: planted"]),
    ],
)
def test_when_one_task_fails_both_end_with_an_error(tmp_path, strike, statuses, said):
    started = time.monotonic()
    tasks = as_srun_would(tmp_path, "experiment=rst_trades trainer.devices=2", STRIKE=strike, IMPATIENT="1")
    outputs = [task.finish(status) for task, status in zip(tasks, statuses, strict=True)]
    assert time.monotonic() - started < 60
    assert [words in output for words, output in zip(said, outputs, strict=True)] == [True, True], outputs
    assert sum("Error:" in output for output in outputs) == sum(map(bool, said))


def test_a_task_that_never_starts_ends_the_wait_for_it(tmp_path):
    task = start(tmp_path, "experiment=trades trainer.devices=2", INTERRUPTED, **srun_variables(2)[0], ALONE="1")
    assert "Error: The run's processes did not all meet" in task.finish(1)


def test_a_sweep_lists_every_outcome_and_skips_finished_jobs_next_time(tmp_path):
    sweep = "-m experiment=standard,rst_pgd_at data.subsample=1,400,10"
    output = start(tmp_path, sweep).finish(1)
    outcomes = [line[7:22].strip() for line in output.split("Sweep of 6 jobs:\n")[1].splitlines() if line[0] == " "]
    assert sorted(outcomes) == ["done"] * 3 + ["failed"] * 2 + ["not applicable"]
    assert "2 of 6 jobs failed" in output
    assert len(list(tmp_path.glob("cache/teachers/*"))) == 2
    again = "-m sweep=figure_1b experiment=standard,rst_pgd_at seed=0 threat.epsilon=8/255"
    assert start(tmp_path, again).finish().count("finished already") == 2


@pytest.mark.parametrize("launcher", ["launcher=joblib hydra.launcher.n_jobs=2", "hydra/launcher=submitit_local"])
def test_parallel_jobs_of_a_sweep_share_one_teacher(tmp_path, launcher):
    pytest.importorskip("joblib" if "joblib" in launcher else "submitit")
    output = start(tmp_path, f"-m experiment=standard,rst_trades {launcher}", fresh=True).finish()
    output += "".join(log.read_text() for log in tmp_path.glob("runs/.sweeps/*/.submitit/*/*.out"))
    assert "Sweep of 2 jobs" in output
    assert output.count("The teacher is in the cache") == 1
    reports = [json.loads(file.read_text()) for file in tmp_path.glob("runs/*/report.json")]
    assert len(reports) == 2
    assert reports[0]["sweep"] == reports[1]["sweep"]


def test_slurm_is_asked_for_a_task_a_device_and_its_refusal_is_passed_on(tmp_path):
    pytest.importorskip("submitit")
    for name in ("sbatch", "srun"):
        (tmp_path / name).write_text('#!/bin/sh\ncp "$1" submitted; echo invalid partition >&2; exit 1\n')
        (tmp_path / name).chmod(0o755)
    sweep = "-m experiment=trades seed=0,1 launcher=slurm trainer.devices=4 trainer.accelerator=gpu"
    output = start(tmp_path, sweep, PATH=f"{tmp_path}:{os.environ['PATH']}").finish(1)
    assert output.endswith("Error: the launcher failed: invalid partition\n")
    asked = set((tmp_path / "submitted").read_text().split())
    assert {"--array=0-1%2", "--gpus-per-node=4", "--ntasks-per-node=4", "SLURM_KILL_BAD_EXIT=1"} <= asked


def test_a_slurm_job_that_fails_has_a_failed_status_and_its_cause_in_the_summary(tmp_path):
    pytest.importorskip("submitit")
    task = 'SLURM_PROCID=$n SLURM_LOCALID=$n "$@" > task$n.log 2>&1; echo $? > .status$n; mv .status$n status$n'
    mocks = {
        "sbatch": 'cp "$1" submitted; bash submitted > batch.log 2>&1 &\necho Submitted batch job 7',
        # srun's own options come before the Python that it runs.
        "srun": f'while [ "$1" != "{sys.executable}" ]; do shift; done\nfor n in 0 1; do ({task}) & done; wait',
        "sacct": "echo 'JobID|State|NodeList'; echo '7|RUNNING|here'",
    }
    for name, script in mocks.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    variables = srun_variables(2)[0] | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    sweep = "-m experiment=trades launcher=slurm trainer.devices=2 data=custom data.path=absent"
    output = start(tmp_path, sweep, **variables).finish(1)
    assert "absent" in output.split("Sweep of 1 jobs:")[1].split("failed")[1]
    deadline = time.monotonic() + 60
    while len(list(tmp_path.glob("status?"))) < 2 and time.monotonic() < deadline:
        time.sleep(0.1)
    assert [file.read_text() for file in tmp_path.glob("status?")] == ["1\n"] * 2


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("experiment=rst_trades schedule.epoch=3", "Unknown key schedule.epoch. Did you mean schedule.epochs?"),
        ("experiment=rst", "There is no experiment=rst. Choose from: adaad,"),
        ("experiment=trades threat.epsilon=8", "write threat.epsilon=8/255"),
        ("experiment=trades seed=0,1", "Add -m"),
    ],
)
def test_a_mistake_on_the_command_line_is_one_line(tmp_path, overrides, message):
    [line] = start(tmp_path, overrides).finish(1).splitlines()
    assert message in line


def test_a_sweep_in_one_process_refuses_several_devices(tmp_path):
    assert "launcher=joblib" in start(tmp_path, "-m experiment=trades trainer.devices=2").finish(1)
    assert not list(tmp_path.glob("runs/*/settings.json"))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("mine.yaml", b"\xef\xbb\xbf# @package _global_\r\ndefaults:\r\n  - trades\r\nseed: 7\r\n", "seed: 7"),
        ("mine.yml", b"defaults:\n  - trades\n  - _self_\nseed: 7\n", "seed: 7"),
        ("mine.yaml", "seed: 7\n".encode("utf-16"), "mine.yaml is not UTF-8"),
        ("mine.yaml", b"seed: 7\nseed: 8\n", "duplicate key seed"),
        ("mine.yaml", b"seed: 7\ndata:\n\tflip: false\n", '/experiment/mine.yaml", line 3'),
        ("trades.yaml", b"seed: 7\n", "has the name of a built-in file"),
    ],
)
def test_a_users_experiment_file_works_or_names_the_cause(tmp_path, name, content, message):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment" / name).write_bytes(content)
    works = message == "seed: 7"
    output = start(tmp_path, "--config-dir=. --cfg=job experiment=mine").finish(0 if works else 1)
    assert f"\n{message}\n" in output and "name: trades" in output if works else message in output


def test_the_wheel_holds_the_configs_and_runs_outside_the_checkout(tmp_path):
    pytest.importorskip("hatchling")
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    zipfile.ZipFile(next(tmp_path.glob("robust_self_training-*.whl"))).extractall(tmp_path / "site")
    output = start(
        tmp_path, "--info=searchpath experiment=quickstart", fresh=True, PYTHONPATH=str(tmp_path / "site")
    ).finish()
    assert f"{tmp_path}/site/rst/conf" in output
