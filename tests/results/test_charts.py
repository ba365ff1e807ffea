"""What the figures show, and that a large sweep stays legible."""

import math

import pytest

from rst.results.charts import drawing
from rst.results.study import read_study
from tests.results.made_up_runs import chart_of, joined, lines_of, notes, write_evaluation, write_run

LOG = "step,epoch,watch/robust_accuracy\n10,1,0.3\n15,1.5,\n20,2,0.2\n"


def names(study):
    return {chart.name for chart in study.charts}


def write_grid(root, betas=(3, 1, 10), rates=(0.1,), experiments=("trades", "rst_trades")):
    for experiment in experiments:
        for beta in betas:
            for rate in rates:
                changes = {"objective.beta": beta, "schedule.learning_rate": rate}
                write_run(root, experiment, 0.9 - beta / 1000 - rate / 10, 0.4 + beta / 1000, changes=changes)


def test_the_one_number_that_varies_becomes_the_x_axis(tmp_path):
    write_grid(tmp_path)
    write_run(tmp_path, "standard", 0.95, 0.01)
    study = read_study(tmp_path)
    lines, chart = lines_of(study, "against_objective.beta", plot=1), chart_of(study, "against_objective.beta")
    assert lines["TRADES"] == lines["RST + TRADES"] == [(1, 40.1), (3, 40.3), (10, 41)]
    assert list(chart.points.form[:7]) == ["level"] + ["line"] * 6
    assert (chart.axis.label, chart.axis.log, sorted(chart.axis.ticks.values())) == ("β", True, ["1", "10", "3"])
    assert list(drawing.draw(chart).axes[0].lines[0].get_ydata()) == [95, 95]


def test_with_two_numbers_x_chooses_and_the_other_is_never_averaged(tmp_path):
    write_grid(tmp_path, rates=(0.1, 0.2), experiments=["trades"])
    assert not any(name.startswith("against") for name in names(read_study(tmp_path)))
    lines = lines_of(read_study(tmp_path, "schedule.learning_rate"), "against_schedule.learning_rate")
    assert set(lines) == {"TRADES, β = 1", "TRADES, β = 3", "TRADES, β = 10"}
    assert lines["TRADES, β = 10"] == [(0.1, 88), (0.2, 87)]
    assert notes(read_study(tmp_path, "schedule.epochs"), "Not drawn: x=schedule.epochs")


@pytest.mark.parametrize(
    ("x", "changes", "ticks"),
    [
        ("schedule.shape", {"schedule.shape": "one_cycle"}, ["cosine", "one_cycle"]),
        ("model.width", {"model.width": 4}, ["4", "10"]),
        ("model", {"model.width": 4}, ["WRN-28-4", "WRN-28-10"]),
        ("threat.epsilon", {"threat.epsilon": 4 / 255}, ["4/255", "8/255"]),
        ("threat.name", {"threat.name": "l2", "threat.epsilon": 0.5}, ["l2", "linf"]),
        ("data.image_size", {"data.image_size": 16, "data.digest": "small"}, ["default", "16"]),
        ("evaluation.steps", {"evaluation.steps": 7}, ["7", "40"]),
    ],
)
def test_x_can_be_any_setting(tmp_path, x, changes, ticks):
    for steps, each in ((40, {}), (changes.get("evaluation.steps", 40), changes)):
        write_run(tmp_path, "trades", changes=each, attack={"suite": "pgd", "name": f"PGD-{steps}", "steps": steps})
    chart = chart_of(read_study(tmp_path, x), f"against_{x}")
    assert (chart.points.y_label == chart.points.y_label[0]).sum() == 2
    assert [label.get_text() for label in drawing.draw(chart).axes[-1].get_xticklabels()] == ticks


def test_the_tradeoff_has_one_line_and_one_colour_for_each_method(tmp_path):
    write_grid(tmp_path)
    study = read_study(tmp_path)
    assert [y for _, y in lines_of(study, "tradeoff")["TRADES"]] == [41, 40.3, 40.1]
    [axes] = drawing.draw(chart_of(study, "tradeoff")).axes
    assert len(axes.lines) == len({line.get_color() for line in axes.lines}) == 2
    assert [text.get_text() for text in axes.texts] == ["β = 1", "β = 3", "β = 10"] * 2


def test_a_line_joins_only_runs_that_differ_in_one_setting(tmp_path):
    write_grid(tmp_path, rates=(0.1, 0.2), experiments=["trades"])
    write_run(tmp_path, "trades", changes={"objective.beta": 2, "schedule.epochs": 5})
    study = read_study(tmp_path, "objective.beta")
    assert joined(study, "tradeoff") == joined(study, "against_objective.beta") == [3, 3, 1]


def test_fewer_labels_may_come_with_a_shorter_schedule(tmp_path):
    for subsample in (2, 4):
        write_run(tmp_path, "trades", subsample=subsample, changes={"schedule.epochs": 40 // subsample})
        write_run(tmp_path, "pgd_at", subsample=subsample, changes={"schedule.momentum": 1 / subsample})
    assert joined(read_study(tmp_path), "robust_accuracy") == [2, 1, 1]


def test_a_line_goes_on_through_runs_that_are_older_than_a_key(tmp_path):
    for subsample, changes in ((2, {}), (4, {"model.mirror": False}), (8, {"model.mirror": True})):
        write_run(tmp_path, "trades", subsample=subsample, changes=changes)
    assert joined(read_study(tmp_path), "robust_accuracy") == [2, 1]


def test_a_later_attack_gets_its_own_tradeoff(tmp_path):
    for beta in (1, 3):
        write_evaluation(
            tmp_path, f"{beta}", write_run(tmp_path, "trades", changes={"objective.beta": beta}), beta / 10
        )
    study = read_study(tmp_path)
    assert lines_of(study, "tradeoff") == {"TRADES": [(90, 50), (90, 50)]}
    assert lines_of(study, "tradeoff_apgd") == {"TRADES": [(90, 10), (90, 30)]}
    write_run(tmp_path, "trades", changes={"objective.beta": 9})
    assert chart_of(read_study(tmp_path), "tradeoff_apgd").left_out[0].startswith("TRADES, β = 9 has no result")


def test_accuracy_against_the_radius_from_curves_and_from_evaluations(tmp_path):
    def curve(*accuracies, examples=100):
        return [{"epsilon": 4 * at / 255, "accuracy": each, "examples": examples} for at, each in enumerate(accuracies)]

    run = write_run(tmp_path, "trades", curve=curve(0.9, 0.7, 0.5))
    write_run(tmp_path, "trades", seed=1, curve=curve(0.8, 0.6, 0.4))
    write_run(tmp_path, "trades", seed=2, curve=curve(0.1, 0.1, 0.1, examples=10))
    write_run(tmp_path, "standard", curve=curve(0.9, 0.1, 0))
    for levels in (4, 2):
        write_evaluation(tmp_path, f"{levels}", run, 1 / levels, threat={"name": "linf", "epsilon": levels / 255})
    certified = {"measure": "certified", "attack": {"confidence": 0.999}, "curve": curve(0.6, 0.3, 0)}
    write_evaluation(tmp_path, "certified", run, 0.2, suite="certify", **certified)
    study = read_study(tmp_path)
    assert lines_of(study, "epsilon_curves") == {
        "Standard training": [(0, 90), (4, 10), (8, 0)],
        "TRADES": [(0, 85), (4, 65), (8, 45)],
    }
    assert lines_of(study, "certified_curves") == {"TRADES": [(0, 60), (4, 30), (8, 0)]}
    assert "99.9% confidence" in chart_of(study, "certified_curves").caption
    assert lines_of(study, "against_threat.epsilon") == {"TRADES": [(round(2 / 255, 12), 50), (round(4 / 255, 12), 25)]}


@pytest.mark.parametrize(
    ("log", "points", "damaged"),
    [
        (LOG.encode(), 2, False),
        (b"\xef\xbb\xbf" + LOG.replace("\n", "\r\n").encode(), 2, False),
        (LOG.encode() + b"30,3", 2, True),
        (LOG.replace("0.3", "high").encode(), 1, True),
        (LOG.encode() + b'"' + b"x" * 200_000, 2, True),
        (b"", 0, True),
        (b"\0\xff" * 500, 0, True),
    ],
    ids=range(7),
)
def test_training_curves_use_what_can_be_read_and_name_a_damaged_log(tmp_path, log, points, damaged):
    (write_run(tmp_path, "trades", name="a") / "metrics.csv").write_bytes(log)
    (write_run(tmp_path, "pgd_at") / "metrics.csv").write_text(LOG)
    study = read_study(tmp_path)
    assert lines_of(study, "training_curves").get("TRADES", []) == [(1, 30), (2, 20)][2 - points :]
    expected = ["Damaged: a/metrics.csv "] * damaged + ["Left out of training_cu"] * (not points)
    assert [note[:23] for note in study.notes] == expected


@pytest.mark.parametrize("methods", [1, 3, 60])
def test_a_large_sweep_keeps_its_figures_small(tmp_path, methods):
    for at in range(120):
        changes = {"objective.beta": at % 2, "schedule.epochs": at // 2, "objective._target_": f"M{at // 2 % methods}"}
        (write_run(tmp_path, "trades", 0.5 + math.sin(at) / 3, at / 200, changes=changes) / "metrics.csv").write_text(
            LOG
        )
    study = read_study(tmp_path, "objective.beta")
    assert names(study) == {"against_objective.beta", "tradeoff", "training_curves"}
    for figure in map(drawing.draw, study.charts):
        assert len(figure.legends[0].get_texts()) <= 12 and figure.get_figheight() < 6
