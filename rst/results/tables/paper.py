"""Tables 1 to 3 of Raghunathan et al. (2020) from runs of any size, with the published results beside ours."""

from dataclasses import dataclass, replace

import pandas as pd

from rst.results.conditions import Conditions
from rst.results.groups import Group
from rst.results.names import ABSENT, attack_name, listed
from rst.results.pairs import with_standard_training, with_twins
from rst.results.panels import Panel
from rst.results.published import PAPER_TABLES, PUBLISHED, paper_row_for, paper_table_for, published_difference
from rst.results.settings import partition
from rst.results.tables.accuracies import PUBLISHED_CAPTION, accuracy_tables, published_cells
from rst.results.tables.comparisons import difference_table, mean_differences
from rst.results.tables.table import ResultTable, number

_SIZE = "They are for 50,000 labels, a pool of 500,000 Tiny Images and 200 epochs"


@dataclass(frozen=True)
class PaperTable:
    """One of the paper's tables at one number of labels."""

    name: str
    """Such as table_2, as the ready-made sweep is called."""
    labelled: int
    panel: Panel
    """Of this table's groups alone."""
    table: ResultTable


def paper_tables(panel: Panel) -> list[PaperTable]:
    """A table for each of the paper's threats and each number of labels at which some run used a pool."""
    blocks = partition(filter(paper_table_for, panel.groups), lambda group: group.block)
    tables = [_paper_table(panel, groups) for groups in blocks if any(group.uses_pool for group in groups)]
    return sorted(tables, key=lambda table: (table.name, table.labelled))


def _paper_table(whole: Panel, groups: list[Group]) -> PaperTable:
    name, labelled = str(paper_table_for(groups[0])), max(group.labelled or 0 for group in groups)
    papers = {row.name: row for row in PUBLISHED if row.table == name}
    # In the paper's order, with any further methods after its own.
    order = {row: at for at, row in enumerate(papers)}
    groups = sorted(groups, key=lambda group: order[row.name] if (row := paper_row_for(group)) else len(order))
    scores = whole.scores.drop(columns="column").drop_duplicates(["model", "is_last", "measure"])
    panel = Panel(groups, scores, whole.title, whole.key, whole.suffix)
    ours, published = accuracy_tables(panel)[0], list(map(paper_row_for, panel.rows))
    not_run = [row for row in papers.values() if row.name not in {each.name for each in published if each}]
    cells = {heading: [*column, *[ABSENT] * len(not_run)] for heading, column in ours.cells.items()}
    cells["Method"][len(groups) :] = [f"{row.name} (not run)" for row in not_run]
    title, how = PAPER_TABLES[name]["title"], PAPER_TABLES[name]["how"]
    attacks = listed(attack_name(group.settings) for group in groups if group.trains_robustly)
    caption = (
        f"{ours.caption} Our networks: {listed(group.network for group in groups)}."
        f"{f' Our training attacks: {attacks}.' if attacks else ''} {PUBLISHED_CAPTION} {_SIZE} of {how}. "
        "At any other size, compare the order of the rows and not their values."
    )
    rules = ours.rules | ({len(groups)} if not_run else set())
    cells |= published_cells([*published, *not_run])
    table = ResultTable(f"{title}, with {labelled:,} labels ({ours.title})", caption, cells, ours.bold, rules)
    return PaperTable(name, labelled, panel, table)


def published_kinds(means: pd.DataFrame) -> list[str]:
    """For each of the means, which published accuracy it compares with: `standard`, `robust` or none.

    The paper's robust accuracies are PGD's, so they stand beside PGD's own count wherever a group has one.
    """
    own = means.loc[[each.measure.threat == each.group.threat for each in means.itertuples()]]
    attacks = [each for each in own.itertuples() if each.measure.kind == "attacked"]
    with_pgd = {each.group for each in attacks if each.measure.suite == "pgd"}
    robust = {each.Index: "robust" for each in attacks if each.measure.suite == "pgd" or each.group not in with_pgd}
    return ["standard" if measure.is_clean else robust.get(at, "") for at, measure in means.measure.items()]


def findings(panel: Panel, baseline: Conditions | None) -> pd.DataFrame:
    """The `mean_differences` that the paper is about, each with the `published` one where there is one.

    These are of each method from standard training, and of each with a pool from its twin without.
    """
    means = mean_differences(panel, pd.concat([with_standard_training(panel, baseline), with_twins(panel)]))
    means = means.assign(kind=published_kinds(means))
    published = [published_difference(*each) for each in means[["group", "baseline", "kind"]].to_numpy()]
    return means.assign(published=pd.Series(published, means.index, float))


def findings_table(panel: Panel, means: pd.DataFrame) -> ResultTable:
    ours = difference_table(panel, "The paper's findings", means)
    pairs = list(dict.fromkeys(zip(means.group, means.baseline, strict=True)))
    cells = dict(ours.cells)
    for kind in ("standard", "robust"):
        published = {(each.group, each.baseline): each.published for each in means[means.kind == kind].itertuples()}
        is_pgd = kind == "robust" and panel.threats[0].kind != "spatial"
        cells[f"Published {'PGD' if is_pgd else kind}"] = [number(published.get(pair), "+") for pair in pairs]
    caption = f"{ours.caption} Published differences are from the tables of Raghunathan et al. (2020). {_SIZE}."
    return replace(ours, caption=caption, cells=cells)
