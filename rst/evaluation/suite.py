"""Which attacks an evaluation runs, on how many images."""

import math
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Literal, get_args

from rst.attacks import L2, Linf, Spatial, Threat
from rst.errors import RstError, missing_extra

SuiteName = Literal["pgd", "grid", "apgd", "autoattack"]

_LEAST = {"examples": 1, "steps": 1, "restarts": 1, "seed": 0, "batch_size": 1, "diagnostic_examples": 0}


@dataclass(frozen=True)
class Suite:
    """`examples` is the size of a seeded draw from the test set; `steps`, `step_size` and `restarts` are PGD's.

    The curve and the checks for masked gradients use the first `diagnostic_examples` of that draw.
    """

    name: SuiteName = "pgd"
    examples: int | None = None
    steps: int = 40
    step_size: float | None = None
    restarts: int = 5
    seed: int = 0
    batch_size: int | None = None
    diagnostic_examples: int = 500

    def __post_init__(self) -> None:
        if self.name not in get_args(SuiteName):
            raise RstError(f"There is no suite {self.name!r}. Choose from: {', '.join(get_args(SuiteName))}.")
        for key, least in _LEAST.items():
            value = getattr(self, key)
            if value is None and key in ("examples", "batch_size"):
                continue
            if not isinstance(value, int) or not least <= value < 2**32:
                raise RstError(f"evaluation.{key}={value!r}: expected a whole number from {least} to 2**32 - 1.")
        if self.step_size is not None and not 0 < self.step_size < math.inf:
            raise RstError(f"evaluation.step_size={self.step_size}: expected a positive number.")


def check_suite(suite: Suite, threat: Threat, num_classes: int) -> None:
    """Raise now what would stop the evaluation later."""
    if isinstance(threat, Spatial) != (suite.name == "grid"):
        fitting = "grid" if isinstance(threat, Spatial) else "pgd, apgd or autoattack"
        raise RstError(f"The suite {suite.name} does not fit the threat {threat}. Use {fitting}.")
    if suite.name not in ("apgd", "autoattack"):
        return
    if not isinstance(threat, Linf | L2):
        raise RstError(f"evaluation={suite.name} knows only Linf and L2, not {threat}. Use evaluation=pgd.")
    if num_classes < 4:
        raise RstError(
            f"evaluation={suite.name} needs at least 4 classes, not {num_classes}: its targeted loss is scaled by the "
            "third and fourth largest logits. Use evaluation=pgd."
        )
    if find_spec("pyautoattack") is None:
        raise missing_extra(f"evaluation={suite.name}", "autoattack")
