"""What report.json holds, and how a terminal shows it. docs/runs.md and docs/evaluation.md explain each field."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypedDict


class Report(TypedDict, total=False):
    """The fields that the pipeline itself reads back. A report has more, and an older one may lack some of these."""

    format: int
    kind: str
    identity: str
    group: str
    settings: dict[str, Any]
    code: dict[str, str]
    standard_accuracy: float
    standard_accuracy_all: float | None
    standard_interval: list[float]
    robust_accuracy: float
    robust_interval: list[float]
    examples: int
    examples_all: int
    measure: str
    threat: dict[str, Any]
    attack: dict[str, Any]
    warnings: list[str]
    labelled: int | None
    pool: int | None
    teacher: dict[str, Any] | None
    teacher_accuracy: float | None
    selection: dict[str, Any] | None
    guard: dict[str, Any] | None
    outside_data: str | None
    images_per_second: float | None
    seed: int


def standard_accuracy(figures: Mapping[str, Any]) -> float:
    """The one that tables show: on the whole test set, where that was measured."""
    on_all = figures.get("standard_accuracy_all")
    return figures["standard_accuracy"] if on_all is None else on_all


def describe_result(report: Report, folder: Path) -> str:
    rows: dict[str, Any] = {"teacher": report["teacher"], "student": report}
    if selection := report["selection"]:
        best = f"best (epoch {selection['best_epoch']})"
        rows = {"teacher": report["teacher"], best: report, "last": selection["last"]}
    lines = [f"\n{'':<18}{'standard':>9}{report.get('measure', 'robust'):>10}"]
    lines += [
        f"{name:<18}{standard_accuracy(row):>9.1%}{row['robust_accuracy']:>10.1%}" for name, row in rows.items() if row
    ]
    clean = report["examples" if report["standard_accuracy_all"] is None else "examples_all"]
    lines.append(f"Standard on {clean:,} test images; {report['attack']['name']} on {report['examples']:,}.")
    lines += [f"Warning: {warning}" for warning in report["warnings"]]
    if report["outside_data"]:
        lines.append(f"Outside data: {report['outside_data']}.")
    return "\n".join([*lines, f"Report: {folder / 'report.json'}"])
