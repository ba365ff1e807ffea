"""What a GPU would pay in compilations and in memory. Both can be counted on a CPU."""

import weakref

import torch
from pytorch_lightning.callbacks import LambdaCallback
from torch._dynamo.testing import CompileCounter
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

from rst._fast.forward import check_fast_form
from rst.attacks import PGD, Linf
from rst.data import Batch
from rst.models import WideResNet
from rst.objectives import Trades
from tests.gpu.pretend.machine import storage, tensors_in
from tests.gpu.recipes import train

GIB = 2**30


def compilations(monkeypatch, recipe):
    """How many graphs had been compiled after each step. A graph break makes the compiling fail."""
    backend, compile, counts = CompileCounter(), torch.compile, []
    monkeypatch.setattr(
        torch, "compile", lambda *given, **more: compile(*given, **more, backend=backend, fullgraph=True)
    )
    count = LambdaCallback(on_train_batch_end=lambda *_: counts.append(backend.frame_count))
    train(f"compile=true trainer.accelerator=cpu {recipe}", callbacks=[count])
    return counts


def test_a_training_compiles_without_a_break_and_each_kind_of_pass_once(monkeypatch, capsys):
    changing = "attack.steps=2 attack.ramp=0.9 averaging.decay=0.9 awp.enabled=true awp.start_epoch=1"
    # The training pass, and the attack's network with and without gradients. From the third step on, AWP adds a
    # training pass that leaves BatchNorm's statistics alone.
    assert compilations(monkeypatch, f"model=wrn10_1 {changing}") == [3, 3, 4, 4]
    assert "compiling failed" not in capsys.readouterr().out


class Branching(torch.nn.Linear):
    def __init__(self, num_classes):
        super().__init__(192, num_classes)

    def forward(self, images):
        logits = torch.nn.functional.linear(images.flatten(1), self.weight, self.bias)
        return logits if images.sum() > 0 else -logits


def test_a_planted_graph_break_is_noticed(monkeypatch, capsys):
    compilations(monkeypatch, f"model=custom model._target_={__name__}.Branching")
    assert "compiling failed" in capsys.readouterr().out


class PeakMemory(TorchDispatchMode):
    """The most bytes that the tensors made within it take at one time."""

    def __init__(self):
        super().__init__()
        self._live, self.peak = {}, 0

    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        given = {storage(each)._cdata for each in tensors_in(args, kwargs)}
        result = kernel(*args, **(kwargs or {}))
        made = [each for each in map(storage, tensors_in(result)) if each._cdata not in given]
        self._live = {reference: size for reference, size in self._live.items() if reference() is not None}
        self._live |= {weakref.ref(each): each.nbytes() for each in made}
        self.peak = max(self.peak, sum(self._live.values()))
        return result


def test_peak_memory_counts_what_is_alive_at_once():
    with FakeTensorMode(), PeakMemory() as memory:
        for _ in range(3):
            torch.empty(GIB, dtype=torch.uint8).view(2, -1).clone()
    assert memory.peak == 2 * GIB


def test_the_papers_step_stays_within_its_memory(monkeypatch):
    """TRADES on WRN-28-10 at a batch size of 256, in half precision. Fake tensors have sizes and no memory."""
    monkeypatch.setattr(Trades, "chunk", lambda self, batch: None)
    monkeypatch.setattr(Linf, "check_images", lambda self, images: None)
    objective = Trades(WideResNet(28, 10), PGD.for_training(Linf(8 / 255), 2))
    assert check_fast_form(objective.network, torch.rand(1, 3, 8, 8))
    with FakeTensorMode(allow_non_fake_inputs=True):
        batch = Batch(torch.rand(256, 32, 32, 3).permute(0, 3, 1, 2), torch.zeros(256, dtype=torch.long), None, 128)
        with torch.autocast("cpu", cache_enabled=False):
            with PeakMemory() as attack:
                perturbed = objective.attack(batch)
            with PeakMemory() as training:
                torch.autograd.grad(objective.loss(batch, perturbed), list(objective.parameters()))
    # They need 1.2 and 4.6 GiB. With the weights and the images, the run then fits a card of 10 GB.
    assert 0.5 < attack.peak / GIB < 1.35
    assert 2 < training.peak / GIB < 5
