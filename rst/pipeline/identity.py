"""A run's identity: the settings that affect its result, and nothing else."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rst._runtime.storage import digest_of, file_digest
from rst._runtime.tracking import flatten
from rst.config import TrainConfig
from rst.errors import RstError
from rst.pipeline.folder import MODEL_FILE
from rst.pipeline.inputs import Inputs

_NEVER = """experiment budget sweep run_dir runs_root cache_dir compile checkpoint_minutes spread_over_gpus logger watch
    data.path pool.path pool.prefer_shipped evaluation.batch_size evaluation.diagnostic_examples
    teacher.schedule.pool_fraction trainer.accelerator trainer.devices trainer.num_nodes trainer.log_every_n_steps
    trainer.profiler trainer.enable_progress_bar trainer.enable_model_summary
    trainer.detect_anomaly trainer.benchmark"""


@dataclass(frozen=True)
class Identity:
    settings: dict[str, Any]
    """Flat, with dotted keys."""

    @property
    def digest(self) -> str:
        return digest_of(without_defaults(self.settings))

    @property
    def group(self) -> str:
        """Shared by the runs that differ in the seed alone."""
        return digest_of(without_defaults({key: value for key, value in self.settings.items() if key != "seed"}))


def identify(config: TrainConfig, inputs: Inputs, precision: str, cache: Path) -> Identity:
    settings = _flat(config) | {
        "data.digest": digest_of([inputs.dataset.train.digest, inputs.dataset.test.digest]),
        "pool.labels": inputs.label_source,
        "evaluation.suite": config.evaluation.suite_for(config.threat),
        "trainer.precision": precision,
        "trainer.processes": config.trainer.processes,
    }
    if inputs.pool_digest:
        settings["pool.digest"] = inputs.pool_digest
    if config.teacher.checkpoint and inputs.label_source == "teacher":
        settings["teacher.checkpoint"] = checkpoint_digest(config.teacher.checkpoint, cache)
    unused = [*_NEVER.split(), *_not_applicable(config, inputs)]
    return Identity({k: v for k, v in settings.items() if not any(f"{k}.".startswith(f"{name}.") for name in unused)})


def without_defaults(settings: dict[str, Any]) -> dict[str, Any]:
    """So that a key which a later release adds at its default changes no digest."""
    defaults = _flat(TrainConfig())
    return {key: value for key, value in settings.items() if key not in defaults or value != defaults[key]}


def checkpoint_digest(checkpoint: Path, cache: Path) -> str:
    file = checkpoint / MODEL_FILE if checkpoint.is_dir() else checkpoint
    if not file.is_file():
        raise RstError(f"teacher.checkpoint={checkpoint} is neither a file nor a finished run.")
    return file_digest(file, cache)


def folder_name(config: TrainConfig, identity: Identity) -> str:
    """Such as rst_trades-laptop-cifar10-f40-linf4-seed0-1a2b3c4d, with ℓ∞ radii in 255ths."""
    threat = config.threat
    radius = (
        ""
        if threat.epsilon is None
        else f"{threat.epsilon * 255:.3g}"
        if threat.name == "linf"
        else f"_{threat.epsilon:g}"
    )
    words = [config.experiment, config.budget, config.data.name, f"f{config.data.subsample:g}", threat.name + radius]
    return re.sub(r"[^\w.\-]", "_", "-".join([*words, f"seed{config.seed}", identity.digest[:8]]))


def _flat(config: TrainConfig) -> dict[str, Any]:
    return flatten(config.model_dump(mode="json", by_alias=True))


def _not_applicable(config: TrainConfig, inputs: Inputs) -> list[str]:
    teacher, custom = config.teacher, config.objective.target is not None
    pgd_keys = "attack.steps attack.step_size attack.start"
    rules = [
        (not config.attacks_in_training, "attack objective.beta objective.lambda_robust"),
        (config.threat.name == "spatial", pgd_keys),
        (config.threat.name != "spatial", "attack.tries"),
        (config.objective.name != "trades" and not custom, "objective.kl objective.reference"),
        (inputs.pool is None, "pool schedule.pool_fraction objective.lambda_natural objective.lambda_robust"),
        (inputs.label_source != "teacher", "teacher"),
        (teacher.name == "pretrained" or teacher.checkpoint is not None, "teacher.schedule teacher.model"),
        (teacher.name != "pretrained", "teacher.backbone teacher.resolution"),
        (config.model.target is not None, "model.depth model.width model.lineage"),
        (not config.awp.enabled, "awp.gamma awp.start_epoch"),
        (not config.selection.fraction, "selection.steps"),
        (
            config.evaluation.suite_for(config.threat) != "pgd",
            "evaluation.steps evaluation.step_size evaluation.restarts",
        ),
    ]
    return [name for applies, names in rules if applies for name in names.split()]
