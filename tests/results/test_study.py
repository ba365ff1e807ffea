"""What is averaged, what is paired, and what is named as missing."""

import random
import shutil
from itertools import product

import numpy as np
import pytest

from rst.errors import RstError
from rst.results import runs
from rst.results.output.exports import point_rows
from rst.results.study import read_study
from tests.results.made_up_runs import (
    column_of,
    joined,
    notes,
    rows_of,
    table_of,
    write_evaluation,
    write_figure_1b,
    write_run,
)

ROOT_2 = 2**0.5


def points(study, name):
    """{method: {labels: (mean, spread, seeds)}} of a figure, as figures.csv has it."""
    found = {}
    for row in (row for chart in study.charts if chart.name == name for row in point_rows(chart)):
        method = row["series"].removesuffix(", ℓ∞ ε = 8/255")
        found.setdefault(method, {})[row["labelled"]] = (row["y"], row["y_spread"], row["seeds"])
    return found


@pytest.mark.parametrize(
    ("figure", "method", "labelled", "mean", "spread"),
    [
        ("figure_1a", "pgd_at", 5000, 7, ROOT_2),
        ("figure_1a", "pgd_at", 50000, 2, 0),
        ("figure_1b", "pgd_at", 5000, 7, ROOT_2),
        ("figure_1b", "rst_pgd_at", 5000, -2, ROOT_2),
        ("figure_9a", "rst_pgd_at", 5000, -13, 2 * ROOT_2),
        ("figure_9a", "rst_pgd_at", 50000, -5, 0),
        ("figure_9b", "pgd_at", 5000, 25, 5 * ROOT_2),
        ("figure_9b", "rst_pgd_at", 50000, -15, 5 * ROOT_2),
        ("standard_accuracy", "standard", 5000, 70, 10 * ROOT_2),
        ("tradeoff", "rst_pgd_at", 50000, 76, ROOT_2),
    ],
)
def test_figures_against_arithmetic_by_hand(tmp_path, figure, method, labelled, mean, spread):
    write_figure_1b(tmp_path)
    study = read_study(tmp_path)
    assert points(study, figure)[method][labelled] == pytest.approx((mean, spread, 2), abs=1e-9)
    assert study.notes == []


def test_random_sweeps_with_holes_match_numpy(tmp_path):
    draw = random.Random(0)
    accuracy = np.full((2, 4, 5), np.nan)
    for method, factor, seed in np.ndindex(accuracy.shape):
        if draw.random() < 0.75:
            accuracy[method, factor, seed] = value = draw.uniform(0.3, 0.9)
            write_run(tmp_path, ("standard", "trades")[method], value, seed=seed, subsample=2**factor)
    found = points(read_study(tmp_path), "figure_1a")["trades"]
    for factor, differences in enumerate(100 * (accuracy[0] - accuracy[1])):
        paired = differences[~np.isnan(differences)]
        if not len(paired):
            assert 50_000 // 2**factor not in found
            continue
        spread = paired.std(ddof=1) if len(paired) > 1 else np.nan
        assert found[50_000 // 2**factor] == pytest.approx((paired.mean(), spread, len(paired)), nan_ok=True)


@pytest.mark.parametrize(
    "change",
    [
        {"objective.beta": 0.9},
        {"schedule.epochs": 10},
        {"trainer.precision": "bf16-mixed"},
        {"a.later_key": [1, 2]},
        {"data.digest": "other"},
        {"model.depth": 16},
        {"objective.arguments.gamma": 2},
        {"threat.epsilon": 0.031},
    ],
    ids=str,
)
def test_runs_that_differ_in_more_than_the_seed_stay_apart_and_can_be_told_apart(tmp_path, change):
    write_run(tmp_path, "pgd_at", 0.8, seed=0)
    write_run(tmp_path, "pgd_at", 0.6, seed=1, changes=change)
    study = read_study(tmp_path)
    rows = [row | {"title": part.panel.title} for at, part in enumerate(study.parts) for row in table_of(study, at)]
    assert sorted((row["Seeds"], row.pop("Standard")) for row in rows) == [("1", "60.00"), ("1", "80.00")]
    assert rows[0] != rows[1]


@pytest.mark.parametrize(
    "difference",
    [
        {"changes": {"data.digest": "other"}},
        {"changes": {"model.width": 2}},
        {"changes": {"threat.epsilon": 1 / 255}},
        {"examples_all": 9000},
        {"budget": "laptop"},
        {"subsample": 2},
        {"seed": 1},
    ],
    ids=str,
)
def test_unlike_runs_are_not_paired(tmp_path, difference):
    write_run(tmp_path, "standard", **difference)
    write_run(tmp_path, "pgd_at", sweep="figure_1a")
    study = read_study(tmp_path)
    assert not any(chart.role == "difference" for chart in study.charts)
    assert "has no run of standard training" in notes(study, "Not compared: PGD-AT, half clean")[0]
    assert [note[:20] for note in notes(study, "Not drawn")] == ["Not drawn: Figure 1a"]


@pytest.mark.parametrize("sweep", [None, "figure_1b"])
def test_only_the_papers_sweeps_hear_of_its_figures(tmp_path, sweep):
    for experiment in ("standard", "trades", "rst_pgd_at"):
        write_run(tmp_path, experiment, sweep=sweep)
    study = read_study(tmp_path)
    assert points(study, "figure_1b")
    assert bool(study.notes) == any("Figure" in chart.title for chart in study.charts) == bool(sweep)


def test_two_possible_baselines_give_two_series(tmp_path):
    write_run(tmp_path, "standard", 0.9, changes={"schedule.epochs": 10})
    write_run(tmp_path, "standard", 0.8, changes={"schedule.epochs": 20})
    write_run(tmp_path, "pgd_at", 0.7)
    found = points(read_study(tmp_path), "figure_1a")
    assert {method: round(values[50_000][0]) for method, values in found.items()} == {
        "pgd_at against standard (schedule.epochs=10)": 20,
        "pgd_at against standard (schedule.epochs=20)": 10,
    }


def test_a_swept_setting_pairs_like_with_like(tmp_path):
    for steps, without, with_pool in ((1, 0.60, 0.63), (10, 0.70, 0.71)):
        write_run(tmp_path, "pgd_at", robust=without, changes={"attack.steps": steps})
        write_run(tmp_path, "rst_pgd_at", robust=with_pool, changes={"attack.steps": steps})
    found = points(read_study(tmp_path), "figure_9a")
    assert sorted(round(values[50_000][0]) for values in found.values()) == [-3, -1]


def test_a_run_from_before_a_key_existed_joins_the_same_line(tmp_path):
    write_run(tmp_path, "pgd_at", subsample=1, changes={"averaging.decay": 0.0, "data.flip": True})
    write_run(tmp_path, "pgd_at", subsample=2)
    assert joined(read_study(tmp_path), "robust_accuracy") == [2]


def test_what_rst_chose_and_what_it_left_out_are_not_varied(tmp_path):
    for experiment, seed, subsample, levels in product(("standard", "pgd_at", "rst_pgd_at"), (0, 1), (2, 10), (1, 2)):
        chosen = {"attack.step_size": levels / 1000} if experiment != "standard" else {}
        chosen |= {"objective.lambda_natural": 1 / subsample} if experiment == "rst_pgd_at" else {}
        left_out = dict.fromkeys(("data.left_out", "evaluation.left_out"), f"{experiment}{seed}")
        scored = {"left_out": seed, "examples": 10_000 - seed, "examples_all": 10_000 - seed}
        changes = {"threat.epsilon": levels / 255, **chosen, **left_out}
        write_run(tmp_path, experiment, seed=seed, subsample=subsample, changes=changes, automatic=[*chosen], **scored)
    study = read_study(tmp_path, baseline="pool=none", paper=True)
    assert list(table_of(study)[0]) == ["Method", "Training ε", "Labels", "Seeds", "Standard", "Robust"]
    assert study.parts[0].panel.all_varied == ["data.subsample", "threat.epsilon"]
    assert joined(study, "figure_1b")[:5] == [2, 2, 2, 2, 1] and study.notes == []
    pairs = {(row["method"], row["baseline"], row["seeds"], row["differs_in"]) for row in rows_of(study, "comparisons")}
    assert pairs == {("rst_pgd_at", "pgd_at", "2", "pool")}


def test_runs_for_which_rst_chose_differently_stay_apart(tmp_path):
    for seed, precision in enumerate(("32-true", "bf16-mixed")):
        write_run(
            tmp_path, "pgd_at", seed=seed, changes={"trainer.precision": precision}, automatic=["trainer.precision"]
        )
    assert column_of(read_study(tmp_path), "Trainer precision") == ["32-true", "bf16-mixed"]


@pytest.mark.parametrize(
    ("where", "trainings"),
    [
        ("pgd_at", 4),
        ("standard,pgd_at", 8),
        ("pool=none,seed=1", 4),
        ("data.subsample=10,1,pool!=none", 4),
        ("threat.epsilon=8/255,objective=pgd_at,averaging.decay=0", 8),
    ],
)
def test_where_chooses_runs_with_their_evaluations(tmp_path, where, trainings):
    write_figure_1b(tmp_path)
    write_evaluation(tmp_path, "theirs", None, 0.3, threat={"name": "l2", "epsilon": 0.5})
    for run in list(tmp_path.glob("*-*")):
        write_evaluation(tmp_path, f"of {run.name}", run, 0.3)
    kinds = [row["kind"] for row in rows_of(read_study(tmp_path, where=where), "results")]
    assert sorted(kinds) == ["evaluate"] * trainings + ["train"] * trainings


def test_methods_and_data_take_the_users_names(tmp_path):
    custom = {"data.name": "custom"}
    for experiment in ("standard", "pgd_at", "rst_pgd_at"):
        run = write_run(tmp_path, experiment, changes=custom)
        (run / "settings.json").write_text('{"format": 1, "config": {"data": {"path": "/photos/flowers"}}}')
    assert read_study(tmp_path).parts[0].panel.title == "WRN-28-10 on flowers under ℓ∞ attacks"
    study = read_study(tmp_path, names="standard: Plain; pool=none: Madry, 2018; rst_pgd_at: Ours", data_name="Roses")
    assert column_of(study, "Method") == ["Plain", "Madry, 2018", "Ours"] and "on Roses" in study.tables[0].title


def test_a_runs_evaluations_are_found_where_the_default_put_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run, other = (write_run(tmp_path / "elsewhere" / name, name) for name in ("trades", "pgd_at"))
    write_evaluation(tmp_path / "runs", "evaluate-ours", run, 0.4)
    write_evaluation(tmp_path / "runs", "evaluate-other", other, 0.3)
    for root in (run, run.parent):
        study = read_study(root)
        assert (column_of(study, "APGD"), len(study.runs), study.notes) == (["40.00"], 2, [])


def test_a_baseline_with_no_error_has_no_relative_point(tmp_path):
    write_run(tmp_path, "standard", 1.0, name="perfect")
    write_run(tmp_path, "self_training", 0.9, sweep="figure_9b")
    study = read_study(tmp_path)
    assert points(study, "figure_1b") and not points(study, "figure_9b")
    assert "Self-training has no baseline with an error" in notes(study, "Not compared")[0]


def test_missing_seeds_and_subsamples_are_named(tmp_path):
    for seed in (0, 1):
        for subsample in (1, 5, 10):
            write_run(tmp_path, "standard", seed=seed, subsample=subsample)
    write_run(tmp_path, "rst_pgd_at", subsample=5, changes={"pool.name": "heldout"})
    [note] = notes(read_study(tmp_path), "Missing")
    assert "half clean lacks seed=1 at 10,000 labels; every seed at 5,000 labels (" in note


def test_a_method_is_not_missed_in_another_of_the_papers_sweeps(tmp_path):
    for subsample in (5, 10):
        write_run(tmp_path, "standard", subsample=subsample, sweep="figure_1b")
    write_run(tmp_path, "pgd_at", subsample=5, sweep="figure_1b")
    for experiment in ("standard", "trades"):
        write_run(tmp_path, experiment, subsample=40, sweep="table_1_linf")
    [note] = notes(read_study(tmp_path), "Missing")
    assert "half clean lacks every seed at 5,000 labels (" in note


def test_copies_links_and_hidden_folders_count_once(tmp_path):
    run = write_run(tmp_path / "a", "pgd_at", 0.8, name="run")
    shutil.copytree(run, tmp_path / "b" / "copy")
    write_run(tmp_path / "c", "pgd_at", 0.7, name="again")
    write_run(tmp_path / ".trash", "pgd_at", seed=1)
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    study = read_study(tmp_path)
    assert (column_of(study, "Seeds"), column_of(study, "Standard")) == (["1"], ["80.00"])
    copy, again = notes(study, "Counted once")
    assert "b/copy is a copy of a/run" in copy and "c/again has other accuracies" in again


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (lambda text: None, "Unfinished: bad"),
        (lambda text: text[:50], "Cannot read"),
        (lambda text: "", "Cannot read"),
        (lambda text: "\0" * 100, "Cannot read"),
        (lambda text: text.replace('"warnings": []', '"curve": [{"accuracy": "high"}]'), "curve"),
        (lambda text: "[]", "no format number"),
        (lambda text: text.replace('"format": 1', '"format": 2'), "upgrade rst"),
        (lambda text: text.replace('"robust_accuracy": 0.5', '"robust_accuracy": NaN'), "robust_accuracy"),
        (lambda text: text.replace('"labelled": 50000, ', ""), "labelled"),
        (lambda text: text.replace('"data.subsample": 1,', '"data.subsample": "all",'), "data.subsample"),
    ],
)
def test_a_bad_run_is_named_and_the_rest_is_reported(tmp_path, edit, expected):
    write_run(tmp_path, "pgd_at")
    report = write_run(tmp_path, "pgd_at", seed=1, name="bad") / "report.json"
    text = edit(report.read_text())
    report.unlink() if text is None else report.write_text(text)
    study = read_study(tmp_path)
    assert len(study.runs) == 1
    assert expected in study.notes[0] and "bad" in study.notes[0]


def test_folders_with_nothing_or_too_much_to_report(tmp_path, monkeypatch):
    with pytest.raises(RstError, match="no such folder"):
        read_study(tmp_path / "absent")
    (write_run(tmp_path, "pgd_at", name="going") / "report.json").unlink()
    with pytest.raises(RstError, match=r"no finished run\.\nUnfinished: going"):
        read_study(tmp_path)
    write_run(tmp_path, "standard")
    monkeypatch.setattr(runs, "MAX_RUNS", 1)
    with pytest.raises(RstError, match="more than 1 runs"):
        read_study(tmp_path)
