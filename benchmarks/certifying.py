"""Certifying one radius with early stopping, beside the fixed 10,000 draws. It counts passes, not time."""

from argparse import Namespace
from typing import Any

import torch
from torch import nn

from rst._runtime.hardware import pick_device
from rst._runtime.world import World
from rst.attacks import L2, GaussianNoise
from rst.config import Schedule
from rst.data import ImageDataModule, load_dataset
from rst.evaluation import Evaluation, Suite, evaluate
from rst.objectives import Trades
from rst.training import fit

# The middle one covers ℓ∞ 2/255 on CIFAR-10.
RADII = (0.25, 0.435, 0.6)


def measure(options: Namespace) -> list[dict[str, Any]]:
    digits, world = load_dataset("digits"), World(pick_device(options.device))
    torch.manual_seed(0)
    network = nn.Sequential(nn.Flatten(), nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
    schedule = Schedule(epochs=1, epoch_size=128_000, batch_size=128, learning_rate=0.03)
    data = ImageDataModule(digits.train, schedule=schedule, crop_padding=0, flip=False)
    fit(Trades(network, GaussianNoise(), schedule=schedule), data, world=world)

    def certify(radius: float, early_stop: bool) -> Evaluation:
        suite = Suite("certify", batch_size=4096, options={"early_stop": early_stop})
        return evaluate(network, digits.test, L2(radius), suite, world=world)

    # The fixed number of draws gives every radius at once.
    fixed = certify(0, early_stop=False)
    rows = []
    for radius in RADII:
        early = certify(radius, early_stop=True)
        rows.append(
            {
                "work": f"{fixed.examples} digits, ℓ2 radius {radius}",
                "fixed: certified %": 100 * float((fixed.columns["radius"] >= radius).mean()),
                "early: certified %": 100 * early.robust_accuracy,
                "fixed: standard %": 100 * fixed.standard_accuracy,
                "early: standard %": 100 * early.standard_accuracy,
                "fixed: passes an image": fixed.passes / fixed.examples,
                "early: passes an image": early.passes / early.examples,
                "share of the passes": early.passes / fixed.passes,
            }
        )
    return rows
