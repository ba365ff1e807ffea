"""Semi-supervised training: the network labels a plain view of each pool image, and learns a strong view of it."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rst._fast.forward import eval_forward
from rst.attacks import Search, cross_entropy, frozen
from rst.data import Batch, ImageSet
from rst.data.batches import plain_batches
from rst.data.strong import strong_view
from rst.objectives.base import Losses, Objective
from rst.objectives.scheduling import our_data

# The fraction of each batch's pool images that is trained on rises from the first to the second.
_TRUSTED = (0.5, 0.85)
# How quickly the offsets of the logits answer a class that is chosen too often or too rarely.
_ALIGNMENT_RATE = 0.2
# The pool counts as skewed if the classes predicted for it and for the labelled images differ by more than this in
# total variation. Two samples of CIFAR-10 differ by 0.03 to 0.04, and by 0.1 if one has half of its classes doubled.
_LARGEST_DISTANCE, _COMPARED_IMAGES = 0.06, 5000


class SemiSupervised(Objective):
    """CE(strong view, label) on the labelled images + `pool_weight` · CE(strong view, own class) on the pool's.

    It follows FixMatch ([Sohn et al. 2020](https://arxiv.org/abs/2001.07685)), with three changes for short runs.
    The pool is labelled by a moving average of the weights. The most confident images of each batch are trained on,
    in place of those above a threshold, so the others cost no backward pass. And an offset for each class keeps the
    easy classes from crowding out the others, which has the aim of the alignment in SoftMatch
    ([Chen et al. 2023](https://arxiv.org/abs/2301.10921)).

    The offsets aim at the labelled set's class frequencies only if the pool is seen to have those: before it learns
    from the pool, the network must predict each class about as often there as on the labelled images. Otherwise they
    aim at the frequencies that it predicts for the pool.

    There is no attack. The objective makes the strong view itself, so the data should only be cropped and mirrored.

    Args:
        network: Maps images (N, C, H, W) in [0, 1] to logits (N, K).
        search: Unused.
        pool_weight: The weight of the pool's term, which is a mean over all of the batch's pool images.
        **options: Those of `Objective`. `averaging_decay` is 0.95 unless you give another. Any labels of the pool
            are ignored.
    """

    display_name = "semi-supervised training"
    config_keys = ()
    attacks = False
    passes = 3
    supervised_start = 0.3
    """The pool joins after this fraction of the steps, since an untrained network would only confirm its guesses."""

    def __init__(
        self, network: nn.Module, search: Search | None = None, *, pool_weight: float = 1.0, **options: Any
    ) -> None:
        options["averaging_decay"] = options.get("averaging_decay") or 0.95
        super().__init__(network, search, lambda_natural=0.5, **options)
        self.pool_weight = pool_weight
        self._offsets = torch.zeros(())
        """They are added to the logits of the pool's images. After the first step with the pool, they are (K,)."""
        self._pool_is_skewed = False

    def on_train_start(self) -> None:
        super().on_train_start()
        self._offsets = self._offsets.to(self.device)

    def losses(self, batch: Batch, perturbed: Tensor) -> Losses:
        labelled, has_pool = batch.labelled, batch.labelled < len(batch.images)
        rows, classes = self._pseudo_labels(batch)
        images = torch.cat([batch.images[:labelled], batch.images[rows]])
        images = strong_view(images, int(torch.randint(2**31, ()))).contiguous()
        # Their number grows during the training, and padding would change BatchNorm's statistics. So a compiler is
        # told to make one program for any number of them.
        torch._dynamo.maybe_mark_dynamic(images, 0)
        logits = self(images)
        values = cross_entropy(logits, torch.cat([batch.classes[:labelled], classes]), self.label_smoothing)
        natural = values.new_zeros(len(batch.images))
        natural[:labelled], natural[rows] = values[:labelled], self.pool_weight * values[labelled:]
        # With a pool, the loss takes half of each of the two means.
        return Losses(natural * (2 if has_pool else 1), torch.zeros_like(natural), logits, logits)

    def get_extra_state(self) -> Tensor:
        return self._offsets

    def set_extra_state(self, state: Tensor) -> None:
        self._offsets = state

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["pool_is_skewed"] = self._pool_is_skewed

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._pool_is_skewed = checkpoint.get("pool_is_skewed", False)

    def _prepare_acceleration(self, batch: Batch) -> None:
        # Compiling takes a trial step, which must not move the offsets of a resumed training.
        offsets = self._offsets
        super()._prepare_acceleration(batch)
        self._offsets = offsets

    def _pseudo_labels(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The rows of the batch's pool images that are trained on, and their classes."""
        pool, progress, start = batch.images[batch.labelled :], self.global_step / self._steps, self.supervised_start
        if progress < start or not len(pool):
            return batch.classes[:0], batch.classes[:0]
        if self._offsets.dim() == 0:
            self._pool_is_skewed = self._finds_pool_skewed()
        logits = self._averaged_logits(pool)
        confidence, classes = (logits + self._offsets).softmax(1).max(1)
        fraction = _TRUSTED[0] + (_TRUSTED[1] - _TRUSTED[0]) * (progress - start) / (1 - start)
        trusted = confidence.topk(math.ceil(fraction * len(pool))).indices

        # The offset of a class rises if it is rarer among the trusted images than it should be.
        wanted = logits.argmax(1) if self._pool_is_skewed else batch.classes[: batch.labelled]
        shortfall = _frequencies(wanted, logits.shape[1]) - _frequencies(classes[trusted], logits.shape[1])
        if self._trainer is not None:
            # Every rank keeps the same offsets, so the checkpoint of rank 0 resumes all of them exactly.
            shortfall = self._trainer.strategy.reduce(shortfall, reduce_op="mean")
        self._offsets = self._offsets + _ALIGNMENT_RATE * shortfall
        return batch.labelled + trusted, classes[trusted]

    def _finds_pool_skewed(self) -> bool:
        """Predictions are compared with predictions and not with labels, so that the network's own bias cancels.

        It runs once, and waits for the GPU.
        """
        data = our_data(self._trainer)
        if data is None or data.pool is None:
            # A user's own loader shows only one batch at a time, and assuming nothing is the safe choice.
            return True
        of_pool = self._predicted_frequencies(data.pool.images, data.pool.kept)
        distance = (of_pool - self._predicted_frequencies(data.labelled)).abs().sum().item() / 2
        return self.trainer.strategy.broadcast(distance > _LARGEST_DISTANCE)

    def _predicted_frequencies(self, images: ImageSet, rows: np.ndarray | None = None) -> Tensor:
        rows = np.arange(len(images)) if rows is None else rows
        sample = np.sort(np.random.default_rng(0).choice(rows, min(len(rows), _COMPARED_IMAGES), replace=False))
        batches, dtype = plain_batches(images, sample, 64, self.device), next(self.network.parameters()).dtype
        logits = torch.cat([self._averaged_logits(batch.images.to(dtype)) for batch in batches])
        return _frequencies(logits.argmax(1), logits.shape[1])

    @torch.no_grad()
    def _averaged_logits(self, images: Tensor) -> Tensor:
        with frozen(self.trained_network):
            return eval_forward(self.trained_network)(images).float()


def _frequencies(classes: Tensor, count: int) -> Tensor:
    """How often each of `count` classes occurs. Unlike `bincount`, this does not wait for the GPU."""
    return (classes[:, None] == torch.arange(count, device=classes.device)).float().mean(0)
