import csv
import errno
import os
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from pytorch_lightning.callbacks import LambdaCallback
from torch import nn

from rst._runtime.world import World
from rst.attacks import NFGSM, PGD, Linf
from rst.config import Schedule, Trainer
from rst.config._schema import validate
from rst.errors import RstError
from rst.objectives import Mart, Trades
from rst.training import Probe, fit
from tests.makers import colour_data, colour_images, small_network

EVERY_STEP = {"checkpoint_minutes": 1e-9}


def train(folder, at_step=None, action=None, **options):
    def hook(trainer, module, *_):
        if trainer.global_step == at_step:
            action(module)

    extras = {"averaging_decay": 0.9, "awp_gamma": 0.005, "awp_start_epoch": 1}
    return fit(
        Trades(small_network(num_classes=3), PGD.for_training(Linf(0.03), 1), **extras),
        colour_data(steps=3, epochs=3),
        folder=folder,
        validation=Probe(colour_images(12, seed=5), Linf(0.1), 1),
        trainer=Trainer(accelerator="cpu", precision="32-true", log_every_n_steps=1),
        min_interval=0,
        callbacks=[LambdaCallback(on_train_batch_start=hook)],
        **options,
    )


def crash(module):
    raise ZeroDivisionError


def saved_step(folder):
    return torch.load(folder / "last.ckpt", weights_only=True)["global_step"]


def column(folder, name):
    with (folder / "metrics.csv").open() as file:
        return [row[name] for row in csv.DictReader(file)]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    return folder, train(folder)


def assert_resumes_exactly(folder, unbroken):
    resumed = train(folder)
    torch.testing.assert_close(resumed.network.state_dict(), unbroken[1].network.state_dict(), rtol=0, atol=0)
    torch.testing.assert_close(resumed.best, unbroken[1].best, rtol=0, atol=0)
    assert column(folder, "train/loss") == column(unbroken[0], "train/loss")


@pytest.mark.parametrize("step", [3, 5], ids=["at an epoch's end", "within an epoch"])
def test_a_crash_resumes_bit_for_bit(tmp_path, unbroken, step):
    with pytest.raises(ZeroDivisionError):
        train(tmp_path, step, crash, **EVERY_STEP)
    assert saved_step(tmp_path) == step
    assert_resumes_exactly(tmp_path, unbroken)


@pytest.mark.parametrize(
    ("schedule", "trainer"),
    [
        ({"optimizer": "muon", "shape": "linear"}, {"accumulate_grad_batches": 2}),
        ({"optimizer": "adamw", "shape": "one_cycle"}, {}),
        ({"shape": "step"}, {"precision": "16-mixed", "accumulate_grad_batches": 2}),
    ],
    ids=["muon", "adamw", "float16"],
)
def test_each_optimiser_resumes_bit_for_bit_with_a_ramp_and_accumulation(tmp_path, schedule, trainer):
    def run(folder, crash_at=None):
        def hook(trainer, module, *_):
            return trainer.global_step == crash_at and crash(module)

        torch.manual_seed(0)
        network = nn.Sequential(nn.Flatten(), nn.Linear(192, 8), nn.BatchNorm1d(8), nn.Linear(8, 8), nn.Linear(8, 3))
        before = network[1].weight.clone()
        fit(
            Mart(network, NFGSM(Linf(0.03)), ramp=0.8, awp_gamma=0.01, awp_start_epoch=0),
            colour_data(steps=8, learning_rate=0.01, **schedule),
            folder=folder,
            trainer=Trainer(**{"accelerator": "cpu", "precision": "32-true"} | trainer),
            callbacks=[LambdaCallback(on_train_batch_start=hook)],
            **(EVERY_STEP if crash_at else {}),
        )
        assert not torch.equal(network[1].weight, before)
        return network.state_dict()

    with pytest.raises(ZeroDivisionError):
        run(tmp_path, 5)
    torch.testing.assert_close(run(tmp_path), run(None), rtol=0, atol=0)


@pytest.mark.parametrize(("number", "at_step"), [(signal.SIGTERM, 4), (signal.SIGINT, 0), (signal.SIGTERM, 8)])
def test_a_signal_saves_the_step_and_exits(tmp_path, unbroken, number, at_step):
    # A shell makes its background jobs ignore Ctrl-C.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    before = signal.getsignal(number)
    with pytest.raises(SystemExit) as stop:
        train(tmp_path, at_step, lambda module: os.kill(os.getpid(), number))
    assert (stop.value.code, saved_step(tmp_path)) == (128 + number, at_step + 1)
    assert signal.getsignal(number) == before
    assert_resumes_exactly(tmp_path, unbroken)


def test_a_launchers_requeue_handler_runs_after_the_step_is_saved(tmp_path):
    saved = []
    before = signal.signal(signal.SIGUSR2, lambda *_: saved.append(saved_step(tmp_path)))
    try:
        train(tmp_path, 3, lambda module: os.kill(os.getpid(), signal.SIGUSR2))
    finally:
        signal.signal(signal.SIGUSR2, before)
    assert saved == [4]


def test_a_loss_that_is_not_finite_stops_and_keeps_the_last_good_checkpoint(tmp_path, unbroken):
    with pytest.raises(RstError, match="not finite by step 6"):
        train(tmp_path, 5, lambda module: module.network.fc.weight.data.fill_(torch.nan), **EVERY_STEP)
    assert saved_step(tmp_path) == 5
    assert_resumes_exactly(tmp_path, unbroken)


def test_a_full_disk_stops_and_keeps_the_last_good_checkpoint(tmp_path, unbroken):
    write = Path.write_bytes

    def write_half(path, content):
        if "ckpt" not in path.name:
            return write(path, content)
        write(path, content[: len(content) // 2])
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.MonkeyPatch.context() as patch, pytest.raises(RstError, match=r"last\.ckpt: No space left on device"):
        train(tmp_path, 4, lambda module: patch.setattr(Path, "write_bytes", write_half), **EVERY_STEP)
    assert saved_step(tmp_path) == 4
    assert not list(tmp_path.glob(".*partial"))
    assert_resumes_exactly(tmp_path, unbroken)


def test_a_damaged_checkpoint_is_named_and_kept(tmp_path, unbroken):
    content = (unbroken[0] / "last.ckpt").read_bytes()[:5000]
    (tmp_path / "last.ckpt").write_bytes(content)
    with pytest.raises(RstError, match=r"last\.ckpt is damaged"):
        train(tmp_path)
    assert (tmp_path / "last.ckpt").read_bytes() == content


def test_selection_keeps_the_epoch_with_the_best_validation_score(tmp_path, monkeypatch):
    scores, weights = iter([0.2, 0.6, 0.4]), []

    def scripted(probe, network, world):
        weights.append(network.fc.weight.clone())
        return {"robust_accuracy": next(scores)}

    monkeypatch.setattr(Probe, "measure", scripted)
    fitted = train(tmp_path)
    assert (fitted.best["epoch"], fitted.best["robust_accuracy"]) == (2, 0.6)
    assert torch.equal(fitted.best["weights"]["fc.weight"], weights[1])
    assert torch.equal(fitted.network.fc.weight, weights[2])


def test_the_fast_probe_finds_a_linear_models_exact_robust_accuracy():
    torch.manual_seed(0)
    network, images = nn.Sequential(nn.Flatten(), nn.Linear(192, 3)), colour_images(60)
    network[1].weight.data += 0.02 * torch.eye(3).repeat_interleave(64, 1)
    pixels = torch.from_numpy(images.take(np.arange(60))).permute(0, 3, 1, 2).flatten(1) / 255
    labels, (weight, bias) = torch.from_numpy(images.labels), network[1].parameters()
    slopes, low, high = weight[labels, None] - weight, (pixels - 0.03).clamp(min=0), pixels + 0.03
    least = torch.minimum(slopes * low[:, None], slopes * high[:, None]).sum(2) + bias[labels, None] - bias
    exact = (least >= 0).all(1).float().mean().item()
    found = Probe(images, Linf(0.03), attack="fast").measure(network, World(torch.device("cpu")))
    assert 0 < found["robust_accuracy"] == pytest.approx(exact) and exact < found["standard_accuracy"]


@pytest.mark.parametrize("keys", [{"epochs": 10**9}, {"epoch_size": 10**12}, {"epochs": 10**6, "epoch_size": 10**9}])
def test_a_schedule_without_end_is_refused(keys):
    with pytest.raises(RstError, match=r"less than or equal|limit of"):
        validate(Schedule, keys)
