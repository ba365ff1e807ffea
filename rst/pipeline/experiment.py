"""Teacher → pseudo-labels → student → evaluation. Each stage leaves a mark last, so a second call resumes."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn

from rst._runtime.hardware import describe_hardware, keep_freed_memory, pick_device, pick_precision, versions
from rst._runtime.storage import default_cache_dir, read_json, write_json
from rst._runtime.world import World
from rst.config import TrainConfig
from rst.data.batches import rows_per_rank
from rst.evaluation import check_suite, evaluate, suite_from_config, threat_from_config
from rst.models import load_model
from rst.objectives import Objective
from rst.pipeline.announcing import describe_plan, describe_result
from rst.pipeline.assembly import check_network, describe_network, fresh_network, student_objective
from rst.pipeline.folder import MODEL_FILE, REPORT_FILE
from rst.pipeline.identity import folder_name, identify
from rst.pipeline.inputs import gather_inputs, leak_warnings
from rst.pipeline.pool import label_pool, log_pool
from rst.pipeline.run import Run
from rst.pipeline.student import LAST_FILE, store, train_student
from rst.pipeline.teacher import Teacher, is_teachers_recipe, obtain_teacher
from rst.pipeline.tracking import claim_folder, names_of, tracking
from rst.training.fitting import check_trainer

_IN_SUMMARY = "standard_accuracy robust_accuracy standard_accuracy_all teacher_accuracy labelled images_per_second"


def run_experiment(config: TrainConfig, world: World | None = None) -> tuple[Path, dict[str, Any]]:
    """Run, resume or look up the experiment. Returns its folder and its report."""
    world = world or World(pick_device(config.trainer.accelerator, config.trainer.device_indices[0]))
    keep_freed_memory(world.device)
    run = _plan(config, world)
    description = describe_network(config.model, run.inputs.labelled)
    network = fresh_network(description, config.seed, "student")
    check_network(network, run.inputs.labelled, "The model")
    objective = student_objective(config, network, run.inputs.labelled, world)

    with world.locked(run.folder / ".lock", f"the run {run.folder}"):
        world.on_main(lambda: claim_folder(run))
        if world.on_main((run.folder / REPORT_FILE).exists):
            world.say(f"This run is finished already: {run.folder}")
        else:
            world.say(describe_plan(run, network))
            with tracking(run) as wandb_run:
                report = _stages(run, objective, description, wandb_run)
                if wandb_run:
                    wandb_run.summary.update({name: report[name] for name in _IN_SUMMARY.split()})
            world.on_main(lambda: write_json(run.folder / REPORT_FILE, report))
    report = read_json(run.folder / REPORT_FILE, newest_format=1)
    world.say(describe_result(report, run))
    return run.folder, report


def _plan(config: TrainConfig, world: World) -> Run:
    """Everything that can be refused is refused here, before any training."""
    check_trainer(config.trainer, world)
    rows_per_rank(config.schedule, world.size, with_pool=False)
    cache = config.cache_dir or default_cache_dir()
    inputs = gather_inputs(config, cache)
    if inputs.label_source == "teacher":
        rows_per_rank(config.teacher.schedule, world.size, with_pool=False)
    suite, threat = suite_from_config(config.evaluation, config.threat), threat_from_config(config.threat)
    check_suite(suite, threat, inputs.labelled.num_classes)
    identity = identify(config, inputs, pick_precision(config.trainer.precision, world.device), cache)
    return Run(
        config, inputs, identity, config.run_dir or config.runs_root / folder_name(config, identity), cache, world
    )


def _stages(run: Run, objective: Objective, description: dict[str, Any], wandb_run: Any) -> dict[str, Any]:
    leaks = run.world.on_main(lambda: leak_warnings(run.config, run.inputs, run.cache))
    for warning in leaks:
        run.world.say(f"Warning: {warning}")

    teacher = obtain_teacher(run, wandb_run) if run.inputs.label_source == "teacher" else None

    pool, pool_labels = label_pool(run, teacher)
    if pool_labels:
        log_pool(run, pool_labels, wandb_run)

    if is_teachers_recipe(run.config):
        baseline = obtain_teacher(run, wandb_run, as_student=True)
        store(run, baseline.network, description, run.folder / MODEL_FILE)
        training: dict[str, Any] = {"images_per_second": baseline.images_per_second, "selection": None}
    else:
        training = train_student(run, objective, description, pool, wandb_run)

    figures = _evaluate(run, teacher, training["selection"])
    return {
        "format": 1,
        **figures,
        "warnings": leaks + figures["warnings"],
        "labelled": len(run.inputs.labelled),
        "pool": len(pool or ()),
        "pool_labels": pool_labels,
        "outside_data": teacher and teacher.outside_data,
        "images_per_second": training["images_per_second"],
        "precision": run.precision,
        "parameters": sum(parameter.numel() for parameter in objective.network.parameters()),
        "seed": run.config.seed,
        "hardware": describe_hardware(run.world.device, run.world.size),
        "versions": versions(),
        **names_of(run),
    }


def _evaluate(run: Run, teacher: Teacher | None, selection: dict[str, Any] | None) -> dict[str, Any]:
    config, test = run.config, run.inputs.dataset.test
    suite, threat = suite_from_config(config.evaluation, config.threat), threat_from_config(config.threat)

    def briefly(network: nn.Module, name: str) -> dict[str, Any]:
        run.world.say(f"Evaluating the {name} model.")
        plain, folder = replace(suite, diagnostic_examples=0), run.folder / f"evaluation-{name}"
        figures = evaluate(network, test, threat, plain, world=run.world, folder=folder).as_report()
        return {key: figures[key] for key in ("standard_accuracy", "robust_accuracy", "standard_accuracy_all")}

    student = load_model(run.folder / MODEL_FILE, trust=True)
    figures = evaluate(student, test, threat, suite, world=run.world, folder=run.folder).as_report()
    if selection:
        last = briefly(load_model(run.folder / LAST_FILE, trust=True), "last")
        selection = selection | {"chosen": "best", "best": {key: figures[key] for key in last}, "last": last}
    of_teacher = briefly(teacher.network, "teacher") if teacher else None
    teacher_accuracy = of_teacher["standard_accuracy"] if of_teacher else None
    return figures | {"teacher_accuracy": teacher_accuracy, "teacher": of_teacher, "selection": selection}
