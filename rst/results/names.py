"""What readers see in place of a method's, a network's or a key's spelling."""

import re

from rst.results.runs import Record
from rst.results.settings import Settings, shown, value_of

_HALF_CLEAN = ", half clean"
# Reports of version 0.1 carry no names.
_RELEASED_METHODS = {"standard": "standard training", "pgd_at": f"PGD-AT{_HALF_CLEAN}", "trades": "TRADES"}
_HEADINGS = {
    "objective.beta": "β",
    "objective.lambda_natural": "λ natural",
    "objective.lambda_robust": "λ robust",
    "objective.label_smoothing": "Label smoothing",
    "attack.name": "Training attack",
    "attack.steps": "Attack steps",
    "attack.sigma": "σ",
    "averaging.decay": "Averaging",
    "awp.enabled": "AWP",
    "model.depth": "Depth",
    "model.width": "Width",
    "schedule.batch_size": "Batch size",
    "schedule.epochs": "Epochs",
    "schedule.learning_rate": "Learning rate",
    "schedule.optimizer": "Optimiser",
    "schedule.weight_decay": "Weight decay",
    "teacher.name": "Teacher",
}


def method_name(record: Record) -> str:
    """Such as RST + TRADES. What follows a comma is a remark, which may change with the method's settings."""
    settings = record.settings
    objective, target = value_of(settings, "objective.name"), value_of(settings, "objective._target_")
    name = record.report.method or _class_name(target) or _RELEASED_METHODS.get(objective, shown(objective))
    if name.endswith(_HALF_CLEAN) and (beta := value_of(settings, "objective.beta")) != 0.5:
        name = f"{name.removesuffix(_HALF_CLEAN)}, {100 * (1 - beta):.3g}% clean"
    role = value_of(settings, "pool.role")
    if role == "pseudo_labelled":
        return f"RST + {name}" if trains_robustly(settings) else "Self-training"
    return capitalised(name) if role == "unused" else f"Unlabelled pool + {name}"


def trains_robustly(settings: Settings) -> bool:
    return value_of(settings, "objective.name") != "standard" or value_of(settings, "objective._target_") is not None


def network_name(record: Record) -> str:
    size = (shown(value_of(record.settings, f"model.{key}")) for key in ("depth", "width"))
    target = value_of(record.settings, "model._target_")
    return record.report.network or _class_name(target) or "WRN-{}-{}".format(*size)


def _class_name(target: object) -> str:
    return re.split("[.:]", str(target or ""))[-1]


def heading(key: str) -> str:
    """The field's word for a setting, or else its key."""
    return _HEADINGS.get(key, key)


def lower_first(words: str) -> str:
    """For a heading inside a sentence. One in capitals, such as AWP, stays."""
    return words[0].lower() + words[1:] if words[1:2].islower() else words


def capitalised(name: str) -> str:
    """`fast` becomes `Fast`, but a name with capitals of its own, such as `myLoss`, is left alone."""
    return name.capitalize() if name.islower() else name


def slug(text: str) -> str:
    """For a file's name."""
    return re.sub(r"[^\w.-]+", "_", text.replace("ℓ∞", "linf").replace("ℓ", "l"), flags=re.ASCII).strip("_")[:80]
