"""Published figures stand beside the runs that reproduce them, and beside nothing else."""

from types import SimpleNamespace

import pytest
import torch

from rst.config._schema import flat_values
from rst.pipeline.resolving import resolve
from rst.pipeline.store.keys import identify
from rst.results.study import read_study
from tests.makers import colour_images, config_of
from tests.results.made_up_runs import chart_of, table_of, write_run

TABLE_2, TABLE_3 = (f"model=wrn40_2 threat.epsilon={levels}/255" for levels in (1, 2))


def write_preset(root, overrides):
    """A run with the settings that this command records on CIFAR-10, with a pool that ships with labels."""
    config, images = config_of(f"experiment={overrides}"), colour_images(8)
    pool = config.pool
    inputs = SimpleNamespace(
        dataset=SimpleNamespace(train=images, test=images),
        labelled=images,
        pool_digest=None,
        left_out={},
        label_source="none" if pool.role != "pseudo_labelled" else "shipped" if pool.prefer_shipped else "teacher",
    )
    settings, asked = identify(resolve(config, inputs, torch.device("cpu")), inputs, root).settings, flat_values(config)
    automatic = [key for key in settings if asked.get(key, ...) in (None, "auto") and settings[key] is not None]
    pgd = {"pgd_robust_accuracy": 0.6} if settings["evaluation.suite"] == "fast_and_pgd" else {}
    write_run(root, "standard", changes=settings, settings=settings, automatic=automatic, **pgd)


def published(root):
    """The published standard and robust accuracy in the report's only row."""
    [row] = table_of(read_study(root))
    return [cell for heading, cell in row.items() if heading.startswith("Published")][:2]


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("standard", ["95.2", "0.8"]),
        ("pgd_at", ["87.3", "45.8"]),
        ("trades", ["84.0", "55.4"]),
        ("self_training", ["96.4", "0.3"]),
        ("robust_consistency", ["83.2", "56.5"]),
        ("rst_pgd_at", ["91.8", "58.5"]),
        ("rst_trades", ["89.7", "63.1"]),
        ("standard model=wrn40_2 threat=spatial", ["94.6", "0.2"]),
        ("spatial_worst_of_10", ["95.0", "73.9"]),
        ("spatial_random", ["95.1", "67.7"]),
        ("rst_spatial_worst_of_10", ["95.8", "75.1"]),
        ("rst_spatial_random", ["95.8", "70.9"]),
        (f"standard {TABLE_2}", ["94.63", "about 0"]),
        (f"pgd_at {TABLE_2}", ["94.15", "85.59"]),
        (f"rst_pgd_at {TABLE_2}", ["95.58", "88.74"]),
        (f"pgd_at {TABLE_3}", ["92.69", "77.87"]),
        (f"rst_pgd_at {TABLE_3}", ["95.15", "83.50"]),
        ("rst_pgd_at seed=7 trainer.precision=64 attack.step_size=0.007 evaluation.step_size=0.01", ["91.8", "58.5"]),
        ("rst_pgd_at budget=sprint", []),
        ("rst_pgd_at_eq35", []),
        ("rst_trades_eq36", []),
    ],
    ids=str,
)
def test_each_preset_finds_its_row(tmp_path, overrides, expected):
    write_preset(tmp_path, overrides)
    assert published(tmp_path) == expected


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
