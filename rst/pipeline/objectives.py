"""From a config to the objective that it describes, with its attack."""

import inspect
from typing import Any

from torch import nn

from rst._runtime.seeds import derive_seed
from rst._runtime.targets import locate
from rst._runtime.world import World
from rst.attacks import PGD, Search, Spatial, WorstOf
from rst.config import Schedule, TrainConfig
from rst.data import ImageSet
from rst.data.datamodule import steps_per_epoch
from rst.errors import RstError
from rst.evaluation import threat_from_config
from rst.objectives import AdversarialTraining, Objective, Standard, Trades

_OBJECTIVES: dict[str, type[Objective]] = {"standard": Standard, "pgd_at": AdversarialTraining, "trades": Trades}
# Compiling takes a minute or two, which a short run cannot win back. The number is an estimate.
_STEPS_WORTH_COMPILING = 5_000


def objective_options(config: TrainConfig) -> tuple[str, ...]:
    """Those of the `objective.*` keys marked IF_TAKEN that the chosen objective takes."""
    return ("kl", "reference") if config.objective.name == "trades" or config.objective.target else ()


def attack_options(config: TrainConfig) -> tuple[str, ...]:
    """Those of the `attack.*` keys marked IF_TAKEN that the chosen attack takes."""
    return ("tries",) if config.threat.name == "spatial" else ("steps", "step_size", "start")


def training_search(config: TrainConfig) -> Search:
    threat, attack = threat_from_config(config.threat), config.attack
    if isinstance(threat, Spatial):
        return WorstOf(threat, attack.tries)
    return PGD.for_training(threat, attack.steps, attack.step_size, attack.start)


def will_compile(config: TrainConfig, schedule: Schedule, labelled: ImageSet, world: World) -> bool:
    if config.compile != "auto":
        return config.compile
    steps = schedule.epochs * steps_per_epoch(schedule, len(labelled))
    return world.device.type == "cuda" and steps >= _STEPS_WORTH_COMPILING


def student_objective(config: TrainConfig, network: nn.Module, labelled: ImageSet, world: World) -> Objective:
    settings = config.objective
    kind = _OBJECTIVES[settings.name] if settings.target is None else locate("objective._target_", settings.target)
    if not (inspect.isclass(kind) and issubclass(kind, Objective)):
        raise RstError(f"objective._target_={settings.target} is not a subclass of rst.objectives.Objective.")
    trust_in_teacher = min(0.9, 1 / config.data.subsample)
    default_gamma = 0.005 if issubclass(kind, Trades) else 0.01
    options: dict[str, Any] = {
        "schedule": config.schedule,
        "beta": settings.beta,
        "lambda_natural": trust_in_teacher if settings.lambda_natural == "auto" else settings.lambda_natural,
        "lambda_robust": trust_in_teacher if settings.lambda_robust == "auto" else settings.lambda_robust,
        "label_smoothing": settings.label_smoothing,
        "soft_labels": config.pool.soft,
        "batch_statistics": config.attack.batch_statistics,
        "averaging_decay": config.averaging.decay,
        "awp_gamma": (config.awp.gamma or default_gamma) if config.awp.enabled else 0.0,
        "awp_start_epoch": config.awp.start_epoch,
        "compile": will_compile(config, config.schedule, labelled, world),
        "seed": derive_seed(config.seed, "student"),
    }
    if issubclass(kind, Trades):
        options |= {"kl": settings.kl, "reference": settings.reference}
    try:
        return kind(network, training_search(config) if kind.attacks else None, **options, **settings.arguments)
    except TypeError as error:
        raise RstError(
            f"Cannot make {kind.__name__} with objective.arguments={settings.arguments}: {error}."
        ) from error
