"""The four attacks of AutoAttack (Croce and Hein 2020), from pyautoattack, with the settings of its standard version.

See https://arxiv.org/abs/2003.01690.

The library's own driver is not used: it keeps batches whose images are already broken, cannot resume within an attack
and reseeds the global generators. Each target class is a stage of its own here.
"""

import logging
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rst.attacks import L1, L2, Ball, Found, Linf, Network, Threat
from rst.attacks.noise import keyed_draw
from rst.attacks.search import misclassified
from rst.errors import RstError, missing_extra
from rst.evaluation.evaluator import Trial
from rst.evaluation.result import Evaluation
from rst.evaluation.stages import AttackEvaluator, Stage
from rst.evaluation.subject import Examples, seeded

STEPS = 100
FAB_TARGETS = 9
QUERIES = 5000


class _NormSettings(NamedTuple):
    """How the standard version's APGD depends on the norm."""

    restarts: int
    """Of APGD on cross-entropy."""
    targets: int
    """Of targeted APGD."""
    warm_up: tuple[int, ...] = ()
    """Multiples of the radius, each searched for 30% of the steps before the radius itself."""


_SETTINGS: dict[str | None, _NormSettings] = {
    "Linf": _NormSettings(1, 9),
    "L2": _NormSettings(1, 9),
    "L1": _NormSettings(5, 5, (3, 2)),
}
_BALLS: dict[str | None, type[Linf | L2 | L1]] = {"Linf": Linf, "L2": L2, "L1": L1}

# Our own checks report what the library would log for every batch.
_SILENT = logging.Logger("pyautoattack", logging.CRITICAL)


class APGD(AttackEvaluator):
    """APGD on cross-entropy, then targeted APGD."""

    counts_checks = True

    def takes(self, threat: Threat) -> bool:
        return isinstance(threat, Ball) and threat.norm in _SETTINGS

    def check(self, threat: Threat, num_classes: int) -> None:
        if num_classes < 4:
            raise RstError(
                f"evaluation=apgd and autoattack need at least 4 classes, not {num_classes}: their targeted loss is "
                "scaled by the third and fourth largest logits. Use evaluation=fast."
            )
        if find_spec("pyautoattack") is None:
            raise missing_extra("AutoAttack, like evaluation=apgd,", "autoattack")

    def settings(self, trial: Trial) -> dict[str, Any]:
        targets = len(_target_ranks(trial, _SETTINGS[trial.ball.norm].targets))
        projected = {"projected": True} if _is_narrowed(trial) else {}
        return {"name": "APGD-CE + APGD-T", "steps": STEPS, "targets": targets, **projected}

    def run(self, trial: Trial) -> Evaluation:
        evaluation = super().run(trial)
        if _is_narrowed(trial):
            evaluation.warnings.append(
                f"{type(trial.ball).__name__} allows less than the {trial.ball.norm} ball that AutoAttack's attacks "
                "are made for. Their points were projected into its set, which weakens them. Compare with "
                "evaluation=fast."
            )
        return evaluation

    def stages(self, trial: Trial) -> list[Stage]:
        apgd, settings = _LibraryAttacks.of(trial).apgd, _SETTINGS[trial.ball.norm]
        return [
            Stage("apgd-ce", partial(apgd, 0)),
            *(Stage(f"apgd-ce-{n + 1}", partial(apgd, 0, restart=n)) for n in range(1, settings.restarts)),
            *(Stage(f"apgd-t-{place}", partial(apgd, place)) for place in _target_ranks(trial, settings.targets)),
        ]


class AutoAttack(APGD):
    """Both APGDs, then targeted FAB and Square."""

    remedy = "Use an attack made for this model"

    def settings(self, trial: Trial) -> dict[str, Any]:
        return super().settings(trial) | {"name": "AutoAttack", "queries": QUERIES}

    def check_image_shape(self, threat: Threat, image_shape: tuple[int, int, int]) -> None:
        height, width, _ = image_shape
        if threat.norm != "Linf" and (height != width or height < 5):
            raise RstError(
                f"Except for ℓ∞, the Square attack needs square images of at least 5×5, not {height}×{width}. "
                "Use evaluation=apgd."
            )

    def stages(self, trial: Trial) -> list[Stage]:
        library = _LibraryAttacks.of(trial)
        fab = [Stage(f"fab-t-{place}", partial(library.fab, place)) for place in _target_ranks(trial, FAB_TARGETS)]
        return [*super().stages(trial), *fab, Stage("square", library.square, uses_gradients=False)]


def _is_narrowed(trial: Trial) -> bool:
    """Whether the threat leaves out points of its norm's ball, as a subclass of `Linf` with a mask does.

    The library knows only the norm and the radius. This is tested on random points of the whole ball's surface.
    """
    threat, whole = trial.ball, _BALLS[trial.ball.norm]
    if type(threat).project is whole.project:
        return False
    ball, batch = whole(threat.epsilon), trial.subject.examples(np.arange(min(len(trial.subject.test), 32)))
    noise = keyed_draw(0, batch.rows, 0)(batch.images[0].numel()).view(batch.images.shape) - 0.5
    points = ball.ascend(batch.images, noise, batch.images, threat.epsilon)
    return bool(((threat.project(points.clone(), batch.images) - points).abs() > 1e-6).any())


def _target_ranks(trial: Trial, most: int) -> range:
    """The target classes, by their place behind the right one in the clean logits."""
    return range(1, min(most, trial.num_classes - 1) + 1)


@dataclass(frozen=True)
class _LibraryAttacks:
    """pyautoattack's attacks, each on one batch."""

    network: Network
    threat: Ball
    seed: int

    @classmethod
    def of(cls, trial: Trial) -> "_LibraryAttacks":
        return cls(trial.subject.network, trial.ball, trial.suite.seed)

    def apgd(self, place: int, batch: Examples, restart: int = 0) -> Found:
        """Towards the class that is `place` behind the right one, or with cross-entropy for place 0."""
        from pyautoattack.autopgd_base import APGDAttack, APGDAttack_targeted

        target = self.network(batch.images).argsort(1)[:, -1 - place] if place else None

        def search(network: Network, threat: Ball, steps: int, start: Tensor) -> Tensor:
            options = self._options(batch) | {"eps": threat.epsilon}
            attack = (APGDAttack_targeted if place else APGDAttack)(network, n_iter=steps, logger=_SILENT, **options)
            attack.init_hyperparam(batch.images)
            attack.y_target = target
            return attack.attack_single_run(batch.images, batch.labels, x_init=start)[0].detach()

        # The library's start, from noise that no batch size or resume changes.
        draw = keyed_draw(self.seed, batch.rows, place + 100 * restart)
        noise = 2 * draw(batch.images[0].numel()).view(batch.images.shape) - 1
        noise, steps = noise if self.threat.norm == "Linf" else 2**0.5 * noise.erfinv(), STEPS
        if warm_up := _SETTINGS[self.threat.norm].warm_up:
            start = batch.images + noise
            for larger in map(self.threat.scaled, warm_up):
                start, warm_up_steps = larger.project(start, batch.images), math.ceil(0.3 * STEPS)
                start = search(partial(_differentiable, self.network), larger, warm_up_steps, start)
                steps -= warm_up_steps
            start = self.threat.project(start, batch.images)
        else:
            length = self.threat.distance(noise, torch.zeros_like(noise)).view(-1, 1, 1, 1)
            start = batch.images + self.threat.epsilon * (noise / length)
        recorder = _FirstErrorRecorder(self.network, batch, self._into_threat)
        with suppress(_AllBroken):
            search(recorder, self.threat, steps, start)
        return self._within_threat(batch, recorder.broken, recorder.perturbed)

    def fab(self, place: int, batch: Examples) -> Found:
        from pyautoattack.fab_pt import FABAttack_PT

        attack = FABAttack_PT(partial(_differentiable, self.network), n_iter=STEPS, **self._options(batch))
        attack.target_class = place + 1
        return self._checked(batch, attack.attack_single_run(batch.images, batch.labels, is_targeted=True))

    def square(self, batch: Examples) -> Found:
        from pyautoattack.square import SquareAttack

        # It writes into the logits.
        attack = SquareAttack(
            lambda images: self.network(images).clone(), n_queries=QUERIES, resc_schedule=False, **self._options(batch)
        )
        attack.init_hyperparam(batch.images)
        with seeded(self.seed + int(batch.rows[0]), batch.images.device):
            return self._checked(batch, attack.attack_single_run(batch.images, batch.labels)[1])

    def _options(self, batch: Examples) -> dict[str, Any]:
        return {"norm": self.threat.norm, "eps": self.threat.epsilon, "device": batch.images.device}

    def _checked(self, batch: Examples, perturbed: Tensor) -> Found:
        perturbed = self._into_threat(perturbed, batch.images)
        return self._within_threat(batch, misclassified(self.network(perturbed), batch.labels), perturbed)

    def _into_threat(self, points: Tensor, images: Tensor) -> Tensor:
        """The library stays within the norm's ball, but a threat with its own `project` may allow less than that."""
        if type(self.threat).project is _BALLS[self.threat.norm].project:
            return points
        # The gradient skips the projection, which a user need not have made differentiable.
        return self.threat.project(points.detach().clone(), images) + (points - points.detach())

    def _within_threat(self, batch: Examples, wrong: Tensor, perturbed: Tensor) -> Found:
        """FAB returns the nearest error however far it is. The margin is for float32's rounding."""
        slack = 1e-4 if self.threat.norm == "L1" else 1e-5
        inside = self.threat.distance(perturbed, batch.images) <= self.threat.epsilon * (1 + slack) + 1e-6
        return Found(wrong & inside, perturbed)


class _AllBroken(Exception):
    pass


class _FirstErrorRecorder:
    """The network as APGD sees it: an image's first misclassified iterate is kept, and it then costs nothing more."""

    def __init__(self, network: Network, batch: Examples, project: Callable[[Tensor, Tensor], Tensor]) -> None:
        self.network, self.project, self.images = network, project, batch.images
        self.labels = batch.labels
        self.broken = torch.zeros_like(batch.labels, dtype=torch.bool)
        self.perturbed = batch.images.clone()

    def __call__(self, images: Tensor) -> Tensor:
        unbroken = (~self.broken).nonzero().squeeze(1)
        if not len(unbroken):
            raise _AllBroken
        points = self.project(images.index_select(0, unbroken), self.images[unbroken])
        logits = _differentiable(self.network, points)
        self.broken[unbroken] = misclassified(logits, self.labels[unbroken])
        self.perturbed[unbroken] = points.detach()
        return logits.new_zeros(len(images), logits.shape[1]).index_copy(0, unbroken, logits)


def _differentiable(network: Network, images: Tensor) -> Tensor:
    """A network that passes no gradient, or a NaN one, gives the library a gradient of zero."""
    if not images.requires_grad:
        return network(images)
    images = images.view_as(images)
    images.register_hook(lambda gradient: gradient.nan_to_num(0.0))
    logits = network(images)
    return logits if logits.requires_grad else logits + 0 * images.flatten(1)[:, :1]
