"""What was written against a release, or stored with it, keeps working.

`v0_1` was made by commit b546723 and `v0_2` by 59a0835, from `commands.py` and `interface.py`. They never change: when
a test here fails, mend the code.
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
from rst.pipeline import run_experiment
from rst.pipeline.checkpoint_evaluation import evaluate_checkpoint
from rst.pipeline.evaluate_inputs import resolve
from rst.pipeline.run import plan_run
from rst.pipeline.store.keys import teacher_recipe
from rst.pipeline.student import as_teachers_run
from rst.results.study import read_study
from tests.makers import config_of
from tests.released import commands, interface

HERE = Path(__file__).parent
CPU = World(torch.device("cpu"))
RELEASES = ("v0_1", "v0_2")
NAMES, KEYS, PRESETS, IDENTITIES, UNBROKEN_NORMS = (
    {release: json.loads((HERE / release / f"{name}.json").read_text()) for release in RELEASES}
    for name in ("names", "keys", "presets", "identities", "unbroken_norms")
)
each_release = pytest.mark.parametrize("release", RELEASES)


def each_of(table):
    return pytest.mark.parametrize(("release", "entry"), [(name, each) for name in RELEASES for each in table[name]])


@pytest.fixture
def stored(tmp_path, monkeypatch, release):
    shutil.copytree(HERE / release / "stored", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return HERE / release / "stored"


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


@each_of(NAMES)
def test_a_public_name_takes_its_arguments(release, entry):
    thing, released = pkgutil.resolve_name(entry), NAMES[release][entry]
    now = interface.describe(thing)
    if released.get("call") is not None:
        assert_takes(now["call"], released["call"])
    for member, arguments in released.get("members", {}).items():
        assert member in now["members"] or hasattr(thing, member)
        if arguments is not None:
            assert_takes(interface.arguments(getattr(thing, member)), arguments)


@each_release
@pytest.mark.parametrize(
    ("command", "words"), [("train", "experiment=standard"), ("evaluate", "checkpoint=x"), ("report", "runs=x")]
)
def test_a_command_has_its_keys(release, command, words):
    assert set(KEYS[release][command]) <= set(flatten(compose(command, [words])))


@each_release
def test_every_option_of_a_group_is_still_there(release):
    assert [option for option in KEYS[release]["groups"] if not (CONF_DIR / f"{option}.yaml").exists()] == []


@each_of({release: [None, *PRESETS[release]] for release in RELEASES})
def test_defaults_presets_and_budgets_keep_their_values(release, entry):
    defaults = flatten(TrainConfig().model_dump(mode="json", by_alias=True))
    now = flatten(config_of(entry).model_dump(mode="json", by_alias=True)) if entry else defaults
    # Only evaluation=certify reads these, and version 0.1 had no such suite.
    later = {key: now[key] for key in ("evaluation.draws", "evaluation.early_stop") if release == "v0_1"}
    assert now == defaults | KEYS[release]["defaults"] | PRESETS[release].get(entry, {}) | later


@each_of(IDENTITIES)
def test_runs_and_teachers_keep_their_digests(tmp_path, monkeypatch, release, entry):
    # The commands of both releases name the images and the export that version 0.1 stored.
    shutil.copytree(HERE / "v0_1/stored", tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("runs"))
    monkeypatch.chdir(tmp_path)
    run, released = plan_run(config_of(f"{commands.DIGITS} {entry}"), CPU, {}), IDENTITIES[release][entry]
    assert (run.identity.digest, run.identity.group) == (released["identity"], released["group"])
    recipe = teacher_recipe((as_teachers_run(run) or run).config, run.identity, run.inputs.labelled, run.cache)
    assert released["teacher"] in (None, digest_of(recipe))


@each_of(commands.FINISHED)
def test_a_finished_run_is_not_redone(stored, entry):
    before = written_at("runs")
    folder, report = run_experiment(config_of(entry))
    assert written_at("runs") == before
    assert report == json.loads((stored / folder / "report.json").read_text())


@each_of(commands.EVALUATIONS)
def test_a_finished_evaluation_is_not_redone(stored, entry):
    before = written_at("runs")
    folder, report = evaluate_checkpoint(*resolve(compose("evaluate", entry.split())), CPU)
    assert written_at("runs") == before
    assert report == json.loads((stored / folder / "report.json").read_text())


@each_of(commands.INTERRUPTED)
def test_an_interrupted_run_resumes_to_the_releases_weights(stored, release, entry, capsys):
    folder, _ = run_experiment(config_of(entry))
    assert f"Resuming the student at step {commands.INTERRUPTED_AT_STEP[release]} " in capsys.readouterr().out
    norms = {name: tensor.double().norm().item() for name, tensor in load_file(folder / "model.safetensors").items()}
    # Another CPU rounds differently, so the bits cannot be compared.
    assert norms == pytest.approx(UNBROKEN_NORMS[release][folder.name], rel=0.01, abs=1e-3)


@each_release
def test_the_cached_teacher_and_labels_are_reused(stored, release):
    before = {name: written_at(f"cache/{name}") for name in ("teachers", "labels")}
    run_experiment(config_of(f"{commands.FINISHED[release][0]} schedule.epochs=1"))
    assert {name: written_at(f"cache/{name}") for name in before} == before


@pytest.mark.parametrize("release", ["v0_1"])
def test_converted_images_are_reused(stored):
    converted = written_at("cache/images")
    assert len(rst.data.load_dataset("custom", "images", cache_dir="cache").train) == 6
    assert written_at("cache/images") == converted


@pytest.mark.parametrize(("release", "name"), [("v0_1", "rst_trades-*"), ("v0_2", "rst_fast-*")])
def test_the_export_the_run_and_its_checkpoint_give_one_network(stored, name):
    [run] = (file.parent for file in Path("runs").glob(f"{name}/report.json"))
    images, files = torch.rand(4, 1, 8, 8), ("export.safetensors", run, run / "last.ckpt")
    first, *others = (rst.load_model(file, trust=True)(images) for file in files)
    assert all(torch.equal(first, other) for other in others)


@each_release
def test_the_report_reads_the_releases_runs(stored, release):
    assert read_study(Path("runs")).summary.startswith(f"{len(commands.FINISHED[release])} ")
