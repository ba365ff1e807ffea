"""A release's runs are finished as they were begun, whatever has become of the defaults, and none is harmed."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from rst.config._identity import Identity
from tests.makers import same_weights
from tests.released import commands
from tests.released.stored import (
    HERE,
    QUICK_EVALUATION,
    contents,
    copy,
    logits_of,
    norms_of,
    read,
    run,
    table_of,
    trainings,
    trust,
)

ROOT = HERE.parents[1]
FINISHED, INTERRUPTED = trainings(finished=True), trainings(finished=False)
[FINISHED_WRN] = (folder for _, folder in FINISHED if "wrn_10_1" in folder)

# The package, the line that declares a default, and another value for it. Records of 0.1 lack the ramp and the stem.
OTHER_DEFAULTS = [
    ("config", r"momentum: .* = key\(", "0.5"),
    ("config", r"steps: .* = key\(", "3"),
    ("config", r"flip: .* = key\(", "False"),
    ("config", r"ramp: .* = key\(", "0.75"),
    ("config", r"label_smoothing: .* = key\(", "0.25"),
    ("config", r"stem: Literal\[.plain.* = key\(", '"strided"'),
    ("models", r"per_image: bool = ", "True"),
]
UNDER_OTHER_DEFAULTS = """
import gc, json, os, sys
gc.disable()
import rst.models
from tests.released.stored import run
assert rst.models.WideResNet(10, 1).description["per_image"]
for project, words in json.loads(sys.argv[1]):
    os.chdir(project)
    with open("printed.txt", "w", encoding="utf-8") as sys.stdout:
        run("train", words)
sys.stdout = sys.__stdout__
rst.save_model(rst.load_model(sys.argv[2]), "saved_again.safetensors")
"""


def resuming(project, folder):
    return f"resume={folder} cache_dir=cache {trust(project / folder)}"


def assert_unbroken_weights(project, release, folder):
    """Another CPU rounds differently, and in a network with BatchNorm the attack's signs then soon differ."""
    if trust(project / folder):
        expected = torch.tensor(table_of(release, "logits")[folder])
        torch.testing.assert_close(logits_of(project / folder), expected, rtol=1e-3, atol=1e-4)
    if norms := table_of(release, "unbroken_norms").get(Path(folder).name):
        assert norms_of(project / folder) == pytest.approx(norms, rel=0.02, abs=2e-3)


@pytest.fixture(scope="module")
def projects(tmp_path_factory):
    """A project for each interrupted run, in which it was resumed under other defaults, and one with a `new` run.

    The defaults change in a copy of the source, as they would in a release.
    """
    source = tmp_path_factory.mktemp("source")
    for name in ("rst", "conf"):
        shutil.copytree(ROOT / name, source / name)
    for package, declaration, value in OTHER_DEFAULTS:
        for file in (source / "rst" / package).glob("*.py"):
            text = re.sub(rf"(    {declaration}\s*)[^,]+", rf"\g<1>{value}", file.read_text(encoding="utf-8"))
            file.write_text(text, encoding="utf-8")

    projects = {folder: copy(release, tmp_path_factory.mktemp(release)) for release, folder in INTERRUPTED}
    jobs = [(str(project), resuming(project, folder)) for folder, project in projects.items()]
    projects["new"] = copy("v0_3", tmp_path_factory.mktemp("new"))
    new = "experiment=trades data=custom data.path=images model=wrn10_1 watch.examples=0 guard.enabled=false "
    new += "schedule.epochs=1 schedule.epoch_size=8 schedule.batch_size=8 logger=csv run_dir=new"
    jobs.append((str(projects["new"]), f"{new} {QUICK_EVALUATION}"))
    environment = {"PYTHONPATH": f"{source}{os.pathsep}{ROOT}", "OMP_NUM_THREADS": str(torch.get_num_threads())}
    command = [sys.executable, "-c", UNDER_OTHER_DEFAULTS, json.dumps(jobs), FINISHED_WRN]
    subprocess.run(command, cwd=source, env=os.environ | environment, check=True)
    return projects


@pytest.mark.slow
def test_other_defaults_change_a_new_run_and_no_stored_model(projects):
    project = projects["new"]
    changed = {"schedule.momentum": 0.5, "attack.steps": 3, "attack.ramp": 0.75, "objective.label_smoothing": 0.25}
    changed |= {"data.flip": False, "model.stem": "strided"}
    settings = read(project / "new/settings.json")["settings"]
    assert {key: settings[key] for key in changed} == changed
    assert torch.equal(logits_of(project / "saved_again.safetensors"), logits_of(project / FINISHED_WRN))


@pytest.mark.slow
@pytest.mark.parametrize(("release", "folder"), INTERRUPTED)
def test_an_interrupted_run_resumes_to_the_releases_weights(projects, release, folder):
    project = projects[folder]
    printed = (project / "printed.txt").read_text(encoding="utf-8")
    assert re.search(rf"Resuming.* step {commands.INTERRUPTED_AT_STEP[release]} ", printed)
    assert_unbroken_weights(project, release, folder)
    # The smoke runs of the releases stored a step with which PGD could not cross the ball.
    report = read(project / folder / "report.json")
    if "step_size" in report["attack"]:
        assert report["attack"]["steps"] * report["attack"]["step_size"] >= report["threat"]["epsilon"]


@pytest.mark.slow
@pytest.mark.parametrize(("release", "folder"), [each for each in INTERRUPTED if "rst_pgd_at-" in each[1]])
def test_todays_defaults_give_the_same_bits(projects, project, folder):
    """For the networks with BatchNorm, whose stored weights can only be compared roughly."""
    run("train", resuming(Path(), folder))
    assert same_weights(Path(folder, "model.safetensors"), projects[folder] / folder / "model.safetensors")
    assert torch.equal(logits_of(folder), logits_of(projects[folder] / folder))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("release", "folder"),
    [
        (release, folder)
        for release, folder in INTERRUPTED
        if (HERE / release / "stored" / folder / "teacher.json").exists()
    ],
)
def test_the_teacher_is_found_and_copied_into_the_run(projects, release, folder):
    then, now = HERE / release / "stored/cache/teachers", projects[folder] / "cache/teachers"
    # A teacher that is trained again gets an entry of its own, or new speeds in its curves.
    curves = [{file.parent.name: file.read_bytes() for file in each.glob("*/metrics.csv")} for each in (then, now)]
    assert curves[0] == curves[1]
    copied = projects[folder] / folder / "teacher.safetensors"
    assert any(same_weights(copied, file) for file in then.glob("*/model.safetensors"))


@pytest.mark.parametrize(("release", "name"), [("v0_2", "standard-"), ("v0_3", "few_labels-")])
def test_a_run_that_stopped_in_its_first_training_is_made_from_its_settings(project, release, name):
    [folder] = (folder for each, folder in FINISHED if each == release and name in folder)
    settings = Path(folder, "settings.json").read_bytes()
    for lost in (folder, "cache"):
        shutil.rmtree(lost)
    Path(folder).mkdir()
    Path(folder, "settings.json").write_bytes(settings)
    run("train", resuming(Path(), folder))
    assert_unbroken_weights(Path(), release, folder)


def run_again(words):
    """The folder of the run that the command makes, beside stored runs that it must leave as they are."""
    before, folders = contents("runs"), set(Path("runs").glob("[!.]*"))
    run("train", words)
    [new] = set(Path("runs").glob("[!.]*")) - folders
    assert {file: content for file, content in contents("runs").items() if new not in file.parents} == before
    assert read(new / "report.json")["settings"]["version.evaluation"] > 2
    return new


@pytest.mark.parametrize(("release", "words"), [(name, commands.FINISHED[name][-1]) for name in ("v0_2", "v0_3")])
def test_the_same_command_leaves_a_finished_run_alone(project, words):
    """These name code of their own, of which an older record does not count."""
    run_again(words)


@pytest.mark.parametrize("release", ["v0_3"])
def test_the_same_command_evaluates_the_stored_student_again(project, release, capsys):
    folder = FINISHED_WRN
    new = run_again(commands.FINISHED[release][0])
    assert folder in capsys.readouterr().out
    assert same_weights(new / "model.safetensors", Path(folder, "model.safetensors"))
    # The curves hold each step's speed, so no second training would write the same ones.
    assert (new / "metrics.csv").read_bytes() == Path(folder, "metrics.csv").read_bytes()


@pytest.mark.parametrize("release", ["v0_1"])
def test_a_command_that_now_means_other_settings_names_the_unfinished_run(project, release, capsys):
    """PGD of two steps is guarded now, and was not then."""
    [folder] = Path("runs").glob("trades-*")
    run_again(commands.INTERRUPTED[release][1])
    assert f"resume={folder}" in capsys.readouterr().out


@pytest.mark.parametrize(("release", "folder"), FINISHED + INTERRUPTED)
def test_a_runs_digests_follow_from_its_settings(release, folder):
    record = read(HERE / release / "stored" / folder / "settings.json")
    identity = Identity(record["settings"])
    assert (identity.digest, identity.group) == (record["identity"], record["group"])
    # 0.1 had no digest of the student.
    assert record.get("student") in (None, identity.student)
