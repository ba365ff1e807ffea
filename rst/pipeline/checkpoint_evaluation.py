"""What `rst.evaluate` does: a checkpoint and a config in, a folder with report.json out."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from rst._runtime.hardware import describe_hardware, versions
from rst._runtime.storage import default_cache_dir, file_digest
from rst._runtime.tracking import wandb_run
from rst._runtime.world import World
from rst.config import Evaluation
from rst.config._evaluate import EvaluateConfig
from rst.config._identity import STAGE_VERSIONS, digest_of_settings
from rst.config._keys import IF_TAKEN, declared_keys
from rst.config._schema import flat_values, flatten
from rst.data.image_set import ImageSet, describe_shape
from rst.data.read_log import ReadLog
from rst.errors import RstError
from rst.evaluation import Suite, check_suite, suite_from_config, threat_from_config
from rst.evaluation.leaks import scored_rows
from rst.evaluation.outputs import FIGURES, PICTURES
from rst.evaluation.running import measure
from rst.models.architectures import network_label
from rst.models.checking import check_classes
from rst.models.loading import Checkpoint
from rst.pipeline.checkpoint_export import export_program, export_weights
from rst.pipeline.checkpoint_images import learnt_by_older_run, read_test_images, reading_for
from rst.pipeline.checkpoint_model import check_input, open_checkpoint
from rst.pipeline.evaluate_inputs import StoredRun, with_own_settings
from rst.pipeline.leaderboard import compare_with_published, write_model_info
from rst.pipeline.store.cache import load_or_make_report
from rst.pipeline.store.record import code_in, folder_for_inputs, record_inputs
from rst.pipeline.store.run_folder import BEST_FILE, LAST_FILE, MODEL_FILE, Report, restore_models


def evaluate_checkpoint(config: EvaluateConfig, run: StoredRun | None, world: World) -> tuple[Path, Report]:
    """The evaluation's folder and its report. A finished evaluation is read back, an interrupted one resumed."""
    cache = config.cache_dir or default_cache_dir()
    checkpoint = _open(config, run, cache, world)
    typed, config, description = config.evaluation, _as_the_file_says(config, checkpoint), checkpoint.description
    threat = threat_from_config(config.threat)
    suite = replace(suite_from_config(config.evaluation, config.threat), seed=config.seed)
    check_suite(suite, threat, description["num_classes"])

    log, reading, evaluator = ReadLog(), reading_for(checkpoint, config.data, run), suite.evaluator()
    if evaluator.brings_images:
        test = evaluator.read_images(config.data.path, cache, log)
        if reading and reading.image_shape != test.image_shape:
            raise RstError(
                f"{checkpoint.file} takes images of {describe_shape(reading.image_shape)}, but those in "
                f"{config.data.path} are {describe_shape(test.image_shape)}. data.image_size lets it have another size."
            )
    else:
        test = read_test_images(checkpoint, config.data, reading, cache, log)
    for line in log.summary + log.infos + _unused_keys(typed, suite):
        world.say(line)
    outputs, warnings = check_input(checkpoint, test.image_shape, run)
    data = f"data={config.data.name}"
    check_classes(str(checkpoint.file), outputs, test.num_classes, data, spare=test.class_names is None)
    if config.export and config.export.suffix != ".safetensors":
        export = partial(export_program, checkpoint, config.export, test, reading or test.preprocessing)
        world.say(world.on_main(export))

    left_out, leaks = (0, []) if evaluator.brings_images else _leaks(config, checkpoint, run, test, cache)
    digest = world.on_main(partial(file_digest, checkpoint.file, cache))
    settings = _settings(config, suite, checkpoint, test, left_out) | {"checkpoint.digest": digest}
    identity = digest_of_settings(settings)
    record = record_inputs(flat_values(config), cache, class_names=test.class_names) | record_inputs(description, cache)
    named = config.runs_root / _folder_name(config, checkpoint, run, suite, identity)
    folder = config.run_dir or world.on_main(partial(folder_for_inputs, named, record, world.say))

    def make() -> dict[str, Any]:
        options: dict[str, Any] = {"world": world, "folder": folder, "allow_leak": config.allow_leak}
        evaluation = measure(checkpoint.model, test, threat, suite, **options)
        world.on_main(log.check_unchanged)
        measured, notes = evaluation.as_report(), list(evaluation.notes)
        not_as_published: list[str] = []
        if checkpoint.published:
            line, not_as_published = compare_with_published(checkpoint.published, measured, config.data.name)
            notes.insert(0, line)
        label = network_label(description)
        notes += world.on_main(partial(write_model_info, folder, measured, config.data.name, label))
        return {
            "format": 1,
            "kind": "evaluate",
            **measured,
            "warnings": [*log.warnings, *warnings, *not_as_published, *measured["warnings"]],
            "leaks": list(dict.fromkeys(leaks + measured["leaks"])),
            "notices": list(checkpoint.notices),
            "notes": notes,
            "published": checkpoint.published._asdict() if checkpoint.published else None,
            "test_digest": test.digest,
            "code": code_in(record),
            "checkpoint": {"path": str(checkpoint.file.resolve()), "digest": digest},
            "model": description,
            "parameters": sum(parameter.numel() for parameter in checkpoint.model.parameters()),
            **_from_training(checkpoint, run),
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
    elif config.logger.name == "wandb" and world.is_main:
        _log(config, folder, report)
    return folder, report


def _open(config: EvaluateConfig, run: StoredRun | None, cache: Path, world: World) -> Checkpoint:
    restored = world.on_main(partial(restore_models, run.folder, config.trust)) if run else []
    checkpoint = open_checkpoint(config, cache)
    for line in [*restored, *checkpoint.notices]:
        world.say(line)
    # A program is written later, since it is checked on the test images.
    if config.export and config.export.suffix == ".safetensors":
        world.say(world.on_main(partial(export_weights, checkpoint, config.export, config.trust)))
    return checkpoint


def _as_the_file_says(config: EvaluateConfig, checkpoint: Checkpoint) -> EvaluateConfig:
    """What the command line leaves open comes from the model's record, or from its entry in RobustBench."""
    own: dict[str, Any] = {"threat": checkpoint.feeding.threat or {}}
    if published := checkpoint.published:
        own["data"] = {"name": published.dataset}
        if published.epsilon is not None:
            own["threat"] = {"name": published.threat.lower(), "epsilon": published.epsilon}
    given = {name: getattr(config, name).model_dump(by_alias=True, exclude_unset=True) for name in ("data", "threat")}
    config = with_own_settings(dict(config) | given, own)
    evaluation = config.evaluation.resolved(config.threat, checkpoint.feeding.sigma)
    return config.model_copy(update={"evaluation": evaluation})


def _leaks(
    config: EvaluateConfig, checkpoint: Checkpoint, run: StoredRun | None, test: ImageSet, cache: Path
) -> tuple[int, list[str]]:
    """How many test images do not count, and the leaks that remain. This refuses before any folder is made."""
    learnt, leaks = checkpoint.learnt, list(run.report.get("leaks", ()) if run and run.reads(config.data) else ())
    if run and learnt is None:
        learnt, doubt = learnt_by_older_run(run, config.data, test, cache)
        vars(checkpoint.model)["learnt_images"] = learnt
        # The test images that its training warned of are now left out, or else they are the doubt.
        leaks = [each for each in leaks if "test images" not in each] + ([doubt] if doubt else [])
        if doubt and not config.allow_leak:
            raise RstError(
                f"{doubt} So it may have learnt from these test images. Name new ones with data.path, or add "
                "allow_leak=true."
            )
    return len(test) - len(scored_rows(test, learnt, allow_leak=config.allow_leak).rows), leaks


def _unused_keys(typed: Evaluation, suite: Suite) -> list[str]:
    changed, taken = typed.model_dump(exclude_defaults=True), suite.evaluator().options()
    return [
        f"Warning: evaluation.{key.name} has no effect, since evaluation={suite.name} does not take it."
        for key in declared_keys(Evaluation)
        if IF_TAKEN in key.conditions and key.name in changed and key.name not in taken
    ]


def _settings(
    config: EvaluateConfig, suite: Suite, checkpoint: Checkpoint, test: ImageSet, left_out: int
) -> dict[str, Any]:
    """The values that decide the report, under the command line's keys. Files go by their content, not their paths."""
    taken = {"suite", "diagnostic_examples", "target", "arguments", *suite.evaluator().options()}
    evaluation = config.evaluation.model_dump(mode="json", by_alias=True, include=taken)
    evaluation["examples"] = min(suite.examples or len(test), len(test) - left_out)
    given = config.model.model_dump(exclude_none=True, by_alias=True, exclude={"robustbench"})
    return flatten(
        {
            # A file's name can decide its network too, if it is an entry of RobustBench.
            "model": checkpoint.from_robustbench | given,
            "data": {"name": config.data.name, "digest": test.digest},
            "threat": {} if suite.evaluator().brings_images else config.threat.plain(),
            "evaluation": evaluation | ({"left_out": left_out} if left_out else {}),
            "seed": suite.seed,
            "allow_leak": config.allow_leak,
            "version.evaluation": STAGE_VERSIONS["version.evaluation"],
        }
    )


def _folder_name(
    config: EvaluateConfig, checkpoint: Checkpoint, run: StoredRun | None, suite: Suite, identity: str
) -> str:
    source = run.folder.resolve().name if run else checkpoint.file.stem
    plain = re.sub(r"[^\w.-]+", "_", source, flags=re.ASCII)[:100]
    threat = "" if suite.evaluator().brings_images else f"{config.threat.name}-"
    return f"evaluate-{plain}-{threat}{re.split('[.:]', suite.name)[-1]}-{identity[:8]}"


def _from_training(checkpoint: Checkpoint, run: StoredRun | None) -> dict[str, Any]:
    """The report's fields that only a training knows. `run` joins the two in rst.report."""
    report = run.report if run else {}
    known = {key: report.get(key) for key in ("labelled", "pool", "teacher_accuracy")}
    known["outside_data"] = report.get("outside_data") or checkpoint.extra.get("outside_data")
    if run is None or not report or checkpoint.file.name not in (MODEL_FILE, BEST_FILE, LAST_FILE):
        return {**known, "run": None}
    origin = {key: run.record.get(key) for key in ("identity", "group", "experiment", "budget")}
    origin |= {key: report.get(key) for key in ("seed", "labelled", "pool")}
    origin |= {key: report[key] for key in ("student", "method", "network") if key in report}
    return {**known, "run": origin | {"weights": "last" if checkpoint.file.name == LAST_FILE else "chosen"}}


def _log(config: EvaluateConfig, folder: Path, report: Mapping[str, Any]) -> None:
    """Pictures of the user's own images stay on this machine, and so do the warnings, which may name their files."""
    import wandb

    is_public = config.logger.images or config.data.name != "custom"
    place = config.logger.model_dump(exclude={"name", "images"})
    with wandb_run(folder, **place, name=folder.resolve().name, job_type="evaluate", config=report["settings"]) as run:
        keys = ["standard_accuracy", "robust_accuracy", "examples", "standard_interval", "robust_interval"]
        run.summary.update({key: report[key] for key in keys + ["warnings"] * config.logger.images})
        figures = [
            folder / name for name in FIGURES if (folder / name).exists() and (is_public or name not in PICTURES)
        ]
        run.log({figure.stem: wandb.Image(str(figure)) for figure in figures})
