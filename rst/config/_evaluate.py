"""The schema of `rst.evaluate`."""

from typing import Any, Literal

from pydantic import ConfigDict, model_validator

from rst.config._data import Data
from rst.config._evaluation import Evaluation
from rst.config._keys import defaults_of, key
from rst.config._model import ForeignModel
from rst.config._platform import Job, Logger, Trainer
from rst.config._schema import Seed, UserPath
from rst.config._threat import Threat


class Devices(Trainer):
    """No Lightning Trainer runs, so there is nothing to pass other keys to."""

    model_config = ConfigDict(extra="forbid")

    precision: Literal["32-true"] = key("32-true", "an evaluation is always in float32")


class EvaluateConfig(Job):
    checkpoint: UserPath = key(..., "a run's folder, a checkpoint file, or a pattern such as 'runs/*'")
    trust: bool = key(False, "let the checkpoint name the code that builds its network", affects="nothing")
    export: UserPath | None = key(None, "write the model as .onnx, .pt2 or .safetensors", affects="nothing")
    seed: Seed = key(0, "the same setting as evaluation.seed")
    model: ForeignModel = key(ForeignModel(), "what another code base's checkpoint does not say")
    data: Data = key(Data(), "the test images; by default the run's own, else CIFAR-10")
    threat: Threat = key(Threat(), "by default the model's own, else linf")
    evaluation: Evaluation = key(Evaluation(), "the attacks")
    logger: Logger = key(Logger(name="csv"), "W&B", affects="nothing")
    trainer: Devices = key(Devices(), "devices", affects="nothing")

    @model_validator(mode="after")
    def _check_combinations(self) -> "EvaluateConfig":
        self.evaluation.suite_for(self.threat)
        self.threat.check_step("evaluation.step_size", self.evaluation.step_size)
        if self.export is not None and self.export.suffix not in (".safetensors", ".onnx", ".pt2"):
            raise ValueError(f"export={self.export}: the name must end in .safetensors, .onnx or .pt2")
        if self.evaluation.seed not in (0, self.seed):
            raise ValueError("seed and evaluation.seed are the same setting here: give only one")
        return self


def evaluate_defaults() -> dict[str, Any]:
    """Data and threat start unset, so that those of the run can fill in what the command line leaves open."""
    unset = {"data": dict.fromkeys(Data.READING_KEYS), "threat": dict.fromkeys(defaults_of(Threat))}
    return defaults_of(EvaluateConfig) | unset
