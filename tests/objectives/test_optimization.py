import copy

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from torch.optim import lr_scheduler

from rst.config import Schedule, Trainer
from rst.errors import RstError
from rst.objectives import Standard
from rst.objectives.muon import orthogonalised
from rst.objectives.optimization import make_optimizer, set_rates
from rst.training import fit
from tests.makers import colour_data, random_batch, small_network

ON_CPU = Trainer(accelerator="cpu", precision="32-true")


def linear():
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(192, 3))


def up_level_down(step):
    return np.interp(step, [-1, 11, 120, 400], [0, 1, 1, 0])


class Recording(Standard):
    """Notes each step's settings of the optimiser's last group."""

    def on_train_start(self):
        super().on_train_start()
        self.groups = []

    def on_before_optimizer_step(self, optimizer):
        self.groups.append(dict(optimizer.param_groups[-1]))

    def seen(self, name="lr"):
        return [group[name] for group in self.groups]


@pytest.mark.parametrize(
    ("keys", "scheduler"),
    [
        ({}, lambda each: lr_scheduler.CosineAnnealingLR(each, 400)),
        (
            {"shape": "one_cycle", "warmup": 0.025},
            lambda each: lr_scheduler.OneCycleLR(each, 0.2, 400, pct_start=0.025),
        ),
        (
            {"shape": "one_cycle", "warmup": 0.3, "optimizer": "adamw"},
            lambda each: lr_scheduler.OneCycleLR(each, 0.2, 400),
        ),
        ({"shape": "step"}, lambda each: lr_scheduler.MultiStepLR(each, [200, 300])),
        ({"shape": "linear"}, lambda each: lr_scheduler.LinearLR(each, 1, 0, 400)),
        ({"shape": "linear", "warmup": 0.03, "hold": 0.3}, lambda each: lr_scheduler.LambdaLR(each, up_level_down)),
    ],
)
def test_rates_are_those_of_torchs_schedulers(keys, scheduler):
    schedule = Schedule(learning_rate=0.2, **keys)
    ours, theirs = (make_optimizer(linear(), schedule) for _ in range(2))
    scheduler = scheduler(theirs)
    for step in range(400):
        set_rates(ours, schedule, step, 400)
        for name in ("lr", "momentum", "betas"):
            assert ours.param_groups[0].get(name, 0) == pytest.approx(theirs.param_groups[0].get(name, 0))
        theirs.step()
        scheduler.step()


def test_batchnorm_can_be_spared_the_weight_decay():
    network = small_network()
    decayed, spared = make_optimizer(network, Schedule(decay_batchnorm=False)).param_groups
    names = {id(parameter): name for name, parameter in network.named_parameters()}
    assert {names[id(each)] for each in spared["params"]} == {name for name in names.values() if "bn" in name}
    assert (decayed["weight_decay"], spared["weight_decay"], decayed["nesterov"]) == (5e-4, 0, True)


def test_an_optimiser_named_by_its_path_gets_the_keys_that_it_takes():
    schedule = Schedule(_target_="torch.optim.RMSprop", arguments={"alpha": 0.5}, learning_rate=0.02, momentum=0.3)
    [group] = make_optimizer(linear(), schedule).param_groups
    assert [group[name] for name in ("lr", "alpha", "momentum", "weight_decay")] == [0.02, 0.5, 0.3, 5e-4]
    with pytest.raises(RstError, match="no_such_option"):
        make_optimizer(linear(), Schedule(_target_="torch.optim.Adam", arguments={"no_such_option": 1}))


@pytest.mark.parametrize(("interval", "high"), [("step", 2), ("epoch", 4), (None, 6)])
def test_an_own_optimiser_and_scheduler_are_left_alone(interval, high):
    class Mine(Recording):
        def configure_optimizers(self):
            optimizer = torch.optim.SGD(self.network.parameters(), 0.03, momentum=0.5)
            scheduler = {"scheduler": lr_scheduler.MultiStepLR(optimizer, [2]), "interval": interval}
            return ([optimizer], [scheduler]) if interval else optimizer

    fit(objective := Mine(linear()), colour_data(steps=2, epochs=3, shape="one_cycle"), trainer=ON_CPU)
    assert objective.seen() == pytest.approx([0.03] * high + [0.003] * (6 - high))
    assert objective.seen("momentum") == [0.5] * 6


def test_a_group_added_to_the_schedules_optimiser_follows_the_shape_from_its_own_rate():
    class Mine(Recording):
        def configure_optimizers(self):
            optimizer = super().configure_optimizers()
            optimizer.add_param_group({"params": [torch.zeros(1, requires_grad=True)], "lr": 0.004})
            return optimizer

    fit(objective := Mine(linear()), colour_data(steps=2), trainer=ON_CPU)
    assert objective.seen() == pytest.approx([0.004, 0.002])


def test_a_wrapper_around_the_schedules_optimiser_keeps_its_rates():
    class Wrapper(torch.optim.Optimizer):
        def __init__(self, inner):
            super().__init__(inner.param_groups, inner.defaults)
            self.inner = inner

        def step(self, closure):
            return self.inner.step(closure)

    class Mine(Recording):
        def configure_optimizers(self):
            return Wrapper(super().configure_optimizers())

    fit(objective := Mine(linear()), colour_data(steps=2), trainer=ON_CPU)
    assert objective.seen() == pytest.approx([0.1, 0.05])


def test_fit_keeps_the_optimiser_keys_of_an_objectives_schedule(capsys):
    objective = Recording(linear(), schedule=Schedule(learning_rate=0.004, epochs=9))
    for momentum in (0.5, 0.6):
        fit(objective, colour_data(steps=2, momentum=momentum), trainer=ON_CPU)
        assert (objective.seen(), objective.seen("momentum")) == (pytest.approx([0.004, 0.002]), [momentum] * 2)
        assert "epochs=9, and the data's 1" in capsys.readouterr().out


def test_a_plain_trainer_anneals_over_the_datas_schedule_or_is_refused():
    quiet = {"accelerator": "cpu", "logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    objective, data = Recording(linear()), colour_data(steps=1, epochs=2, learning_rate=0.004)
    with pytest.raises(RstError, match="max_epochs=1"):
        pl.Trainer(max_epochs=5, **quiet).fit(objective, data)
    pl.Trainer(max_epochs=1, **quiet).fit(objective, data)
    assert objective.seen() == pytest.approx([0.004, 0.002])


@pytest.mark.parametrize("shape", [(6, 40), (40, 6)])
def test_orthogonalising_keeps_the_singular_vectors_and_evens_the_values(shape):
    matrix = torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    left, values, right = torch.linalg.svd(matrix, full_matrices=False)
    values = values / values.norm()
    for _ in range(4):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    torch.testing.assert_close(orthogonalised(matrix), left * values @ right, rtol=0, atol=1e-6)
    assert 0.6 < values.min() < values.max() < 1.25


@pytest.mark.parametrize("nesterov", [True, False])
def test_muon_is_orthogonalised_sgd_in_the_blocks_and_torchs_adamw_elsewhere(nesterov):
    ours, batch = small_network().double().to(memory_format=torch.channels_last), random_batch(dtype=torch.float64)
    theirs = copy.deepcopy(ours)
    muon = make_optimizer(ours, Schedule(optimizer="muon", learning_rate=0.02, weight_decay=0.05, nesterov=nesterov))
    kernels = {each: 0 for name, each in theirs.named_parameters() if "block" in name and each.dim() == 4}
    adamw = torch.optim.AdamW([each for each in theirs.parameters() if each not in kernels], 0.01, weight_decay=0)
    for _ in range(3):
        for network in (ours, theirs):
            network.zero_grad()
            torch.nn.functional.cross_entropy(network(batch.images), batch.labels).backward()
        muon.step()
        adamw.step()
        for kernel in kernels:
            kernels[kernel] = 0.9 * kernels[kernel] + kernel.grad
            direction = kernel.grad + 0.9 * kernels[kernel] if nesterov else kernels[kernel]
            update = orthogonalised(direction.reshape(len(kernel), -1)).reshape(kernel.shape)
            kernel.data = (1 - 0.02 * 0.05) * kernel.data - 0.02 * update
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    with pytest.raises(RstError, match="this network has none"):
        make_optimizer(linear(), Schedule(optimizer="muon"))
