"""Prove the GPU path on this machine, and measure it. Run it through scripts/check-gpu, on an idle GPU."""

import argparse
import shutil
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

from benchmarks.contenders import Contender, Result, Turns, race
from benchmarks.gpu_job import stop_and_resume
from benchmarks.tables import Row, table
from benchmarks.trainers import EPSILON, config_for, random_images
from benchmarks.training import Work, contender, forward_flops, speed_row, step_passes, timing_row
from rst._runtime.hardware import describe_hardware, pick_device, pick_precision, versions
from rst._runtime.storage import write_json
from rst.errors import RstError

_ROOT = Path(__file__).resolve().parents[1]
_ROUNDS = 2
# For one process, on the slowest card. It only keeps a part that hangs from holding up the others.
_LIMIT_SECONDS = 1200
# Four processes then share the card.
_MEMORY_TO_OVERLAP = 38e9
# Of the hour, five minutes are left for compiling, the guard's checks and the evaluation.
_SECONDS_FOR_RST_FAST = 55 * 60


class Size(NamedTuple):
    model: str
    batch: int
    job_steps: int
    rst_fast: str
    """Overrides."""


FULL = Size("wrn28_10", 256, 40, "")
TINY = Size("wrn10_1", 8, 2, "model=wrn10_1 schedule.batch_size=8")


class Record:
    """The results so far. The file is written anew after each part."""

    def __init__(self, file: Path, about: dict[str, Any]) -> None:
        self._file, self._about, self._lock = file, about, threading.Lock()
        self.parts: dict[str, Row] = {}

    def run(self, name: str, part: Callable[[], Row]) -> None:
        started = time.perf_counter()
        try:
            row = {"ok": True} | part()
        except Exception as error:  # no part may cost the others their results
            note = f"{type(error).__name__}: {error}".splitlines()[0]
            row = {"ok": False, "note": note, "output": traceback.format_exc()}
        with self._lock:
            self.parts[name] = row | {"seconds": time.perf_counter() - started}
            print(f"{'ok' if row['ok'] else 'FAILED':<7}{name}", flush=True)
            self.write()

    def write(self, **more: Any) -> None:
        write_json(self._file, {"format": 1, **self._about, "parts": self.parts, **more})


def _tests() -> Row:
    command = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", "-p", "no:cacheprovider", "--tb=short", "tests/gpu"]
    ended = subprocess.run(command, cwd=_ROOT, capture_output=True, text=True, timeout=_LIMIT_SECONDS)
    summary = (ended.stdout.strip() or ended.stderr.strip()).rpartition("\n")[2]
    ok = ended.returncode == 0 and "passed" in summary
    return {"ok": ok, "note": summary} | ({} if ok else {"output": ended.stdout + ended.stderr})


def _job(size: Size) -> Row:
    with tempfile.TemporaryDirectory() as folder:
        return {"note": stop_and_resume(Path(folder), size.model, size.batch, size.job_steps, _LIMIT_SECONDS)}


def _alone(name: str, entry: Contender, rounds: int = _ROUNDS) -> Result:
    (result,) = race({name: entry}, rounds, _LIMIT_SECONDS)
    if result.failed:
        last_line = result.output.strip().rpartition("\n")[2] or "it was killed"
        raise RuntimeError(f"{last_line}\n{result.output}")
    return result


def _training(name: str, entry: Contender, batch: int, step_flops: int) -> Row:
    """A row that silently went without its speed-up is a failure."""
    result = _alone(name, entry)
    row = timing_row(result) | speed_row(result, batch, step_flops) | {"images/s": batch / result.median}
    asked = entry[2].get("overrides", "").split()
    if "compile=True" in asked and not result.facts["compile_seconds"]:
        return row | {"ok": False, "note": "it ran without compiling", "output": result.output}
    if "trainer.cuda_graphs=True" in asked and not result.facts["replayed"]:
        return row | {"ok": False, "note": "it ran without a CUDA graph", "output": result.output}
    return row


def _evaluation(work: Work) -> Row:
    arguments = {"description": work.description, "examples": 2 * work.batch}
    result = _alone("evaluation", (sys.executable, "benchmarks.gpu_check:evaluating", arguments))
    rate = result.facts["passes"] / result.median
    return {"passes/s": rate, "TFLOP/s": rate * work.pass_flops / 1e12, "peak GB": result.facts["peak_gb"]}


def evaluating(description: dict[str, Any], examples: int) -> None:
    """The contender: PGD on a network that always answers class 0, so that every image takes every step."""
    from rst.attacks import Linf
    from rst.data import ImageSet
    from rst.evaluation import Suite, evaluate
    from rst.models.architectures import build_network

    network = build_network(description)
    *_, last_bias = network.parameters()
    last_bias.data[0] = 10
    images, labels = random_images(examples)
    test, suite = ImageSet(images, 0 * labels), Suite("pgd", steps=10, restarts=1, diagnostic_examples=0)
    Turns("cuda").repeat(lambda: {"passes": evaluate(network, test, Linf(EPSILON), suite).passes})


def check(size: Size, record: Record, precision: str, memory: float) -> None:
    work = Work("trades", size.model, "cuda", size.batch)
    trainings = {
        "plain loop": work.other("plain_loop"),
        "eager": work.ours(precision),
        "graph": work.ours(precision, graph=True),
        "compiled, graph": work.ours(precision, graph=True, compile=True),
    }
    fast_overrides = f"experiment=rst_fast {size.rst_fast} compile=True trainer.cuda_graphs=True"
    fast, fast_config = contender(fast_overrides, 10, "cuda"), config_for(fast_overrides)
    fast_batch = fast_config.schedule.batch_size

    # Nothing is timed yet, so a large card does these together, and meanwhile fills the compiler's cache.
    with ThreadPoolExecutor(4 if memory > _MEMORY_TO_OVERLAP else 1) as threads:
        threads.submit(record.run, "tests", _tests)
        threads.submit(record.run, "stop and resume", partial(_job, size))
        for entry in (trainings["compiled, graph"], fast) if memory > _MEMORY_TO_OVERLAP else ():
            threads.submit(_alone, "compiling ahead", entry, rounds=0)
    for name, entry in trainings.items():
        record.run(name, partial(_training, name, entry, work.batch, work.step_flops))
    fast_flops = forward_flops(fast_config) * step_passes(fast_config) * fast_batch
    record.run("rst_fast", partial(_training, "rst_fast", fast, fast_batch, fast_flops))
    record.run("evaluation", partial(_evaluation, work))


def projections(parts: dict[str, Row]) -> list[str]:
    """What the measured rates come to for the two full-size presets."""
    rates = {name: row["images/s"] for name, row in parts.items() if "images/s" in row}
    plain, fast = rates.pop("plain loop", None), rates.pop("rst_fast", None)
    lines = []
    if rates:
        paper, best = config_for("experiment=rst_trades"), max(rates.values())
        gain = f", {best / plain:.1f} times as fast as the plain loop" if plain else ""
        epoch = int(paper.schedule.epoch_size) / best
        hours = paper.schedule.epochs * epoch / 3600
        lines.append(f"The paper's run, experiment=rst_trades: {hours:.1f} hours, at {epoch:.0f} s an epoch{gain}.")
        if rate := parts.get("evaluation", {}).get("passes/s"):
            assert paper.evaluation.restarts and paper.evaluation.steps
            passes = 10_000 * paper.evaluation.restarts * (2 * paper.evaluation.steps + 1)
            lines.append(f"Its evaluation on 10,000 images: at most {passes / rate / 60:.0f} minutes.")
    if fast:
        schedule = config_for("experiment=rst_fast").schedule
        examples = schedule.epochs * int(schedule.epoch_size)
        lines.append(
            f"experiment=rst_fast: {examples / fast / 60:.0f} minutes, at {fast:,.0f} images a second. "
            f"To fit into one hour it needs {examples / _SECONDS_FOR_RST_FAST:,.0f}."
        )
    return lines


def main() -> None:
    parser = argparse.ArgumentParser("scripts/check-gpu", description=__doc__)
    parser.add_argument("--json", type=Path, default=Path("runs/check-gpu.json"), help="default: %(default)s")
    parser.add_argument("--tiny", action="store_true", help="try the parts on a tiny network; projects no times")
    options, started = parser.parse_args(), time.perf_counter()
    try:
        device = pick_device("cuda")
    except RstError as error:
        # Where the driver has a card, the error says which torch to install.
        cause = f" {error}" if torch.cuda.is_available() or shutil.which("nvidia-smi") else ""
        sys.exit(f"There is no GPU that torch can use, so nothing was checked.{cause}")
    precision, memory = pick_precision("auto", device), torch.cuda.mem_get_info(device)[0]
    hardware = describe_hardware(device)
    print(f"{hardware}, {memory / 1e9:.0f} GB free, torch {torch.__version__}, {precision}", flush=True)
    size = TINY if options.tiny else FULL
    about = {"hardware": hardware, "precision": precision, "versions": versions(), "size": size._asdict()}
    record = Record(options.json, about)
    record.write()
    check(size, record, precision, memory)

    lines = [] if options.tiny else projections(record.parts)
    record.write(projections=lines)
    columns = ("ms a step", "images/s", "TFLOP/s", "peak GB", "seconds", "note")
    rows = [
        {"part": name, "result": "ok" if row["ok"] else "FAILED"} | {column: row.get(column) for column in columns}
        for name, row in record.parts.items()
    ]
    print("", table(rows), "", *lines, sep="\n")
    print(f"This took {(time.perf_counter() - started) / 60:.1f} minutes. Figures and errors are in {options.json}.")
    sys.exit(0 if all(row["ok"] for row in record.parts.values()) else 1)


if __name__ == "__main__":
    main()
