"""The machinery under every objective: the training step, micro-batches, AWP, averaging, graphs and logged metrics."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor, nn

from rst._fast.acceleration import Acceleration
from rst._fast.forward import can_replay, chunk_size, eval_forward, takes_channels_last
from rst._runtime.networks import copy_network, set_training
from rst._runtime.seeds import derive_seed, seed_torch
from rst.attacks import Linf, Network, Search, frozen
from rst.attacks.quick import quick_outcomes
from rst.attacks.search import traits
from rst.config import Schedule
from rst.data import Batch
from rst.errors import RstError
from rst.objectives.accumulation import split, summed_gradients, with_gradients
from rst.objectives.float16 import with_scaled_gradients
from rst.objectives.metrics import Means
from rst.objectives.scheduled import ScheduledModule
from rst.objectives.weight_perturbation import perturb_weights

if TYPE_CHECKING:
    from rst.objectives.base import Losses


class ObjectiveModule(ScheduledModule):
    """The parent of `Objective`, which explains the arguments and supplies `perturb`, `losses` and `_mix`."""

    attacks: ClassVar[bool] = True
    """Whether the objective perturbs its images."""
    replayable: ClassVar[bool] = False
    """Whether `perturb` may be recorded as a CUDA graph. It is not inherited: each class has to set it itself."""

    perturb: Callable[[Batch, Network], Tensor]
    losses: Callable[[Batch, Tensor], "Losses"]
    _mix: Callable[["Losses", Batch, Batch], tuple[Tensor, list[Tensor | None]]]

    def __init__(
        self,
        network: nn.Module,
        search: Search | None,
        schedule: Schedule | None,
        batch_statistics: bool,
        averaging_decay: float,
        awp_gamma: float,
        awp_start_epoch: int | None,
        ramp: float,
        compile: bool,
        seed: int,
    ) -> None:
        super().__init__(network, schedule)
        if ramp and not traits(search).ramps:
            raise RstError(f"A ramp needs a search whose `perturb` takes `scale`, unlike {type(search).__name__}.")
        self._channels_last = takes_channels_last(network)
        if self._channels_last:
            network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.search, self.batch_statistics, self.ramp = search, batch_statistics, ramp
        self.averaged = copy_network(network).requires_grad_(False) if averaging_decay else None
        self.averaging_decay, self.awp_gamma, self.awp_start_epoch = averaging_decay, awp_gamma, awp_start_epoch
        self.use_compiler, self.seed = compile, seed
        self.batch_parts = 1
        """The number of micro-batches in a batch, to save memory. `fit` sets it from `accumulate_grad_batches`."""
        # It is on the device and changed in place, so that an attack which is replayed as a CUDA graph sees it change.
        self._radius_scale: Tensor | None
        self.register_buffer("_radius_scale", torch.ones(()) if ramp else None, persistent=False)
        # In a list, torch does not register it as a submodule, so it stays out of checkpoints and the optimiser.
        self._frozen_teacher: list[nn.Module] = []
        self.acceleration = Acceleration()
        terms = [f"{term}_loss_{examples}" for term in ("natural", "robust") for examples in ("labelled", "pool")]
        self.training_means = Means("loss", *terms, "standard_accuracy", "robust_accuracy")
        self.test_means = Means("standard_accuracy", "robust_accuracy")
        self.last_images: tuple[Tensor, Tensor] | None = None
        self._restore_weights: Callable[[], None] | None = None

    def forward(self, images: Tensor) -> Tensor:
        compiled = self.acceleration.forward
        return (self.network if compiled is None else compiled)(images if self._channels_last else images.contiguous())

    def use_teacher(self, teacher: nn.Module) -> None:
        """Freeze `teacher` in eval mode and make it `self.teacher`. A run calls this where `needs_teacher` is set."""
        self._frozen_teacher = [set_training(teacher, False).requires_grad_(False)]
        # A user's own class may have an attribute of this name, so it is set only on request.
        self.teacher: Network = self._call_teacher

    def start_from(self, network: nn.Module) -> None:
        """Take over the weights of a network of the same architecture, before the training."""
        for own in [self.network] if self.averaged is None else [self.network, self.averaged]:
            own.load_state_dict(network.state_dict())

    @property
    def trained_network(self) -> nn.Module:
        """The network that the training yields: the averaged weights, where they are kept."""
        return self.network if self.averaged is None else self.averaged

    def radius_share(self, step: int) -> float:
        """The fraction of the threat's ε that the warm-up allows at this step."""
        return min(1, (step + 1) / (self.ramp * self._steps)) if self.ramp else 1

    def chunk(self, batch: Batch) -> int | None:
        """How many images the attack should pass through the network at a time; None is all."""
        return None if self.batch_statistics else chunk_size(self.network, batch.images)

    def attack(self, batch: Batch) -> Tensor:
        """Call `perturb` with the network frozen, and in its fastest form."""
        if not self.attacks:
            return batch.images
        with frozen(self.network, batch_statistics=self.batch_statistics):
            network: Network = self.forward
            # The network's fast form would skip what a subclass does in its own `forward`.
            if type(self).forward is ObjectiveModule.forward and not traits(self.search).blind:
                network = eval_forward(self.network, self.acceleration.run_form, self.forward)
            if _is_float16(batch.images):
                network = with_scaled_gradients(network, rows_interact=self.batch_statistics)
            return self.perturb(batch, network).detach()

    def loss(self, batch: Batch, perturbed: Tensor) -> Tensor:
        """The batch's loss, one number."""
        return self._mix(self.losses(batch, perturbed), batch, batch)[0]

    def on_train_start(self) -> None:
        super().on_train_start()
        if getattr(self, "needs_teacher", False) and not self._frozen_teacher:
            raise RstError(f"{type(self).__name__} needs a teacher: call objective.use_teacher(network) before fit.")
        self.network.train()
        for teacher in self._frozen_teacher:
            teacher.to(self.device, next(self.network.parameters()).dtype)
        # An earlier training of this object may have ended in the middle of a step.
        self.acceleration.release()
        self.training_means.reset()
        self._restore_weights = None

    def on_train_end(self) -> None:
        self.acceleration.release()

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        micro_batches = split(batch, self.batch_parts)
        if not self.acceleration.prepared:
            self._prepare(micro_batches[0])
        seed_torch(derive_seed(self.seed, self.global_step, self.global_rank), self.device)
        if self._radius_scale is not None:
            self._radius_scale.fill_(self.radius_share(self.global_step))
        attacked = [(each, (self.acceleration.replay or self.attack)(each)) for each in micro_batches]
        self.last_images = (micro_batches[-1].images, attacked[-1][1])
        awp_start = min(10, self.schedule.epochs // 2) if self.awp_start_epoch is None else self.awp_start_epoch
        if self.awp_gamma and self.epoch >= awp_start:
            losses = (self.loss(*each) * (len(each[1]) / len(batch.images)) for each in attacked)
            self._restore_weights = perturb_weights(self.network, losses, self.awp_gamma, self._loss_scale())
        if len(micro_batches) == 1:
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

    def _call_teacher(self, images: Tensor) -> Tensor:
        teacher = eval_forward(self._frozen_teacher[0])
        return (with_scaled_gradients(teacher, rows_interact=False) if _is_float16(images) else teacher)(images)

    def _prepare(self, batch: Batch) -> None:
        # A graph would silently freeze any Python state, so only code that declares that it has none is recorded.
        replayable = vars(type(self)).get("replayable", False) and traits(self.search).replayable
        self.acceleration.prepare(
            self.network,
            batch,
            (lambda: self.loss(batch, self.attack(batch))) if self.use_compiler else None,
            self.attack if replayable and all(map(can_replay, self._frozen_teacher)) else None,
        )

    def _loss_scale(self) -> Tensor | None:
        """What Lightning multiplies the loss by under float16."""
        scaler = None if self._trainer is None else getattr(self._trainer.precision_plugin, "scaler", None)
        return None if scaler is None else scaler.scale(torch.ones((), device=self.device))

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


def contribution(values: Tensor, fraction: float) -> Tensor:
    """A micro-batch's contribution to the batch mean: its own mean times its fraction of the examples."""
    return values.mean() if fraction == 1 else values.mean() * fraction


@torch.no_grad()
def update_average(averaged: nn.Module, network: nn.Module, decay: float, steps_since_warmup: float) -> None:
    """Weight averaging as in Gowal et al. 2020 and Wang et al. 2023.

    It is a copy during the warm-up, then a moving average whose decay grows to `decay`. Buffers are always copied.
    """
    kept = 0.0 if steps_since_warmup < 0 else min(decay, (1 + steps_since_warmup) / (10 + steps_since_warmup))
    torch._foreach_lerp_(list(averaged.parameters()), list(network.parameters()), 1 - kept)
    if buffers := list(averaged.buffers()):
        torch._foreach_copy_(buffers, list(network.buffers()))


def _is_float16(images: Tensor) -> bool:
    return (
        torch.is_autocast_enabled(images.device.type) and torch.get_autocast_dtype(images.device.type) == torch.float16
    )
