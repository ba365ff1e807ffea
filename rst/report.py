"""python -m rst.report runs=DIR: tables, figures and a page from a folder of runs."""

from typing import Any

from rst._cli import run
from rst.config._report import ReportConfig
from rst.config._schema import validate


def job(values: dict[str, Any]) -> str:
    # Imported here so that --help and a mistyped key answer without loading matplotlib.
    from rst.results import dashboard, files, study, wandb_log

    config = validate(ReportConfig, values)
    if config.dashboard:
        dashboard.check_possible(config.logger.mode)
    results = study.read_study(config.runs)
    out = config.out or config.runs / "report"
    page = files.write_files(results, out)
    for note in results.notes:
        print(note)
    if results.warnings:
        print("Some runs gave warnings: read them on the page before you quote an accuracy.")
    print(f"{results.summary}\nOpen {page}")
    if config.logger.name == "wandb":
        logged = wandb_log.log_study(results, out, config.logger)
        print(f"W&B: {logged.url or 'not online, so nothing was uploaded'}")
        if config.dashboard:
            print(f"Dashboard: {dashboard.save(results, logged)}")
    return str(page)


if __name__ == "__main__":
    run("report", job)
