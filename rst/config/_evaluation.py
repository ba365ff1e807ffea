"""The keys of an evaluation. `rst.evaluation.Suite` takes its defaults and limits from here."""

from typing import Annotated, Any

from pydantic import Field

from rst.config._keys import IF_TAKEN, key
from rst.config._schema import Count, Positive, PositiveCount, Section, Seed
from rst.config._threat import Threat

WHEN_UNSET: dict[str, Any] = {"steps": 40, "restarts": 5, "sigma": 0.25}
"""What a suite gets for these keys if they are null. The first two are the paper's attack."""

_SUITES_WITH_PGD = ("pgd", "fast_and_pgd")
_PAPER_RADII = (1 / 255, 2 / 255, 3 / 255, 4 / 255, 8 / 255, 0.0039, 0.0078, 0.0118, 0.0157, 0.031)


class Evaluation(Section):
    """The `evaluation.*` keys: which suite measures robust accuracy, and on how many images."""

    suite: str = key("auto", "set by evaluation=NAME; auto is fast, with PGD too if a key of PGD is set; or grid")
    examples: PositiveCount | None = key(None, "attack a seeded draw from the test set; by default all")
    steps: Annotated[PositiveCount, Field(le=100_000)] | None = key(None, "of PGD; by default 40", IF_TAKEN)
    step_size: Positive | None = key(
        None, "of PGD; by default 0.01 for the paper's attack, else 2.5 ε / steps, from ε / 4 to ε", IF_TAKEN
    )
    restarts: Annotated[PositiveCount, Field(le=10_000)] | None = key(None, "of PGD; by default 5", IF_TAKEN)
    sigma: Annotated[Positive, Field(le=10)] | None = key(
        None, "certify: the noise's standard deviation; by default the training's, else 0.25", IF_TAKEN
    )
    draws: Annotated[PositiveCount, Field(le=10**7)] = key(10_000, "certify: noisy copies of an image", IF_TAKEN)
    error_rate: Annotated[Positive, Field(lt=0.5)] = key(0.001, "certify: the chance of a wrong certificate", IF_TAKEN)
    early_stop: bool = key(False, "certify: decide only the threat's own radius, with far fewer draws", IF_TAKEN)
    seed: Seed = key(0, "draws the images and the attacks' starts")
    batch_size: PositiveCount | None = key(None, "by default what suits the device", affects="nothing")
    diagnostic_examples: Count = key(
        500, "images for the curve over ε and the checks for masked gradients; 0 skips them"
    )
    save_images: bool = key(False, "write the attacked images to adversarial.npz", IF_TAKEN)
    target: str | None = key(None, "with evaluation=custom: the import path of your Evaluator", alias="_target_")
    arguments: dict[str, Any] = key({}, "for your Evaluator, as +evaluation.arguments.KEY=VALUE")

    def automatic_suite(self, *, is_spatial: bool) -> str:
        """What `auto` stands for."""
        if is_spatial:
            return "grid"
        return "fast_and_pgd" if self.steps or self.step_size or self.restarts else "fast"

    def suite_for(self, threat: Threat) -> str:
        """The name or import path of the suite that runs.

        Each suite declares which threats it takes. Only the commonest mistake is caught here, before torch loads.
        """
        is_spatial = threat.name == "spatial"
        if self.target or self.suite == "auto":
            return self.target or self.automatic_suite(is_spatial=is_spatial)
        if self.suite in (*_SUITES_WITH_PGD, "apgd", "autoattack", "grid") and (self.suite == "grid") != is_spatial:
            fitting = "grid" if is_spatial else "fast"
            raise ValueError(f"evaluation={self.suite} does not fit threat={threat.name}. Use evaluation={fitting}")
        return self.suite

    def resolved(self, threat: Threat, trained_sigma: float | None = None) -> "Evaluation":
        """These keys, with the suite and every value that it will use written out.

        Args:
            threat: The threat that the suite runs under.
            trained_sigma: The σ of the noise that the model was trained under, if any.
        """
        suite = self.suite_for(threat)
        chosen: dict[str, Any] = {"suite": suite}
        if suite in _SUITES_WITH_PGD or self.target:
            chosen |= {name: getattr(self, name) or WHEN_UNSET[name] for name in ("steps", "restarts")}
        if suite in _SUITES_WITH_PGD and threat.epsilon:
            chosen["step_size"] = self.step_size or _step_size(threat.name, threat.epsilon, chosen["steps"])
        if suite == "certify" or self.target:
            chosen["sigma"] = self.sigma or trained_sigma or WHEN_UNSET["sigma"]
        return self.model_copy(update=chosen)


def _step_size(threat: str, epsilon: float, steps: int) -> float:
    """As in `PGD.for_evaluation`. The fewer the steps, the longer each one, so that together they cross the ball."""
    if threat == "linf" and steps == 40 and any(abs(epsilon - each) < 1e-6 for each in _PAPER_RADII):
        return 0.01
    return max(epsilon / 4, min(epsilon, 2.5 * epsilon / steps))
