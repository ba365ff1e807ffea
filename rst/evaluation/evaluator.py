"""The base class of a suite, and the `Trial` that it works on."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from inspect import signature
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from rst._runtime.storage import digest_of
from rst.attacks import Ball, Threat
from rst.config._identity import STAGE_VERSIONS
from rst.data.image_set import ImageSet
from rst.data.read_log import ReadLog
from rst.evaluation.result import Evaluation
from rst.evaluation.state import StateFile
from rst.evaluation.subject import Examples, ModelUnderTest


class Evaluator(ABC):
    """The base class of every suite. For a list of attacks, subclass `AttackEvaluator` instead.

    The arguments of a subclass's constructor are its options. One that is named like an `evaluation.*` key gets that
    key's value.

    Attributes:
        threats: The classes of threat that the suite takes.
        brings_images: Whether it reads images of its own with `read_images`, in place of the test set.
    """

    threats: ClassVar[tuple[type, ...]] = (Ball,)
    brings_images: ClassVar[bool] = False

    @classmethod
    def options(cls) -> tuple[str, ...]:
        """The names of the options that the suite takes."""
        return tuple(signature(cls).parameters)

    def takes(self, threat: Threat) -> bool:
        """Whether the suite can evaluate under `threat`."""
        return isinstance(threat, self.threats)

    def check(self, threat: Threat, num_classes: int) -> None:  # noqa: B027 (most suites need nothing)
        """Raise an `RstError` for too few classes or a missing package. This runs before any training."""

    def check_image_shape(self, threat: Threat, image_shape: tuple[int, int, int]) -> None:  # noqa: B027
        """Raise an `RstError` if the suite cannot take images of shape (H, W, C). This runs before any training."""

    def read_images(self, path: Path | None, cache: Path, account: ReadLog) -> ImageSet:
        """Read the labelled images of a suite that `brings_images`.

        Args:
            path: The value of `data.path`.
            cache: The folder for cached data.
            account: The log that takes what was read and left out, and any warnings.
        """
        raise NotImplementedError

    @abstractmethod
    def run(self, trial: "Trial") -> Evaluation:
        """Evaluate the model of `trial`. Every rank makes this call, and must return the same result."""


@dataclass(frozen=True)
class Trial:
    """One evaluation under way, as `evaluate` hands it to a suite.

    Attributes:
        subject: The model under test. `subject.network(images)` gives logits (N, classes) for images (N, C, H, W),
            `subject.predict(images)` gives classes (N,), and `subject.test` is the test set.
        threat: The set within which an attack may move an image.
        suite: The `Suite`, which has the settings of the evaluation.
        scored: The rows of the test set that count: all but those that the model has learnt from.
        first_logits: The logits of the first test images, (n, classes).
        folder: Where the state to resume from is kept, or None.
        weights_digest: Identifies the model's weights. It is empty without a folder.
    """

    subject: ModelUnderTest
    threat: Threat
    suite: Any
    scored: np.ndarray
    first_logits: np.ndarray
    folder: Path | None
    weights_digest: str

    @property
    def num_classes(self) -> int:
        """The number of the model's outputs."""
        return self.first_logits.shape[1]

    @property
    def ball(self) -> Ball:
        """The threat, for a suite that takes only norm balls."""
        assert isinstance(self.threat, Ball)
        return self.threat

    @cached_property
    def drawn(self) -> np.ndarray:
        """The rows of the test set to evaluate, in the order of the seeded draw."""
        order = self._shuffled(len(self.subject.test))
        return order[np.isin(order, self.scored)][: self.suite.examples]

    def draw(self, count: int) -> np.ndarray:
        """The suite's seeded draw from `count` rows. A larger draw begins with a smaller one."""
        return self._shuffled(count)[: self.suite.examples]

    def _shuffled(self, count: int) -> np.ndarray:
        # The legacy generator's stream is frozen, so a seed means the same images under every NumPy.
        return np.random.RandomState(self.suite.seed).permutation(count)

    def state_file(self, settings: dict[str, Any]) -> StateFile:
        """Where the work under `settings`, on this model, threat and draw, is kept for a resume."""
        identity = [STAGE_VERSIONS["version.evaluation"], self.weights_digest, self.threat.describe(), settings]
        identity += [self.subject.test.digest, digest_of(self.scored.tolist()), len(self.drawn)]
        if code := self.suite.code:
            identity += [code, repr(self.suite.arguments())]
        path = self.folder and self.folder / f"evaluation-{digest_of(identity)}.npz"
        return StateFile(path, self.first_logits, self.subject.world)

    def measure(
        self,
        work: Callable[[Examples], Tensor],
        rows: np.ndarray,
        title: str,
        *,
        settings: dict[str, Any],
        size: int | None = None,
    ) -> np.ndarray:
        """Compute values for each of `rows`. The ranks share the work, and a second call resumes it.

        Args:
            work: Gets a batch with `images` (n, C, H, W), `labels` (n,) and `rows` (n,), and returns (n, ...).
            rows: Indices into the test set, (N,).
            title: The label of the progress bar.
            settings: Plain JSON with all that decides the values, besides the model, images, threat and seed.
            size: How many images `work` gets at a time. By default several batches.

        Returns:
            The values in the order of `rows`, (N, ...).
        """
        subject = self.subject
        file = self.state_file({"title": title, "seed": self.suite.seed, "rows": digest_of(rows.tolist()), **settings})
        stored = file.load()
        values = [stored["values"]] if stored else []
        done = sum(map(len, values))
        rounds = subject.rounds(lambda batch: work(batch).cpu().numpy(), rows[done:], size or subject.round_size)
        with (
            file.saving(lambda: {"values": np.concatenate(values)} if values else None) as save_if_due,
            subject.world.progress(title, len(rows), initial=done) as bar,
        ):
            for results in rounds:
                values += results
                bar.update(sum(map(len, results)))
                save_if_due()
        return np.concatenate(values)

    def result(self, *, attack: dict[str, Any], rows: np.ndarray, **fields: Any) -> Evaluation:
        """An `Evaluation`, with the fields that follow from the trial filled in.

        Args:
            attack: The suite's `name` for readers, and the settings that decide its result.
            rows: The evaluated images' indices in the test set, (N,).
            **fields: The other fields of `Evaluation`: at least `predictions`, `attacked_predictions`, `broken_by`
                and `stages`. Arrays are in the order of `rows`.
        """
        test = self.subject.test
        known = {
            "threat": self.threat.describe(),
            "attack": {"suite": self.suite.name, **attack, "seed": self.suite.seed},
            "standard_accuracy_all": None,
            "examples_all": len(self.scored),
            "warnings": [],
            "rows": rows,
            "labels": self.subject.labels[rows],
            "class_names": list(test.class_names or map(str, range(self.num_classes))),
            "curve": [],
            "checks": {},
            "files": test.file_names(rows),
        }
        return Evaluation(**known | fields)
