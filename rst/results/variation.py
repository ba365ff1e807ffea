"""Which settings vary among groups, and the fewest that tell them apart."""

from collections.abc import Sequence

import pandas as pd

from rst.config._identity import recorded
from rst.results.groups import Group
from rst.results.names import HEADINGS
from rst.results.settings import differing, hashable, partition, shown

AUTOMATIC = "\0"
"""Stands for a value that rst chose, and that so follows from other settings. No value's text can equal it."""
BLOCK = ["threat", "data.subsample"]
# These choose a component, and the component's other keys come with it.
_CHOICES = (".name", "._target_", ".optimizer")


def settings_frame(groups: list[Group]) -> pd.DataFrame:
    """A row for each group, with the text of each of its settings, and NaN where one does not apply.

    The columns `threat` and `model` have the threat and the network as a whole.
    """
    rows = {}
    for method in partition(groups, lambda group: group.method):
        texts = {group: {key: shown(value) for key, value in group.values.items()} for group in method}
        # A value that was typed for one group is the same choice in another, where rst happened to make it.
        typed = {item for group in method for item in texts[group].items() if item[0] not in group.automatic}
        for group in method:
            rows[group] = {key: text if (key, text) in typed else AUTOMATIC for key, text in texts[group].items()}
        # Where rst chose differently for the same command, as on another device, only its choice tells the two apart.
        for twins in partition(method, lambda group: hashable(rows[group])):
            for key in differing(*(group.settings for group in twins)) if twins[1:] else ():
                for group in twins:
                    rows[group][key] = shown(recorded(group.settings, key))
    frame = pd.DataFrame([rows[group] for group in groups], index=groups, dtype=object)
    # Most keys have one value throughout, and leaving them out keeps a large sweep quick.
    keys = {*frame.columns[frame.nunique(dropna=False) > 1], *BLOCK} - {"data.digest", "pool", "experiment"}
    return frame.reindex(columns=sorted(keys)).astype(object)


def varying(settings: pd.DataFrame) -> list[str]:
    """The keys that have several values among the groups that they apply to."""
    # An argument of a user's class has no declared default, so leaving it out is a value of its own.
    counts = settings.nunique() + (settings.isna().any() & settings.columns.str.contains(".arguments.", regex=False))
    return [key for key in settings.columns[counts > 1] if key not in ("threat", "model", "budget")]


def telling(settings: pd.DataFrame, known: Sequence[str] = BLOCK) -> list[str]:
    """The keys that tell the groups apart together with the `known` ones, less those that only change with them."""
    keys, distinct = list(known), len(settings.drop_duplicates(list(known)))
    candidates = settings.columns[settings.nunique(dropna=False) > 1] if distinct < len(settings) else []
    for key in sorted(candidates, key=lambda key: (key != "model", not key.endswith(_CHOICES), key not in HEADINGS)):
        if (more := len(settings.drop_duplicates([*keys, key]))) > distinct:
            keys, distinct = [*keys, key], more
    return keys[len(known) :]
