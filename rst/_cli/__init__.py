"""The Hydra plumbing that the four commands share."""

from rst._cli.commands import CONF_DIR
from rst._cli.help import describe_options
from rst._cli.main import compose, run

__all__ = ["CONF_DIR", "compose", "describe_options", "run"]
