"""Speed beside the peers. Run it through scripts/benchmark, on an otherwise idle machine."""

import argparse
import importlib
import pkgutil
from collections.abc import Callable, Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

import benchmarks
from benchmarks.tables import Row, table
from rst._runtime.hardware import describe_hardware, pick_precision, versions
from rst._runtime.storage import write_json

_BY_DEFAULT = ("training", "evaluation", "pools", "linear")


def _modules() -> list[ModuleType]:
    names = [each.name for each in pkgutil.iter_modules(benchmarks.__path__) if each.name != "__main__"]
    return [importlib.import_module(f"benchmarks.{name}") for name in names]


def _sections() -> dict[str, Callable[[argparse.Namespace], Iterable[Row]]]:
    """A module's `measure(options)` is the section with the module's name, and its `measure_NAME` the section NAME."""
    sections = {}
    for module in _modules():
        for name, member in vars(module).items():
            if name.partition("_")[0] == "measure":
                sections[name.partition("_")[2] or module.__name__.partition(".")[2]] = member
    return sections


def _parse() -> argparse.Namespace:
    def fraction(text: str) -> float:
        top, _, bottom = text.partition("/")
        return float(top) / float(bottom or 1)

    sections = _sections()
    parser = argparse.ArgumentParser("scripts/benchmark", description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(sections)}; default: {' '.join(_BY_DEFAULT)}")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--rounds", type=int, default=3, help="timed turns for each contender")
    parser.add_argument("--checkpoint", help="a trained CIFAR-10 model, for the evaluation")
    parser.add_argument("--data", help="CIFAR-10's folder, for the evaluation")
    parser.add_argument("--epsilon", type=fraction, default=4 / 255, help="the evaluation's radius")
    parser.add_argument("--examples", type=int, help="test images to evaluate; default: 2,000 on a GPU, else 200")
    parser.add_argument("--peers", help="a Python that has ART, torchattacks and foolbox")
    parser.add_argument("--json", type=Path, default=Path("runs/benchmark.json"))
    for module in _modules():
        if hasattr(module, "add_options"):
            module.add_options(parser)
    options = parser.parse_args()
    if unknown := set(options.sections) - set(sections):
        parser.error(f"unknown section {unknown.pop()}; choose from {', '.join(sections)}")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    return options


def main() -> None:
    options = _parse()
    device = torch.device(options.device)
    results: dict[str, Any] = {"format": 1, "hardware": describe_hardware(device), "versions": versions()}
    print(f"{results['hardware']}, torch {torch.__version__}", flush=True)
    for name in options.sections or _BY_DEFAULT:
        results[name] = list(_sections()[name](options))
        print(f"\n{table(results[name])}", flush=True)
        write_json(options.json, results)
    if device.type == "cpu":
        print("\nGPU rows: not measured. On a machine with a GPU: scripts/benchmark training")
        if pick_precision("auto", device) == "32-true":
            print("bfloat16 rows: not measured. On a CPU that has bfloat16: scripts/benchmark training --device cpu")
    print(f"\nAlso in {options.json}")


if __name__ == "__main__":
    main()
