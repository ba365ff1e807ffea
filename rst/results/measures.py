"""How an accuracy was measured. Two accuracies are averaged, or share a column, only if that is the same."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Literal, NamedTuple

from rst.config._schema import flatten
from rst.config._threat_text import threat_text
from rst.results.names import capitalised
from rst.results.runs import RunRecord
from rst.results.settings import DEFAULTS, affects, is_number, plain

Kind = Literal["standard", "attacked", "union", "certified", "corruptions"]


class ThreatLabel(NamedTuple):
    """A threat as readers see it. Labels sort by kind, then by size."""

    kind: str
    size: tuple[float, ...]
    label: str
    axis: tuple[str, int, str]

    @property
    def radius(self) -> str:
        """Such as 8/255; the whole label of a threat that has no radius."""
        return self.label.partition("ε = ")[2] or self.label


@dataclass(frozen=True)
class Measure:
    """One way of measuring a model. `name` is only for readers, and does not count when two are compared."""

    kind: Kind
    images: int
    name: str = field(compare=False)
    suite: str = ""
    threat: ThreatLabel | None = None
    details: tuple[tuple[str, Hashable], ...] = ()
    """All else that decides the accuracy, such as the attack's steps and the seed that drew the images."""

    def detail(self, name: str) -> Any:
        return dict(self.details).get(name)

    def without(self, *names: str) -> "Measure":
        return replace(self, details=tuple(each for each in self.details if each[0] not in names))


def threat_of(record: RunRecord) -> ThreatLabel:
    """The run's threat. It is read from the settings, which both commands spell alike even for a user's own."""
    stated = {key: value for key, value in record.report.settings.items() if key.startswith("threat.")}
    stated = stated or flatten({"threat": record.report.threat})
    return _threat_label(tuple(sorted((key, plain(value)) for key, value in stated.items())))


@cache
def _threat_label(items: tuple[tuple[str, Any], ...]) -> ThreatLabel:
    values = dict(items)
    text = threat_text(values)
    sizes = (values.get(f"threat.{key}") for key in ("epsilon", "max_angle", "max_shift"))
    return ThreatLabel(text.kind, tuple(float(size) for size in sizes if size is not None), text.label, text.axis)


def standard_measure(record: RunRecord) -> Measure:
    report = record.report
    whole = report.standard_accuracy_all is not None or report.examples == report.examples_all
    images = (report.examples_all or report.examples) if whole else report.examples
    details = () if whole else (("seed", plain(_seed(record))),)
    if report.measure == "certified":
        # An abstention counts as an error, so the accuracy depends on the noise, the draws and the confidence.
        return Measure("standard", images, "Smoothed standard", "smoothed", details=robust_measure(record).details)
    return Measure("standard", images, "Standard", details=details)


def robust_measure(record: RunRecord) -> Measure:
    """How the report's `robust_accuracy` was measured."""
    report = record.report
    details = flatten(report.attack) | {"seed": _seed(record)}
    suite = str(details.pop("suite", ""))
    name = capitalised(str(details.pop("name", None) or suite or "robust"))
    # A setting that the suite's own description leaves out must still keep two evaluations apart. One that is
    # about the teacher's evaluation says nothing of this model's.
    for key, value in record.settings.items():
        if affects(key) == "evaluation" and not key.startswith("teacher.") and value != DEFAULTS.get(key):
            details.setdefault(key.removeprefix("evaluation."), value)
    details |= {f"code.{key}": digest for key, digest in report.code.items() if affects(key) == "evaluation"}
    for key in ("name", "suite", "examples"):
        details.pop(key, None)
    threat: ThreatLabel | None = threat_of(record)
    if report.measure == "certified":
        name = "Certified"
    elif report.measure == "corruptions":
        missing = report.corruptions.missing if report.corruptions else []
        name, threat = "Some corruptions" if missing else "Corruptions", None
        details |= {"missing": ", ".join(missing), "data": record.settings.get("data.digest")}
    stated = tuple(sorted((key, plain(value)) for key, value in details.items()))
    return Measure(report.measure, report.examples, name, suite, threat, stated)


def _seed(record: RunRecord) -> Any:
    of_command = 0 if record.is_training else record.report.settings.get("seed", 0)
    return record.report.attack.get("seed", record.settings.get("evaluation.seed", of_command))


def confidence_of(measure: Measure) -> str:
    confidence, alpha = measure.detail("confidence"), measure.detail("alpha")
    level = confidence if is_number(confidence) else 1 - alpha if is_number(alpha) else None
    return "an unrecorded confidence" if level is None else f"{100 * level:g}% confidence"
