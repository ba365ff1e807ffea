"""Fill docs/results.md with the tables and figures of the study that scripts/reproduce trains.

Given the study's folder of runs, it first copies each finished run's report into results/study.
"""

import re
import shutil
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path
from statistics import mean

from rst.results.charts.drawing import render
from rst.results.output import markup
from rst.results.study import PanelReport, Study, read_study
from rst.results.tables.table import ResultTable

ROOT = Path(__file__).parents[1]
REPORTS, PAGE = ROOT / "results/study", ROOT / "docs/results.md"
TABLES_AT = 1250
FIGURES = ("figure_1b", "figure_9a")


def collect(runs: Path) -> None:
    for file in runs.glob("*/report.json"):
        target = REPORTS / file.relative_to(runs)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, target)


@cache
def study() -> Study:
    return read_study(REPORTS, paper=True)


def rows_of(table: ResultTable) -> str:
    """The table without its title and caption, since the page has its own."""
    return markup.filled("tables.md", tables=[table]).split("\n\n")[1]


def with_fit(part: PanelReport) -> ResultTable:
    """The accuracies, and a column that shows whether each model has fitted its own labelled images."""
    fits = [mean(run.report.labelled_accuracy for run in group.runs) for group in part.panel.rows]
    return replace(part.tables[0], cells=part.tables[0].cells | {"On its labels": [f"{100 * fit:.1f}" for fit in fits]})


def filled(page: str) -> str:
    """The page, with each table put between its pair of comments: <!-- NAME --> and <!-- end -->."""
    parts = study().parts
    tables = {"accuracies": with_fit(parts[0]), "findings": parts[0].findings_table}
    tables |= {each.name: each.table for part in parts for each in part.paper_tables if each.labelled == TABLES_AT}
    return re.sub(
        r"<!-- (\w+) -->.*?<!-- end -->",
        lambda block: f"<!-- {block[1]} -->\n\n{rows_of(tables[block[1]])}\n\n<!-- end -->",
        page,
        flags=re.S,
    )


def draw_figures() -> None:
    for chart in study().charts:
        if chart.name in FIGURES:
            (ROOT / "docs/figures" / f"{chart.name}.png").write_bytes(render(chart)["png"])


def main() -> None:
    if sys.argv[1:]:
        collect(Path(sys.argv[1]))
    PAGE.write_text(filled(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
    draw_figures()
    print(f"Wrote {PAGE}")


if __name__ == "__main__":
    main()
