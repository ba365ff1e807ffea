"""A frozen backbone's features. They are cached by each image's hash, so that no image passes through it twice.

So `rst.suggest`, the teacher and the pool's labels share them, and a pool that grows costs only its new images.
"""

import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch

from rst._runtime.hardware import pick_precision
from rst._runtime.networks import weights_digest
from rst._runtime.storage import atomic_path, digest_of, is_read_only, locked, remove_partial_files
from rst._runtime.world import World
from rst.data import ImageSet
from rst.data.batches import plain_batches
from rst.data.stores import integers_digest
from rst.errors import RstError
from rst.models.pretrained import LinearProbe
from rst.pipeline.plan import Backbone
from rst.teachers.probing import check_channels

_FORMAT = 1
# A stopped job loses at most this many images' work.
_SHARD_ROWS = 1024


def open_backbone(spec: Backbone, classes: int = 1) -> LinearProbe:
    """With its published weights, and a head that is yet to be fitted."""
    return LinearProbe(spec.backbone, spec.resolution, classes, download=True)


def features_of(images: ImageSet, probe: LinearProbe, cache: Path, world: World) -> torch.Tensor:
    """float32 (N, D) on the device. One process calls it."""
    check_channels(images)
    # The hash of a file that is read directly is of its pixels before the crop, so the key says how it is cropped.
    reading = images.preprocessing.keys() if images._is_direct else None
    key = digest_of([_FORMAT, weights_digest(probe.backbone), probe.resolution, images.image_shape, reading])
    folder = cache / "features" / key
    hashes, rows, places = np.unique(images._hashes(cache)[:, -1], return_index=True, return_inverse=True)
    features, is_missing = np.empty((len(hashes), probe.head.in_features), np.float16), np.ones(len(hashes), bool)
    with locked(folder / ".lock", "this backbone's features"):
        for file in sorted(folder.glob("*.npz")):
            # Reading verifies the archive's checksums. The images of a damaged one are computed again.
            with suppress(OSError, ValueError, EOFError, zipfile.BadZipFile), np.load(file) as shard:
                at = np.searchsorted(hashes, stored := shard["hashes"]).clip(max=len(hashes) - 1)
                if (is_wanted := hashes[at] == stored).any():
                    features[at[is_wanted]], is_missing[at[is_wanted]] = shard["features"][is_wanted], False
        missing = np.flatnonzero(is_missing)
        with world.progress("features", len(hashes), initial=len(hashes) - len(missing)) as bar:
            for first in range(0, len(missing), _SHARD_ROWS):
                at = missing[first : first + _SHARD_ROWS]
                features[at] = _compute(images, rows[at], probe, world.device)
                if not is_read_only(folder):
                    _write_shard(folder, hashes[at], features[at])
                bar.update(len(at))
    return torch.from_numpy(features[places]).to(world.device, torch.float32)


@torch.no_grad()
def _compute(images: ImageSet, rows: np.ndarray, probe: LinearProbe, device: torch.device) -> np.ndarray:
    probe.to(device).eval()
    batches = plain_batches(images, rows, 32 if device.type == "cpu" else 256, device)
    with torch.autocast(device.type, torch.bfloat16, enabled=pick_precision("auto", device) == "bf16-mixed"):
        features = torch.cat([probe.features(batch.images) for batch in batches]).half()
    if not features.isfinite().all():
        raise RstError(f"The features of {probe.description['backbone']} are not finite: choose another backbone.")
    return features.cpu().numpy()


def _write_shard(folder: Path, hashes: np.ndarray, features: np.ndarray) -> None:
    remove_partial_files(folder)
    with atomic_path(folder / f"{integers_digest(hashes)}.npz") as temporary, temporary.open("wb") as file:
        np.savez(file, format=_FORMAT, hashes=hashes, features=features)
