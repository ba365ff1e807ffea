"""Which settings go into the keys of a run and of a teacher: those that affect the result, and nothing else."""

from pathlib import Path
from typing import Any

from rst._runtime.storage import file_digest
from rst.attacks.building import search_options
from rst.config._identity import KEYS, STAGE_VERSIONS, Identity, affects
from rst.config._keys import Facts, declaration
from rst.config._schema import flat_values, flatten
from rst.errors import RstError
from rst.evaluation.suite import suite_options
from rst.pipeline.build import objective_class
from rst.pipeline.inputs import Inputs, data_digest
from rst.pipeline.networks import model_options, weight_files
from rst.pipeline.plan import CheckpointTeacher, Plan, Training
from rst.pipeline.store.run_folder import MODEL_FILE


def identify(plan: Plan, inputs: Inputs, cache: Path) -> Identity:
    """The settings that apply to the run, with digests in place of its files and images."""
    config, facts = plan.config, facts_of(plan)
    settings = flat_values(config) | {
        "data.digest": data_digest(inputs.dataset),
        "trainer.processes": config.trainer.processes,
        **({"pool.digest": inputs.pool_digest} if inputs.pool_digest else {}),
        **inputs.left_out,
        **_versions(plan),
    }
    files = weight_files(config.model)
    if isinstance(plan.teacher, CheckpointTeacher):
        files["teacher.checkpoint"] = plan.teacher.path
    settings |= {key: checkpoint_digest(path, cache, key) for key, path in files.items()}
    applying = (key for key in settings if affects(key) != "nothing" and not declaration(KEYS, key).why_unused(facts))
    return Identity({key: settings[key] for key in applying})


def teacher_settings(training: Training, cache: Path) -> dict[str, Any]:
    """The settings that decide a training in the teacher's role, under the keys that a student would have."""
    model, is_idle = training.model, {"pool_fraction"} if not training.uses_pool else None
    sections = {
        "model": model.model_dump(mode="json", by_alias=True, include=set(model_options(model))),
        "objective": training.objective.model_dump(include={"name", "label_smoothing"}),
        "schedule": training.schedule.model_dump(mode="json", by_alias=True, exclude=is_idle),
        "trainer": training.trainer.model_dump(mode="json") | {"processes": training.trainer.processes},
        "data": training.augmentation,
        "seed": training.seed,
        "teacher.recalibrate": training.recalibrate,
    }
    settings = {key: value for key, value in flatten(sections).items() if affects(key) != "nothing"}
    return settings | {key: checkpoint_digest(path, cache, key) for key, path in weight_files(model).items()}


def checkpoint_digest(checkpoint: Path, cache: Path, key: str = "teacher.checkpoint") -> str:
    file = checkpoint / MODEL_FILE if checkpoint.is_dir() else checkpoint
    if not file.is_file():
        raise RstError(f"{key}={checkpoint} is neither a file nor a finished run.")
    return file_digest(file, cache)


def facts_of(plan: Plan) -> Facts:
    """What decides whether a key applies to the run."""
    config = plan.config
    options = {
        "model": model_options(config.model),
        # The teacher's probabilities, which `reference` asks for, reach a user's objective in its batches.
        "objective": objective_class(config.objective).config_keys + ("reference",) * bool(config.objective.target),
        "attack": search_options(config.attack, config.threat),
        "evaluation": suite_options(config.evaluation, config.threat),
    }
    return Facts(config, config.attacks_in_training, plan.teacher is not None, options)


def _versions(plan: Plan) -> dict[str, int]:
    """Those of the stages that the run has."""
    stages = {
        "version.teacher": plan.teacher is not None or plan.student.role == "teacher",
        "version.labels": plan.labels.source == "teacher",
        "version.student": plan.student.role == "student",
        "version.evaluation": True,
    }
    return {key: STAGE_VERSIONS[key] for key, has_stage in stages.items() if has_stage}
