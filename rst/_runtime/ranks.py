"""Connecting the processes of a run, and ending them all when one fails."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any, NamedTuple

import torch.distributed as dist

from rst.errors import NotApplicable, RstError

# The processes of one machine start together. Other machines may be started by hand, or load torch from a slow disk.
_TIME_TO_MEET = {"one machine": timedelta(seconds=45), "several": timedelta(minutes=30)}
# The ranks exchange their states this often.
_BEAT_SECONDS = 1.0
_BEATS_TO_WAIT_FOR_RANK_0 = 10
# After a failure elsewhere, a rank whose main thread is stuck for this long is ended by force.
_SECONDS_TO_STOP = 20.0


class RankStopped(Exception):
    """Raised on the other ranks when rank 0 has failed with `error`. That is None if a signal stopped rank 0."""

    def __init__(self, error: RstError | None) -> None:
        self.error = error


@contextmanager
def joined(*, on_gpus: bool, one_machine: bool) -> Iterator["dist.ProcessGroup"]:
    """Join the processes that torchrun's variables describe. Yields a CPU group in which ranks can wait for days.

    Rank 0 may wait that long for another job's teacher. The main group, which carries the gradients, keeps torch's
    own time limit, so that a collective that hangs does end.
    """
    limit = _TIME_TO_MEET["one machine" if one_machine else "several"]
    try:
        store, rank, size = next(dist.rendezvous("env://", timeout=limit))
    except dist.DistError as error:
        reason = str(error).partition("\n")[0].rstrip(".")
        raise RstError(f"The run's processes did not all meet: {reason}. See the others' output.") from error
    store.set_timeout(dist.default_pg_timeout)
    # torch for Windows has no NCCL; gloo can carry GPU tensors too.
    backend = "cpu:gloo,cuda:nccl" if on_gpus and dist.is_nccl_available() else "gloo"
    dist.init_process_group(backend, store=dist.PrefixStore("rst", store), rank=rank, world_size=size)
    messages: Any = dist.new_group(backend="gloo", timeout=timedelta(days=7))
    heartbeat = _Heartbeat(rank, size)
    try:
        yield messages
    except BaseException as error:
        heartbeat.end(_RankState(ended=True, failed=True, error=_sendable(error)))
        # The main group stays, since NCCL could wait for ever for a rank that has failed.
        dist.destroy_process_group(messages)
        # When another rank has gone, a collective raises an error here that hides the real cause.
        if isinstance(error, Exception) and (cause := heartbeat.cause_elsewhere(error)):
            raise cause from None
        raise
    heartbeat.end(_RankState(ended=True))
    if failure := heartbeat.failure_elsewhere():
        raise RstError(failure)
    dist.destroy_process_group()


class _RankState(NamedTuple):
    ended: bool = False
    failed: bool = False
    error: RstError | None = None


def _sendable(error: BaseException) -> RstError | None:
    """The error in a form that can be sent to another process; None for an exit on a signal."""
    if not isinstance(error, Exception):
        return None
    if isinstance(error, RstError):
        return (NotApplicable if isinstance(error, NotApplicable) else RstError)(str(error))
    return RstError(f"{type(error).__name__}: {error}".partition("\n")[0])


class _Heartbeat:
    """A thread in which the ranks exchange their states every second.

    A rank's main thread cannot notice a failure elsewhere while it waits for a lock or for NCCL.
    """

    def __init__(self, rank: int, size: int) -> None:
        self._rank, self._own = rank, _RankState()
        self._group: Any = dist.new_group(backend="gloo")
        self._states: list[Any] = [self._own] * size
        self._ended, self._all_ranks_answered = threading.Event(), False
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def end(self, state: _RankState) -> None:
        self._own = state
        self._ended.set()
        self._thread.join()
        # This ends gloo's threads. One that is left may ask for the GIL while Python exits, which aborts the process.
        dist.destroy_process_group(self._group)
        del self._group

    def failure_elsewhere(self) -> str | None:
        for rank, state in enumerate(self._states):
            if state.failed and rank != self._rank:
                return f"Rank {rank} failed: {state.error}" if state.error else f"Rank {rank} was stopped."
        return None

    def cause_elsewhere(self, error: Exception) -> Exception | None:
        """What to raise in place of this rank's `error`, if another rank has failed first."""
        if self._rank and self._states[0].failed:
            return RankStopped(self._states[0].error)
        failed_on_its_own = self._all_ranks_answered and self._states[self._rank].failed
        return RstError(self._failure_message()) if isinstance(error, RuntimeError) and not failed_on_its_own else None

    def _run(self) -> None:
        with suppress(RuntimeError):
            self._beat()
            self._all_ranks_answered = True
        if not self._ended.wait(_SECONDS_TO_STOP):
            print(f"Error: {self._failure_message()}", file=sys.stderr, flush=True)
            os._exit(1)

    def _beat(self) -> None:
        """Exchange states until all ranks have ended or one has failed. All see the same, so all stop together."""
        beats_left = _BEATS_TO_WAIT_FOR_RANK_0
        while beats_left and not self._states[0].failed and not all(state.ended for state in self._states):
            self._ended.wait(_BEAT_SECONDS)
            dist.all_gather_object(self._states, self._own, self._group)
            # Most errors strike every rank, and are then reported once, by rank 0.
            beats_left -= any(state.failed for state in self._states)

    def _failure_message(self) -> str:
        lost = "Another process of this run was killed or cannot be reached. The same command resumes the run."
        return self.failure_elsewhere() or lost
