import io
import os
import sys

import pytest
import torch
from torch.torch_version import TorchVersion

from rst._cli.launch import _adopt_slurm_tasks
from rst._runtime import hardware
from rst._runtime.console import use_utf8_output
from rst._runtime.hardware import pick_device
from rst._runtime.world import World
from rst.errors import RstError


@pytest.fixture
def old_driver(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'NVIDIA A100-SXM4-40GB, 535.104.05'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    for name in ("CUDA_VISIBLE_DEVICES", *hardware._SLURM_GPU_VARIABLES):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    hardware._warn_once.cache_clear()


def test_a_gpu_that_torch_cannot_see_is_one_warning_on_a_workstation(old_driver, capsys):
    assert [pick_device().type, pick_device().type] == ["cpu", "cpu"]
    (line,) = capsys.readouterr().err.splitlines()
    assert "cannot use the NVIDIA A100-SXM4-40GB, whose driver is 535.104.05" in line


def test_it_stops_a_job_that_asked_for_a_gpu(old_driver, monkeypatch):
    with pytest.raises(RstError, match="cu126"):
        pick_device("cuda")
    monkeypatch.setenv("SLURM_JOB_GPUS", "0")
    with pytest.raises(RstError, match="cu126"):
        pick_device("auto")


def test_a_gpu_that_the_user_left_out_is_not_mentioned(old_driver, monkeypatch, capsys):
    monkeypatch.setenv("SLURM_JOB_GPUS", "0")
    assert pick_device("cpu").type == "cpu"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert pick_device("auto").type == "cpu"
    assert not capsys.readouterr().err


def test_apples_gpu_is_used_only_where_torch_gets_its_gradients_right(old_driver, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch, "__version__", TorchVersion("2.14.0"))
    assert pick_device().type == "mps"
    monkeypatch.setattr(torch, "__version__", TorchVersion("2.9.1"))
    assert pick_device().type == "cpu"
    with pytest.raises(RstError, match="Upgrade torch"):
        pick_device("mps")


def test_greek_letters_survive_a_windows_code_page(monkeypatch):
    monkeypatch.setattr(sys, "stdout", log := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    World(torch.device("cpu")).say("β")
    use_utf8_output()
    print("ε", flush=True)
    assert log.buffer.getvalue().decode().split() == [r"\u03b2", "ε"]


def test_a_card_without_kernels_is_refused_at_once(monkeypatch):
    def first_kernel(*arguments, **options):
        raise torch.AcceleratorError("CUDA error: no kernel image is available for execution on the device\nMore.")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", first_kernel)
    with pytest.raises(RstError, match=r"on the device\. Install .*cu126"):
        pick_device()


@pytest.mark.parametrize(
    ("nodes", "first"), [("gpu[07-09,12],cpu3", "gpu07"), ("a1,b[3-4]", "a1"), ("r[1-2]n[05,07]-ib", "r1n05-ib")]
)
def test_sruns_tasks_meet_on_the_first_node_of_their_step(monkeypatch, nodes, first):
    ports = set()
    for step in "01":
        task = {"SLURM_NTASKS": "4", "SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "3", "SLURM_LOCALID": "1"}
        task |= {"SLURM_NODEID": "1", "SLURM_JOB_ID": "812", "SLURM_STEP_ID": step, "SLURM_STEP_NODELIST": nodes}
        with monkeypatch.context() as patch:
            patch.setattr(os, "environ", task)
            _adopt_slurm_tasks()
        assert [task[name] for name in ("MASTER_ADDR", "WORLD_SIZE", "RANK", "LOCAL_RANK")] == [first, "4", "3", "1"]
        ports.add(task["MASTER_PORT"])
    assert len(ports) == 2
