"""The parts of the few-labels recipe, each against an independent answer."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from rst._fast.forward import check_fast_form
from rst.attacks import NFGSM, Linf
from rst.config import Schedule, Trainer
from rst.data import Batch, ImageDataModule, ImageSet, Pool, load_dataset
from rst.data.strong import _warped, strong_view
from rst.models import WhiteningNet
from rst.models.whitening_net import SlimWhiteningNet
from rst.objectives import Madry, SemiSupervised, semi_supervised
from rst.objectives.optimization import make_optimizer
from rst.teachers import pseudo_label
from rst.training import fit
from rst.training.recalibration import recalibrate


@pytest.mark.parametrize("shape", [(3, 32, 32), (1, 8, 8), (1, 1, 5), (4, 17, 40)])
@pytest.mark.parametrize(("kind", "mirror"), [(WhiteningNet, False), (SlimWhiteningNet, True)])
def test_the_network_and_its_fast_form_agree_at_any_shape(kind, mirror, shape):
    torch.manual_seed(0)
    network, images = kind(num_classes=7, channels=shape[0], mirror=mirror), torch.rand(6, *shape)
    network.fit_whitening(images)
    assert network(images).shape == (6, 7)
    assert check_fast_form(network, images)


def test_a_mirroring_network_trains_as_a_plain_one_and_then_averages_two_views():
    data = ImageDataModule(load_dataset("digits").train, schedule=Schedule(epochs=1, epoch_size=48, batch_size=16))

    def trained(mirror):
        torch.manual_seed(0)
        return fit(Madry(SlimWhiteningNet(channels=1, mirror=mirror), NFGSM(Linf(0.1))), data).network

    plain, mirroring, images = trained(False), trained(True), torch.rand(5, 1, 8, 8)
    assert not torch.allclose(plain(images), plain(images.flip(3)))
    torch.testing.assert_close(mirroring(images), (plain(images) + plain(images.flip(3))) / 2)


def test_recalibration_gives_the_statistics_of_all_images_even_if_they_are_sorted():
    pixels = np.sort(np.random.default_rng(0).integers(256, size=1025, dtype=np.uint8))
    network = nn.BatchNorm2d(1).eval()
    network.running_mean.fill_(9)
    recalibrate(network, ImageSet(pixels.reshape(-1, 1, 1, 1)), torch.device("cpu"))
    assert network.running_mean.item() == pytest.approx(np.mean(pixels / 255), abs=0.001)
    assert network.running_var.item() == pytest.approx(np.var(pixels / 255), rel=0.03)
    assert not network.training


def test_the_first_layer_whitens():
    torch.manual_seed(0)
    images = F.avg_pool2d(torch.rand(200, 3, 12, 12), 3, 1)
    network = WhiteningNet()
    network.fit_whitening(images)
    features = network.whitening(images)[:, :8].movedim(1, -1).flatten(0, 2)
    assert torch.allclose(features.T @ features / len(features), 1.7**2 * torch.eye(8), atol=0.05)


def test_a_fixed_norm_holds_each_kernel_at_the_root_of_its_outputs():
    network = WhiteningNet()
    optimizer = make_optimizer(network, Schedule(optimizer="muon", fixed_norm=True, learning_rate=1e-9))
    network(torch.rand(4, 3, 8, 8)).square().sum().backward()
    optimizer.step()
    norms = [layer.weight.norm().item() ** 2 for layer in network.convolutions]
    assert norms == pytest.approx([32, 64, 64, 128, 128], rel=1e-4)


@pytest.mark.parametrize("shape", [(3, 16, 16), (1, 9, 20)])
def test_a_strong_view_follows_from_its_seed_and_stays_an_image(shape):
    images = torch.rand(1, *shape).repeat(32, 1, 1, 1)
    before, view = images.clone(), strong_view(images, 1)
    assert torch.equal(view, strong_view(images, 1)) and not torch.equal(view, strong_view(images, 2))
    assert torch.equal(images, before) and view.shape == images.shape and 0 <= view.min() <= view.max() <= 1
    assert len(view.flatten(1).unique(dim=0)) == 32


def test_a_rotation_keeps_a_disc_round_in_an_oblong_image():
    rows, columns = torch.meshgrid(torch.arange(40) - 19.5, torch.arange(80) - 39.5, indexing="ij")
    disc = torch.sigmoid(12 - rows.hypot(columns))[None, None]
    only_the_largest_rotation = torch.tensor([0.5, 0.5, 0.5, 1, 0, 0.5, 1])[:, None]
    assert torch.allclose(_warped(disc, only_the_largest_rotation), disc, atol=0.03)


def test_a_temperature_is_that_of_a_softmax():
    logits = torch.randn(5, 4, generator=torch.Generator().manual_seed(0))
    images = ImageSet(np.zeros((5, 2, 2, 1), np.uint8))
    for temperature in (0.001, 0.4, 3):
        pool = Pool(images, np.zeros(5, int), logits.softmax(1).numpy(), temperature=temperature)
        assert np.allclose(pool.soft_labels(np.arange(5)), (logits / temperature).softmax(1), atol=1e-5)


@pytest.mark.parametrize(("step", "trusted"), [(29, 0), (30, 10), (99, 17)])
def test_the_semi_supervised_loss_is_its_formula(monkeypatch, step, trusted):
    monkeypatch.setattr(semi_supervised, "strong_view", lambda images, _: images / 2)
    monkeypatch.setattr(SemiSupervised, "global_step", step)
    torch.manual_seed(0)
    network, images = nn.Sequential(nn.Flatten(), nn.Linear(4, 3)), 4 * torch.rand(24, 1, 2, 2)
    labels = torch.tensor([0, 0, 1, 2] + [-1] * 20)
    objective = SemiSupervised(network)
    objective._steps = 100

    objective.set_extra_state(offsets := torch.tensor([0.3, 0, -0.2]))
    # The pool is labelled by the averaged weights, which must therefore differ from the trained ones here.
    nn.init.normal_(objective.averaged[1].weight)

    confidence, classes = (objective.averaged(images[4:]) + offsets).softmax(1).max(1)
    surest = confidence.argsort(descending=True)[:trusted]
    on_pool = F.cross_entropy(network(images[4:] / 2), classes, reduction="none")[surest]
    expected = F.cross_entropy(network(images[:4] / 2), labels[:4]) + on_pool.sum() / 20
    assert objective.loss(Batch(images, labels, None, 4), images).item() == pytest.approx(expected.item(), rel=1e-5)


def test_pseudo_labels_come_to_have_the_frequencies_of_the_labels(monkeypatch):
    monkeypatch.setattr(SemiSupervised, "global_step", 99)
    torch.manual_seed(0)
    network = nn.Sequential(nn.Flatten(), nn.Linear(4, 3))
    network[1].bias.data = torch.tensor([0.0, 0.0, 3.0])
    objective, labels = SemiSupervised(network), torch.tensor([0, 0, 1, 2] + [-1] * 200)
    objective._steps = 100
    # As in a checkpoint from after the pool has joined, and was not found skewed.
    objective.set_extra_state(torch.zeros(3))
    chosen = [objective._pseudo_labels(Batch(torch.randn(204, 1, 2, 2), labels, None, 4))[1] for _ in range(100)]
    assert (chosen[0] == 2).float().mean() > 0.9
    last = torch.cat(chosen[50:])
    assert (last.bincount() / len(last)).tolist() == pytest.approx([0.5, 0.25, 0.25], abs=0.02)


def digits_with_common(common):
    """Ten labelled images a class, and a pool with 100 of each `common` class and 6 of the others."""
    digits = load_dataset("digits").train
    of_class = [np.flatnonzero(digits.labels == digit) for digit in range(10)]
    pool = [rows[10 : 110 if digit in common else 16] for digit, rows in enumerate(of_class)]
    return digits.subset(np.concatenate([rows[:10] for rows in of_class])), digits.subset(np.concatenate(pool))


def train_semi_supervised(labelled, pool, steps, **options):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Flatten(), nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
    schedule = Schedule(epochs=1, epoch_size=64 * steps, batch_size=64)
    data = ImageDataModule(labelled, Pool(pool), schedule=schedule, crop_padding=0, flip=False)
    return fit(
        SemiSupervised(network, **options), data, trainer=Trainer(accelerator="cpu", precision="32-true")
    ).network


def test_a_skewed_pool_keeps_its_class_frequencies():
    labelled, pool = digits_with_common((4, 7))
    predicted = pseudo_label(train_semi_supervised(labelled, pool, 300), pool).labels
    assert np.mean(predicted == pool.labels) > 0.7


def test_the_semi_supervised_step_is_compiled_once(monkeypatch):
    graphs, compile = [], torch.compile
    counting = {"backend": lambda graph, _: graphs.append(1) or graph}
    monkeypatch.setattr(torch, "compile", lambda function, **options: compile(function, **options, **counting))
    compiled, eager = (train_semi_supervised(*digits_with_common(()), 12, compile=flag) for flag in (True, False))
    assert len(graphs) == 1 and torch.equal(compiled[1].weight, eager[1].weight)


def test_semi_supervised_training_resumes_exactly(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(60, 4, 4, 1), dtype=np.uint8)
    labelled, pool = ImageSet(pixels[:20], np.arange(20) % 3), Pool(ImageSet(pixels[20:]))

    class Stopping(SemiSupervised):
        stop_at = None

        def on_train_batch_start(self, *_):
            if self.global_step == self.stop_at:
                raise InterruptedError

    def train(folder, stop_at=None):
        torch.manual_seed(0)
        objective = Stopping(nn.Sequential(nn.Flatten(), nn.Linear(16, 3)))
        objective.stop_at = stop_at
        data = ImageDataModule(labelled, pool, schedule=Schedule(epochs=1, epoch_size=160, batch_size=16))
        fit(objective, data, folder=folder, checkpoint_minutes=1e-9)
        return objective.state_dict()

    with pytest.raises(InterruptedError):
        train(tmp_path, stop_at=6)
    resumed, unbroken = train(tmp_path), train(None)
    assert all(torch.equal(resumed[name], unbroken[name]) for name in unbroken) and "_extra_state" in unbroken


def test_a_teacher_that_averages_both_views_by_itself_sees_each_once():
    pixels = np.random.default_rng(0).integers(256, size=(9, 8, 8, 3), dtype=np.uint8)
    teacher, seen = SlimWhiteningNet(mirror=True).eval(), []
    expected = teacher(torch.from_numpy(pixels / 255).float().permute(0, 3, 1, 2)).softmax(1).detach()
    teacher.head.register_forward_hook(lambda _, inputs, logits: seen.append(len(logits)))
    labels = pseudo_label(teacher, ImageSet(pixels), probabilities=True, mirror=True)
    assert np.allclose(labels.probabilities, expected, atol=1e-5)
    assert sum(seen) == 2 * len(pixels) and teacher.mirror


def test_mirrored_labels_average_the_logits_of_both_views(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(9, 1, 2, 1), dtype=np.uint8)
    teacher = nn.Sequential(nn.Flatten(), nn.Linear(2, 3))
    # A linear teacher's mean over an image and its mirror image is its output for their mean.
    expected = teacher(torch.from_numpy(pixels / 255).float().mean(2).repeat(1, 1, 2)).softmax(1).detach()
    for folder in (None, tmp_path):
        labels = pseudo_label(teacher, ImageSet(pixels), probabilities=True, mirror=True, folder=folder)
        assert np.allclose(labels.probabilities, expected, atol=1e-6)
