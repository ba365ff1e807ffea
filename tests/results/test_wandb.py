"""What goes to W&B, read back from an offline run and from the dashboard's definition."""

import json

import pytest
from PIL import Image

from rst._cli import compose
from rst.errors import RstError
from rst.report import job
from rst.results.output import dashboard
from rst.results.output.tracking import LoggedRun
from rst.results.study import read_study
from tests.offline_wandb import offline_runs
from tests.results.made_up_runs import blank_figure, write_figure_1b

LOGGED = LoggedRun("team", "rst", "abc123", None)
METRICS = "step,train/loss,watch/robust_accuracy\n1,2.0,\n2,nan,0.1\n3,1.0,0.2\n3,0.9,0.3\n4"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("wandb") / "<b>=1+1_%"
    write_figure_1b(root)
    for run in root.iterdir():
        (run / "metrics.csv").write_text(METRICS)
        Image.new("RGB", (9, 9)).save(run / "examples.png")
    return root


@pytest.fixture(scope="module")
def logged(root):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("rst.results.output.files.render", blank_figure)
        job(compose("report", [f"runs={root}", "logger=wandb", "logger.group=mine"]))
    [run] = offline_runs(root / "report")
    return run


def table(run, key):
    [file] = (run.folder / "files/media/table").glob(f"{key}_[0-9]*.table.json")
    content = json.loads(file.read_text())
    return [dict(zip(content["columns"], row, strict=True)) for row in content["data"]]


def test_the_run_holds_tables_figures_and_curves(logged):
    assert (logged.run.project, logged.run.job_type, logged.run.run_group) == ("rst", "report", "mine")
    assert {row["schedule.epoch_size"] for row in table(logged, "results")} == {None, "labelled"}
    assert len(table(logged, "results")) == 12
    assert [round(row["robust"]) for row in table(logged, "groups")] == [0, 41, 54, 0, 71, 76]
    assert [(row["x"], round(row["y"])) for row in table(logged, "figure_9a_table")] == [(5000, -13), (50000, -5)]
    assert {row["column"] for row in table(logged, "accuracies")} == {"Standard", "PGD"}
    assert all(row["note"].startswith("Damaged") for row in table(logged, "notes"))
    curves = table(logged, "curves/watch_robust_accuracy_table")
    assert [(row["x"], row["y"]) for row in curves] == [(2, 0.1), (3, 0.3)] * 12
    # The report's eight figures, which are blank here, and no picture from a run's folder.
    assert [Image.open(file).size for file in logged.folder.glob("files/media/**/*.png")] == [(4, 4)] * 8


def test_the_dashboard_shows_what_was_logged_for_these_runs(root, logged):
    pytest.importorskip("wandb_workspaces")
    study = read_study(root)
    view = dashboard.build_dashboard(study, LOGGED)._to_model()
    assert (view.entity, view.project, view.display_name) == ("team", "rst", "Report of b 1 1_")
    spec = view.spec.model_dump(by_alias=True, exclude_none=True)["section"]
    swept, by_labels, tradeoff, curves, _ = (section["panels"] for section in spec["panelBankConfig"]["sections"])
    charts = [panel["config"] for panel in swept + by_labels + tradeoff if panel["viewType"] == "Vega2"]
    assert len(charts) == 8
    for chart in charts:
        key = chart["userQuery"]["queryFields"][0]["fields"][0]["args"][0]["value"]
        assert set(chart["fieldSettings"].values()) <= set(table(logged, key)[0])
    axes = tradeoff[0]["config"]["xAxis"], tradeoff[0]["config"]["yAxis"]
    assert axes == ("summary:standard_accuracy", "summary:robust_accuracy")
    assert {panel["config"]["xAxis"] for panel in curves} == {"trainer/global_step"}
    trainings, report = spec["runSets"][0]["filters"]["filters"]
    assert trainings["key"] == {"section": "config", "name": "identity"}
    assert set(trainings["value"]) == {run.origin.identity for run in study.runs}
    assert (report["key"], report["value"], report["connector"]) == ({"section": "run", "name": "name"}, "abc123", "OR")


def test_a_refused_dashboard_is_a_plain_error(root, monkeypatch):
    from wandb.sdk.lib.service.service_connection import WandbApiFailedError

    def refuse(self):
        raise WandbApiFailedError("permission denied")

    monkeypatch.setattr(pytest.importorskip("wandb_workspaces.workspaces").Workspace, "save", refuse)
    with pytest.raises(RstError, match="did not save the dashboard: permission denied"):
        dashboard.save_dashboard(read_study(root), LOGGED)
