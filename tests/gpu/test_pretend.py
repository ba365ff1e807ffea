"""Faults that a real GPU would punish and a CPU forgives. The pretend GPU must catch each."""

import pytest
import torch

from rst._fast.replay import Replay
from rst.data import Batch
from tests.makers import random_batch

WAITS = {
    "item": lambda batch: batch.images * batch.labels.sum().item(),
    "tolist": lambda batch: batch.images * batch.labels.tolist()[0],
    "a branch": lambda batch: batch.images if batch.labels.any() else -batch.images,
    "a mask": lambda batch: batch.images[batch.labels > 3],
    "a list as an index": lambda batch: batch.images[[0, 2]],
    "a number put at indices": lambda batch: batch.images.index_put((batch.labels % 8,), torch.tensor(0.0)),
    "an upload": lambda batch: batch.images * torch.tensor([2.0], device="cuda"),
    "an unpinned copy": lambda batch: batch.images * torch.ones(8).to("cuda", non_blocking=True),
    "a download": lambda batch: batch.images.cpu(),
}


@pytest.fixture
def batch(pretend_gpu):
    return Batch(*(part.cuda() for part in random_batch()[:3]), 4)


@pytest.mark.parametrize("device", ["cpu", "cuda:1"])
def test_a_tensor_on_another_device(batch, device):
    with pytest.raises(RuntimeError, match="same device"):
        batch.images + torch.ones(8, device=device)


def test_a_network_that_was_not_moved(batch):
    with pytest.raises(RuntimeError, match="same device"):
        torch.nn.Conv2d(3, 4, 1)(batch.images)


def test_numpy_of_a_tensor_on_the_device(batch):
    with pytest.raises(TypeError, match="numpy"):
        batch.labels.numpy()


@pytest.mark.parametrize("fault", WAITS.values(), ids=WAITS)
def test_a_wait_for_the_device(batch, fault):
    fault(batch)
    with pytest.raises(RuntimeError, match=r"during capture: .*test_pretend\.py"):
        Replay(fault, batch)
    torch.cuda.set_sync_debug_mode("error")
    with pytest.raises(RuntimeError, match="in a step"):
        fault(batch)


def test_a_queued_copy_from_pinned_memory_is_no_wait(batch):
    torch.cuda.set_sync_debug_mode("error")
    assert (batch.images * torch.ones(8).pin_memory().to("cuda", non_blocking=True)).is_cuda


def test_python_state_that_a_graph_freezes(batch):
    scale = [1.0]
    replay = Replay(lambda batch: batch.images * scale[0], batch)
    scale[0] = 2.0
    assert torch.equal(replay(batch), batch.images)


def test_weights_that_moved_after_the_recording(batch):
    layer = torch.nn.Conv2d(3, 4, 1).cuda().requires_grad_(False)
    replay = Replay(lambda batch: layer(batch.images), batch)
    layer.cpu()
    with pytest.raises(RuntimeError, match="freed"):
        replay(batch)


def test_a_seed_that_reaches_only_the_host(pretend_gpu):
    draws = []
    for _ in range(2):
        torch.default_generator.manual_seed(0)
        draws.append(torch.rand(4, device="cuda"))
    assert not torch.equal(*draws)
