"""Starting the processes of a run, or joining those that torchrun or SLURM started.

Lightning starts its ranks only at the first `fit`; here they exist from the start, so labelling is sharded too.
"""

import itertools
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from filelock import FileLock, Timeout
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode

from rst import config
from rst.errors import RstError

if TYPE_CHECKING:
    from rst._runtime.world import World

T = TypeVar("T")
_SUPERVISED = "RST_SUPERVISED"
_GRACE_SECONDS = 60


def run_on_ranks(trainer: config.Trainer, work: Callable[["World"], T], *, spread_over_gpus: bool = False) -> T:
    """Call `work` once in each of the run's processes. One that only supervises others exits with their status."""
    _adopt_slurm_tasks()
    started = int(os.environ.get("WORLD_SIZE", 1)) if "LOCAL_RANK" in os.environ else 1
    if started == 1 and trainer.processes > 1:
        sys.exit(_supervise(trainer))
    if started != trainer.processes:
        raise RstError(
            f"{started} processes were started, but trainer.devices × trainer.num_nodes = {trainer.processes}."
        )
    with _exit_on_sigterm(), _free_slot() if spread_over_gpus else nullcontext() as slot:
        import torch

        from rst._runtime.hardware import pick_device
        from rst._runtime.world import World

        index = trainer.device_indices[int(os.environ["LOCAL_RANK"]) if started > 1 else 0]
        device = pick_device(trainer.accelerator, index if slot is None else slot % max(torch.cuda.device_count(), 1))
        if device.type == "cuda":
            torch.cuda.set_device(device)
        return work(World(device)) if started == 1 else _as_rank(World(device, int(os.environ["RANK"]), started), work)


def _as_rank(world: "World", work: Callable[["World"], T]) -> T:
    import torch.distributed as dist

    if os.environ.get(_SUPERVISED):
        threading.Thread(target=_follow_supervisor, daemon=True).start()
    # A long timeout: rank 0 may wait for another job's teacher while the others wait for it.
    dist.init_process_group("cpu:gloo,cuda:nccl" if world.device.type == "cuda" else "gloo", timeout=timedelta(days=7))
    try:
        result = work(world)
    except Exception:
        if not world.is_main:
            # Most errors strike every rank. Rank 0 reports them, and its exit ends this process.
            time.sleep(10)
        raise
    world.gather(None)
    dist.destroy_process_group()
    return result


def _follow_supervisor() -> None:
    """Its pipe closes however it dies, so no rank trains on as an orphan."""
    os.read(0, 1)
    os._exit(1)


def _supervise(trainer: config.Trainer) -> int:
    if HydraConfig.initialized() and HydraConfig.get().mode == RunMode.MULTIRUN:
        raise RstError(
            "A sweep on one machine cannot give a job several devices. Use launcher=joblib for one job a GPU, "
            "launcher=slurm, or run the jobs one by one."
        )
    count, shared = len(trainer.device_indices), _rendezvous(trainer)
    command = [sys.executable, *sys.orig_argv[1:]]
    ranks = []
    for local in range(count):
        own = {"LOCAL_RANK": str(local), "RANK": str(int(shared["GROUP_RANK"]) * count + local)}
        threads = {"OMP_NUM_THREADS": str(max(1, (os.cpu_count() or 1) // count))}
        ranks.append(subprocess.Popen(command, stdin=subprocess.PIPE, env=threads | os.environ.copy() | shared | own))
    received: list[int] = []

    def forward(number: int, frame: Any) -> None:
        received.append(number)
        for rank in ranks:
            rank.send_signal(number)

    signal.signal(signal.SIGTERM, forward)
    signal.signal(signal.SIGINT, forward)
    while not any(codes := [rank.poll() for rank in ranks]) and None in codes:
        time.sleep(0.1)
    first_failure = next((code for code in codes if code), 0)
    try:
        ranks[0].wait(_GRACE_SECONDS)
    except subprocess.TimeoutExpired:
        print("Rank 0 did not stop after another rank had, and is being killed.", file=sys.stderr)
    for rank in ranks:
        rank.kill()
        rank.wait()
    if first_failure and received:
        return 128 + received[0]
    return 128 - first_failure if first_failure < 0 else first_failure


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
    """Describe srun's tasks as torchrun would."""
    tasks = int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))
    if tasks > 1 and "LOCAL_RANK" not in os.environ:
        from pytorch_lightning.plugins.environments import SLURMEnvironment

        slurm = SLURMEnvironment(auto_requeue=False)
        os.environ.update(
            WORLD_SIZE=str(tasks),
            RANK=str(slurm.global_rank()),
            LOCAL_RANK=str(slurm.local_rank()),
            GROUP_RANK=str(slurm.node_rank()),
            MASTER_ADDR=slurm.main_address,
            MASTER_PORT=str(slurm.main_port),
        )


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
