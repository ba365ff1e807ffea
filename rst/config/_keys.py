"""How a config key is declared: its default, its line of help, which stage it affects and when it applies.

Hydra's defaults, `--help`, the manual's table of keys, the digests of stored work and the warning "KEY has no effect"
are all derived from that one declaration.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

from pydantic import Field

from rst.config._schema import Section

if TYPE_CHECKING:
    from rst.config._train import TrainConfig

Affects = Literal["teacher", "student", "evaluation", "nothing"]
"""The first stage whose result the key can change; each stage feeds the next. A key that only says where or how to read
files affects `nothing`, because the digest of what was read stands in for it."""


@dataclass(frozen=True)
class Facts:
    """What is known about a run once its components are built. A key's conditions are tested against this."""

    config: "TrainConfig"
    attacks: bool
    """Whether the objective perturbs images."""
    has_teacher: bool
    options: Mapping[str, Collection[str]]
    """For a section that chooses a component, such as `attack`: the keys that the chosen component accepts."""


class When(NamedTuple):
    """A condition under which a key has an effect."""

    holds: Callable[[Facts, str], bool]
    """Tests the condition, given the facts and the key's dotted name."""
    otherwise: str
    """Completes "KEY has no effect, since …". `{section}` stands for the key's section."""


def when(holds: Callable[[Facts], object], otherwise: str) -> When:
    """A condition that depends on the run alone, and not on the key."""
    return When(lambda facts, _: bool(holds(facts)), otherwise)


def _is_accepted(facts: Facts, key: str) -> bool:
    section, _, name = key.rpartition(".")
    return name in facts.options[section]


IF_TAKEN = When(_is_accepted, "the chosen {section} does not take it")
IF_ATTACKING = when(lambda facts: facts.attacks, "the objective makes no attack")
IF_POOL = when(lambda facts: facts.config.pool.role != "unused", "the experiment uses no pool")
IF_TEACHER = when(lambda facts: facts.has_teacher, "the run has no teacher")


@dataclass(frozen=True)
class _Effect:
    affects: Affects | None
    conditions: tuple[When, ...]


def key(default: Any, help: str, *conditions: When, affects: Affects | None = None, alias: str | None = None) -> Any:
    """Declare a field of a section.

    A new key also needs a line in when_absent.json, with the value that describes the runs from before it existed.

    Args:
        default: `...` makes the key required.
        help: One line, for `--help` and the manual.
        *conditions: When the key has an effect. Its section's conditions apply too.
        affects: The first stage whose result it can change. By default it is that of its section.
        alias: Its name on the command line, where that cannot be a field's name, such as `_target_`.
    """
    field: Any = Field(default, description=help, alias=alias)
    field.metadata.append(_Effect(affects, conditions))
    return field


class Key(NamedTuple):
    """A declared key or section, with what it inherits from the sections above it."""

    name: str
    """Dotted, as on the command line."""
    help: str
    affects: Affects
    conditions: tuple[When, ...]
    is_text: bool = False
    """Whether its value is a path or free text, which must stay as it was typed."""

    def why_unused(self, facts: Facts) -> str | None:
        """Why the key has no effect on this run, or None where it applies."""
        reasons = (each.otherwise for each in self.conditions if not each.holds(facts, self.name))
        return next((reason.format(section=self.name.rpartition(".")[0]) for reason in reasons), None)


def declared_keys(schema: type[Section], parent: Key | None = None) -> Iterator[Key]:
    """Every section and key of `schema`; a section comes before its keys."""
    parent = parent or Key("", "", "student", ())
    for name, field in schema.model_fields.items():
        effect = next((each for each in field.metadata if isinstance(each, _Effect)), _Effect(None, ()))
        dotted = f"{parent.name}.{field.alias or name}".lstrip(".")
        affects, conditions = effect.affects or parent.affects, parent.conditions + effect.conditions
        own = Key(dotted, field.description or "", affects, conditions, _is_text(field.annotation))
        yield own
        if (
            isinstance(field.annotation, type)
            and not get_args(field.annotation)
            and issubclass(field.annotation, Section)
        ):
            yield from declared_keys(field.annotation, own)


def _is_text(annotation: Any) -> bool:
    if get_origin(annotation) is Annotated:
        return _is_text(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return all(each is NoneType or _is_text(each) for each in get_args(annotation))
    return annotation in (str, Path)


def declaration(keys: Mapping[str, Key], name: str) -> Key:
    """Look up a key. An undeclared one, such as `model.arguments.hidden`, behaves as its nearest declared parent."""
    while name not in keys and "." in name:
        name = name.rpartition(".")[0]
    return keys.get(name) or Key(name, "", "student", ())


def defaults_of(schema: type[Section]) -> dict[str, Any]:
    """The schema's defaults as nested plain values, with Hydra's `???` for required keys."""
    values = schema.model_construct().model_dump(mode="json", by_alias=True, warnings=False)
    return {name: "???" for name, field in schema.model_fields.items() if field.is_required()} | values
