import pytest
import pytorch_lightning as pl
import torch
from torch.optim import lr_scheduler

from rst.config import Schedule, Trainer
from rst.errors import RstError
from rst.objectives import Standard
from rst.objectives.optimization import make_optimizer, set_rates
from rst.training import fit
from tests.makers import colour_data, small_network

ON_CPU = Trainer(accelerator="cpu", precision="32-true")


def linear():
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(192, 3))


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
