"""The class that a training loss subclasses: its losses, its attack, and how labelled and pool data are mixed."""

from collections.abc import Callable
from typing import ClassVar, Literal, NamedTuple

from torch import Tensor, nn

from rst.attacks import Loss, Network, Search, cross_entropy
from rst.config import Schedule
from rst.data import Batch
from rst.errors import RstError
from rst.objectives._module import ObjectiveModule, contribution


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


class Objective(ObjectiveModule):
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
        super().__init__(
            network,
            search,
            schedule,
            batch_statistics,
            averaging_decay,
            awp_gamma,
            awp_start_epoch,
            ramp,
            compile,
            seed,
        )
        self.natural_weight, self.beta = 1.0, beta
        self.lambda_natural, self.lambda_robust = lambda_natural, lambda_robust
        self.label_smoothing, self.soft_labels = label_smoothing, soft_labels

    def losses(self, batch: Batch, perturbed: Tensor) -> Losses:
        """Each example's losses, given the attacked images (N, C, H, W). Call `self(images)` for train-mode logits."""
        raise NotImplementedError

    def perturb(self, batch: Batch, network: Network) -> Tensor:
        """The batch's images after the attack, (N, C, H, W). `network` is the student, frozen for the attack."""
        return self.maximise(cross_entropy, self._targets(batch), batch, network)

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

    def _targets(self, batch: Batch) -> Tensor:
        return batch.probabilities if self.soft_labels and batch.probabilities is not None else batch.labels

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
