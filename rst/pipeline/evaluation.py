"""The last stage: the student, and its teacher, are evaluated on the test set."""

from dataclasses import replace
from functools import partial
from typing import Any

from torch import nn

from rst.attacks import Linf, Threat
from rst.config import TrainConfig
from rst.errors import RstError
from rst.evaluation import Suite, check_suite, evaluate, suite_from_config, threat_from_config
from rst.models import load_model
from rst.pipeline.folder import LAST_FILE, MODEL_FILE
from rst.pipeline.inputs import Inputs
from rst.pipeline.leaderboard import write_model_info
from rst.pipeline.networks import network_label
from rst.pipeline.run import Run


def check_evaluation(config: TrainConfig, inputs: Inputs) -> None:
    """Refuse now what would stop the evaluation after the training."""
    suite, threat = suite_from_config(config.evaluation, config.threat), threat_from_config(config.threat)
    check_suite(suite, threat, inputs.labelled.num_classes)
    if suite.evaluator().brings_images:
        raise RstError(
            f"evaluation={suite.name} reads its own images from data.path, so it cannot end a training. "
            f"Run it afterwards: python -m rst.evaluate checkpoint=RUN evaluation={suite.name} data.path=FOLDER"
        )


def evaluate_run(run: Run, teacher: nn.Module | None, selection: dict[str, Any] | None) -> dict[str, Any]:
    config, test = run.config, run.inputs.dataset.test
    suite, threat = suite_from_config(config.evaluation, config.threat), threat_from_config(config.threat)

    def briefly(network: nn.Module, name: str, within: Threat = threat, by: Suite = suite) -> dict[str, Any]:
        run.world.say(f"Evaluating the {name} model.")
        plain, folder = replace(by, diagnostic_examples=0, save_images=False), run.folder / f"evaluation-{name}"
        figures = evaluate(network, test, within, plain, world=run.world, folder=folder).as_report()
        return {key: figures[key] for key in ("standard_accuracy", "robust_accuracy", "standard_accuracy_all")}

    student: Any = load_model(run.folder / MODEL_FILE, trust=True)
    evaluation = evaluate(student, test, threat, suite, world=run.world, folder=run.folder)
    figures = evaluation.as_report() | {"test_digest": test.digest}
    network = network_label(student.description)
    info = run.world.on_main(partial(write_model_info, run.folder, figures, config.data.name, network))
    for line in evaluation.notes + info:
        run.world.say(line)
    if selection:
        last = briefly(load_model(run.folder / LAST_FILE, trust=True), "last")
        selection = selection | {"chosen": "best", "best": {key: figures[key] for key in last}, "last": last}
    if teacher is not None and figures.get("measure", "attacked") != "attacked":
        # A teacher is not trained for noise, so its smoothed accuracy would say nothing about its labels.
        clean = Suite("pgd", suite.examples, steps=1, restarts=1, seed=suite.seed, batch_size=suite.batch_size)
        accuracy = briefly(teacher, "teacher", Linf(0), clean)["standard_accuracy"]
        run.world.say(f"The teacher is right on {accuracy:.1%} of the clean images.")
        return figures | {"teacher_accuracy": accuracy, "teacher": None, "selection": selection}
    of_teacher = None if teacher is None else briefly(teacher, "teacher")
    teacher_accuracy = of_teacher["standard_accuracy"] if of_teacher else None
    return figures | {"teacher_accuracy": teacher_accuracy, "teacher": of_teacher, "selection": selection}
