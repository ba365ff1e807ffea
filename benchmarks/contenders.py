"""Contenders are processes that take turns, so each has its own packages and memory, and all meet the same noise."""

import json
import os
import resource
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from subprocess import PIPE, STDOUT
from typing import Any

WITHOUT_BARS = os.environ | {"TQDM_DISABLE": "1"}
_MARK = "@@rst@@"

Contender = tuple[str, str, dict[str, Any]]
"""A Python, "module:function", and the function's arguments."""


@dataclass
class Result:
    name: str
    seconds: list[float] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)
    failed: bool = False
    output: str = ""
    """Whatever else it printed."""

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    @property
    def spread(self) -> float:
        """The range of the rounds, as a share of their median."""
        return (max(self.seconds) - min(self.seconds)) / self.median


def race(contenders: dict[str, Contender], rounds: int, limit: float = 24 * 3600) -> list[Result]:
    """Each contender warms up alone; then they take timed turns. One that is silent for `limit` seconds fails."""
    processes: dict[str, subprocess.Popen[str]] = {}
    results = [Result(name) for name in contenders]
    for round_ in range(rounds + 1):
        for result in (each for each in results if not each.failed):
            if not round_:
                processes[result.name] = _start(*contenders[result.name])
            _take_turn(processes[result.name], result, timed=round_ > 0, limit=limit)
            if result.failed:
                print(f"{result.name} failed:\n{result.output}", file=sys.stderr, flush=True)
    for process in processes.values():
        process.communicate()
    return results


def _start(python: str, function: str, arguments: dict[str, Any]) -> subprocess.Popen[str]:
    command = [python, "-m", "benchmarks.contenders", function, json.dumps(arguments)]
    return subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=STDOUT, text=True, env=WITHOUT_BARS)


def _take_turn(process: subprocess.Popen[str], result: Result, *, timed: bool, limit: float) -> None:
    assert process.stdin and process.stdout
    if timed:
        with suppress(BrokenPipeError):
            print(file=process.stdin, flush=True)
    alarm = threading.Timer(limit, process.kill)
    alarm.daemon = True
    alarm.start()
    for line in process.stdout:
        said, mark, answer = line.partition(_MARK)
        result.output += said
        if mark:
            result.facts |= json.loads(answer)
            if timed:
                result.seconds.append(result.facts.pop("seconds"))
            break
    else:
        result.failed = True
    alarm.cancel()


class Turns:
    """The contender's side: call `finish` after warming up and after each turn; it returns at the next turn."""

    def __init__(self, device: str) -> None:
        self._on_gpu, self._is_warm = device == "cuda", False
        self._started = time.perf_counter()

    def finish(self, units: int = 1, **facts: Any) -> None:
        import torch

        if self._on_gpu:
            torch.cuda.synchronize()
        seconds = (time.perf_counter() - self._started) / units
        peak = torch.cuda.max_memory_reserved() if self._on_gpu else _peak_resident_bytes()
        print(_MARK + json.dumps({"seconds": seconds, "peak_gb": peak / 1e9, **facts}), flush=True)
        if not sys.stdin.readline():
            os._exit(0)
        if self._on_gpu and not self._is_warm:
            # While it warms up, cuDNN tries algorithms that need far more memory than the one that it keeps.
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
        self._is_warm = True
        self._started = time.perf_counter()

    def repeat(self, turn: Callable[[], dict[str, Any] | None], units: int = 1) -> None:
        while True:
            self.finish(units, **(turn() or {}))


def _peak_resident_bytes() -> int:
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # Linux's getrusage would start from the peak of the process that started this one.
    return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])


if __name__ == "__main__":
    import pkgutil

    pkgutil.resolve_name(sys.argv[1])(**json.loads(sys.argv[2]))
