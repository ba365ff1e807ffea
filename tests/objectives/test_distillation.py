"""The losses that ask the teacher, against their formulas written out with probabilities."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from rst.attacks import FGSM, Linf, Spatial, WorstOf
from rst.config import Trainer
from rst.errors import RstError
from rst.objectives import AdaAd, Rslad, SrstAwr
from rst.training import fit
from tests.makers import colour_data, random_batch, small_network

EPSILON = 0.03
BATCH = random_batch(dtype=torch.float64)
X = BATCH.images


def perceptron(seed):
    torch.manual_seed(seed)
    network = nn.Sequential(nn.Flatten(), nn.Linear(192, 16), nn.Tanh(), nn.Linear(16, 10)).double()
    network[3].weight.data *= 10
    return network


STUDENT, TEACHER = perceptron(0), perceptron(1)


def p(images, temperature=1):
    return (STUDENT(images) / temperature).softmax(1)


def t(images, temperature=1):
    return (TEACHER(images) / temperature).softmax(1)


def kl(first, second):
    return (first * (first / second).log()).sum(1)


def srst_awr(attacked):
    pool, attacked = X[4:], attacked[4:]
    weight = (t(pool) * p(pool)).sum(1) / 2 + (1 - (t(pool) * p(attacked)).sum(1)) / 2
    supervised = F.cross_entropy(STUDENT(X[:4]), BATCH.labels[:4], label_smoothing=0.2)
    return supervised + 4 * kl(t(pool, 1.2), p(pool, 1.2)).mean() + 20 * (weight * kl(p(pool), p(attacked))).mean()


# For each: what the attack maximises, and the training loss, as functions of x'.
FORMULAS = {
    Rslad: (lambda z: kl(t(X), p(z)), lambda z: (5 / 6 * kl(t(X), p(z)) + 1 / 6 * kl(t(X), p(X))).mean()),
    AdaAd: (lambda z: kl(t(z), p(z)), lambda z: kl(t(z), p(z)).mean()),
    SrstAwr: (lambda z: kl(p(X).detach(), p(z)), srst_awr),
}


def test_a_teacher_that_gives_probabilities_teaches_the_same():
    objective = Rslad(STUDENT, FGSM(Linf(EPSILON)))
    objective.use_teacher(nn.Sequential(TEACHER, nn.Softmax(1)))
    torch.testing.assert_close(objective.loss(BATCH, X.flip(3)), FORMULAS[Rslad][1](X.flip(3)))


@pytest.mark.parametrize("kind", FORMULAS)
def test_attack_loss_and_gradients_follow_the_formula(kind):
    objective = kind(STUDENT, FGSM(Linf(EPSILON), noise=0.5, relative_step=0.5))
    objective.use_teacher(TEACHER)
    maximised, loss = FORMULAS[kind]

    torch.manual_seed(2)
    start = FGSM(Linf(EPSILON), noise=0.5, relative_step=1e-12)(STUDENT, X, BATCH.labels).requires_grad_()
    [gradient] = torch.autograd.grad(maximised(start).sum(), start)
    torch.manual_seed(2)
    attacked = objective.attack(BATCH)
    torch.testing.assert_close(attacked, (start + EPSILON / 2 * gradient.sign()).clamp(0, 1))

    ours, expected = objective.loss(BATCH, attacked), loss(attacked)
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(*(torch.autograd.grad(each, list(STUDENT.parameters())) for each in (ours, expected)))


@pytest.mark.parametrize("kind", FORMULAS)
def test_training_leaves_the_teacher_alone_and_needs_one(kind):
    objective, teacher = kind(small_network(num_classes=3), FGSM(Linf(EPSILON))), small_network(1, num_classes=3)
    trainer = Trainer(accelerator="cpu", precision="32-true")
    with pytest.raises(RstError, match="use_teacher"):
        fit(objective, colour_data(2), trainer=trainer)
    objective.use_teacher(teacher)
    fit(objective, colour_data(2), trainer=trainer)
    torch.testing.assert_close(teacher.state_dict(), small_network(1, num_classes=3).state_dict(), rtol=0, atol=0)


def test_an_attack_that_cannot_follow_the_teacher_is_refused():
    objective = AdaAd(STUDENT, WorstOf(Spatial(), 2))
    objective.use_teacher(TEACHER)
    with pytest.raises(RstError, match="depends on the perturbed image"):
        objective.attack(BATCH)
