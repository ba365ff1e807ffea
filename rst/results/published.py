"""Matching runs with the results of Raghunathan et al. (2020), which published.yaml lists.

`published_for` demands the paper's very settings, so that the two accuracies should agree. `paper_row_for` asks only
that the run does the same thing, at any size.
"""

from collections.abc import Hashable
from pathlib import Path
from typing import NamedTuple

import yaml

from rst.config._identity import recorded
from rst.results.groups import Group
from rst.results.measures import Measure
from rst.results.settings import Settings, differing

PAPER_LABELS = 50_000
# The keys in which a run may differ from a row's. The numbers of images are checked in place of the digests.
_FREE = ("trainer.precision", "trainer.processes", "data.digest", "pool.digest", "version.", "threat.")
# What the paper had where rst works a value out, and which a user may also have typed.
_WORKED_OUT = {"attack.step_size": 0.007, "objective.lambda_natural": 0.9}
_PGD = {"steps": 40, "restarts": 5, "step_size": 0.01}


class PaperResult(NamedTuple):
    """One row of one of the paper's tables."""

    table: str
    name: str
    standard: str
    robust: str
    settings: Settings
    cited_from: str | None = None

    @property
    def citation(self) -> str:
        return f", cited from {self.cited_from}" if self.cited_from else ""


PAPER_TABLES = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_text(encoding="utf-8"))["tables"]
PUBLISHED = [
    PaperResult(name, method, standard, robust, table["settings"] | settings, *cited)
    for name, table in PAPER_TABLES.items()
    for method, standard, robust, settings, *cited in table["rows"]
]


def paper_table_for(group: Group) -> str | None:
    """The paper's table that has this group's data set and threat."""
    if group.settings.get("data.name") != "cifar10" or group.is_teacher or group.other_test_set:
        return None
    return next((name for name, table in PAPER_TABLES.items() if table["threat"] == group.values["threat"]), None)


def published_for(group: Group, measure: Measure) -> PaperResult | None:
    """The paper's result for this group under this measure, if it was trained and evaluated as the paper's was."""
    is_papers_pgd = measure.suite == "pgd" and all(measure.detail(key) in (None, value) for key, value in _PGD.items())
    sizes = (group.labelled, group.pool, measure.images) == (PAPER_LABELS, 500_000 * group.uses_pool, 10_000)
    if not (sizes and measure.threat == group.threat and (is_papers_pgd or measure.suite == "grid")):
        return None
    worked_out = group.automatic | {key for key, value in _WORKED_OUT.items() if group.settings.get(key) == value}
    for row in (row for row in PUBLISHED if row.table == paper_table_for(group)):
        keys = [key for key in differing(group.settings, row.settings) if not key.startswith(_FREE)]
        if all(key in worked_out and key not in row.settings for key in keys):
            return row
    return None


def paper_row_for(group: Group) -> PaperResult | None:
    """The paper's row that did what this group does, whatever its name, network, schedule and number of labels."""
    table, method = paper_table_for(group), _method(group.settings)
    return next((row for row in PUBLISHED if row.table == table and _method(row.settings) == method), None)


def _method(settings: Settings) -> Hashable:
    """What a run does: its loss, its use of the pool, and whether its attack searches or only draws."""
    loss = recorded(settings, "objective._target_") or recorded(settings, "objective.name")
    role = recorded(settings, "pool.role")
    if loss == "standard":
        return loss, role
    # One step stands for the paper's ten, but Gaussian noise or a user's attack makes another method.
    follows_gradient = recorded(settings, "attack.name") in ("pgd", "fgsm", "nfgsm")
    only_draws = recorded(settings, "threat.name") == "spatial" and recorded(settings, "attack.tries") == 1
    return "pgd_at" if loss == "madry" else loss, role, follows_gradient, only_draws


def published_difference(group: Group, baseline: Group, kind: str) -> float | None:
    """The paper's `standard` or `robust` accuracy for the group's row minus that for the baseline's, if it has both."""
    ours, theirs = (getattr(paper_row_for(each), kind, "") for each in (group, baseline))
    return round(float(ours) - float(theirs), 2) if ours[:1].isdigit() and theirs[:1].isdigit() else None
