"""Fill docs/results.md and results/README.md with the tables and figures of the study that scripts/reproduce trains.

Given the study's folder of runs, it first copies each finished run's report into results/study.
"""

import re
import shutil
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path
from statistics import mean

from rst.results.charts.differences import FIGURES
from rst.results.charts.drawing import render
from rst.results.output import markup
from rst.results.panels import Panel
from rst.results.study import read_study
from rst.results.tables.table import ResultTable

ROOT = Path(__file__).parents[1]
REPORTS = ROOT / "results/study"
PAGES = (ROOT / "docs/results.md", ROOT / "results/README.md")
TABLES_AT = 1250
# The pages say once that these methods are half clean, which the report would repeat in every row.
NAMES = (
    "standard: Standard; pgd_at: PGD-AT; rst_pgd_at: RST + PGD-AT; robust_consistency: Robust consistency;"
    "spatial_random: Random; rst_spatial_random: RST + random;"
    "spatial_worst_of_10: Worst-of-10; rst_spatial_worst_of_10: RST + worst-of-10"
)


def collect(runs: Path) -> None:
    for file in runs.glob("*/report.json"):
        target = REPORTS / file.relative_to(runs)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, target)


def without(table: ResultTable, *headings: str) -> ResultTable:
    return replace(table, cells={name: cells for name, cells in table.cells.items() if name not in headings})


def with_fit(table: ResultTable, panel: Panel) -> ResultTable:
    """The accuracies, and a column that shows whether each model has fitted its own labelled images."""
    fits = [f"{100 * mean(run.report.labelled_accuracy for run in group.runs):.1f}" for group in panel.rows]
    ours = {name: cells for name, cells in table.cells.items() if not name.startswith("Published")}
    return without(replace(table, cells=ours | {"Fit": fits} | table.cells), "Published as")


@cache
def tables() -> dict[str, ResultTable]:
    """By the names that the pages have for them."""
    found = {}
    for part in read_study(REPORTS, paper=True, names=NAMES).parts:
        threat = "spatial" if part.panel.threats[0].kind == "spatial" else "linf"
        found[f"accuracies_{threat}"] = with_fit(part.tables[0], part.panel)
        found[f"findings_{threat}"] = part.findings_table
        found |= {
            each.name: without(with_fit(each.table, each.panel), "Seeds")
            for each in part.paper_tables
            if each.labelled == TABLES_AT
        }
    [part] = read_study(REPORTS, where="threat.epsilon=2/255", paper=True, names=NAMES).parts
    return found | {"findings": without(part.findings_table, "Paired seeds", "PGD alone")}


def rows_of(table: ResultTable) -> str:
    """The table without its title and caption, since the page has its own."""
    return markup.filled("tables.md", tables=[table]).split("\n\n")[1]


def filled(page: str) -> str:
    """The page, with each table put between its pair of comments: <!-- NAME --> and <!-- end -->."""
    return re.sub(
        r"<!-- (\w+) -->.*?<!-- end -->",
        lambda block: f"<!-- {block[1]} -->\n\n{rows_of(tables()[block[1]])}\n\n<!-- end -->",
        page,
        flags=re.S,
    )


def draw_figures() -> None:
    for chart in read_study(REPORTS, where="sweep=figure_1a,figure_1b", paper=True).charts:
        if chart.name in FIGURES:
            (ROOT / "docs/figures" / f"{chart.name}.png").write_bytes(render(chart)["png"])


def main() -> None:
    if sys.argv[1:]:
        collect(Path(sys.argv[1]))
    for page in PAGES:
        page.write_text(filled(page.read_text(encoding="utf-8")), encoding="utf-8")
        print(f"Wrote {page}")
    draw_figures()


if __name__ == "__main__":
    main()
