"""What `rst.evaluate` does: a checkpoint and a config in, a folder with report.json out."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from rst._runtime.hardware import describe_hardware, versions
from rst._runtime.storage import default_cache_dir, digest_of, file_digest
from rst._runtime.tracking import wandb_run
from rst._runtime.world import World
from rst.config import Logger
from rst.config._evaluate import EvaluateConfig
from rst.config._keys import IF_TAKEN, declared_keys, defaults_of
from rst.config._schema import flat_values, flatten
from rst.data.classes import with_classes_of_model
from rst.data.image_set import ImageSet
from rst.data.read_log import ReadLog
from rst.evaluation import Suite, check_suite, evaluate, suite_from_config, threat_from_config
from rst.evaluation.certify import sigma_warnings
from rst.evaluation.outputs import FIGURES
from rst.evaluation.suite import suite_options
from rst.models.exporting import check_export
from rst.models.loading import Checkpoint
from rst.pipeline.checkpoint_model import (
    check_fit,
    export_program,
    export_weights,
    model_settings,
    open_checkpoint,
    unfinished_warnings,
)
from rst.pipeline.checks import TEST_OVERLAP
from rst.pipeline.evaluate_inputs import Training
from rst.pipeline.inputs import EvaluationInputs, gather_test_set
from rst.pipeline.leaderboard import compare_with_published, write_model_info
from rst.pipeline.networks import network_label
from rst.pipeline.store import compat
from rst.pipeline.store.cache import load_or_make_report
from rst.pipeline.store.record import changed_inputs, code_in, folder_for_inputs, record_inputs, unrecorded_inputs
from rst.pipeline.store.run_folder import BEST_FILE, LAST_FILE, MODEL_FILE, Report, restore_models

# Format 1 stores these keys even at their defaults. Any other is left out at its default, so that adding a key does not
# change the identity of finished evaluations.
_ALWAYS_STORED = """data.name threat.name threat.epsilon threat.max_angle threat.max_shift evaluation.steps
    evaluation.step_size evaluation.restarts evaluation.diagnostic_examples seed""".split()  # noqa: SIM905


def evaluate_checkpoint(config: EvaluateConfig, training: Training | None, world: World) -> tuple[Path, Report]:
    """The evaluation's folder and its report. A finished evaluation is read back, an interrupted one resumed."""
    checkpoint = _open(config, training, world)
    description: Any = checkpoint.description
    threat = threat_from_config(config.threat)
    suite = replace(suite_from_config(config.evaluation, config.threat), seed=config.seed)
    check_suite(suite, threat, description["num_classes"])

    cache_dir = config.cache_dir or default_cache_dir()
    digest = world.on_main(partial(file_digest, checkpoint.file, cache_dir))
    inputs = _gather(config, suite, training, checkpoint.extra.get("class_names"), cache_dir)
    test, missing = inputs.test, list[str]()
    # A published data set lacks none of its classes, so a model with more outputs was made for another.
    if config.data.name == "custom":
        test, missing = with_classes_of_model(test, description["num_classes"], checkpoint.extra.get("class_names"))
    for line in inputs.read + _unused_keys(config, suite):
        world.say(line)
    warnings = inputs.warnings + missing + check_fit(checkpoint, test, config)
    warnings += unfinished_warnings(checkpoint, training)
    if _exports_a_program(config):
        world.say(world.on_main(partial(export_program, checkpoint, training, config, test)))

    settings = _settings(config, suite, checkpoint, digest, test)
    identity = digest_of(settings)
    of_network = record_inputs(description, cache_dir)
    record = record_inputs(flat_values(config), cache_dir, class_names=test.class_names) | of_network
    if training:
        warnings += _overlap_warnings(training, config)
        warnings += sigma_warnings(suite, training.record["config"].get("attack", {}))
        warnings += [
            f"This may not be the network that was trained: {name} has changed since the training."
            for name in changed_inputs(training.folder, of_network)
        ]
    named = config.runs_root / _folder_name(config, checkpoint, training, suite, identity)
    folder = config.run_dir or world.on_main(partial(folder_for_inputs, named, record, world.say))

    def make() -> dict[str, Any]:
        evaluation = evaluate(checkpoint.model, test, threat, suite, world=world, folder=folder)
        world.on_main(inputs.check_unchanged)
        measured, notes = evaluation.as_report(), list(evaluation.notes)
        not_as_published: list[str] = []
        if checkpoint.published:
            line, not_as_published = compare_with_published(checkpoint.published, measured, config.data.name)
            notes.insert(0, line)
        notes += world.on_main(
            partial(write_model_info, folder, measured, config.data.name, network_label(description))
        )
        return {
            "format": 1,
            "kind": "evaluate",
            **measured,
            "warnings": warnings + not_as_published + measured["warnings"],
            "notices": list(checkpoint.notices),
            "notes": notes,
            "published": checkpoint.published._asdict() if checkpoint.published else None,
            "test_digest": test.digest,
            "code": code_in(record),
            "checkpoint": {"path": str(checkpoint.file.resolve()), "digest": digest},
            "model": description,
            "parameters": sum(parameter.numel() for parameter in checkpoint.model.parameters()),
            **_from_training(checkpoint, training),
            "images_per_second": None,
            "precision": "32-true",
            "seed": suite.seed,
            "settings": settings,
            "versions": versions(),
            "hardware": describe_hardware(world.device, world.size),
        }

    names = {"kind": "evaluate", "identity": identity, "settings": settings}
    report, is_new = load_or_make_report(folder, names, record, world, make)
    if not is_new:
        world.say("This evaluation has finished before.")
        if unrecorded := unrecorded_inputs(folder, record):
            world.say(unrecorded)
        # The data may have changed since, or an earlier release may have lacked a warning.
        for warning in warnings:
            if warning not in report["warnings"]:
                world.say(f"Warning: {warning}")
    elif config.logger.name == "wandb" and world.is_main:
        _log(config.logger, folder, report)
    return folder, report


def _open(config: EvaluateConfig, training: Training | None, world: World) -> Checkpoint:
    restored = world.on_main(partial(restore_models, training.folder)) if training else []
    checkpoint = open_checkpoint(config)
    for line in [*restored, *checkpoint.notices]:
        world.say(line)
    if _exports_a_program(config):
        assert config.export is not None
        # The program is written later, since it is checked on the test images.
        check_export(config.export)
    elif config.export is not None:
        world.say(world.on_main(partial(export_weights, checkpoint, training, config)))
    return checkpoint


def _exports_a_program(config: EvaluateConfig) -> bool:
    return config.export is not None and config.export.suffix != ".safetensors"


def _gather(
    config: EvaluateConfig, suite: Suite, training: Training | None, classes: Sequence[str] | None, cache: Path
) -> EvaluationInputs:
    evaluator = suite.evaluator()
    if evaluator.brings_images:
        log = ReadLog()
        return EvaluationInputs(evaluator.read_images(config.data.path, cache, log), log=log)
    settings = training.record.get("settings", {}) if training and training.reads(config.data) else {}
    test_digest = training.report.get("test_digest") if training else None
    return gather_test_set(config.data, cache, settings.get("data.digest"), classes, test_digest)


def _unused_keys(config: EvaluateConfig, suite: Suite) -> list[str]:
    changed, taken = config.evaluation.model_dump(exclude_defaults=True), suite.evaluator().options()
    return [
        f"Warning: evaluation.{key.name} has no effect, since evaluation={suite.name} does not take it."
        for key in declared_keys(type(config.evaluation))
        if IF_TAKEN in key.conditions and key.name in changed and key.name not in taken
    ]


def _overlap_warnings(training: Training, config: EvaluateConfig) -> list[str]:
    """Test images that were trained on spoil this evaluation as they did the training's own."""
    report = training.report
    if "warning_keys" in report:
        leaks = [
            text for key, text in zip(report["warning_keys"], report["warnings"], strict=True) if key == TEST_OVERLAP
        ]
    else:
        leaks = compat.overlap_warnings_up_to_0_2(report)
    return leaks if training.reads(config.data) else []


def _settings(
    config: EvaluateConfig, suite: Suite, checkpoint: Checkpoint, digest: str, test: ImageSet
) -> dict[str, Any]:
    """All that decides the report, under the command line's keys. Files go by their content, not their paths."""
    taken = {"diagnostic_examples", "target", "arguments", *suite_options(config.evaluation, config.threat)}
    evaluation = config.evaluation.model_dump(mode="json", by_alias=True, include=taken)
    settings = flatten(
        {
            "checkpoint": {"digest": digest},
            "model": model_settings(config, checkpoint),
            "data": {"name": config.data.name, "digest": test.digest},
            "threat": {} if suite.evaluator().brings_images else config.threat.plain(),
            "evaluation": {"suite": suite.name, **evaluation, "examples": min(suite.examples or len(test), len(test))},
            "seed": suite.seed,
        }
    )
    defaults = flatten(defaults_of(EvaluateConfig))
    return {key: value for key, value in settings.items() if key in _ALWAYS_STORED or value != defaults.get(key)}


def _folder_name(
    config: EvaluateConfig, checkpoint: Checkpoint, training: Training | None, suite: Suite, identity: str
) -> str:
    source = training.folder.resolve().name if training else checkpoint.file.stem
    plain = re.sub(r"[^\w.-]+", "_", source, flags=re.ASCII)[:100]
    threat = "" if suite.evaluator().brings_images else f"{config.threat.name}-"
    return f"evaluate-{plain}-{threat}{re.split('[.:]', suite.name)[-1]}-{identity[:8]}"


def _from_training(checkpoint: Checkpoint, training: Training | None) -> dict[str, Any]:
    """The report's fields that only a training knows. `run` joins the two in rst.report."""
    report = training.report if training else {}
    known = {key: report.get(key) for key in ("labelled", "pool", "teacher_accuracy")}
    known["outside_data"] = report.get("outside_data") or checkpoint.extra.get("outside_data")
    if training is None or not report or checkpoint.file.name not in (MODEL_FILE, BEST_FILE, LAST_FILE):
        return {**known, "run": None}
    origin = {key: training.record.get(key) for key in ("identity", "group", "experiment", "budget")}
    origin |= {key: report.get(key) for key in ("seed", "labelled", "pool")}
    origin |= {key: report[key] for key in ("student", "method", "network") if key in report}
    return {**known, "run": origin | {"weights": "last" if checkpoint.file.name == LAST_FILE else "chosen"}}


def _log(logger: Logger, folder: Path, report: Mapping[str, Any]) -> None:
    import wandb

    place = logger.model_dump(exclude={"name", "images"})
    with wandb_run(folder, **place, name=folder.resolve().name, job_type="evaluate", config=report["settings"]) as run:
        keys = ("standard_accuracy", "robust_accuracy", "examples", "standard_interval", "robust_interval", "warnings")
        run.summary.update({key: report[key] for key in keys})
        figures = [folder / name for name in FIGURES if (folder / name).exists()]
        run.log({figure.stem: wandb.Image(str(figure)) for figure in figures})
