"""The ways to say which is better: differences by seed or by image, and the best setting on validation images."""

from typing import Any

import pandas as pd

from rst._runtime.validation import BestSetting, best_settings
from rst.results.columns import explanations
from rst.results.groups import Group
from rst.results.names import ABSENT, counted, heading, listed, lower_first
from rst.results.pairs import differing_keys
from rst.results.panels import Panel
from rst.results.scores import CONFIDENCE, averaged
from rst.results.settings import partition
from rst.results.tables.table import ResultTable, describe_rows, leak_sentences, number, with_interval


def mean_differences(panel: Panel, pairs: pd.DataFrame) -> pd.DataFrame:
    """The `averaged` difference of each group from each of its baselines in each column, in the table's order."""
    means = averaged(pairs, ["group", "baseline", "column", "measure"], "difference")
    rows = {group: at for at, group in enumerate(panel.rows)}
    places = {
        "row": means.group.map(rows),
        "other": means.baseline.map(rows),
        "place": means.column.map(panel.columns.index),
    }
    return means.assign(**places).sort_values(list(places))


def difference_table(panel: Panel, title: str, means: pd.DataFrame) -> ResultTable:
    """A row for each group and baseline of the `mean_differences`, and a column for each measure."""
    lines = partition(means.itertuples(), lambda each: (each.group, each.baseline))
    pairs = [(line[0].group, line[0].baseline) for line in lines]
    cells = describe_rows(panel, [group for group, _ in pairs])
    baselines = [panel.names_in_block[theirs] for _, theirs in pairs]
    if len(set(baselines)) > 1:
        cells["Baseline"] = baselines
    cells["Paired seeds"] = [str(max(each.seeds for each in line)) for line in lines]
    columns = [column for column in panel.columns if column in set(means.column)]
    for column in columns:
        cells[column.heading] = [_cell(line, column) for line in lines]
    caption = [
        f"Accuracy minus that of {'the baseline' if 'Baseline' in cells else lower_first(baselines[0])}, in points: "
        f"the mean over runs of the same seed, and its {CONFIDENCE:.0%} t interval. An interval that includes 0 shows "
        "no difference, and one seed gives none.",
        explanations(columns),
    ]
    differences = {pair: listed(lower_first(heading(key)) for key in differing_keys(panel, *pair)) for pair in pairs}
    for same in partition(filter(differences.get, pairs), lambda pair: (pair[1].method, differences[pair])):
        names = listed((group.method for group, _ in same), separator="; ")
        caption.append(f"{names} against {lower_first(same[0][1].method)}: these differ in {differences[same[0]]}.")
    caption += leak_sentences([group for pair in pairs for group in pair])
    return ResultTable(f"{title} ({panel.title})", " ".join(caption), cells)


def _cell(line: list[Any], column: object) -> str:
    for mean in (each for each in line if each.column is column):
        is_short = mean.seeds < max(each.seeds for each in line)
        return with_interval(mean) + (f" ({counted(mean.seeds, 'seed')})" if is_short else "")
    return ABSENT


def image_table(baseline: str, tests: list[dict[str, Any]]) -> ResultTable:
    """The rows of `pairs.by_image`."""
    cells = {
        "Model": [test["model"] for test in tests],
        "Measure": [test["measure"] for test in tests],
        "Images": [f"{test['images']:,}" for test in tests],
        "Only it": [f"{test['only_model']:,}" for test in tests],
        "Only the baseline": [f"{test['only_baseline']:,}" for test in tests],
        "Difference": [number(test["difference"], "+") for test in tests],
        "p": [f"{test['p']:.3f}" if test["p"] >= 0.001 else "< 0.001" for test in tests],
    }
    caption = (
        f"Each model against {baseline}, on the test images that both were attacked on: how many only one of the two "
        "gets right, the difference in points, and the two-sided p-value of McNemar's exact test. That compares these "
        "two sets of weights, and does not say how another seed would do."
    )
    return ResultTable(f"Image by image against {baseline}", caption, cells)


def best_by_validation(panel: Panel) -> tuple[set[Group], list[str]]:
    """Each method's best settings, and a sentence on each and on the best of all. Test accuracy plays no part."""

    def best_of(groups: list[Group]) -> list[BestSetting[Group]]:
        return best_settings((group, score) for group in groups for score in group.validation if panel.is_of_trainings)

    within = [best for groups in panel.methods.values() for best in best_of(groups)]
    overall = [best for best in best_of(panel.groups) if len({group.method for group in best.compared}) > 1]
    winners = {group for best in within for group in best.winners}
    return winners, [best.describe(panel.full_names) for best in (*within, *overall)]
