"""The typed schema of the image experiments: every key, checked before any work starts. It needs no torch.

A run's identity leaves out keys that are at their defaults here, so these defaults never change.
"""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from rst.config._schema import (
    Count,
    Integer,
    NonNegative,
    Number,
    Positive,
    PositiveCount,
    Section,
    Seed,
    Share,
    Text,
    UserPath,
)


def _one_of_or(word: str) -> BeforeValidator:
    """Without this, a misspelt number is reported as failing to be `word`."""

    def check(value: Any) -> Any:
        if isinstance(value, str) and value != word and not re.match(r"[-+.\d]", value):
            raise ValueError(f"expected a number or '{word}'")
        return value

    return BeforeValidator(check)


PoolWeight = Annotated[Share | Literal["auto"], _one_of_or("auto")]


class Data(Section):
    name: Literal["cifar10", "cifar100", "svhn", "digits", "custom"] = "cifar10"
    path: UserPath | None = None
    subsample: Annotated[Number, Field(ge=1)] = 1
    image_size: Annotated[PositiveCount, Field(le=1024)] | None = None
    channels: Literal[1, 3] | None = None
    crop_padding: Annotated[Count, Field(le=256)] = 4
    flip: bool = True


class Pool(Section):
    name: Literal["tiny_images", "heldout", "files", "none"] = "tiny_images"
    path: UserPath | None = None
    role: Literal["unused", "unlabelled", "pseudo_labelled"] = "unused"
    labels: Literal["auto", "shipped", "teacher"] = "auto"
    prefer_shipped: bool = False
    soft: bool = False
    min_confidence: Share = 0
    per_class: PositiveCount | None = None


class Model(Section):
    depth: Annotated[Integer, Field(le=1000)] = 28
    width: Annotated[PositiveCount, Field(le=64)] = 10
    lineage: Literal["trades", "deepmind"] = "trades"
    normalize: bool = False
    target: str | None = Field(default=None, alias="_target_")
    arguments: dict[str, Any] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check_depth(self) -> "Model":
        if self.depth < 10 or self.depth % 6 != 4:
            raise ValueError(f"model.depth={self.depth}: a Wide ResNet's depth is 10, 16, 22, 28, …")
        return self


class Threat(Section):
    name: Literal["linf", "l2", "spatial"] = "linf"
    epsilon: NonNegative | None = 8 / 255
    max_angle: Annotated[NonNegative, Field(le=180)] | None = None
    max_shift: Annotated[NonNegative, Field(lt=1)] | None = None

    @model_validator(mode="after")
    def _check_size(self) -> "Threat":
        sizes = ("max_angle", "max_shift") if self.name == "spatial" else ("epsilon",)
        for key in ("epsilon", "max_angle", "max_shift"):
            if (getattr(self, key) is None) == (key in sizes):
                raise ValueError(f"threat={self.name} {'needs' if key in sizes else 'has no'} threat.{key}")
        if self.name == "linf" and self.epsilon is not None and self.epsilon >= 1:
            raise ValueError(
                f"threat.epsilon={self.epsilon:g} covers every image, since pixels lie in [0, 1]. "
                f"For {self.epsilon:g} grey levels, write threat.epsilon={self.epsilon:g}/255"
            )
        return self


class Attack(Section):
    steps: PositiveCount = 10
    step_size: Positive | None = None
    start: Literal["gaussian", "uniform"] = "gaussian"
    batch_statistics: bool = False
    tries: PositiveCount = 10


class Objective(Section):
    name: Literal["standard", "pgd_at", "trades"] = "standard"
    beta: NonNegative = 0
    lambda_natural: PoolWeight = 0.5
    lambda_robust: PoolWeight = 0.5
    label_smoothing: Share = 0
    kl: Literal["clean_first", "perturbed_first"] = "clean_first"
    reference: Literal["student", "teacher"] = "student"
    target: str | None = Field(default=None, alias="_target_")
    arguments: dict[str, Any] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check_beta(self) -> "Objective":
        if self.name == "pgd_at" and self.target is None and self.beta > 1:
            raise ValueError(f"objective.beta={self.beta:g}: for pgd_at it is the robust term's share, from 0 to 1")
        return self


class Schedule(Section):
    """The length of a training and its optimiser. Sizes count examples, over all devices."""

    epochs: PositiveCount = 200
    epoch_size: Annotated[PositiveCount | Literal["labelled"], _one_of_or("labelled")] = 50_000
    batch_size: Annotated[Integer, Field(ge=2, le=65_536)] = 256
    pool_fraction: Annotated[Number, Field(gt=0, lt=1)] = 0.5
    learning_rate: Positive = 0.1
    shape: Literal["cosine", "one_cycle"] = "cosine"
    warmup: Annotated[Number, Field(ge=0, lt=1)] = 0
    momentum: Annotated[Number, Field(ge=0, lt=1)] = 0.9
    weight_decay: NonNegative = 5e-4
    decay_batchnorm: bool = True


class TeacherSchedule(Schedule):
    epoch_size: Annotated[PositiveCount | Literal["labelled"], _one_of_or("labelled")] = "labelled"
    batch_size: Annotated[Integer, Field(ge=2, le=65_536)] = 128


class Teacher(Section):
    name: Literal["scratch", "pretrained"] = "scratch"
    model: str | None = None
    checkpoint: UserPath | None = None
    schedule: TeacherSchedule = TeacherSchedule()
    backbone: str = "resnet18.a1_in1k"
    resolution: Annotated[Integer, Field(ge=8, le=1024)] = 128

    @model_validator(mode="after")
    def _check_choice(self) -> "Teacher":
        if self.model is not None:
            size = re.fullmatch(r"wrn(\d+)_([1-9]\d*)", self.model)
            if not size or int(size[1]) < 10 or int(size[1]) % 6 != 4:
                raise ValueError(f"teacher.model={self.model}: expected a name such as wrn40_2 or wrn28_10")
        if (self.name == "pretrained") + (self.model is not None) + (self.checkpoint is not None) > 1:
            raise ValueError("Choose only one of teacher=pretrained, teacher.model and teacher.checkpoint")
        return self

    @property
    def chosen(self) -> bool:
        return self.name != "scratch" or self.model is not None or self.checkpoint is not None


class Averaging(Section):
    decay: Annotated[Number, Field(ge=0, lt=1)] = 0


class WeightPerturbation(Section):
    enabled: bool = False
    gamma: Positive | None = None
    start_epoch: Count = 10


class Selection(Section):
    fraction: Annotated[Number, Field(ge=0, le=0.5)] = 0
    steps: PositiveCount = 20


class Evaluation(Section):
    suite: Literal["auto", "pgd", "grid", "apgd", "autoattack"] = "auto"
    examples: PositiveCount | None = None
    steps: PositiveCount = 40
    step_size: Positive | None = None
    restarts: PositiveCount = 5
    seed: Seed = 0
    batch_size: PositiveCount | None = None
    diagnostic_examples: Count = 500

    def suite_for(self, threat: Threat) -> Literal["pgd", "grid", "apgd", "autoattack"]:
        spatial = threat.name == "spatial"
        if self.suite == "auto":
            return "grid" if spatial else "pgd"
        if spatial != (self.suite == "grid"):
            fitting = "grid" if spatial else "pgd, apgd or autoattack"
            raise ValueError(f"evaluation={self.suite} does not fit threat={threat.name}. Use evaluation={fitting}")
        return self.suite


class Logger(Section):
    name: Literal["wandb", "csv"] = "wandb"
    project: Text = "rst"
    entity: Text | None = None
    group: Text | None = None
    mode: Literal["auto", "online", "offline", "disabled"] = "auto"


class Watch(Section):
    examples: Count = 256
    steps: PositiveCount = 10
    min_interval: Count = 10_000


_REFUSED_TRAINER_KEYS = {
    "the schedule decides how long training runs: use schedule.epochs, schedule.epoch_size and schedule.batch_size": (
        "max_epochs min_epochs max_steps min_steps max_time limit_train_batches overfit_batches fast_dev_run "
        "accumulate_grad_batches barebones reload_dataloaders_every_n_epochs"
    ),
    "use watch.* and selection.* for evaluations during training": (
        "val_check_interval check_val_every_n_epoch limit_val_batches limit_test_batches num_sanity_val_steps"
    ),
    "rst sets it, so that runs can resume": (
        "logger callbacks plugins enable_checkpointing default_root_dir use_distributed_sampler inference_mode"
    ),
}
_PRECISIONS = {"32": "32-true", "64": "64-true", "bf16": "bf16-mixed"}


class Trainer(Section):
    """Other keys go to Lightning's Trainer as they are."""

    model_config = ConfigDict(extra="allow")

    accelerator: Literal["auto", "cpu", "gpu", "cuda", "mps"] = "auto"
    devices: PositiveCount | Annotated[list[Count], Field(min_length=1)] = 1
    num_nodes: PositiveCount = 1
    precision: Annotated[
        Literal["auto", "32-true", "bf16-mixed", "64-true"],
        BeforeValidator(lambda value: _PRECISIONS.get(str(value), value)),
    ] = "auto"

    @model_validator(mode="after")
    def _refuse_conflicts(self) -> "Trainer":
        for reason, keys in _REFUSED_TRAINER_KEYS.items():
            for key in set(keys.split()) & set(self.model_extra or ()):
                raise ValueError(f"trainer.{key} cannot be set: {reason}")
        return self

    @property
    def device_indices(self) -> list[int]:
        return list(range(self.devices)) if isinstance(self.devices, int) else self.devices

    @property
    def processes(self) -> int:
        return len(self.device_indices) * self.num_nodes


class TrainConfig(Section):
    experiment: Text = "custom"
    budget: Text = "paper"
    sweep: Text | None = None
    seed: Seed = 0
    run_dir: UserPath | None = None
    runs_root: UserPath = Path("runs")
    cache_dir: UserPath | None = None
    compile: bool | Literal["auto"] = "auto"
    checkpoint_minutes: Positive = 5
    spread_over_gpus: bool = False
    data: Data = Data()
    pool: Pool = Pool()
    model: Model = Model()
    threat: Threat = Threat()
    attack: Attack = Attack()
    objective: Objective = Objective()
    schedule: Schedule = Schedule()
    teacher: Teacher = Teacher()
    averaging: Averaging = Averaging()
    awp: WeightPerturbation = WeightPerturbation()
    selection: Selection = Selection()
    evaluation: Evaluation = Evaluation()
    watch: Watch = Watch()
    logger: Logger = Logger()
    trainer: Trainer = Trainer()
    # Only read by interpolations in conf/, which have been resolved by now.
    baseline: Any = Field(default=None, exclude=True)

    @model_validator(mode="after")
    def _check_combinations(self) -> "TrainConfig":
        self.evaluation.suite_for(self.threat)
        for key, size in (("attack", self.attack.step_size), ("evaluation", self.evaluation.step_size)):
            if self.threat.name == "linf" and size is not None and size >= 1:
                raise ValueError(f"{key}.step_size={size:g} is on a scale of 0 to 1: write {size:g}/255")
        if self.spread_over_gpus and self.trainer.processes > 1:
            raise ValueError("launcher=joblib gives each job one GPU, so trainer.devices must be 1")
        if self.pool.role == "unlabelled" and self.objective.target is None:
            if self.objective.name != "trades" or self.objective.lambda_natural != 0:
                raise ValueError("pool.role=unlabelled needs objective.name=trades and objective.lambda_natural=0")
            if self.needs_teacher_probabilities:
                raise ValueError("pool.role=unlabelled has no teacher: unset pool.soft and objective.reference")
        return self

    @property
    def needs_teacher_probabilities(self) -> bool:
        return self.pool.soft or self.objective.reference == "teacher"

    @property
    def attacks_in_training(self) -> bool:
        return self.objective.name != "standard" or self.objective.target is not None
