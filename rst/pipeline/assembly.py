"""From a config to the networks, objectives and data modules that it describes."""

import inspect
from typing import Any

import torch
from torch import nn

from rst._runtime.seeds import derive_seed, seed_torch
from rst._runtime.targets import locate
from rst._runtime.world import World
from rst.attacks import PGD, Search, Spatial, WorstOf, frozen
from rst.config import Model, Schedule, TrainConfig
from rst.data import ImageDataModule, ImageSet, Pool
from rst.data.datamodule import steps_per_epoch
from rst.data.splits import channel_statistics
from rst.errors import RstError
from rst.evaluation import threat_from_config
from rst.models.building import build_network
from rst.objectives import AdversarialTraining, Objective, Standard, Trades

_OBJECTIVES: dict[str, type[Objective]] = {"standard": Standard, "pgd_at": AdversarialTraining, "trades": Trades}
# Compiling takes a minute or two, which a short run cannot win back. The number is an estimate.
_STEPS_WORTH_COMPILING = 5_000


def describe_network(model: Model, labelled: ImageSet) -> dict[str, Any]:
    mean, std = channel_statistics(labelled) if model.normalize else (None, None)
    shared = {"num_classes": labelled.num_classes, "mean": mean, "std": std}
    if model.target is not None:
        return {"architecture": "custom", "target": model.target, "arguments": model.arguments, **shared}
    shape = {"depth": model.depth, "width": model.width, "channels": labelled.image_shape[2], "lineage": model.lineage}
    return {"architecture": "wrn", **shape, **shared}


def fresh_network(description: dict[str, Any], seed: int, role: str) -> nn.Module:
    """Seeded by its role, so that a student is the same whether its teacher was trained or cached."""
    seed_torch(derive_seed(seed, role, "weights"), torch.device("cpu"))
    return build_network(description)


def check_network(network: nn.Module, labelled: ImageSet, name: str) -> None:
    height, width, channels = labelled.image_shape
    weight = next(network.parameters(), None)
    if weight is None:
        raise RstError(f"{name} has no parameters.")
    try:
        with torch.no_grad(), frozen(network):
            logits = network(weight.new_zeros(2, channels, height, width))
    except (RuntimeError, AssertionError) as error:
        reason = str(error).splitlines()[0]
        raise RstError(f"{name} does not take images of {height}×{width}×{channels}: {reason}") from error
    if not isinstance(logits, torch.Tensor) or logits.dim() != 2:
        raise RstError(f"{name} must return one tensor of logits (images, classes).")
    if logits.shape[1] != labelled.num_classes:
        raise RstError(f"{name} has {logits.shape[1]} classes, but the data has {labelled.num_classes}.")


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


def data_module(
    config: TrainConfig, labelled: ImageSet, pool: Pool | None, schedule: Schedule, role: str
) -> ImageDataModule:
    augmentation: dict[str, Any] = {"crop_padding": config.data.crop_padding, "flip": config.data.flip}
    return ImageDataModule(labelled, pool, schedule=schedule, seed=derive_seed(config.seed, role), **augmentation)
