import copy

import pytest
import torch
from torch import nn

from rst._fast import tracing
from rst._fast.forward import check_fast_form, eval_forward, least_cpu_batch_size, run_form, takes_channels_last
from rst.models.pretrained import TimmNetwork


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def as_if_trained(network):
    """A fresh BatchNorm is the identity or zero, which would hide a wrong folding."""
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            for tensor in (layer.weight, layer.bias, layer.running_mean, layer.running_var):
                tensor.data.uniform_(0.5, 1)
    return network.double().eval()


def timm_network(name, **options):
    pytest.importorskip("timm")
    return as_if_trained(TimmNetwork(name, 5, **options))


def with_gradient(function, images):
    images = images.clone().requires_grad_()
    outputs = function(images)
    return outputs, torch.autograd.grad(outputs.square().sum(), images)[0]


@pytest.mark.parametrize("name", ["test_resnet", "test_efficientnet", "test_byobnet"])
def test_a_timm_network_is_folded_and_keeps_its_logits_and_gradients(name):
    network, images = timm_network(name), torch.rand(3, 3, 45, 38).double()
    before = copy.deepcopy(network.state_dict())
    assert check_fast_form(network, images) and takes_channels_last(network)
    assert (least_cpu_batch_size(network, 96, 96), least_cpu_batch_size(network, 224, 224)) == (32, 10)
    torch.testing.assert_close(with_gradient(eval_forward(network), images), with_gradient(network, images))
    torch.testing.assert_close(network.state_dict(), before, rtol=0, atol=0)


def test_a_transformer_or_a_modified_timm_network_runs_as_it_is():
    assert timm_network("test_vit").fast_form(torch.float32) is None
    network = timm_network("test_resnet")
    network.backbone.layer1[0].bn1.register_forward_hook(lambda _, __, output: -output)
    assert not check_fast_form(network, torch.rand(2, 3, 32, 32)) and least_cpu_batch_size(network, 96, 96) == 1


def test_a_timm_network_with_new_weights_compiles_nothing_again():
    graphs = []
    torch.compiler.reset()
    run = torch.compile(run_form, dynamic=False, fullgraph=True, backend=lambda graph, _: graphs.append(1) or graph)
    network, images = timm_network("test_resnet"), torch.rand(2, 3, 32, 32).double()
    for _ in range(2):
        network.backbone.layer1[0].conv1.weight.data.mul_(2)
        torch.testing.assert_close(eval_forward(network, run)(images), network(images))
    assert len(graphs) == 1


class Wired(nn.Module):
    def __init__(self, wiring):
        super().__init__()
        self.conv, self.norm, self.wiring = nn.Conv2d(3, 3, 3, padding=1), nn.BatchNorm2d(3), wiring

    def forward(self, images):
        return self.wiring(self.conv, self.norm, images)


@pytest.mark.parametrize(
    ("wiring", "pairs"),
    [
        (lambda conv, norm, x: norm(conv(x)), 1),
        (lambda conv, norm, x: norm(conv(x)).view(-1), 0),
        (lambda conv, norm, x: norm(conv(x).relu()), 0),
        (lambda conv, norm, x: norm(y := conv(x)) + y, 0),
        (lambda conv, norm, x: conv(norm(conv(x))), 0),
        (lambda conv, norm, x: norm(norm(conv(x))), 0),
        (lambda conv, norm, x: norm(conv(x)) + conv.weight.sum(), 0),
        (lambda conv, norm, x: norm(conv(x)) if x.sum() > 0 else x, 0),
    ],
)
def test_only_a_convolution_that_feeds_a_batchnorm_alone_is_folded(wiring, pairs):
    assert tracing.foldable_pairs(Wired(wiring)) == [("conv", "norm")] * pairs


@pytest.mark.parametrize("seed", range(24))
def test_a_strided_stem_of_any_shape_is_the_same_convolution(seed):
    torch.manual_seed(seed)
    kernel, padding, sides = (tuple(torch.randint(*span, (2,)).tolist()) for span in ((1, 8), (0, 4), (7, 12)))
    network = as_if_trained(nn.Sequential(nn.Conv2d(3, 4, kernel, 2, padding), nn.BatchNorm2d(4)))
    with torch.no_grad():
        folded = tracing.folded_copy(network, [("0", "1")], torch.float64)
    images = torch.rand(2, 3, *sides).double()
    torch.testing.assert_close(with_gradient(folded, images), with_gradient(network, images))
