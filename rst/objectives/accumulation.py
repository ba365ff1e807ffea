"""Gradient accumulation within one step, so that callbacks, logs and checkpoints still see whole steps."""

from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise

import torch
from torch import Tensor

from rst.data import Batch
from rst.errors import RstError


def check_parts(labelled: int, from_pool: int, parts: int) -> None:
    most = min(labelled, from_pool) if from_pool else labelled // 2
    if parts > max(most, 1):
        raise RstError(
            f"trainer.accumulate_grad_batches={parts} is too many parts for a device's {labelled} labelled and "
            f"{from_pool} pool rows. Each part needs two rows, and rows of both kinds: the most is {most}."
        )


def split(batch: Batch, parts: int) -> list[Batch]:
    """Parts that each have the batch's mix of labelled and pool rows, to within one row."""
    if parts == 1:
        return [batch]
    labelled, from_pool = batch.labelled, len(batch.images) - batch.labelled
    # The odd labelled rows go to the first parts and the odd pool rows to the last, which evens the sizes.
    sizes = [(labelled + parts - 1 - part) // parts for part in range(parts)]
    sizes += [(from_pool + part) // parts for part in range(parts)]
    spans = [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]

    def part(first: slice, second: slice) -> Batch:
        images, labels, probabilities = (
            None if each is None else torch.cat([each[first], each[second]]) for each in batch[:3]
        )
        return Batch._make([images, labels, probabilities, first.stop - first.start])

    return [part(first, second) for first, second in zip(spans[:parts], spans[parts:], strict=True)]


def contribution(values: Tensor, fraction: float) -> Tensor:
    """A micro-batch's contribution to the batch mean: its own mean times its fraction of the examples."""
    return values.mean() if fraction == 1 else values.mean() * fraction


def summed_gradients(losses: Iterable[Tensor], weights: Sequence[Tensor], scale: Tensor | None) -> list[Tensor | None]:
    """The gradient of the sum of `losses`, None for an unused weight. Each loss is freed before the next is made.

    In float16 the backward pass runs on `scale` times the loss, or small gradients would round to zero.
    """
    totals: list[Tensor | None] = [None] * len(weights)
    for loss in losses:
        gradients = torch.autograd.grad(loss if scale is None else loss * scale, weights, allow_unused=True)
        for place, (total, gradient) in enumerate(zip(totals, gradients, strict=True)):
            if gradient is not None:
                totals[place] = gradient if total is None else total + gradient
    return totals if scale is None else [None if total is None else total / scale for total in totals]


def with_gradients(loss: Tensor, weights: Sequence[Tensor], gradients: Sequence[Tensor | None]) -> Tensor:
    """`loss`, with `gradients` added to what its backward pass gives, as the gradient of Σ w·g for the weights w.

    So the earlier parts reach the optimiser through Lightning's one backward pass, with its all-reduce and loss scale.
    """
    pairs = zip(weights, gradients, strict=True)
    carrier = torch.stack([(weight * gradient).sum() for weight, gradient in pairs if gradient is not None]).sum()
    return loss + (carrier - carrier.detach())
