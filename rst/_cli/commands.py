"""The commands: where their configs are, and which schema each follows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from hydra.core.config_store import ConfigStore

from rst.config import TrainConfig
from rst.config._cache import CacheConfig
from rst.config._evaluate import EvaluateConfig, evaluate_defaults
from rst.config._files import CONF_DIR
from rst.config._keys import declared_keys, defaults_of
from rst.config._linear import LinearConfig
from rst.config._predict import PredictConfig
from rst.config._report import ReportConfig
from rst.config._schema import Section
from rst.config._suggest import SuggestConfig


@dataclass(frozen=True)
class Command:
    name: str
    """Also that of its file in conf/."""
    schema: type[Section]
    defaults: dict[str, Any]
    experiments: str | None = None
    """The config group that `experiment=NAME` picks from."""

    @cached_property
    def text_keys(self) -> set[str]:
        """The keys whose value is a path or free text. A key that is also a group takes the name of a file."""
        return {key.name for key in declared_keys(self.schema) if key.is_text and not (CONF_DIR / key.name).is_dir()}


COMMANDS = {
    command.name: command
    for command in (
        Command("train", TrainConfig, defaults_of(TrainConfig), "experiment"),
        Command("evaluate", EvaluateConfig, evaluate_defaults()),
        Command("predict", PredictConfig, defaults_of(PredictConfig)),
        Command("suggest", SuggestConfig, defaults_of(SuggestConfig)),
        Command("report", ReportConfig, defaults_of(ReportConfig)),
        Command("cache", CacheConfig, defaults_of(CacheConfig)),
        Command("linear", LinearConfig, defaults_of(LinearConfig), "linear/experiment"),
    )
}
for _command in COMMANDS.values():
    ConfigStore.instance().store(f"{_command.name}_defaults", _command.defaults)
