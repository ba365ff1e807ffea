"""What every stage of one run needs to know."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rst._runtime.world import World
from rst.attacks.building import threat_from_config
from rst.config import TrainConfig
from rst.data import ImageDataModule
from rst.data.splits import random_sample
from rst.objectives import Objective
from rst.pipeline.code import Code
from rst.pipeline.identity import Identity
from rst.pipeline.inputs import Inputs
from rst.training import Fitted, Probe, fit


@dataclass(frozen=True)
class Run:
    config: TrainConfig
    inputs: Inputs
    identity: Identity
    code: Code
    folder: Path
    cache: Path
    world: World

    @property
    def precision(self) -> str:
        return self.identity.precision

    def fit(self, objective: Objective, data: ImageDataModule, name: str, **options: Any) -> Fitted:
        """`name` is `teacher` or `student`. A user's callbacks are for the student alone."""
        watch = self.config.watch
        callbacks = self.config.trainer.callbacks if name == "student" else []
        sample = random_sample(self.inputs.dataset.test, watch.examples)
        return fit(
            objective,
            data,
            watch=Probe(sample, threat_from_config(self.config.threat), watch.steps) if watch.examples else None,
            trainer=self.config.trainer.model_copy(update={"precision": self.precision, "callbacks": callbacks}),
            name=name,
            world=self.world,
            min_interval=watch.min_interval,
            checkpoint_minutes=self.config.checkpoint_minutes,
            **options,
        )
