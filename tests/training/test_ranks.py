"""Two CPU ranks in one pair of processes, since each costs seconds to start."""

import os
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch import nn

from rst._runtime.world import World
from rst.attacks import FGSM, Linf
from rst.config import Trainer
from rst.errors import RstError
from rst.objectives import Mart, Standard
from rst.training import fit
from tests.makers import colour_data
from tests.pipeline.commands import Command, srun_variables
from tests.training import test_guard


class SpareHead(nn.Sequential):
    def __init__(self):
        torch.manual_seed(0)
        super().__init__(nn.Flatten(), nn.Linear(192, 8), nn.Tanh(), nn.Linear(8, 8), nn.Linear(8, 3), nn.Linear(8, 3))

    def forward(self, images):
        return self[4](self[3](self[2](self[1](self[0](images)))))


class SpareLayer(Standard):
    """Its unused layer is outside the network, where no trial finds it."""

    def __init__(self):
        super().__init__(nn.Sequential(nn.Flatten(), nn.Linear(192, 3)))
        self.spare = nn.Linear(1, 1)


def one_rank(rank, folder):
    os.environ.update(MASTER_ADDR="127.0.0.1", RANK=str(rank), LOCAL_RANK=str(rank))
    os.environ.update(WORLD_SIZE="2", LOCAL_WORLD_SIZE="2", GROUP_RANK="0")
    dist.init_process_group("gloo")

    def on_two(**keys):
        trainer = Trainer(accelerator="cpu", precision="32-true", devices=2, **keys)
        return {"trainer": trainer, "world": World(torch.device("cpu"), rank, 2)}

    found = {}
    for parts in (1, 2):
        objective = Mart(SpareHead(), FGSM(Linf(0.03), noise=0), awp_gamma=0.01, awp_start_epoch=0)
        data = colour_data(optimizer="muon", learning_rate=0.02)
        found[parts] = fit(objective, data, **on_two(accumulate_grad_batches=parts)).network.state_dict()
    fitted, found["steps"] = test_guard.train(folder / "unbroken", **on_two())
    with pytest.raises(ZeroDivisionError):
        test_guard.train(folder / "broken", crash_at=7, checkpoint_minutes=1e-9, **on_two())
    found["guarded"] = [
        each.network.state_dict() for each in (fitted, test_guard.train(folder / "broken", **on_two())[0])
    ]
    with pytest.raises(RstError, match=r"\+trainer.strategy=ddp_find_unused_parameters_true"):
        fit(SpareLayer(), colour_data(), **on_two())
    torch.save(found, folder / f"{rank}.pt")
    dist.destroy_process_group()


@pytest.mark.slow
def test_accumulation_unused_parameters_and_the_guard_on_two_ranks(tmp_path):
    port = {"MASTER_PORT": srun_variables(1)[0]["MASTER_PORT"]}
    for command in [Command("tests.training.test_ranks", [str(rank)], tmp_path, port) for rank in range(2)]:
        command.finish()
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    torch.testing.assert_close(first[2], first[1], rtol=0, atol=1e-4)
    assert not torch.equal(first[1]["3.weight"], SpareHead()[3].weight)
    assert first["steps"] == [(step, 1) for step in range(8)] + [(step, 2) for step in range(4, 12)]
    torch.testing.assert_close(*first["guarded"], rtol=0, atol=0)


if __name__ == "__main__":
    one_rank(int(sys.argv[1]), Path())
