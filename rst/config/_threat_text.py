"""How a threat is written in the terminal, in tables and in folders' names."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from rst.config._schema import flatten
from rst.config._threat import Threat


class ThreatText(NamedTuple):
    """The ways in which a threat is written."""

    kind: str
    """Without the size, such as ℓ∞."""
    label: str
    """Such as ℓ∞ ε = 8/255."""
    slug: str
    """For a folder's name, such as linf8: ℓ∞ radii are in 255ths."""
    axis: tuple[str, int, str]
    """For a curve over the threat's size: the points' key, the factor for its values, and the axis's label."""


def threat_text(values: Mapping[str, Any]) -> ThreatText:
    """`values` are a report's `threat`, the result of `Threat.plain()`, or a run's flat settings."""
    values = flatten(values)
    if "name" not in values:
        given = {name.removeprefix("threat."): value for name, value in values.items() if name.startswith("threat.")}
        values = {"name": "linf", **given}
    name, epsilon = values["name"], values.get("epsilon")
    if epsilon is None and values.get("max_angle") is not None:
        label = f"rotations to {_exact(values['max_angle'])}° and shifts to {_exact(values['max_shift'])}"
        return ThreatText(name, label, name, ("scale", 1, "fraction of the largest rotation and shift"))
    kind = values.get("_target_") or {"linf": "ℓ∞", "l2": "ℓ2", "l1": "ℓ1"}.get(name, name)
    if epsilon is None:
        return ThreatText(kind, kind, name, ("scale", 1, "fraction of the threat"))
    if name == "linf":
        levels = round(epsilon * 255, 2)
        radius = f"{levels:g}/255" if epsilon and levels / 255 == epsilon else _exact(epsilon)
        return ThreatText(kind, f"ℓ∞ ε = {radius}", f"linf{epsilon * 255:.3g}", ("epsilon", 255, "ℓ∞ radius ε × 255"))
    rest = {key: value for key, value in values.items() if key not in {*Threat.model_fields, "_target_"}}
    others = "".join(f", {key.removeprefix('arguments.')} = {value}" for key, value in rest.items())
    label = f"{kind} ε = {_exact(epsilon)}{others}"
    return ThreatText(kind, label, f"{name}_{epsilon:g}", ("epsilon", 1, f"{kind} radius ε"))


def _exact(number: float) -> str:
    """Not rounded, since tables tell threats apart by their labels."""
    return str(number).removesuffix(".0")
