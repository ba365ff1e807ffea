"""A table of plain text cells, which `output` escapes for each format, and what its kinds share."""

import math
import re
from dataclasses import dataclass, field
from typing import Any

from rst.results.groups import Group
from rst.results.names import ABSENT, heading
from rst.results.panels import Panel
from rst.results.settings import partition
from rst.results.variation import BLOCK

_NUMBER = re.compile(rf"[-+<]? ?\d[^a-z]*(\(.*\))?|about 0|{ABSENT}|")
_MAX_SETTINGS = 2  # columns; any more are described in one


@dataclass(frozen=True)
class ResultTable:
    title: str
    caption: str
    cells: dict[str, list[str]]
    """Each column's, by its heading."""
    bold: set[tuple[int, str]] = field(default_factory=set)
    """As (row, heading)."""
    rules: set[int] = field(default_factory=set)
    """The rows that start a new block, and get a line above them."""

    @property
    def rows(self) -> list[dict[str, str]]:
        return [dict(zip(self.cells, row, strict=True)) for row in zip(*self.cells.values(), strict=True)]

    @property
    def width(self) -> int:
        """In letters."""
        return sum(max(map(len, [name, *cells])) + 2 for name, cells in self.cells.items())

    def alignments(self, text: str, numbers: str) -> list[str]:
        """One of the two for each column, by what it holds."""
        _, *others = self.cells.values()
        return [text, *(numbers if all(map(_NUMBER.fullmatch, cells)) else text for cells in others)]


def setting_keys(panel: Panel) -> list[str]:
    """The settings that the panel's tables show, which with its method's name tell each row from every other."""
    has_radii = len({each.kind for each in panel.threats}) == 1 and all(len(each.size) == 1 for each in panel.threats)
    keys = ["threat.epsilon" if has_radii else "threat"] if panel.threats[1:] else []
    keys += [key for key in ("data.subsample", "model", "budget") if panel.varies(key)]
    # The size of a pool of held-out images follows from the number of labels.
    blocks = partition(panel.groups, lambda group: group.block)
    keys += ["pool"] if any(len({group.pool for group in block if group.pool}) > 1 for block in blocks) else []
    return list(dict.fromkeys(keys + panel.told_by))


def describe_rows(panel: Panel, groups: list[Group]) -> dict[str, list[str]]:
    """The first columns of a table with a row for each group: its method, and its settings."""
    cells = {"Method" if groups[0].origin else "Model": [group.name + group.mark for group in groups]}
    is_crowded = len(panel.told_by) > _MAX_SETTINGS
    for key in (key for key in setting_keys(panel) if not (is_crowded and key in panel.told_by)):
        cells["Training ε" if key == "threat.epsilon" else heading(key)] = [group.cell(key) for group in groups]
    if is_crowded:
        variants = panel.variants(*BLOCK)
        cells["Settings"] = [variants[group] or ABSENT for group in groups]
    return cells


def number(value: float | None, sign: str = "") -> str:
    # Adding zero turns -0.00 into 0.00.
    return ABSENT if value is None or math.isnan(value) else f"{round(value, 2) + 0.0:{sign}.2f}"


def with_spread(mean: Any) -> str:
    """A row of `averaged`, with its standard deviation."""
    return number(mean.mean) + (f" ± {mean.spread:.2f}" if mean.seeds > 1 else "")


def with_interval(mean: Any) -> str:
    """A row of `averaged`, as a difference with its interval."""
    return number(mean.mean, "+") + (f" [{number(mean.low, '+')}, {number(mean.high, '+')}]" if mean.seeds > 1 else "")


def leak_sentences(groups: list[Group]) -> list[str]:
    """For a caption: what the mark on some of these groups means."""
    leaks = dict.fromkeys(leak for group in groups for leak in group.leaks)
    return ["Rows marked (leak) may be too high:", *list(leaks)[:3]] if leaks else []
