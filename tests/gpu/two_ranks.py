"""One of two ranks that train every recipe on pretend GPUs. Its argument is how many GPUs it sees."""

import sys
from pathlib import Path

import torch
from pytorch_lightning.callbacks import LambdaCallback

from rst._cli import launch
from rst.config import Trainer
from rst.errors import RstError
from tests.gpu.pretend import pretend_cuda
from tests.gpu.recipes import RECIPES, forbidding_syncs, train


def train_together(recipe, world, folder):
    seen = {}

    def note(trainer, module):
        # As numbers, since they are sent to the other rank.
        weights = [parameter.detach().double().sum().item() for parameter in module.network.parameters()]
        seen.update(device=module.device, weights=weights, images=module.last_images[0].sum().item())

    # DDP rearranges its buckets in step 1.
    with forbidding_syncs(2) as callback:
        callbacks = [callback, LambdaCallback(on_train_end=note)]
        train(f"{recipe} trainer.devices=2", world, folder=folder, callbacks=callbacks)
    first, second = world.gather(seen)
    assert (first["device"], second["device"]) == (torch.device("cuda:0"), torch.device("cuda:1"))
    assert first["weights"] == second["weights"], recipe
    assert first["images"] != second["images"], recipe
    print("agreed:", recipe, flush=True)


def work(world):
    for number, recipe in enumerate(RECIPES):
        train_together(recipe, world, Path(str(number)))


if __name__ == "__main__":
    launch._LINGER_SECONDS = 0
    with pretend_cuda(*map(int, sys.argv[1:])):
        try:
            launch.run_on_ranks(Trainer(devices=2), work)
        except RstError as error:
            sys.exit(str(error))
