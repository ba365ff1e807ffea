"""Published figures stand beside the presets that reproduce them, and beside nothing else."""

import pytest

from rst.results.published import published_for
from rst.results.runs import find_runs
from rst.results.study import read_study
from tests.results.made_up_runs import write_run

SPATIAL = ("model=wrn40_2", "threat=spatial")
TABLE_2, TABLE_3 = (("model=wrn40_2", f"threat.epsilon={levels}/255") for levels in (1, 2))


def published(root):
    [record], _ = find_runs(root)
    return published_for(record)


@pytest.mark.parametrize(
    ("experiment", "overrides", "robust", "standard", "cited"),
    [
        ("standard", (), "0.8", "95.2", False),
        ("pgd_at", (), "45.8", "87.3", True),
        ("trades", (), "55.4", "84.0", True),
        ("self_training", (), "0.3", "96.4", False),
        ("robust_consistency", (), "56.5", "83.2", True),
        ("rst_pgd_at", (), "58.5", "91.8", False),
        ("rst_trades", (), "63.1", "89.7", True),
        ("standard", SPATIAL, "0.2", "94.6", False),
        ("spatial_worst_of_10", (), "73.9", "95.0", False),
        ("spatial_random", (), "67.7", "95.1", False),
        ("rst_spatial_worst_of_10", (), "75.1", "95.8", False),
        ("rst_spatial_random", (), "70.9", "95.8", False),
        ("standard", TABLE_2, "about 0", "94.63", False),
        ("pgd_at", TABLE_2, "85.59", "94.15", False),
        ("rst_pgd_at", TABLE_2, "88.74", "95.58", False),
        ("pgd_at", TABLE_3, "77.87", "92.69", False),
        ("rst_pgd_at", TABLE_3, "83.50", "95.15", False),
    ],
)
def test_each_preset_finds_its_row(tmp_path, experiment, overrides, robust, standard, cited):
    write_run(tmp_path, experiment, overrides=overrides)
    entry = published(tmp_path)
    assert (entry.robust, entry.standard, "cited" in entry.source) == (robust, standard, cited)


@pytest.mark.parametrize(
    "changes",
    [
        {"trainer.precision": "bf16-mixed", "trainer.processes": 4},
        {"attack.step_size": 0.007, "evaluation.step_size": 0.01, "objective.lambda_natural": 0.9},
        {"evaluation.examples": 10_000, "evaluation.seed": 3},
    ],
    ids=str,
)
def test_settings_that_may_differ(tmp_path, changes):
    write_run(tmp_path, "rst_pgd_at", seed=7, changes=changes)
    assert published(tmp_path).robust == "58.5"


@pytest.mark.parametrize(
    "difference",
    [
        {"subsample": 2},
        {"pool": 499_999},
        {"labelled": 49_000},
        {"examples": 1000},
        {"overrides": ("budget=laptop",)},
        {"experiment": "rst_pgd_at_eq35"},
        {"experiment": "rst_trades_eq36"},
        {"experiment": "rst_modern"},
        {"experiment": "rst_trades", "changes": {"pool.labels": "teacher"}},
        *(
            {"changes": {key: value}}
            for key, value in {
                "data.name": "custom",
                "pool.name": "files",
                "model.width": 2,
                "threat.epsilon": 4 / 255,
                "attack.step_size": 0.01,
                "evaluation.suite": "autoattack",
                "evaluation.restarts": 1,
                "teacher.schedule.epochs": 20,
                "teacher.checkpoint": "digest",
                "averaging.decay": 0.99,
                "trainer.gradient_clip_val": 1.0,
            }.items()
        ),
    ],
    ids=str,
)
def test_other_settings_have_no_published_figure(tmp_path, difference):
    write_run(tmp_path, **{"experiment": "rst_pgd_at"} | difference)
    assert published(tmp_path) is None


def test_published_figures_have_columns_of_their_own(tmp_path):
    write_run(tmp_path, "trades", 0.85, 0.54)
    write_run(tmp_path, "trades", 0.75, 0.44, subsample=2)
    [part] = read_study(tmp_path).parts
    [table] = part.tables
    assert table.header[3:] == ["Standard", "PGD", "Published standard", "Published robust", "Source"]
    assert [row[3:] for row in table.rows] == [
        ["75.00", "44.00", "", "", ""],
        ["85.00", "54.00", "84.0", "55.4", "Table 1, cited from Zhang et al."],
    ]
    [tradeoff] = [chart for chart in part.charts if chart.role == "tradeoff"]
    [star] = [series for series in tradeoff.plots[0].series if series.shape == "published"]
    assert (star.points[0].x, star.points[0].y.mean) == (84.0, 55.4)
