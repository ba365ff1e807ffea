"""The parts of scripts/check-gpu that need no GPU."""

import json
import sys

import pytest
import torch

from benchmarks import gpu_check
from benchmarks.contenders import Result
from benchmarks.training import Work


def run_check(monkeypatch, *words):
    monkeypatch.setattr(sys, "argv", ["check-gpu", *map(str, words)])
    with pytest.raises(SystemExit) as stop:
        gpu_check.main()
    return stop.value.code


def test_without_a_gpu_it_says_so_and_fails(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert "There is no GPU" in run_check(monkeypatch)


def test_a_failed_part_loses_no_other(tmp_path, monkeypatch, capsys, pretend_gpu):
    file, on_disk = tmp_path / "check.json", {}

    def race(contenders, rounds, limit):
        (name,) = contenders
        on_disk[name] = list(json.loads(file.read_text())["parts"])
        facts = {"peak_gb": 1, "compile_seconds": None, "replayed": True, "passes": 100}
        return [Result(name, [0.5], facts, failed=name == "eager", output="Traceback\nCUDA error: planted\n")]

    monkeypatch.setattr(gpu_check, "race", race)
    monkeypatch.setattr(gpu_check, "_tests", lambda: {"note": "3 passed"})
    monkeypatch.setattr(gpu_check, "stop_and_resume", lambda *_: 1 / 0)
    assert run_check(monkeypatch, "--tiny", "--json", file) == 1
    parts = json.loads(file.read_text())["parts"]
    assert {name for name, row in parts.items() if row["ok"]} == {"tests", "plain loop", "graph", "evaluation"}
    assert parts["compiled, graph"]["note"] == "it ran without compiling"
    assert parts["graph"]["images/s"] == 16
    assert on_disk["evaluation"] == list(parts)[:-1]
    assert "CUDA error: planted" in capsys.readouterr().out


def test_rates_become_the_times_of_whole_runs():
    rates = {"plain loop": 250, "eager": 500, "graph": 1000, "rst_fast": 5000}
    paper, fast = gpu_check.projections({name: {"images/s": rate} for name, rate in rates.items()})
    assert "2.8 hours, at 50 s an epoch, 4.0 times" in paper
    assert "50 minutes, at 5,000 images a second. To fit into one hour it needs 4,545" in fast


def test_a_step_of_the_papers_costs_27_passes_of_the_published_size():
    work = Work("trades", "wrn28_10", "cuda")
    assert work.step_flops / 256 / 27 == pytest.approx(2 * 5.25e9, rel=0.01)
