"""Sorting groups into panels, and giving each panel a title and each of its methods a name of its own."""

from collections import Counter
from collections.abc import Callable, Hashable

import pandas as pd

from rst.config import Data
from rst.errors import RstError
from rst.results.groups import Group
from rst.results.names import data_name, numbered
from rst.results.panels import Panel
from rst.results.runs import RunRecord
from rst.results.settings import in_order, partition, shown

MAX_PANELS = 100


def arrange(groups: list[Group], scores: pd.DataFrame, x: str | None, data_names: dict[RunRecord, str]) -> list[Panel]:
    """Groups that differ in `x`, the key on the user's axis, still share a panel. `data_names` are the user's."""
    parts = partition(groups, lambda group: _panel_key(group, x))
    if len(parts) > MAX_PANELS:
        raise RstError(
            f"These runs have {len(parts)} combinations of data, kind of threat and budget, and a report draws up to "
            f"{MAX_PANELS}. Name a folder inside this one, or choose runs with where=."
        )
    parts.sort(key=lambda part: (bool(part[0].other_test_set), _key(part)))
    titles = numbered(_title(part, data_names) for part in parts)
    uses = Counter(map(_key, parts))
    keys = [_key(part) + (f" (data.digest={_data(part[0])[1]})" if uses[_key(part)] > 1 else "") for part in parts]
    # Panels of trainings are numbered among themselves, so that evaluating a model later renames no figure.
    trained = sum(not part[0].other_test_set for part in parts)
    suffixes = _numbers(trained) + [("-saved" if trained else "") + each for each in _numbers(len(parts) - trained)]
    return [Panel(_named(part), scores, *names) for part, *names in zip(parts, titles, keys, suffixes, strict=True)]


def _numbers(count: int) -> list[str]:
    return [f"-{number}" if count > 1 else "" for number in range(1, count + 1)]


def _data(group: Group) -> tuple[str, str]:
    """The name and digest of the data that the group was tested on."""
    settings = group.runs[0].settings
    return shown(settings.get("data.name", "unknown data")), shown(settings.get("data.digest"))


def _panel_key(group: Group, x: str | None) -> Hashable:
    if not (group.origin and group.threat):
        return _data(group)
    return (
        None if x in [f"data.{key}" for key in Data.READING_KEYS] else group.settings.get("data.digest"),
        None if x in ("threat", "threat.name") else group.threat.kind,
        None if x == "budget" else group.origin.budget,
        group.other_test_set,
    )


def _shared(groups: list[Group], fact: Callable[[Group], object]) -> str:
    """The fact if all of the groups have the same, and else an empty text."""
    facts = set(map(fact, groups))
    return str(facts.pop()) if len(facts) == 1 else ""


def _facts(groups: list[Group]) -> tuple[str, str, str]:
    """The network, the kind of threat and the budget."""
    kind = _shared(groups, lambda group: group.threat and group.threat.kind)
    network = _shared([group for group in groups if not group.is_teacher], lambda group: group.network)
    return network, kind, _shared(groups, lambda group: group.values["budget"])


def _key(groups: list[Group]) -> str:
    first = groups[0]
    if not first.training:
        return f"Saved models on {_data(first)[0]}"
    network, kind, budget = _facts(groups)
    data = _shared(groups, lambda group: group.settings["data.name"])
    key = ", ".join(filter(None, (data, network, kind, budget and f"budget {budget}")))
    return f"{key}, tested on {_data(first)[0]} {first.other_test_set[:8]}" if first.other_test_set else key


def _title(groups: list[Group], data_names: dict[RunRecord, str]) -> str:
    first = groups[0]
    data = data_names.get(first.models[0].first) or data_name(first.models[0].first)
    if not first.training:
        return f"Saved models on {data}"
    network, kind, budget = _facts(groups)
    title = f"{network or 'Networks'} on {data if _shared(groups, lambda g: g.settings['data.name']) else 'all data'}"
    title += {"spatial": " under rotations and shifts", "": ""}.get(kind, f" under {kind} attacks")
    # Every run that chose no budget has the one called `paper`, whatever its size.
    title += "" if budget in ("paper", "") else f", at the {budget} budget"
    return f"{title}, tested on other images or weights" if first.other_test_set else title


def _family(group: Group) -> str:
    """The method's name without its details."""
    return group.name.partition(", ")[0] if group.training and not group.given_name else group.name


def _named(groups: list[Group]) -> list[Group]:
    """The groups in the order of their methods, which get their names.

    A method is an objective under one experiment, or what the user gave one name. Namesakes get a tag each.
    """

    def position(group: Group) -> tuple[object, ...]:
        return not group.is_teacher, group.uses_pool, group.trains_robustly, in_order(_family(group)), group.block

    def method(group: Group) -> Hashable:
        return (group.given_name or (_family(group), group.experiment)) if group.training else group

    parts = partition(sorted(groups, key=position), method)
    names = [_shared(part, lambda group: group.name) or _family(part[0]) for part in parts]
    tags = [""] * len(parts)
    candidates = [(g.experiment, g.file.parent.name, g.file.name and str(g.file), g.runs[0].place) for g, *_ in parts]
    for choices in zip(*candidates, strict=True):
        uses = Counter(zip(names, tags, strict=True))
        tags = [f" [{new}]" if uses[names[at], tags[at]] > 1 and new else tags[at] for at, new in enumerate(choices)]
    for part, name, tag in zip(parts, names, tags, strict=True):
        for group in part:
            group.method, group.name = name + tag, group.name + tag
    return [group for part in parts for group in part]
