"""The keys of the threat model and of the training attack."""

from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from rst.config._keys import IF_TAKEN, key
from rst.config._schema import Fraction, NonNegative, Positive, PositiveCount, Section


class _Choice(Section):
    """A section whose `name` picks one of our classes, unless `_target_` names a user's."""

    @model_validator(mode="before")
    @classmethod
    def _name_a_target_custom(cls, values: Any) -> Any:
        """With a `_target_`, the name becomes `custom`, so that no folder or table shows a user's class as ours."""
        if not isinstance(values, dict):
            return values
        if values.get("name") == "custom" and not values.get("_target_"):
            raise ValueError("{0}=custom needs {0}._target_".format(cls.__name__.lower()))
        return values | {"name": "custom"} if values.get("_target_") else values


class Threat(_Choice):
    """The `threat.*` keys: the set of perturbations that training and evaluation allow."""

    name: Literal["linf", "l2", "l1", "spatial", "custom"] = key("linf", "set by threat=NAME")
    epsilon: NonNegative | None = key(8 / 255, "the radius, for pixels in [0, 1], such as 8/255")
    max_angle: Annotated[NonNegative, Field(le=180)] | None = key(
        None, "threat=spatial: the largest rotation, in degrees"
    )
    max_shift: Annotated[NonNegative, Field(lt=1)] | None = key(
        None, "threat=spatial: the largest shift, as a fraction of the image's side"
    )
    target: str | None = key(None, "the import path of your subclass of rst.attacks.Ball", alias="_target_")
    arguments: dict[str, Any] | None = key(None, "for your threat, as +threat.arguments.KEY=VALUE")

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
        if self.arguments and self.target is None:
            raise ValueError(f"threat={self.name} takes no threat.arguments: they are for threat._target_")
        return self

    def plain(self) -> dict[str, Any]:
        """As files store it: `_target_` and `arguments` appear only for a user's threat."""
        return self.model_dump(by_alias=True, exclude=None if self.target else {"target", "arguments"})

    def check_step(self, name: str, size: float | None) -> None:
        """Refuse a step size, given under the key `name`, that was meant in grey levels."""
        if self.name == "linf" and size is not None and size >= 1:
            raise ValueError(f"{name}={size:g} is on a scale of 0 to 1: write {size:g}/255")


class Attack(_Choice):
    """The `attack.*` keys: how training looks for a harmful perturbation within the threat."""

    name: Literal["pgd", "fgsm", "nfgsm", "gaussian", "custom"] = key(
        "pgd", "set by attack=NAME; pgd is worst-of-k under threat=spatial"
    )
    steps: Annotated[PositiveCount, Field(le=10_000)] = key(10, "the number of gradient steps", IF_TAKEN)
    step_size: Positive | None = key(None, "by default 0.007 for the paper's attack, else 2.5 ε / steps", IF_TAKEN)
    relative_step: Annotated[Positive, Field(le=100)] | None = key(
        None, "the step as a multiple of ε, unless step_size is set; by default 1.25 for fgsm, 1 for nfgsm", IF_TAKEN
    )
    noise: Annotated[NonNegative, Field(le=100)] | None = key(
        None, "the uniform start's radius as a multiple of ε; by default 1 for fgsm and 2 for nfgsm", IF_TAKEN
    )
    sigma: Annotated[Positive, Field(le=10)] = key(0.25, "attack=gaussian: the noise's standard deviation", IF_TAKEN)
    ramp: Fraction = key(0, "ε warm-up: the fraction of the training steps over which the radius grows from 0")
    start: Literal["gaussian", "uniform"] = key(
        "gaussian", "PGD's start: gaussian (tiny noise) or uniform (over the ball)", IF_TAKEN
    )
    batch_statistics: bool = key(False, "attack in train mode, with BatchNorm's running statistics held")
    tries: Annotated[PositiveCount, Field(le=1000)] = key(
        10, "threat=spatial: how many random transformations are tried on each image", IF_TAKEN
    )
    target: str | None = key(None, "the import path of your attack", alias="_target_")
    arguments: dict[str, Any] = key({}, "for your attack, as +attack.arguments.KEY=VALUE")

    @model_validator(mode="after")
    def _check_combinations(self) -> "Attack":
        if self.arguments and self.target is None:
            raise ValueError(f"attack={self.name} takes no attack.arguments: they are for attack._target_")
        return self
