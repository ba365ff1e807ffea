"""Model selection, against robust overfitting (Rice et al. 2020, https://arxiv.org/abs/2002.11569)."""

from typing import Any

from pytorch_lightning import Callback, Trainer

from rst.training.monitoring import Progress
from rst.training.probe import Probe


class Selection(Callback):
    """Keeps the weights of the epoch with the highest robust accuracy on the validation set; the later one of a tie.

    The weights and their accuracies are saved together in the checkpoint, so a kill cannot leave them out of step.
    """

    def __init__(self, validation: Probe, steps_per_epoch: int, progress: Progress) -> None:
        self._validation, self._steps_per_epoch = validation, steps_per_epoch
        self._history, self._stopwatch, self._world = progress
        self.best: dict[str, Any] = {}

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        epoch, steps_into_it = divmod(trainer.global_step, self._steps_per_epoch)
        if steps_into_it:
            return
        self._stopwatch.pause()
        scores = self._validation.measure(module.trained_network, self._world)
        self._history.log_metrics({f"validation/{name}": value for name, value in scores.items()}, trainer.global_step)
        if scores["robust_accuracy"] >= self.best.get("robust_accuracy", 0):
            weights = {name: value.to("cpu", copy=True) for name, value in module.trained_network.state_dict().items()}
            self.best = {"epoch": epoch, **scores, "weights": weights}

    def state_dict(self) -> dict[str, Any]:
        return self.best

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best = state_dict
