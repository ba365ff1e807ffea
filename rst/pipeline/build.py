"""From a `Training` to its parts: the objective, with its network and its attack, and the batches."""

import inspect
from typing import Any, NamedTuple

from torch import nn

from rst import config
from rst._runtime.seeds import derive_seed
from rst._runtime.targets import locate
from rst.attacks.building import search_from_config
from rst.attacks.search import traits
from rst.config._training import OBJECTIVES
from rst.data import ImageDataModule, ImageSet, Pool
from rst.errors import RstError
from rst.models.checking import require_normalised_once
from rst.objectives import Objective
from rst.objectives.optimization import make_optimizer
from rst.pipeline.networks import InitialModel, check_network, start_network
from rst.pipeline.plan import Training
from rst.training.guard import is_guarded


class Learner(NamedTuple):
    """A network that is ready to be trained."""

    initial: InitialModel
    objective: Objective
    """It holds the network of `initial`, and the training attack."""


def build(training: Training, labelled: ImageSet, *, trust: bool = False) -> Learner:
    """Whatever is wrong with the network, the attack, the loss or the optimiser is refused here."""
    flip = training.augmentation["flip"]
    initial = start_network(training.model, labelled, training.seed, training.role, flip=flip, trust=trust)
    check_network(
        initial.network,
        labelled,
        "The model",
        training=True,
        # Rotations and shifts have no radius, and are attacked without gradients.
        gradients=objective_class(training.objective).attacks and training.threat.epsilon is not None,
        # A user's objective may want more than logits from the training pass, such as a second head's.
        train_logits=training.objective.target is None,
    )
    if training.model.mean is not None:
        require_normalised_once(initial.network, labelled.image_shape)
    objective = build_objective(training, initial.network)
    is_guarded(training.guard, objective)  # This raises if the check is asked for but cannot run.
    if not training.schedule.uses("sgd"):
        # Lightning makes the real one on the device. This trial refuses bad settings before the teacher trains.
        make_optimizer(initial.network, training.schedule)
    return Learner(initial, objective)


def build_objective(training: Training, network: nn.Module) -> Objective:
    settings, awp, kind = training.objective, training.awp, objective_class(training.objective)
    options: dict[str, Any] = {name: getattr(settings, name) for name in kind.config_keys} | {
        "schedule": training.schedule,
        "label_smoothing": settings.label_smoothing,
        "soft_labels": training.soft_labels,
        "batch_statistics": training.attack.batch_statistics,
        "averaging_decay": training.averaging.decay,
        "awp_gamma": awp.gamma if awp.enabled else 0.0,
        "awp_start_epoch": awp.start_epoch,
        "compile": training.compile,
        "seed": derive_seed(training.seed, training.role),
    }
    # Only where it is in use, since a user's constructor may list its arguments and not know this one.
    if training.attack.ramp and kind.attacks:
        options["ramp"] = training.attack.ramp
    search = search_from_config(training.attack, training.threat) if kind.attacks else None
    try:
        objective = kind(network, search, **options, **settings.arguments)
    except TypeError as error:
        raise RstError(
            f"Cannot make {kind.__name__} with objective.arguments={settings.arguments}: {error}."
        ) from error
    if objective.natural_weight < 0 and objective.beta > 1:
        raise RstError(
            f"objective.beta={settings.beta:g}: for {settings.target or settings.name} it is the robust term's weight, "
            "from 0 to 1."
        )
    return objective


def build_batches(training: Training, labelled: ImageSet, pool: Pool | None) -> ImageDataModule:
    pool, seed = pool if training.uses_pool else None, derive_seed(training.seed, training.role)
    return ImageDataModule(labelled, pool, schedule=training.schedule, seed=seed, **training.augmentation)


def objective_class(settings: config.Objective) -> type[Objective]:
    path = settings.target or OBJECTIVES[settings.name]
    kind = locate("objective._target_", path)
    if not (inspect.isclass(kind) and issubclass(kind, Objective)):
        raise RstError(f"objective._target_={path} is not a subclass of rst.objectives.Objective.")
    return kind


def step_passes(objective: Objective) -> int:
    """What a training step costs for each image, in forward passes. AWP and the overfitting check are not counted."""
    return objective.passes + traits(objective.search).passes
