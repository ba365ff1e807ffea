"""This process's place among those of one run, and the few messages that they exchange."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from tqdm import tqdm

from rst._runtime.storage import locked
from rst.errors import RstError

T = TypeVar("T")


@dataclass(frozen=True)
class World:
    """The processes of one run, as one of them sees them. A run on one device has rank 0 and size 1."""

    device: torch.device
    rank: int = 0
    size: int = 1
    group: "dist.ProcessGroup | None" = field(default=None, compare=False, repr=False)
    """The process group that carries the messages below; by default torch's main group."""

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def gather(self, value: T) -> list[T]:
        """Every rank's value, on every rank."""
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value, self.group)
        return values

    def any(self, *flags: int) -> list[int]:
        """The largest of each flag over the ranks. The flags stay on the CPU, so this does not wait for a GPU."""
        if self.size == 1:
            return list(flags)
        largest = torch.tensor([int(flag) for flag in flags])
        dist.all_reduce(largest, dist.ReduceOp.MAX, self.group)
        return largest.tolist()

    def on_main(self, action: Callable[[], T]) -> T:
        """Run `action` on rank 0 alone. The others wait, and get its result or its error."""
        if self.size == 1:
            return action()
        outcome: Any = None
        if self.is_main:
            try:
                outcome = action()
            except RstError as error:
                outcome = error
        outcome = self.gather(outcome)[0]
        if isinstance(outcome, RstError):
            raise outcome
        return outcome

    @contextmanager
    def locked(self, path: Path, what: str) -> Iterator[None]:
        """Hold a lock between jobs. Only rank 0 takes it, or the run's own ranks would wait for each other."""
        with ExitStack() as stack:
            self.on_main(lambda: stack.enter_context(locked(path, what)))
            yield

    def say(self, line: str) -> None:
        """Print a line once for the whole run, without breaking a progress bar."""
        if self.is_main:
            # In a script of the user's, redirected output may have an encoding without β or ε.
            encoding = sys.stdout.encoding or "utf-8"
            tqdm.write(line.encode(encoding, "backslashreplace").decode(encoding))

    def progress(self, description: str, total: int, *, initial: int = 0, unit: str = "image") -> tqdm:
        """A progress bar on rank 0. It appears after two seconds, and in a log file is redrawn only every 30."""
        pause = 0.2 if sys.stderr.isatty() else 30
        # Unset on rank 0, so that tqdm's own TQDM_DISABLE applies.
        silence: dict[str, Any] = {} if self.is_main else {"disable": True}
        return tqdm(
            desc=description,
            total=total,
            initial=initial,
            unit=unit,
            delay=2,
            mininterval=pause,
            maxinterval=max(pause, 10),
            dynamic_ncols=True,
            **silence,
        )
