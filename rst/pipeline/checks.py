"""The warnings about a run's settings: keys that have no effect. Each warning has a key, by which code can find it."""

from collections import defaultdict
from collections.abc import Iterable

from rst.config import Schedule, TrainConfig
from rst.config._identity import KEYS
from rst.config._keys import declaration
from rst.config._schema import flat_values
from rst.objectives.optimization import OFFERED_KEYS, keys_taken
from rst.pipeline.plan import Plan
from rst.pipeline.run import RunWarning
from rst.pipeline.store.keys import facts_of

_DEFAULTS = flat_values(TrainConfig())


def setting_warnings(plan: Plan, asked: TrainConfig, user_set: Iterable[str]) -> list[RunWarning]:
    """One for each reason why keys that the user has set have no effect. `asked` is the config before `resolve`."""
    facts, values, by_reason = facts_of(plan), flat_values(asked), defaultdict(list)
    for key in dict.fromkeys(user_set):
        if key in values and values[key] != _DEFAULTS.get(key) and not _is_as_intended(key, values):
            by_reason[declaration(KEYS, key).why_unused(facts) or _why_overruled(key, plan.config)].append(key)
    warnings = [
        RunWarning(keys[0], f"{', '.join(keys)} {'has' if len(keys) == 1 else 'have'} no effect, since {reason}.")
        for reason, keys in by_reason.items()
        if reason
    ]
    if "beta" in facts.options["objective"] and facts.attacks and asked.objective.beta == 0:
        warnings.append(RunWarning("objective.beta", "objective.beta is 0, so the attack has no effect."))
    return warnings


def _is_as_intended(key: str, values: dict[str, object]) -> bool:
    """Whoever asks for no pool knows that there is none, and standard training follows the teacher's schedule."""
    is_followed = key.startswith("teacher.schedule.") and values.get(key.removeprefix("teacher.")) == values[key]
    return is_followed or (key, values[key]) == ("pool.name", "none")


def _why_overruled(key: str, config: TrainConfig) -> str | None:
    section, _, name = key.rpartition(".")
    if key == "attack.relative_step" and config.attack.relative_step is None:
        return "attack.step_size is set"
    if (
        section == "pool"
        and config.pool.role == "unlabelled"
        and name in ("soft", "min_confidence", "per_class", "select")
    ):
        return "the run has no teacher"
    schedule: Schedule | None = {"schedule": config.schedule, "teacher.schedule": config.teacher.schedule}.get(section)
    if schedule and schedule.target and name in OFFERED_KEYS and name not in keys_taken(schedule):
        return f"{schedule.target} does not get it"
    return None
