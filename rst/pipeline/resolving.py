"""From a config to a plan. Every `auto` and every computed `null` becomes a value here, and nowhere later."""

import inspect
from dataclasses import replace
from typing import Any

import torch

from rst import config as schema
from rst._runtime.hardware import pick_precision
from rst.attacks import PGD, Ball
from rst.attacks.building import search_from_config, search_options, threat_from_config
from rst.attacks.search import traits
from rst.config import Model, TrainConfig
from rst.config._schema import SectionT
from rst.data.augment import suits_mirroring
from rst.data.batches import steps_per_epoch
from rst.data.sampling import is_skewed
from rst.errors import RstError
from rst.evaluation import suite_from_config
from rst.pipeline.build import objective_class
from rst.pipeline.inputs import Inputs, has_published_splits
from rst.pipeline.networks import model_options
from rst.pipeline.plan import (
    Backbone,
    BackboneTeacher,
    CheckpointTeacher,
    FunctionTeacher,
    Labelling,
    Plan,
    Scoring,
    TeacherSpec,
    Training,
)

# Compiling takes a minute or two, which a short run cannot win back. The number is an estimate.
_STEPS_WORTH_COMPILING = 5_000


def resolve(config: TrainConfig, inputs: Inputs, device: torch.device) -> Plan:
    """Decide every value for this data and this device. Resolving the plan's own config again changes nothing."""
    config = resolve_settings(config, device)
    config = _with(config, pool=_pool(config, inputs), data=_data(config, inputs))
    config = _with(config, model=_with_mirror(config.model, config.data))
    _check_loss(config)
    has_teacher = (
        inputs.label_source == "teacher" or config.model.from_teacher or objective_class(config.objective).needs_teacher
    )
    return Plan(
        teacher=_teacher(config, len(inputs.labelled), device) if has_teacher else None,
        labels=_labelling(config, inputs),
        student=student_training(config, len(inputs.labelled), device),
        evaluation=Scoring(
            threat_from_config(config.threat),
            suite_from_config(config.evaluation, config.threat),
            config.teacher.test_examples,
            config.data.name,
            config.allow_leak,
        ),
        config=config,
    )


def resolve_settings(config: TrainConfig, device: torch.device) -> TrainConfig:
    """The part of `resolve` that needs no data."""
    config = _with(config, teacher=_chosen_teacher(config))
    attack, guard = _attack_and_guard(config)
    return _with(
        config,
        model=_model(config),
        objective=_objective(config),
        attack=attack,
        guard=guard,
        awp=_awp(config),
        selection=_selection(config),
        pool=_with(config.pool, soft=config.pool.is_soft),
        evaluation=config.evaluation.resolved(config.threat, attack.sigma if attack.name == "gaussian" else None),
        trainer=_with(config.trainer, precision=pick_precision(config.trainer.precision, device)),
    )


def student_training(config: TrainConfig, labelled: int, device: torch.device) -> Training:
    """From a config that has been resolved."""
    if _is_trained_as_a_teacher(config):
        return _supervised_training(config, config.model, config.schedule, config.data.augment, 0, labelled, device)
    return Training(
        role="student",
        seed=config.seed,
        model=config.model,
        objective=config.objective,
        schedule=config.schedule,
        augmentation=_augmentation(config, config.data.augment),
        trainer=config.trainer,
        compile=_compiles(config, config.schedule, labelled, device),
        uses_pool=config.pool.role != "unused",
        soft_labels=config.pool.is_soft,
        threat=config.threat,
        attack=config.attack,
        averaging=config.averaging,
        awp=config.awp,
        selection=config.selection,
        guard=config.guard,
    )


def _labelling(config: TrainConfig, inputs: Inputs) -> Labelling:
    # Held-out images come from the labelled set, which has lost its junk already.
    has_junk = inputs.dataset.ignored is not None and inputs.pool is not None and config.pool.name != "heldout"
    return Labelling(
        config.pool,
        inputs.label_source,
        config.needs_teacher_probabilities,
        mirror=config.pool.mirror and bool(config.data.flip) and not config.teacher.spreads,
        seed=config.seed,
        by_features=config.teacher.spreads,
        ignores=Backbone(**config.teacher.backbone_keys()) if has_junk else None,
    )


def _chosen_teacher(config: TrainConfig) -> schema.Teacher:
    teacher = _or_else(config.teacher, augment=config.data.augment, **config.teacher.backbone_keys())
    if teacher.name != "auto":
        return teacher
    # Without a pool, a teacher serves only as the student's start, which a frozen backbone cannot be.
    is_named = teacher.model or teacher.checkpoint or teacher.target
    return _with(teacher, name="scratch" if is_named or config.pool.role != "pseudo_labelled" else "pretrained")


def _teacher(config: TrainConfig, labelled: int, device: torch.device) -> TeacherSpec:
    teacher = config.teacher
    if teacher.target:
        return FunctionTeacher(teacher.target, teacher.arguments, config.seed)
    if teacher.checkpoint:
        return CheckpointTeacher(teacher.checkpoint)
    if teacher.name == "pretrained":
        return BackboneTeacher(**teacher.backbone_keys(), flip=bool(config.data.flip), uses_pool=teacher.spread)
    # By default it has the student's network, with the same first weights if those are pretrained or a checkpoint's.
    model = _normalised(_with_activation(_with_mirror(teacher.named_model() or config.model, config.data)))
    training = _supervised_training(
        config, model, teacher.schedule, teacher.augment or (), teacher.label_smoothing, labelled, device
    )
    training = replace(training, recalibrate=teacher.recalibrate)
    if not teacher.is_semi_supervised:
        return training
    # This loss makes its own strong view of each image.
    objective = _with(training.objective, name="semi_supervised")
    return replace(training, objective=objective, uses_pool=True, augmentation=_augmentation(config, ()))


def _supervised_training(
    config: TrainConfig,
    model: Model,
    schedule: schema.Schedule,
    augment: tuple[str, ...],
    label_smoothing: float,
    labelled: int,
    device: torch.device,
) -> Training:
    return Training(
        role="teacher",
        seed=config.seed,
        model=_with(model, from_teacher=False),
        objective=schema.Objective(beta=0, label_smoothing=label_smoothing),
        schedule=schedule,
        augmentation=_augmentation(config, augment),
        # A user's callbacks are left out, so that experiments with and without them share a teacher.
        trainer=_with(config.trainer, callbacks=[]),
        compile=_compiles(config, schedule, labelled, device),
        uses_pool=False,
    )


def _is_trained_as_a_teacher(config: TrainConfig) -> bool:
    objective = config.objective
    is_standard = objective.name == "standard" and objective.target is None and not objective.label_smoothing
    extras = config.averaging.decay, config.awp.enabled, config.selection.fraction, config.trainer.callbacks
    is_alone = config.pool.role == "unused" and not config.model.from_teacher
    return is_standard and is_alone and not any(extras) and config.model == _normalised(config.model)


def _model(config: TrainConfig) -> Model:
    model, teacher = _with_activation(config.model), config.teacher
    if model.from_teacher == "auto":
        model = _with(model, from_teacher=model.checkpoint is None and teacher.name != "pretrained")
    # To take over its teacher's weights, the student has to normalise its input as the teacher does.
    return _normalised(model) if model.from_teacher and teacher.is_trained and teacher.model is None else model


def _with_activation(model: Model) -> Model:
    if "lineage" not in model_options(model):
        return model
    return _or_else(model, activation="silu" if model.lineage == "deepmind" else "relu")


def _with_mirror(model: Model, data: schema.Data) -> Model:
    return _with(model, mirror=bool(model.mirror and data.flip and "mirror" in model_options(model)))


def _normalised(model: Model) -> Model:
    return _with(model, normalize=True) if "normalize" in model_options(model) else model


def _objective(config: TrainConfig) -> schema.Objective:
    settings, trust_in_teacher = config.objective, min(0.9, 1 / config.data.subsample)
    weights = {name: trust_in_teacher for name, value in settings if name.startswith("lambda") and value == "auto"}
    # A user's loss that takes the place of an experiment's keeps that one's β.
    kinds = objective_class(_with(settings, target=None)), objective_class(settings)
    beta = _own_beta(kinds[0]) or _own_beta(kinds[1]) or float(kinds[1].attacks)
    return _or_else(_with(settings, **weights), beta=beta)


def _own_beta(kind: type) -> float | None:
    """The default that the class's constructor has for `beta`, or else that of the nearest base class."""
    arguments = (inspect.signature(each).parameters.get("beta") for each in kind.__mro__ if "__init__" in vars(each))
    default = next(filter(None, arguments)).default
    return float(default) if isinstance(default, int | float) else None


def _attack_and_guard(config: TrainConfig) -> tuple[schema.Attack, schema.Guard]:
    """The attack is built on trial, since its class knows its own sizes, and whether it is weak."""
    attack, guard = config.attack, config.guard
    search = search_from_config(attack, config.threat) if objective_class(config.objective).attacks else None
    if search is not None:
        sizes = {name: getattr(search, name, None) for name in search_options(attack, config.threat)}
        attack = _or_else(attack, **{name: size for name, size in sizes.items() if isinstance(size, int | float)})
        if "step_size" in sizes and attack.step_size != (attack.relative_step or 0) * (config.threat.epsilon or 0):
            attack = _with(attack, relative_step=None)
    if guard.enabled == "auto":
        guard = _with(guard, enabled=traits(search).cheap and traits(search).threat is not None)
    return attack, guard


def _selection(config: TrainConfig) -> schema.Selection:
    threat = threat_from_config(config.threat)
    if not (isinstance(threat, Ball) and threat.epsilon):
        return config.selection
    step_size = PGD.for_evaluation(threat, config.selection.steps).step_size
    return _or_else(config.selection, relative_step=step_size / threat.epsilon)


def _awp(config: TrainConfig) -> schema.WeightPerturbation:
    gamma = objective_class(config.objective).default_awp_gamma
    return _or_else(config.awp, gamma=gamma, start_epoch=min(10, config.schedule.epochs // 2))


def _data(config: TrainConfig, inputs: Inputs) -> schema.Data:
    train = inputs.dataset.train
    assert train.labels is not None
    # The whole split decides, so that a subset which is uneven by chance trains as the others do. Labels that are
    # spread are too few to tell how skewed the pool is.
    spreads = config.teacher.spreads and inputs.label_source == "teacher"
    chosen = {"flip": suits_mirroring(train), "balance": spreads or is_skewed(train.labels)}
    return _with(config.data, **{name: value for name, value in chosen.items() if getattr(config.data, name) == "auto"})


def _pool(config: TrainConfig, inputs: Inputs) -> schema.Pool:
    pool = config.pool if inputs.label_source == "none" else _with(config.pool, labels=inputs.label_source)
    if pool.drop_test_duplicates != "auto":
        return pool
    is_published = has_published_splits(config.data) and pool.name != "files"
    return _with(pool, drop_test_duplicates=not (is_published or config.allow_leak))


def _check_loss(config: TrainConfig) -> None:
    settings, kind = config.objective, objective_class(config.objective)
    # A user's subclass may have replaced the term that needs labels, so an inherited False does not count.
    needs_labels = settings.target is None and "lambda_natural" in kind.config_keys and settings.lambda_natural != 0
    if config.pool.role == "unlabelled" and (needs_labels or not vars(kind).get("takes_unlabelled_pool", True)):
        raise RstError(
            "pool.role=unlabelled needs a robust term without labels, such as objective.name=trades, "
            "and objective.lambda_natural=0."
        )
    distils = settings.name in ("rslad", "adaad") and settings.target is None
    if distils and config.teacher.kind not in ("checkpoint", "function") and config.resume is None:
        raise RstError(
            f"objective.name={settings.name} distils a robust teacher, and the run's own would not be robust. "
            "Name one with teacher.checkpoint."
        )


def _augmentation(config: TrainConfig, augment: tuple[str, ...]) -> dict[str, Any]:
    return config.data.model_dump(include={"crop_padding", "flip", "balance"}) | {"augment": list(augment)}


def _compiles(config: TrainConfig, schedule: schema.Schedule, labelled: int, device: torch.device) -> bool:
    if config.compile != "auto":
        return config.compile
    return device.type == "cuda" and schedule.epochs * steps_per_epoch(schedule, labelled) >= _STEPS_WORTH_COMPILING


def _with(section: SectionT, **values: Any) -> SectionT:
    return section.model_copy(update=values)


def _or_else(section: SectionT, **values: Any) -> SectionT:
    """The section with these values in those of its keys that are null."""
    return _with(section, **{name: value for name, value in values.items() if getattr(section, name) is None})
