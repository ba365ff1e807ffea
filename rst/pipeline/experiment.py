"""Teacher → pseudo-labels → student → evaluation. Each stage leaves a mark last, so a second call resumes."""

from pathlib import Path
from typing import Any

from rst._runtime.hardware import describe_hardware, keep_freed_memory, pick_device, pick_precision, versions
from rst._runtime.storage import default_cache_dir, read_json, write_json
from rst._runtime.world import World
from rst.config import TrainConfig
from rst.data.batches import rows_per_rank
from rst.objectives import Objective
from rst.pipeline.announcing import describe_plan, describe_result
from rst.pipeline.evaluation import check_evaluation, evaluate_run
from rst.pipeline.folder import MODEL_FILE, REPORT_FILE
from rst.pipeline.identity import folder_name, identify
from rst.pipeline.inputs import gather_inputs, leak_warnings
from rst.pipeline.networks import check_network, describe_network, fresh_network
from rst.pipeline.objectives import student_objective
from rst.pipeline.pool import label_pool, log_pool
from rst.pipeline.run import Run
from rst.pipeline.student import store, train_student
from rst.pipeline.teacher import is_teachers_recipe, obtain_teacher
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
    check_evaluation(config, inputs)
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

    figures = evaluate_run(run, teacher.network if teacher else None, training["selection"])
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
