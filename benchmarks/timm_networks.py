"""timm's networks with and without the fast path: a step of one-step adversarial training, and `evaluation=fast`.

The figures are processor seconds, and the two forms take turns.
"""

import copy
import statistics
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import nn

from benchmarks.tables import Row
from rst._runtime.hardware import keep_freed_memory
from rst._runtime.world import World
from rst.attacks import FGSM, Linf
from rst.data import Batch, load_test_set
from rst.evaluation import Suite, evaluate
from rst.models import load_model
from rst.models.pretrained import TimmNetwork
from rst.objectives import Madry

_SIDE, _CLASSES, _THREAT, _CPU = 96, 5, Linf(2 / 255), torch.device("cpu")


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--backbones", nargs="+", default=["resnet18"], help="for the section timm_networks")


def measure(options: Namespace) -> Iterator[Row]:
    """The evaluation needs `--checkpoint`, a timm network trained at 96 pixels, and `--data`, its image folders."""
    keep_freed_memory(_CPU)
    batch_size = options.batch or 50
    for name in options.backbones:
        steps = [training_step(network, batch_size) for network in _plain_and_fast(TimmNetwork(name, _CLASSES))]
        for step in steps:
            step()
        yield {"work": f"training step, {name}, batch {batch_size}", **_compare(steps, options.rounds)}
    if options.checkpoint and options.data:
        test = load_test_set("custom", options.data, image_size=_SIDE)
        suite = Suite("fast", examples=options.examples or 100, diagnostic_examples=0)
        runs = [
            partial(evaluate, network, test, _THREAT, suite, world=World(_CPU))
            for network in _plain_and_fast(load_model(options.checkpoint))
        ]
        yield {"work": f"evaluation=fast, {suite.examples} images", **_compare(runs, options.rounds)}


def training_step(network: nn.Module, batch_size: int) -> Callable[[], object]:
    objective = Madry(network, FGSM(_THREAT)).train()
    optimizer = torch.optim.AdamW(network.parameters())
    images = torch.rand(batch_size, 3, _SIDE, _SIDE).contiguous(memory_format=torch.channels_last)
    batch = Batch(images, torch.arange(batch_size) % _CLASSES, None, batch_size)

    def step() -> None:
        optimizer.zero_grad()
        objective.loss(batch, objective.attack(batch)).backward()
        optimizer.step()

    return step


def _plain_and_fast(network: nn.Module) -> tuple[nn.Module, nn.Module]:
    plain = copy.deepcopy(network)
    # A network with a hook counts as modified, and so gets no fast path.
    plain.register_forward_pre_hook(lambda module, inputs: None)
    return plain, network


def _compare(works: list[Callable[[], object]] | list[partial], rounds: int) -> Row:
    def seconds(work: Callable[[], object]) -> float:
        started = time.process_time()
        work()
        return time.process_time() - started

    plain, fast = map(statistics.median, zip(*([seconds(work) for work in works] for _ in range(rounds)), strict=True))
    return {"plain seconds": plain, "fast seconds": fast, "times as quick": plain / fast}
