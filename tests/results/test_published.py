"""Published figures stand beside the runs that reproduce them, and beside nothing else."""

import pytest

from rst.results.study import read_study
from tests.results.made_up_runs import SPATIAL, chart_of, table_of, write_run

SMALLER = {"model.depth": 40, "model.width": 2}
TABLE_2, TABLE_3 = (SMALLER | {"threat.epsilon": levels / 255} for levels in (1, 2))


def published(root):
    """The published standard and robust accuracy in the report's only row."""
    [row] = table_of(read_study(root))
    return [cell for heading, cell in row.items() if heading.startswith("Published")][:2]


@pytest.mark.parametrize(
    ("experiment", "changes", "standard", "robust"),
    [
        ("standard", {}, "95.2", "0.8"),
        ("pgd_at", {}, "87.3", "45.8"),
        ("trades", {}, "84.0", "55.4"),
        ("self_training", {}, "96.4", "0.3"),
        ("robust_consistency", {"objective.lambda_natural": 0}, "83.2", "56.5"),
        ("rst_trades", {}, "89.7", "63.1"),
        ("standard", SMALLER | SPATIAL, "94.6", "0.2"),
        ("rst_pgd_at", SMALLER | SPATIAL, "95.8", "75.1"),
        ("pgd_at", SMALLER | SPATIAL | {"attack.tries": 1}, "95.1", "67.7"),
        ("standard", TABLE_2, "94.63", "about 0"),
        ("rst_pgd_at", TABLE_2, "95.58", "88.74"),
        ("pgd_at", TABLE_3, "92.69", "77.87"),
        ("rst_pgd_at", {"trainer.precision": "bf16-mixed", "trainer.processes": 4}, "91.8", "58.5"),
        ("rst_pgd_at", {"attack.step_size": 0.007, "evaluation.step_size": 0.01, "evaluation.seed": 3}, "91.8", "58.5"),
    ],
)
def test_a_run_with_the_papers_settings_finds_its_row(tmp_path, experiment, changes, standard, robust):
    write_run(tmp_path, experiment, seed=7, changes=changes)
    assert published(tmp_path) == [standard, robust]


@pytest.mark.parametrize(
    "difference",
    [
        {"subsample": 2},
        {"pool": 499_999},
        {"examples": 1000},
        {"experiment": "rst_modern"},
        {"experiment": "rst_trades", "changes": {"pool.labels": "teacher"}},
        *(
            {"changes": {key: value}}
            for key, value in {
                "data.name": "custom",
                "model.width": 2,
                "threat.epsilon": 4 / 255,
                "attack.step_size": 0.01,
                "objective.lambda_natural": 0.5,
                "evaluation.suite": "autoattack",
                "evaluation.restarts": 1,
                "teacher.schedule.epochs": 20,
                "trainer.gradient_clip_val": 1.0,
            }.items()
        ),
    ],
    ids=str,
)
def test_other_settings_have_no_published_figure(tmp_path, difference):
    write_run(tmp_path, **{"experiment": "rst_pgd_at"} | difference)
    assert published(tmp_path) == []


def test_published_figures_have_columns_and_a_star_of_their_own(tmp_path):
    write_run(tmp_path, "trades", 0.85, 0.54)
    write_run(tmp_path, "trades", 0.75, 0.44, subsample=2)
    study = read_study(tmp_path)
    assert [list(row.values())[3:] for row in table_of(study)] == [
        ["75.00", "44.00", "–", "–", "–"],
        ["85.00", "54.00", "84.0", "55.4", "TRADES, cited from Zhang et al."],
    ]
    points = chart_of(study, "tradeoff").points
    assert points[points.form == "published"][["x", "mean"]].to_numpy().tolist() == [[84.0, 55.4]]
