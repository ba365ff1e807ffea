"""Fill docs/results.md with the tables and figures of the study that scripts/reproduce trains.

Given the study's folder of runs, it first copies each finished run's report into results/study.
"""

import re
import shutil
import sys
from functools import cache
from pathlib import Path

import pandas as pd

from rst.results.charts.drawing import render
from rst.results.conditions import Conditions
from rst.results.output import markup
from rst.results.pairs import with_standard_training
from rst.results.scores import averaged
from rst.results.study import Study, read_study
from rst.results.tables.table import ResultTable, with_interval

ROOT = Path(__file__).parents[1]
REPORTS, PAGE = ROOT / "results/study", ROOT / "docs/results.md"
TABLES_AT = 5000


def collect(runs: Path) -> None:
    for file in runs.glob("*/*/report.json"):
        target = REPORTS / file.relative_to(runs)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, target)


@cache
def study(name: str) -> Study:
    return read_study(REPORTS / name, baseline="pool=none", paper=True)


def rows_of(table: ResultTable) -> str:
    """The table without its title and caption, since the page has its own."""
    return markup.filled("tables.md", tables=[table]).split("\n\n")[1]


def costs_of_robustness() -> ResultTable:
    """How much standard accuracy adversarial training loses, and how that loss changes with labels and radius."""
    linf = study("linf")
    pairs = with_standard_training(linf.parts[0].panel, Conditions("baseline", "objective=standard", linf.runs))
    costs = {
        (each.group.labelled, each.group.threat.radius, each.seed): -each.difference
        for each in pairs.itertuples()
        if each.measure.is_clean and each.group.settings["objective.name"] == "madry" and not each.group.uses_pool
    }
    cost = pd.Series(costs).sort_index()
    settings = ((500, "2/255"), (1250, "2/255"), (5000, "2/255"), (5000, "1/255"), (5000, "8/255"))
    lines = {f"{labels:,} labels, ε = {radius}": cost[labels, radius] for labels, radius in settings}
    lines["how much more at ε = 8/255 than at 1/255"] = cost[5000, "8/255"] - cost[5000, "1/255"]
    lines["how much more with 500 labels than with 5,000"] = cost[500, "2/255"] - cost[5000, "2/255"]
    means = averaged(pd.concat(lines, names=["line", "seed"]).reset_index(name="cost"), ["line"], "cost")
    cells = {
        "Cost of adversarial training": list(means.line),
        "Paired seeds": list(map(str, means.seeds)),
        "Standard": list(map(with_interval, means.itertuples())),
    }
    return ResultTable("", "", cells)


def filled(page: str) -> str:
    """The page, with each table put between its pair of comments: <!-- NAME --> and <!-- end -->."""
    tables = {"costs": costs_of_robustness()}
    for name in ("linf", "spatial"):
        tables |= {each.name: each.table for each in study(name).parts[0].paper_tables if each.labelled == TABLES_AT}
    for name in ("linf", "longer", "spatial"):
        tables |= {f"gains_{name}": part.baseline_table for part in study(name).parts if part.baseline_table}
    return re.sub(
        r"<!-- (\w+) -->.*?<!-- end -->",
        lambda block: f"<!-- {block[1]} -->\n\n{rows_of(tables[block[1]])}\n\n<!-- end -->",
        page,
        flags=re.S,
    )


def draw_figures() -> None:
    """Only ε = 2/255 has several numbers of labels, and the other radii would crowd the figures."""
    for chart in read_study(REPORTS / "linf", where="threat.epsilon=2/255", baseline="pool=none", paper=True).charts:
        if chart.name in ("figure_1a", "figure_1b"):
            (ROOT / "docs/figures" / f"{chart.name}.png").write_bytes(render(chart)["png"])


def main() -> None:
    if sys.argv[1:]:
        collect(Path(sys.argv[1]))
    PAGE.write_text(filled(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
    draw_figures()
    print(f"Wrote {PAGE}")


if __name__ == "__main__":
    main()
