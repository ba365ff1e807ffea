"""The training contenders: the same network, batch and 10-step attack, on random images."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.contenders import Turns
from rst.models.architectures import build_network

if TYPE_CHECKING:
    from rst.config import TrainConfig
    from rst.data import ImageSet

EPSILON, STEP_SIZE, STEPS = 8 / 255, 0.007, 10


def random_images(count: int) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(0)
    return random.integers(0, 256, (count, 32, 32, 3), dtype=np.uint8), random.integers(0, 10, count)


def labelled_images() -> "ImageSet":
    from rst.data import ImageSet

    return ImageSet(*random_images(8192))


def config_for(overrides: str) -> "TrainConfig":
    from rst._cli import compose
    from rst.config import TrainConfig
    from rst.config._schema import validate

    return validate(TrainConfig, compose("train", overrides.split()))


def ours(overrides: str, steps: int, device: str) -> None:
    """The student of `python -m rst.train OVERRIDES`, through the real Trainer and data path, with a pool."""
    import pytorch_lightning as pl

    from rst._runtime.hardware import keep_freed_memory, pick_device
    from rst._runtime.world import World
    from rst.data import Pool
    from rst.pipeline.build import build, build_batches
    from rst.pipeline.resolving import resolve_settings, student_training
    from rst.training import fit

    # Random labels need a low rate. An epoch's end would log a picture, and the guard would check the first step.
    settings = "schedule.learning_rate=0.01 schedule.epochs=1 schedule.epoch_size=1000000000 guard.enabled=false"
    config, labelled = config_for(f"{overrides} {settings}"), labelled_images()
    world, turns = World(pick_device(device)), Turns(device)
    keep_freed_memory(world.device)
    training = student_training(resolve_settings(config, world.device), len(labelled), world.device)
    objective = build(training, labelled).objective

    class TakeTurns(pl.Callback):
        def on_train_batch_end(self, trainer: pl.Trainer, *arguments: Any) -> None:
            if trainer.global_step % steps == 0:
                fast = objective.acceleration
                compile_seconds = None if fast.forward is None else fast.seconds_preparing
                turns.finish(steps, compile_seconds=compile_seconds, replayed=fast.replay is not None)

    data = build_batches(training, labelled, Pool(labelled, labelled.labels))
    fit(objective, data, guard=training.guard, trainer=training.trainer, world=world, callbacks=[TakeTurns()])


def next_to_nothing(num_classes: int) -> nn.Module:
    """With this network, a step is only what surrounds the network."""
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, num_classes))


def plain_loop(method: str, description: dict[str, Any], batch: int, steps: int, device: str) -> None:
    """As the published code bases train: float32, default flags and layout, eager, and PIL for every image."""
    from PIL import Image
    from torchvision import transforms

    images, labels = random_images(8192)
    augment = transforms.Compose(
        [transforms.RandomCrop(32, 4), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
    )

    class Images(torch.utils.data.Dataset):
        def __len__(self) -> int:
            return len(images)

        def __getitem__(self, row: int) -> tuple[Tensor, int]:
            return augment(Image.fromarray(images[row])), labels[row]

    def endless() -> Iterator[list[Tensor]]:
        on_gpu = device == "cuda"
        workers: dict[str, Any] = {"num_workers": 1, "multiprocessing_context": "fork"} if on_gpu else {}
        while True:
            yield from torch.utils.data.DataLoader(Images(), batch, True, pin_memory=on_gpu, drop_last=True, **workers)

    network, batches = build_network(description).to(device), endless()
    optimizer = torch.optim.SGD(network.parameters(), 0.01, 0.9, weight_decay=5e-4, nesterov=True)

    def divergence(attacked: Tensor, clean: Tensor) -> Tensor:
        return F.kl_div(attacked.log_softmax(1), clean.softmax(1), reduction="batchmean")

    def step(clean: Tensor, target: Tensor) -> None:
        network.eval()
        perturbed = clean + 0.001 * torch.randn_like(clean)
        for _ in range(STEPS):
            logits = network(perturbed.requires_grad_())
            loss = divergence(logits, network(clean)) if method == "trades" else F.cross_entropy(logits, target)
            perturbed = perturbed.detach() + STEP_SIZE * torch.autograd.grad(loss, perturbed)[0].sign()
            perturbed = perturbed.clamp(clean - EPSILON, clean + EPSILON).clamp(0, 1)
        network.train()
        if method == "trades":
            attacked, logits = network(perturbed), network(clean)
            loss = F.cross_entropy(logits, target) + 6 * divergence(attacked, logits)
        else:
            loss = F.cross_entropy(network(torch.cat([clean, perturbed])), target.repeat(2))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    def turn() -> None:
        for _ in range(steps):
            step(*(tensor.to(device) for tensor in next(batches)))

    Turns(device).repeat(turn, steps)


def art(method: str, description: dict[str, Any], batch: int, steps: int, device: str) -> None:
    """The Adversarial Robustness Toolbox. It does less: no augmentation, and its PGD-AT has no clean term."""
    from art.attacks.evasion import ProjectedGradientDescent
    from art.defences.trainer import AdversarialTrainer, AdversarialTrainerTRADESPyTorch
    from art.estimators.classification import PyTorchClassifier

    network = build_network(description)
    optimizer = torch.optim.SGD(network.parameters(), 0.01, 0.9, weight_decay=5e-4, nesterov=True)
    classifier = PyTorchClassifier(
        network,
        nn.CrossEntropyLoss(),
        (3, 32, 32),
        10,
        optimizer,
        clip_values=(0, 1),
        device_type="gpu" if device == "cuda" else "cpu",
    )
    attack = ProjectedGradientDescent(
        classifier, eps=EPSILON, eps_step=STEP_SIZE, max_iter=STEPS, num_random_init=1, batch_size=batch, verbose=False
    )
    trades = method == "trades"
    trainer = (
        AdversarialTrainerTRADESPyTorch(classifier, attack, 6) if trades else AdversarialTrainer(classifier, attack, 1)
    )
    images, labels = random_images(batch * steps)
    inputs, one_hot = np.ascontiguousarray(images.transpose(0, 3, 1, 2), np.float32) / 255, np.eye(10)[labels]
    Turns(device).repeat(lambda: trainer.fit(inputs, one_hot, batch_size=batch, nb_epochs=1), steps)
