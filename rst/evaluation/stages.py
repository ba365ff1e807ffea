"""A suite as a list of attacks, each of which sees only the images that survived those before it."""

from collections.abc import Callable
from typing import Any, NamedTuple

from rst.attacks import PGD, Found, Grid, Loss, Spatial, Threat, cross_entropy
from rst.attacks.noise import keyed_draw
from rst.evaluation import autoattack
from rst.evaluation.subject import Block, Subject
from rst.evaluation.suite import Suite

Attack = Callable[[Block], Found]


class Stage(NamedTuple):
    name: str
    attack: Attack
    block_size: int


class Plan(NamedTuple):
    stages: list[Stage]
    settings: dict[str, Any]
    """The suite, its name for readers, and all that decides its result."""


def plan_suite(suite: Suite, threat: Threat, subject: Subject, num_classes: int) -> Plan:
    settings: dict[str, Any]
    if isinstance(threat, Spatial):
        grid = Grid(threat)
        # The grid refills its batches with further points, so one batch of images is enough.
        stages = [Stage("grid", grid_attack(subject, grid), subject.batch_size)]
        settings = {"name": f"grid of {len(grid.points())} points", "angles": grid.angles, "shifts": grid.shifts}
    elif suite.name == "pgd":
        pgd = PGD.for_evaluation(threat, suite.steps, suite.step_size)
        stages = [
            Stage(f"pgd-{restart + 1}", pgd_attack(subject, pgd, suite.seed, restart), subject.block_size)
            for restart in range(suite.restarts)
        ]
        name = f"PGD-{pgd.steps}" + (f", {suite.restarts} restarts" if suite.restarts > 1 else "")
        settings = {"name": name, "steps": pgd.steps, "step_size": float(pgd.step_size), "restarts": suite.restarts}
    else:
        parts = autoattack.Parts(subject.network, threat, suite.seed, num_classes, full=suite.name == "autoattack")
        parts.check_shape(subject.test.image_shape)
        stages = [Stage(name, attack, subject.batch_size) for name, attack in parts.attacks().items()]
        settings = parts.settings()
    return Plan(stages, {"suite": suite.name, **settings, "seed": suite.seed})


def pgd_attack(subject: Subject, pgd: PGD, seed: int, restart: int, loss: Loss = cross_entropy) -> Attack:
    def attack(block: Block) -> Found:
        start = pgd.threat.sample(block.images, keyed_draw(seed, block.rows, restart))
        return pgd.find_errors(subject.network, block.images, block.labels, start, loss=loss, chunk=subject.batch_size)

    return attack


def grid_attack(subject: Subject, grid: Grid) -> Attack:
    return lambda block: grid.find_errors(subject.network, block.images, block.labels, chunk=subject.batch_size)
