"""Which device and precision to use, and how a report names them."""

import ctypes
import platform
from functools import cache
from importlib import metadata
from pathlib import Path

import torch

from rst import __version__
from rst.errors import RstError

# The numbers of mallopt's parameters in malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def pick_device(accelerator: str = "auto", index: int = 0) -> torch.device:
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    wanted = {"auto": list(available), "gpu": ["cuda", "mps"]}.get(accelerator, [accelerator])
    kind = next((kind for kind in wanted if available.get(kind)), None)
    if kind is None:
        raise RstError(f"trainer.accelerator={accelerator}, but torch finds no such device. Use auto or cpu.")
    if kind == "cuda" and index >= torch.cuda.device_count():
        raise RstError(f"trainer.devices asks for GPU {index}, but torch finds {torch.cuda.device_count()} GPU(s).")
    return torch.device(kind) if kind == "cpu" else torch.device(kind, index)


def pick_precision(precision: str, device: torch.device) -> str:
    """`auto` is bfloat16 where the hardware has instructions for it; emulated, it is slower than float32.

    GPUs without them, such as the T4 and the V100, are fast in float16.
    """
    if precision != "auto":
        return precision
    if device.type == "cuda":
        return "bf16-mixed" if torch.cuda.is_bf16_supported(including_emulation=False) else "16-mixed"
    return "bf16-mixed" if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() else "32-true"


def keep_freed_memory(device: torch.device) -> None:
    """Let glibc keep freed activations. Given back, they cost thousands of page faults at every pass."""
    if device.type == "cpu" and platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 1 << 30)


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
