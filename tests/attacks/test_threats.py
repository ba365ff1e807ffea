import pytest
import torch
from scipy import stats

from rst.attacks import L2, PGD, Linf, cross_entropy, frozen, kl_divergence
from rst.attacks.noise import keyed_draw
from rst.errors import RstError
from tests.makers import random_batch, small_network


def attack(search, network, batch, **options):
    return search.perturb(network, batch.images, batch.labels, loss=cross_entropy, target=batch.labels, **options)


@pytest.mark.parametrize("start", ["gaussian", "uniform"])
@pytest.mark.parametrize("threat", [Linf(2 / 255), Linf(0.4), L2(0.5), L2(30)])
def test_perturbations_stay_in_the_ball_and_the_image_range_under_mixed_precision(threat, start):
    batch = random_batch()
    with frozen(small_network()) as network, torch.autocast("cpu", torch.bfloat16):
        perturbed = attack(PGD.for_training(threat, 3, start=start), network, batch)
    distance = torch.linalg.vector_norm(
        (perturbed.double() - batch.images).flatten(1), torch.inf if isinstance(threat, Linf) else 2, dim=1
    )
    assert perturbed.dtype == torch.float32
    assert 0 < distance.min() <= distance.max() <= threat.epsilon + 1e-6
    assert 0 <= perturbed.min() <= perturbed.max() <= 1


@pytest.mark.parametrize("start", ["gaussian", "uniform"])
@pytest.mark.parametrize("threat", [Linf(0), L2(0)])
def test_a_radius_of_zero_changes_nothing(threat, start):
    batch = random_batch()
    assert torch.equal(attack(PGD(threat, 2, 0.01, start), small_network().eval(), batch), batch.images)


@pytest.mark.parametrize("threat", [Linf(0.05), L2(0.2)])
@pytest.mark.parametrize("scale", [1, 1e-30])
def test_on_a_linear_loss_pgd_reaches_the_closed_form(threat, scale):
    torch.manual_seed(0)
    weight, images = torch.randn(1, 3, 4, 4), 0.3 + 0.4 * torch.rand(5, 3, 4, 4)
    best = weight.sign() if isinstance(threat, Linf) else weight / weight.norm()
    found = PGD(threat, 40, threat.epsilon / 2).perturb(
        lambda x: (scale * weight * x).sum((1, 2, 3)), images, None, loss=lambda value, _: value, target=images
    )
    torch.testing.assert_close(found, images + threat.epsilon * best, rtol=0, atol=1e-5)


def test_chunks_do_not_change_the_attack():
    network, batch, search = small_network().double().eval(), random_batch(dtype=torch.float64), PGD(L2(1), 3, 0.4)
    results = []
    for chunk in (None, 3):
        torch.manual_seed(0)
        results.append(attack(search, network, batch, chunk=chunk))
    torch.testing.assert_close(*results)


def test_an_error_at_any_iterate_counts_and_broken_images_cost_nothing_more():
    seen = []

    def network(images):
        # Wrong only in a band that the first image passes through on its way up.
        seen.append(len(images))
        value = images.mean((1, 2, 3))
        return torch.stack([-value, 10 * ((value > 0.215) & (value < 0.225)) - 5.0], 1)

    images = torch.tensor([0.2, 0.6]).view(2, 1, 1, 1)
    found = PGD(Linf(0.1), 5, 0.01).find_errors(network, images, torch.zeros(2, dtype=torch.long), images)
    assert found.broken.tolist() == [True, False]
    assert found.perturbed.flatten().tolist() == pytest.approx([0.22, 0.65])
    assert seen == [2, 2, 2, 1, 1, 1]


@pytest.mark.parametrize(
    ("search", "step_size"),
    [
        (PGD.for_training(Linf(8 / 255)), 0.007),
        (PGD.for_training(Linf(0.031)), 0.007),
        (PGD.for_training(Linf(1 / 255)), 0.007),
        (PGD.for_training(Linf(8 / 255), start="uniform"), 2 / 255),
        (PGD.for_training(Linf(8 / 255), 5), 4 / 255),
        (PGD.for_training(Linf(8 / 255), 1), 8 / 255),
        (PGD.for_training(Linf(0.1)), 0.025),
        (PGD.for_training(L2(0.5)), 0.125),
        (PGD.for_evaluation(Linf(2 / 255)), 0.01),
        (PGD.for_evaluation(Linf(4 / 255), 10), 1 / 255),
        (PGD.for_evaluation(L2(0.5)), 0.125),
        (PGD.for_evaluation(L2(0.5), 5), 0.25),
        (PGD.for_evaluation(L2(0.5), 1), 0.5),
    ],
)
def test_default_step_sizes(search, step_size):
    assert search.step_size == pytest.approx(step_size)


@pytest.mark.parametrize("epsilon", [-0.1, 8, float("nan")])
def test_impossible_radii_are_refused(epsilon):
    with pytest.raises(RstError, match="epsilon"):
        Linf(epsilon)


def test_kl_matches_torch_and_survives_underflow():
    torch.manual_seed(0)
    p, q = torch.randn(2, 6, 4, dtype=torch.float64)
    categorical = torch.distributions.Categorical
    torch.testing.assert_close(
        kl_divergence(p, q), torch.distributions.kl_divergence(categorical(logits=p), categorical(logits=q))
    )
    p, q = torch.tensor([[200.0, 0, 0]], requires_grad=True), torch.tensor([[0.0, 200, 0]], requires_grad=True)
    value = kl_divergence(p, q)
    value.backward()
    assert value.item() == pytest.approx(200)
    assert p.grad.isfinite().all()
    assert q.grad.tolist() == [[-1, 1, 0]]


def test_keyed_noise_is_uniform_and_depends_on_seed_image_and_restart_alone():
    ids = torch.arange(50)
    noise = keyed_draw(0, ids, 0)(200)
    assert stats.kstest(noise.flatten(), "uniform").pvalue > 0.01
    assert torch.equal(keyed_draw(0, ids[[7, 3]], 0)(200), noise[[7, 3]])
    for other in (keyed_draw(1, ids, 0), keyed_draw(0, ids, 1), keyed_draw(0, ids + 1, 0)):
        assert abs(stats.pearsonr(noise.flatten(), other(200).flatten()).statistic) < 0.04


def test_l2_starts_fill_the_ball_uniformly():
    images = torch.full((4000, 1, 1, 3), 0.5)
    offsets = (L2(0.3).sample(images, keyed_draw(0, torch.arange(4000), 0)) - images).flatten(1)
    assert stats.kstest((offsets.norm(dim=1) / 0.3) ** 3, "uniform").pvalue > 0.01
    assert stats.kstest(offsets[:, 0] / offsets.norm(dim=1), "uniform", (-1, 2)).pvalue > 0.01
