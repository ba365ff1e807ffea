"""A *panel* is the groups that stand in one table: they share data, kind of threat and budget."""

from collections import Counter
from collections.abc import Iterable
from functools import cached_property

import pandas as pd

from rst.config._identity import WHEN_ABSENT, recorded
from rst.results.columns import Column, assign_columns
from rst.results.groups import Group
from rst.results.names import heading, listed, lower_first
from rst.results.scores import averaged
from rst.results.settings import differing, in_order, partition, shown
from rst.results.variation import AUTOMATIC, BLOCK, settings_frame, telling, varying

_MAX_KEYS_IN_A_NAME = 2
# On an axis of labels a line may join runs of other lengths, since fewer labels are learnt in fewer steps.
_LENGTHS = ("schedule.epochs", "schedule.epoch_size")


class Panel:
    """One table's groups, with their part of the frame of scores.

    Attributes:
        title: What readers see.
        key: What the CSV files have in its place.
        suffix: The end of its files' names, where a report has several panels.
        rows: The groups in the table's order: block by block, and within a block by method and then by setting.
        groups: The same, less the teachers.
        methods: The groups of each method, by its name.
        settings: The `settings_frame` of the rows.
        told_by: The keys that tell rows of one name and block apart.
        scores: Their scores, with the `column` of each.
        means: The scores' statistics over seeds.
        kept: The means of the models that the runs kept, less the teachers.
    """

    def __init__(self, groups: list[Group], scores: pd.DataFrame, title: str, key: str, suffix: str = "") -> None:
        """`groups` are in the order of their methods."""
        self.title, self.key, self.suffix = title, key, suffix
        self.settings = settings_frame(groups)
        namesakes = [part for part in partition(groups, lambda group: group.name) if len(part) > 1]
        self.told_by = list(dict.fromkeys(key for part in namesakes for key in telling(self.settings.loc[part])))
        rank = {method: at for at, method in enumerate(dict.fromkeys(group.method for group in groups))}

        def position(group: Group) -> tuple[object, ...]:
            values = [in_order(group.values.get(key)) for key in self.told_by]
            return group.block, rank[group.method], in_order(group.name), values

        self.rows = sorted(groups, key=position)
        self.groups = [group for group in self.rows if not group.is_teacher]
        in_rank = sorted(self.groups, key=lambda group: rank[group.method])
        self.methods = {part[0].method: part for part in partition(in_rank, lambda group: group.method)}
        self.scores, self.columns = assign_columns(pd.DataFrame({"group": self.rows}).merge(scores, on="group"))
        self.means = averaged(self.scores, ["group", "column", "is_last", "measure"])
        self.kept = self.means[~self.means.is_last & self.means.group.isin(self.groups)]
        self.threats = sorted({group.threat for group in groups if group.threat})
        self.is_of_trainings = not groups[0].other_test_set

    @cached_property
    def varied(self) -> dict[str, list[str]]:
        """For each method, the keys that it varies."""
        return {method: varying(self.settings.loc[groups]) for method, groups in self.methods.items()}

    @cached_property
    def all_varied(self) -> list[str]:
        return list(dict.fromkeys(key for keys in self.varied.values() for key in keys))

    @cached_property
    def between_methods(self) -> list[str]:
        """The keys that no method varies but on which the methods disagree, less those that other things stand for."""
        named = ("objective.name", "objective._target_", "pool.role", "threat.", "data.subsample", "code.")
        keys = [key for key in varying(self.settings.loc[self.groups]) if key not in self.all_varied]
        return [key for key in keys if not key.startswith(named) and self.varies(key)]

    def varies(self, key: str) -> bool:
        """Whether one of the groups' `values` has several among those that it applies to."""
        return len({shown(values[key]) for group in self.groups if key in (values := group.values)}) > 1

    @cached_property
    def robust(self) -> list[Column]:
        """The columns other than standard accuracy. The attack that most trainings ended with comes first."""
        kept = self.scores[~self.scores.is_last & self.scores.group.isin(self.groups)]
        of_trainings = Counter(kept.column[kept.has_outcomes & kept.run.map(lambda run: run.is_training)])
        of_all = Counter(kept.column)
        columns = [column for column in self.columns if column.measure.kind != "standard" and of_all[column]]
        return sorted(columns, key=lambda each: (each.measure.kind != "attacked", -of_trainings[each], -of_all[each]))

    @cached_property
    def ranked(self) -> list[Group]:
        """From the most robust group to the least."""
        robust = self.kept[self.kept.column.isin(self.robust[:1])].sort_values("mean", ascending=False, kind="stable")
        return list(dict.fromkeys([*robust.group, *self.groups]))

    def by_column(self, means: pd.DataFrame) -> pd.DataFrame:
        """The means in the order of their columns."""
        return pd.DataFrame({"column": self.columns}).merge(means)

    def lines(self, x: str) -> dict[Group, int]:
        """For each row, a number that it shares with those of its method that differ from it in `x` alone."""
        section = x.partition(".")[0]
        free = [key for key in self.settings if key in (x, section) or key.startswith(f"{x}.")]
        free += ["pool.digest"] if section in ("data", "pool") else []
        if x == "data.subsample":
            free += [key for key in self.settings if key.endswith(_LENGTHS) and key not in self.told_by]
        # A run that is older than a key lacks it, which is no reason to break a line.
        fixed = self.settings.fillna({key: shown(WHEN_ABSENT.get(key)) for key in self.settings})
        fixed, numbers = fixed.drop(columns=free, errors="ignore"), dict[object, int]()
        return {group: numbers.setdefault((group.method, *rest), len(numbers)) for group, *rest in fixed.itertuples()}

    def variants(self, *known: str) -> dict[Group, str]:
        """What tells each row from its method's others besides the `known` keys, such as `500 labels, β = 6`."""
        sections = {key.partition(".")[0] for key in known}
        block = [key for key in BLOCK[::-1] if key not in {*known, *sections} and self.varies(key)]
        # Along the width of a network, its name changes too.
        settings = self.settings.drop(columns="model", errors="ignore") if "model" in sections else self.settings
        texts = {}
        for method in partition(self.rows, lambda group: group.method):
            own = settings.loc[method]
            keys = telling(own, [*BLOCK, *(key for key in known if key in own)]) if method[1:] else []
            # Of many keys, each group names only those in which it is not as most of the method's are.
            usual = own[keys].fillna("").mode().iloc[0] if len(keys) > _MAX_KEYS_IN_A_NAME else {}
            for group in method:
                unusual = [key for key in keys if own.at[group, key] not in (AUTOMATIC, usual.get(key))]
                texts[group] = ", ".join(_described(group, key) for key in [*block, *unusual] if key in group.values)
        return texts

    @cached_property
    def full_names(self) -> dict[Group, str]:
        return {group: with_variant(group, variant) for group, variant in self.variants().items()}

    @cached_property
    def names_in_block(self) -> dict[Group, str]:
        """Each row's name among those with the same threat and number of labels."""
        return {group: with_variant(group, variant) for group, variant in self.variants(*BLOCK).items()}

    @cached_property
    def spellings(self) -> dict[Group, str]:
        """Each group's method as the command line spells it, such as `pgd_at (objective.beta=1)`, for scripts."""
        spelt = {group: group.method for group in self.rows}
        for alike in partition((group for group in self.groups if group.origin), lambda group: group.experiment):
            recipes = {group: self.recipe(group) for group in alike}
            keys = differing(*recipes.values())
            for group, recipe in recipes.items():
                words = ", ".join(f"{key}={shown(recorded(recipe, key))}" for key in keys)
                spelt[group] = f"{group.experiment} ({words})" if keys else group.experiment
        return spelt

    def recipe(self, group: Group) -> dict[str, object]:
        """The group's settings, less the threat, the number of labels, the data's digest and what rst chose."""
        chosen = [key for key in group.automatic if key in self.settings and self.settings.at[group, key] == AUTOMATIC]
        free = {"data.subsample", "data.digest", *chosen}
        return {key: value for key, value in group.settings.items() if not (key in free or key.startswith("threat."))}

    def lacking(self, groups: Iterable[Group], among: Iterable[Group], what: str) -> list[str]:
        """A clause that says that those of the `groups` which are not `among` the others have no `what`, or none."""
        found = set(among)
        names = list(dict.fromkeys(self.full_names[group] for group in groups if group not in found))
        return [f"{listed(names, separator='; ')} {'have' if names[1:] else 'has'} no {what}"] if names else []

    def gaps(self) -> list[str]:
        """Notes on what each method lacks of the seeds, threats and numbers of labels that the other methods have."""
        blocks = {part[0].block: part for part in partition(self.groups, lambda group: group.block)}
        seeds = {block: {seed for group in part for seed in group.seeds} for block, part in blocks.items()}
        notes, variants, keys = [], self.variants(), [key for key in BLOCK[::-1] if self.varies(key)]
        for method, groups in self.methods.items() if self.is_of_trainings else ():
            holes = [
                f"seed={','.join(map(str, sorted(lacking)))}{' at ' if variants[group] else ''}{variants[group]}"
                for group in groups
                if (lacking := seeds[group.block] - group.seeds)
            ]
            # Another of the paper's sweeps was never meant to have this method.
            covered, sweeps = {group.block for group in groups}, sweeps_of(groups)
            others = [part[0] for block, part in blocks.items() if block not in covered and sweeps_of(part) & sweeps]
            # With all labels in use, no images are left to hold out as a pool.
            needs_spare_images = groups[0].uses_pool and groups[0].settings.get("pool.name") == "heldout"
            holes += [
                f"every seed at {', '.join(_described(first, key) for key in keys)}"
                for first in others
                if not (needs_spare_images and first.settings["data.subsample"] == 1)
            ]
            notes += [f"Missing: {method} lacks {listed(holes, separator='; ')} ({self.title})."] if holes else []
        return notes


def sweeps_of(groups: list[Group]) -> set[str | None]:
    """The ready-made sweeps that the groups' runs were part of. None stands for any other command."""
    return {run.report.sweep for group in groups for run in group.runs}


def with_variant(group: Group, variant: str) -> str:
    return ", ".join(filter(None, (group.method, variant))) + group.mark


def _described(group: Group, key: str) -> str:
    if key == "data.subsample":
        return f"{group.cell(key)} labels"
    return group.cell(key) if key in ("threat", "model") else f"{lower_first(heading(key))} = {group.cell(key)}"
