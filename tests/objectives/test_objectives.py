import copy

import pytest
import pytorch_lightning as pl
import torch
import torch.nn.functional as F
from pytorch_lightning.callbacks import LambdaCallback

from rst.attacks import FGSM, PGD, Linf, Spatial, WorstOf
from rst.config import Trainer
from rst.errors import RstError
from rst.objectives import AdversarialTraining, Madry, Mart, Standard, Trades
from rst.objectives.averaging import update_average
from rst.training import fit
from tests.makers import colour_data, colour_images, random_batch, small_network

SEARCH = PGD.for_training(Linf(8 / 255), 2)
ON_CPU = Trainer(accelerator="cpu", precision="32-true")
every_objective = pytest.mark.parametrize("kind", [Standard, AdversarialTraining, Trades, Madry, Mart])


@pytest.mark.parametrize("kind", [AdversarialTraining, Trades])
@pytest.mark.parametrize("search", [SEARCH, WorstOf(Spatial(), 2)])
@pytest.mark.parametrize("batch_statistics", [False, True])
def test_an_attack_leaves_modes_buffers_and_gradients_alone(kind, search, batch_statistics):
    network = small_network()
    network.bn1.eval()
    network.fc.bias.requires_grad_(False)
    before, batch = copy.deepcopy(network), random_batch()
    assert not torch.equal(kind(network, search, batch_statistics=batch_statistics).attack(batch), batch.images)
    assert [module.training for module in network.modules()] == [module.training for module in before.modules()]
    assert [each.requires_grad for each in network.parameters()] == [each.requires_grad for each in before.parameters()]
    assert all(parameter.grad is None for parameter in network.parameters())
    torch.testing.assert_close(network.state_dict(), before.state_dict(), rtol=0, atol=0)


@every_objective
@pytest.mark.parametrize("options", [{}, {"batch_statistics": True, "awp_gamma": 0.01, "awp_start_epoch": 0}])
def test_every_parameter_gets_a_gradient_under_autocast(kind, options):
    objective = kind(small_network(), SEARCH, **options)
    with torch.autocast("cpu", torch.bfloat16):
        loss = objective.training_step(random_batch(), 0)
    loss.backward()
    assert loss.dtype == torch.float32
    assert all(parameter.grad.abs().sum() > 0 for parameter in objective.parameters())


def test_trades_predicts_the_clean_images_once_an_attack():
    network, passes = torch.nn.Sequential(small_network()), []
    network.register_forward_hook(lambda *_: passes.append(1))
    Trades(network, PGD(Linf(0.03), 5, 0.01)).attack(random_batch())
    assert len(passes) == 1 + 5


def test_eq_36_as_printed():
    network, batch = small_network().double(), random_batch(dtype=torch.float64)
    weights = {"beta": 0.5, "lambda_natural": 0.9, "lambda_robust": 0.9}
    objective = Trades(network, SEARCH, kl="perturbed_first", reference="teacher", **weights)
    perturbed = objective.attack(batch)
    p, attacked = network(batch.images).softmax(1), network(perturbed).softmax(1)
    reference = torch.cat([p[:4], batch.probabilities[4:]])
    each = -p[range(8), batch.labels].log() + 0.5 * (attacked * (attacked / reference).log()).sum(1)
    torch.testing.assert_close(objective.loss(batch, perturbed), 0.1 * each[:4].mean() + 0.9 * each[4:].mean())


def test_soft_and_smoothed_labels_and_a_batch_with_no_pool():
    network, batch = small_network(), random_batch(labelled=8)
    expected = -((0.9 * batch.probabilities + 0.01) * network(batch.images).log_softmax(1)).sum(1).mean()
    objective = Standard(network, soft_labels=True, label_smoothing=0.1, lambda_natural=0.9)
    torch.testing.assert_close(objective.loss(batch, batch.images), expected)


def test_weight_perturbation_takes_the_gradient_at_worse_weights_and_restores_them():
    network, batch = small_network().double(), random_batch(labelled=8, dtype=torch.float64)
    original, moved = copy.deepcopy(network), copy.deepcopy(network)
    first = F.cross_entropy(moved(batch.images), batch.labels)
    for weight, gradient in zip(moved.parameters(), torch.autograd.grad(first, moved.parameters()), strict=True):
        if weight.dim() > 1:
            weight.data += 0.01 * weight.data.norm() * gradient / gradient.norm()
    second = F.cross_entropy(moved(batch.images), batch.labels)
    second.backward()

    objective = Standard(network, awp_gamma=0.01, awp_start_epoch=0)
    objective.training_step(batch, 0).backward()
    objective.on_after_backward()
    assert second > first
    torch.testing.assert_close([each.grad for each in network.parameters()], [each.grad for each in moved.parameters()])
    torch.testing.assert_close(list(network.parameters()), list(original.parameters()), rtol=0, atol=0)
    assert network.bn1.num_batches_tracked == 1


@pytest.mark.parametrize(("steps_since_warmup", "kept"), [(-3, 0), (0, 0.1), (10, 0.55), (10_000, 0.995)])
def test_averaging_copies_during_the_warm_up_and_always_copies_statistics(steps_since_warmup, kept):
    averaged, network = small_network(0), small_network(1)
    expected = kept * averaged.fc.weight + (1 - kept) * network.fc.weight
    update_average(averaged, network, 0.995, steps_since_warmup)
    torch.testing.assert_close(averaged.fc.weight, expected)
    assert torch.equal(averaged.bn1.running_var, network.bn1.running_var)


def test_awp_starts_within_a_short_schedule():
    def weights(**awp):
        return fit(
            Standard(small_network(num_classes=3), **awp), colour_data(steps=1, epochs=2), trainer=ON_CPU
        ).network

    by_default = weights(awp_gamma=0.1).fc.weight
    assert torch.equal(by_default, weights(awp_gamma=0.1, awp_start_epoch=1).fc.weight)
    assert not torch.equal(by_default, weights().fc.weight)
    with pytest.raises(RstError, match="AWP cannot start"):
        weights(awp_gamma=0.1, awp_start_epoch=2)


def test_fit_trains_a_network_that_was_left_in_eval_mode():
    network = small_network(num_classes=3).eval()
    fit(Standard(network), colour_data(steps=3), trainer=ON_CPU)
    assert network.bn1.num_batches_tracked == 3


def test_attacks_work_in_trainer_test_and_the_batch_size_changes_nothing():
    objective = AdversarialTraining(small_network(num_classes=3), SEARCH)
    fit(objective, colour_data(steps=25), trainer=ON_CPU)
    objective.search = PGD.for_training(Linf(0.16))
    trainer = pl.Trainer(accelerator="cpu", logger=False, enable_progress_bar=False)
    [first], [second] = (
        trainer.test(objective, colour_data(batch_size=size, test=colour_images(61, seed=4)), verbose=False)
        for size in (7, 64)
    )
    assert first == second
    assert 0 < first["test/robust_accuracy"] < first["test/standard_accuracy"]


def test_trainer_validate_takes_any_loader_and_a_search_without_a_threat_gives_no_robust_accuracy():
    class Noise:
        def perturb(self, network, images, labels, **_):
            return images + 0.1 * torch.randn_like(images)

    network, images = small_network(num_classes=3).eval(), colour_images(12)
    [(pixels, labels)] = loader = torch.utils.data.DataLoader(images, 12)
    right = (network(pixels).argmax(1) == labels).float().mean().item()
    trainer = pl.Trainer(accelerator="cpu", logger=False, enable_progress_bar=False)
    [silent] = trainer.validate(AdversarialTraining(network, Noise()), loader, verbose=False)
    assert silent == {"validation/standard_accuracy": pytest.approx(right)}
    [attacked] = trainer.validate(AdversarialTraining(network, SEARCH), colour_data(test=images), verbose=False)
    assert attacked["validation/robust_accuracy"] <= attacked["validation/standard_accuracy"] == pytest.approx(right)


def test_a_failing_compiler_costs_one_line_and_changes_no_weight(monkeypatch, capsys):
    def broken(function, **options):
        def call(*arguments):
            function(*arguments)
            raise RuntimeError("no C++ compiler\nand much more")

        return call

    monkeypatch.setattr(torch, "compile", broken)
    eager, fallen_back = (
        fit(Standard(small_network(num_classes=3), compile=flag), colour_data(), trainer=ON_CPU).network
        for flag in (False, True)
    )
    assert capsys.readouterr().out.endswith("Running eagerly, since compiling failed: RuntimeError: no C++ compiler\n")
    torch.testing.assert_close(fallen_back.state_dict(), eager.state_dict(), rtol=0, atol=0)


def test_madry_is_one_mean_over_one_pass_and_logs_no_clean_figures(tmp_path):
    network, batch = small_network(), random_batch(labelled=2)
    perturbed = batch.images.flip(3)
    loss = Madry(network, SEARCH, lambda_robust="batch").loss(batch, perturbed)
    assert network.bn1.num_batches_tracked == 1
    torch.testing.assert_close(loss, F.cross_entropy(network(perturbed), batch.labels))
    fit(Madry(small_network(num_classes=3), SEARCH), colour_data(steps=1), trainer=ON_CPU, folder=tmp_path)
    logged = {name for name in (tmp_path / "metrics.csv").read_text().split()[0].split(",") if "train/" in name}
    assert logged == {"train/loss", "train/robust_loss_labelled", "train/robust_loss_pool", "train/robust_accuracy"}


@every_objective
def test_the_loss_for_mixed_labels_is_the_mix_of_the_losses(kind):
    objective, batch = kind(small_network().double(), SEARCH), random_batch(dtype=torch.float64)
    other = batch._replace(labels=batch.labels.roll(1))
    mixed = batch._replace(
        labels=0.3 * F.one_hot(batch.labels, 10).double() + 0.7 * F.one_hot(other.labels, 10).double()
    )
    perturbed = objective.attack(mixed)
    first, second, both = (objective.loss(each, perturbed) for each in (batch, other, mixed))
    torch.testing.assert_close(both, 0.3 * first + 0.7 * second)


def test_a_ramp_grows_the_radius_step_by_step():
    radii = []

    def note(trainer, module, *_):
        radii.append(float(Linf(0.08).distance(*module.last_images).max()))

    objective = Madry(small_network(num_classes=3), FGSM(Linf(0.08)), ramp=0.8)
    fit(objective, colour_data(steps=5), trainer=ON_CPU, callbacks=[LambdaCallback(on_train_batch_end=note)])
    assert radii == pytest.approx([0.02, 0.04, 0.06, 0.08, 0.08], abs=1e-6)


def test_trades_refuses_an_attack_that_starts_at_the_clean_image():
    with pytest.raises(RstError, match="random start"):
        Trades(small_network(), FGSM(Linf(0.03), noise=0))


def test_the_attack_goes_through_an_objectives_own_forward():
    class Inverting(AdversarialTraining):
        def forward(self, images):
            return -super().forward(images)

    network, batch, search = small_network().eval(), random_batch(), FGSM(Linf(0.03), noise=0)
    expected = search(network, batch.images, batch.labels)
    plain, inverted = (kind(network, search).attack(batch) for kind in (AdversarialTraining, Inverting))
    assert (plain == expected).float().mean() > 0.99 > 0.5 > (inverted == expected).float().mean()
