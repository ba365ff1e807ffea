"""Cutout, CutMix and the random resized crop.

Each image has its own draw. The few random numbers are drawn and worked on by the CPU, so that they are the same on
every device and cost the GPU no kernels; only the work on pixels happens where the images are.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from rst.data.batch import Batch
from rst.data.preprocessing import CROP_AREAS, CROP_LOG_RATIO, CROP_TRIES


def uniform(seed: int, *shape: int) -> Tensor:
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed))


def sent(values: Tensor, device: torch.device) -> Tensor:
    """From pinned memory, the copy to a GPU does not make the host wait for the steps before."""
    if device.type != "cuda":
        return values.to(device)
    with torch.cuda.device(device):
        return values.pin_memory().to(device, non_blocking=True)


def cutout(batch: Batch, seed: int) -> Batch:
    """Zero a box of half the image's sides (16×16 on CIFAR) around a uniform pixel (DeVries and Taylor, 2017)."""
    inside, _ = _boxes(batch.images, uniform(seed, 2, len(batch.images)), torch.tensor(0.5))
    return batch._replace(images=batch.images * ~inside)


def cutmix(batch: Batch, seed: int) -> Batch:
    """Paste a box from another image, and mix the labels by area (Yun et al., 2019, with λ uniform).

    Labelled rows mix with labelled rows and pool rows with pool rows, so that a loss can still weigh the two apart.
    """
    count, device = len(batch.images), batch.images.device
    draws = uniform(seed, 4, count)
    partners = sent((draws[0] + 2 * (torch.arange(count) >= batch.labelled)).argsort(stable=True), device)
    inside, area = _boxes(batch.images, draws[1:3], draws[3].sqrt())
    pasted = sent(area[:, None], device)
    return Batch(
        torch.where(inside, batch.images[partners], batch.images),
        batch.labels.lerp(batch.labels[partners], pasted),
        None if batch.probabilities is None else batch.probabilities.lerp(batch.probabilities[partners], pasted),
        batch.labelled,
    )


cutmix.soft_labels = True  # type: ignore[attr-defined]


def resized_crop(batch: Batch, seed: int) -> Batch:
    """Enlarge a box of 8% to 100% of the area, with sides in a ratio of 3:4 to 4:3 (Szegedy et al., 2015).

    As in torchvision, the first of ten boxes that fits is taken. If none does, the image stays whole.
    """
    count, _, height, width = batch.images.shape
    draws, whole = uniform(seed, 4, count, CROP_TRIES), torch.tensor([[height], [width]])
    area = height * width * (CROP_AREAS[0] + draws[0] * (CROP_AREAS[1] - CROP_AREAS[0]))
    ratio = ((2 * draws[1] - 1) * CROP_LOG_RATIO).exp()
    tries = torch.stack([area / ratio, area * ratio]).sqrt().round().clamp(min=1)
    fits, first = (tries <= whole[..., None]).all(0).max(1)
    sides = torch.where(fits, tries[:, torch.arange(count), first], whole)
    corners = (draws[2:, :, 0] * (whole - sides + 1)).floor()
    return batch._replace(images=enlarged(batch.images, corners, sides))


def enlarged(images: Tensor, corners: Tensor, sides: Tensor) -> Tensor:
    """Each image's box, scaled bilinearly to the image's size. `corners` and `sides` are (2, N): rows, then columns."""
    axes = []
    for corner, side, length in zip(corners[..., None], sides[..., None], images.shape[2:], strict=True):
        source = ((torch.arange(length) + 0.5) * side / length).clamp(min=0.5).minimum(side - 0.5) + corner
        axes.append(sent(source * 2 / length - 1, images.device))
    grid = torch.stack(torch.broadcast_tensors(axes[1][:, None, :], axes[0][:, :, None]), -1)
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False).clamp_(0, 1)


def _boxes(images: Tensor, centres: Tensor, fraction_of_side: Tensor) -> tuple[Tensor, Tensor]:
    """Masks (N, 1, H, W) of boxes that are cut at the border, and on the CPU their fractions (N,) of the image.

    `centres` are (2, N) in [0, 1).
    """
    spans = []
    for centre, length in zip(centres, images.shape[2:], strict=True):
        offsets = torch.arange(length) - (centre * length).long()[:, None]
        half = (fraction_of_side * length).long().view(-1, 1) // 2
        spans.append((-half <= offsets) & (offsets < half))
    rows, columns = (sent(span, images.device) for span in spans)
    return rows[:, None, :, None] & columns[:, None, None, :], spans[0].float().mean(1) * spans[1].float().mean(1)
