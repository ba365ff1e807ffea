"""PGD evaluation (40 steps of 0.01, 5 restarts, float32) beside torchattacks and foolbox."""

import sys
from argparse import Namespace
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.contenders import Turns, race

STEPS, STEP_SIZE, RESTARTS = 40, 0.01, 5


def measure(options: Namespace) -> list[dict[str, Any]]:
    if not (options.checkpoint and options.data):
        return [{"work": "PGD evaluation", "note": "not measured: give --checkpoint FILE and --data CIFAR10"}]
    examples = options.examples or (2000 if options.device == "cuda" else 200)
    shared = {name: getattr(options, name) for name in ("checkpoint", "data", "device", "epsilon")}
    names = ["rst", *(["torchattacks", "foolbox"] if options.peers else [])]
    contenders = {
        name: (
            sys.executable if name == "rst" else options.peers,
            "benchmarks.evaluation:contend",
            shared | {"name": name, "examples": examples},
        )
        for name in names
    }
    results = race(contenders, options.rounds)
    best_peer = min((result.median for result in results[1:] if not result.failed), default=None)
    return [
        {"work": f"PGD evaluation, {examples} images", "contender": result.name}
        | (
            {"note": "failed"}
            if result.failed
            else {
                "seconds": result.median,
                "spread %": 100 * result.spread,
                "times fastest peer": best_peer and best_peer / result.median,
                "robust %": 100 * result.facts["robust"],
                "peak GB": result.facts["peak_gb"],
            }
        )
        for result in results
    ]


def contend(name: str, checkpoint: str, data: str, device: str, epsilon: float, examples: int) -> None:
    from rst.data import load_test_set
    from rst.data.splits import random_sample
    from rst.models import load_model

    model = load_model(checkpoint).to(device, memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    test = random_sample(load_test_set("cifar10", data), examples)

    def ours(count: int) -> float:
        from rst._runtime.hardware import keep_freed_memory, pick_device
        from rst._runtime.world import World
        from rst.attacks import Linf
        from rst.evaluation import Suite, evaluate

        keep_freed_memory(torch.device(device))
        suite = Suite("pgd", steps=STEPS, step_size=STEP_SIZE, restarts=RESTARTS, diagnostic_examples=0)
        images = test.subset(np.arange(count))
        return evaluate(model, images, Linf(epsilon), suite, world=World(pick_device(device))).robust_accuracy

    def peer(count: int) -> float:
        """Used as well as it can be: each restart gets only the images that are still right."""
        attack = _peer_attack(name, model, epsilon, device)
        images = torch.from_numpy(test.take(np.arange(count))).permute(0, 3, 1, 2).contiguous().to(device) / 255
        labels = torch.tensor(test.labels, device=device)[:count]
        size = 512 if device == "cuda" else 64
        for restart in range(RESTARTS + 1):
            right = []
            for part, target in zip(images.split(size), labels.split(size), strict=True):
                tried = attack(part, target) if restart and len(part) else part
                with torch.no_grad():
                    right.append(model(tried).argmax(1) == target)
            images, labels = images[torch.cat(right)], labels[torch.cat(right)]
        return len(images) / count

    run, turns = ours if name == "rst" else peer, Turns(device)
    run(len(test) if device == "cuda" else min(16, len(test)))
    turns.finish()
    turns.repeat(lambda: {"robust": run(len(test))})


def _peer_attack(name: str, model: nn.Module, epsilon: float, device: str) -> Callable[[Tensor, Tensor], Tensor]:
    if name == "torchattacks":
        import torchattacks

        return torchattacks.PGD(model, eps=epsilon, alpha=STEP_SIZE, steps=STEPS, random_start=True)
    import foolbox

    wrapped = foolbox.PyTorchModel(model, bounds=(0, 1), device=device)
    attack = foolbox.attacks.LinfPGD(abs_stepsize=STEP_SIZE, steps=STEPS)
    return lambda images, labels: attack.run(wrapped, images, labels, epsilon=epsilon)
