"""A training step beside the plain loop and the Adversarial Robustness Toolbox, and against the machine's limit."""

import sys
import time
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.contenders import Contender, Result, race
from benchmarks.tables import Row
from benchmarks.trainers import EPSILON, STEP_SIZE, STEPS, config_for, labelled_images
from rst._runtime.hardware import pick_precision
from rst.attacks.building import search_from_config
from rst.attacks.search import traits
from rst.config import TrainConfig
from rst.data import Batch
from rst.data.augment import AUGMENTATIONS, BatchAugmentation, to_float
from rst.models.architectures import build_network
from rst.pipeline.build import objective_class
from rst.pipeline.networks import describe_network

_ROWS = ("plain", "art", "float32", "eager", "graph", "compiled", "outside", "augmentation")
_HEAVY_FLOPS = 5e9


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--models", nargs="+", default=["wrn40_2", "wrn28_10", "preact_resnet18"], help="as model=NAME")
    parser.add_argument("--methods", nargs="+", choices=["trades", "pgd_at"], default=["trades", "pgd_at"])
    parser.add_argument("--rows", nargs="+", choices=_ROWS, default=_ROWS, help="the training rows to measure")
    parser.add_argument("--batch", type=int, help="default: 256 on a GPU; on a CPU 64, or 8 for a large model")
    parser.add_argument("--compile", action=BooleanOptionalAction, default=True)


def measure(options: Namespace) -> list[Row]:
    return [row for model in options.models for method in options.methods for row in _race(options, model, method)]


class Work:
    """One method on one model, and the contenders that do it. `batch` is by default what suits the device."""

    def __init__(self, method: str, model: str, device: str, batch: int | None = None) -> None:
        attack = f"attack.steps={STEPS} attack.step_size={STEP_SIZE} threat.epsilon={EPSILON}"
        self._method, self._device = method, device
        self._overrides = f"experiment=rst_{method} model={model} {attack}"
        config = config_for(self._overrides)
        self.description = dict(describe_network(config.model, labelled_images()))
        self.pass_flops = forward_flops(config)
        self.batch = batch or (256 if device == "cuda" else 64 if self.pass_flops < _HEAVY_FLOPS else 8)
        self.step_flops = self.pass_flops * step_passes(config) * self.batch
        self.label = f"{method}, {model}, batch {self.batch}"
        self._steps = 5 if device == "cuda" else 1

    def other(self, function: str, python: str = sys.executable) -> Contender:
        arguments = {"method": self._method, "description": self.description, "batch": self.batch}
        return python, f"benchmarks.trainers:{function}", arguments | {"steps": self._steps, "device": self._device}

    def ours(self, precision: str, *, graph: bool = False, compile: bool = False) -> Contender:
        how = f"trainer.precision={precision} trainer.cuda_graphs={graph} compile={compile}"
        return contender(f"{self._overrides} schedule.batch_size={self.batch} {how}", self._steps, self._device)

    def outside_the_network(self) -> Contender:
        nothing = "experiment=self_training model=custom model._target_=benchmarks.trainers.next_to_nothing"
        return contender(f"{nothing} schedule.batch_size={self.batch} compile=false", 128, self._device)


def contender(overrides: str, steps: int, device: str) -> Contender:
    return sys.executable, "benchmarks.trainers:ours", {"overrides": overrides, "steps": steps, "device": device}


def step_passes(config: TrainConfig) -> int:
    """What a training step costs for each image, in forward passes."""
    return objective_class(config.objective).passes + traits(search_from_config(config.attack, config.threat)).passes


def forward_flops(config: TrainConfig) -> int:
    """For one image, by direct convolution."""
    description = describe_network(config.model, labelled_images())
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        build_network(description).eval()(torch.zeros(1, 3, 32, 32))
    return counter.get_total_flops()


def _race(options: Namespace, model: str, method: str) -> list[Row]:
    device, work = torch.device(options.device), Work(method, model, options.device, options.batch)
    on_gpu, fastest = options.device == "cuda", pick_precision("auto", device)
    offered = {
        "plain": ("plain loop", work.other("plain_loop")),
        "art": options.peers and ("ART", work.other("art", options.peers)),
        "float32": ("rst 32-true", work.ours("32-true")),
        "eager": (f"rst {fastest}", work.ours(fastest)),
        "graph": on_gpu and (f"rst {fastest} graph", work.ours(fastest, graph=True)),
        "compiled": options.compile and (f"rst {fastest} compiled", work.ours(fastest, graph=True, compile=True)),
        "outside": ("outside the network", work.outside_the_network()),
    }
    contenders: dict[str, Contender] = dict(each for row, each in offered.items() if each and row in options.rows)
    rates = {precision: _multiply_rate(device, precision) for precision in {"32-true", fastest}}
    # A GPU has no room for all of them at once, and little noise for turns to even out.
    heats = [{name: each} for name, each in contenders.items()] if on_gpu else [contenders]
    results = {result.name: result for heat in heats for result in race(heat, options.rounds)}
    # Once more, since one slow moment on a shared machine would lower the limit.
    rates = {precision: max(rate, _multiply_rate(device, precision)) for precision, rate in rates.items()}

    rows = []
    for name, result in results.items():
        row = timing_row(result)
        if not result.failed and name != "outside the network":
            rate = rates[fastest if fastest in name else "32-true"]
            row |= speed_row(result, work.batch, work.step_flops, results.get("plain loop"))
            row |= {"% of matmul rate": 100 * work.step_flops / result.median / rate, "matmul TFLOP/s": rate / 1e12}
            if "compiled" in name and not result.facts["compile_seconds"]:
                row["note"] = "compiling failed"
        rows.append(row)
    if "augmentation" in options.rows:
        rows += _augmentation_rows(work.batch, device)
    return [{"work": work.label} | row for row in _with_shares(rows)]


def timing_row(result: Result) -> Row:
    if result.failed:
        return {"contender": result.name, "note": "failed"}
    return {"contender": result.name, "ms a step": 1000 * result.median, "spread %": 100 * result.spread}


def speed_row(result: Result, batch: int, step_flops: int, plain: Result | None = None) -> Row:
    return {
        "times plain": plain.median / result.median if plain and not plain.failed else None,
        "s for 50,000": 50_000 / batch * result.median,
        "TFLOP/s": step_flops / result.median / 1e12,
        "peak GB": result.facts["peak_gb"],
        "compile s": result.facts.get("compile_seconds"),
    }


def _with_shares(rows: list[Row]) -> Iterator[Row]:
    """The rows that time a part of a step get its share of our quickest step."""
    steps = [row["ms a step"] for row in rows if "TFLOP/s" in row and row["contender"].startswith("rst")]
    for row in rows:
        is_part = "ms a step" in row and "TFLOP/s" not in row
        yield row | {"% of our step": 100 * row["ms a step"] / min(steps)} if is_part and steps else row


def _augmentation_rows(size: int, device: torch.device, repeats: int = 50) -> Iterator[Row]:
    """Crop and flip alone, and then with each function of `data.augment` after them."""
    images = labelled_images()
    pixels = torch.from_numpy(images.take(np.arange(size))).to(device)
    labels, bits = torch.arange(size, device=device) % 10, np.random.default_rng(0).integers(0, 2**63, size, np.uint64)
    rows, columns = (torch.from_numpy(each).to(device) for each in BatchAugmentation().windows(bits, 32, 32))
    choices: dict[str, Any] = {"": (), **{f", {name}": (function,) for name, function in AUGMENTATIONS.items()}}
    for name, functions in choices.items():
        augmentation, seconds = BatchAugmentation(functions=functions), []
        for step in range(repeats):
            started = time.perf_counter()
            batch = Batch(to_float(augmentation.apply(pixels, rows, columns)), labels, None, size)
            augmentation.after_crop(batch, 10, (0, step, 0)).images[0, 0, 0, 0].item()
            seconds.append(time.perf_counter() - started)
        yield {"contender": f"crop, flip{name}", "ms a step": 1000 * float(np.median(seconds))}


def _multiply_rate(device: torch.device, precision: str) -> float:
    """FLOP/s of a large matrix product; on a GPU, float32 means TF32, as it does for convolutions.

    It is also tried as a 1×1 convolution, which another library runs: on AMD CPUs, at twice the rate of `@`.
    """
    size = 8192 if device.type == "cuda" else 2048
    dtype = {"32-true": torch.float32, "bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}[precision]
    matrix = torch.randn(size, size, device=device, dtype=dtype)
    torch.set_float32_matmul_precision("high" if device.type == "cuda" else "highest")
    pixels, kernel = matrix.view(8, -1, 16, size).permute(0, 3, 1, 2), matrix.view(size, size, 1, 1)
    seconds = []
    for multiply in [lambda: matrix @ matrix, lambda: F.conv2d(pixels, kernel)] * 8:
        started = time.perf_counter()
        for _ in range(4):
            product = multiply()
        product[0, 0].sum().item()
        seconds.append((time.perf_counter() - started) / 4)
    return 2 * size**3 / min(seconds)
