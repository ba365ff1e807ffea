"""How an accuracy was measured. Two accuracies are averaged only if that is the same."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from rst.config._identity import WHEN_ABSENT, affects
from rst.config._schema import flatten
from rst.config._threat_text import threat_text
from rst.results.names import capitalised, lower_first
from rst.results.runs import RunRecord
from rst.results.settings import is_number, shown

Kind = Literal["standard", "attacked", "union", "certified", "corruptions"]
# These keys of an evaluation are stated elsewhere in a measure, or do not change how its accuracy is measured.
_NO_DETAILS = ("name", "suite", "examples", "diagnostic_examples", "save_images", "batch_size", "left_out")


@dataclass(frozen=True, order=True)
class ThreatLabel:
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
    details: tuple[tuple[str, Any], ...] = ()
    """All else that decides the accuracy, such as the attack's steps and the seed that drew the images."""

    @property
    def is_clean(self) -> bool:
        """Whether this is the standard accuracy of the network itself, and not of its smoothed classifier."""
        return self.kind == "standard" and not self.suite

    def detail(self, name: str) -> Any:
        return dict(self.details).get(name)

    def without(self, *names: str) -> "Measure":
        return replace(self, details=tuple(each for each in self.details if each[0] not in names))

    @property
    def explanation(self) -> str:
        """What an accuracy of this measure means, for a caption."""
        images = f"{self.images:,} test images" if self.images else "the drawn test images"
        threat = self.threat.label if self.threat else "the threat that each model was trained for"
        if self.is_clean:
            return f"clean accuracy on {'a draw of' if self.details else 'all'} {images}"
        if self.kind == "standard":
            return f"the smoothed classifier's clean accuracy on {images}, where an abstention is an error"
        if self.kind == "certified":
            return (
                f"the fraction of {images} on which the classifier, smoothed with σ = {self.detail('sigma')}, is "
                f"proved right within {threat}, with {self.confidence} for each; not the result of an attack"
            )
        if self.kind == "corruptions":
            less = f" without {missing}, so not the benchmark's score" if (missing := self.detail("missing")) else ""
            return f"mean accuracy over the common corruptions{less}; no attack is made"
        if self.kind == "union":
            return f"the fraction of {images} that survive each of {self.detail('attacks')}"
        attack = f"the {lower_first(self.name)}" if self.suite.startswith(("fast", "grid")) else self.name
        return f"accuracy on {images} within {threat}, against {attack}"

    @property
    def confidence(self) -> str:
        confidence, alpha = self.detail("confidence"), self.detail("alpha")
        level = confidence if is_number(confidence) else 1 - alpha if is_number(alpha) else None
        return "an unrecorded confidence" if level is None else f"{100 * level:g}% confidence"


def threat_of(run: RunRecord) -> ThreatLabel:
    """The run's threat. It is read from the settings, which both commands spell alike even for a user's own."""
    stated = {key: value for key, value in run.report.settings.items() if key.startswith("threat.")}
    stated = stated or flatten({"threat": run.report.threat})
    text, sizes = threat_text(stated), (stated.get(f"threat.{key}") for key in ("epsilon", "max_angle", "max_shift"))
    return ThreatLabel(text.kind, tuple(float(size) for size in sizes if size is not None), text.label, text.axis)


def standard_measure(run: RunRecord) -> Measure:
    report = run.report
    is_whole = report.standard_accuracy_all is not None or report.examples == report.examples_all
    images = _images(run, (report.examples_all or report.examples) if is_whole else report.examples)
    if report.measure == "certified":
        # An abstention counts as an error, so the accuracy depends on the noise, the draws and the confidence.
        return Measure("standard", images, "Smoothed standard", "smoothed", details=robust_measure(run).details)
    return Measure("standard", images, "Standard", details=() if is_whole else (("seed", shown(_seed(run))),))


def robust_measure(run: RunRecord) -> Measure:
    """How the report's `robust_accuracy` was measured."""
    report = run.report
    # A setting that the suite's own description leaves out must still keep two evaluations apart.
    details = {
        key.removeprefix("evaluation."): value
        for key, value in run.settings.items()
        if key.startswith("evaluation.") and key not in report.automatic and value != WHEN_ABSENT.get(key)
    }
    details |= {f"code.{key}": digest for key, digest in report.code.items() if affects(key) == "evaluation"}
    details |= flatten(report.attack) | {"seed": _seed(run)}
    suite = str(report.attack.get("suite", ""))
    name = capitalised(str(report.attack.get("name") or suite or "robust"))
    threat: ThreatLabel | None = threat_of(run)
    if report.measure == "certified":
        name = "Certified"
    elif report.measure == "corruptions":
        missing = report.corruptions.missing if report.corruptions else []
        name, threat = "Some corruptions" if missing else "Corruptions", None
        details |= {"missing": ", ".join(missing), "data": run.settings.get("data.digest")}
    stated = tuple((key, value if is_number(value) else shown(value)) for key, value in sorted(details.items()))
    return Measure(report.measure, _images(run, report.examples), name, suite, threat, stated).without(*_NO_DETAILS)


def pgd_measure(both: Measure) -> Measure:
    """How PGD's own count under the suite `fast_and_pgd` was measured, which is as under the suite `pgd`."""
    return replace(both.without("targets", "version"), suite="pgd", name=both.name.partition(" and ")[2] or "PGD")


def _images(run: RunRecord, scored: int) -> int:
    """The images that a model learnt from are not scored, but the test set stays the one that other models had."""
    return scored + (run.report.left_out or 0) if scored == run.report.examples_all else scored


def _seed(run: RunRecord) -> Any:
    of_command = 0 if run.is_training else run.report.settings.get("seed", 0)
    return run.report.attack.get("seed", run.settings.get("evaluation.seed", of_command))
