import numpy as np
import pytest
import torch
from scipy import optimize, stats

from rst.attacks import L1, NFGSM, PGD, cross_entropy
from rst.attacks.noise import keyed_draw
from rst.data import ImageSet
from rst.evaluation import Suite, evaluate
from tests.makers import random_batch, small_network


def largest_gain(weight, image, epsilon):
    """The maximum of weight·δ over ball and box, as a linear programme in |δ|."""
    weight, image = np.ravel(weight).astype(float), np.ravel(image).astype(float)
    bounds = np.stack([0 * image, np.where(weight > 0, 1 - image, image)], 1)
    return -optimize.linprog(-np.abs(weight), np.ones((1, len(image))), [epsilon], bounds=bounds).fun


def test_the_projection_agrees_with_cvxpy():
    cvxpy = pytest.importorskip("cvxpy")
    torch.manual_seed(0)
    # A third of the pixels lie on the walls of the box.
    images = (1.5 * torch.rand(4, 3, 3, 3, dtype=torch.float64) - 0.25).clamp(0, 1)
    points = images + torch.randn_like(images) * torch.tensor([0.01, 0.2, 1, 5]).view(4, 1, 1, 1)
    for epsilon in (0.3, 4, 100):
        for image, point, ours in zip(images, points, L1(epsilon).project(points, images), strict=True):
            nearest = cvxpy.Variable(27, bounds=[0, 1])
            within = cvxpy.norm1(nearest - image.flatten().numpy()) <= epsilon
            problem = cvxpy.Problem(cvxpy.Minimize(cvxpy.sum_squares(nearest - point.flatten().numpy())), [within])
            problem.solve(solver="CLARABEL", tol_gap_abs=1e-12, tol_gap_rel=1e-12, tol_feas=1e-12)
            np.testing.assert_allclose(ours.flatten(), nearest.value, atol=2e-6)


@pytest.mark.parametrize("kind", ["normal", "tiny", "equal"])
def test_on_a_linear_loss_the_steps_reach_the_linear_programmes_maximum(kind):
    torch.manual_seed(0)
    images = (1.2 * torch.rand(3, 3, 32, 32) - 0.1).clamp(0, 1)
    weights = torch.randn_like(images).sign() if kind == "equal" else torch.randn_like(images)
    factor = 1e-30 if kind == "tiny" else 1
    found = PGD.for_evaluation(L1(12)).perturb(
        lambda x: (factor * weights * x).sum((1, 2, 3)), images, None, loss=lambda value, _: value, target=images
    )
    best = [largest_gain(weight, image, 12) for weight, image in zip(weights, images, strict=True)]
    assert ((found - images) * weights).sum((1, 2, 3)).tolist() == pytest.approx(best, rel=2e-3)


def test_a_step_moves_only_the_pixels_with_the_largest_gradients():
    gradient = torch.randn(1, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    direction = L1(12).direction(gradient)
    assert direction.abs().sum() == pytest.approx(1)
    assert 30 <= direction.count_nonzero() <= 35
    assert gradient.abs()[direction != 0].min() > gradient.abs()[direction == 0].max()
    assert L1(12).direction(0 * gradient).count_nonzero() == 0


def test_the_suite_finds_a_linear_models_robust_accuracy():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, 2))
    pixels = torch.randint(256, (80, 8, 8, 1), dtype=torch.uint8)
    images = pixels.view(80, 64) / 255
    with torch.no_grad():
        model[1].bias -= model(images).mean(0)
        logits, weight = model(images), model[1].weight.detach()
    labels = logits.argmax(1)
    gains = [largest_gain(weight[1 - y] - weight[y], x, 1.5) for x, y in zip(images, labels, strict=True)]
    robust = (logits[:, 0] - logits[:, 1]).abs().numpy() > gains
    test = ImageSet(pixels.numpy(), labels.numpy())
    result = evaluate(model, test, L1(1.5), Suite(restarts=1, diagnostic_examples=16))
    assert 0.1 < robust.mean() < 0.9
    assert result.robust.tolist() == robust.tolist()


@pytest.mark.parametrize(
    ("search", "reach"), [(PGD.for_training(L1(3), 3), 3), (NFGSM(L1(1)), 3), (PGD(L1(0), 2, 1), 0)]
)
def test_training_attacks_stay_within_reach_under_mixed_precision(search, reach):
    images, labels, *_ = random_batch()
    with torch.autocast("cpu", torch.bfloat16):
        moved = search.perturb(small_network().eval(), images, labels, loss=cross_entropy, target=labels)
    distance = (moved.double() - images).abs().sum((1, 2, 3))
    assert reach / 2 <= distance.min() <= distance.max() <= reach + 1e-5
    assert moved.dtype == torch.float32
    assert 0 <= moved.min() <= moved.max() <= 1


def test_starts_fill_the_ball_uniformly():
    images = torch.full((4000, 1, 1, 3), 0.5)
    offsets = (L1(0.3).sample(images, keyed_draw(0, torch.arange(4000), 0)) - images).flatten(1) / 0.3
    assert stats.kstest(offsets.abs().sum(1) ** 3, "uniform").pvalue > 0.01
    assert stats.kstest(offsets[:, 0].abs(), "beta", (1, 3)).pvalue > 0.01
    assert offsets.mean(0).abs().max() < 0.02
