import csv
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from rst._cli import CONF_DIR, compose
from rst.errors import RstError
from rst.linear._experiments import EXPERIMENTS
from rst.linear._job import run_experiment
from tests.offline_wandb import offline_runs

# Overrides that keep an experiment quick; then a table, a column and that column's first values.
RUNS = {
    "spline_fits": ([], "points", "rst", [0, 0, 1, 1, 2, 2, 3, 3, 4.05, 4.05]),
    "safe_directions": ([], "harms", "harm_1_4", [-1]),
    "spline_eigenvectors": (["shown=3"], "eigenvalues", "sign_changes", range(20)),
    "spline_added_point": (["solver=cvxpy"], "harms", "harm", [0, 0.003919, 0, 0.095567]),
    "spline_local_global": ([], "arrows", "global", [0, 0.952, 1]),
    "spline_sample_size": (["staircase.stairs=5", "sizes=[30,9]", "trials=20"], "errors", "n", [9, 30]),
    "spline_growth": (["stairs=[16,64]", "trials=20"], "errors", "augmented_lower_bound", [0.4795, 1.6907]),
    "l1_growth": (["repeats=[10,100]"], "errors", "augmented", [5.1387687, 6.126543]),
}
ONE_PANEL = ["experiment=safe_directions", "variances=[[1,4]]"]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*overrides):
    return run_experiment(compose("linear", overrides))


def column(file, name):
    with file.open(encoding="utf-8", newline="") as text:
        return [float(row[name]) for row in csv.DictReader(text)]


def command(*words):
    return subprocess.run([sys.executable, *words], capture_output=True, encoding="utf-8", check=False)


def test_every_experiment_has_a_config_and_a_test():
    assert {file.stem for file in (CONF_DIR / "linear/experiment").iterdir()} == set(EXPERIMENTS) == set(RUNS)


@pytest.mark.parametrize("name", RUNS)
def test_experiment_writes_figure_numbers_and_summary(name):
    overrides, table, key, expected = RUNS[name]
    folder, result = run(f"experiment={name}", *overrides)
    summary = json.loads((folder / f"{name}_summary.json").read_text(encoding="utf-8"))
    assert folder.parent == Path("runs/linear")
    assert (summary["format"], summary["settings"]["name"], summary["results"]) == (1, name, result.summary)
    assert {file.name for file in folder.iterdir()} == {*summary["files"], f"{name}_summary.json"}
    assert (folder / f"{name}.pdf").read_bytes().startswith(b"%PDF")
    with Image.open(folder / f"{name}.png") as image:
        assert np.asarray(image.convert("L")).std() > 10
    np.testing.assert_allclose(column(folder / f"{name}_{table}.csv", key)[: len(expected)], expected, atol=2e-4)


def test_figure_8_and_a_point_that_adds_nothing():
    summary = run("experiment=spline_local_global", "added=[1.5,5,1]")[1].summary
    arrows = np.abs([summary["local"], summary["global"]]).T.round(3)
    assert arrows.tolist() == [[1, 0], [0.306, 0.952], [0.002, 1], [0, 0]]


def test_sweep_without_exact_curves_reports_the_sampled_means():
    settings = ["staircase.stairs=12", "exact=false", "sizes=[22]", "trials=50", "preset=reference"]
    summary = run("experiment=spline_sample_size", *settings)[1].summary
    assert summary["means"] == "sampled"
    assert summary["augmented"]["hurts_on_average_at"] == summary["rst"]["helps_on_average_at"] == [22]
    assert summary["rst"]["share_of_trials_hurt"] == 0


@pytest.mark.parametrize(
    ("overrides", "spacing", "train_delta"),
    [
        ([], 0.5, None),
        (["preset=reference"], 1, 0.005),
        (["preset=reference", "staircase.knot_spacing=1/4"], 0.25, 0.005),
    ],
)
def test_a_key_wins_over_its_preset(overrides, spacing, train_delta):
    values = compose("linear", ["experiment=spline_sample_size", *overrides])
    staircase = EXPERIMENTS["spline_sample_size"][0](**values).build()
    assert (staircase.knot_spacing, staircase.train_delta) == (spacing, train_delta)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("seed=1", "Choose an experiment"),
        ("experiment=spline_fits solver=osqp", "solver=osqp"),
        ("experiment=spline_fits +staircase.stair=3", "Did you mean staircase.stairs?"),
        ("experiment=spline_fits staircase.stairs=3", "staircase.stairs=3"),
        ("experiment=spline_fits train=[0,9]", "train holds 9"),
        ("experiment=spline_added_point added=[0.3]", "added holds 0.3"),
        ("experiment=spline_eigenvectors shown=21", "only 20 eigenvectors"),
        ("experiment=spline_sample_size staircase.stairs=12", "exact=false"),
        ("experiment=spline_sample_size trials=1", "trials=1"),
        ("experiment=spline_growth stairs=[15]", "multiple of 2"),
        ("experiment=spline_growth c=0", "c=0"),
        ("experiment=l1_growth delta=1", "delta=1"),
    ],
)
def test_mistakes_name_their_key_and_write_nothing(overrides, message):
    with pytest.raises(RstError, match=re.escape(message)):
        run(*overrides.split())
    assert not list(Path().iterdir())


@pytest.mark.slow
def test_wandb_gets_the_settings_figure_tables_and_summary():
    folder, _ = run(*ONE_PANEL, "logger=wandb", "logger.group=theory", "run_dir=out")
    (logged,) = offline_runs(folder)
    assert (folder, logged.run.run_group, logged.config["theta_star"]) == (Path("out"), "theory", [1, 0.2])
    assert np.round(logged.summary["harmful_degrees"], 2).tolist() == [[[101.31, 157.22]]]
    assert len(list(logged.folder.glob("files/media/images/figure*.png"))) == 1
    (table,) = logged.folder.glob("files/media/table/harms*.json")
    assert json.loads(table.read_text())["columns"] == ["degrees", "harm_1_4"]


@pytest.mark.slow
def test_no_arguments_list_the_experiments_without_torch():
    done = command("-X", "importtime", "-m", "rst.linear")
    assert [line.split()[0] for line in done.stdout.splitlines()[1:]] == sorted(EXPERIMENTS)
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert "numpy" in imported
    assert not imported & {"torch", "pytorch_lightning", "cvxpy", "wandb"}


@pytest.mark.slow
def test_jobs_of_a_sweep_keep_apart_and_outlive_a_bad_one():
    done = command("-m", "rst.linear", "-m", *ONE_PANEL, "theta_star=[1,0],[1],[0,1]", "run_dir=out")
    assert done.returncode == 1
    assert "1 of 3 jobs failed" in done.stderr
    assert "Traceback" not in done.stderr
    summaries = [json.loads(file.read_text()) for file in Path("out").glob("*/*_summary.json")]
    assert sorted(summary["settings"]["theta_star"] for summary in summaries) == [[0, 1], [1, 0]]


def test_a_run_dir_keeps_the_users_file_of_the_same_name():
    Path("safe_directions.png").write_text("mine")
    with pytest.raises(RstError, match=r"safe_directions\.png"):
        run(*ONE_PANEL, "run_dir=.")
    Path("safe_directions.png").rename("mine.png")
    assert run(*ONE_PANEL, "run_dir=.")[0] == run(*ONE_PANEL, "run_dir=.")[0] == Path()
