"""Trying a network as a run will use it, so that a fault shows before any work and with its cause."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, fx, nn

from rst._fast.forward import eval_forward
from rst._runtime.networks import in_mode
from rst.errors import RstError
from rst.models.layers import Standardize
from rst.models.logits import to_logits


class Findings(NamedTuple):
    """What `check_network` learnt about a network that passed."""

    classes: int
    unused_parameters: list[str]
    """The trainable parameters that get no gradient in train mode. Empty unless training was tried."""


def check_network(
    network: nn.Module,
    image_shape: tuple[int, ...],
    name: str = "The model",
    *,
    gradients: bool = True,
    training: bool = False,
    train_logits: bool = True,
    examples: Tensor | None = None,
) -> Findings:
    """Raise an `RstError` unless `network` turns images into logits. The network and the random state do not change.

    Args:
        network: The network to try.
        image_shape: The data's (H, W, C).
        name: What the messages call the network.
        gradients: Also require a gradient for the input, which an attack needs.
        training: Also require that a training step works.
        train_logits: If false, the network may return anything in train mode, for an objective that expects that.
        examples: Two images (2, C, H, W) to try it on, in place of noise.
    """
    height, width, channels = image_shape
    with _on_trial(network, image_shape, examples) as images:
        # A loss takes the network's output as it is. Everything else goes through `to_logits`.
        read = (lambda output: output) if training else to_logits
        with torch.no_grad():
            _check_exported_program(network, images, name)
            forward, given = eval_forward(network), images.clone()
            logits = read(_attempt(network, given, f"{name} does not take images of {height}×{width}×{channels}"))
            _require_logits(logits, 2, f"{name} must return one tensor of logits (images, classes)")
            _require_fixed_function(network, images, name)
            single = read(_attempt(forward, images[:1].clone(), f"{name} fails on a batch of one image"))
            _require_logits(single, 1, f"{name} must return logits (1, classes) for a batch of one image")
        if gradients:
            if not torch.equal(given, images):
                raise RstError(f"{name} changes its input in place. Write x = x - mean, not x -= mean or x.sub_(mean).")
            with torch.enable_grad():
                fault = f"{name} gives no gradient for its input, which an attack needs"
                point = images.clone().requires_grad_()
                _attempt(lambda x: torch.autograd.grad(read(network(x)).sum(), x), point, fault)
        unused = _try_training(network, images, name, train_logits) if training else []
    return Findings(logits.shape[1], unused)


def check_classes(name: str, outputs: int, classes: int, data: str = "the data", *, spare: bool = False) -> None:
    """Raise unless the network has an output for each class. With `spare`, it may have more."""
    if outputs < classes or (outputs > classes and not spare):
        raise RstError(f"{name} has {outputs} classes, but {data} has {classes}. Choose the data it was made for.")


def _check_exported_program(network: nn.Module, images: Tensor, name: str) -> None:
    """A program from `torch.export` keeps the mode and batch size that it was exported with. Refuse the wrong ones."""
    graphs = [module.graph for module in network.modules() if isinstance(module, fx.GraphModule)]
    operators = [node for graph in graphs for node in graph.nodes if hasattr(node.target, "_schema")]
    for node in operators:
        values = dict(zip((each.name for each in node.target._schema.arguments), node.args, strict=False))
        if values.get("training") is True or (values.get("train") is True and values.get("p")):
            raise RstError(f"{name} was exported in train mode, which it cannot leave. Export it after calling eval().")
    if operators:
        fault = f"{name} must take these images in batches of any size (see dynamic_shapes in torch.export.export)"
        for count in (1, 3):
            _attempt(network, images[:1].repeat(count, 1, 1, 1), fault)


def _require_fixed_function(network: nn.Module, images: Tensor, name: str) -> None:
    """An image's logits must follow from that image alone, or no accuracy means anything.

    All the batches have one shape, so that the same kernels run and rounding cannot explain a difference.
    """
    first, *repeats, among_others = (
        to_logits(network(torch.cat([images, rest])))[: len(images)].nan_to_num()
        for rest in (images,) * 3 + (images / 2,)
    )
    tolerance = 1e-4 * first.abs().max()
    if any((repeat - first).abs().max() > tolerance for repeat in repeats):
        raise RstError(
            f"{name} has random outputs: the same images give different logits in eval mode, which misleads every "
            "attack. Switch the randomness off in eval mode, or average over fixed draws inside the network."
        )
    if (among_others - first).abs().max() > tolerance:
        raise RstError(
            f"{name} gives an image other logits in another batch, so its accuracy would depend on the batch size and "
            "the images' order. In eval mode, BatchNorm has to use running statistics (track_running_stats=True)."
        )


def require_normalised_once(network: nn.Module, image_shape: tuple[int, ...], name: str = "The model") -> None:
    """Refuse a user's network that, behind our standardising layer, rescales pixels before its first weights.

    This looks at what the network does, since its statistics may be buffers of any name, or constants in its code.
    """
    if not (isinstance(network, nn.Sequential) and len(network) == 2 and isinstance(network[0], Standardize)):
        return
    (ours, theirs), inputs = network, list[Any]()
    with _on_trial(network, image_shape) as images, ExitStack() as hooks, torch.no_grad():
        for layer in theirs.modules():
            if list(layer.parameters(recurse=False)) and not isinstance(layer, torch.jit.ScriptModule):
                hooks.enter_context(layer.register_forward_pre_hook(lambda _, given: inputs.extend(given[:1])))
        theirs(images.clone())
        is_image = inputs and isinstance(inputs[0], Tensor) and inputs[0].numel() == images.numel()
        if is_image and (inputs[0] - 0.5).abs().max() > 0.55 and not torch.equal(ours(images), images):
            raise RstError(
                f"{name} normalises its input itself, so model.mean and model.std, or model.normalize, would do it "
                "twice. Leave those keys unset. If it was trained like that, put both steps into your network."
            )


def trial_logits(network: nn.Module, image_shape: tuple[int, ...]) -> Tensor:
    """The first few logits for two fixed images, flattened. They change if the network computes something else."""
    with _on_trial(network, image_shape) as images, torch.no_grad():
        output = _attempt(network, images, f"The model does not take images of image_shape={list(image_shape)}")
    return to_logits(output)[:, :16].float().nan_to_num().flatten().cpu()


@torch.enable_grad()
def _try_training(network: nn.Module, images: Tensor, name: str, needs_logits: bool) -> list[str]:
    """Returns the names of the trainable parameters that get no gradient."""
    trainable = {key: each for key, each in network.named_parameters() if each.requires_grad}
    if not trainable:
        raise RstError(f"{name} has no parameters to train.")
    try:
        network.train()
    except NotImplementedError as error:
        raise RstError(
            f"{name} refuses train(), as a program from torch.export does. It can be evaluated, but not trained."
        ) from error
    output = _attempt(network, images.clone(), f"{name} fails in train mode")
    if needs_logits:
        _require_logits(output, 2, f"{name} must return one tensor of logits (images, classes) in train mode too")
    if not isinstance(output, Tensor):
        return []
    gradients = _attempt(
        lambda logits: torch.autograd.grad(logits.sum(), list(trainable.values()), allow_unused=True),
        output,
        f"{name} gives no gradient for its parameters",
    )
    return [key for key, gradient in zip(trainable, gradients, strict=True) if gradient is None]


def _attempt(work: Callable[[Tensor], Any], tensor: Tensor, fault: str) -> Any:
    try:
        return work(tensor)
    except (RuntimeError, AssertionError, ValueError, IndexError, TypeError) as error:
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise RstError(f"{fault}: {reason}") from error


def _require_logits(output: Any, count: int, fault: str) -> None:
    if not isinstance(output, Tensor):
        raise RstError(f"{fault}, not a {type(output).__name__}.")
    if output.dim() != 2 or len(output) != count:
        raise RstError(f"{fault}, not shape {tuple(output.shape)}.")


@contextmanager
def _on_trial(network: nn.Module, image_shape: tuple[int, ...], examples: Tensor | None = None) -> Iterator[Tensor]:
    """Yield the examples, or else two fixed images. The network is in eval mode, and is afterwards as it was.

    It works on copies of its buffers, since train mode moves BatchNorm's statistics.
    """
    like = next((each for each in network.parameters() if each.is_floating_point()), torch.empty(0))
    # Model files store the logits for these pixels, and NumPy promises that RandomState's stream never changes.
    pixels = np.random.RandomState(0).rand(2, image_shape[2], *image_shape[:2])
    images = torch.from_numpy(pixels).to(like) if examples is None else examples
    # A lazy layer fills its buffers in its first call, and must keep them.
    buffers = [
        (module, key, buffer)
        for module in network.modules()
        for key, buffer in module.named_buffers(recurse=False, remove_duplicate=False)
        if not nn.parameter.is_lazy(buffer)
    ]
    try:
        with torch.inference_mode(False), in_mode(network, training=False):
            for module, key, buffer in buffers:
                setattr(module, key, buffer.clone())
            with torch.random.fork_rng(devices=[images.device] if images.is_cuda else []):
                yield images.clone()
    finally:
        for module, key, buffer in buffers:
            setattr(module, key, buffer)
