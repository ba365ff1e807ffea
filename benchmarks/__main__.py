"""Speed beside the peers. Run it through scripts/benchmark, on an otherwise idle machine."""

import argparse
from pathlib import Path
from typing import Any

import torch

from benchmarks import evaluation, pools, training
from rst._runtime.hardware import describe_hardware, pick_precision, versions
from rst._runtime.storage import write_json


def _linear(options: argparse.Namespace) -> list[dict[str, Any]]:
    from benchmarks import linear

    return linear.measure()


SECTIONS = {"training": training.measure, "evaluation": evaluation.measure, "pools": pools.measure, "linear": _linear}


def _parse() -> argparse.Namespace:
    def fraction(text: str) -> float:
        top, _, bottom = text.partition("/")
        return float(top) / float(bottom or 1)

    parser = argparse.ArgumentParser("scripts/benchmark", description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; default: all")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--rounds", type=int, default=3, help="timed turns for each contender")
    parser.add_argument("--models", nargs="+", default=["wrn40_2", "wrn28_10"])
    parser.add_argument("--methods", nargs="+", choices=["trades", "pgd_at"], default=["trades", "pgd_at"])
    parser.add_argument("--batch", type=int, help="default: 256 on a GPU; on a CPU 64, or 8 for a wide model")
    parser.add_argument("--compile", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--checkpoint", help="a trained CIFAR-10 model, for the evaluation")
    parser.add_argument("--data", help="CIFAR-10's folder, for the evaluation")
    parser.add_argument("--epsilon", type=fraction, default=4 / 255, help="the evaluation's radius")
    parser.add_argument("--examples", type=int, help="test images to evaluate; default: 2,000 on a GPU, else 200")
    parser.add_argument("--peers", help="a Python that has ART, torchattacks and foolbox")
    parser.add_argument("--json", type=Path, default=Path("runs/benchmark.json"))
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"unknown section {unknown.pop()}; choose from {', '.join(SECTIONS)}")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    return options


def _table(rows: list[dict[str, Any]]) -> str:
    def cell(value: Any) -> str:
        if isinstance(value, float):
            return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
        return "" if value is None else str(value)

    columns = list(dict.fromkeys(name for row in rows for name in row))
    lines = [columns, *([cell(row.get(name)) for name in columns] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def main() -> None:
    options = _parse()
    device = torch.device(options.device)
    results: dict[str, Any] = {"format": 1, "hardware": describe_hardware(device), "versions": versions()}
    print(f"{results['hardware']}, torch {torch.__version__}", flush=True)
    for name in options.sections or SECTIONS:
        results[name] = SECTIONS[name](options)
        print(f"\n{_table(results[name])}", flush=True)
        write_json(options.json, results)
    if device.type == "cpu":
        print("\nGPU rows: not measured. On a machine with a GPU: scripts/benchmark training")
        if pick_precision("auto", device) == "32-true":
            print("bfloat16 rows: not measured. On a CPU that has bfloat16: scripts/benchmark training --device cpu")
    print(f"\nAlso in {options.json}")


if __name__ == "__main__":
    main()
