"""What the commands' schemas share: strict sections, fractions and one-line errors."""

import difflib
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from rst.errors import RstError


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    if isinstance(value, str):
        top, slash, bottom = value.partition("/")
        try:
            value = float(top) / float(bottom) if slash else float(top)
        except (ValueError, ZeroDivisionError):
            raise ValueError("expected a number such as 0.031 or 8/255") from None
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError("expected a finite number")
    return value


def _text(value: Any) -> Any:
    # Hydra reads `run_dir=2024` as a number.
    return str(value) if isinstance(value, int | float) and not isinstance(value, bool) else value


def _path(value: Any) -> Any:
    value = _text(value)
    return Path(value).expanduser() if isinstance(value, str) else value


def number_or(word: str) -> BeforeValidator:
    """For a key that takes a number or `word`. Without this, a misspelt number is reported as failing to be `word`."""

    def check(value: Any) -> Any:
        if isinstance(value, str) and value != word and not re.match(r"[-+.\d]", value):
            raise ValueError(f"expected a number or '{word}'")
        return value

    return BeforeValidator(check)


Number = Annotated[float, BeforeValidator(_number)]
Integer = Annotated[int, BeforeValidator(_number)]
NonNegative = Annotated[Number, Field(ge=0)]
Positive = Annotated[Number, Field(gt=0)]
Fraction = Annotated[Number, Field(ge=0, le=1)]
FractionBelowOne = Annotated[Number, Field(ge=0, lt=1)]
Count = Annotated[Integer, Field(ge=0)]
PositiveCount = Annotated[Integer, Field(ge=1)]
Seed = Annotated[Integer, Field(ge=0, lt=2**32)]
Text = Annotated[str, BeforeValidator(_text)]
UserPath = Annotated[Path, BeforeValidator(_path)]


class Section(BaseModel):
    """A part of a config. Unknown keys are errors, also those added with `+key=` or in a file."""

    model_config = ConfigDict(extra="forbid", frozen=True, protected_namespaces=())


SectionT = TypeVar("SectionT", bound=Section)


def validate(schema: type[SectionT], values: dict[str, Any]) -> SectionT:
    """Check `values` against `schema`, and raise the first error as one line that names its key."""
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        fault = error.errors()[0]
    key = ".".join(_existing_path(values, fault["loc"]))
    if fault["type"] == "extra_forbidden":
        raise RstError(
            unknown_key(key, [name for name in [*flatten(values), *values] if not f"{name}.".startswith(f"{key}.")])
        )
    if fault["type"] == "missing":
        raise RstError(f"{'.'.join(map(str, fault['loc']))} is required.")
    reason = fault["msg"].removeprefix("Value error, ").rstrip(".")
    if isinstance(fault["input"], dict) and fault["type"] == "value_error":
        raise RstError(f"{reason}.")
    raise RstError(f"{key}={fault['input']}: {reason[0].lower()}{reason[1:]}.")


# What other code bases call our keys.
_OTHER_NAMES = {
    "lr": "learning_rate",
    "wd": "weight_decay",
    "bs": "batch_size",
    "eps": "epsilon",
    "max_epochs": "epochs",
    "num_epochs": "epochs",
    "gpus": "devices",
    "arch": "model",
    "dataset": "data",
}


def unknown_key(key: str, known: list[str]) -> str:
    """The error message for a misspelt `key`, with the likeliest of the `known` keys as a suggestion."""
    section, dot, name = key.rpartition(".")
    name = _OTHER_NAMES.get(name, name)
    # `epochs` is spelt right and only lacks its section. The student's comes before the teacher's, which is longer.
    misplaced = sorted((each for each in known if f".{each}".endswith(f".{name}")), key=lambda each: each.count("."))
    beside = [each for each in misplaced if each.startswith(section + dot)]
    close = beside or difflib.get_close_matches(key, known, n=1, cutoff=0.75) or misplaced
    return f"Unknown key {key}. " + (f"Did you mean {close[0]}?" if close else "Run with --help to see all keys.")


def _existing_path(values: Any, location: tuple[int | str, ...]) -> list[str]:
    """The config keys in an error's `location`, without the names of union members that pydantic inserts."""
    path = []
    for part in location:
        if isinstance(values, dict) and part in values:
            path.append(str(part))
            values = values[part]
    return path


def flatten(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """{"a": {"b": 1}} becomes {"a.b": 1}."""
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def unflatten(flat: Mapping[str, Any]) -> dict[str, Any]:
    """{"a.b": 1} becomes {"a": {"b": 1}}."""
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        *path, name = key.split(".")
        section = nested
        for step in path:
            section[step] = section.get(step) or {}
            section = section[step]
        section[name] = value
    return nested


def flat_values(section: Section) -> dict[str, Any]:
    """Plain JSON values under dotted keys, as they are spelt on the command line."""
    return flatten(section.model_dump(mode="json", by_alias=True))
