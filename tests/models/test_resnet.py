import pytest
import torch

from rst._fast.forward import can_replay, check_fast_form, eval_forward
from rst.errors import RstError
from rst.models import PreActResNet, ResNet
from tests.makers import random_batch


# The counts that the field's CIFAR-10 code prints.
@pytest.mark.parametrize(
    ("kind", "depth", "count"), [(ResNet, 18, 11_173_962), (ResNet, 50, 23_520_842), (PreActResNet, 18, 11_172_170)]
)
def test_published_parameter_counts(kind, depth, count):
    with torch.device("meta"):
        assert sum(parameter.numel() for parameter in kind(depth).parameters()) == count


@pytest.mark.parametrize("kind", [ResNet, PreActResNet])
def test_an_impossible_depth_is_refused(kind):
    with pytest.raises(RstError, match="ResNet-28"):
        kind(28)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (ResNet, {"depth": 18, "mean": [0.4, 0.5, 0.6], "std": [0.2, 0.3, 0.4]}),
        (ResNet, {"depth": 50}),
        (PreActResNet, {}),
        (PreActResNet, {"shortcut": "input", "last_norm": False}),
        (PreActResNet, {"lineage": "deepmind"}),
    ],
)
def test_folding_keeps_logits_and_input_gradients(kind, options):
    torch.manual_seed(0)
    network = kind(**options).double().eval().requires_grad_(False)
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            for values in (layer.running_mean, layer.bias, layer.running_var, layer.weight):
                values.add_(0.2 * torch.randn_like(values).clamp(-2, 2))
    images = random_batch(size=2, side=6, dtype=torch.float64).images.requires_grad_()
    assert check_fast_form(network, images) and can_replay(network)
    results = []
    for forward in (network, eval_forward(network)):
        logits = forward(images)
        results.append((logits, torch.autograd.grad(logits.square().sum(), images)[0]))
    torch.testing.assert_close(*results, rtol=0, atol=1e-11)
