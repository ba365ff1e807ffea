from dataclasses import dataclass

import pytest
import torch
from torch import nn

from rst import config
from rst.attacks import FGSM, L1, L2, NFGSM, PGD, Ball, BaseSearch, GaussianNoise, Linf, Spatial, WorstOf, cross_entropy
from rst.attacks.building import search_from_config, search_options, threat_from_config
from rst.attacks.noise import keyed_draw
from rst.attacks.search import traits
from rst.config._schema import validate
from rst.config._threat_text import threat_text
from rst.errors import RstError
from tests.makers import random_batch, small_network, training_of

EPSILON = 8 / 255
SPATIAL = {"name": "spatial", "epsilon": None, "max_angle": 30, "max_shift": 0.1}


@dataclass(frozen=True)
class Brightness(Ball):
    """Written against the release: only the four abstract methods."""

    note: str = "all pixels"

    def sample(self, images, draw):
        return self.project(images + self.epsilon * (2 * draw(1).view(-1, 1, 1, 1) - 1), images)

    def direction(self, gradient):
        return gradient.sum((1, 2, 3), keepdim=True).sign().expand_as(gradient)

    def project(self, perturbed, images):
        return images + (perturbed - images).mean((1, 2, 3), keepdim=True).clamp(-self.epsilon, self.epsilon)

    def distance(self, perturbed, images):
        return (perturbed - images).abs().amax((1, 2, 3))


class Silent:
    def __init__(self, threat, shift=0.0):
        self.shift = shift

    def perturb(self, network, images, labels, *, loss, target, chunk=None):
        return images + self.shift


@dataclass(frozen=True)
class Momentum(PGD):
    momentum: float = 0.9


@dataclass(frozen=True)
class Declaring(BaseSearch):
    threat: Ball
    steps: int = 1
    options = ("steps",)

    def perturb(self, network, images, labels, *, loss, target, chunk=None):
        return images


def built(attack, threat=None):
    return search_from_config(validate(config.Attack, attack), validate(config.Threat, threat or {}))


def perturb(search, network, images, labels, **options):
    torch.manual_seed(0)
    return search.perturb(network, images, labels, loss=cross_entropy, target=labels, **options)


@pytest.mark.parametrize(
    ("words", "search"),
    [
        ("", PGD(Linf(EPSILON), 10, 0.007)),
        ("threat=spatial attack.tries=3", WorstOf(Spatial(), 3)),
        ("threat=l1 attack=fgsm", FGSM(L1(12))),
        ("attack=gaussian attack.sigma=0.5", GaussianNoise(0.5)),
        ("attack=fgsm budget=smoke", FGSM(Linf(EPSILON), 1, 1.25)),
        ("attack=nfgsm attack.noise=1 threat=l2", NFGSM(L2(0.5), 1, 1)),
        ("budget=smoke attack.relative_step=0.75", PGD(Linf(EPSILON), 2, 0.75 * EPSILON, cheap=True)),
        (
            f"attack=custom attack._target_={__name__}.Momentum +attack.arguments.momentum=0.5 attack.steps=5 "
            f"threat=custom threat._target_={__name__}.Brightness threat.epsilon=0.2 +threat.arguments.note=mine",
            Momentum(Brightness(0.2, "mine"), 5, 0.1, "gaussian", 0.5),
        ),
    ],
)
def test_the_command_line_chooses_the_search(words, search):
    chosen = training_of(f"experiment=trades {words}")
    assert search_from_config(chosen.attack, chosen.threat) == search


def test_a_search_gets_only_the_keys_that_it_lists():
    assert built({"_target_": f"{__name__}.Declaring", "steps": 3, "tries": 2}) == Declaring(Linf(EPSILON), 3)
    assert built({"_target_": f"{__name__}.Silent", "arguments": {"shift": 1}}).shift == 1
    assert search_options(config.Attack(name="fgsm"), config.Threat()) == ("noise", "relative_step")


@pytest.mark.parametrize(
    ("attack", "threat", "said"),
    [
        ({"name": "fgsm"}, SPATIAL, "attack=fgsm cannot search threat=spatial"),
        ({"_target_": f"{__name__}.Silent", "ramp": 0.5}, {}, "attack.ramp"),
        ({"_target_": f"{__name__}.Silent", "arguments": {"shfit": 1}}, {}, "shfit"),
        ({"_target_": "builtins.str"}, {}, "no method `perturb`"),
        ({"name": "custom"}, {}, "attack._target_"),
        ({"arguments": {"momentum": 1}}, {}, "attack.arguments"),
        ({"steps": 10**9}, {}, "steps"),
        ({"tries": 10**6}, SPATIAL, "tries"),
        ({}, {"_target_": f"{__name__}.Silent"}, "not a subclass of rst.attacks.Ball"),
    ],
)
def test_what_cannot_run_is_refused(attack, threat, said):
    with pytest.raises(RstError, match=said):
        built(attack, threat)


def test_released_searches_and_balls_get_cautious_defaults():
    silent = traits(Silent(None))
    assert (silent.threat, silent.label, silent.replayable, silent.ramps) == (None, "Silent", False, False)
    assert traits(PGD(L2(1), 2, 0.5)).replayable
    assert not traits(Momentum(L2(1), 2, 0.5)).replayable
    assert not traits(PGD(Brightness(1), 2, 0.5)).replayable
    assert Brightness(0.1).scaled(2).describe() == {"name": "brightness", "epsilon": 0.2, "note": "all pixels"}
    assert [ball(0.1).diameter((4, 3, 3)) for ball in (Linf, L2, Brightness)] == [1, 6, 1]


def test_a_subclass_with_a_constructor_of_its_own_has_traits():
    class Short(PGD):
        def __init__(self):
            super().__init__(Linf(0.1), 1, 0.1)

    stronger = traits(Short()).stronger
    assert (type(stronger), stronger.steps) == (Short, 2)


def test_threats_with_different_masks_are_described_differently():
    masks = torch.zeros(2, 64, 64)
    masks[1, 30, 30] = 1
    assert Brightness(0.1, masks[0]).describe() != Brightness(0.1, masks[1]).describe()


def test_a_cheap_search_grows_to_five_steps():
    search, seen = traits(NFGSM(Linf(0.1))), []
    while search.cheap:
        seen.append((search.stronger.steps, round(search.stronger.step_size, 6), search.stronger.start))
        search = traits(search.stronger)
    assert seen == [(2, 0.075, "uniform"), (3, 0.05, "uniform"), (5, 0.05, "uniform")]
    assert (search.stronger, search.passes) == (None, 10)
    assert traits(built({"steps": 2})).cheap
    assert PGD.from_options(L2(1), 2, "uniform", step_size=0.3, relative_step=0.75).step_size == 0.3
    assert Momentum(L2(1), 2, 0.5, momentum=0.1).stronger == Momentum(L2(1), 3, 0.5, "uniform", 0.1, cheap=True)


@pytest.mark.parametrize("search", [FGSM(Linf(0.1)), FGSM(Linf(0.1), 0), NFGSM(Linf(0.1)), NFGSM(Linf(0.1), 1)])
def test_one_step_attacks_follow_their_definitions(search):
    network, (images, labels, *_) = small_network().double().eval(), random_batch(dtype=torch.float64)
    torch.manual_seed(0)
    noise = 0.1 * search.noise * (2 * torch.rand(8, 192, dtype=torch.float64).view(8, 3, 8, 8) - 1)
    start = (images + noise).clamp(0, 1).requires_grad_()
    nn.functional.cross_entropy(network(start), labels).backward()
    if isinstance(search, NFGSM):
        expected = start + 0.1 * start.grad.sign()
    else:
        expected = images + (start + 0.125 * start.grad.sign() - images).clamp(-0.1, 0.1)
    torch.testing.assert_close(perturb(search, network, images, labels, chunk=3), expected.clamp(0, 1))


@pytest.mark.parametrize("scale", [0.0, 0.25])
@pytest.mark.parametrize(
    "make",
    [
        lambda size: PGD(Linf(size / 8), 2, size / 16, "uniform"),
        lambda size: PGD(L2(size), 2, size / 2),
        lambda size: PGD(L1(4 * size), 2, size, "uniform"),
        lambda size: FGSM(L2(size)),
        lambda size: NFGSM(Linf(size / 8)),
        lambda size: WorstOf(Spatial(30 * size, size / 8), 2),
    ],
)
def test_a_ramp_gives_the_smaller_attack_and_reads_no_value(make, scale, monkeypatch):
    network, (images, labels, *_) = small_network().double().eval(), random_batch(dtype=torch.float64)
    found = perturb(make(1), network, images, labels, scale=torch.tensor(scale))
    torch.testing.assert_close(found, perturb(make(scale), network, images, labels))
    # A meta tensor has no values, so whatever would wait for a GPU raises.
    monkeypatch.setattr(type(make(1).threat), "check_images", lambda *_: None)
    perturb(make(1), network.to("meta"), images.to("meta"), labels.to("meta"), scale=torch.ones((), device="meta"))


@pytest.mark.parametrize("search", [PGD.for_training(Linf(0.05), 2), NFGSM(Linf(0.05)), WorstOf(Spatial(), 3)])
def test_one_line_attacks_a_model_and_leaves_it_alone(search):
    model, (images, labels, *_) = small_network(), random_batch()
    before, results = {name: value.clone() for name, value in model.state_dict().items()}, []
    for target in (labels.int(), nn.functional.one_hot(labels, 10).float()):
        torch.manual_seed(0)
        with torch.inference_mode():
            results.append(search(model, images.clone(), target))
    assert model.training and all(each.grad is None and each.requires_grad for each in model.parameters())
    assert all(torch.equal(value, before[name]) for name, value in model.state_dict().items())
    torch.testing.assert_close(*results)
    assert cross_entropy(model.eval()(results[0]), labels).mean() > cross_entropy(model(images), labels).mean()
    with pytest.raises(RstError, match=r"images in \[0, 1\]"):
        search(model, (images - 0.5) / 0.25, labels)
    with pytest.raises(RstError, match="uint8"):
        search(model, images.byte(), labels)


def test_a_ball_for_another_range_of_pixels_is_not_refused():
    images, labels, *_ = random_batch()
    moved = PGD(Brightness(0.1), 2, 0.1)(small_network(), 4 * images - 2, labels)
    assert 0 < (moved - (4 * images - 2)).abs().max() <= 0.10001


def test_gaussian_noise_is_clipped_ramps_and_needs_no_network():
    images, search = torch.full((100, 3, 8, 8), 0.5), GaussianNoise(0.5)
    full, ramping = (perturb(search, None, images, None, scale=scale) for scale in (None, torch.tensor(0.1)))
    # One standard deviation above 0.5 is the wall.
    assert (full == 1).float().mean() == pytest.approx(0.1587, abs=0.01)
    assert (full.min(), full.max()) == (0, 1)
    assert ramping.std() == pytest.approx(0.05, rel=0.03)
    assert (traits(search).threat, traits(search).passes, traits(search).blind) == (None, 0, True)


def test_the_type_of_the_rows_does_not_change_the_noise():
    rows = torch.arange(5)
    assert torch.equal(keyed_draw(2**32 - 1, rows.int(), 1)(9), keyed_draw(2**32 - 1, rows, 1)(9))


@pytest.mark.parametrize(
    ("threat", "label", "slug"),
    [
        ({}, "ℓ∞ ε = 8/255", "linf8"),
        ({"epsilon": 0.031}, "ℓ∞ ε = 0.031", "linf7.91"),
        ({"name": "l2", "epsilon": 1}, "ℓ2 ε = 1", "l2_1"),
        (SPATIAL, "rotations to 30° and shifts to 0.1", "spatial"),
    ],
)
def test_a_threat_reads_alike_from_a_config_a_report_and_settings(threat, label, slug):
    section = validate(config.Threat, threat)
    settings = {f"threat.{name}": value for name, value in section.plain().items()} | {"seed": 1}
    for values in (section.plain(), threat_from_config(section).describe(), settings):
        assert threat_text(values)[1:3] == (label, slug)


def test_a_users_threat_is_never_labelled_as_ours():
    section = validate(config.Threat, {"name": "linf", "_target_": "mine.Patch", "arguments": {"side": 4}})
    assert threat_text(section.plain()).label == f"mine.Patch ε = {EPSILON}, side = 4"
