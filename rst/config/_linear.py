"""The keys that all experiments of `rst.linear` share. Each adds its own, in rst/linear/_config.py."""

from typing import Literal

from rst.config._keys import key
from rst.config._platform import Logger
from rst.config._schema import Section, Seed, UserPath


class LinearConfig(Section):
    name: str | None = key(None, "set by the experiment")
    solver: Literal["closed_form", "cvxpy"] = key("closed_form", "closed_form or cvxpy")
    seed: Seed = key(0, "for the experiments that draw samples")
    run_dir: UserPath | None = key(None, "by default runs/linear/NAME-…, which differs for different settings")
    logger: Logger = key(Logger(name="csv"), "W&B")
