"""Signs that gradients mislead the attack, so that robust accuracy comes out too high (Athalye et al. 2018).

See https://arxiv.org/abs/1802.00420. Each check counts the images on which it finds its sign.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from rst.attacks import PGD, Ball, Found, Loss, cross_entropy
from rst.attacks.ascent import input_gradient
from rst.attacks.noise import keyed_draw
from rst.attacks.search import chunks
from rst.evaluation.evaluator import Trial
from rst.evaluation.result import CLEAN
from rst.evaluation.subject import Attack, Examples, ModelUnderTest

PROBE_STEPS = 10
_NOISE_DRAWS = 8
_UNBOUNDED_IMAGES = 64
# No suite has a restart of this number, so the probes' noise is their own.
_PROBE_RESTART = -1

# A good attack also misses an image now and then. So a check warns only from this many images, and this fraction.
_ALARMS = {
    "zero_gradient": (2, 0.01, "the gradient is zero or NaN at {count} that count as robust (are the logits huge?)"),
    "noise": (2, 0.01, "random noise breaks {count} that withstood the attack"),
    "one_step": (3, 0.02, "a single gradient step breaks {count} that withstood the attack"),
    "margin_loss": (8, 0.1, "a loss that ignores the logits' scale breaks {count} that withstood the attack"),
    "unbounded": (3, 0.02, "{count} stay right although the attack may change every pixel at will"),
    "square": (3, 0.002, "the gradient-free Square attack breaks {count} that withstood all gradient attacks"),
}


def check_for_masking(
    trial: Trial, predictions: np.ndarray, broken_by: np.ndarray, gradient_free: list[str], *, thorough: bool
) -> dict[str, dict[str, int]]:
    """What each check counted, and among how many images. `gradient_free` names such stages of the suite."""
    subject, drawn = trial.subject, trial.drawn
    rows = drawn[: trial.suite.diagnostic_examples]
    # The probes step along gradients, which only a norm ball allows.
    if not len(rows) or not isinstance(trial.threat, Ball) or trial.threat.epsilon == 0:
        return {}

    robust = probed = rows[broken_by[rows] == ""]
    if not thorough:
        # A weak PGD misses errors even without masking, so run PGD-10 before the masking checks.
        proper = pgd_attack(trial, PGD.for_evaluation(trial.ball, PROBE_STEPS), _PROBE_RESTART)
        probed = robust[~subject.breaks(proper, robust, "Checks")]
    checks: dict[str, Attack] = {"zero_gradient": partial(_has_no_gradient, subject), **probes(trial)}
    counts = {name: (int(subject.breaks(check, probed, "Checks").sum()), len(rows)) for name, check in checks.items()}
    # An unbounded attack can reach any image that the model puts in another class. A model that gives nearly all
    # images one class may have no such image, and is then truly robust, so that class is left out.
    fractions = np.bincount(predictions[predictions >= 0], minlength=subject.test.num_classes) / len(predictions)
    movable = robust[fractions[subject.labels[robust]] < 0.8][:_UNBOUNDED_IMAGES]
    counts["unbounded"] = (int((~subject.breaks(_unbounded(trial), movable, "Checks")).sum()), len(rows))
    for name in _ALARMS.keys() & gradient_free:
        counts[name] = (int((broken_by[drawn] == name).sum()), int((broken_by[drawn] != CLEAN).sum()))
    return {name: {"count": count, "examples": examples} for name, (count, examples) in counts.items()}


def masking_warnings(checks: dict[str, dict[str, int]], remedy: str) -> list[str]:
    warnings = []
    for name, check in checks.items():
        least, fraction, finding = _ALARMS[name]
        if check["count"] >= max(least, fraction * check["examples"]):
            found = finding.format(count="{count:,} of {examples:,} images".format_map(check))
            warnings.append(f"Gradients may be masked: {found}. Other errors may then be hidden too. {remedy}.")
    return warnings


def probes(trial: Trial) -> dict[str, Attack]:
    """The checks that are attacks within the threat, so that what they find are real errors."""
    subject, threat = trial.subject, trial.ball
    return {
        "noise": partial(_noise, subject, threat, trial.suite.seed),
        "one_step": partial(_from_clean, subject, PGD(threat, 1, threat.epsilon)),
        "margin_loss": pgd_attack(trial, PGD(threat, PROBE_STEPS, threat.epsilon / 4), _PROBE_RESTART, _margin),
    }


def pgd_attack(trial: Trial, pgd: PGD, restart: int, loss: Loss = cross_entropy) -> Attack:
    subject = trial.subject

    def attack(batch: Examples) -> Found:
        start = pgd.threat.sample(batch.images, keyed_draw(trial.suite.seed, batch.rows, restart))
        return pgd.find_errors(subject.network, batch.images, batch.labels, start, loss=loss, chunk=subject.batch_size)

    return attack


def _has_no_gradient(subject: ModelUnderTest, batch: Examples) -> Found:
    parts = chunks(len(batch.images), subject.batch_size)
    gradients = [input_gradient(subject.network, batch.images[at], cross_entropy, batch.labels[at])[0] for at in parts]
    return Found(torch.cat(gradients).flatten(1).eq(0).all(1), batch.images)


def _noise(subject: ModelUnderTest, threat: Ball, seed: int, batch: Examples) -> Found:
    """Random points on the ball's surface, which do more harm than those inside."""
    broken, perturbed = torch.zeros_like(batch.labels, dtype=torch.bool), batch.images.clone()
    for draw in range(_NOISE_DRAWS):
        noise = keyed_draw(seed, batch.rows, _PROBE_RESTART - 1 - draw)(batch.images[0].numel()) - 0.5
        step = threat.epsilon * threat.direction(noise.view(batch.images.shape))
        moved = threat.project(batch.images + step, batch.images)
        wrong = subject.predict(moved) != batch.labels
        broken[wrong], perturbed[wrong] = True, moved[wrong]
    return Found(broken, perturbed)


def _from_clean(subject: ModelUnderTest, pgd: PGD, batch: Examples) -> Found:
    return pgd.find_errors(subject.network, batch.images, batch.labels, batch.images, chunk=subject.batch_size)


def _unbounded(trial: Trial) -> Attack:
    """PGD within a radius that covers every image, from the clean one: pure noise can be a plateau of honest models."""
    threat, subject = trial.ball, trial.subject
    radius = threat.diameter(subject.test.image_shape)
    return partial(_from_clean, subject, PGD(replace(threat, epsilon=radius), 50, radius / 25))


def _margin(logits: Tensor, labels: Tensor) -> Tensor:
    """The best wrong logit minus the right one. Its gradient keeps its direction however the logits are scaled."""
    right = logits.gather(1, labels[:, None]).squeeze(1)
    return logits.scatter(1, labels[:, None], -torch.inf).amax(1) - right
