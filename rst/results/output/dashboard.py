"""A saved W&B view that shows a report's run together with its trainings."""

from importlib.util import find_spec
from typing import Any

from rst._runtime.tracking import resolve_mode
from rst.errors import RstError, missing_extra
from rst.results.output.tracking import LINE_FIELDS, LoggedRun, image_key, line_charts
from rst.results.study import Study

_STEP = "trainer/global_step"
_ACCURACIES = [f"{images}/{kind}_accuracy" for images in ("watch", "train") for kind in ("standard", "robust")]
_TRAINING_CURVES = (*_ACCURACIES, "train/loss", "learning_rate", "images_per_second")


def check_dashboard_possible(mode: str) -> None:
    """Refuse `dashboard=true` before anything is written, if the view could not be saved."""
    if find_spec("wandb_workspaces") is None:
        raise missing_extra("dashboard=true", "dashboard")
    if (resolved := resolve_mode(mode)) != "online":
        raise RstError(
            f"dashboard=true saves a view on the W&B server, but W&B is {resolved}. "
            "Run wandb login and add logger.mode=online, or leave out dashboard=true."
        )


def save_dashboard(study: Study, logged: LoggedRun) -> str:
    """Save a new view, and return its address."""
    import wandb
    from wandb.sdk.lib.service.service_connection import WandbApiFailedError

    try:
        return build_dashboard(study, logged).save().url
    except (wandb.Error, WandbApiFailedError) as error:  # the server's refusal is no wandb.Error
        reason = " ".join(str(error).split())
        raise RstError(f"W&B did not save the dashboard: {reason}\nThe report and its W&B run are complete.") from error


def build_dashboard(study: Study, logged: LoggedRun) -> Any:
    """The view's definition. Means come from the report's own tables: W&B's grouping could mix unlike runs."""
    import wandb_workspaces.reports.v2 as panels
    import wandb_workspaces.workspaces as views
    from wandb_workspaces import expr

    def scatter(title: str, x: str, y: str, **options: Any) -> Any:
        return panels.ScatterPlot(title=title, x=panels.SummaryMetric(x), y=panels.SummaryMetric(y), **options)

    def shown(*roles: str) -> list[Any]:
        """The report's charts: W&B's own line charts where it has one for the job, else the picture."""
        found: list[Any] = []
        for chart in (chart for chart in study.charts if chart.role in roles):
            found += [
                panels.CustomChart(
                    query={"summaryTable": {"tableKey": f"{key}_table"}},
                    chart_name="wandb/line/v0",
                    chart_fields=dict(LINE_FIELDS),
                    chart_strings={"title": title},
                )
                for key, (title, _) in line_charts(chart).items()
            ] or [panels.MediaBrowser(media_keys=[image_key(chart)])]
        return found

    each_run = [
        scatter(f"{kind.capitalize()} accuracy of each run", "labelled", f"{kind}_accuracy", log_x=True)
        for kind in ("standard", "robust")
    ]
    by_labels = shown("labels")
    sections = {
        "Accuracy against the swept setting": shown("against"),
        "Accuracy against number of labels": by_labels and by_labels + each_run,
        "The trade-off": [
            scatter("Robust against standard accuracy", "standard_accuracy", "robust_accuracy"),
            *shown("tradeoff", "difference"),
        ],
        "Accuracy against the size of the threat": shown("radius"),
        "Training curves": [panels.LinePlot(title=metric, x=_STEP, y=[metric]) for metric in _TRAINING_CURVES],
        "Tables": [panels.WeavePanelSummaryTable(table_name=name) for name in ("accuracies", "groups", "results")],
    }
    sections = {title: content for title, content in sections.items() if content}
    # The runs' config also has `group`, but wandb-workspaces rewrites a key of that name to `Group`, which no run has.
    trainings = sorted({run.origin.identity for run in study.runs if run.origin})
    # W&B refuses a view's name that holds a symbol such as + or =.
    name = "".join(letter if letter.isalnum() or letter in "_-." else " " for letter in study.name)
    return views.Workspace(
        entity=logged.entity,
        project=logged.project,
        name=f"Report of {' '.join(name.split())}",
        sections=[views.Section(name=title, panels=content, is_open=True) for title, content in sections.items()],
        settings=views.WorkspaceSettings(x_axis=_STEP, max_runs=100),
        runset_settings=views.RunsetSettings(
            filters=expr.Or(expr.Config("identity").isin(trainings), expr.Metric("ID") == logged.id)
        ),
    )
