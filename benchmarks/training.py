"""A training step beside the plain loop and the Adversarial Robustness Toolbox, and against the machine's limit."""

import sys
import time
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from typing import Any

import torch
import torch.nn.functional as F
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.contenders import race
from benchmarks.trainers import STEPS
from rst._runtime.hardware import pick_precision
from rst.models.wide_resnet import WideResNet


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--models", nargs="+", default=["wrn40_2", "wrn28_10"])
    parser.add_argument("--methods", nargs="+", choices=["trades", "pgd_at"], default=["trades", "pgd_at"])
    parser.add_argument("--batch", type=int, help="default: 256 on a GPU; on a CPU 64, or 8 for a wide model")
    parser.add_argument("--compile", action=BooleanOptionalAction, default=True)


def measure(options: Namespace) -> list[dict[str, Any]]:
    return [row for model in options.models for method in options.methods for row in _race(options, model, method)]


def _race(options: Namespace, model: str, method: str) -> list[dict[str, Any]]:
    device = torch.device(options.device)
    fastest = pick_precision("auto", device)
    rates = {precision: _multiply_rate(device, precision) for precision in {"32-true", fastest}}
    depth, width = map(int, model.removeprefix("wrn").split("_"))
    on_gpu = options.device == "cuda"
    batch = options.batch or (256 if on_gpu else 64 if width < 8 else 8)
    shared = {"method": method, "depth": depth, "width": width, "batch": batch, "device": options.device}
    shared["steps"] = (5 if width < 8 else 2) if on_gpu else 1

    def ours(precision: str, compile: bool = False, **changes: Any) -> tuple[str, str, dict[str, Any]]:
        return (
            sys.executable,
            "benchmarks.trainers:ours",
            shared | {"precision": precision, "compile": compile} | changes,
        )

    contenders = {"plain loop": (sys.executable, "benchmarks.trainers:plain_loop", shared)}
    if options.peers:
        contenders["ART"] = (options.peers, "benchmarks.trainers:art", shared)
    for precision in [fastest] if on_gpu else sorted(rates):
        contenders[f"rst {precision}"] = ours(precision)
    if options.compile:
        contenders[f"rst {fastest} compiled"] = ours(fastest, compile=True)
    contenders["outside the network"] = ours(fastest, method="nothing", steps=128)

    results = race(contenders, options.rounds)
    # Once more, since one slow moment on a shared machine would lower the limit.
    rates = {precision: max(rate, _multiply_rate(device, precision)) for precision, rate in rates.items()}
    plain, flops = results[0], _step_flops(depth, width, method) * batch
    quickest = min(each.median for each in results if each.name.startswith("rst") and not each.failed)
    rows: list[dict[str, Any]] = []
    for result in results:
        row: dict[str, Any] = {"work": f"{method}, {model}, batch {batch}", "contender": result.name}
        if result.failed:
            rows.append(row | {"note": "failed"})
            continue
        row |= {"ms a step": 1000 * result.median, "spread %": 100 * result.spread}
        if result.name == "outside the network":
            rows.append(row | {"note": f"{result.median / quickest:.2%} of our quickest step"})
            continue
        rate = rates["bf16-mixed" if "bf16" in result.name else "32-true"]
        rows.append(
            row
            | {
                "times plain": None if plain.failed else plain.median / result.median,
                "s for 50,000": 50_000 / batch * result.median,
                "% of matmul rate": 100 * flops / result.median / rate,
                "peak GB": result.facts["peak_gb"],
                "compile s": result.facts.get("compile_seconds"),
                "note": f"matmul {rate / 1e12:.3g} TFLOP/s",
            }
        )
    return rows


def _step_flops(depth: int, width: int, method: str) -> int:
    """For one image, by direct convolution: each attack step two passes, each of two training passes three."""
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        WideResNet(depth, width).eval()(torch.zeros(1, 3, 32, 32))
    return counter.get_total_flops() * (2 * STEPS + 6 + (method == "trades"))


def _multiply_rate(device: torch.device, precision: str) -> float:
    """FLOP/s of a large matrix product; on a GPU, float32 means TF32, as it does for convolutions.

    It is also tried as a 1×1 convolution, which another library runs: on AMD CPUs, at twice the rate of `@`.
    """
    size = 8192 if device.type == "cuda" else 2048
    matrix = torch.randn(size, size, device=device, dtype=torch.float32 if precision == "32-true" else torch.bfloat16)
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
