"""The check for catastrophic overfitting (Wong et al. 2020, https://arxiv.org/abs/2001.03994), or guard for short.

Trained against a cheap attack, a network can learn within an epoch to make that very attack fail, while a stronger
one breaks every image. So the guard now and then attacks the current weights in both ways, on labelled training
images. After a collapse, training goes back two checks and continues with a stronger version of its attack.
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
from rst.attacks import Network, Search, cross_entropy
from rst.attacks.search import misclassified, traits
from rst.data import ImageDataModule
from rst.errors import RstError
from rst.objectives import Objective
from rst.training.lightning import checkpoint_in_memory
from rst.training.monitoring import Progress
from rst.training.probe import accuracies, margin_survivors

# How many wrong classes the margin attack of a check aims at.
_TARGET_CLASSES = 3
# What a check costs for an image besides the training attack, in forward passes.
_CHECK_PASSES = 25
_MAX_CHECKS = 200


class Collapse(TypedDict):
    step: int
    robust_accuracy: float
    training_attack_accuracy: float
    back_to_step: int | None
    new_attack: str | None
    """This and `back_to_step` are None if the attack had no stronger version."""


class GuardRecord(TypedDict):
    checks: int
    collapses: list[Collapse]
    warnings: list[str]


class RollBack(Exception):
    """Ends a Trainer's `fit`, so that another can continue from `checkpoint`."""

    def __init__(self, checkpoint: dict[str, Any]) -> None:
        super().__init__("the guard against catastrophic overfitting goes back to an earlier step")
        self.checkpoint = checkpoint


def is_guarded(settings: config.Guard, objective: Objective) -> bool:
    """Whether this training is checked for catastrophic overfitting. `guard.enabled=auto` checks cheap attacks."""
    attack = traits(objective.search if objective.attacks else None)
    if settings.enabled is True and objective.attacks and attack.threat is None:
        raise RstError(f"guard.enabled=true needs a training attack with a threat, and {attack.label} has none.")
    return attack.threat is not None and (attack.cheap if settings.enabled == "auto" else settings.enabled)


class Guard(Callback):
    """Checks for catastrophic overfitting at even intervals, and raises `RollBack` when it finds it.

    Its whole state is saved in the checkpoint, including the earlier checkpoints to go back to, so that a resumed run
    decides the same. Checkpoints store the class's name.
    """

    def __init__(self, settings: config.Guard, objective: Objective, data: ImageDataModule, progress: Progress) -> None:
        assert objective.search is not None
        self._objective, self._first_attack, self._drop = objective, objective.search, settings.drop
        self._history, self._stopwatch, self._world = progress
        self._steps = data.steps
        rows = np.random.default_rng(0).permutation(len(data.labelled))[: settings.examples]
        self._images = data.labelled.subset(np.sort(rows))
        # As many checks as fit into `guard.cost`, a fraction of the training's own forward passes.
        attack_passes = traits(objective.search).passes
        step_cost = data.schedule.batch_size * (objective.passes + attack_passes)
        check_cost = len(rows) * (_CHECK_PASSES + attack_passes)
        checks = min(max(int(settings.cost * data.steps * step_cost / check_cost), 1), _MAX_CHECKS)
        self._interval = math.ceil(data.steps / checks)
        self._checks, self._best = 0, 0.0
        self._collapses: list[Collapse] = []
        self._saved: list[Tensor] = []
        """The checkpoints of the last two checks that were passed, as bytes."""

    @property
    def record(self) -> GuardRecord:
        return {"checks": self._checks, "collapses": self._collapses, "warnings": list(map(_describe, self._collapses))}

    def state_dict(self) -> dict[str, Any]:
        return {"checks": self._checks, "best": self._best, "collapses": self._collapses, "saved": self._saved}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._checks, self._best = state["checks"], state["best"]
        self._collapses, self._saved = state["collapses"], state["saved"]

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self._objective.search = self._current_attack()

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
            self._roll_back(collapse)

    def _current_attack(self) -> Search:
        attack = self._first_attack
        for _ in self._collapses:
            attack = traits(attack).stronger or attack
        return attack

    def _check(self, step: int) -> Collapse | None:
        attack, world = self._current_attack(), self._world
        scale = self._objective.radius_share(step - 1)  # below 1 during the ε warm-up
        threat = traits(attack).threat
        ramped: dict[str, Any] = {"scale": torch.full((), scale, device=world.device)} if scale < 1 else {}

        def still_correct(network: Network, images: Tensor, labels: Tensor, chunk: int | None) -> list[Tensor]:
            attacked = attack.perturb(network, images, labels, loss=cross_entropy, target=labels, chunk=chunk, **ramped)
            with torch.no_grad():
                fooled = misclassified(network(attacked), labels)
            within = threat.scaled(scale) if ramped else threat
            return [~fooled, margin_survivors(network, images, labels, within, chunk, _TARGET_CLASSES)]

        seed_torch(derive_seed(self._objective.seed, "guard", step, world.rank), world.device)
        under_training_attack, robust = accuracies(self._objective.network, self._images, world, still_correct)
        measured = {"robust_accuracy": robust, "training_attack_accuracy": under_training_attack}
        self._history.log_metrics({f"guard/{name}": value for name, value in measured.items()}, step)
        self._checks += 1
        # A collapse is a fall in robust accuracy that the training attack misses. If that attack shows the fall too, it
        # has another cause, which more steps would not mend. A network that collapsed before it was ever robust shows
        # no fall, so a very wide gap between the two attacks is enough by itself.
        fall, gap = self._best - robust, under_training_attack - robust
        if min(fall, gap) >= self._drop or gap >= 2 * self._drop:
            return Collapse(step=step, **measured, back_to_step=None, new_attack=None)  # type: ignore[typeddict-item]
        # Accuracy is expected to fall during the ε warm-up.
        if scale == 1:
            self._best = max(self._best, robust)
        return None

    def _save(self, trainer: Trainer) -> Tensor:
        checkpoint = checkpoint_in_memory(trainer)
        # Otherwise each checkpoint would hold all earlier ones.
        checkpoint["callbacks"][self.state_key]["saved"] = []
        torch.save(checkpoint, content := io.BytesIO())
        return torch.frombuffer(content.getbuffer(), dtype=torch.uint8)

    def _roll_back(self, collapse: Collapse) -> None:
        """Record the collapse and, if the attack has a stronger version, go back to the older saved checkpoint."""
        stronger, saved, checkpoint = traits(self._current_attack()).stronger, self._saved[:1], None
        if stronger is not None and saved:
            checkpoint = torch.load(io.BytesIO(saved[0].numpy().data), map_location="cpu", weights_only=True)
            collapse["back_to_step"], collapse["new_attack"] = checkpoint["global_step"], traits(stronger).label
        self._collapses, self._saved = [*self._collapses, collapse], []
        self._world.say(f"Warning: {_describe(collapse)}")
        if checkpoint:
            states, clock = checkpoint["callbacks"], self._stopwatch
            states[self.state_key] |= {"checks": self._checks, "collapses": self._collapses, "saved": saved}
            # The time of the abandoned steps counts towards the speed that is reported.
            states[clock.state_key]["seconds"] = clock.state_dict()["seconds"]
            self._history.write()
            raise RollBack(checkpoint)


def _describe(collapse: Collapse) -> str:
    found = (
        f"Catastrophic overfitting at step {collapse['step']:,}: {collapse['training_attack_accuracy']:.0%} of the "
        f"checked images withstood the training attack, but {collapse['robust_accuracy']:.0%} the margin attack."
    )
    if collapse["new_attack"] is None:
        return f"{found} The guard has no stronger attack to take, so the model may not be robust."
    return f"{found} Training went back to step {collapse['back_to_step']:,}, and on with {collapse['new_attack']}."
