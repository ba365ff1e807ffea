"""Brings what any release stored up to date, as it is read. Every rule about older records is here.

The numbers in this file describe the past, so they stay as they are when today's defaults change.
"""

from collections.abc import Mapping
from typing import Any

from rst.config._identity import WHEN_ABSENT
from rst.config._schema import flatten, unflatten

_PAPER_RADII = (1 / 255, 2 / 255, 3 / 255, 4 / 255, 8 / 255, 0.0039, 0.0078, 0.0118, 0.0157, 0.031)
_LEAK_WARNINGS = (
    "test images also occur",
    "test images still occur",
    "near-duplicates of test images",
    "This run leaks",
)
_ONE_STEP_ATTACKS = {"fgsm": {"noise": 1.0, "relative_step": 1.25}, "nfgsm": {"noise": 2.0, "relative_step": 1.0}}


def upgrade(record: Mapping[str, Any]) -> dict[str, Any]:
    """A settings.json or a report.json, of a training or of an evaluation, in the form that this release writes.

    Its `settings` then have the values that were used, and `automatic` lists the keys whose values rst chose. A key
    that is still missing has the value in `WHEN_ABSENT`. The stored digests stay, since other records refer to them.
    """
    if "version.evaluation" in record.get("settings", {}) or "settings" not in record:
        return dict(record)
    return _from_0_3(record)


def _from_0_3(record: Mapping[str, Any]) -> dict[str, Any]:
    """Up to 0.3, a record had `null` or `auto` wherever the code chose a value later on."""
    settings = dict(record["settings"])
    chosen = _evaluation_choices(WHEN_ABSENT | settings)
    if record.get("kind") != "evaluate":
        chosen |= _training_choices(settings)
    settings |= chosen
    # A budget's choice of teacher had a key of its own, which `teacher.model` overrode.
    if budgets_teacher := settings.pop("teacher.default_model", None):
        settings["teacher.model"] = budgets_teacher
    # 0.3 corrected APGD under a narrowed threat.
    settings["version.evaluation"] = 2 if record.get("versions", {}).get("rst", "").startswith("0.3") else 1
    # These two forced the labelled set's class frequencies on the pool.
    if settings.get("pool.select") == "auto":
        settings["version.labels"] = 0
    if settings.get("teacher.name") == "semi_supervised":
        settings["version.teacher"] = 0
    upgraded = {**record, "settings": settings, "automatic": sorted(chosen)}
    if "warnings" in record:
        upgraded["leaks"] = [text for text in record["warnings"] if any(words in text for words in _LEAK_WARNINGS)]
    if isinstance(record.get("config"), dict):
        upgraded["precision_was_auto"] = record["config"].get("trainer", {}).get("precision") == "auto"
        upgraded["config"] = _config_of_0_3(record["config"], settings, chosen)
    return upgraded


def _config_of_0_3(config: dict[str, Any], settings: dict[str, Any], chosen: dict[str, Any]) -> dict[str, Any]:
    """The whole config, from which a run can be resumed."""
    values = {key: value for key, value in WHEN_ABSENT.items() if not key.startswith("version.")} | flatten(config)
    del values["teacher.default_model"]
    values |= chosen
    values |= {key: settings[key] for key in ("teacher.model", "pool.labels", "trainer.precision") if key in settings}
    if values["evaluation.suite"] == "auto":
        values["evaluation.suite"] = "grid" if values["threat.name"] == "spatial" else "pgd"
    # A step too small to cross the ball is now refused, so the evaluation that is still to come chooses its own.
    steps, step_size, epsilon = (values[key] for key in ("evaluation.steps", "evaluation.step_size", "threat.epsilon"))
    if steps and step_size and epsilon and steps * step_size < epsilon:
        values["evaluation.step_size"] = None
    is_own_schedule = config.get("schedule") != config.get("teacher", {}).get("schedule")
    if "guard" not in config and values["objective.name"] == "standard" and is_own_schedule:
        # 0.1 drew such a training's random numbers as a student's. Naming the loss's class still has that effect.
        values["objective._target_"] = values["objective._target_"] or "rst.objectives.Standard"
    # These releases trained on all the images that they were given.
    return unflatten(values | {"allow_leak": True})


def _training_choices(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The values that 0.1 to 0.3 chose, for the keys that applied to this run."""
    values, chosen = {**WHEN_ABSENT, **settings}, dict[str, Any]()
    if "attack.batch_statistics" in settings:
        chosen |= _attack_choices(values, takes_steps="attack.steps" in settings)
    for key in ("objective.lambda_natural", "objective.lambda_robust"):
        if values[key] == "auto":
            chosen[key] = min(0.9, 1 / values["data.subsample"])
    if "model.lineage" in settings and values["model.activation"] is None:
        chosen["model.activation"] = "silu" if values["model.lineage"] == "deepmind" else "relu"
    is_supervised = "teacher.schedule.epochs" in settings and values["teacher.name"] == "scratch"
    if is_supervised and values["teacher.augment"] is None:
        chosen["teacher.augment"] = values["data.augment"]
    has_teachers_network = "teacher.schedule.epochs" in settings and not (
        values["teacher.model"] or values["teacher.default_model"]
    )
    if values["model.from_teacher"] and has_teachers_network and settings.get("model.normalize") is False:
        chosen["model.normalize"] = True
    if "selection.steps" in settings and values["threat.epsilon"]:
        chosen["selection.relative_step"] = (
            _evaluation_step(values, values["selection.steps"]) / values["threat.epsilon"]
        )
    if values["awp.enabled"] and values["awp.start_epoch"] >= values["schedule.epochs"]:
        # It was asked for, but the training ended before it began.
        chosen["awp.enabled"] = False
    elif values["awp.enabled"] and values["awp.gamma"] is None and values["objective._target_"] is None:
        chosen["awp.gamma"] = 0.005 if values["objective.name"] == "trades" else 0.01
    return chosen


def _attack_choices(values: Mapping[str, Any], *, takes_steps: bool) -> dict[str, Any]:
    name, steps, epsilon = values["attack.name"], values["attack.steps"], values["threat.epsilon"]
    sizes = {f"attack.{key}": value for key, value in _ONE_STEP_ATTACKS.get(name, {}).items()}
    chosen: dict[str, Any] = {key: value for key, value in sizes.items() if values[key] is None}
    relative_step = values["attack.relative_step"]
    if takes_steps and name == "pgd" and values["attack.step_size"] is None:
        is_papers = _has_paper_radius(values) and steps == 10 and values["attack.start"] == "gaussian"
        step_size = 0.007 if is_papers else epsilon * min(1, 2.5 / steps)
        chosen["attack.step_size"] = step_size if relative_step is None else relative_step * epsilon
    # PGD was checked only if its step was given as a multiple of ε. A user's attack decides for itself.
    if values["guard.enabled"] == "auto" and name != "custom":
        chosen["guard.enabled"] = name in _ONE_STEP_ATTACKS or (takes_steps and steps < 5 and relative_step is not None)
    return chosen


def _evaluation_choices(values: Mapping[str, Any]) -> dict[str, Any]:
    if (
        values["evaluation.suite"] != "pgd"
        or values["evaluation.step_size"] is not None
        or not values["threat.epsilon"]
    ):
        return {}
    return {"evaluation.step_size": _evaluation_step(values, values["evaluation.steps"])}


def _evaluation_step(values: Mapping[str, Any], steps: int) -> float:
    return 0.01 if _has_paper_radius(values) and steps == 40 else values["threat.epsilon"] / 4


def _has_paper_radius(values: Mapping[str, Any]) -> bool:
    return values["threat.name"] == "linf" and any(abs(values["threat.epsilon"] - each) < 1e-6 for each in _PAPER_RADII)
