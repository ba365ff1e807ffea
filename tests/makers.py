"""Small networks, batches and runs for the tests."""

import numpy as np
import pytest
import torch

from rst._cli import compose
from rst.config import Schedule, TrainConfig
from rst.config._schema import validate
from rst.data import Batch, ImageDataModule, ImageSet, Pool
from rst.models import WideResNet


def small_network(seed=0, depth=10, width=1, **options):
    """With BatchNorm statistics and parameters that are not the trivial initial ones."""
    torch.manual_seed(seed)
    network = WideResNet(depth, width, **options)
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            for values in (layer.running_mean, layer.bias.data):
                values.normal_(0, 0.2)
            for values in (layer.running_var, layer.weight.data):
                values.uniform_(0.5, 1.5)
    return network


def random_batch(size=8, side=8, labelled=4, dtype=torch.float32):
    generator = torch.Generator().manual_seed(1)
    images = torch.randint(256, (size, 3, side, side), generator=generator).to(dtype) / 255
    labels = torch.randint(10, (size,), generator=generator)
    probabilities = torch.randn(size, 10, generator=generator).to(dtype).softmax(1)
    return Batch(images.contiguous(memory_format=torch.channels_last), labels, probabilities, labelled)


def colour_images(count, side=8, seed=0):
    """Three classes that are easy to learn: the class is the brighter channel."""
    random = np.random.default_rng(seed)
    labels = np.arange(count) % 3
    images = random.integers(0, 128, (count, side, side, 3)) + 100 * np.eye(3, dtype=int)[labels][:, None, None]
    return ImageSet(images.astype(np.uint8), labels)


def colour_data(steps=4, epochs=1, batch_size=16, side=8, test=None, **schedule):
    pool = colour_images(60, side, seed=1)
    schedule = Schedule(epochs=epochs, epoch_size=steps * batch_size, batch_size=batch_size, **schedule)
    pseudo_labelled = Pool(pool, pool.labels, np.eye(3, dtype=np.float32)[pool.labels])
    return ImageDataModule(colour_images(30, side), pseudo_labelled, schedule=schedule, crop_padding=1, test=test)


def config_of(overrides):
    return validate(TrainConfig, compose("train", overrides.split()))


def resolved(overrides):
    from rst.pipeline.resolving import resolve_settings

    return resolve_settings(config_of(overrides), torch.device("cpu"))


def training_of(overrides, labelled=100, device="cpu"):
    """The student's `Training` in that command."""
    from rst.pipeline.resolving import resolve_settings, student_training

    device = torch.device(device)
    return student_training(resolve_settings(config_of(overrides), device), labelled, device)


def smoke_overrides(folder, overrides=""):
    return (
        "budget=smoke data=digits pool=heldout data.subsample=10 logger=csv trainer.accelerator=cpu "
        f"evaluation.diagnostic_examples=0 runs_root={folder}/runs cache_dir={folder}/cache {overrides}"
    )


def smoke_run(folder, overrides):
    from rst.pipeline import run_experiment

    return run_experiment(config_of(smoke_overrides(folder, overrides)))


def same_weights(first, second):
    from safetensors.torch import load_file

    first, second = load_file(first), load_file(second)
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)


def save_small_backbone(folder):
    """A ViT of one layer with random weights, which was made for 224 pixels, for `local-dir:FOLDER`."""
    timm = pytest.importorskip("timm")
    torch.manual_seed(0)
    size = {"depth": 1, "embed_dim": 24}
    network = timm.create_model("vit_tiny_patch16_224", **size)
    timm.models._hub.save_for_hf(network, folder, model_args=size, safe_serialization=True)
