"""Choosing runs by their settings, as the keys `where`, `baseline`, `names` and `data_name` do."""

from fractions import Fraction
from typing import Any

from rst.config._identity import recorded
from rst.errors import RstError
from rst.results.names import listed, network_name
from rst.results.runs import RunRecord
from rst.results.settings import completed, is_number, shown


class Conditions:
    """Such as `pool=none,seed=0,1,budget!=smoke`. Values with no key before them are experiments."""

    def __init__(self, option: str, text: str, runs: list[RunRecord]) -> None:
        """Refuse conditions that none of the `runs` meets. `option` is the command's key that `text` was given for."""
        self.text = text
        self._values: dict[str, list[str]] = {}
        key = "experiment"
        for word in text.split(","):
            if "=" in word:
                key, word = word.split("=", 1)
            self._values.setdefault(key.replace(" ", ""), []).append(word.strip())
        if not any(map(self.hold_for, runs)):
            found = []
            for key in (key.rstrip("!") for key in self._values):
                values = sorted(shown(value) for run in runs for value in _values_of(run, key))
                found.append(f"{key}={listed(values, 20, ',')}" if values else f"no setting {key}")
            raise RstError(f"{option}={text}: no finished run is like that. These runs have {' and '.join(found)}.")

    def hold_for(self, run: RunRecord) -> bool:
        for key, texts in self._values.items():
            matches = any(_is_equal(value, text) for value in _values_of(run, key.rstrip("!")) for text in texts)
            if matches == key.endswith("!"):
                return False
        return True


def chosen_names(option: str, text: str | None, runs: list[RunRecord]) -> dict[RunRecord, str]:
    """Each run's name by rules such as `pool=none: Baseline; rst_trades: Ours`.

    The first rule that holds counts, and one without a colon holds for every run.
    """
    names: dict[RunRecord, str] = {}
    for rule in filter(str.strip, (text or "").split(";")):
        condition, colon, name = rule.partition(":")
        chosen = filter(Conditions(option, condition.strip(), runs).hold_for, runs) if colon else runs
        names = dict.fromkeys(chosen, (name if colon else rule).strip()) | names
    return names


def _values_of(run: RunRecord, key: str) -> list[Any]:
    """The run's values of a key as the command line spells it; none if the key does not apply."""
    settings = completed(run.settings) if run.is_training else dict(run.settings)
    if key == "pool" and run.is_training:
        return [settings.get("pool.name") if recorded(settings, "pool.role") != "unused" else "none"]
    if key == "model" and run.is_training:
        return [network_name(run), recorded(settings, "model.architecture")]
    settings |= {"sweep": run.report.sweep, "folder": run.folder.name} | (run.origin.model_dump() if run.origin else {})
    return [settings[name] for name in (key, f"{key}.name", f"{key}.suite") if name in settings]


def _is_equal(value: Any, text: str) -> bool:
    try:
        return value == float(Fraction(text)) if is_number(value) else shown(value) == text
    except (ValueError, ArithmeticError):
        return False
