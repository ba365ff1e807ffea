"""A whole attack as one CUDA graph: thousands of small kernels for the price of one launch."""

from collections.abc import Callable

import torch
from torch import Tensor

from rst.data import Batch


class Replay:
    """Records `attack` once. It reads the weights and the random state anew at every call, but runs no Python."""

    def __init__(self, attack: Callable[[Batch], Tensor], example: Batch) -> None:
        probabilities = None if example.probabilities is None else example.probabilities.clone()
        self._input = Batch(example.images.clone(), example.labels.clone(), probabilities, example.labelled)
        # Whatever is set up on first use must not be recorded.
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            attack(self._input)
        torch.cuda.current_stream().wait_stream(side)
        self._graph = torch.cuda.CUDAGraph()
        # Thread-local, since the batch reader and NCCL's watchdog make CUDA calls of their own meanwhile.
        with torch.cuda.graph(self._graph, stream=side, capture_error_mode="thread_local"):
            self._output = attack(self._input)

    def __call__(self, batch: Batch) -> Tensor:
        for recorded, given in zip(self._input, batch, strict=True):
            if isinstance(recorded, Tensor) and isinstance(given, Tensor):
                recorded.copy_(given)
        self._graph.replay()
        return self._output.clone()
