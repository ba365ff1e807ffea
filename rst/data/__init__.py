"""Image sets, where they come from, and the batches that training draws from them.

The names load on first use, so that reading data does not import Lightning.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rst.data.batch import Batch
    from rst.data.batches import Pool
    from rst.data.datamodule import ImageDataModule
    from rst.data.image_set import ImageSet
    from rst.data.labelled import Dataset
    from rst.data.sources import load_dataset, load_pool, load_test_set
    from rst.data.splits import subsample

__all__ = [
    "Batch",
    "Dataset",
    "ImageDataModule",
    "ImageSet",
    "Pool",
    "load_dataset",
    "load_pool",
    "load_test_set",
    "subsample",
]
_HOMES = {
    "Batch": "batch",
    "Pool": "batches",
    "ImageDataModule": "datamodule",
    "ImageSet": "image_set",
    "subsample": "splits",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'rst.data' has no attribute {name!r}")
    return getattr(import_module(f"rst.data.{_HOMES.get(name, 'sources')}"), name)
