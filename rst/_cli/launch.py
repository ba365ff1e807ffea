"""Starting the processes of a run, or joining those that torchrun or SLURM started.

Lightning starts its ranks only at the first `fit`; here they exist from the start, so labelling is sharded too.
"""

import atexit
import itertools
import logging
import os
import re
import signal
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from filelock import FileLock, Timeout
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode

from rst import config
from rst.errors import NotApplicable, RstError

if TYPE_CHECKING:
    import torch

    from rst._runtime.world import World

T = TypeVar("T")
_SUPERVISED = "RST_SUPERVISED"
_GRACE_SECONDS = 60
# After a failure, launchers kill all ranks as soon as one exits. This is the time for the others to report.
_LINGER_SECONDS = 5


def run_on_ranks(trainer: config.Trainer, work: Callable[["World"], T], *, spread_over_gpus: bool = False) -> T:
    """Call `work` once in each of the run's processes. One that only supervises others exits with their status."""
    _adopt_slurm_tasks()
    started = int(os.environ.get("WORLD_SIZE", 1)) if "LOCAL_RANK" in os.environ else 1
    if started == 1 and trainer.processes > 1:
        sys.exit(_supervise(trainer))
    with _failing_under_submitit(started):
        if started != trainer.processes:
            raise RstError(
                f"{started} processes were started, but trainer.devices × trainer.num_nodes = {trainer.processes}."
            )
        if started > 1:
            return _as_rank(trainer, work)
        with _exit_on_sigterm(), _free_slot() if spread_over_gpus else nullcontext() as slot:
            import torch

            from rst._runtime.world import World

            index = trainer.device_indices[0] if slot is None else slot % max(torch.cuda.device_count(), 1)
            return work(World(_take_device(trainer.accelerator, index)))


def _take_device(accelerator: str, index: int) -> "torch.device":
    import torch

    from rst._runtime.hardware import keep_freed_memory, pick_device

    device = pick_device(accelerator, index)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    keep_freed_memory(device)
    return device


def _as_rank(trainer: config.Trainer, work: Callable[["World"], T]) -> T:
    if os.environ.get(_SUPERVISED):
        threading.Thread(target=_follow_supervisor, args=(os.getppid(),), daemon=True).start()
    import torch

    from rst._runtime.ranks import RankStopped, joined
    from rst._runtime.world import World

    on_gpus = trainer.accelerator in ("auto", "gpu", "cuda") and torch.cuda.is_available()
    indices, local_rank = trainer.device_indices, int(os.environ["LOCAL_RANK"])
    try:
        # Python runs no signal handler during the rendezvous, so until that is over SIGTERM keeps its default.
        with joined(on_gpus=on_gpus, one_machine=trainer.num_nodes == 1) as group, _exit_on_sigterm():
            if local_rank >= len(indices):
                raise RstError(
                    f"A node has more than trainer.devices={trainer.devices} tasks. "
                    f"Use srun --ntasks-per-node={len(indices)}."
                )
            if on_gpus and max(indices) >= torch.cuda.device_count():
                raise RstError(
                    f"trainer.devices={trainer.devices}, but this process sees {torch.cuda.device_count()} GPU(s). "
                    "Each must see all of its node's: under SLURM, ask with --gpus-per-node and not --gpus-per-task."
                )
            device = _take_device(trainer.accelerator, indices[local_rank])
            return work(World(device, group.rank(), group.size(), group))
    except RankStopped as stopped:
        if _in_a_sweep() and stopped.error:
            # Every rank records the job's outcome.
            raise stopped.error from None
        # Rank 0 tells the user, and one line is enough.
        time.sleep(_LINGER_SECONDS)
        sys.exit(1)


def _follow_supervisor(parent: int) -> None:
    """So that no rank trains on as an orphan after a `kill -9`."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def _in_a_sweep() -> bool:
    return HydraConfig.initialized() and HydraConfig.get().mode == RunMode.MULTIRUN


def _supervise(trainer: config.Trainer) -> int:
    if _in_a_sweep():
        raise RstError(
            "A sweep on one machine cannot give a job several devices. Use launcher=joblib for one job a GPU, "
            "launcher=slurm, or run the jobs one by one."
        )
    count, shared = len(trainer.device_indices), _rendezvous(trainer)
    shared["OMP_NUM_THREADS"] = os.environ.get("OMP_NUM_THREADS", str(max(1, (os.cpu_count() or 1) // count)))
    first = int(shared["GROUP_RANK"]) * count
    environments = {n: shared | {"LOCAL_RANK": str(n), "RANK": str(first + n)} for n in range(count)}
    arguments = dict.fromkeys(environments, tuple(sys.orig_argv[1:]))
    # The ranks report their own errors, and torch's launcher would bury them under its own.
    logging.disable(logging.ERROR)
    from torch.distributed.elastic.multiprocessing import DefaultLogsSpecs, SignalException, start_processes

    under_nohup = hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    ranks = start_processes("rst", sys.executable, arguments, environments, DefaultLogsSpecs(os.devnull))
    if under_nohup:
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        outcome = ranks.wait(period=0.1)
    except SignalException as stop:
        # A second signal ends the wait for the ranks to save their step.
        with suppress(SignalException):
            ranks.close(stop.sigval, _GRACE_SECONDS)
        return 128 + stop.sigval
    status = next((failure.exitcode for failure in outcome.failures.values()), 0) if outcome else 1
    return 128 - status if status < 0 else status


def _rendezvous(trainer: config.Trainer) -> dict[str, str]:
    shared = {_SUPERVISED: "1", "WORLD_SIZE": str(trainer.processes), "GROUP_RANK": os.environ.get("NODE_RANK", "0")}
    if trainer.num_nodes > 1:
        if missing := [name for name in ("MASTER_ADDR", "MASTER_PORT", "NODE_RANK") if name not in os.environ]:
            raise RstError(f"trainer.num_nodes={trainer.num_nodes} needs srun, torchrun, or {', '.join(missing)} set.")
        return shared
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return shared | {"GROUP_RANK": "0", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}


def _adopt_slurm_tasks() -> None:
    """Describe srun's tasks as torchrun would. Lightning's reader of them refuses a plain `srun -n4`."""
    given = os.environ
    if int(given.get("SLURM_STEP_NUM_TASKS", 1)) == 1 or "LOCAL_RANK" in given:
        return
    given.update(
        WORLD_SIZE=given["SLURM_STEP_NUM_TASKS"],
        RANK=given["SLURM_PROCID"],
        LOCAL_RANK=given["SLURM_LOCALID"],
        GROUP_RANK=given.get("SLURM_NODEID", "0"),
    )
    # The first node of a list such as gpu[07-09,12],cpu3 is gpu07.
    nodes = given.get("SLURM_STEP_NODELIST") or given.get("SLURM_NODELIST", "127.0.0.1")
    given.setdefault("MASTER_ADDR", re.sub(r"\[(\d+)[^\]]*\]", r"\1", nodes).split(",")[0])
    # Jobs, and the steps of one job, can share a node, so each gets a port of its own.
    job, step = (int(given.get(name, 0)) for name in ("SLURM_JOB_ID", "SLURM_STEP_ID"))
    given.setdefault("MASTER_PORT", str(15000 + (job + 1009 * step) % 15000))


@contextmanager
def _failing_under_submitit(ranks: int) -> Iterator[None]:
    """A sweep records a job's error and returns, so SLURM would see status 0 and leave other ranks running.

    The status is set at the very end, since submitit must first store the job's result for the sweep's summary.
    """

    def exit_with_failure() -> None:
        sys.stdout.flush()
        time.sleep(_LINGER_SECONDS if ranks > 1 else 0)
        os._exit(1)

    try:
        yield
    except Exception as error:
        if "SUBMITIT_FOLDER" in os.environ and _in_a_sweep() and not isinstance(error, NotApplicable):
            atexit.register(exit_with_failure)
        raise


@contextmanager
def _exit_on_sigterm() -> Iterator[None]:
    """Unless a launcher has its own plan: submitit ignores SIGTERM and requeues on another signal."""
    ours = threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    if ours:
        signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        yield
    finally:
        if ours:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


@contextmanager
def _free_slot() -> Iterator[int]:
    """The lowest number that none of this user's jobs on this machine holds. Jobs end in any order."""
    folder = Path(tempfile.gettempdir()) / f"rst-gpu-slots-{Path.home().name}"
    for slot in itertools.count():
        try:
            held = FileLock(folder / f"{slot}.lock").acquire(timeout=0)
        except Timeout:
            continue
        with held:
            yield slot
        return
