import csv
import os
import signal
import subprocess
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from filelock import FileLock
from pytorch_lightning.callbacks import LambdaCallback
from torch import nn

from rst._cli import launch
from rst._runtime.storage import locked
from rst.attacks import PGD, Linf
from rst.config import Guard, Trainer
from rst.errors import RstError
from rst.objectives import Trades
from rst.training import fit
from rst.training.checkpoints import read_checkpoint
from rst.training.history import History
from tests.makers import colour_data

TERM, USR2 = signal.SIGTERM, signal.SIGUSR2


def train(folder, before_step=None, **options):
    """Six steps. `before_step` maps the number of steps done to something to do then."""
    torch.manual_seed(0)
    network = nn.Sequential(nn.Flatten(), nn.Linear(192, 3))
    network.register_buffer("mask", torch.tensor(-torch.inf))
    hook = LambdaCallback(on_train_batch_start=lambda trainer, *_: (before_step or {}).get(trainer.global_step, int)())
    return fit(
        Trades(network, PGD.for_training(Linf(0.03), 1)),
        colour_data(steps=3, epochs=2),
        folder=folder,
        trainer=Trainer(accelerator="cpu", precision="32-true", log_every_n_steps=1),
        guard=Guard(enabled=False),
        min_interval=0,
        callbacks=[hook],
        **options,
    )


def sending(*numbers):
    return lambda: [os.kill(os.getpid(), number) for number in numbers]


def stop_after_three_steps(folder):
    with pytest.raises(SystemExit):
        train(folder, {2: sending(TERM)})


def losses(folder):
    with (folder / "metrics.csv").open() as file:
        return [row["train/loss"] for row in csv.DictReader(file)]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    train(folder := tmp_path_factory.mktemp("unbroken"))
    assert len(losses(folder)) == 6
    return folder


@pytest.fixture
def under_submitit(tmp_path, monkeypatch):
    """submitit's own handlers, with an `scontrol` that notes its arguments. Returns the file of those notes."""
    slurm = pytest.importorskip("submitit.slurm.slurm")
    (scontrol := tmp_path / "scontrol").write_text(f'#!/bin/sh\necho "$@" >> {tmp_path}/asked\n')
    scontrol.chmod(0o755)
    (squeue := tmp_path / "squeue").write_text("#!/bin/sh\necho COMPLETING\n")
    squeue.chmod(0o755)
    monkeypatch.setenv("SUBMITIT_EXECUTOR", "slurm")
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    before = {number: signal.getsignal(number) for number in (TERM, USR2, signal.SIGCONT)}
    job = SimpleNamespace(_timeout_min=60, _timeout_countdown=3, function=None)
    slurm.SlurmJobEnvironment()._handle_signals(None, job)
    monkeypatch.setenv("SUBMITIT_FOLDER", str(tmp_path))
    with launch._exit_on_sigterm():
        yield tmp_path / "asked"
    for number, handler in before.items():
        signal.signal(number, handler)


@pytest.mark.parametrize("order", [(TERM, USR2), (USR2, TERM)], ids=["TERM first", "USR2 first"])
@pytest.mark.parametrize("second_comes", ["in the same step", "during the save", "after the save"])
def test_both_of_slurms_signals_end_in_a_requeue(tmp_path, under_submitit, monkeypatch, order, second_comes):
    second, save, run = sending(order[1]), torch.save, subprocess.check_call
    if second_comes == "during the save":
        monkeypatch.setattr(torch, "save", lambda *arguments: (second(), save(*arguments)))
    elif second_comes == "after the save" and order[0] == TERM:
        monkeypatch.setattr(launch.time, "sleep", lambda seconds: second() if seconds > 1 else None)
    elif second_comes == "after the save":
        monkeypatch.setattr(subprocess, "check_call", lambda *words, **options: (second(), run(*words, **options)))
    with pytest.raises(SystemExit) as stop:
        train(tmp_path, {2: sending(*order[: 2 if second_comes == "in the same step" else 1])})
    assert (stop.value.code, under_submitit.read_text()) == (-1, "requeue 7\n")
    assert read_checkpoint(tmp_path / "last.ckpt")["global_step"] == 3


def test_under_submitit_sigterm_alone_ends_a_training_and_a_wait_for_a_lock(tmp_path, under_submitit, monkeypatch):
    monkeypatch.setattr(launch, "_REQUEUE_WAIT_SECONDS", 0)
    with pytest.raises(SystemExit, match="143"):
        train(tmp_path, {2: sending(TERM)})
    assert read_checkpoint(tmp_path / "last.ckpt")["global_step"] == 3
    with launch._exit_on_sigterm(), locked(tmp_path / "lock", "it"), ThreadPoolExecutor() as other:
        other.submit(lambda: (time.sleep(0.05), sending(TERM)()))
        with pytest.raises(SystemExit, match="143"):
            FileLock(tmp_path / "lock").acquire(timeout=10)
    assert not under_submitit.exists()


def test_in_a_preemptions_grace_time_a_job_saves_and_goes_on(tmp_path, under_submitit, capsys):
    (tmp_path / "squeue").write_text("#!/bin/sh\necho RUNNING\n")
    train(tmp_path, {2: sending(TERM)})
    assert "step 3 is saved" in capsys.readouterr().out
    assert read_checkpoint(tmp_path / "last.ckpt")["global_step"] == 6


@pytest.mark.parametrize("name", ["teacher", "student"])
def test_running_out_of_memory_on_the_cpu_names_the_batch_size(tmp_path, name):
    key = {"teacher": " teacher.schedule.batch_size", "student": " schedule.batch_size"}[name]
    with pytest.raises(RstError, match=f"This machine ran out of memory with batches of 16.*{key}"):
        train(tmp_path, {1: lambda: torch.empty(1 << 60, dtype=torch.uint8)}, name=name)


def test_the_end_of_an_epoch_saves_nothing(tmp_path):
    saved = []
    train(tmp_path, {5: lambda: saved.extend(tmp_path.glob("*.ckpt"))})
    assert (saved, read_checkpoint(tmp_path / "last.ckpt")["global_step"]) == ([], 6)


def test_a_checkpoint_with_one_wrong_byte_is_refused(tmp_path):
    stop_after_three_steps(tmp_path)
    file = tmp_path / "last.ckpt"
    with zipfile.ZipFile(file) as archive:
        weights = next(member for member in archive.infolist() if member.file_size == 3 * 192 * 4)
    content = bytearray(file.read_bytes())
    content[weights.header_offset + 1000] ^= 1
    file.write_bytes(content)
    assert torch.load(file)["global_step"] == 3
    with pytest.raises(RstError, match=r"last\.ckpt is damaged"):
        train(tmp_path)
    assert file.read_bytes() == content


def test_a_checkpoint_with_as_little_as_the_first_release_kept_resumes_exactly(tmp_path, unbroken):
    stop_after_three_steps(tmp_path)
    checkpoint = torch.load(file := tmp_path / "last.ckpt")
    del checkpoint["rst"]["curves"], checkpoint["callbacks"]["Fingerprint"]
    del checkpoint["optimizer_states"][0]["param_groups"][0]["initial_lr"]
    torch.save(checkpoint, file)
    train(tmp_path)
    assert losses(tmp_path) == losses(unbroken)


def by_a_spreadsheet(content):
    return b"\xef\xbb\xbf" + content.replace(b",", b";").replace(b".", b",").replace(b"\n", b";my note\r\n") + b";;\r\n"


@pytest.mark.parametrize(
    "damage", [by_a_spreadsheet, lambda content: bytes(len(content)), lambda content: content[:-40] + b"\xff"]
)
def test_damaged_curves_are_kept_aside_and_made_whole(tmp_path, unbroken, damage):
    stop_after_three_steps(tmp_path)
    curves = tmp_path / "metrics.csv"
    curves.write_bytes(found := damage(curves.read_bytes()))
    train(tmp_path)
    assert losses(tmp_path) == losses(unbroken)
    assert [file.read_bytes() for file in tmp_path.glob("metrics-as-found-*.csv")] == [found]


def test_sound_curves_are_not_copied(tmp_path):
    stop_after_three_steps(tmp_path)
    train(tmp_path)
    assert [file.name for file in tmp_path.glob("*.csv")] == ["metrics.csv"]


def test_a_failed_check_keeps_the_last_good_checkpoint(tmp_path):
    checks = iter([None, None])
    with pytest.raises(RstError, match="changed"):
        train(tmp_path, checkpoint_minutes=1e-9, before_checkpoint=lambda: next(checks, "gone") and refuse())
    assert read_checkpoint(tmp_path / "last.ckpt")["global_step"] == 2


def refuse():
    raise RstError("The data has changed.")


@pytest.mark.parametrize("allowed", [{}, {"send_images": True}])
def test_images_go_to_wandb_only_if_that_is_allowed(tmp_path, allowed):
    sent = {}
    run = SimpleNamespace(define_metric=lambda *_, **__: None, log=sent.update)
    train(tmp_path, history=History(tmp_path, run, **allowed))
    assert "train/loss" in sent and ("perturbations" in sent) == bool(allowed)
    assert (tmp_path / "perturbations.png").exists()


def test_logs_that_cannot_be_written_get_one_warning_each(tmp_path, monkeypatch, capsys):
    replace = Path.replace

    def held_by_another_program(path, target):
        if target.suffix in (".csv", ".png"):
            raise PermissionError(13, "Access is denied")
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", held_by_another_program)
    broken_wandb = SimpleNamespace(define_metric=lambda *_, **__: None, log=lambda values: 1 / 0)
    train(tmp_path, history=History(tmp_path, broken_wandb))
    assert read_checkpoint(tmp_path / "last.ckpt")["global_step"] == 6
    said = capsys.readouterr().out
    assert [said.count(f"{log} could not") for log in ("metrics.csv", "perturbations.png", "W&B")] == [1, 1, 1]
