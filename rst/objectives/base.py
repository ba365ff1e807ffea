"""The class that every training loss subclasses. It has the formula and the training step."""

from collections.abc import Callable
from typing import Any, ClassVar, Literal, NamedTuple

import torch
from pytorch_lightning import LightningModule
from torch import Tensor, nn

from rst._fast.acceleration import Acceleration
from rst._fast.forward import can_replay, chunk_size, eval_forward, takes_channels_last
from rst._runtime.networks import copy_network, set_training
from rst._runtime.seeds import derive_seed, seed_torch
from rst.attacks import Linf, Loss, Network, Search, cross_entropy, frozen
from rst.attacks.quick import quick_outcomes
from rst.attacks.search import traits
from rst.config import Schedule
from rst.data import Batch
from rst.errors import RstError
from rst.models.logits import to_logits
from rst.objectives.accumulation import contribution, split, summed_gradients, with_gradients
from rst.objectives.averaging import update_average
from rst.objectives.float16 import loss_scale, safe_in_float16
from rst.objectives.metrics import Means
from rst.objectives.optimization import make_optimizer, set_rates
from rst.objectives.scheduling import check_trainer_fits, merge_schedules, our_data, step_epoch_schedulers
from rst.objectives.weight_perturbation import WeightPerturbation


class Losses(NamedTuple):
    """What `Objective.losses` returns for a batch of N images and K classes.

    Attributes:
        natural: Each example's loss on the clean image, (N,). None for an objective that makes no clean pass.
        robust: Each example's loss on the perturbed image, (N,).
        clean_logits: (N, K), or None. They serve only the logged accuracy, which reads the labelled examples.
        perturbed_logits: (N, K), likewise.
    """

    natural: Tensor | None
    robust: Tensor
    clean_logits: Tensor | None
    perturbed_logits: Tensor


class Objective(LightningModule):
    """A training loss in the form of [Raghunathan et al. 2020](https://arxiv.org/abs/2002.10716), as a LightningModule.

        loss = natural_weight · mix(natural, λn) + β · mix(robust, λr)
        mix(v, λ) = (1 − λ) · mean of v over the labelled examples + λ · mean of v over the pool's examples

    A subclass writes `losses`, and also `perturb` if its attack maximises something other than cross-entropy.

    Args:
        network: Maps images (N, C, H, W) in [0, 1] to logits (N, K).
        search: The training attack, such as `PGD.for_training(Linf(8 / 255))`.
        schedule: The optimiser's settings. By default they are those of the data module's schedule.
        beta: β, the weight of the robust term.
        lambda_natural: λn, the pool's weight in the natural term. "batch" makes mix one plain mean over the batch.
        lambda_robust: λr, the pool's weight in the robust term, likewise.
        label_smoothing: For `cross_entropy`. The attack does not use it.
        soft_labels: Train on the teacher's probabilities in place of its classes, where the batch has them.
        batch_statistics: Attack in train mode, with BatchNorm's running statistics held fixed.
        averaging_decay: The decay of a moving average of the weights, which is then the trained network. 0 is off.
        awp_gamma: The relative size of adversarial weight perturbation. 0 is off.
        awp_start_epoch: The first epoch with weight perturbation, counted from 0. By default it is 10, or the
            middle of a schedule of under 20 epochs.
        ramp: The fraction of the steps over which the attack's ε warms up from 0.
        compile: Run the network through `torch.compile`.
        seed: With the step and the rank, it decides all that a step draws at random.
    """

    display_name: ClassVar[str]
    """The name in a run's header and in tables. It is not inherited: a class without one goes by its own name."""
    config_keys: ClassVar[tuple[str, ...]] = ("beta", "lambda_natural", "lambda_robust")
    """The `objective.*` keys that the constructor gets, besides `label_smoothing`."""
    passes: ClassVar[int] = 6
    """What a step costs besides its attack, in forward passes. A forward pass with its backward pass counts 3."""
    attacks: ClassVar[bool] = True
    """Whether the objective perturbs its images."""
    replayable: ClassVar[bool] = False
    """Whether `perturb` may be recorded as a CUDA graph. It is not inherited: each class has to set it itself."""
    default_awp_gamma: ClassVar[float] = 0.01
    takes_unlabelled_pool: ClassVar[bool] = True
    """Whether the robust term needs no labels, so that it can learn from a pool that has none."""
    needs_teacher: ClassVar[bool] = False
    """Whether the objective calls `self.teacher`. A run then has a teacher even without a pool."""

    def __init__(
        self,
        network: nn.Module,
        search: Search | None = None,
        *,
        schedule: Schedule | None = None,
        beta: float = 0.0,
        lambda_natural: float | Literal["batch"] = 0.5,
        lambda_robust: float | Literal["batch"] = 0.5,
        label_smoothing: float = 0.0,
        soft_labels: bool = False,
        batch_statistics: bool = False,
        averaging_decay: float = 0.0,
        awp_gamma: float = 0.0,
        awp_start_epoch: int | None = None,
        ramp: float = 0.0,
        compile: bool = False,
        seed: int = 0,
    ) -> None:
        super().__init__()
        if ramp and not traits(search).ramps:
            raise RstError(f"A ramp needs a search whose `perturb` takes `scale`, unlike {type(search).__name__}.")
        self.network, self.search, self.schedule = network, search, schedule or Schedule()
        self.natural_weight, self.beta = 1.0, beta
        self.lambda_natural, self.lambda_robust = lambda_natural, lambda_robust
        self.label_smoothing, self.soft_labels = label_smoothing, soft_labels
        self.batch_statistics, self.ramp, self.use_compiler, self.seed = batch_statistics, ramp, compile, seed
        self.averaging_decay, self.awp_gamma, self.awp_start_epoch = averaging_decay, awp_gamma, awp_start_epoch
        self.batch_parts = 1
        """The number of micro-batches in a batch, to save memory. `fit` sets it from `accumulate_grad_batches`."""
        self._channels_last = takes_channels_last(network)
        if self._channels_last:
            network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

        self.averaged = copy_network(network).requires_grad_(False) if averaging_decay else None
        self._weight_perturbation = WeightPerturbation()
        self.acceleration = Acceleration()
        # In a list, torch does not register it as a submodule, so it stays out of checkpoints and the optimiser.
        self._frozen_teacher: list[nn.Module] = []
        # It is on the device and changed in place, so that an attack which is replayed as a CUDA graph sees it change.
        self._radius_scale: Tensor | None
        self.register_buffer("_radius_scale", torch.ones(()) if ramp else None, persistent=False)

        self._steps = 1
        self._own_schedule = self._merged_schedule = self.schedule
        self._scheduled_optimizer: torch.optim.Optimizer | None = None

        terms = [f"{term}_loss_{examples}" for term in ("natural", "robust") for examples in ("labelled", "pool")]
        self.training_means = Means("loss", *terms, "standard_accuracy", "robust_accuracy")
        self.test_means = Means("standard_accuracy", "robust_accuracy")
        self.last_images: tuple[Tensor, Tensor] | None = None

    # What a subclass writes.

    def losses(self, batch: Batch, perturbed: Tensor) -> Losses:
        """Each example's losses, given the attacked images (N, C, H, W). Call `self(images)` for train-mode logits."""
        raise NotImplementedError

    def perturb(self, batch: Batch, network: Network) -> Tensor:
        """The batch's images after the attack, (N, C, H, W). `network` is the student, frozen for the attack."""
        return self.maximise(cross_entropy, self._targets(batch), batch, network)

    # The formula, and the step. Lightning calls `optimizer_step`, within which the optimiser calls `training_step`,
    # the backward pass and `on_after_backward`.

    def loss(self, batch: Batch, perturbed: Tensor) -> Tensor:
        """The batch's loss, one number."""
        return self._mix(self.losses(batch, perturbed), batch, batch)[0]

    def _mix(self, losses: Losses, micro_batch: Batch, batch: Batch) -> tuple[Tensor, list[Tensor | None]]:
        """The formula above: a micro-batch's contribution to the batch's loss, and to the four means in it."""
        labelled, from_pool = micro_batch.labelled, len(batch.images) - batch.labelled
        terms: list[Tensor] = []
        means: list[Tensor | None] = []
        for values, weight, pool_weight in (
            (losses.natural, self.natural_weight, self.lambda_natural),
            (losses.robust, self.beta, self.lambda_robust),
        ):
            if values is None:
                means += [None, None]
                continue
            mixed = on_labelled = contribution(values[:labelled], labelled / batch.labelled)
            on_pool = None
            if from_pool and labelled < len(values):
                on_pool = contribution(values[labelled:], (len(micro_batch.images) - labelled) / from_pool)
                pool_weight = from_pool / len(batch.images) if isinstance(pool_weight, str) else pool_weight
                mixed = (1 - pool_weight) * on_labelled + pool_weight * on_pool
            terms.append(weight * mixed)
            means += [on_labelled, on_pool]
        return sum(terms[1:], terms[0]), means

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        """Attack the images, perturb the weights if that is asked for, and return the loss there."""
        micro_batches = split(batch, self.batch_parts)
        if not self.acceleration.prepared:
            self._prepare_acceleration(micro_batches[0])
        seed_torch(derive_seed(self.seed, self.global_step, self.global_rank), self.device)
        if self._radius_scale is not None:
            self._radius_scale.fill_(self.radius_share(self.global_step))

        attacked = [(each, (self.acceleration.replay or self.attack)(each)) for each in micro_batches]
        self.last_images = (micro_batches[-1].images, attacked[-1][1])

        if self.awp_gamma and self.epoch >= self.first_awp_epoch:
            losses = (self.loss(*each) * (len(each[1]) / len(batch.images)) for each in attacked)
            self._weight_perturbation.apply(self.network, losses, self.awp_gamma, loss_scale(self._trainer))

        if len(micro_batches) == 1:
            return self._logged_loss(*attacked[0], batch)
        weights = [each for each in self.parameters() if each.requires_grad]
        losses = (self._logged_loss(*each, batch) for each in attacked[:-1])
        earlier = summed_gradients(losses, weights, loss_scale(self._trainer))
        return with_gradients(self._logged_loss(*attacked[-1], batch), weights, earlier)

    def on_after_backward(self) -> None:
        self._weight_perturbation.undo()

    def optimizer_step(self, epoch: int, batch_idx: int, optimizer: Any, optimizer_closure: Any = None) -> None:
        """Set the learning rate, take the step, and update the average of the weights."""
        step, ours = self.global_step, self._scheduled_optimizer
        # Compared by a group, which a wrapper such as Lookahead shares with the optimiser inside it.
        if ours and optimizer.param_groups[0] is ours.param_groups[0] and not self.trainer.lr_scheduler_configs:
            set_rates(optimizer, self.schedule, step, self._steps)
        optimizer.step(closure=optimizer_closure)
        next_epoch = (step + 1) * self.schedule.epochs // self._steps
        if our_data(self._trainer) and self.epoch < next_epoch < self.schedule.epochs:
            step_epoch_schedulers(self, next_epoch)
        if self.averaged is not None:
            since_warmup = self.global_step + 1 - self.schedule.warmup * self._steps
            update_average(self.averaged, self.network, self.averaging_decay, since_warmup)

    def attack(self, batch: Batch) -> Tensor:
        """Call `perturb` with the network frozen, and in its fastest form."""
        if not self.attacks:
            return batch.images
        with frozen(self.network, batch_statistics=self.batch_statistics):
            network: Network = self.forward
            # The network's fast form would skip what a subclass does in its own `forward`.
            if type(self).forward is Objective.forward and not traits(self.search).blind:
                network = eval_forward(self.network, self.acceleration.run_form, self.forward)
            network = safe_in_float16(network, batch.images.device, rows_interact=self.batch_statistics)
            return self.perturb(batch, network).detach()

    # What a subclass calls.

    def forward(self, images: Tensor) -> Tensor:
        compiled = self.acceleration.forward
        return (self.network if compiled is None else compiled)(images if self._channels_last else images.contiguous())

    def maximise(
        self, loss: Loss, target: Tensor | Callable[[Tensor], Tensor], batch: Batch, network: Network
    ) -> Tensor:
        """Run the attack on the batch's images, to maximise `loss(logits, target)`.

        Args:
            loss: Gives one value for each image, (N,).
            target: A tensor with one row for each image. Or a function of the perturbed images, such as
                `self.teacher`, which the attack then calls and differentiates at every step.
            batch: The images to attack.
            network: The one that `perturb` was given.
        """
        if self.search is None:
            raise RstError(f"{type(self).__name__} needs a search, such as PGD.for_training(Linf(8 / 255)).")
        if not isinstance(target, Tensor):
            (network, loss), target = _with_moving_target(network, loss, target), batch.classes
        warm_up = {} if self._radius_scale is None else {"scale": self._radius_scale}
        return self.search.perturb(
            network, batch.images, batch.classes, loss=loss, target=target, chunk=self.chunk(batch), **warm_up
        )

    def cross_entropy(self, logits: Tensor, batch: Batch) -> Tensor:
        """Each example's cross-entropy (N,) against the batch's labels, soft and smoothed as configured."""
        return cross_entropy(logits, self._targets(batch), self.label_smoothing)

    def chunk(self, batch: Batch) -> int | None:
        """How many images the attack should pass through the network at a time; None is all."""
        return None if self.batch_statistics else chunk_size(self.network, batch.images)

    @property
    def epoch(self) -> int:
        """The schedule's epoch, from 0. Lightning's own `current_epoch` stays 0."""
        return self.global_step * self.schedule.epochs // self._steps

    @property
    def first_awp_epoch(self) -> int:
        """`awp_start_epoch`, or its default for this schedule."""
        return min(10, self.schedule.epochs // 2) if self.awp_start_epoch is None else self.awp_start_epoch

    def radius_share(self, step: int) -> float:
        """The fraction of the threat's ε that the warm-up allows at this step."""
        return min(1, (step + 1) / (self.ramp * self._steps)) if self.ramp else 1

    # Before and after a training.

    def use_teacher(self, teacher: nn.Module) -> None:
        """Freeze `teacher` in eval mode and make it `self.teacher`. A run calls this where `needs_teacher` is set."""
        self._frozen_teacher = [set_training(teacher, False).requires_grad_(False)]
        # A user's own class may have an attribute of this name, so it is set only on request.
        self.teacher: Network = self._call_teacher

    def start_from(self, network: nn.Module) -> None:
        """Take over the weights of a network of the same architecture, before the training."""
        for own in [self.network] if self.averaged is None else [self.network, self.averaged]:
            own.load_state_dict(network.state_dict())

    def follow(self, data_schedule: Schedule) -> list[str]:
        """Take over the data's schedule, except for optimiser keys that were set in the objective's own.

        Returns a line for each key on which the two disagree.
        """
        # A later training merges with the objective's own schedule again, unless the user has assigned another.
        if self.schedule is not self._merged_schedule:
            self._own_schedule = self.schedule
        self._merged_schedule, conflicts = merge_schedules(self._own_schedule, data_schedule)
        self.schedule = self._merged_schedule
        return conflicts

    def configure_optimizers(self) -> torch.optim.Optimizer:
        """The schedule's optimiser. If a subclass returns another one, or a scheduler, its rates are left alone."""
        if data := our_data(self._trainer):
            self.follow(data.schedule)
        self._scheduled_optimizer = make_optimizer(self.network, self.schedule)
        return self._scheduled_optimizer

    def on_train_start(self) -> None:
        if data := our_data(self._trainer):
            self.follow(data.schedule)
            check_trainer_fits(self.trainer, data)
        self._steps = int(self.trainer.estimated_stepping_batches)
        if self.needs_teacher and not self._frozen_teacher:
            raise RstError(f"{type(self).__name__} needs a teacher: call objective.use_teacher(network) before fit.")
        if self.awp_gamma and self.first_awp_epoch >= self.schedule.epochs and self.global_step == 0:
            raise RstError(f"AWP cannot start at epoch {self.first_awp_epoch}, from 0, of {self.schedule.epochs}.")
        self.network.train()
        for teacher in self._frozen_teacher:
            teacher.to(self.device, next(self.network.parameters()).dtype)
        # An earlier training of this object may have ended in the middle of a step.
        self.acceleration.release()
        self.training_means.reset()
        self._weight_perturbation = WeightPerturbation()

    def on_train_end(self) -> None:
        self.acceleration.release()

    @property
    def trained_network(self) -> nn.Module:
        """The network that the training yields: the averaged weights, where they are kept."""
        return self.network if self.averaged is None else self.averaged

    # `Trainer.test` and `Trainer.validate`.

    def test_step(self, batch: Batch, batch_idx: int) -> None:
        """A quick estimate for `Trainer.test`. Results to publish come from `rst.evaluation.evaluate`."""
        threat = traits(self.search).threat or Linf(0)
        # Any loader's (images, labels) will do.
        images, labels = batch[:2]
        # The attack's noise is keyed by the pixels, so that the batch size changes nothing.
        ids = (images * 255).round().long().sum((1, 2, 3))
        self.test_means.update(quick_outcomes(self.trained_network, images, labels, ids, threat, 10))

    def on_test_epoch_end(self) -> None:
        self._log_test_means("test")

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        self.test_step(batch, batch_idx)

    def on_validation_epoch_end(self) -> None:
        self._log_test_means("validation")

    def _log_test_means(self, stage: str) -> None:
        # A subclass with steps of its own has added nothing to the means.
        means = self.test_means.drain() if self.test_means.update_called else {}
        if traits(self.search).threat is None:
            means.pop("robust_accuracy", None)
        self.log_dict({f"{stage}/{name}": value for name, value in means.items()})

    # Details of the step.

    def _targets(self, batch: Batch) -> Tensor:
        return batch.probabilities if self.soft_labels and batch.probabilities is not None else batch.labels

    def _call_teacher(self, images: Tensor) -> Tensor:
        teacher = eval_forward(self._frozen_teacher[0])
        return safe_in_float16(lambda each: to_logits(teacher(each)), images.device, rows_interact=False)(images)

    def _prepare_acceleration(self, batch: Batch) -> None:
        # A graph would silently freeze any Python state, so only code that declares that it has none is recorded.
        replayable = vars(type(self)).get("replayable", False) and traits(self.search).replayable
        loss_to_compile = (lambda: self.loss(batch, self.attack(batch))) if self.use_compiler else None
        attack_to_record = self.attack if replayable and all(map(can_replay, self._frozen_teacher)) else None
        self.acceleration.prepare(self.network, batch, loss_to_compile, attack_to_record)

    def _logged_loss(self, micro_batch: Batch, perturbed: Tensor, batch: Batch) -> Tensor:
        """The micro-batch's contribution to the loss of the whole batch, which it may be itself."""
        losses, labelled = self.losses(micro_batch, perturbed), micro_batch.labelled
        loss, terms = self._mix(losses, micro_batch, batch)
        with torch.no_grad():
            for logits in (losses.clean_logits, losses.perturbed_logits):
                right = None if logits is None else logits[:labelled].argmax(1) == micro_batch.classes[:labelled]
                terms.append(None if right is None else contribution(right.float(), labelled / batch.labelled))
            absent = torch.full_like(loss, torch.nan)
            row = torch.stack([absent if value is None else value for value in (loss, *terms)]).float()
            # The log takes the mean of its rows, whereas the rows of micro-batches have to be added up.
            self.training_means.update(row[None] * (1 if micro_batch is batch else self.batch_parts))
        return loss


def _with_moving_target(network: Network, loss: Loss, target: Callable[[Tensor], Tensor]) -> tuple[Network, Loss]:
    """An attack passes only the logits to its loss, so the target of the same images travels attached to them."""

    def forward(images: Tensor) -> Tensor:
        logits = network(images)
        vars(logits)["moving_target"] = target(images)
        return logits

    def loss_at_target(logits: Tensor, _: Tensor) -> Tensor:
        if "moving_target" not in vars(logits):
            raise RstError(
                "This objective's target depends on the perturbed image, so it needs an attack that passes the "
                "network's logits straight to the loss, as pgd, fgsm and nfgsm do within a ball."
            )
        return loss(logits, vars(logits)["moving_target"])

    return forward, loss_at_target
