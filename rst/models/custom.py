"""A user's own network, named by its import path."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from torch import nn

from rst._runtime.targets import locate
from rst.errors import RstError
from rst.models.layers import Standardize


def build_custom(
    target: str,
    arguments: Mapping[str, Any],
    num_classes: int,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
) -> nn.Module:
    """`target(**arguments)`, with `num_classes` if it takes that, behind a standardising layer if there is a mean."""
    factory, arguments = locate("model._target_", target), dict(arguments)
    try:
        parameters = inspect.signature(factory).parameters.values()
        if any(each.name == "num_classes" or each.kind is each.VAR_KEYWORD for each in parameters):
            arguments.setdefault("num_classes", num_classes)
        network = factory(**arguments)
    except TypeError as error:
        raise RstError(f"Cannot call model._target_={target} with model.arguments={arguments}: {error}.") from error
    if not isinstance(network, nn.Module):
        raise RstError(f"model._target_={target} gave a {type(network).__name__}, not a torch.nn.Module.")
    return network if mean is None or std is None else nn.Sequential(Standardize(mean, std), network)
