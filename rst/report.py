"""Turn a folder of runs into a paper's tables and figures, and one page that shows them all.

python -m rst.report runs=runs
python -m rst.report runs=runs x=schedule.learning_rate
python -m rst.report runs=runs baseline=trades
python -m rst.report runs=runs where=threat.epsilon=4/255 'names=pool=none: Baseline; pool=heldout: Ours'
python -m rst.report runs=runs/my_sweep out=paper/results paper=true
python -m rst.report runs=runs logger=wandb dashboard=true
"""

from itertools import accumulate
from typing import Any

from rst._cli import run
from rst.config._report import ReportConfig
from rst.config._schema import validate

# More than this would scroll out of a terminal; the page has everything.
_MAX_ROWS, _MAX_NOTES = 40, 20


def job(values: dict[str, Any]) -> str:
    # Imported here so that --help and a mistyped key answer without loading matplotlib.
    from rst.results import study
    from rst.results.output import dashboard, files, markup, tracking

    config = validate(ReportConfig, values)
    if config.dashboard:
        dashboard.check_dashboard_possible(config.logger.mode)
    choices = config.model_dump(include={"x", "where", "baseline", "paper", "names", "data_name"})
    results = study.read_study(config.runs, **choices)
    out = config.out or config.runs / "report"
    page = files.write_files(results, out)
    tables = results.main_tables
    fitting = sum(rows <= _MAX_ROWS for rows in accumulate(len(table.rows) for table in tables))
    for table in tables[:fitting]:
        print(markup.to_text(table))
    if tables[fitting:]:
        print(f"Tables that only the page has: {len(tables) - fitting}.")
    for note in [*results.best_settings, *results.notes[:_MAX_NOTES]]:
        print(note)
    if results.notes[_MAX_NOTES:]:
        print(f"The page has {len(results.notes) - _MAX_NOTES:,} more notes.")
    if results.warnings:
        print("Some runs gave warnings: read them on the page before you quote an accuracy.")
    print(f"{results.summary}\nOpen {page}")
    if config.logger.name == "wandb":
        logged = tracking.log_study(results, out, config.logger)
        print(f"W&B: {logged.url or 'not online, so nothing was uploaded'}")
        if config.dashboard:
            print(f"Dashboard: {dashboard.save_dashboard(results, logged)}")
    return str(page)


if __name__ == "__main__":
    run("report", job)
