"""The schema of `rst.report`."""

from pydantic import model_validator

from rst.config._keys import key
from rst.config._platform import Logger
from rst.config._schema import Section, Text, UserPath


class ReportConfig(Section):
    """The keys of `python -m rst.report`."""

    runs: UserPath = key(..., "the folder of runs, searched at any depth")
    out: UserPath | None = key(None, "where the report goes; by default RUNS/report")
    x: str | None = key(None, "the key to draw accuracy against; by default the one number that varies")
    where: Text | None = key(None, "take only the runs with these settings, such as pool=none,seed=0,1")
    baseline: Text | None = key(None, "compare with an experiment, with settings such as pool=none, or with a path")
    names: Text | None = key(None, "your names for methods, such as 'pool=none: Baseline; rst_trades: Ours'")
    data_name: Text | None = key(None, "your name for the data; by default that of its folder")
    paper: bool = key(False, "also write the paper's tables, and number its figures, with its published results")
    logger: Logger = key(Logger(name="csv"), "W&B")
    dashboard: bool = key(False, "with logger=wandb: also save a W&B dashboard")

    @model_validator(mode="after")
    def _check_dashboard(self) -> "ReportConfig":
        if self.dashboard and self.logger.name != "wandb":
            raise ValueError("dashboard=true saves a view in W&B: add logger=wandb")
        return self
