"""Threats and suites from their sections of a config, and back to plain values."""

from dataclasses import asdict
from typing import Any

from rst import config
from rst.attacks import L2, Linf, Spatial, Threat
from rst.evaluation.suite import Suite


def threat_from_config(threat: config.Threat) -> Threat:
    kind = {"linf": Linf, "l2": L2, "spatial": Spatial}[threat.name]
    return kind(**threat.model_dump(exclude={"name"}, exclude_none=True))


def suite_from_config(evaluation: config.Evaluation, threat: config.Threat) -> Suite:
    return Suite(evaluation.suite_for(threat), **evaluation.model_dump(exclude={"suite"}))


def suite_options(evaluation: config.Evaluation, threat: config.Threat) -> tuple[str, ...]:
    """Those of the `evaluation.*` keys marked IF_TAKEN that the chosen suite takes."""
    return ("steps", "step_size", "restarts") if evaluation.suite_for(threat) == "pgd" else ()


def describe_threat(threat: Threat) -> dict[str, Any]:
    return {"name": type(threat).__name__.lower(), **{key: float(size) for key, size in asdict(threat).items()}}
