"""What was written against the release, or stored with it, keeps working.

The JSON files and `stored/` were made by commit b546723, from `commands.py` and `interface.py`. They never change:
when a test here fails, mend the code.
"""

import json
import pkgutil
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import rst
from rst._cli import CONF_DIR, compose
from rst._runtime.storage import digest_of
from rst._runtime.world import World
from rst.config import TrainConfig
from rst.config._schema import flatten
from rst.pipeline.checkpoint_evaluation import evaluate_checkpoint
from rst.pipeline.evaluate_inputs import resolve
from rst.pipeline.experiment import _plan, run_experiment
from rst.pipeline.teacher import _recipe, as_teachers_run
from rst.results.study import read_study
from tests.makers import config_of
from tests.released import commands, interface

HERE = Path(__file__).parent
CPU = World(torch.device("cpu"))
NAMES, KEYS, PRESETS, IDENTITIES, UNBROKEN_NORMS = (
    json.loads((HERE / f"{name}.json").read_text())
    for name in ("names", "keys", "presets", "identities", "unbroken_norms")
)


@pytest.fixture
def stored(tmp_path, monkeypatch):
    shutil.copytree(HERE / "stored", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def written_at(folder):
    files = (file for file in Path(folder).rglob("[!.]*.*") if file.is_file())
    return {file: file.stat().st_mtime_ns for file in files}


def assert_takes(now, released):
    """Every call that fitted `released` fits `now`, and means the same."""
    by_position = [[name for name, kind, _ in each if kind.startswith("POSITIONAL")] for each in (now, released)]
    assert by_position[0][: len(by_position[1])] == by_position[1]
    defaults, takes_any = {name: default for name, _, default in now}, any(k == "VAR_KEYWORD" for _, k, _ in now)
    for name, kind, default in released:
        if kind == "VAR_KEYWORD":
            assert takes_any
        elif name in defaults:
            # None may stand in for a default that has moved to the one place that states it.
            assert default == "required" or defaults[name] in (default, "None", "...")
        else:
            assert takes_any, name
    required = {name for name, kind, default in now if default == "required" and not kind.startswith("VAR")}
    assert required <= {name for name, _, default in released if default == "required"}


@pytest.mark.parametrize("name", NAMES)
def test_a_public_name_takes_its_arguments(name):
    thing, released = pkgutil.resolve_name(name), NAMES[name]
    now = interface.describe(thing)
    if released.get("call") is not None:
        assert_takes(now["call"], released["call"])
    for member, arguments in released.get("members", {}).items():
        assert member in now["members"] or hasattr(thing, member)
        if arguments is not None:
            assert_takes(interface.arguments(getattr(thing, member)), arguments)


@pytest.mark.parametrize(
    ("command", "words"), [("train", "experiment=standard"), ("evaluate", "checkpoint=x"), ("report", "runs=x")]
)
def test_a_command_has_its_keys(command, words):
    assert set(KEYS[command]) <= set(flatten(compose(command, [words])))


def test_every_option_of_a_group_is_still_there():
    assert [option for option in KEYS["groups"] if not (CONF_DIR / f"{option}.yaml").exists()] == []


@pytest.mark.parametrize("words", [None, *PRESETS])
def test_defaults_presets_and_budgets_keep_their_values(words):
    defaults = flatten(TrainConfig().model_dump(mode="json", by_alias=True))
    now = flatten(config_of(words).model_dump(mode="json", by_alias=True)) if words else defaults
    # Only evaluation=certify reads these, and the release had no such suite.
    later = {key: now[key] for key in ("evaluation.draws", "evaluation.early_stop")}
    assert now == defaults | KEYS["defaults"] | PRESETS.get(words, {}) | later


@pytest.mark.parametrize("words", IDENTITIES)
def test_runs_and_teachers_keep_their_digests(stored, words):
    run, released = _plan(config_of(f"{commands.DIGITS} {words}"), CPU, {}), IDENTITIES[words]
    assert (run.identity.digest, run.identity.group) == (released["identity"], released["group"])
    assert released["teacher"] in (None, digest_of(_recipe(as_teachers_run(run) or run)))


def test_a_finished_run_is_not_redone(stored):
    before = written_at("runs")
    folder, report = run_experiment(config_of(commands.FINISHED))
    assert written_at("runs") == before
    assert report == json.loads((HERE / "stored" / folder / "report.json").read_text())


def test_a_finished_evaluation_is_not_redone(stored):
    before = written_at("runs")
    folder, report = evaluate_checkpoint(*resolve(compose("evaluate", commands.EVALUATION.split())), CPU)
    assert written_at("runs") == before
    assert report == json.loads((HERE / "stored" / folder / "report.json").read_text())


@pytest.mark.parametrize("words", [commands.INTERRUPTED, commands.SELECTING], ids=["averaging", "selecting"])
def test_an_interrupted_run_resumes_to_the_releases_weights(stored, words, capsys):
    folder, _ = run_experiment(config_of(words))
    assert f"Resuming the student at step {commands.INTERRUPTED_AT_STEP} " in capsys.readouterr().out
    norms = {name: tensor.double().norm().item() for name, tensor in load_file(folder / "model.safetensors").items()}
    # Another CPU rounds differently, so the bits cannot be compared.
    assert norms == pytest.approx(UNBROKEN_NORMS[folder.name], rel=0.01, abs=1e-3)


def test_the_cached_teacher_labels_and_images_are_reused(stored):
    before = {name: written_at(f"cache/{name}") for name in ("teachers", "labels")}
    run_experiment(config_of(f"{commands.FINISHED} objective.beta=3"))
    assert {name: written_at(f"cache/{name}") for name in before} == before
    converted = written_at("cache/images")
    assert len(rst.data.load_dataset("custom", "images", cache_dir="cache").train) == 6
    assert written_at("cache/images") == converted


def test_the_export_the_run_and_its_checkpoint_give_one_network(stored):
    [run] = Path("runs").glob("rst_trades-*")
    images = torch.rand(4, 1, 8, 8)
    first, *others = (rst.load_model(file)(images) for file in ("export.safetensors", run, run / "last.ckpt"))
    assert all(torch.equal(first, other) for other in others)


def test_the_report_reads_the_releases_runs(stored):
    assert read_study(Path("runs")).summary.startswith("1 ")
