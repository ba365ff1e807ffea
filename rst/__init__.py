"""Robust self-training. The names here load on first use, so `rst.linear` and `rst.report` start without torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rst._python import RunResult, run, suggest_images
    from rst.errors import RstError
    from rst.models import export_model, load_model, save_model
    from rst.pipeline.prediction import predict_images

__version__ = "0.4.0"

_HOMES = {
    "RstError": "rst.errors",
    "RunResult": "rst._python",
    "export_model": "rst.models",
    "load_model": "rst.models",
    "predict_images": "rst.pipeline.prediction",
    "run": "rst._python",
    "save_model": "rst.models",
    "suggest_images": "rst._python",
}
__all__ = [
    "RstError",
    "RunResult",
    "export_model",
    "load_model",
    "predict_images",
    "run",
    "save_model",
    "suggest_images",
]


def __getattr__(name: str) -> Any:
    if name == "linear":
        return import_module("rst.linear")
    if name not in _HOMES:
        raise AttributeError(f"module 'rst' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
