"""A few tiny trainings that together use every row of every table of components.

A new row joins them by itself, except for an architecture, whose smallest form has to be named here.
"""

from contextlib import contextmanager
from importlib.util import find_spec
from itertools import cycle, islice

import numpy as np
import torch
from pytorch_lightning.callbacks import LambdaCallback

from rst._runtime.hardware import pick_device
from rst._runtime.world import World
from rst.attacks.building import _SEARCHES, _THREATS
from rst.config._training import OBJECTIVES
from rst.data import Pool
from rst.data.augment import AUGMENTATIONS
from rst.models.architectures import ARCHITECTURES
from rst.objectives import SemiSupervised
from rst.objectives.optimization import _OPTIMIZERS, _SHAPES
from rst.pipeline.build import build_batches, build_objective
from rst.pipeline.networks import start_network
from rst.training import fit
from tests.makers import colour_images, config_of, training_of

STEPS = 4
_SHARED = (
    f"experiment=rst_trades schedule.epochs=2 schedule.epoch_size={4 * STEPS} schedule.batch_size=8 "
    "schedule.learning_rate=0.001 attack.steps=1 attack.tries=2 objective.beta=0.5 data.crop_padding=1 "
    "guard.enabled=false"
)
_SMALLEST = {
    "wrn": ["model=wrn10_2_strided model.width=1"],
    "custom": ["model=custom model._target_=tests.gpu.recipes.plain_network"],
    "resnet": ["model=resnet18"],
    "preact_resnet": ["model=preact_resnet18"],
    "timm": ["model=timm model.backbone=test_resnet model.pretrained=false"] if find_spec("timm") else [],
    "whitening_net": ["model=whitening_net"],
    "slim_whitening_net": ["model=slim_whitening_net data.flip=true"],
    "linear_probe": [],
}
_OTHER_SETTINGS = [
    "averaging.decay=0.9 awp.enabled=true awp.start_epoch=0",
    "attack.ramp=0.9 pool.soft=true",
    "trainer.accumulate_grad_batches=2",
    "attack.batch_statistics=true",
]


def _recipes():
    attacks = [f"threat={name}" for name in _THREATS]
    attacks += [f"attack={name}" for name in _SEARCHES if name not in ("pgd", "worst_of")]
    tables = [
        attacks,
        [f"objective.name={name}" for name in OBJECTIVES if name != "standard"],
        [f"schedule.shape={name}" for name in _SHAPES],
        [f"data.augment=[{name}]" for name in AUGMENTATIONS],
    ]
    # Optimisers that take longer than SGD are tried on a small network.
    networks = [f"model=wrn10_1 schedule.optimizer={name}" for name in _OPTIMIZERS if name != "sgd"]
    tables.append(networks + [network for name in ARCHITECTURES for network in _SMALLEST[name]])
    recipes = [" ".join(rows) for rows in islice(zip(*map(cycle, tables), strict=True), max(map(len, tables)))]
    recipes[: len(_OTHER_SETTINGS)] = map(" ".join, zip(recipes, _OTHER_SETTINGS, strict=False))
    return [*recipes, "objective.name=standard model=wrn10_1"]


RECIPES = _recipes()


def plain_network(num_classes):
    layers = [torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4), torch.nn.Dropout(), torch.nn.Flatten()]
    return torch.nn.Sequential(*layers, torch.nn.Linear(144, num_classes))


def prepared(recipe, world=None):
    """The objective and the data, as the pipeline would make them, and `fit`'s other arguments."""
    words = f"{_SHARED} {recipe}"
    world = world or World(pick_device(config_of(words).trainer.accelerator))
    training = training_of(words, 30, world.device)
    labelled, extra = colour_images(30), colour_images(60, seed=1)
    pool = Pool(extra, extra.labels, np.eye(3, dtype=np.float32)[extra.labels])
    network = start_network(training.model, labelled, training.seed, "student").network
    objective = build_objective(training, network)
    if isinstance(objective, SemiSupervised):
        # It waits for the GPU once, when the pool joins, and only the first step may do that here.
        objective.supervised_start = 0
    if objective.needs_teacher:
        torch.manual_seed(0)
        objective.use_teacher(plain_network(labelled.num_classes))
    data = build_batches(training, labelled, pool)
    return objective, data, {"trainer": training.trainer, "world": world, "guard": training.guard}


def train(recipe, world=None, **options):
    objective, data, arguments = prepared(recipe, world)
    return fit(objective, data, **arguments, **options).network


@contextmanager
def forbidding_syncs(*steps):
    """A callback under which the host may not wait for the GPU in these steps, counted from 0, or for their batches.

    The first step prepares, and the last one logs.
    """

    def switch(trainer, *arguments):
        torch.cuda.set_sync_debug_mode("error" if trainer.global_step in steps else "default")

    try:
        yield LambdaCallback(on_train_batch_end=switch)
    finally:
        torch.cuda.set_sync_debug_mode("default")
