"""The keys of the threat, and of the attack that training uses within it."""

from typing import Annotated, Literal

from pydantic import Field, model_validator

from rst.config._keys import IF_TAKEN, key
from rst.config._schema import NonNegative, Positive, PositiveCount, Section


class Threat(Section):
    name: Literal["linf", "l2", "spatial"] = key("linf", "set by threat=NAME")
    epsilon: NonNegative | None = key(8 / 255, "the radius, for pixels in [0, 1], such as 8/255")
    max_angle: Annotated[NonNegative, Field(le=180)] | None = key(None, "threat=spatial: in degrees")
    max_shift: Annotated[NonNegative, Field(lt=1)] | None = key(None, "threat=spatial: a share of the side")

    @model_validator(mode="after")
    def _check_size(self) -> "Threat":
        sizes = ("max_angle", "max_shift") if self.name == "spatial" else ("epsilon",)
        for name in ("epsilon", "max_angle", "max_shift"):
            if (getattr(self, name) is None) == (name in sizes):
                raise ValueError(f"threat={self.name} {'needs' if name in sizes else 'has no'} threat.{name}")
        if self.name == "linf" and self.epsilon is not None and self.epsilon >= 1:
            raise ValueError(
                f"threat.epsilon={self.epsilon:g} covers every image, since pixels lie in [0, 1]. "
                f"For {self.epsilon:g} grey levels, write threat.epsilon={self.epsilon:g}/255"
            )
        return self

    def check_step(self, name: str, size: float | None) -> None:
        """Refuse a step size, given under the key `name`, that was meant in grey levels."""
        if self.name == "linf" and size is not None and size >= 1:
            raise ValueError(f"{name}={size:g} is on a scale of 0 to 1: write {size:g}/255")


class Attack(Section):
    steps: PositiveCount = key(10, "gradient steps", IF_TAKEN)
    step_size: Positive | None = key(None, "by default 0.007 for the paper's attack, else 2.5 ε / steps", IF_TAKEN)
    start: Literal["gaussian", "uniform"] = key("gaussian", "gaussian (tiny) or uniform (over the ball)", IF_TAKEN)
    batch_statistics: bool = key(False, "attack in train mode, with BatchNorm's running statistics held")
    tries: PositiveCount = key(10, "threat=spatial: draws for each image", IF_TAKEN)
