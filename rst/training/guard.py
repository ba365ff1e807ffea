"""A guard against catastrophic overfitting.

Trained against a cheap attack, a network can learn within an epoch to make that very attack fail while a real one
breaks every image. So the guard attacks the live weights both ways, on labelled training images. After a collapse,
training goes back two checks and continues with the search's stronger version.
"""

import io
import math
from typing import Any, TypedDict

import numpy as np
import torch
from pytorch_lightning import Callback, Trainer
from torch import Tensor

from rst import config
from rst._runtime.seeds import derive_seed, seed_torch
from rst._runtime.world import World
from rst.attacks import Network, Search, cross_entropy
from rst.attacks.search import misclassified, traits
from rst.data import ImageDataModule
from rst.errors import RstError
from rst.objectives import Objective
from rst.training.history import History
from rst.training.probe import accuracies, margin_survivors
from rst.training.stopwatch import Stopwatch

_TARGETS = 3
# What a check costs for an image besides the training attack, in forward passes.
_CHECK_PASSES = 25
_MOST_CHECKS = 200


class Collapse(TypedDict):
    step: int
    robust_accuracy: float
    training_attack_accuracy: float
    back_to_step: int | None
    new_attack: str | None
    """None, like the step, if the search had no stronger version."""


class GuardRecord(TypedDict):
    checks: int
    collapses: list[Collapse]
    warnings: list[str]


class GoBack(Exception):
    """Ends a Trainer's `fit`, so that another can continue from `checkpoint`."""

    def __init__(self, checkpoint: dict[str, Any]) -> None:
        super().__init__("the guard against catastrophic overfitting goes back to an earlier step")
        self.checkpoint = checkpoint


def is_guarded(settings: config.Guard, objective: Objective) -> bool:
    search = traits(objective.search if objective.attacks else None)
    if settings.enabled is True and objective.attacks and search.threat is None:
        raise RstError(f"guard.enabled=true needs a training attack with a threat, and {search.label} has none.")
    return search.threat is not None and (search.cheap if settings.enabled == "auto" else settings.enabled)


class Guard(Callback):
    """All that it knows is in the checkpoint, even the steps to go back to, so a resumed run decides the same."""

    def __init__(
        self,
        settings: config.Guard,
        objective: Objective,
        data: ImageDataModule,
        history: History,
        stopwatch: Stopwatch,
        world: World,
    ) -> None:
        assert objective.search is not None
        self._objective, self._first_search, self._drop = objective, objective.search, settings.drop
        self._history, self._stopwatch, self._world, self._steps = history, stopwatch, world, data.steps
        rows = np.random.default_rng(0).permutation(len(data.labelled))[: settings.examples]
        self._images = data.labelled.subset(np.sort(rows))
        search_passes = traits(objective.search).passes
        step_cost = data.schedule.batch_size * (objective.passes + search_passes)
        check_cost = len(rows) * (_CHECK_PASSES + search_passes)
        checks = min(max(int(settings.cost * data.steps * step_cost / check_cost), 1), _MOST_CHECKS)
        self._interval = math.ceil(data.steps / checks)
        self._checks, self._best = 0, 0.0
        self._collapses: list[Collapse] = []
        self._saved: list[Tensor] = []
        """The checkpoints of the last two checks that were passed, as bytes."""

    @property
    def record(self) -> GuardRecord:
        return {"checks": self._checks, "collapses": self._collapses, "warnings": list(map(_told, self._collapses))}

    def state_dict(self) -> dict[str, Any]:
        return {"checks": self._checks, "best": self._best, "collapses": self._collapses, "saved": self._saved}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._checks, self._best = state["checks"], state["best"]
        self._collapses, self._saved = state["collapses"], state["saved"]

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self._objective.search = self._search()

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        step = trainer.global_step
        has_given_up = any(each["new_attack"] is None for each in self._collapses)
        is_due = step % self._interval == 0 or step == self._steps
        if has_given_up or (self._saved and not is_due):
            return
        with self._stopwatch.counting():
            collapse = self._check(step) if is_due else None
            if collapse is None:
                self._saved = [] if step == self._steps else [*self._saved[-1:], self._save(trainer)]
        if collapse is not None:
            self._react(collapse)

    def _search(self) -> Search:
        search = self._first_search
        for _ in self._collapses:
            search = traits(search).stronger or search
        return search

    def _check(self, step: int) -> Collapse | None:
        search, share, world = self._search(), self._objective.radius_share(step - 1), self._world
        threat = traits(search).threat
        assert threat is not None
        ramped: dict[str, Any] = {"scale": torch.full((), share, device=world.device)} if share < 1 else {}

        def survivors(network: Network, images: Tensor, labels: Tensor, chunk: int | None) -> list[Tensor]:
            attacked = search.perturb(network, images, labels, loss=cross_entropy, target=labels, chunk=chunk, **ramped)
            with torch.no_grad():
                fooled = misclassified(network(attacked), labels)
            within = threat.scaled(share) if ramped else threat
            return [~fooled, margin_survivors(network, images, labels, within, chunk, _TARGETS)]

        seed_torch(derive_seed(self._objective.seed, "guard", step, world.rank), world.device)
        apparent, robust = accuracies(self._objective.network, self._images, world, survivors)
        self._history.log_metrics({"guard/robust_accuracy": robust, "guard/training_attack_accuracy": apparent}, step)
        self._checks += 1
        # A fall that the training attack sees too has another cause, which more steps would not mend. A network that
        # collapsed before it was ever robust shows no fall, so a wide gap is enough by itself.
        fall, gap = self._best - robust, apparent - robust
        if min(fall, gap) >= self._drop or gap >= 2 * self._drop:
            return Collapse(
                step=step, robust_accuracy=robust, training_attack_accuracy=apparent, back_to_step=None, new_attack=None
            )
        # Accuracy is expected to fall for as long as the radius grows.
        if share == 1:
            self._best = max(self._best, robust)
        return None

    def _save(self, trainer: Trainer) -> Tensor:
        # Lightning has no public way to get a checkpoint without writing it to a file.
        checkpoint = trainer._checkpoint_connector.dump_checkpoint(weights_only=False)
        checkpoint["callbacks"][self.state_key]["saved"] = []
        torch.save(checkpoint, content := io.BytesIO())
        return torch.frombuffer(content.getbuffer(), dtype=torch.uint8)

    def _react(self, collapse: Collapse) -> None:
        stronger, saved, checkpoint = traits(self._search()).stronger, self._saved[:1], None
        if stronger is not None and saved:
            checkpoint = torch.load(io.BytesIO(saved[0].numpy().data), map_location="cpu", weights_only=True)
            collapse["back_to_step"], collapse["new_attack"] = checkpoint["global_step"], traits(stronger).label
        self._collapses, self._saved = [*self._collapses, collapse], []
        self._world.say(f"Warning: {_told(collapse)}")
        if checkpoint:
            states, clock = checkpoint["callbacks"], self._stopwatch
            states[self.state_key] |= {"checks": self._checks, "collapses": self._collapses, "saved": saved}
            # The abandoned steps took time, and the speed that is reported says so.
            states[clock.state_key]["seconds"] = clock.state_dict()["seconds"]
            self._history.write()
            raise GoBack(checkpoint)


def _told(collapse: Collapse) -> str:
    found = (
        f"Catastrophic overfitting at step {collapse['step']:,}: {collapse['training_attack_accuracy']:.0%} of the "
        f"checked images withstood the training attack, but {collapse['robust_accuracy']:.0%} the margin attack."
    )
    if collapse["new_attack"] is None:
        return f"{found} The guard has no stronger attack to take, so the model may not be robust."
    return f"{found} Training went back to step {collapse['back_to_step']:,}, and on with {collapse['new_attack']}."
