"""What a run builds from its config."""

from functools import cache

import pytest

from rst.errors import RstError
from rst.objectives import Losses, Objective
from rst.pipeline.build import build, build_objective, step_passes
from rst.pipeline.display import attack_label, objective_label
from tests.makers import colour_images, small_network, training_of

HERE = "tests.objectives.test_from_config"
training_of = cache(training_of)


class Smoothed(Objective):
    display_name = "smoothed"
    config_keys = ("beta",)
    default_awp_gamma = 0.25

    def __init__(self, network, search, *, beta=3.0, **options):
        super().__init__(network, search, beta=beta, **options)

    def losses(self, batch, perturbed):
        logits = self(perturbed)
        return Losses(None, self.cross_entropy(logits, batch), None, logits)


def objective_of(words):
    return build_objective(training_of(words), small_network())


@pytest.mark.parametrize(
    ("words", "label", "attack", "passes"),
    [
        ("experiment=standard", "standard training", None, 3),
        ("experiment=pgd_at", "PGD-AT, half clean, β = 0.5", "10 steps of 0.007", 26),
        ("experiment=trades", "TRADES, β = 6", "10 steps of 0.007", 27),
        ("experiment=madry attack=nfgsm attack.ramp=0.5", "adversarial training", "over 50% of the steps", 5),
        ("experiment=rst_stability", "TRADES, β = 6", "0.25", 7),
        ("experiment=rst_mart", "MART, β = 6", "10 steps of 0.007", 26),
    ],
)
def test_a_preset_describes_itself(words, label, attack, passes):
    training, objective = training_of(words), objective_of(words)
    assert (objective_label(training, objective), step_passes(objective)) == (label, passes)
    assert attack in attack_label(objective) if attack else attack_label(objective) is None


def test_a_users_class_states_its_own_defaults():
    objective = objective_of(f"experiment=madry objective._target_={HERE}.Smoothed awp.enabled=true")
    assert (objective.beta, objective.awp_gamma) == (3, 0.25)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("experiment=pgd_at objective.beta=6", "objective.beta=6"),
        ("experiment=trades +objective.arguments.gamma=1", "gamma"),
        ("experiment=trades schedule._target_=torch.optim.Adam +schedule.arguments.rho=1", "rho"),
    ],
)
def test_what_cannot_train_is_refused(words, said):
    with pytest.raises(RstError, match=said):
        build(training_of(f"{words} model=wrn10_1"), colour_images(6))
