"""What readers see in place of the spelling of a method, a network, a data set, a key or a value."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

from rst._runtime.validation import trains_robustly
from rst.config._identity import recorded
from rst.results.runs import RunRecord
from rst.results.settings import Settings, shown

ABSENT = "–"
_HALF_CLEAN = ", half clean"
# Reports of version 0.1 carry no names.
_RELEASED_METHODS = {"standard": "standard training", "pgd_at": f"PGD-AT{_HALF_CLEAN}", "trades": "TRADES"}
# These are methods of their own, and not robust self-training with another loss.
_DEFINED_WITH_A_POOL = ("srst_awr", "semi_supervised")
_DISTILLING = ("rslad", "adaad")
_DATA_SETS = {"cifar10": "CIFAR-10", "cifar100": "CIFAR-100", "svhn": "SVHN", "digits": "the digits"}
HEADINGS = {
    "model": "Network",
    "teacher.name": "Teacher",
    "attack.name": "Training attack",
    "schedule.optimizer": "Optimiser",
    "objective.beta": "β",
    "objective.lambda_natural": "λ natural",
    "objective.lambda_robust": "λ robust",
    "attack.sigma": "σ",
    "averaging.decay": "Averaging",
    "awp.enabled": "AWP",
    "data.augment": "Augmentation",
    "data.subsample": "Labels",
    "model.from_teacher": "Starts from teacher",
    "model.normalize": "Normalised input",
    "selection.fraction": "Validation fraction",
    "pool.select": "Pool selection",
    "pool.soft": "Soft labels",
    "pool.digest": "Pool images",
    "schedule.shape": "Schedule",
}


def method_name(run: RunRecord) -> str:
    """Such as RST + TRADES. What follows a comma is a detail, which may change with the method's settings."""
    settings = run.settings
    objective, target = recorded(settings, "objective.name"), recorded(settings, "objective._target_")
    name = run.report.method or _class_name(target) or _RELEASED_METHODS.get(objective, shown(objective))
    if name.endswith(_HALF_CLEAN) and (beta := recorded(settings, "objective.beta")) != 0.5:
        name = f"{name.removesuffix(_HALF_CLEAN)}, {100 * (1 - beta):.3g}% clean"
    if trains_robustly(settings) and is_worst_of(settings):
        family, comma, details = name.replace("PGD-AT", "spatial AT").partition(", ")
        name = f"{family}, {attack_name(settings)}{comma}{details}"
    return _with_pool(name, None if target else objective, recorded(settings, "pool.role"))


def _with_pool(name: str, objective: str | None, role: str) -> str:
    if role == "unused" or objective in _DEFINED_WITH_A_POOL:
        return capitalised(name)
    if objective in _DISTILLING:
        return f"Pool + {name}"
    if role == "pseudo_labelled":
        return "Self-training" if objective == "standard" else f"RST + {name}"
    return f"Unlabelled pool + {name}"


def is_worst_of(settings: Settings) -> bool:
    """Under rotations and shifts, `attack=pgd` takes no gradient: it keeps the worst of a few random draws."""
    return recorded(settings, "threat.name") == "spatial" and recorded(settings, "attack.name") == "pgd"


def attack_name(settings: Settings) -> str:
    """The training attack, such as PGD-10."""
    if is_worst_of(settings):
        tries = recorded(settings, "attack.tries")
        return "random" if tries == 1 else f"worst of {tries}"
    names = {"pgd": f"PGD-{recorded(settings, 'attack.steps')}", "fgsm": "FGSM", "nfgsm": "N-FGSM"}
    name = shown(recorded(settings, "attack.name"))
    return _class_name(recorded(settings, "attack._target_")) or names.get(name, name)


def network_name(run: RunRecord) -> str:
    size = (shown(recorded(run.settings, f"model.{key}")) for key in ("depth", "width"))
    return run.report.network or _class_name(recorded(run.settings, "model._target_")) or "WRN-{}-{}".format(*size)


def data_name(run: RunRecord) -> str:
    """A published data set's name, or else that of the folder with the user's images."""
    return _DATA_SETS.get(shown(run.settings.get("data.name"))) or run.data_folder or "custom data"


def _class_name(target: object) -> str:
    return re.split("[.:]", str(target or ""))[-1]


def heading(key: str) -> str:
    """The field's word for a setting, or else its key in words: `Teacher epochs` for teacher.schedule.epochs."""
    section, _, rest = key.partition(".")
    if section in ("code", "version"):
        return capitalised(f"{rest.partition('.')[0]} {section}")
    words = re.sub(r"^(model|objective|data)\.(?!arguments|_target_|name)|schedule\.(?!_target_)|arguments\.", "", key)
    words = words.removesuffix(".name").replace("_target_", "class")
    return HEADINGS.get(key) or capitalised(re.sub("[._]+", " ", words))


def in_words(value: Any) -> str:
    """A setting's value, for a table or a legend."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return " + ".join(map(shown, value)) or "none"
    return "default" if value is None else shown(value)


def lower_first(words: str) -> str:
    """For a heading inside a sentence. One in capitals, such as AWP, stays."""
    return words[0].lower() + words[1:] if words[1:2].islower() else words


def capitalised(name: str) -> str:
    """`fast` becomes `Fast`, but a name with capitals of its own, such as `myLoss`, is left alone."""
    return name[:1].upper() + name[1:] if name.partition(" ")[0].islower() else name


def numbered(names: Iterable[str]) -> list[str]:
    """The names, with a number after each that repeats an earlier one."""
    uses, distinct = Counter[str](), []
    for name in names:
        uses[name] += 1
        distinct.append(name if uses[name] == 1 else f"{name} no. {uses[name]}")
    return distinct


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(texts: Iterable[str], most: int = 6, separator: str = ", ") -> str:
    """The first few different texts, and how many more there are."""
    texts = list(dict.fromkeys(texts))
    return separator.join(texts[:most]) + (f" and {len(texts) - most:,} more" if len(texts) > most else "")


def slug(text: str) -> str:
    """For a file's name."""
    return re.sub(r"[^\w.-]+", "_", text.replace("ℓ∞", "linf").replace("ℓ", "l"), flags=re.ASCII).strip("_")[:80]
