"""Which device and precision to use, and how a report names them."""

import ctypes
import os
import platform
import subprocess
import sys
from functools import cache
from importlib import metadata
from pathlib import Path

import torch

from rst import __version__
from rst.errors import RstError

# The numbers of mallopt's parameters in malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_SLURM_GPU_VARIABLES = ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS", "SLURM_GPUS_ON_NODE")
_CPU_MEMORY_ERRORS = ("DefaultCPUAllocator", "std::bad_alloc")
_OTHER_BUILD = (
    "Install a build that suits it (pytorch.org/get-started). For a driver below 580 or a card older than the T4: "
    "pip install --force-reinstall torch torchvision --index-url https://download.pytorch.org/whl/cu126."
)


def pick_device(accelerator: str = "auto", index: int = 0) -> torch.device:
    """The device for `trainer.accelerator`. `index` says which GPU."""
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    wanted = {"auto": list(available), "gpu": ["cuda", "mps"]}.get(accelerator, [accelerator])
    kind = next((kind for kind in wanted if available.get(kind)), None)
    if kind == "mps" and torch.__version__ < "2.14":
        # See pytorch's issue 175189. Our networks take their images in the channels-last layout.
        fault = "Before version 2.14, torch gets BatchNorm's gradients wrong on Apple's GPUs. Upgrade torch."
        if accelerator != "auto":
            raise RstError(f"{fault} Or set trainer.accelerator=cpu.")
        _warn_once(f"Warning: this runs on the CPU. {fault}")
        return torch.device("cpu")
    if "cuda" in wanted and kind != "cuda" and (unusable := _unusable_gpu()):
        # A cluster job that fell back to the CPU would hold its GPU unused through every requeue.
        if kind is None or any(name in os.environ for name in _SLURM_GPU_VARIABLES):
            raise RstError(f"{unusable} Or set trainer.accelerator=cpu.")
        _warn_once(f"Warning: this runs on the CPU. {unusable}")
    if kind is None:
        raise RstError(f"trainer.accelerator={accelerator}, but torch finds no such device. Use auto or cpu.")
    if kind == "cuda":
        _try_gpu(index)
    return torch.device(kind) if kind == "cpu" else torch.device(kind, index)


def _unusable_gpu() -> str | None:
    """Why torch does not see an NVIDIA card that the driver has, and what to install."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        cards = subprocess.run(query, capture_output=True, text=True, check=True, timeout=20).stdout
        name, driver = cards.splitlines()[0].rsplit(", ", 1)
    except (OSError, subprocess.SubprocessError, IndexError, ValueError):
        return None
    build = f"for CUDA {torch.version.cuda}" if torch.version.cuda else "without CUDA"
    return f"torch is built {build} and cannot use the {name}, whose driver is {driver}. {_OTHER_BUILD}"


def _try_gpu(index: int) -> None:
    """Run one kernel now. torch lists a card even if it has no kernels for it, and would fail only much later."""
    if index >= torch.cuda.device_count():
        raise RstError(f"trainer.devices asks for GPU {index}, but torch finds {torch.cuda.device_count()} GPU(s).")
    try:
        torch.ones(1, device=torch.device("cuda", index)).add(1).item()
    except RuntimeError as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        remedy = _OTHER_BUILD if "no kernel image" in cause else "Pick another with trainer.devices=[N]."
        raise RstError(f"torch cannot run on GPU {index}: {cause}. {remedy}") from error


@cache
def _warn_once(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def pick_precision(precision: str, device: torch.device) -> str:
    """Resolve `trainer.precision=auto` for a device.

    It means bfloat16 where the hardware has instructions for it; emulated bfloat16 is slower than float32. GPUs
    without them, such as the T4 and the V100, are fast in float16.
    """
    if precision != "auto":
        return precision
    if device.type == "cuda":
        return "bf16-mixed" if torch.cuda.is_bf16_supported(including_emulation=False) else "16-mixed"
    return "bf16-mixed" if device.type == "cpu" and _cpu_has_bfloat16() else "32-true"


def _cpu_has_bfloat16() -> bool:
    if hasattr(torch.cpu, "get_capabilities"):
        return torch.cpu.get_capabilities().get("avx512_bf16", False)
    # Older releases of torch have only this private function.
    return torch.cpu._is_avx512_bf16_supported()


def keep_freed_memory(device: torch.device) -> None:
    """Stop glibc from returning freed activations to the system, which costs thousands of page faults at each pass."""
    if device.type == "cpu" and platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 1 << 30)


def exhausted_memory(error: BaseException) -> str | None:
    """If `error` means that memory ran out, whose it was: "The GPU" or "This machine"."""
    if isinstance(error, torch.OutOfMemoryError) or "MPS backend out of memory" in str(error):
        return "The GPU"
    # On a CPU, torch raises a plain RuntimeError.
    is_torchs = isinstance(error, RuntimeError) and any(sign in str(error) for sign in _CPU_MEMORY_ERRORS)
    return "This machine" if is_torchs or isinstance(error, MemoryError) else None


def describe_hardware(device: torch.device, count: int = 1) -> str:
    if device.type == "cuda":
        return f"{count} × {torch.cuda.get_device_name(device)}"
    if device.type == "mps":
        return f"{cpu_name()}, Metal"
    return f"{cpu_name()}, {torch.get_num_threads() * count} thread(s)"


@cache
def cpu_name() -> str:
    name = platform.processor() or platform.machine()
    if (info := Path("/proc/cpuinfo")).exists():
        models = (line for line in info.read_text().splitlines() if line.startswith("model name"))
        name = next(models, f":{name}").partition(":")[2].strip()
    return name


def versions() -> dict[str, str]:
    packages = {name: metadata.version(name) for name in ("torch", "pytorch-lightning", "numpy")}
    return {"rst": __version__, "python": platform.python_version(), **packages}
