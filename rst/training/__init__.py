"""Running one objective to its end with Lightning: logging, model selection, checkpoints and resume."""

from rst.training.fitting import Fitted, fit
from rst.training.probe import Probe

__all__ = ["Fitted", "Probe", "fit"]
