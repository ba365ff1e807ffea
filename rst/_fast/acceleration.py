"""Compiling and CUDA graphs, each tried on the first batch and given up, in one line, where it fails."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from pytorch_lightning.utilities import rank_zero_only
from torch import Tensor
from tqdm import tqdm

from rst._fast.folding import Folded, run_folded
from rst._fast.replay import Replay
from rst.attacks import PGD, Network, WorstOf
from rst.data import Batch
from rst.models.wide_resnet import WideResNet

if TYPE_CHECKING:
    from rst.objectives.base import Objective

_say = rank_zero_only(tqdm.write)


class Acceleration:
    """How an objective runs its network and its attack. Kept apart from the module, so state-dict keys never change."""

    def __init__(self) -> None:
        self.forward: Network | None = None
        self.run_folded: Callable[[Folded, Tensor], Tensor] = run_folded
        self.replay: Replay | None = None
        self.prepared = False
        self.seconds_preparing = 0.0

    def prepare(self, objective: "Objective", batch: Batch) -> None:
        started = time.perf_counter()
        if objective.use_compiler:
            self._compile(objective, batch)
        if batch.images.is_cuda and _is_replayable(objective):
            try:
                self.replay = Replay(objective.attack, batch)
            except RuntimeError as error:
                _say(f"The attack runs without a CUDA graph, since recording one failed: {_first_line(error)}")
        self.prepared, self.seconds_preparing = True, time.perf_counter() - started

    def release(self) -> None:
        """The graph holds the addresses of weights that Lightning has moved off the GPU by the end of `fit`."""
        self.forward, self.run_folded, self.replay, self.prepared = None, run_folded, None, False

    def _compile(self, objective: "Objective", batch: Batch) -> None:
        _say("Compiling the network, which takes a minute or two the first time.")
        buffers = [buffer.clone() for buffer in objective.network.buffers()]
        try:
            # Earlier jobs of a sweep would use up the compiler's limit of versions for one function.
            torch.compiler.reset()
            self.forward = torch.compile(objective.network, dynamic=False)
            self.run_folded = torch.compile(run_folded, dynamic=False)
            # Compiling is lazy, also for the backward pass, so only a whole trial step shows that it works.
            loss = objective.loss(batch, objective.attack(batch))
            torch.autograd.grad(loss, [p for p in objective.network.parameters() if p.requires_grad], allow_unused=True)
        except Exception as error:  # the compiler's errors share no base class
            self.forward, self.run_folded = None, run_folded
            _say(f"Running eagerly, since compiling failed: {_first_line(error)}")
        with torch.no_grad():
            for buffer, before in zip(objective.network.buffers(), buffers, strict=True):
                buffer.copy_(before)


def _is_replayable(objective: "Objective") -> bool:
    """A graph would silently freeze any Python state, so only code that is known to have none is recorded."""
    return (
        vars(type(objective)).get("replayable", False)
        and type(objective.network) is WideResNet
        and type(objective.search) in (PGD, WorstOf)
    )


def _first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".strip().splitlines()[0]
