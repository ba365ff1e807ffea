"""What only a GPU runs: compiling, CUDA graphs, resident and prefetched images. They make their own data."""

import copy

import numpy as np
import pytest
import torch
from pytorch_lightning.callbacks import LambdaCallback

from rst._fast.replay import Replay
from rst._runtime.world import World
from rst.attacks import L2, PGD, Linf, Spatial, WorstOf
from rst.config import Schedule
from rst.data import Batch, Pool, batches
from rst.data.augment import Augmentation
from rst.evaluation import Suite, evaluate
from rst.objectives import AdversarialTraining, Standard, Trades
from rst.training import Probe, fit
from tests.makers import colour_data, colour_images, random_batch, small_network

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")]

SEARCH = PGD.for_training(Linf(8 / 255), 3)
MODERN = {"batch_statistics": True, "averaging_decay": 0.9, "awp_gamma": 0.005, "awp_start_epoch": 1}


@pytest.mark.parametrize(
    ("kind", "search", "options"),
    [(Standard, None, {}), (AdversarialTraining, SEARCH, {}), (Trades, SEARCH, {}), (Trades, SEARCH, MODERN)],
    ids=["standard", "pgd_at", "trades", "modern"],
)
def test_compiled_bfloat16_training_learns(kind, search, options, tmp_path):
    objective = kind(small_network(num_classes=3), search, compile=True, **options)
    seen = {}

    def note(trainer, module, *arguments):
        clean, perturbed = module.last_images
        seen.update(
            precision=trainer.precision,
            compiled=module.acceleration.forward is not None,
            replayed=module.acceleration.replay is not None,
            radius=(perturbed - clean).abs().max().item(),
        )

    watch = Probe(colour_images(30, seed=2), Linf(8 / 255))
    callbacks = [LambdaCallback(on_train_batch_end=note)]
    fitted = fit(objective, colour_data(steps=40, epochs=2), folder=tmp_path, watch=watch, callbacks=callbacks)
    radius = pytest.approx(8 / 255 if search else 0, abs=1e-7)
    assert seen == {"precision": "bf16-mixed", "compiled": True, "replayed": bool(search), "radius": radius}
    assert evaluate(fitted.network, colour_images(90, seed=3), Linf(8 / 255), Suite(steps=5)).robust_accuracy > 0.9


@pytest.mark.parametrize("search", [SEARCH, PGD.for_training(L2(0.5), 3, start="uniform"), WorstOf(Spatial(), 3)])
def test_a_replayed_attack_follows_new_images_weights_and_seeds(search, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    objective = Trades(small_network(), search).cuda()
    first = Batch(*(part.cuda() for part in random_batch()[:3]), 4)
    replay = Replay(objective.attack, first)
    objective.network.load_state_dict(small_network(seed=1).state_dict())
    second = first._replace(images=1 - first.images)
    results = []
    for attack, seed in ((replay, 5), (objective.attack, 5), (replay, 6)):
        torch.cuda.manual_seed(seed)
        results.append(attack(second))
    torch.testing.assert_close(results[0], results[1])
    assert not torch.equal(results[0], results[2])


@pytest.mark.parametrize("resident_share", [0.4, 0], ids=["resident", "prefetched"])
def test_batches_on_the_gpu_are_those_of_the_cpu(resident_share, monkeypatch):
    monkeypatch.setattr(batches, "_RESIDENT_SHARE", resident_share)
    pool = Pool(colour_images(500, seed=1), np.arange(500) % 3)
    arguments = (colour_images(50), pool, Schedule(batch_size=16), Augmentation(), 0)
    on_cpu, on_gpu = (batches.MixedBatches(*arguments, World(torch.device(name))) for name in ("cpu", "cuda:0"))
    assert (on_gpu._sources[1].resident is not None) == bool(resident_share)
    for expected, batch in zip(on_cpu.stream(3, 150), on_gpu.stream(3, 150), strict=True):
        torch.testing.assert_close(batch.images.cpu(), expected.images, rtol=0, atol=1e-7)
        assert torch.equal(batch.labels.cpu(), expected.labels)


def test_a_step_never_waits_for_the_device():
    def watch_for_waits(trainer, *arguments):
        torch.cuda.set_sync_debug_mode("error" if 3 <= trainer.global_step < 8 else "default")

    network = small_network(num_classes=3)
    before = copy.deepcopy(network.fc.weight)
    try:
        fit(
            Trades(network, SEARCH),
            colour_data(steps=10),
            callbacks=[LambdaCallback(on_train_batch_start=watch_for_waits)],
        )
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert not torch.equal(network.fc.weight, before)
