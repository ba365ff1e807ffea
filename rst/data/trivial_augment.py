"""TrivialAugment (Müller and Hutter, 2021) with the wide ranges: each image gets one of 14 operations, at any strength.

To treat a batch at once, the operations fall into three families, each a single formula with numbers of its own for
each image: moving the pixels, blending with another image, and looking each value up in a table.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from rst.data.batch import Batch
from rst.data.transforms import sent, uniform

OPERATIONS = (
    *("identity", "shear_x", "shear_y", "translate_x", "translate_y", "rotate"),
    *("brightness", "colour", "contrast", "sharpness"),
    *("posterize", "solarize", "autocontrast", "equalize"),
)
_STRENGTHS = 31
_MAX_FACTOR, _MAX_SHIFT, _MAX_DEGREES = 0.99, 32, 135


def trivial_augment(batch: Batch, seed: int) -> Batch:
    operation, strength, sign = uniform(seed, 3, len(batch.images))
    strength = (strength * _STRENGTHS).floor() / (_STRENGTHS - 1) * torch.where(sign < 0.5, -1, 1)
    return batch._replace(images=operated(batch.images, (operation * len(OPERATIONS)).long(), strength))


def operated(images: Tensor, operation: Tensor, strength: Tensor) -> Tensor:
    """Images (N, C, H, W) after `operation` (N,), an index into OPERATIONS, at `strength` (N,) in [-1, 1]."""
    chosen = {name: operation == number for number, name in enumerate(OPERATIONS)}
    return _looked_up(_blended(_moved(images, chosen, strength), chosen, strength), chosen, strength.abs())


def _moved(images: Tensor, chosen: dict[str, Tensor], strength: Tensor) -> Tensor:
    """Each pixel reads the nearest one to an affine map of its place, or black from beyond the border."""
    height, width = images.shape[2:]
    shear_x, shear_y = (chosen[name] * strength * _MAX_FACTOR for name in ("shear_x", "shear_y"))
    shift_x = (chosen["translate_x"] * strength * min(width, _MAX_SHIFT)).trunc()
    shift_y = (chosen["translate_y"] * strength * min(height, _MAX_SHIFT)).trunc()
    angle = (chosen["rotate"] * strength * _MAX_DEGREES).deg2rad()
    # In grid_sample's coordinates, which go from -1 to 1. A shear keeps the top left corner in place.
    aspect, cos, sin = height / width, angle.cos(), angle.sin()
    to_x = torch.stack([cos, (shear_x - sin) * aspect, shear_x * aspect - 2 * shift_x / width], 1)
    to_y = torch.stack([(shear_y + sin) / aspect, cos, shear_y / aspect - 2 * shift_y / height], 1)
    maps = torch.stack([to_x, to_y], 1)
    x, y = ((torch.arange(length)[:, None] + 0.5) * 2 / length - 1 for length in (width, height))
    along_x = sent(x * maps[:, None, :, 0], images.device)
    along_y = sent(y * maps[:, None, :, 1] + maps[:, None, :, 2], images.device)
    return F.grid_sample(images, along_x[:, None] + along_y[:, :, None], mode="nearest", align_corners=False)


def _blended(images: Tensor, chosen: dict[str, Tensor], strength: Tensor) -> Tensor:
    """x + a·(x − other), where the other image is black, grey, the mean grey or a blurred copy."""
    amounts = [chosen[name] * strength * _MAX_FACTOR for name in ("brightness", "colour", "contrast", "sharpness")]
    own = 1 + torch.stack(amounts).sum(0)
    own, colour, contrast, sharpness = sent(torch.stack([own, *amounts[1:]])[..., None, None, None], images.device)
    if images.shape[1] == 3:
        grey = (0.2989 * images[:, :1]).add_(images[:, 1:2], alpha=0.587).add_(images[:, 2:], alpha=0.114)
    else:
        grey = images.mean(1, keepdim=True)
    # The blur weighs a pixel 5 and its eight neighbours 1 each, and leaves the border alone.
    blurred = images.clone()
    if min(images.shape[2:]) > 2:
        blurred[..., 1:-1, 1:-1].lerp_(F.avg_pool2d(images, 3, 1), 9 / 13)
    greys = colour * grey + contrast * grey.mean((2, 3), keepdim=True)
    return (own * images).sub_(greys).addcmul_(sharpness, blurred, value=-1).clamp_(0, 1)


def _looked_up(images: Tensor, chosen: dict[str, Tensor], strength: Tensor) -> Tensor:
    """Tables (N, C, 256) from each 8-bit value to a new one."""
    levels = torch.arange(256.0)
    step = 2 ** (strength[:, None] * 6).round()
    solarized = torch.where(levels >= (1 - strength[:, None]) * 255, 255 - levels, levels)
    tables = sent(torch.where(chosen["posterize"][:, None], levels // step * step, solarized)[:, None], images.device)
    looks_up = chosen["posterize"] | chosen["solarize"] | chosen["autocontrast"] | chosen["equalize"]
    flags = torch.stack([chosen["autocontrast"], chosen["equalize"], looks_up])[..., None, None]
    stretches, equalizes, looks_up = sent(flags, images.device)

    levels, values = sent(levels, images.device), (images * 255).round_().long().flatten(2)
    low, high = values.amin(2, keepdim=True), values.amax(2, keepdim=True)
    stretched = torch.where(high > low, (levels - low) * 255 / (high - low), levels)
    counts = values.new_zeros(*values.shape[:2], 256).scatter_add_(2, values, values.new_ones(()).expand_as(values))
    # Pillow's equalisation: the pixels below the brightest value are spread evenly over 255 levels.
    per_level = (values.shape[2] - counts.gather(2, high)) // 255
    equalized = torch.where(
        per_level > 0, (counts.cumsum(2) - counts + per_level // 2) // per_level.clamp(min=1), levels
    )
    tables = torch.where(stretches, stretched, torch.where(equalizes, equalized, tables)).clamp_(0, 255) / 255
    return torch.where(looks_up[..., None], tables.gather(2, values).view(images.shape), images)
