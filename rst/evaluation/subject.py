"""The model under test, made ready for attacks, with its images and the processes that share the work."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import chain
from math import prod
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from rst._fast.forward import eval_forward, least_cpu_batch_size
from rst._runtime.networks import copy_network
from rst._runtime.world import World
from rst.attacks import Found, Network, frozen
from rst.attacks.search import chunks
from rst.data.image_set import ImageSet
from rst.errors import RstError
from rst.models.checking import check_network
from rst.models.logits import to_logits

T = TypeVar("T")

NO_CLASS = -1
"""The prediction where the logits hold NaN."""

_BATCHES_A_ROUND = 8
_MAX_ROUND_VALUES = 1 << 26


class Examples(NamedTuple):
    """Images (N, C, H, W) in [0, 1] on the device, their labels, and their rows in the test set."""

    images: Tensor
    labels: Tensor
    rows: Tensor


Attack = Callable[[Examples], Found]


class CountingNetwork:
    """Gives logits. It counts a forward pass of one image as 1, and as 2 where it is made for a gradient."""

    def __init__(self, network: Network) -> None:
        self._network, self.passes = network, 0

    def __call__(self, images: Tensor) -> Tensor:
        self.passes += len(images) * (1 + images.requires_grad)
        # A copy, so that a network which changes its input moves neither the clean image nor an attack's point.
        return to_logits(self._network(images.clone()))


@dataclass(frozen=True)
class ModelUnderTest:
    """The network in eval mode and float32, with the test images. A suite knows it as `trial.subject`."""

    network: CountingNetwork
    test: ImageSet
    labels: np.ndarray
    world: World
    batch_size: int

    @property
    def round_size(self) -> int:
        """Several batches are attacked together, so that the images not yet broken still fill batches."""
        fitting = _MAX_ROUND_VALUES // (self.batch_size * prod(self.test.image_shape))
        return self.batch_size * max(1, min(_BATCHES_A_ROUND, fitting))

    def examples(self, rows: np.ndarray) -> Examples:
        device = self.world.device
        images = as_input(self.test.take(rows), device)
        return Examples(images, torch.tensor(self.labels[rows], device=device), torch.tensor(rows, device=device))

    def logits(self, images: Tensor) -> Tensor:
        """(N, classes) for any number of images (N, C, H, W), which the network sees a batch at a time."""
        return torch.cat([self.network(images[part]) for part in chunks(len(images), self.batch_size)])

    def predict(self, images: Tensor) -> Tensor:
        """The class (N,) of each image (N, C, H, W), or -1 where the logits hold NaN."""
        return classify(self.logits(images))[0]

    def predict_with_confidence(self, batch: Examples) -> Tensor:
        """(N, 2): each image's class and its probability, in the one array that `measure` collects."""
        classes, confidences = classify(self.logits(batch.images))
        return torch.stack([classes.float(), confidences], 1)

    def rounds(self, work: Callable[[Examples], T], rows: np.ndarray, size: int) -> Iterator[list[T]]:
        """Call `work` on all of `rows`, in rounds of `size` images for each rank. Every rank gets all the results."""
        for part in chunks(len(rows), size * self.world.size):
            mine = np.array_split(rows[part], self.world.size)[self.world.rank]
            yield list(chain(*self.world.gather([work(self.examples(mine))] if len(mine) else [])))

    def measure(self, work: Callable[[Examples], Tensor], rows: np.ndarray, description: str) -> np.ndarray:
        """The values that `work` gives for each of `rows`, which must not be empty, under a progress bar."""
        values: list[np.ndarray] = []
        with self.world.progress(description, len(rows)) as bar:
            for results in self.rounds(lambda batch: work(batch).cpu().numpy(), rows, self.round_size):
                values += results
                bar.update(sum(map(len, results)))
        return np.concatenate(values)

    def breaks(self, attack: Attack, rows: np.ndarray, description: str) -> np.ndarray:
        """Whether `attack` breaks each of `rows`."""
        return self.measure(lambda batch: attack(batch).broken, rows, description) if len(rows) else np.zeros(0, bool)


def as_input(pixels: np.ndarray, device: torch.device) -> Tensor:
    """From uint8 (N, H, W, C) to float32 (N, C, H, W) in [0, 1]."""
    images = torch.from_numpy(pixels).to(device).permute(0, 3, 1, 2)
    return images.to(torch.float32, memory_format=torch.contiguous_format) / 255


def classify(logits: Tensor) -> tuple[Tensor, Tensor]:
    """From logits (N, classes) to each image's class, which is -1 where they hold NaN, and its softmax probability."""
    return logits.argmax(1).masked_fill(logits.isnan().any(1), NO_CLASS), logits.float().softmax(1).amax(1)


@contextmanager
def prepared(
    model: nn.Module, test: ImageSet, world: World, batch_size: int | None, seed: int
) -> Iterator[ModelUnderTest]:
    """Put `model` into eval mode and float32 on the world's device. Afterwards it and torch are as they were."""
    if test.labels is None or not len(test):
        raise RstError(f"An evaluation needs labelled images, but got {test}.")
    device = world.device
    batch_size = batch_size or default_batch_size(model, test.image_shape, device)
    with ExitStack() as stack:
        stack.enter_context(in_float32(device))
        stack.enter_context(seeded(seed, device))
        try:
            model = stack.enter_context(frozen(_on_device(model, device)))
            examples = as_input(test.take(np.array([0, len(test) - 1])), device)
            check_network(model, test.image_shape, gradients=False, examples=examples)
            yield ModelUnderTest(CountingNetwork(eval_forward(model)), test, test.labels, world, batch_size)
        except torch.OutOfMemoryError as error:
            raise RstError(f"{device} ran out of memory. Set evaluation.batch_size below {batch_size}.") from error


@contextmanager
def in_float32(device: torch.device) -> Iterator[None]:
    """Switch off autocast, reduced precision and gradients. An attack can switch gradients on again."""
    with torch.inference_mode(False), torch.no_grad(), torch.autocast(device.type, enabled=False), _plain_kernels():
        yield


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the generators of the CPU and `device` for a while. torch.manual_seed would touch every other GPU's too."""
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        yield


def default_batch_size(model: nn.Module, image_shape: tuple[int, int, int], device: torch.device) -> int:
    """A batch size that fills a GPU, or that keeps the activations in a CPU's cache."""
    height, width, _ = image_shape
    at_32_by_32 = 32 if device.type == "cpu" else 512
    size = min(max(at_32_by_32 * 32 * 32 // (height * width), at_32_by_32 // 16), 4096)
    return max(size, least_cpu_batch_size(model, height, width)) if device.type == "cpu" else size


def _on_device(model: nn.Module, device: torch.device) -> nn.Module:
    def is_ready(tensor: Tensor) -> bool:
        in_float32 = tensor.dtype == torch.float32 or not tensor.is_floating_point()
        return tensor.device == device and in_float32 and not tensor.is_inference()

    if all(map(is_ready, chain(model.parameters(), model.buffers()))):
        return model
    return copy_network(model).to(device, torch.float32)


@contextmanager
def _plain_kernels() -> Iterator[None]:
    """Full-precision matrix products, and no timing of kernels: batch sizes change as images drop out."""
    benchmark = torch.backends.cudnn.benchmark
    products = (torch.backends.cuda.matmul, torch.backends.mkldnn.matmul)  # type: ignore[attr-defined]
    precisions = [backend.fp32_precision for backend in products]
    overall = _swap_matmul_precision("highest")
    try:
        torch.backends.cudnn.benchmark = False
        yield
    finally:
        torch.backends.cudnn.benchmark = benchmark
        _swap_matmul_precision(overall)
        for backend, precision in zip(products, precisions, strict=True):
            backend.fp32_precision = precision


def _swap_matmul_precision(precision: str) -> str:
    """Set torch's older, global flag, and return the value that it had."""
    with warnings.catch_warnings():
        # torch 2.9 warns at any use of this flag, but a caller may have set it.
        warnings.filterwarnings("ignore", "Please use the new API settings to control TF32")
        try:
            before = torch.get_float32_matmul_precision()
        except RuntimeError:  # the caller used only the newer flags for each backend, so this one is at its default
            before = "highest"
        torch.set_float32_matmul_precision(precision)
    return before
