"""The schema of `rst.evaluate`, and what a run's folder adds to it. It needs no torch."""

from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import ConfigDict, model_validator

from rst import config
from rst._runtime.storage import read_json
from rst.config._schema import Number, Positive, Section, Seed, UserPath, validate
from rst.errors import RstError
from rst.pipeline.folder import MODEL_FILE, REPORT_FILE, SETTINGS_FILE

_FILES_OF_A_RUN = (MODEL_FILE, "best.safetensors", "last.safetensors", "last.ckpt")


class ForeignModel(Section):
    activation: Literal["relu", "silu"] | None = None
    mean: list[Number] | None = None
    std: list[Positive] | None = None


class Devices(config.Trainer):
    """No Lightning Trainer runs, so there is nothing to pass other keys to."""

    model_config = ConfigDict(extra="forbid")

    precision: Literal["32-true"] = "32-true"


class EvaluateConfig(Section):
    checkpoint: UserPath
    trust: bool = False
    export: UserPath | None = None
    seed: Seed = 0
    run_dir: UserPath | None = None
    runs_root: UserPath = Path("runs")
    cache_dir: UserPath | None = None
    spread_over_gpus: bool = False
    model: ForeignModel = ForeignModel()
    data: config.Data = config.Data()
    threat: config.Threat = config.Threat()
    evaluation: config.Evaluation = config.Evaluation()
    logger: config.Logger = config.Logger(name="csv")
    trainer: Devices = Devices()

    @model_validator(mode="after")
    def _check_combinations(self) -> "EvaluateConfig":
        self.evaluation.suite_for(self.threat)
        if self.threat.name == "linf" and (size := self.evaluation.step_size or 0) >= 1:
            raise ValueError(f"evaluation.step_size={size:g} is on a scale of 0 to 1: write {size:g}/255")
        if self.export is not None and self.export.suffix != ".safetensors":
            raise ValueError(f"export={self.export}: the name must end in .safetensors")
        if self.evaluation.seed not in (0, self.seed):
            raise ValueError("seed and evaluation.seed are the same setting here: give only one")
        return self


class Training(NamedTuple):
    """The run that a checkpoint comes from. It has no report while it is unfinished."""

    folder: Path
    record: dict[str, Any]
    report: dict[str, Any]


def resolve(values: dict[str, Any]) -> tuple[EvaluateConfig, Training | None]:
    """Check the command's values, with the run's own data and threat where the command line names none."""
    training = _find_training(Path(str(values["checkpoint"])).expanduser())
    trained = training.record["config"] if training else {}
    sections = {
        "data": _inherit(values["data"], trained.get("data", {}), ("name", "path", "image_size", "channels")),
        "threat": _inherit(values["threat"], trained.get("threat", {}), tuple(config.Threat.model_fields)),
    }
    if sections["threat"].get("name") == "spatial":
        sections["threat"].setdefault("epsilon", None)
    return validate(EvaluateConfig, values | sections), training


def _inherit(given: dict[str, Any], trained: dict[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
    """Another name on the command line starts afresh: a CIFAR-10 run's path is no place to look for SVHN."""
    same = given.get("name") in (None, trained.get("name"))
    inherited = {key: trained[key] for key in keys if same and key in trained}
    return inherited | {key: value for key, value in given.items() if value is not None}


def _find_training(checkpoint: Path) -> Training | None:
    folder = checkpoint.parent if checkpoint.name in _FILES_OF_A_RUN else checkpoint
    if not (folder / SETTINGS_FILE).is_file():
        return None
    record = read_json(folder / SETTINGS_FILE, newest_format=1)
    if not isinstance(record.get("config"), dict):
        if folder == checkpoint:
            raise RstError(f"checkpoint={checkpoint} holds no training. Name a training's folder or a checkpoint file.")
        return None
    finished = (folder / REPORT_FILE).exists()
    return Training(folder, record, read_json(folder / REPORT_FILE, newest_format=1) if finished else {})
