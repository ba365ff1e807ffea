"""Accumulation and float16 give the step that the whole batch in float32 would."""

import copy

import pytest
import torch
from torch import nn

from rst.attacks import FGSM, PGD, Linf, cross_entropy, frozen
from rst.errors import RstError
from rst.objectives import AdversarialTraining, Madry, Mart, Trades
from rst.objectives.accumulation import check_parts, split
from tests.makers import random_batch, small_network


@pytest.mark.parametrize(("size", "labelled", "parts"), [(16, 8, 4), (16, 5, 4), (17, 6, 3), (9, 9, 2)])
def test_parts_hold_each_row_once_and_keep_the_mix(size, labelled, parts):
    batch = random_batch(size, labelled=labelled)._replace(labels=torch.arange(size))
    found = split(batch, parts)
    assert torch.cat([each.labels[: each.labelled] for each in found]).tolist() == list(range(labelled))
    assert torch.cat([each.labels[each.labelled :] for each in found]).tolist() == list(range(labelled, size))
    for each in found:
        assert abs(each.labelled - labelled / parts) < 1 and abs(len(each.images) - size / parts) < 1
        assert torch.equal(each.images, batch.images[each.labels])
        assert torch.equal(each.probabilities, batch.probabilities[each.labels])


def test_more_parts_than_rows_of_one_kind_are_refused():
    check_parts(4, 28, 4)
    with pytest.raises(RstError, match="the most is 4"):
        check_parts(4, 28, 8)


@pytest.mark.parametrize(
    ("kind", "labelled", "options"),
    [
        (AdversarialTraining, 5, {"lambda_natural": 0.9, "lambda_robust": 0.2}),
        (Madry, 5, {"lambda_robust": "batch"}),
        (Mart, 6, {"awp_gamma": 0.05, "awp_start_epoch": 0}),
    ],
)
def test_accumulated_gradients_and_logs_are_the_whole_batchs(kind, labelled, options):
    # In eval mode, since batch statistics depend on the split.
    network, batch = small_network().double().eval(), random_batch(12, labelled=labelled, dtype=torch.float64)
    outcomes = []
    for parts in (1, 3):
        objective = kind(copy.deepcopy(network), FGSM(Linf(0.03), noise=0), **options)
        objective.batch_parts = parts
        objective.training_step(batch, 0).backward()
        objective.on_after_backward()
        torch.testing.assert_close(objective.network.state_dict(), network.state_dict(), rtol=0, atol=0)
        outcomes.append(([each.grad for each in objective.parameters()], objective.training_means.drain()))
    torch.testing.assert_close(outcomes[1][0], outcomes[0][0], rtol=0, atol=1e-10)
    assert outcomes[1][1] == pytest.approx(outcomes[0][1], nan_ok=True)


def confident_network_and_batch():
    torch.manual_seed(0)
    network = nn.Sequential(nn.Flatten(), nn.Linear(192, 32), nn.Tanh(), nn.Linear(32, 10, bias=False))
    batch = random_batch(32, labelled=32)
    network[3].weight.data *= 200
    return network, batch._replace(labels=network(batch.images.contiguous()).argmax(1))


@pytest.mark.parametrize("batch_statistics", [False, True])
def test_an_attack_in_float16_is_as_strong_as_in_float32(batch_statistics):
    network, batch = confident_network_and_batch()
    # Batch statistics allow one scale for all, so there it is the whole batch's gradients that are small.
    size = 1e-9 if batch_statistics else 1

    def loss(logits, target):
        return size * cross_entropy(logits, target)

    class Scaled(Madry):
        def perturb(self, batch, network):
            return self.maximise(loss, batch.labels, batch, network)

    search = FGSM(Linf(0.01), noise=0)
    objective = Scaled(network, search, batch_statistics=batch_statistics)
    exact = objective.attack(batch)
    with torch.autocast("cpu", torch.float16):
        scaled = objective.attack(batch)
        with frozen(network):
            naive = search.perturb(network, batch.images, batch.labels, loss=loss, target=batch.labels)
    same = [float((each == exact).float().mean()) for each in (scaled, naive)]
    assert same[0] > same[1] + 0.1 and (batch_statistics or same[0] > 0.98), same


def test_trades_attack_in_float16_raises_the_divergence_as_far():
    network, batch = confident_network_and_batch()
    objective, found = Trades(network, PGD.for_training(Linf(0.03))), []
    for half in (False, True):
        torch.manual_seed(0)
        with torch.autocast("cpu", torch.float16, enabled=half):
            perturbed = objective.attack(batch)
        found.append(objective.losses(batch, perturbed).robust.mean().item())
    assert found[1] > 0.9 * found[0] > 1, found
