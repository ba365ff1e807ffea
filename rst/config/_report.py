"""The schema of `rst.report`."""

from pydantic import model_validator

from rst.config._keys import key
from rst.config._platform import Logger
from rst.config._schema import Section, UserPath


class ReportConfig(Section):
    runs: UserPath = key(..., "the folder of runs, searched at any depth")
    out: UserPath | None = key(None, "where the report goes; by default RUNS/report")
    x: str | None = key(None, "the key to draw accuracy against; by default the one number that varies")
    logger: Logger = key(Logger(name="csv"), "W&B")
    dashboard: bool = key(False, "with logger=wandb: also save a W&B dashboard")

    @model_validator(mode="after")
    def _check_dashboard(self) -> "ReportConfig":
        if self.dashboard and self.logger.name != "wandb":
            raise ValueError("dashboard=true saves a view in W&B: add logger=wandb")
        return self
