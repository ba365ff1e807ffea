"""Paired differences, the best setting by validation, the paper's tables at any size, and the jobs of a sweep."""

import random
from math import comb

import pytest
from scipy.stats import ttest_rel

from rst._runtime.sweep_log import JobRecord
from rst.errors import RstError
from rst.results.study import read_study
from tests.results.made_up_runs import SPATIAL, chart_of, column_of, notes, rows_of, write_evaluation, write_run


@pytest.mark.parametrize("seeds", [2, 3, 7])
def test_paired_intervals_agree_with_scipy(tmp_path, seeds):
    draw, accuracies = random.Random(seeds), {"trades": [], "rst_trades": []}
    for seed in range(seeds):
        luck = draw.uniform(0.5, 0.8)
        for experiment, found in accuracies.items():
            found.append((luck + draw.gauss(0, 0.01), luck / 2 + draw.gauss(0, 0.01)))
            write_run(tmp_path, experiment, *found[-1], seed=seed, subsample=10)
    write_run(tmp_path, "rst_trades", 1, 1, seed=99, subsample=10)
    study = read_study(tmp_path, baseline="trades")
    rows = rows_of(study, "comparisons")
    assert list(rows[0])[:7] == ["method", "baseline", "measure", "seeds", "difference", "low", "high"]
    assert [list(row.values())[:4] for row in rows] == [
        ["rst_trades", "trades", measure, str(seeds)] for measure in ("standard", "PGD")
    ]
    for at, row in enumerate(rows):
        ours, theirs = ([100 * both[at] for both in accuracies[name]] for name in ("rst_trades", "trades"))
        low, high = ttest_rel(ours, theirs).confidence_interval(0.95)
        assert [float(row[key]) for key in ("low", "difference", "high")] == pytest.approx(
            [low, (low + high) / 2, high]
        )
        assert (
            study.parts[0].baseline_table.rows[0][("Standard", "Robust")[at]]
            == f"{(low + high) / 2:+.2f} [{low:+.2f}, {high:+.2f}]"
        )


def test_two_checkpoints_are_paired_image_by_image(tmp_path):
    draw = random.Random(0)
    ours, theirs = ({row: draw.random() < chance for row in range(60)} for chance in (0.7, 0.4))
    write_evaluation(tmp_path, "ours", None, ours, checkpoint={"path": str(tmp_path / "a.pt"), "digest": "a"})
    write_evaluation(tmp_path, "theirs", None, theirs, checkpoint={"path": str(tmp_path / "b.pt"), "digest": "b"})
    write_evaluation(tmp_path, "other images", None, ours, data="other")
    won, lost = (sum(one[row] > other[row] for row in ours) for one, other in ((ours, theirs), (theirs, ours)))
    exact = 2 * sum(comb(won + lost, k) for k in range(lost + 1)) / 2 ** (won + lost)
    for path in ("theirs", "b.pt"):
        study = read_study(tmp_path, baseline=str(tmp_path / path))
        standard, robust = rows_of(study, "image_pairs")
        assert (standard["model"], standard["difference"], standard["p"]) == ("a.pt", "0.0", "1.0")
        found = [float(robust[key]) for key in ("only_model", "only_baseline", "difference", "p")]
        assert found == pytest.approx([won, lost, 100 * (won - lost) / 60, exact])
        assert len(notes(study, "Not compared: theirs.pt")) == 1


@pytest.mark.parametrize(
    ("difference", "measures"),
    [
        ({"changes": {"model.width": 2, "data.augment": ["cutout"]}}, ["standard", "PGD"]),
        ({"examples": 500}, ["standard"]),
        ({"changes": {"evaluation.seed": 1}}, ["standard"]),
        ({"seed": 1}, []),
        ({"subsample": 2}, []),
        ({"changes": {"selection.fraction": 0.1}}, []),
        ({"changes": {"threat.epsilon": 4 / 255}}, []),
        ({"changes": {"data.digest": "other"}}, []),
    ],
    ids=str,
)
def test_only_runs_with_the_same_labelled_images_threat_and_test_images_are_paired(tmp_path, difference, measures):
    write_run(tmp_path, "trades")
    write_run(tmp_path, "rst_trades", **difference)
    study = read_study(tmp_path, baseline="trades")
    rows = rows_of(study, "comparisons") if any(part.baseline_table for part in study.parts) else []
    assert [(row["measure"], row["low"]) for row in rows] == [(measure, "") for measure in measures]
    assert bool(notes(study, "Not compared: RST + TRADES")) == (len(measures) < 2)


@pytest.mark.parametrize(
    ("baseline", "found"),
    [("trade", "experiment=trades"), ("objective.beta=x", "objective.beta=6"), ("pol=none", "no setting pol")],
)
def test_an_unknown_baseline_is_refused(tmp_path, baseline, found):
    write_run(tmp_path, "trades")
    with pytest.raises(RstError, match=f"These runs have {found}"):
        read_study(tmp_path, baseline=baseline)


@pytest.mark.parametrize(
    ("baseline", "expected"),
    [
        ("pool=none", [("RST + TRADES", "TRADES", 10)]),
        ("trades,objective.beta=12/2", [("Standard training", "TRADES", 20), ("RST + TRADES", "TRADES", 10)]),
        ("objective=standard", [("TRADES", "Standard training", -20), ("RST + TRADES", "Standard training", -10)]),
    ],
)
def test_a_baseline_may_be_given_by_its_settings(tmp_path, baseline, expected):
    # The weight decay is standard training's, but a run's twin is the one with its loss.
    write_run(tmp_path, "standard", 0.9)
    write_run(tmp_path, "trades", 0.7, changes={"schedule.weight_decay": 0.1})
    write_run(tmp_path, "rst_trades", 0.8)
    rows = rows_of(read_study(tmp_path, baseline=baseline), "comparisons")
    rows = [row for row in rows if row["measure"] == "standard"]
    assert [(row["method_name"], row["baseline_name"], round(float(row["difference"]))) for row in rows] == expected
    assert baseline != "pool=none" or sorted(rows[0]["differs_in"].split()) == ["pool", "schedule.weight_decay"]


def validated(root, experiment, standard, robust, test, seed=0, **changes):
    selection = {"validation_standard_accuracy": standard, "validation_robust_accuracy": robust}
    write_run(
        root, experiment, test, test, seed=seed, changes={"selection.fraction": 0.1} | changes, selection=selection
    )


def test_the_best_setting_goes_by_validation_and_the_test_set_marks_nothing(tmp_path):
    for seed in (0, 1):
        validated(tmp_path, "trades", 0.7, 0.5, 0.3 + seed / 1000, seed, **{"objective.beta": 1})
        validated(tmp_path, "trades", 0.8, 0.4, 0.9 + seed / 1000, seed)
    validated(tmp_path, "trades", 0.9, 0.8, 0.9, **{"threat.epsilon": 1 / 255})
    study = read_study(tmp_path)
    assert column_of(study, "Validation robust") == ["80.00", "50.00 ± 0.00", "40.00 ± 0.00"]
    assert study.best_settings == [
        "Best of 2 settings by validation robust accuracy: TRADES, ℓ∞ ε = 8/255, β = 1 "
        "(50.00%, the mean over seeds 0, 1)."
    ]
    assert not study.parts[0].tables[0].bold
    assert [row["objective.beta"] for row in rows_of(study, "validation") if row["best"] == "1"] == ["1"]


def test_standard_training_is_tuned_by_standard_accuracy(tmp_path):
    validated(tmp_path, "standard", 0.7, 0.01, 0.9)
    validated(tmp_path, "standard", 0.8, 0.0, 0.1, **{"schedule.weight_decay": 0.01})
    validated(tmp_path, "trades", 0.6, 0.4, 0.5)
    within, overall = read_study(tmp_path).best_settings
    assert "validation standard accuracy: Standard training, weight decay = 0.01 (80.00%" in within
    assert "of 3 settings by validation robust accuracy: TRADES" in overall


SMALL = {"model.depth": 10, "schedule.optimizer": "muon", "pool.name": "heldout"}


def small_run(root, like, standard, *, role="unused", changes=None, **options):
    """A run of another size than the paper's, under a name of its own."""
    changes = SMALL | {"pool.role": role} | (changes or {})
    report = write_run(root, like, standard, changes=changes, **{"subsample": 10} | options) / "report.json"
    report.write_text(report.read_text().replace(f'"experiment": "{like}"', f'"experiment": "my_{like}"'))


def test_the_papers_rows_are_known_by_what_a_run_does(tmp_path):
    at, madry = {"method": "adversarial training"}, ("madry", 0.6)
    small_run(tmp_path, *madry, role="pseudo_labelled", changes={"objective.name": "srst_awr"}, method="SRST-AWR")
    small_run(tmp_path, *madry, role="pseudo_labelled", **at)
    small_run(tmp_path, *madry, **at)
    small_run(tmp_path, "standard", 0.7)
    assert not read_study(tmp_path).parts[0].paper_tables
    study = read_study(tmp_path, paper=True)
    [table] = (each.table for each in study.parts[0].paper_tables)
    assert [(row["Method"], *list(row.values())[-3:]) for row in table.rows[:5]] == [
        ("Standard training", "95.2", "0.8", "Standard training"),
        ("Adversarial training", "87.3", "45.8", "PGD-AT, cited from Madry et al."),
        ("RST + adversarial training", "91.8", "58.5", "RST + PGD-AT"),
        ("SRST-AWR", "–", "–", "–"),
        ("TRADES (not run)", "84.0", "55.4", "TRADES, cited from Zhang et al."),
    ]
    assert "with 5,000 labels" in table.title and "N-FGSM" in table.caption and "not measured here" in table.caption
    first = rows_of(study, "paper_tables")[0]
    assert (first["table"], first["mean"], first["published"]) == ("table_1_linf", "70.0", "95.2")
    assert "Published standard" not in study.parts[0].tables[0].cells


def test_spatial_rows_are_not_called_pgd(tmp_path):
    grid = {"attack": {"suite": "grid", "name": "grid"}}
    small_run(tmp_path, "pgd_at", 0.6, changes=SPATIAL | {"attack.tries": 1}, **grid)
    small_run(tmp_path, "rst_pgd_at", 0.7, role="pseudo_labelled", changes=SPATIAL | {"attack.tries": 3}, **grid)
    study = read_study(tmp_path, paper=True)
    assert [(row["Method"], row["Published as"]) for row in study.parts[0].paper_tables[0].table.rows[:2]] == [
        ("Spatial AT, random, half clean", "Random"),
        ("RST + spatial AT, worst of 3, half clean", "RST + worst-of-10"),
    ]
    assert "PGD" not in str([study.tables, list(study.charts[0].points.legend)])


def test_figure_1b_takes_a_named_baseline_of_another_recipe_and_shows_the_published_points(tmp_path):
    radius = {"threat.epsilon": 2 / 255}
    small_run(tmp_path, "standard", 0.75, changes=radius | {"data.augment": ["cutout"]})
    small_run(tmp_path, "madry", 0.70, changes=radius)
    small_run(tmp_path, "madry", 0.76, changes=radius, role="pseudo_labelled")
    assert notes(read_study(tmp_path, paper=True), "Not drawn: Figure 1b")
    study = read_study(tmp_path, paper=True, baseline="my_standard")
    chart = chart_of(study, "figure_1b")
    points = [(each.form, each.x, round(each.mean, 2)) for each in chart.points.itertuples()]
    assert points == [("line", 5000, 5), ("line", 5000, -1), ("published", 50_000, 1.94), ("published", 50_000, -0.52)]
    assert "augmentation" in chart.caption and "Stars are published" in chart.caption
    assert [each.name for each in study.parts[0].paper_tables] == ["table_3"]
    findings = [list(row.values())[-4:] for row in study.parts[0].findings_table.rows]
    assert findings == [
        ["-5.00", "+0.00", "-1.94", "–"],
        ["+1.00", "+0.00", "+0.52", "–"],
        ["+6.00", "+0.00", "+2.46", "+5.63"],
    ]


def test_any_sweep_is_told_of_a_point_that_a_figure_leaves_out(tmp_path):
    for experiment, seed, subsample in (("standard", 0, 2), ("trades", 0, 2), ("trades", 1, 2), ("trades", 0, 5)):
        write_run(tmp_path, experiment, seed=seed, subsample=subsample)
    study = read_study(tmp_path)
    no_run, no_seed = notes(study, "Left out of figure_1a: ")
    assert "TRADES, 10,000 labels has no run of standard training" in no_run
    assert no_seed.endswith("TRADES, 25,000 labels has no baseline for seed=1.")
    assert chart_of(study, "figure_1a").caption.count("Left out: ") == 2


def log_sweep(root, name, *jobs, launcher=()):
    for number, (status, facts) in enumerate(jobs):
        overrides = ["experiment=trades", f"seed={number}", *launcher]
        JobRecord(job=number, overrides=overrides, status=status, **facts).write(root / ".sweeps" / name)


def test_a_sweeps_failed_unfinished_and_waiting_jobs_are_listed_until_they_are_done(tmp_path):
    root = tmp_path / "below"
    write_run(root, "trades", name="done")
    (write_run(root, "trades", seed=2, name="going") / "report.json").rename(tmp_path / "kept")
    jobs = [("done", {}), ("failed", {"detail": "No disk."}), ("unfinished", {"folder": "going"}), ("waiting", {})]
    log_sweep(root, "1", *jobs)
    tally, *listed = read_study(tmp_path).notes
    assert tally.startswith("Incomplete: sweep 1 has 1 waiting, 1 unfinished, 1 done, 1 failed.")
    assert listed == [
        "Failed: job 1 of sweep 1 (seed=1): No disk.",
        "Unfinished: job 2 of sweep 1 (seed=2) is running or was stopped. Its folder is below/going.",
        "Waiting: job 3 of sweep 1 (seed=3) has not started.",
    ]
    (tmp_path / "kept").rename(root / "going/report.json")
    log_sweep(root, "2", ("done", {}), ("done", {}), launcher=["launcher=slurm"])
    assert [note[:14] for note in read_study(tmp_path).notes] == ["Incomplete: sw", "Waiting: job 3"]


def test_logs_of_earlier_releases_and_damaged_ones(tmp_path):
    old = '{"format": 1, "job": 0, "overrides": [], "status": "failed", "detail": "it was stopped before its end"}'
    for name, text in (("1", old), ("2", '{"format": 1}')):
        (tmp_path / f".sweeps/{name}/0").mkdir(parents=True)
        (tmp_path / f".sweeps/{name}/0/outcome.json").write_text(text)
    with pytest.raises(RstError, match=r"no finished run.\nUnreadable: .*\nIncomplete: .*\nUnfinished: job 0"):
        read_study(tmp_path)
