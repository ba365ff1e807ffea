"""The optimisers, and the shapes that their rate takes over a training.

A shape is a function of the step, where torch's schedulers keep state. So a checkpoint needs nothing but its step to
resume, and a training can go back to an earlier one. The tests compare each shape with torch's scheduler.
"""

import inspect
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.optim import Optimizer

from rst._runtime.targets import locate
from rst.config import Schedule
from rst.errors import RstError
from rst.objectives.muon import Muon, hidden_weights

_BETA_2 = 0.999


def make_optimizer(network: nn.Module, schedule: Schedule) -> Optimizer:
    return (_own if schedule.target else _OPTIMIZERS[schedule.optimizer])(network, schedule)


def _sgd(network: nn.Module, schedule: Schedule) -> Optimizer:
    return torch.optim.SGD(
        _groups(network, schedule),
        lr=schedule.learning_rate,
        momentum=schedule.momentum,
        weight_decay=schedule.weight_decay,
        nesterov=schedule.nesterov and schedule.momentum > 0,
    )


def _adamw(network: nn.Module, schedule: Schedule) -> Optimizer:
    return torch.optim.AdamW(
        _groups(network, schedule),
        lr=schedule.learning_rate,
        betas=(schedule.momentum, _BETA_2),
        weight_decay=schedule.weight_decay,
    )


def _muon(network: nn.Module, schedule: Schedule) -> Optimizer:
    if not (weights := hidden_weights(network)):
        raise RstError("Muon trains the layers between the first and the last, and this network has none. Use adamw.")
    taken = set(map(id, weights))
    rest = [each for each in network.parameters() if id(each) not in taken]
    settings = schedule.model_dump(include={"momentum", "nesterov", "weight_decay", "fixed_norm"})
    return Muon(
        [
            {"params": weights, "lr": schedule.learning_rate, **settings},
            {"params": rest, "lr": schedule.adamw_rate, "betas": (schedule.momentum, _BETA_2)},
        ]
    )


_OPTIMIZERS = {"sgd": _sgd, "adamw": _adamw, "muon": _muon}


def _own(network: nn.Module, schedule: Schedule) -> Optimizer:
    options = {name: getattr(schedule, name) for name in keys_taken(schedule)}
    try:
        made = _own_class(schedule)(
            _groups(network, schedule), **{"lr": schedule.learning_rate, **options, **schedule.arguments}
        )
    except (TypeError, ValueError) as error:
        raise RstError(f"Cannot make {schedule.target} with the arguments {schedule.arguments}: {error}.") from error
    if not isinstance(made, Optimizer):
        raise RstError(f"schedule._target_={schedule.target} does not give a torch.optim.Optimizer.")
    return made


def _own_class(schedule: Schedule) -> Callable[..., Any]:
    return locate("schedule._target_", str(schedule.target))


OFFERED_KEYS = ("weight_decay", "momentum", "nesterov")
"""A user's optimiser gets each of these that its signature names."""


def keys_taken(schedule: Schedule) -> list[str]:
    named = inspect.signature(_own_class(schedule)).parameters
    return [name for name in OFFERED_KEYS if name in named and name not in schedule.arguments]


def _groups(network: nn.Module, schedule: Schedule) -> list[dict[str, Any]]:
    layers = [] if schedule.decay_batchnorm else [each for each in network.modules() if isinstance(each, _BatchNorm)]
    spared = [parameter for layer in layers for parameter in layer.parameters()]
    spared_ids = set(map(id, spared))
    decayed = {"params": [each for each in network.parameters() if id(each) not in spared_ids]}
    return [decayed, {"params": spared, "weight_decay": 0.0}] if spared else [decayed]


def set_rates(optimizer: Optimizer, schedule: Schedule, step: int, steps: int) -> None:
    """Give each group its rate for `step`, from 0 to `steps` - 1. A group peaks at the rate it was made with."""
    for group in optimizer.param_groups:
        # The first values are kept in the group, and so in checkpoints.
        peak = group.setdefault("initial_lr", group["lr"])
        group["lr"], swing = _SHAPES[schedule.shape](schedule, peak, step, steps)
        if swing is not None and (current := group.get("momentum", group.get("betas", [0])[0])):
            middle = group.setdefault("initial_momentum", current)
            momentum = middle + min(0.05, middle / 2, (1 - middle) / 2) * swing
            group |= {"momentum": momentum} if "momentum" in group else {"betas": (momentum, *group["betas"][1:])}


def _cosine(schedule: Schedule, peak: float, step: int, steps: int) -> tuple[float, None]:
    """Rises linearly over the warm-up, then falls to 0 along half a cosine."""
    warmup = schedule.warmup * steps
    scale = (step + 1) / warmup if step + 1 < warmup else 1 - _ease(max(0, step - warmup) / (steps - warmup))
    return peak * scale, None


def _one_cycle(schedule: Schedule, peak: float, step: int, steps: int) -> tuple[float, float]:
    """torch's OneCycleLR with its defaults: from 1/25 of the peak up to it, and down to 1/250,000."""
    top = max(schedule.warmup * steps - 1, 0)
    rising = step < top
    height = _ease(step / top) if rising else 1 - _ease((step - top) / max(steps - 1 - top, 1))
    floor = peak / 25 if rising else peak / 250_000
    return floor + (peak - floor) * height, 1 - 2 * height


def _step(schedule: Schedule, peak: float, step: int, steps: int) -> tuple[float, None]:
    """Rises linearly over the warm-up, and is multiplied by `drop` at each milestone."""
    passed = sum(step >= round(milestone * steps) for milestone in schedule.milestones)
    return peak * _warmed(schedule, step, steps) * schedule.drop**passed, None


def _linear(schedule: Schedule, peak: float, step: int, steps: int) -> tuple[float, None]:
    """Rises linearly over the warm-up, stays until `hold`, then falls in a straight line to 0."""
    falling = (steps - step) / (steps * (1 - max(schedule.hold, schedule.warmup)))
    return peak * min(_warmed(schedule, step, steps), falling), None


def _warmed(schedule: Schedule, step: int, steps: int) -> float:
    return (step + 1) / max(schedule.warmup * steps, step + 1)


def _ease(progress: float) -> float:
    return (1 - math.cos(math.pi * progress)) / 2


_SHAPES: dict[str, Callable[[Schedule, float, int, int], tuple[float, float | None]]] = {
    "cosine": _cosine,
    "one_cycle": _one_cycle,
    "step": _step,
    "linear": _linear,
}
"""Each gives the rate and, if it cycles the momentum, where that stands between -1 (0.05 lower) and 1 (0.05 higher)."""
