"""Which rows and columns a table has, which figures are joined, and what is bold."""

import random

import pytest
from scipy.stats import ttest_ind

from rst.results.study import read_study
from tests.results.made_up_runs import (
    chart_of,
    column_of,
    lines_of,
    notes,
    rows_of,
    table_of,
    write_evaluation,
    write_run,
)

PUBLISHED = ["Published standard", "Published PGD", "Published as"]
L2 = {"name": "l2", "epsilon": 0.5}


def caption(study):
    return study.parts[0].tables[0].caption


def test_settings_that_vary_are_columns_in_numeric_order(tmp_path):
    for beta in (3, 1, 10):
        for width in (10, 4):
            write_run(tmp_path, "trades", changes={"objective.beta": beta, "model.width": width})
    write_run(tmp_path, "standard")
    study = read_study(tmp_path)
    assert list(table_of(study)[0]) == ["Method", "Network", "β", "Seeds", "Standard", "Robust", *PUBLISHED]
    assert column_of(study, "β") == ["–", "1", "3", "10", "1", "3", "10"]
    assert column_of(study, "Network") == ["WRN-28-10", *["WRN-28-4"] * 3, *["WRN-28-10"] * 3]
    assert "PGD" in caption(study) and "batch size, epoch size" in caption(study)


def test_a_folder_of_unrelated_runs_has_few_columns_and_no_raw_keys(tmp_path):
    keys = ["schedule.epochs", "schedule.momentum", "attack.steps", "data.crop_padding", "objective.label_smoothing"]
    for at, key in enumerate(["schedule.warmup", *keys]):
        write_run(tmp_path, "trades", subsample=2, changes={key: 0.25}, examples=500 + 100 * at)
    study = read_study(tmp_path)
    assert list(table_of(study)[0]) == ["Method", "Settings", "Seeds", "Standard", "Robust"]
    assert len(set(column_of(study, "Settings"))) == 6 and "50.00 (500 images)" in column_of(study, "Robust")
    assert not any(key in str([column_of(study, "Settings"), *lines_of(study, "tradeoff")]) for key in keys)


def test_the_teacher_has_a_row_and_a_point_unless_it_is_standard_training(tmp_path):
    for seed, accuracy in enumerate((0.8, 0.9)):
        teacher = {"standard_accuracy": accuracy, "robust_accuracy": 0.1, "attacked_examples": 20}
        for beta in (0.3, 0.5):
            options = {"seed": seed, "subsample": 2, "changes": {"objective.beta": beta}}
            write_run(tmp_path, "rst_pgd_at", 0.7, teacher=teacher, teacher_accuracy=accuracy, **options)
    study = read_study(tmp_path)
    assert list(table_of(study)[0].values()) == ["Teacher", "2", "85.00 ± 7.07", "10.00 ± 0.00 (20 images)"]
    assert lines_of(study, "tradeoff")["Teacher"] == [(85, 10)] and study.summary.startswith("4 training runs in 2 ")
    for seed, accuracy in enumerate((0.8, 0.9)):
        write_run(tmp_path, "standard", accuracy, seed=seed, subsample=2)
    assert "Teacher" not in column_of(read_study(tmp_path), "Method")


def test_a_teacher_that_was_not_attacked_is_an_upright_line(tmp_path):
    write_run(tmp_path, "rst_pgd_at", 0.7, subsample=2, teacher_accuracy=0.8)
    study = read_study(tmp_path)
    assert list(table_of(study)[0].values()) == ["Teacher", "1", "80.00", "–"]
    assert list(chart_of(study, "tradeoff").points.form) == ["line", "upright"]


def test_pgds_own_count_stands_beside_the_lowest(tmp_path):
    attack = {"suite": "fast_and_pgd", "name": "fast margin attack and PGD-40", "steps": 40, "targets": 9}
    write_run(tmp_path, "rst_pgd_at", robust=0.5, pgd_robust_accuracy=0.55, attack=attack)
    study = read_study(tmp_path, paper=True)
    [row] = table_of(study)
    assert list(row.items())[3:7] == [
        *[("Robust", "50.00"), ("PGD alone", "55.00")],
        *[("Published standard", "91.8"), ("Published PGD", "58.5")],
    ]
    published = {round(float(each["mean"])): each["published"] for each in rows_of(study, "paper_tables")}
    assert published == {90: "91.8", 50: "", 55: "58.5"}
    assert lines_of(study, "tradeoff")["RST + PGD-AT, half clean"] == [(90, 50)]


@pytest.mark.parametrize("stage", ["teacher", "labels", "student", "evaluation"])
def test_runs_whose_stages_have_different_versions_are_not_averaged(tmp_path, stage):
    for seed in (0, 1):
        write_run(tmp_path, "rst_pgd_at", seed=seed, group="same", changes={f"version.{stage}": 3 + seed})
    study = read_study(tmp_path)
    assert (column_of(study, "Seeds"), column_of(study, f"{stage.capitalize()} version")) == (["1", "1"], ["3", "4"])


def test_of_two_versions_of_an_evaluation_the_newer_counts(tmp_path):
    for name, version, robust in (("a", 3, 0.3), ("b", 4, 0.6)):
        run = write_run(tmp_path, "trades", robust=robust, name=name, changes={"version.evaluation": version})
        write_evaluation(tmp_path, f"apgd-{name}", run, robust / 2, version=version, digest="weights")
    other = write_run(tmp_path, "trades", robust=0.6, seed=1, changes={"version.evaluation": 4})
    write_evaluation(tmp_path, "apgd-other", other, 0.1, version=3)
    study = read_study(tmp_path)
    assert (column_of(study, "PGD"), column_of(study, "APGD")) == (["60.00 ± 0.00"], ["30.00 (1 seed)"])
    assert len(notes(study, "Superseded")) == 3


def test_a_key_that_is_younger_than_a_run_shows_its_default(tmp_path):
    write_run(tmp_path, "trades")
    write_run(tmp_path, "trades", changes={"averaging.decay": 0.9})
    assert column_of(read_study(tmp_path), "Averaging") == ["0", "0.9"]


@pytest.mark.parametrize(
    ("experiment", "options", "name"),
    [
        ("pgd_at", {}, "PGD-AT, half clean"),
        ("pgd_at", {"changes": {"objective.beta": 0.75}, "method": "PGD-AT, half clean"}, "PGD-AT, 25% clean"),
        ("rst_trades", {}, "RST + TRADES"),
        ("robust_consistency", {}, "Unlabelled pool + TRADES"),
        ("self_training", {}, "Self-training"),
        ("standard", {}, "Standard training"),
        ("rst_trades", {"changes": {"objective.name": "srst_awr"}, "method": "SRST-AWR"}, "SRST-AWR"),
        ("rst_trades", {"changes": {"objective.name": "rslad"}, "method": "RSLAD"}, "Pool + RSLAD"),
        ("trades", {"changes": {"objective.name": "adaad"}, "method": "AdaAD"}, "AdaAD"),
        (
            "robust_consistency",
            {"changes": {"objective.name": "semi_supervised"}, "method": "semi-supervised training"},
            "Semi-supervised training",
        ),
        ("trades", {"changes": {"objective._target_": "mine.losses.MyLoss"}}, "MyLoss"),
        ("rst_trades", {"changes": {"objective._target_": "mine.MyLoss"}, "method": "Ours"}, "RST + Ours"),
    ],
)
def test_display_names(tmp_path, experiment, options, name):
    write_run(tmp_path, experiment, **options)
    assert column_of(read_study(tmp_path), "Method") == [name]


def test_a_kind_of_teacher_stands_for_its_schedule(tmp_path):
    semi_supervised = {"teacher.name": "semi_supervised", "teacher.schedule.epochs": 3}
    semi_supervised |= {"teacher.schedule.batch_size": 24, "teacher.schedule.learning_rate": 0.07}
    for changes in ({"teacher.schedule.batch_size": 128}, semi_supervised, semi_supervised | {"pool.select": "auto"}):
        write_run(tmp_path, "rst_pgd_at", subsample=2, changes={"pool.select": "all"} | changes)
    assert list(table_of(read_study(tmp_path))[0])[:4] == ["Method", "Teacher", "Pool selection", "Seeds"]
    assert "teacher batch size" in caption(read_study(tmp_path))


def test_experiments_of_one_objective_are_told_apart(tmp_path):
    for experiment in ("rst_trades", "rst_modern"):
        write_run(tmp_path, experiment)
    assert set(column_of(read_study(tmp_path), "Method")) == {"RST + TRADES [rst_trades]", "RST + TRADES [rst_modern]"}


def test_the_caption_names_outside_data_and_a_training_that_the_guard_changed(tmp_path):
    write_run(tmp_path, "trades", guard={"collapses": []}, outside_data="ImageNet")
    write_run(tmp_path, "trades", guard={"collapses": [{"step": 9}]}, changes={"objective.beta": 1})
    assert "stepped in for TRADES, β = 1, so" in caption(read_study(tmp_path))
    assert "Outside data in TRADES: ImageNet." in caption(read_study(tmp_path))


def test_seeds_of_edited_code_are_not_averaged(tmp_path):
    for seed in (0, 1):
        write_run(tmp_path, "trades", seed=seed, code={"objective._target_": f"version{seed}"})
    assert column_of(read_study(tmp_path), "Objective code") == ["version0", "version1"]


def test_trainings_that_differ_only_in_their_evaluation_are_one_row_and_one_seed(tmp_path):
    for seed, pgd, apgd in ((0, 0.50, 0.40), (1, 0.52, 0.44)):
        write_run(tmp_path, "pgd_at", 0.8, pgd, seed=seed, subsample=2)
        write_run(tmp_path, "pgd_at", 0.8, apgd, seed=seed, subsample=2, changes={"evaluation.suite": "apgd"})
    study = read_study(tmp_path)
    assert [list(row.values())[1:] for row in table_of(study)] == [
        ["2", "80.00 ± 0.00", "51.00 ± 1.41", "42.00 ± 2.83"]
    ]
    assert (study.summary, study.notes) == ("2 training runs in 1 group of seeds, and 2 evaluations.", [])


@pytest.mark.parametrize(
    ("difference", "headings"),
    [
        ({"suite": "autoattack"}, ["APGD", "AUTOATTACK"]),
        ({"examples": 500}, ["APGD (1,000 images)", "APGD (500 images)"]),
        ({"attack": {"seed": 1}}, ["APGD (seed=0)", "APGD (seed=1)"]),
        ({"attack": {"later": [1]}}, ["APGD", "APGD (later=[1])"]),
        ({"threat": {"name": "linf", "epsilon": 16 / 255}}, ["APGD, ℓ∞ ε = 8/255", "APGD, ℓ∞ ε = 16/255"]),
    ],
    ids=str,
)
def test_unlike_evaluations_of_two_seeds_are_not_averaged(tmp_path, difference, headings):
    first, second = (write_run(tmp_path, "trades", seed=seed) for seed in (0, 1))
    write_evaluation(tmp_path, "a", first, 0.4)
    write_evaluation(tmp_path, "b", second, 0.3, **difference)
    [row] = table_of(read_study(tmp_path))
    assert [row[heading] for heading in headings] == ["40.00 (1 seed)", "30.00 (1 seed)"]


def test_evaluations_of_other_images_weights_or_models_have_their_own_tables(tmp_path):
    first, second = (write_run(tmp_path, "trades", 0.8, seed=seed) for seed in (0, 1))
    write_evaluation(tmp_path, "a", first, 0.40)
    write_evaluation(tmp_path, "a-again", first, 0.40)
    write_evaluation(tmp_path, "b", second, 0.42)
    write_evaluation(tmp_path, "c", second, 0.20, data="other")
    retrained = {"digest": "new", "standard_accuracy_all": 0.7, "examples_all": 10_000}
    write_evaluation(tmp_path, "d", first, 0.31, **retrained)
    write_evaluation(tmp_path, "e", None, 0.60)
    write_evaluation(tmp_path, "f", None, 0.70, digest="another")
    study = read_study(tmp_path)
    figures = [[row.get("APGD") or row["Robust"] for row in table_of(study, at)] for at in range(len(study.parts))]
    assert figures == [["41.00 ± 1.41"], ["60.00", "70.00"], ["20.00"], ["31.00"]]
    assert [row["Model"] for row in table_of(study, 1)] == ["theirs.pt [e]", "theirs.pt [f]"]
    assert [note[:13] for note in notes(study, "Kept apart")] == ["Kept apart: c", "Kept apart: d"]


def test_a_sweep_over_the_radius_has_one_column_for_its_attack(tmp_path):
    for levels in (16, 8):
        attack = {"suite": "pgd", "name": "PGD", "step_size": levels / 255 / 4}
        run = write_run(tmp_path, "trades", robust=1 / levels, changes={"threat.epsilon": levels / 255}, attack=attack)
        write_evaluation(tmp_path, f"at-8-{levels}", run, levels / 100)
    study = read_study(tmp_path)
    assert column_of(study, "Training ε") == ["8/255", "16/255"]
    assert column_of(study, "PGD, own threat") == ["12.50", "6.25"]
    assert column_of(study, "APGD, ℓ∞ ε = 8/255") == ["8.00", "16.00"]


def test_best_stands_beside_last(tmp_path):
    last = {"standard_accuracy": 0.9, "standard_accuracy_all": 0.85, "robust_accuracy": 0.42}
    run = write_run(tmp_path, "pgd_at", 0.82, 0.53, changes={"selection.fraction": 0.02}, selection={"last": last})
    write_evaluation(tmp_path, "best", run, 0.48)
    write_evaluation(tmp_path, "last", run, 0.40, weights="last", digest="last")
    write_run(tmp_path, "pgd_at", 0.84, 0.43, changes={"objective.beta": 0.4})
    plain, selecting = (list(row.items())[-6:] for row in table_of(read_study(tmp_path)))
    headings = [f"{name}, {epoch}" for name in ("Standard", "PGD", "APGD") for epoch in ("best", "last")]
    assert selecting == list(zip(headings, ["82.00", "85.00", "53.00", "42.00", "48.00", "40.00"], strict=True))
    assert [cell for _, cell in plain] == ["–", "84.00", "–", "43.00", "–", "–"]


def test_best_stands_beside_last_also_without_the_training(tmp_path):
    for seed in (0, 1):
        run = write_run(tmp_path / "elsewhere", "trades", seed=seed)
        write_evaluation(tmp_path / "runs", f"best{seed}", run, 0.48)
        write_evaluation(tmp_path / "runs", f"last{seed}", run, 0.40, weights="last", digest=f"last{seed}")
    [row] = table_of(read_study(tmp_path / "runs"))
    assert (row["Seeds"], row["Robust, best"], row["Robust, last"]) == ("2", "48.00 ± 0.00", "40.00 ± 0.00")


@pytest.mark.parametrize(
    ("ours", "others", "bold"),
    [
        ((0.60, 0.61), [(0.50, 0.51)], True),
        ((0.60, 0.64), [(0.57, 0.59)], False),
        ((0.60,), [(0.10, 0.11)], False),
        ((0.60, 0.61), [(0.10,)], False),
        ((0.5001, 0.5001), [(0.5, 0.5)], False),
        ((0.60, 0.601), [(0.59, 0.591), (0.30, 0.70)], False),
        ((0.60, 0.61), [], False),
    ],
)
def test_bold_only_where_the_seeds_tell_the_best_apart(tmp_path, ours, others, bold):
    for beta, accuracies in enumerate([ours, *others], 1):
        for seed, accuracy in enumerate(accuracies):
            write_run(tmp_path, "trades", robust=accuracy, seed=seed, changes={"objective.beta": beta})
    assert [cell.endswith("*") for cell in column_of(read_study(tmp_path), "Robust")] == [bold] + [False] * len(others)


def test_rows_with_more_labels_do_not_compete_with_those_that_have_fewer(tmp_path):
    for subsample, experiment, accuracy in (
        (2, "trades", 0.7),
        (2, "pgd_at", 0.6),
        (5, "trades", 0.3),
        (5, "pgd_at", 0.4),
    ):
        for seed in (0, 1):
            write_run(tmp_path, experiment, robust=accuracy + seed / 1000, seed=seed, subsample=subsample)
    assert [cell[:2] for cell in column_of(read_study(tmp_path), "Robust") if cell.endswith("*")] == ["40", "70"]


def test_bold_agrees_with_welchs_test_on_the_seeds(tmp_path):
    draw, expected = random.Random(0), []
    for subsample in range(20, 1, -1):
        samples = [[draw.gauss(mean, spread) for _ in range(3)] for mean, spread in ((0.5, 0.01), (0.56, 0.03))]
        for experiment, sample in zip(("pgd_at", "trades"), samples, strict=True):
            for seed, robust in enumerate(sample):
                write_run(tmp_path, experiment, robust=robust, seed=seed, subsample=subsample)
        expected += [False, ttest_ind(*samples, equal_var=False).pvalue < 0.05]
    assert [cell.endswith("*") for cell in column_of(read_study(tmp_path), "Robust")] == expected
    assert 0 < sum(expected) < 19


def test_certified_figures_and_corruptions_are_not_attacked_ones(tmp_path):
    run = write_run(tmp_path, "trades", 0.8, 0.5, subsample=2)
    certified = {"measure": "certified", "attack": {"confidence": 0.999, "sigma": 0.25}, "standard_accuracy": 0.7}
    write_evaluation(tmp_path, "certified", run, 0.3, suite="certify", **certified)
    corrupted = {"measure": "corruptions", "standard_accuracy": None, "threat": {"name": "corruptions"}, "data": "c"}
    write_evaluation(tmp_path, "whole", run, 0.72, suite="corruptions", **corrupted)
    corrupted |= {"corruptions": {"missing": ["fog"]}, "data": "c-less"}
    write_evaluation(tmp_path, "part", run, 0.75, suite="corruptions", **corrupted)
    study = read_study(tmp_path)
    assert dict(list(table_of(study)[0].items())[2:]) == {
        **{"Standard": "80.00", "Smoothed standard": "70.00", "Robust": "50.00", "Certified": "30.00"},
        **{"Corruptions": "72.00", "Some corruptions": "75.00"},
    }
    assert "99.9% confidence" in caption(study) and "without fog, so not the benchmark's score" in caption(study)
    assert [chart.name for chart in study.charts] == ["tradeoff"]


def test_a_union_counts_the_images_that_survive_every_threat(tmp_path):
    write_evaluation(tmp_path, "linf", None, {row: row % 2 == 0 for row in range(120)})
    write_evaluation(tmp_path, "l2", None, {row: row % 3 == 0 for row in range(60)}, threat=L2)
    write_evaluation(tmp_path, "l2-pgd", None, {row: row % 5 == 0 for row in range(60)}, threat=L2, suite="pgd")
    certified = {"measure": "certified", "suite": "certify", "threat": L2}
    write_evaluation(tmp_path, "certified", None, dict.fromkeys(range(60), False), **certified)
    study = read_study(tmp_path)
    assert column_of(study, "Union ℓ2 ∪ ℓ∞") == [f"{100 * 2 / 60:.2f}"]  # rows 0 and 30
    assert "60 test images that survive each of APGD at ℓ2 ε = 0.5; APGD at ℓ∞ ε = 8/255; PGD at" in caption(study)


@pytest.mark.parametrize(
    ("rows", "edit", "note"),
    [
        (range(5, 15), lambda text: text, "drew different images"),
        (range(10), lambda text: text[:-3], "l2/outcomes.csv is missing or damaged"),
        (range(10), lambda text: text.replace("0,0,1,1", "0,0,1,0"), "l2/outcomes.csv does not agree"),
    ],
)
def test_no_union_of_other_images_or_damaged_outcomes(tmp_path, rows, edit, note):
    write_evaluation(tmp_path, "linf", None, dict.fromkeys(range(10), True))
    outcomes = write_evaluation(tmp_path, "l2", None, dict.fromkeys(rows, True), threat=L2) / "outcomes.csv"
    outcomes.write_text(edit(outcomes.read_text()))
    study = read_study(tmp_path)
    assert not any("Union" in heading for heading in table_of(study)[0])
    assert note in study.notes[0]


def test_the_size_of_the_teachers_evaluation_makes_no_new_column(tmp_path):
    write_run(tmp_path, "trades", robust=0.5)
    write_run(tmp_path, "rst_trades", robust=0.6, changes={"teacher.test_examples": 20})
    [part] = read_study(tmp_path).parts
    assert len(part.panel.columns) == 2
