"""The keys of a training: its loss, its schedule, and what it keeps and watches."""

from collections.abc import Callable
from operator import attrgetter
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from rst.config._keys import IF_ATTACKING, IF_POOL, IF_TAKEN, When, key, when
from rst.config._schema import (
    Count,
    Fraction,
    FractionBelowOne,
    Integer,
    NonNegative,
    Number,
    Positive,
    PositiveCount,
    Section,
    number_or,
)

PoolWeight = Annotated[Fraction | Literal["auto"], number_or("auto")] | Literal["batch"]
_AttackSteps = Annotated[PositiveCount, Field(le=100_000)]
_EpochSize = Annotated[Annotated[PositiveCount, Field(le=10**10)] | Literal["labelled"], number_or("labelled")]
_BatchSize = Annotated[Integer, Field(ge=2, le=65_536)]
_MOST_STEPS = 10**9
_PoolFraction = Annotated[Number, Field(gt=0, lt=1)]

OBJECTIVES = {
    "standard": "rst.objectives.Standard",
    "pgd_at": "rst.objectives.AdversarialTraining",
    "trades": "rst.objectives.Trades",
    "madry": "rst.objectives.Madry",
    "mart": "rst.objectives.Mart",
    "rslad": "rst.objectives.Rslad",
    "adaad": "rst.objectives.AdaAd",
    "srst_awr": "rst.objectives.SrstAwr",
    "semi_supervised": "rst.objectives.SemiSupervised",
}
"""As import paths, since a config is checked without torch."""


class Objective(Section):
    name: Literal[tuple(OBJECTIVES)] = key("standard", "the loss; set by the experiment")  # type: ignore[valid-type]
    beta: NonNegative | None = key(
        None, "the weight of the robust term; by default the loss's own", IF_ATTACKING, IF_TAKEN
    )
    lambda_natural: PoolWeight = key(
        0.5,
        "the pool's weight in the natural term; auto: min(0.9, 1/data.subsample); batch: its fraction of rows",
        IF_POOL,
        IF_TAKEN,
    )
    lambda_robust: PoolWeight = key(0.5, "the pool's weight in the robust term", IF_ATTACKING, IF_POOL, IF_TAKEN)
    label_smoothing: Fraction = key(0, "applies to the training loss, not to the attack")
    kl: Literal["clean_first", "perturbed_first"] = key("clean_first", "TRADES: the order in its KL", IF_TAKEN)
    reference: Literal["student", "teacher"] = key(
        "student", "TRADES: whose clean probabilities are the reference on pool rows", IF_TAKEN
    )
    target: str | None = key(None, "the import path of your own Objective", alias="_target_")
    arguments: dict[str, Any] = key({}, "for your objective, as +objective.arguments.KEY=VALUE")


BATCH_KEYS = ("epochs", "epoch_size", "batch_size", "pool_fraction")
"""The keys of a schedule that say what the batches are. The others are the optimiser's."""


def _if_schedule(holds: Callable[["Schedule"], object], otherwise: str) -> When:
    """A condition on the schedule that the key is part of: the student's or the teacher's."""
    return When(lambda facts, name: bool(holds(attrgetter(name.rpartition(".")[0])(facts.config))), otherwise)


_IF_OWN_OPTIMIZER = _if_schedule(lambda schedule: schedule.target, "{section}._target_ is not set")
_IF_LISTED = _if_schedule(lambda schedule: not schedule.target, "{section}._target_ takes its place")
_IF_MUON = _if_schedule(lambda schedule: schedule.uses("muon"), "the optimiser is not muon")
_UNLESS_MUON = _if_schedule(lambda schedule: not schedule.uses("muon"), "muon decays kernels and matrices alone")
_UNLESS_ADAMW = _if_schedule(lambda schedule: not schedule.uses("adamw"), "the optimiser is adamw")
_IF_STEP = _if_schedule(lambda schedule: schedule.shape == "step", "{section}.shape is not step")
_IF_LINEAR = _if_schedule(lambda schedule: schedule.shape == "linear", "{section}.shape is not linear")


class Schedule(Section):
    """The length of a training and its optimiser. Sizes count examples, over all devices."""

    epochs: Annotated[PositiveCount, Field(le=10**7)] = key(200, "how many epochs")
    epoch_size: _EpochSize = key(50_000, "examples in an epoch, or `labelled`")
    batch_size: _BatchSize = key(256, "examples in a step, over all devices")
    pool_fraction: _PoolFraction = key(0.5, "the pool's fraction of a batch", IF_POOL)
    optimizer: Literal["sgd", "adamw", "muon"] = key("sgd", "muon has adamw for the stem, head and norms", _IF_LISTED)
    learning_rate: Positive = key(None, "the highest rate; by default 0.1 for sgd, 0.02 for muon, and else 1e-3")
    adamw_rate: Positive = key(0.01, "the highest rate of muon's adamw part", _IF_MUON)
    shape: Literal["cosine", "one_cycle", "step", "linear"] = key("cosine", "how the rate changes")
    warmup: FractionBelowOne = key(0, "the fraction of the steps over which the rate rises")
    hold: FractionBelowOne = key(0, "shape=linear: the fraction of the steps after which the rate falls", _IF_LINEAR)
    milestones: list[FractionBelowOne] = key(
        [0.5, 0.75], "shape=step: the fractions of the steps where it drops", _IF_STEP
    )
    drop: Fraction = key(0.1, "shape=step: the factor at each milestone", _IF_STEP)
    momentum: FractionBelowOne = key(0.9, "the optimiser's momentum; adamw's first beta")
    nesterov: bool = key(True, "whether the momentum is Nesterov's", _UNLESS_ADAMW)
    weight_decay: NonNegative = key(5e-4, "the optimiser's weight decay")
    fixed_norm: bool = key(False, "muon: rescale each kernel to the norm √outputs before each step", _IF_MUON)
    decay_batchnorm: bool = key(True, "whether BatchNorm's parameters decay too", _UNLESS_MUON)
    target: str | None = key(None, "the import path of your own torch optimiser", alias="_target_")
    arguments: dict[str, Any] = key({}, "for your optimiser, as +schedule.arguments.KEY=VALUE", _IF_OWN_OPTIMIZER)

    @model_validator(mode="before")
    @classmethod
    def _leave_the_rate_unset(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        return {name: value for name, value in values.items() if (name, value) != ("learning_rate", None)}

    def model_post_init(self, context: Any) -> None:
        """The optimiser brings its rate. It is written past pydantic, so that it does not count as set by the user."""
        if self.learning_rate is None:
            muons_rate = 0.1 if self.fixed_norm else 0.02
            vars(self)["learning_rate"] = 0.1 if self.uses("sgd") else muons_rate if self.uses("muon") else 1e-3

    @model_validator(mode="after")
    def _check_length(self) -> "Schedule":
        if self.epoch_size != "labelled" and self.epochs * self.epoch_size > _MOST_STEPS * self.batch_size:
            raise ValueError(
                f"epochs={self.epochs} of epoch_size={self.epoch_size} in batches of {self.batch_size} "
                f"are more than the limit of {_MOST_STEPS:,} steps"
            )
        return self

    def uses(self, optimizer: str) -> bool:
        return self.optimizer == optimizer and not self.target


_IF_TEACHER_SEES_POOL = when(lambda facts: facts.config.teacher.is_semi_supervised, "the teacher sees no pool")


class TeacherSchedule(Schedule):
    epoch_size: _EpochSize = key("labelled", "examples in an epoch, or `labelled`")
    batch_size: _BatchSize = key(128, "examples in a step, over all devices")
    pool_fraction: _PoolFraction = key(0.5, "the pool's fraction of a batch", _IF_TEACHER_SEES_POOL)


class Averaging(Section):
    decay: FractionBelowOne = key(0, "of the moving average of the weights; 0 is off")


_IF_AWP = when(lambda facts: facts.config.awp.enabled, "awp.enabled is false")


class WeightPerturbation(Section):
    enabled: bool = key(False, "adversarial weight perturbation")
    gamma: Positive | None = key(None, "its relative size; by default the objective's own", _IF_AWP)
    start_epoch: Count | None = key(
        None, "the first epoch with it, from 0; by default 10, or halfway if sooner", _IF_AWP
    )


_IF_SELECTING = when(lambda facts: facts.config.selection.fraction, "selection.fraction is 0")
_IF_PGD = when(lambda facts: facts.config.selection.attack == "pgd", "selection.attack is not pgd")


class Selection(Section):
    fraction: Annotated[Number, Field(ge=0, le=0.5)] = key(0, "the labelled set's fraction for validation; 0 is off")
    attack: Literal["pgd", "fast"] = key("pgd", "pgd, or the margin attack of evaluation=fast", _IF_SELECTING)
    steps: _AttackSteps = key(20, "of PGD on the validation set", _IF_SELECTING, _IF_PGD)
    relative_step: Positive | None = key(
        None, "its step as a multiple of ε; by default as in evaluation", _IF_SELECTING, _IF_PGD
    )


class Watch(Section):
    examples: Count = key(256, "test images evaluated during training; they decide nothing")
    steps: _AttackSteps = key(10, "of the attack on them")
    min_interval: Count = key(10_000, "shorter epochs are watched in groups of this many examples")


_IF_GUARDED = when(lambda facts: facts.config.guard.enabled, "guard.enabled is false")


class Guard(Section):
    """Against catastrophic overfitting, in which a network learns to fool a cheap training attack."""

    enabled: bool | Literal["auto"] = key("auto", "auto is on for attacks of fewer than five steps")
    examples: Annotated[Integer, Field(ge=16, le=10_000)] = key(128, "labelled training images in a check", _IF_GUARDED)
    drop: Annotated[Number, Field(gt=0, lt=1)] = key(0.15, "the fall in accuracy that is a collapse", _IF_GUARDED)
    cost: Annotated[Number, Field(gt=0, le=100)] = key(
        0.03, "of the checks, as a fraction of the training", _IF_GUARDED
    )
