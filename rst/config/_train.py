"""The schema of `rst.train`."""

from typing import Literal

from pydantic import model_validator

from rst.config._data import Data
from rst.config._evaluation import Evaluation
from rst.config._keys import IF_ATTACKING, IF_POOL, IF_TEACHER, key
from rst.config._model import Model, Teacher
from rst.config._platform import Job, Logger, Trainer
from rst.config._pool import Pool
from rst.config._schema import Positive, Seed, Text, UserPath
from rst.config._threat import Attack, Threat
from rst.config._training import Averaging, Guard, Objective, Schedule, Selection, Watch, WeightPerturbation


class TrainConfig(Job):
    experiment: Text = key("custom", "the method", affects="nothing")
    budget: Text = key("paper", "scales the experiment", affects="nothing")
    sweep: Text | None = key(None, "a ready-made sweep", affects="nothing")
    sized_for: Literal["gpu", "cpu"] = key(
        "gpu", "set by the experiment; under a budget, one for cpu keeps its network and optimiser", affects="nothing"
    )
    resume: UserPath | None = key(None, "finish this run by its stored settings", affects="nothing")
    seed: Seed = key(0, "the labelled subset, the weights, the batches and the training attacks", affects="teacher")
    dry_run: bool = key(False, "say what would run, how long and on how much disk; train nothing", affects="nothing")
    compile: bool | Literal["auto"] = key("auto", "auto compiles long trainings on a GPU", affects="nothing")
    checkpoint_minutes: Positive = key(5, "the time between two checkpoints", affects="nothing")
    keep_checkpoint: bool = key(True, "false deletes last.ckpt once the run has finished", affects="nothing")
    trust: bool = key(False, "let a checkpoint, or the run to resume, name the code to run", affects="nothing")
    data: Data = key(Data(), "the labelled images")
    pool: Pool = key(Pool(), "the unlabelled images", IF_POOL)
    model: Model = key(Model(), "the student's network")
    threat: Threat = key(Threat(), "what an adversary may do")
    attack: Attack = key(Attack(), "the attack in training", IF_ATTACKING)
    objective: Objective = key(Objective(), "the student's loss")
    schedule: Schedule = key(Schedule(), "the student's training")
    teacher: Teacher = key(Teacher(), "the model that labels the pool", IF_TEACHER, affects="teacher")
    averaging: Averaging = key(Averaging(), "weight averaging")
    awp: WeightPerturbation = key(WeightPerturbation(), "adversarial weight perturbation")
    selection: Selection = key(Selection(), "choosing the best epoch")
    guard: Guard = key(Guard(), "the guard against catastrophic overfitting", IF_ATTACKING)
    evaluation: Evaluation = key(Evaluation(), "the final evaluation", affects="evaluation")
    watch: Watch = key(Watch(), "accuracies in the log", affects="nothing")
    logger: Logger = key(Logger(), "W&B", affects="nothing")
    trainer: Trainer = key(Trainer(), "devices and precision; +trainer.KEY reaches Lightning", affects="teacher")

    @model_validator(mode="after")
    def _check_combinations(self) -> "TrainConfig":
        self.evaluation.suite_for(self.threat)
        self.threat.check_step("attack.step_size", self.attack.step_size)
        self.threat.check_step("evaluation.step_size", self.evaluation.step_size)
        if self.spread_over_gpus and self.trainer.processes > 1:
            raise ValueError("launcher=joblib gives each job one GPU, so trainer.devices must be 1")
        if self.pool.role == "unlabelled" and self.objective.target is None and self.needs_teacher_probabilities:
            raise ValueError("pool.role=unlabelled has no teacher: unset pool.soft and objective.reference")
        if self.teacher.is_semi_supervised and self.pool.role == "unused" and self.model.from_teacher:
            raise ValueError("teacher=semi_supervised learns from a pool, and this run has none")
        if self.awp.enabled and (self.awp.start_epoch or 0) >= self.schedule.epochs:
            raise ValueError(
                f"awp.start_epoch={self.awp.start_epoch} is past the last of the {self.schedule.epochs} epochs, "
                "which are counted from 0"
            )
        return self

    @property
    def needs_teacher_probabilities(self) -> bool:
        return self.pool.is_soft or self.objective.reference == "teacher"

    @property
    def attacks_in_training(self) -> bool:
        """Your own objective counts as one that attacks."""
        return self.objective.name not in ("standard", "semi_supervised") or self.objective.target is not None
