"""The keys of an evaluation."""

from typing import Literal

from rst.config._keys import IF_TAKEN, key
from rst.config._schema import Count, Positive, PositiveCount, Section, Seed
from rst.config._threat import Threat


class Evaluation(Section):
    suite: Literal["auto", "pgd", "grid", "apgd", "autoattack"] = key(
        "auto", "set by evaluation=NAME; auto is pgd, or grid for threat=spatial"
    )
    examples: PositiveCount | None = key(None, "a seeded draw from the test set; by default all")
    steps: PositiveCount = key(40, "of PGD", IF_TAKEN)
    step_size: Positive | None = key(None, "of PGD; by default 0.01 for the paper's attack, else ε / 4", IF_TAKEN)
    restarts: PositiveCount = key(5, "of PGD", IF_TAKEN)
    seed: Seed = key(0, "draws the images and the attacks' starts")
    batch_size: PositiveCount | None = key(None, "by default what suits the device", affects="nothing")
    diagnostic_examples: Count = key(
        500, "images for the curve over ε and the checks for masked gradients; 0 skips them", affects="nothing"
    )

    def suite_for(self, threat: Threat) -> Literal["pgd", "grid", "apgd", "autoattack"]:
        spatial = threat.name == "spatial"
        if self.suite == "auto":
            return "grid" if spatial else "pgd"
        if spatial != (self.suite == "grid"):
            fitting = "grid" if spatial else "pgd, apgd or autoattack"
            raise ValueError(f"evaluation={self.suite} does not fit threat={threat.name}. Use evaluation={fitting}")
        return self.suite
