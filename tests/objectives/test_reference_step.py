"""One float64 training step against values that the authors' code computed."""

import numpy as np
import pytest
import torch

from rst.attacks import PGD, Linf, Spatial
from rst.data import Batch
from rst.models import WideResNet
from rst.pipeline.build import build_objective
from tests.makers import training_of


@pytest.fixture(scope="module")
def reference(reference_data):
    return {name: torch.from_numpy(value) for name, value in np.load(reference_data / "steps.npz").items()}


@pytest.mark.parametrize("experiment", ["rst_trades", "rst_pgd_at", "robust_consistency", "mart"])
def test_a_preset_takes_the_authors_step(reference, experiment, monkeypatch):
    network = WideResNet(10, 1)
    network.load_state_dict({k.removeprefix("weights/"): v for k, v in reference.items() if k.startswith("weights/")})
    # The reference has λn = 0.2 for PGD-AT, which is what a fifth of the labels gives.
    training = training_of(f"experiment={experiment} data.subsample=5 compile=false")
    objective = build_objective(training, network.double())
    assert objective.search == PGD(Linf(8 / 255), 10, 0.007)
    monkeypatch.setattr(torch, "randn_like", lambda images: reference["start_noise"].double())
    labels = reference["labels"].clone()
    if experiment == "robust_consistency":
        labels[4:] = -1

    loss = objective.training_step(Batch(reference["images"].double() / 255, labels, None, 4), 0)
    loss.backward()

    ours = {"loss": loss, "perturbed": objective.last_images[1], "after/bn1.running_mean": network.bn1.running_mean}
    ours |= {f"grad/{name}": parameter.grad for name, parameter in network.named_parameters()}
    expected = {k.removeprefix(f"{experiment}/"): v for k, v in reference.items() if k.startswith(f"{experiment}/")}
    assert len(expected) == 7
    for name, value in expected.items():
        torch.testing.assert_close(ours[name], value, rtol=0, atol=1e-9, msg=name)


def test_rotations_and_shifts_are_the_authors(reference):
    moved = Spatial.transform(reference["images"][:4] / 255, reference["spatial/angles"], reference["spatial/shifts"])
    torch.testing.assert_close(moved, reference["spatial/images"], rtol=0, atol=2e-5)
