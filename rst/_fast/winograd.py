"""A frozen 3×3 convolution of stride 1 with a quarter of the multiplications: F(4×4, 3×3) of Lavin and Gray 2016.

It is for CPUs, where torch multiplies directly. Features lie in memory as (H, W, N, C), so that each of the four
transforms is one matrix product and nothing is copied between them.
"""

from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from rst._runtime.hardware import cpu_name

_TILE, _WINDOW = 4, 6
# The sixth point is infinity. These round less than the usual 0, ±1, ±2.
_POINTS = (0, 2 / 3, -2 / 3, 3 / 2, -3 / 2)
_MIN_CHANNELS = 128
_LAYOUT = (2, 3, 0, 1)


def suits_this_cpu() -> bool:
    """The products are MKL's. On an AMD Zen 5 they run at under half the rate of oneDNN's direct convolution.

    Timing both would adapt to any CPU, but then one seed could give two results on one machine.
    """
    return torch.backends.mkl.is_available() and "Intel" in cpu_name()


def transform_kernel(weight: Tensor) -> Tensor | None:
    """(out, in, 3, 3) to (36, in, out), or None where the transforms would cost more than they save."""
    outputs, inputs = weight.shape[:2]
    if min(outputs, inputs) < _MIN_CHANNELS:
        return None
    powers = _powers(3)
    taps = weight.permute(3, 2, 1, 0).reshape(9, -1)
    return (torch.kron(powers, powers).to(weight.dtype) @ taps).view(-1, inputs, outputs)


def pays(features: Tensor) -> bool:
    """The transforms are dense along each side, so their cost grows with it."""
    _, channels, *sides = features.shape
    return min(sides) >= _TILE and 4 * max(sides) <= channels


# An operator, so that torch.compile calls it as it is.
@torch.library.custom_op("rst::winograd", mutates_args=())
def convolve(features: Tensor, kernel: Tensor, bias: Tensor | None, adjoint: bool) -> Tensor:
    """`conv2d(features, weight, bias, padding=1)`, or its adjoint. Only `features` has a gradient."""
    result = _empty_result(features, kernel, bias, adjoint)
    count, outputs, height, width = result.shape
    kernel = kernel.mT if adjoint else kernel
    rows_in, rows_out = _transforms(height, features.dtype, adjoint)
    columns_in, columns_out = _transforms(width, features.dtype, adjoint)
    tiles_down, tiles_across = len(rows_in) // _WINDOW, len(columns_in) // _WINDOW

    def each(matrix: Tensor, stack: Tensor, out: Tensor | None = None) -> Tensor:
        return torch.bmm(matrix.expand(len(stack), -1, -1), stack, out=out)

    def by_point(rows: Tensor) -> Tensor:
        return rows.unflatten(1, (_WINDOW, tiles_across)).flatten(2).transpose(0, 1)

    rows = each(columns_in, features.permute(_LAYOUT).contiguous().flatten(2))
    windows = each(rows_in, by_point(rows))
    products = torch.bmm(windows.view(_WINDOW**2, tiles_down * tiles_across * count, features.shape[1]), kernel)
    rows = rows.resize_(height, len(columns_in), count * outputs)
    each(rows_out, products.view(_WINDOW, len(rows_in), tiles_across * count * outputs), by_point(rows))
    each(columns_out, rows, result.permute(_LAYOUT).flatten(2))
    return result if bias is None else result.add_(bias.view(-1, 1, 1))


def _empty_result(features: Tensor, kernel: Tensor, bias: Tensor | None, adjoint: bool) -> Tensor:
    count, _, height, width = features.shape
    shape = (count, kernel.shape[1 if adjoint else 2], height, width)
    return torch.empty_permuted(shape, _LAYOUT, dtype=features.dtype, device=features.device)


def _remember(ctx: Any, inputs: tuple[Tensor, Tensor, Tensor | None, bool], output: Tensor) -> None:
    ctx.save_for_backward(inputs[1])
    ctx.adjoint = inputs[3]


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
    return convolve(gradient, ctx.saved_tensors[0], None, not ctx.adjoint), None, None, None


convolve.register_fake(_empty_result)
convolve.register_autograd(_backward, setup_context=_remember)


def _powers(count: int) -> Tensor:
    """Evaluates a polynomial of `count` coefficients at the six points."""
    finite = [[point**power for power in range(count)] for point in _POINTS]
    return torch.tensor([*finite, [0] * (count - 1) + [1]], dtype=torch.float64)


@lru_cache(maxsize=64)
def _transforms(side: int, dtype: torch.dtype, adjoint: bool) -> tuple[Tensor, Tensor]:
    """From `side` pixels to (point, tile) and back, with the zero padding and the last tile's cropping built in."""
    tiles = -(-side // _TILE)
    into = torch.zeros(_WINDOW, tiles, tiles * _TILE + 2, dtype=torch.float64)
    back = torch.zeros(_WINDOW, tiles, tiles * _TILE, dtype=torch.float64)
    for tile in range(tiles):
        first = tile * _TILE
        into[:, tile, first : first + _WINDOW] = _powers(_WINDOW).inverse().T
        back[:, tile, first : first + _TILE] = _powers(_TILE)
    into, back = into.flatten(0, 1)[:, 1 : side + 1], back.flatten(0, 1)[:, :side]
    if adjoint:
        into, back = back, into
    return into.to(dtype).contiguous(), back.T.to(dtype).contiguous()
