"""Finding a checkpoint and reading it, without running any code that it holds."""

import argparse
import base64
import json
import os
import re
import tarfile
import warnings
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import torch

from rst.errors import RstError
from rst.models.saving import LEARNT_PREFIX, METADATA_KEY

# The chosen model of a finished run, else the latest state of an unfinished one.
_IN_A_RUN = ("model.safetensors", "last.ckpt")

# Training scripts store their arguments, accuracies and random state beside the weights.
_NUMPY_MAKERS = {"scalar": np.float64(0).__reduce__()[0], "_reconstruct": np.zeros(0).__reduce__()[0]}
_HARMLESS: list[Any] = [
    argparse.Namespace,
    np.dtype,
    np.ndarray,
    *(type(np.dtype(kind)) for kind in ("float32", "float64", "int32", "int64", "uint8", "uint32", "bool")),
    *((make, f"numpy.{core}.multiarray.{name}") for name, make in _NUMPY_MAKERS.items() for core in ("core", "_core")),
]


def find_checkpoint(path: str | os.PathLike[str]) -> Path:
    path = Path(path).expanduser()
    if path.is_dir():
        for name in _IN_A_RUN:
            if (path / name).is_file():
                return path / name
        raise RstError(f"{path} holds no {' or '.join(_IN_A_RUN)}. Name a run's folder or a checkpoint file.")
    if not path.is_file():
        raise RstError(f"There is no checkpoint {path}. Name a run's folder or a checkpoint file.")
    return path


def read_checkpoint(file: Path) -> Any:
    """What the file holds. One of our safetensors files comes back in the shape of our Lightning checkpoints."""
    try:
        with file.open("rb") as stream:
            head = stream.read(256)
    except OSError as error:
        raise RstError(f"Cannot read {file}: {error.strerror}.") from error
    if not head:
        raise RstError(f"{file} is empty. Download or copy it again.")
    if re.match(rb'\0\0\0\{\s*"', head[5:]):
        return _read_safetensors(file)
    if re.match(rb"(\xef\xbb\xbf)?\s*<[!?a-zA-Z]", head):
        raise RstError(f"{file} is an HTML page, not a checkpoint: its download failed. Download it again.")
    if head.startswith(b"version https://git-lfs"):
        raise RstError(f"{file} is a Git LFS pointer, not a checkpoint. Fetch the file with git lfs pull.")
    if kind := _other_kind(file, head):
        raise RstError(f"{file} is {kind}.")
    try:
        # An open file, because torch.load goes by the name's ending.
        with file.open("rb") as stream, torch.serialization.safe_globals(_HARMLESS), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return torch.load(stream, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged pickle raises nearly anything
        if found := re.search(r"GLOBAL ([\w.]+)", str(error)):
            raise RstError(
                f"{file} holds a Python object ({found[1]}), and loading that could run code. "
                "If you trust the file, load it yourself and save only the state_dict."
            ) from error
        if re.search("Unsupported operand 149|Invalid magic number", str(error)) and _ends_as_a_pickle(file):
            raise RstError(
                f"{file} is a pickle of a kind that cannot be read without running its code. If you trust the file, "
                "load it yourself and save the state_dict with torch.save's defaults."
            ) from error
        raise _damaged(file) from error


def _other_kind(file: Path, head: bytes) -> str | None:
    """For an undamaged file that is not from torch.save or safetensors: what it is, and what to do with it."""
    resave = "Save the network's state_dict with torch.save, or pass the network to rst.evaluation.evaluate"
    if head.startswith(b"PK"):
        try:
            with zipfile.ZipFile(file) as archive:
                names = {name.partition("/")[2] or name for name in archive.namelist()}
        except (zipfile.BadZipFile, ValueError):
            return None
        if "constants.pkl" in names:
            return f"a TorchScript program, which holds code. {resave}"
        if "data.pkl" in names:
            return None
        if "archive_format" in names or any(name.endswith(".npy") for name in names):
            return f"a torch.export program or a NumPy archive. {resave}"
        return "a zip archive. Unpack it, and name the checkpoint in it"
    if head.startswith((b"\x1f\x8b", b"BZh", b"\xfd7zXZ")) or (file.suffix == ".tar" and tarfile.is_tarfile(file)):
        return "an archive. Unpack it, and name the checkpoint in it"
    # Too short a file may be the start of anything.
    if len(head) > 16 and not head.startswith(b"\x80") and any(head):
        return f"not a checkpoint from torch.save or safetensors. {resave}"
    return None


def _ends_as_a_pickle(file: Path) -> bool:
    """Whether a file that torch's safe reader has refused is complete."""
    with file.open("rb") as stream:
        stream.seek(-1, os.SEEK_END)
        return stream.read() == b"." or zipfile.is_zipfile(stream)


def _read_safetensors(file: Path) -> dict[str, Any]:
    try:
        with safetensors.safe_open(file, "pt") as stored:
            weights = {name: stored.get_tensor(name) for name in stored.keys()}  # noqa: SIM118 (it is no dict)
            header = (stored.metadata() or {}).get(METADATA_KEY)
        if header is None:
            return weights
        about, as_tensors = json.loads(header), [name for name in weights if name.startswith(LEARNT_PREFIX)]
        hashes = {name: np.frombuffer(base64.b64decode(text), "<i8") for name, text in about.get("learnt", {}).items()}
        hashes |= {name.removeprefix(LEARNT_PREFIX): weights.pop(name).numpy() for name in as_tensors}
        state_dict = {f"network.{name}": each for name, each in weights.items()}
        return {"rst": about, "state_dict": state_dict, "learnt": hashes}
    except (safetensors.SafetensorError, ValueError, TypeError, AttributeError) as error:
        raise _damaged(file) from error


def _damaged(file: Path) -> RstError:
    return RstError(f"{file} is cut off, damaged or not a checkpoint. Download or copy it again.")
