"""The tables of accuracies: of each group, and of each run."""

from collections import Counter
from dataclasses import replace
from typing import Any

import pandas as pd
from scipy.stats import ttest_ind_from_stats

from rst.results.columns import explanations
from rst.results.groups import Group
from rst.results.measures import robust_measure
from rst.results.names import ABSENT, counted, heading, listed, lower_first
from rst.results.panels import Panel
from rst.results.published import PaperResult, published_for
from rst.results.runs import RunRecord
from rst.results.scores import CONFIDENCE, averaged
from rst.results.settings import in_order, partition
from rst.results.tables.table import ResultTable, describe_rows, leak_sentences, number, setting_keys, with_spread

_MAX_COLUMNS = 6  # of accuracies; more go into a further table
PUBLISHED_CAPTION = (
    "Published results are those of Raghunathan et al. (2020), not measured here; a cited one is another paper's run."
)


def accuracy_tables(panel: Panel) -> list[ResultTable]:
    """A row for each group: its method, the settings that tell it apart, and each accuracy that was measured of it."""
    means = _with_headings(panel)
    table_of = means.heading.factorize()[0] // _MAX_COLUMNS
    return [_table(panel, shown, is_first=not at) for at, shown in means.groupby(table_of)]


def _with_headings(panel: Panel) -> pd.DataFrame:
    """The panel's means in the order of their columns, of which those with a best and a last epoch become two."""
    means = panel.by_column(panel.means)
    both = set(means.column[means.is_last])
    # A training that chose no epoch kept its last.
    is_last = means.is_last | means.group.map(lambda group: bool(group.training) and not group.selects)
    means["heading"] = [
        f"{column.heading}, {'last' if last else 'best'}" if column in both else column.heading
        for column, last in zip(means.column, is_last, strict=True)
    ]
    return means.assign(place=means.column.map(panel.columns.index), at_end=is_last).sort_values(["place", "at_end"])


def _table(panel: Panel, means: pd.DataFrame, *, is_first: bool) -> ResultTable:
    """The first table has every row of the panel. A further one has only those with a result in its columns."""
    measured = set(means.group)
    groups = [group for group in panel.rows if is_first or group in measured]
    cells = describe_rows(panel, groups)
    if any(group.origin for group in groups):
        cells["Seeds"] = [str(len(group.models)) for group in groups]
    for kind in ("standard", "robust") if is_first else ():
        if validation := validation_means(groups, kind):
            cells[f"Validation {kind}"] = [with_spread(validation[g]) if g in validation else ABSENT for g in groups]
    bold, row_of = set(), {group: at for at, group in enumerate(groups)}
    for name, column in means.groupby("heading", sort=False):
        texts = {each.group: _cell(each) for each in column.itertuples()}
        cells[name] = [texts.get(group, ABSENT) for group in groups]
        blocks = partition(column.itertuples(), lambda each: each.group.block)
        bold |= {(row_of[winner], name) for block in blocks if (winner := _winner(block))}
    starts = [row_of[block[0]] for block in partition(groups, lambda group: group.block)]
    caption = " ".join(_caption(panel, groups, means))
    if bold:
        among = "block" if starts[1:] else "column"
        caption += f" Bold: above every other result of its {among} by Welch's t-test at the 5% level."
    title = panel.title + ("" if is_first else " (further results)")
    return ResultTable(title, caption, cells, bold, set(starts[1:]) if len(starts) < len(groups) else set())


def validation_means(groups: list[Group], kind: str) -> dict[Group, Any]:
    """The `averaged` accuracy on validation images of each group that has one. `kind` is standard or robust."""
    scores = [(group, getattr(score, kind)) for group in groups for score in group.validation]
    known = [{"group": group, "accuracy": 100 * accuracy} for group, accuracy in scores if accuracy is not None]
    return {each.group: each for each in averaged(pd.DataFrame(known), ["group"]).itertuples()} if known else {}


def _cell(mean: Any) -> str:
    """The accuracy, and in brackets where it has fewer seeds than its row or fewer images than its column."""
    fewer = [counted(mean.seeds, "seed")] if mean.seeds < len(mean.group.models) else []
    fewer += [counted(mean.measure.images, "image")] if mean.measure.images < mean.column.measure.images else []
    return with_spread(mean) + (f" ({', '.join(fewer)})" if fewer else "")


def _winner(means: list[Any]) -> Group | None:
    """The group with the highest mean, if Welch's test tells it from each of the others."""
    means = sorted((each for each in means if not each.group.is_teacher), key=lambda each: -each.mean)
    # Where settings are being tuned, marking the best on the test set would invite choosing by it.
    is_tuning = max(Counter(each.group.method for each in means if each.group.validation).values(), default=0) > 1
    if len(means) < 2 or is_tuning or means[0].group.leaks or any(each.seeds < 2 for each in means):
        return None
    # On a small test set two seeds often get the same count by chance, which does not mean that seeds never differ.
    # So no spread is taken to be below that of rounding to whole images.
    best, *others = ((each.mean, max(each.spread, 100 / each.measure.images / 12**0.5), each.seeds) for each in means)
    tests = (ttest_ind_from_stats(*best, *other, equal_var=False) for other in others)
    return means[0].group if all(test.pvalue < 1 - CONFIDENCE for test in tests) else None


def _caption(panel: Panel, groups: list[Group], means: pd.DataFrame) -> list[str]:
    spread = ", as the mean ± standard deviation over seeds" if means.seeds.max() > 1 else ""
    sentences = [f"Accuracy in %{spread}.", explanations(list(means.column.unique()))]
    labels, pools = ({getattr(group, key) for group in groups} - {None, 0} for key in ("labelled", "pool"))
    if len(labels) == 1:
        sentences.append(f"Each model was trained with {counted(min(labels), 'label')}.")
    if pools:
        sentences.append(f"A pool has {' to '.join(f'{size:,}' for size in sorted({min(pools), max(pools)}))} images.")
    if any(group.selects for group in groups):
        sentences.append("Best is the epoch that a validation set chose, and it counts where a column says neither.")
    if any(group.validation for group in groups):
        sentences.append(
            "Validation: accuracy at that epoch on held-out labelled images. Choose settings by it, and not by the "
            "columns after it, which are on the test set."
        )
    shown = setting_keys(panel)
    # A network's name stands for its keys.
    hidden = [key for key in (*panel.all_varied, *panel.between_methods) if key not in shown]
    hidden = [key for key in hidden if not key.startswith(("threat.", *(f"{each}." for each in shown)))]
    if hidden:
        sentences.append(f"The rows also differ in: {listed(lower_first(heading(key)) for key in hidden)}.")
    runs = [(group, run.report) for group in groups if not group.is_teacher for run in group.runs]
    if rescued := [panel.full_names[group] for group, report in runs if (report.guard or {}).get("collapses")]:
        sentences.append(
            f"The check for catastrophic overfitting stepped in for {listed(rescued, separator='; ')}, "
            "so their training was not as the settings say throughout."
        )
    if unscored := max(report.left_out or 0 for _, report in runs):
        sentences.append(f"Up to {counted(unscored, 'test image')} that a model had learnt from went unscored.")
    for part in partition((each for each in runs if each[1].outside_data), lambda each: each[1].outside_data):
        sentences.append(f"Outside data in {listed(group.method for group, _ in part)}: {part[0][1].outside_data}")
    return [f"{sentence.rstrip('.')}." for sentence in sentences] + leak_sentences(groups)


def published_cells(rows: list[PaperResult | None]) -> dict[str, list[str]]:
    """The columns with the paper's results."""
    is_pgd = any(row and row.table != "table_1_spatial" for row in rows)
    return {
        "Published standard": [row.standard if row else ABSENT for row in rows],
        "Published PGD" if is_pgd else "Published robust": [row.robust if row else ABSENT for row in rows],
        "Published as": [row.name + row.citation if row else ABSENT for row in rows],
    }


def main_tables(panel: Panel) -> list[ResultTable]:
    """The tables of accuracies, with the paper's results beside the groups that ran with its very settings."""
    first, *further = accuracy_tables(panel)
    published = {
        each.group: row for each in panel.kept.itertuples() if (row := published_for(each.group, each.measure))
    }
    if published:
        cells = first.cells | published_cells(list(map(published.get, panel.rows)))
        first = replace(first, caption=f"{first.caption} {PUBLISHED_CAPTION}", cells=cells)
    return [first, *further]


def run_table(runs: list[RunRecord]) -> ResultTable:
    """Each folder's own results."""
    runs = sorted(runs, key=lambda run: in_order(run.place))
    measures = list(map(robust_measure, runs))
    cells = {
        "Run": [run.place + (" (leak)" if run.report.leaks else "") for run in runs],
        "Seed": [str(run.origin.seed) if run.origin else ABSENT for run in runs],
        "Standard": [number(run.report.standard and 100 * run.report.standard) for run in runs],
        "Evaluation": [f"{each.name}, {each.threat.label}" if each.threat else each.name for each in measures],
        "Images": [f"{run.report.examples:,}" for run in runs],
        "Accuracy": [number(100 * run.report.robust_accuracy) for run in runs],
    }
    hardware = listed(sorted({run.report.hardware for run in runs} - {""}), separator="; ")
    return ResultTable("Runs", f"Accuracy in %. Hardware: {hardware or 'not recorded'}.", cells)
