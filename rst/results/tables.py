"""The tables, as plain text cells that `markup` then escapes."""

from dataclasses import dataclass, field
from typing import NamedTuple

from rst.results import varying
from rst.results.charts import Chart, Comparison
from rst.results.columns import Column, explanations
from rst.results.estimates import LEVEL, Estimate, clear_winner
from rst.results.groups import Group
from rst.results.measures import robust_measure
from rst.results.names import heading, lower_first
from rst.results.panels import Panel, block_of
from rst.results.published import Published, published_for
from rst.results.runs import Record, standard_of
from rst.results.settings import counted, in_order, listed, partition

_SPREAD = "mean ± sample standard deviation over seeds."
_MAX_COLUMNS = 8  # of figures; more go into a further table


@dataclass(frozen=True)
class Table:
    title: str
    caption: str
    header: list[str]
    rows: list[list[str]]
    text_columns: frozenset[int] = frozenset({0})  # the others hold numbers
    bold: set[tuple[int, int]] = field(default_factory=set)  # (row, column)
    rules: set[int] = field(default_factory=set)  # the rows that start a new block


class _Figures(NamedTuple):
    heading: str
    column: Column
    estimates: dict[Group, Estimate]


def accuracy_tables(comparison: Comparison) -> list[Table]:
    """A row for each group: its method, the settings that vary, and each figure that was measured of it."""
    panel, columns = comparison.panel, comparison.columns
    starts = range(0, len(columns), _MAX_COLUMNS)
    return [_accuracy_table(panel, columns[start : start + _MAX_COLUMNS], continued=start > 0) for start in starts]


def _accuracy_table(panel: Panel, columns: list[Column], *, continued: bool) -> Table:
    figures = [each for column in columns for each in _best_and_last(column)]
    measured = {group for each in figures for group in each.estimates}
    groups = sorted(measured, key=panel.position.__getitem__)
    text = {"Method" if groups[0].origin else "Model": [panel.row_name(group) for group in groups]}
    numeric = set()
    for key in panel.columns:
        text[varying.column_heading(groups, key)] = varying.column_cells(groups, key)
        numeric |= {len(text) - 1} if varying.is_numeric(groups, key) else set()
    cells = dict(text)
    if any(group.origin for group in groups):
        cells["Seeds"] = [str(len(group.students)) for group in groups]
    header = [*cells, *(each.heading for each in figures)]
    rows = [
        [*start, *(_cell(each.estimates.get(group), group) for each in figures)]
        for group, *start in zip(groups, *cells.values(), strict=True)
    ]
    blocks = partition(range(len(groups)), lambda row: block_of(groups[row]))
    bold = {
        (row, len(cells) + at)
        for at, each in enumerate(figures)
        for block in blocks
        if (row := _winner(each, {row: groups[row] for row in block})) is not None
    }
    text_columns = set(range(len(text))) - numeric
    caption = _caption(panel, groups, figures, has_bold=bool(bold), has_blocks=len(blocks) > 1)
    if not continued and any(published := [_published(group) for group in groups]):
        header += ["Published standard", "Published robust", "Source"]
        text_columns.add(len(header) - 1)
        caption += (
            " Published figures are those of Raghunathan et al. (2020), not measured here;"
            " a cited one is another paper's run."
        )
        for cells_of_row, entry in zip(rows, published, strict=True):
            cells_of_row += [entry.standard, entry.robust, entry.source] if entry else ["", "", ""]
    rules = {block[0] for block in blocks[1:]} if len(blocks) < len(groups) else set()
    title = panel.title + (" (further figures)" if continued else "")
    return Table(title, caption, header, rows, frozenset(text_columns), bold, rules)


def _best_and_last(column: Column) -> list[_Figures]:
    """Two columns where some runs kept their best epoch and their last was measured too. The others kept their last."""
    kept, last = column.kept, column.last
    if not last:
        return [_Figures(column.heading, column, kept)]
    best = {group: figure for group, figure in kept.items() if group.selects or not group.training}
    last |= {group: figure for group, figure in kept.items() if group not in best}
    both = [_Figures(f"{column.heading}, best", column, best), _Figures(f"{column.heading}, last", column, last)]
    return [each for each in both if each.estimates]


def _cell(estimate: Estimate | None, group: Group) -> str:
    if estimate is None:
        return varying.ABSENT
    return str(estimate) + (f" ({counted(estimate.seeds, 'seed')})" if estimate.seeds < len(group.students) else "")


def _winner(figures: _Figures, block: dict[int, Group]) -> int | None:
    rows = [row for row, group in block.items() if group in figures.estimates]
    at = clear_winner([figures.estimates[block[row]] for row in rows], 100 / figures.column.measure.images)
    return None if at is None else rows[at]


def _published(group: Group) -> Published | None:
    entries = (published_for(record) for student in group.students for record in student.records)
    return next(filter(None, entries), None)


def _caption(panel: Panel, groups: list[Group], figures: list[_Figures], *, has_bold: bool, has_blocks: bool) -> str:
    several_seeds = any(len(group.students) > 1 for group in groups)
    sentences = [f"Accuracy in %: {_SPREAD}" if several_seeds else "Accuracy in %."]
    shared = [
        f"{values.pop():,} {noun}"
        for noun, key in (("labels", "labels"), ("images in the pool", "pool"))
        if len(values := {varying.raw(group, key) for group in groups} - {None}) == 1
    ]
    shared += [f"for {panel.threats[0].label}"] if len(panel.threats) == 1 else []
    if shared and groups[0].training:
        sentences.append(f"Trained with {', '.join(shared)}.")
    sentences.append(explanations(list(dict.fromkeys(each.column for each in figures))))
    if any(group.selects for group in groups):
        sentences.append(
            "Best is the epoch that a validation set chose. A column that says neither best nor last has the best "
            "epoch of the runs that chose one."
            if any(each.heading == each.column.heading for each in figures)
            else "Best is the epoch that a validation set chose."
        )
    if has_bold:
        among = "of its block" if has_blocks else "of its column"
        sentences.append(f"Bold: above every other figure {among} by Welch's t-test at the {LEVEL:.0%} level.")
    if hidden := [lower_first(heading(key)) for key in panel.between_methods if key not in panel.columns]:
        sentences.append(f"The methods also differ in {listed(hidden)}.")
    if rescued := [panel.full_name(group) for group in groups if _collapsed(group)]:
        sentences.append(
            f"The guard against catastrophic overfitting stepped in for {listed(rescued, separator='; ')}, "
            "so their training was not as the settings say throughout."
        )
    records = ((panel.method_of[group], each.first) for group in groups for each in group.students)
    outside = sorted({(name, text) for name, record in records if (text := record.report.outside_data)})
    for part in partition(outside, lambda pair: pair[1]):
        sentences.append(f"Outside data in {listed(name for name, _ in part)}: {part[0][1].rstrip('.')}.")
    return " ".join(sentences)


def _collapsed(group: Group) -> bool:
    return any((student.first.report.guard or {}).get("collapses") for student in group.students)


def difference_table(chart: Chart) -> Table:
    [plot] = chart.plots
    rows = [
        [series.label, f"{point.x:,}", str(point.y.seeds), str(point.y)]
        for series in plot.series
        for point in series.points
    ]
    title = f"{chart.title} ({chart.comparison.panel.title})"
    return Table(title, f"{plot.y_label}: {_SPREAD}", ["Method", "Labels", "Seeds", "Difference"], rows)


def run_table(records: list[Record]) -> Table:
    """Each folder's own figures."""
    rows = []
    for record in sorted(records, key=lambda record: in_order(record.place)):
        measure, standard = robust_measure(record), standard_of(record.report)
        rows.append(
            [
                record.place,
                str(record.origin.seed) if record.origin else varying.ABSENT,
                varying.ABSENT if standard is None else f"{100 * standard:.2f}",
                f"{measure.name}, {measure.threat.label}" if measure.threat else measure.name,
                f"{measure.images:,}",
                f"{100 * record.report.robust_accuracy:.2f}",
            ]
        )
    header = ["Run", "Seed", "Standard", "Evaluation", "Images", "Accuracy"]
    hardware = listed(sorted({record.report.hardware for record in records} - {""}), separator="; ")
    return Table("Runs", f"Accuracy in %. Hardware: {hardware or 'not recorded'}.", header, rows, frozenset({0, 3}))
