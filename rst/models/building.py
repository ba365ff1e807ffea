"""Networks from their descriptions: plain dicts that are stored beside the weights."""

import inspect
from collections.abc import Mapping
from typing import Any

from torch import nn

from rst._runtime.targets import locate
from rst.errors import RstError
from rst.models.pretrained import LinearProbe
from rst.models.wide_resnet import Standardize, WideResNet


def build_network(description: Mapping[str, Any]) -> nn.Module:
    """A network with fresh weights. `architecture` is `wrn`, `linear_probe` or `custom`.

    The first two take their class's arguments. `custom` imports and calls `target` with `arguments`, and has
    `num_classes`, `mean` and `std`.
    """
    options = dict(description)
    architecture = options.pop("architecture", None)
    if architecture == "wrn":
        return WideResNet(**options)
    if architecture == "linear_probe":
        return LinearProbe(**options)
    if architecture != "custom":
        raise RstError(f"Unknown architecture {architecture!r}.")
    target, arguments = options["target"], dict(options["arguments"])
    factory = locate("model._target_", target)
    try:
        parameters = inspect.signature(factory).parameters.values()
        if any(each.name == "num_classes" or each.kind is each.VAR_KEYWORD for each in parameters):
            arguments.setdefault("num_classes", options["num_classes"])
        network = factory(**arguments)
    except TypeError as error:
        raise RstError(f"Cannot call model._target_={target} with model.arguments={arguments}: {error}.") from error
    if not isinstance(network, nn.Module):
        raise RstError(f"model._target_={target} gave a {type(network).__name__}, not a torch.nn.Module.")
    return network if options["mean"] is None else nn.Sequential(Standardize(options["mean"], options["std"]), network)
