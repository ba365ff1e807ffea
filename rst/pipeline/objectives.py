"""From a config to the objective that it describes, with its attack, and what a run says about the two."""

import inspect
from collections.abc import Iterable
from typing import Any

from torch import nn

from rst._runtime.seeds import derive_seed
from rst._runtime.targets import locate
from rst._runtime.world import World
from rst.attacks import Search
from rst.attacks.building import search_from_config, search_options
from rst.attacks.search import traits
from rst.config import Schedule, TrainConfig
from rst.config._schema import Section
from rst.config._training import BATCH_KEYS, OBJECTIVES
from rst.data import ImageSet
from rst.data.batches import steps_per_epoch
from rst.errors import RstError
from rst.objectives import Objective, Trades
from rst.objectives.optimization import OFFERED_KEYS, keys_taken, make_optimizer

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
    return search_options(config.attack, config.threat)


def training_search(config: TrainConfig) -> Search | None:
    return search_from_config(config.attack, config.threat) if objective_class(config).attacks else None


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
    # Only where it is in use, since a user's constructor may list its arguments and not know this one.
    if config.attack.ramp and kind.attacks:
        options["ramp"] = config.attack.ramp
    _check_pool(config, kind)
    try:
        objective = kind(network, training_search(config), **options, **settings.arguments)
    except TypeError as error:
        raise RstError(
            f"Cannot make {kind.__name__} with objective.arguments={settings.arguments}: {error}."
        ) from error
    if objective.natural_weight < 0 and settings.beta > 1:
        raise RstError(
            f"objective.beta={settings.beta:g}: for {settings.target or settings.name} it is the robust term's share, "
            "from 0 to 1."
        )
    if not config.schedule.uses("sgd"):
        # So that a refusal comes now, and not once the teacher has trained.
        make_optimizer(network, config.schedule)
    return objective


def _check_pool(config: TrainConfig, kind: type[Objective]) -> None:
    settings = config.objective
    if config.pool.role != "unlabelled":
        return
    # A user's subclass may have replaced the term that needs labels, so only the class's own word counts.
    if not vars(kind).get("takes_unlabelled_pool", True) or (settings.target is None and settings.lambda_natural != 0):
        raise RstError(
            "pool.role=unlabelled needs a robust term without labels, such as objective.name=trades, "
            "and objective.lambda_natural=0."
        )


def objective_label(config: TrainConfig) -> str:
    """Such as "TRADES, β = 6"."""
    kind = objective_class(config)
    name = vars(kind).get("display_name", config.objective.target)
    return f"{name}, β = {config.objective.beta:g}" if kind.attacks and "beta" in kind.config_keys else name


def attack_label(config: TrainConfig) -> str | None:
    """The training attack with its resolved step size, or None for an objective that makes none."""
    if (search := training_search(config)) is None:
        return None
    ramp = f", ramped up over {config.attack.ramp:.0%} of the steps" if config.attack.ramp else ""
    return traits(search).label + ramp


def step_passes(config: TrainConfig) -> int:
    """What a student's step costs for each image, in forward passes. AWP and the guard are not counted."""
    return objective_class(config).passes + traits(training_search(config)).passes


def objective_warnings(config: TrainConfig) -> list[str]:
    """For the settings of loss and optimiser that have no effect or are likely to be slips."""
    kind, settings, awp, warnings = objective_class(config), config.objective, config.awp, []
    if awp.enabled and awp.start_epoch >= config.schedule.epochs:
        warnings.append(
            f"awp.start_epoch={awp.start_epoch} is past the last of the {config.schedule.epochs} epochs, "
            "which are counted from 0, so AWP never starts."
        )
    if kind.attacks and "beta" in kind.config_keys and not settings.beta:
        usual = getattr(inspect.signature(kind).parameters.get("beta"), "default", 0)
        warnings.append(
            "objective.beta is 0, so the robust term has no weight and the attack no effect."
            + (
                f" {kind.__name__} usually has objective.beta={usual:g}."
                if isinstance(usual, float | int) and usual
                else ""
            )
        )
    # The teacher's probabilities, which `reference` asks for, reach any objective in its batches.
    idle = _changed(settings, set(objective_options(config)) - {*kind.config_keys, "reference"})
    warnings += [f"objective.{name} has no effect, since {kind.__name__} does not take it." for name in idle]
    if kind.configure_optimizers is not Objective.configure_optimizers:
        warnings += _own_optimizer_warnings(kind, config.schedule)
    schedules = {"schedule": config.schedule, "teacher.schedule": config.teacher.schedule}
    return warnings + [line for section, each in schedules.items() for line in _optimizer_warnings(section, each)]


def _own_optimizer_warnings(kind: type[Objective], schedule: Schedule) -> list[str]:
    # The attributes that its code reads, such as `learning_rate` in `self.schedule.learning_rate`.
    read = set(inspect.unwrap(kind.configure_optimizers).__code__.co_names)
    if "configure_optimizers" in read:
        return []
    idle = sorted({"shape", *_changed(schedule, Schedule.model_fields)} - {*BATCH_KEYS, *read})
    keys = ", ".join(f"schedule.{name}" for name in idle)
    line = f"{kind.__name__}.configure_optimizers sets the optimiser and its rates, and does not read {keys}."
    return [line] if idle else []


def _optimizer_warnings(section: str, schedule: Schedule) -> list[str]:
    idle = _changed(schedule, set(OFFERED_KEYS) - set(keys_taken(schedule))) if schedule.target else []
    warnings = [f"{section}.{name} has no effect, since {schedule.target} does not get it." for name in idle]
    if not schedule.uses("sgd") and not _changed(schedule, ["learning_rate"]):
        warnings.append(
            f"{section}.learning_rate is still {schedule.learning_rate:g}, which suits SGD. "
            "AdamW usually has 1e-4 to 1e-3, and Muon 0.02."
        )
    return warnings


def _changed(section: Section, names: Iterable[str]) -> list[str]:
    fields = type(section).model_fields
    return sorted(fields[name].alias or name for name in names if getattr(section, name) != fields[name].default)
