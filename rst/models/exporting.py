"""Writing a network as a program that runs without rst: ONNX, or a `torch.export` archive."""

import io
import json
import logging
import os
import warnings
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx, nn

from rst._runtime.networks import copy_network, set_training, weights_digest
from rst._runtime.storage import write_bytes
from rst.errors import RstError, missing_extra
from rst.models.architectures import completed
from rst.models.logits import to_logits
from rst.models.saving import METADATA_KEY

FORMAT = 1
TOLERANCE = 1e-4
# The program is traced on a batch of two, and must then work on other sizes.
_CHECKED_BATCH_SIZES = (1, 5)
# Protocol buffers, in which ONNX stores a network, end at 2 GiB.
_MOST_ONNX_BYTES = 2_000_000_000
_METADATA_FILE = f"{METADATA_KEY}.json"

Program = Callable[[Tensor], Tensor]


def export_model(model: nn.Module, path: str | os.PathLike[str], images: Tensor, **metadata: Any) -> float:
    """Write `model` as a program that runs without rst, after checking that the program gives the model's logits.

    The program takes float32 images (N, C, H, W) in [0, 1], for any N, and returns logits (N, classes). The model
    itself does not change. A file that holds anything but an export of the same weights is never replaced.

    Args:
        model: A network for images in [0, 1], such as one from `load_model`.
        path: NAME.onnx for ONNX, which needs the `onnx` extra, or NAME.pt2 for `torch.export`.
        images: A few typical images (N, C, H, W) in [0, 1]. They set C, H and W, and the check runs on them. They are
            not stored.
        **metadata: Plain JSON to store in the file, such as `class_names`.

    Returns:
        The largest difference between a logit of the program and the model's. It is at most 1e-4, or that fraction of
        the largest logit if that is more.

    Example:
        >>> import torch
        >>> from rst.models import WideResNet, export_model
        >>> export_model(WideResNet(10, 1), "model.pt2", torch.rand(2, 3, 8, 8)) < 1e-4
        True
    """
    path = Path(path).expanduser()
    form = _format_of(path)
    if images.ndim != 4 or not len(images) or not images.is_floating_point():
        raise RstError(f"An export needs float images (N, C, H, W), not {images.dtype} of {tuple(images.shape)}.")
    identity = {"weights_digest": weights_digest(model), "model": _public(getattr(model, "description", None))}
    try:
        header = json.dumps({**metadata, "format": FORMAT, "input_shape": [None, *images.shape[1:]], **identity})
    except TypeError as error:
        raise RstError(f"Cannot export to {path}: its metadata must be plain JSON ({error}).") from error
    if path.exists():
        stored = _stored_metadata(path, form)
        if {"weights_digest": stored.get("weights_digest"), "model": _public(stored.get("model"))} != identity:
            raise RstError(f"{path} already holds another model. Choose another name, or delete that file.")

    network = set_training(copy_network(model).to("cpu", torch.float32), False)
    images = images.detach().to("cpu", torch.float32).contiguous()
    try:
        with _quiet_exporter():
            if not _gives_logits(network, images):
                network = _WithLogits(network).eval()
            # The example is stored in the program, so it must not be one of the user's images.
            example, batch = torch.zeros(2, *images.shape[1:]), torch.export.Dim.DYNAMIC
            traced = torch.export.export(network, (example,), dynamic_shapes=({0: batch},), strict=False)
            _forget_source_files(traced)
            content = form.write(traced, header)
            difference = _compare(form.load(content), network, images)
    except Exception as error:  # Tracing runs the user's code, and the exporters have many errors of their own.
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise RstError(f"Cannot export to {path}: {cause}. Nothing was written.") from error
    write_bytes(path, content)
    return difference


def _public(description: Mapping[str, Any] | None) -> dict[str, Any] | None:
    """A program needs no arguments, and those of a user's network may name files on this machine."""
    return None if description is None else {k: v for k, v in completed(description).items() if k != "arguments"}


@torch.no_grad()
def _gives_logits(network: nn.Module, images: Tensor) -> bool:
    output = network(images[torch.arange(2) % len(images)])
    return isinstance(output, Tensor) and torch.allclose(to_logits(output), output, 0, 0, equal_nan=True)


class _WithLogits(nn.Sequential):
    def forward(self, input: Tensor) -> Tensor:
        return to_logits(super().forward(input))


def _forget_source_files(traced: torch.export.ExportedProgram) -> None:
    """Each node records the lines of code that made it, with the paths of their files on this machine."""
    for module in traced.graph_module.modules():
        for node in module.graph.nodes if isinstance(module, fx.GraphModule) else ():
            node.meta.pop("stack_trace", None)


@torch.no_grad()
def _compare(program: Program, network: nn.Module, images: Tensor) -> float:
    largest = 0.0
    for size in _CHECKED_BATCH_SIZES:
        batch = images[torch.arange(size) % len(images)]
        expected, found = network(batch.clone()), program(batch.clone())
        if found.shape != expected.shape or found.ndim != 2:
            raise RstError(f"for {size} image(s) the program gives {tuple(found.shape)}, and not logits (N, classes)")
        difference = (found - expected).abs().max().item()
        # Written like this, the condition also refuses NaN.
        if not difference <= TOLERANCE * max(1, expected.abs().max().item()):
            raise RstError(f"the program's logits differ from the model's by {difference:.2g}")
        largest = max(largest, difference)
    return largest


def _write_onnx(traced: torch.export.ExportedProgram, header: str) -> bytes:
    if sum(tensor.nbytes for tensor in traced.state_dict.values()) > _MOST_ONNX_BYTES:
        raise RstError("an ONNX file holds at most 2 GB of weights, so use NAME.pt2")
    names: dict[str, Any] = {"input_names": ["images"], "output_names": ["logits"], "dynamic_shapes": ({0: "batch"},)}
    converted = torch.onnx.export(traced, dynamo=True, verbose=False, **names)
    assert converted is not None
    for node in converted.model.graph.all_nodes():
        node.metadata_props.pop("pkg.torch.onnx.stack_trace", None)
    converted.model.metadata_props[METADATA_KEY] = header
    return converted.model_proto.SerializeToString()


def _load_onnx(content: bytes) -> Program:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    # By default it starts a thread on every core of the machine, even on those that a cluster gave to other jobs.
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    return lambda images: torch.from_numpy(session.run(None, {"images": images.numpy()})[0])


def _onnx_header(path: Path) -> str:
    import onnx

    entries = onnx.load(path, load_external_data=False).metadata_props
    return next(entry.value for entry in entries if entry.key == METADATA_KEY)


def _write_pt2(traced: torch.export.ExportedProgram, header: str) -> bytes:
    content = io.BytesIO()
    torch.export.save(traced, content, extra_files={_METADATA_FILE: header})
    return content.getvalue()


def _load_pt2(content: bytes) -> Program:
    return torch.export.load(io.BytesIO(content)).module()


def _pt2_header(path: Path) -> str:
    """Read as a zip file, since `torch.export.load` may run code from a file that we did not write."""
    with zipfile.ZipFile(path) as archive:
        return archive.read(next(name for name in archive.namelist() if name.endswith(_METADATA_FILE))).decode()


class _Format(NamedTuple):
    write: Callable[[torch.export.ExportedProgram, str], bytes]
    load: Callable[[bytes], Program]
    read_header: Callable[[Path], str]
    packages: tuple[str, ...] = ()


_FORMATS = {
    ".onnx": _Format(_write_onnx, _load_onnx, _onnx_header, ("onnx", "onnxruntime", "onnxscript")),
    ".pt2": _Format(_write_pt2, _load_pt2, _pt2_header),
}


def _format_of(path: Path) -> _Format:
    if path.suffix not in _FORMATS:
        raise RstError(f"Cannot export to {path}: the name must end in .onnx or .pt2. save_model writes safetensors.")
    if not all(map(find_spec, _FORMATS[path.suffix].packages)):
        raise missing_extra("Exporting to ONNX", "onnx")
    return _FORMATS[path.suffix]


def _stored_metadata(path: Path, form: _Format) -> dict[str, Any]:
    try:
        return dict(json.loads(form.read_header(path)))
    except Exception:  # Whatever is wrong with the file, it is not an export of ours.
        return {}


@contextmanager
def _quiet_exporter() -> Iterator[None]:
    """The exporters warn and log about their own internals. Comparing the logits is what finds a real fault."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)
