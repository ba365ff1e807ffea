"""From a config to the objective that it describes, with its attack, and what a run says about the two."""

import inspect
from typing import Any

from torch import nn

from rst._runtime.seeds import derive_seed
from rst._runtime.targets import locate
from rst._runtime.world import World
from rst.attacks import PGD, Search, Spatial, WorstOf
from rst.config import Schedule, TrainConfig
from rst.config._training import OBJECTIVES
from rst.data import ImageSet
from rst.data.batches import steps_per_epoch
from rst.errors import RstError
from rst.evaluation import threat_from_config
from rst.objectives import Objective, Trades

# Compiling takes a minute or two, which a short run cannot win back. The number is an estimate.
_STEPS_WORTH_COMPILING = 5_000


def objective_class(config: TrainConfig) -> type[Objective]:
    path = config.objective.target or OBJECTIVES[config.objective.name]
    kind = locate("objective._target_", path)
    if not (inspect.isclass(kind) and issubclass(kind, Objective)):
        raise RstError(f"objective._target_={path} is not a subclass of rst.objectives.Objective.")
    return kind


def objective_options(config: TrainConfig) -> tuple[str, ...]:
    """Those of the `objective.*` keys marked IF_TAKEN that the chosen objective takes."""
    # The digests of stored runs with a user's objective have all of TRADES's keys in them, taken or not.
    return objective_class(config).config_keys + (Trades.config_keys if config.objective.target else ())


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
    settings, kind = config.objective, objective_class(config)
    trust_in_teacher = min(0.9, 1 / config.data.subsample)
    options: dict[str, Any] = {name: getattr(settings, name) for name in kind.config_keys}
    options = {name: trust_in_teacher if value == "auto" else value for name, value in options.items()}
    options |= {
        "schedule": config.schedule,
        "label_smoothing": settings.label_smoothing,
        "soft_labels": config.pool.soft,
        "batch_statistics": config.attack.batch_statistics,
        "averaging_decay": config.averaging.decay,
        "awp_gamma": (config.awp.gamma or kind.default_awp_gamma) if config.awp.enabled else 0.0,
        "awp_start_epoch": config.awp.start_epoch,
        "compile": will_compile(config, config.schedule, labelled, world),
        "seed": derive_seed(config.seed, "student"),
    }
    try:
        return kind(network, training_search(config) if kind.attacks else None, **options, **settings.arguments)
    except TypeError as error:
        raise RstError(
            f"Cannot make {kind.__name__} with objective.arguments={settings.arguments}: {error}."
        ) from error
