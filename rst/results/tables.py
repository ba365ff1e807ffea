"""The tables, as plain text cells that `markup` then escapes."""

from dataclasses import dataclass
from typing import Any

from rst.results.charts import Chart, measured_on
from rst.results.groups import Estimate, Group, Panel
from rst.results.published import published_for
from rst.results.runs import Record
from rst.results.settings import attack_text, hashable, partition, shown, threat_text, told_apart

_SPREAD = "mean ± sample standard deviation over seeds."


@dataclass(frozen=True)
class Table:
    title: str
    caption: str
    header: list[str]
    rows: list[list[str]]
    text_columns: tuple[int, ...] = (0,)  # the others hold numbers


def accuracy_tables(panel: Panel) -> list[Table]:
    """One for each size of threat: a row for each method and number of labels."""
    return [
        _accuracy_table(panel, threat, [group for group in panel.groups if group.threat == threat])
        for threat in panel.threats
    ]


def _accuracy_table(panel: Panel, threat: str, groups: list[Group]) -> Table:
    groups = sorted(groups, key=lambda group: -group["data.subsample"])
    header = ["Method", "Labels", "Pool", "Seeds", "Standard", "Robust"]
    caption = " ".join([f"Accuracy in %: {_SPREAD}", *measured_on(groups[0])])
    rows = [
        [
            panel.label(group),
            *(f"{count:,}" for count in (group.origin.labelled, group.origin.pool, len(group.runs))),
            str(group.standard),
            str(group.robust),
        ]
        for group in groups
    ]
    published = [published_for(group) for group in groups]
    if any(published):
        header += ["Published standard", "Published robust", "Source"]
        caption += (
            " Published figures are those of Raghunathan et al. (2020), not measured here;"
            " a cited one is another paper's run."
        )
        for row, entry in zip(rows, published, strict=True):
            row += [entry.standard, entry.robust, entry.source] if entry else ["", "", ""]
    outside = {(panel.label(group), text) for group in groups if (text := group.first.report.outside_data)}
    caption += "".join(f" {label} uses outside data: {text.rstrip('.')}." for label, text in sorted(outside))
    return Table(f"{panel.title}; {threat}", caption, header, rows, text_columns=(0, 8))


def chart_table(chart: Chart) -> Table:
    rows = [
        [series.method, series.threat, f"{point.labelled:,}", str(point.y.seeds), str(point.y)]
        for series in chart.series
        for point in series.points
    ]
    header = ["Method", "Threat", "Labels", "Seeds", "Difference"]
    return Table(f"{chart.title} ({chart.panel.title})", f"{chart.y_label}: {_SPREAD}", header, rows, (0, 1))


def evaluation_table(runs: list[Record]) -> Table:
    """The runs of rst.evaluate. Only the seeds of one training group, measured in one way, are averaged."""
    parts = []
    evaluations = [run for run in runs if run.report.kind == "evaluate"]
    for part in partition(evaluations, lambda run: (run.origin.group if run.origin else run, hashable(run.settings))):
        # Two checkpoints of one training are not two seeds.
        distinct_seeds = len({run.origin.seed for run in part if run.origin}) == len(part)
        parts += [part] if distinct_seeds else [[run] for run in part]
    rows = [
        [
            ", ".join(run.name for run in part),
            _model_of(part[0]),
            shown(part[0].settings.get("data.name", "")),
            threat_text(part[0].settings),
            attack,
            f"{part[0].report.examples:,}",
            str(len(part)),
            str(Estimate.of(100 * run.report.standard_accuracy for run in part)),
            str(Estimate.of(100 * run.robust for run in part)),
        ]
        for part, attack in zip(parts, _attack_labels([part[0] for part in parts]), strict=True)
    ]
    header = ["Runs", "Model", "Data", "Threat", "Attack", "Images", "Seeds", "Standard", "Robust"]
    caption = f"Accuracy in % on the attacked images: {_SPREAD}"
    return Table("Evaluations of saved models", caption, header, rows, (0, 1, 2, 3, 4))


def _attack_labels(runs: list[Record]) -> list[str]:
    """The attacks' names, told apart where two rows would otherwise look alike."""
    labels: dict[Record, str] = {}
    for part in partition(runs, lambda run: (_model_of(run), threat_text(run.settings), run.report.examples)):
        labels |= dict(zip(part, told_apart([(attack_text(run.settings), run.settings) for run in part]), strict=True))
    return [labels[run] for run in runs]


def _model_of(run: Record) -> str:
    if run.origin:
        return f"{run.origin.experiment}, {run.origin.labelled:,} labels, budget {run.origin.budget}"
    return run.report.checkpoint.path if run.report.checkpoint else ""


def run_table(runs: list[Record]) -> Table:
    rows = [
        [
            run.place,
            run.origin.experiment,
            f"{run.origin.labelled:,}",
            str(run.origin.seed),
            f"{100 * run.standard:.2f}",
            f"{100 * run.robust:.2f}",
        ]
        for run in runs
        if run.origin and run.report.kind == "train"
    ]
    header = ["Run", "Experiment", "Labels", "Seed", "Standard", "Robust"]
    hardware = "; ".join(sorted({run.report.hardware for run in runs} - {""}))
    return Table("Training runs", f"Accuracy in %. Hardware: {hardware or 'not recorded'}.", header, rows, (0, 1))


def run_records(runs: list[Record]) -> list[dict[str, Any]]:
    """A row for each run, with every setting: results.csv."""
    keys = sorted({key for run in runs for key in run.settings})
    records = [_run_record(run) for run in runs]
    return [
        record | {key: run.settings.get(key) for key in keys if key not in record}
        for run, record in zip(runs, records, strict=True)
    ]


def _run_record(run: Record) -> dict[str, Any]:
    report = run.report
    record: dict[str, Any] = {"name": run.name, "folder": run.place, "kind": report.kind, "sweep": report.sweep}
    for key in ("experiment", "budget", "seed", "labelled", "pool"):
        record[key] = getattr(run.origin, key, None)
    for key in ("standard_accuracy", "robust_accuracy", "examples", "standard_accuracy_all", "examples_all"):
        record[key] = getattr(report, key)
    for key, interval in (("standard", report.standard_interval), ("robust", report.robust_interval)):
        record[f"{key}_low"], record[f"{key}_high"] = interval or (None, None)
    for key in ("teacher_accuracy", "images_per_second", "hardware", "outside_data"):
        record[key] = getattr(report, key)
    return record | {
        "warnings": " ".join(report.warnings),
        "checkpoint": report.checkpoint.path if report.checkpoint else None,
        "identity": getattr(run.origin, "identity", None),
        "group": getattr(run.origin, "group", None),
    }


def chart_records(chart: Chart) -> list[dict[str, Any]]:
    """A row for each of our points: figures.csv."""
    return [
        {
            "figure": chart.name,
            "panel": chart.panel.title,
            "series": series.label,
            "labelled": point.labelled,
            "seeds": point.y.seeds,
            "x": point.x.mean if point.x else point.labelled,
            "x_spread": point.x.spread if point.x else None,
            "y": point.y.mean,
            "y_spread": point.y.spread,
        }
        for series in chart.series
        if not series.published
        for point in series.points
    ]
