"""What report.json holds. docs/runs.md and docs/evaluation.md explain each field."""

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
