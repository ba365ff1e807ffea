"""Robust accuracy that a reviewer would trust: attack suites, per-image outcomes, intervals and sanity checks."""

from rst.evaluation.result import Evaluation
from rst.evaluation.running import evaluate
from rst.evaluation.settings import suite_from_config, threat_from_config
from rst.evaluation.suite import Suite, check_suite

__all__ = ["Evaluation", "Suite", "check_suite", "evaluate", "suite_from_config", "threat_from_config"]
