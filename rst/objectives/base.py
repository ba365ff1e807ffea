"""What every objective shares: the attack's setting, the mix of labelled and pool rows, and the step."""

import copy
from collections.abc import Callable
from typing import Any, ClassVar, Literal, NamedTuple

import torch
from torch import Tensor, nn

from rst._fast.acceleration import Acceleration
from rst._fast.forward import chunk_size, eval_forward, takes_channels_last
from rst._runtime.seeds import derive_seed, seed_torch
from rst.attacks import Linf, Loss, Network, Search, cross_entropy, frozen
from rst.attacks.quick import quick_outcomes
from rst.attacks.search import traits
from rst.config import Objective as ObjectiveKeys
from rst.config import Schedule, WeightPerturbation
from rst.data import Batch
from rst.errors import RstError
from rst.objectives.accumulation import split, summed_gradients, with_gradients
from rst.objectives.averaging import update_average
from rst.objectives.float16 import with_scaled_gradients
from rst.objectives.metrics import Means
from rst.objectives.scheduled import ScheduledModule
from rst.objectives.weight_perturbation import perturb_weights

_KEYS: Any = ObjectiveKeys()
_AWP_KEYS = WeightPerturbation()


class Losses(NamedTuple):
    """Per-example losses (N,), and the logits (N, K) that the log's accuracies come from.

    A loss that makes no clean pass has None for `natural` and `clean_logits`, and the log leaves those curves out.
    """

    natural: Tensor | None
    robust: Tensor
    clean_logits: Tensor | None
    perturbed_logits: Tensor


class Objective(ScheduledModule):
    """natural_weight·mix(natural, λn) + β·mix(robust, λr), with mix(v, w) = (1 − w)·mean_L(v) + w·mean_U(v).

    A λ of "batch" is the pool's share of the rows, so that mix is one mean over the batch.
    A subclass writes `losses`, and `perturb` if its attack maximises something other than cross-entropy.
    """

    attacks: ClassVar[bool] = True
    display_name: ClassVar[str]
    """For the header of a run. Not inherited: a class without one goes by its own name."""
    config_keys: ClassVar[tuple[str, ...]] = ("beta", "lambda_natural", "lambda_robust")
    """The `objective.*` keys that the constructor gets, besides `label_smoothing`."""
    passes: ClassVar[int] = 6
    """What a step costs besides its search, in forward passes. A pass with its backward pass counts 3."""
    default_awp_gamma: ClassVar[float] = 0.01
    takes_unlabelled_pool: ClassVar[bool] = True
    """Whether the robust term needs no labels, so that it can learn from a pool that has none."""
    replayable: ClassVar[bool] = False
    """Whether `perturb` may be recorded as a CUDA graph. Not inherited: each class has to say so itself."""

    def __init__(
        self,
        network: nn.Module,
        search: Search | None = None,
        *,
        schedule: Schedule | None = None,
        beta: float = 0.0,
        lambda_natural: float | Literal["batch"] = _KEYS.lambda_natural,
        lambda_robust: float | Literal["batch"] = _KEYS.lambda_robust,
        label_smoothing: float = 0.0,
        soft_labels: bool = False,
        batch_statistics: bool = False,
        averaging_decay: float = 0.0,
        awp_gamma: float = 0.0,
        awp_start_epoch: int = _AWP_KEYS.start_epoch,
        ramp: float = 0.0,
        compile: bool = False,
        seed: int = 0,
    ) -> None:
        super().__init__(network, schedule)
        if ramp and not traits(search).ramps:
            raise RstError(f"A ramp needs a search whose `perturb` takes `scale`, unlike {type(search).__name__}.")
        self._channels_last = takes_channels_last(network)
        if self._channels_last:
            network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.search = search
        self.averaged = copy.deepcopy(network).requires_grad_(False) if averaging_decay else None
        self.natural_weight, self.beta = 1.0, beta
        self.lambda_natural, self.lambda_robust = lambda_natural, lambda_robust
        self.label_smoothing, self.soft_labels, self.batch_statistics = label_smoothing, soft_labels, batch_statistics
        self.averaging_decay, self.awp_gamma, self.awp_start_epoch = averaging_decay, awp_gamma, awp_start_epoch
        self.use_compiler, self.seed = compile, seed
        self.ramp = ramp
        self.batch_parts = 1
        """How many parts a batch is split into, to save memory. `fit` sets it from `accumulate_grad_batches`."""
        # On the device and changed in place, so that an attack which is replayed as a CUDA graph sees it change.
        self._radius_scale: Tensor | None
        self.register_buffer("_radius_scale", torch.ones(()) if ramp else None, persistent=False)
        self.acceleration = Acceleration()
        terms = [f"{term}_loss_{rows}" for term in ("natural", "robust") for rows in ("labelled", "pool")]
        self.training_means = Means("loss", *terms, "standard_accuracy", "robust_accuracy")
        self.test_means = Means("standard_accuracy", "robust_accuracy")
        self.last_images: tuple[Tensor, Tensor] | None = None
        self._restore_weights: Callable[[], None] | None = None

    def losses(self, batch: Batch, perturbed: Tensor) -> Losses:
        """Run the network in train mode, by calling `self`."""
        raise NotImplementedError

    def perturb(self, batch: Batch, network: Network) -> Tensor:
        """The batch's images as the adversary leaves them. `network` is frozen for the attack."""
        return self.maximise(cross_entropy, self._targets(batch), batch, network)

    def maximise(self, loss: Loss, target: Tensor, batch: Batch, network: Network) -> Tensor:
        """Have the search maximise `loss(logits, target)`, where `target` has one row an image."""
        if self.search is None:
            raise RstError(f"{type(self).__name__} needs a search, such as PGD.for_training(Linf(8 / 255)).")
        ramped = {} if self._radius_scale is None else {"scale": self._radius_scale}
        return self.search.perturb(
            network, batch.images, batch.classes, loss=loss, target=target, chunk=self.chunk(batch), **ramped
        )

    def cross_entropy(self, logits: Tensor, batch: Batch) -> Tensor:
        """Against the batch's labels, soft and smoothed as configured."""
        return cross_entropy(logits, self._targets(batch), self.label_smoothing)

    def forward(self, images: Tensor) -> Tensor:
        compiled = self.acceleration.forward
        return (self.network if compiled is None else compiled)(images if self._channels_last else images.contiguous())

    @property
    def trained_network(self) -> nn.Module:
        """The averaged weights, where they are kept."""
        return self.network if self.averaged is None else self.averaged

    def radius_share(self, step: int) -> float:
        """How much of the threat's radius the ramp allows at this step."""
        return min(1, (step + 1) / (self.ramp * self._steps)) if self.ramp else 1

    def chunk(self, batch: Batch) -> int | None:
        return None if self.batch_statistics else chunk_size(self.network, batch.images)

    def attack(self, batch: Batch) -> Tensor:
        if not self.attacks:
            return batch.images
        with frozen(self.network, batch_statistics=self.batch_statistics):
            network: Network = self.forward
            # The network's fast form would skip what a subclass does in its own `forward`.
            if type(self).forward is Objective.forward and not traits(self.search).blind:
                network = eval_forward(self.network, self.acceleration.run_form, self.forward)
            kind = batch.images.device.type
            if torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind) == torch.float16:
                network = with_scaled_gradients(network, rows_interact=self.batch_statistics)
            return self.perturb(batch, network).detach()

    def loss(self, batch: Batch, perturbed: Tensor) -> Tensor:
        return self._mix(self.losses(batch, perturbed), batch, batch)[0]

    def on_train_start(self) -> None:
        super().on_train_start()
        self.network.train()
        # An earlier training of this object may have ended in the middle of a step.
        self.acceleration.release()
        self.training_means.reset()
        self._restore_weights = None

    def on_train_end(self) -> None:
        self.acceleration.release()

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        parts = split(batch, self.batch_parts)
        if not self.acceleration.prepared:
            self._prepare(parts[0])
        seed_torch(derive_seed(self.seed, self.global_step, self.global_rank), self.device)
        if self._radius_scale is not None:
            self._radius_scale.fill_(self.radius_share(self.global_step))
        attacked = [(part, (self.acceleration.replay or self.attack)(part)) for part in parts]
        self.last_images = (parts[-1].images, attacked[-1][1])
        if self.awp_gamma and self.epoch >= self.awp_start_epoch:
            losses = (self.loss(*each) * (len(each[1]) / len(batch.images)) for each in attacked)
            self._restore_weights = perturb_weights(self.network, losses, self.awp_gamma, self._loss_scale())
        if len(parts) == 1:
            return self._logged_loss(*attacked[0], batch)
        weights = [each for each in self.parameters() if each.requires_grad]
        losses = (self._logged_loss(*each, batch) for each in attacked[:-1])
        earlier = summed_gradients(losses, weights, self._loss_scale())
        return with_gradients(self._logged_loss(*attacked[-1], batch), weights, earlier)

    def on_after_backward(self) -> None:
        if self._restore_weights:
            self._restore_weights()
            self._restore_weights = None

    def optimizer_step(self, epoch: int, batch_idx: int, optimizer: Any, optimizer_closure: Any = None) -> None:
        super().optimizer_step(epoch, batch_idx, optimizer, optimizer_closure)
        if self.averaged is not None:
            since_warmup = self.global_step + 1 - self.schedule.warmup * self._steps
            update_average(self.averaged, self.network, self.averaging_decay, since_warmup)

    def test_step(self, batch: Batch, batch_idx: int) -> None:
        """A quick look for `Trainer.test`. Figures to publish come from `rst.evaluation.evaluate`."""
        threat = traits(self.search).threat or Linf(0)
        # Any loader's (images, labels) will do.
        images, labels = batch[:2]
        # Noise keyed by the pixels, so that the batch size changes nothing.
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

    def _prepare(self, batch: Batch) -> None:
        # A graph would silently freeze any Python state, so only code that says it has none is recorded.
        replayable = vars(type(self)).get("replayable", False) and traits(self.search).replayable
        self.acceleration.prepare(
            self.network,
            batch,
            (lambda: self.loss(batch, self.attack(batch))) if self.use_compiler else None,
            self.attack if replayable else None,
        )

    def _targets(self, batch: Batch) -> Tensor:
        return batch.probabilities if self.soft_labels and batch.probabilities is not None else batch.labels

    def _loss_scale(self) -> Tensor | None:
        """What Lightning multiplies the loss by under float16."""
        scaler = None if self._trainer is None else getattr(self._trainer.precision_plugin, "scaler", None)
        return None if scaler is None else scaler.scale(torch.ones((), device=self.device))

    def _logged_loss(self, part: Batch, perturbed: Tensor, batch: Batch) -> Tensor:
        """What `part` adds to the loss of the whole `batch`, which may be the part itself."""
        losses = self.losses(part, perturbed)
        loss, terms = self._mix(losses, part, batch)
        with torch.no_grad():
            for logits in (losses.clean_logits, losses.perturbed_logits):
                right = None if logits is None else (logits.argmax(1) == part.classes)[: part.labelled]
                terms.append(None if right is None else _mean(right.float(), part.labelled / batch.labelled))
            absent = torch.full_like(loss, torch.nan)
            row = torch.stack([absent if value is None else value for value in (loss, *terms)]).float()
            # The log takes the mean of its rows, and the parts' rows are meant to be added up.
            self.training_means.update(row[None] * (1 if part is batch else self.batch_parts))
        return loss

    def _mix(self, losses: Losses, part: Batch, batch: Batch) -> tuple[Tensor, list[Tensor | None]]:
        """What `part` adds to the loss, and to each term's mean over the labelled rows and over the pool rows."""
        from_pool = len(batch.images) - batch.labelled
        weighted: list[Tensor] = []
        means: list[Tensor | None] = []
        for values, weight, share in (
            (losses.natural, self.natural_weight, self.lambda_natural),
            (losses.robust, self.beta, self.lambda_robust),
        ):
            if values is None:
                means += [None, None]
                continue
            mixed = on_labelled = _mean(values[: part.labelled], part.labelled / batch.labelled)
            on_pool = None
            if from_pool and part.labelled < len(values):
                on_pool = _mean(values[part.labelled :], (len(part.images) - part.labelled) / from_pool)
                pool_weight = from_pool / len(batch.images) if isinstance(share, str) else share
                mixed = (1 - pool_weight) * on_labelled + pool_weight * on_pool
            weighted.append(weight * mixed)
            means += [on_labelled, on_pool]
        return sum(weighted[1:], weighted[0]), means


def _mean(values: Tensor, share: float) -> Tensor:
    """What `values` add to a mean of whose rows they are this `share`."""
    return values.mean() if share == 1 else values.mean() * share
