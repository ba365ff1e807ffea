import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from rst._fast.forward import eval_forward
from rst.errors import RstError
from rst.models import WideResNet
from tests.makers import random_batch, small_network


@pytest.mark.parametrize(("depth", "width", "count"), [(28, 10, 36_479_194), (40, 2, 2_243_546)])
def test_published_parameter_counts(depth, width, count):
    with torch.device("meta"):
        assert sum(parameter.numel() for parameter in WideResNet(depth, width).parameters()) == count


def test_an_impossible_depth_is_refused():
    with pytest.raises(RstError, match="WRN-12-1"):
        WideResNet(12, 1)


@pytest.mark.parametrize("side", [8, 13])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"stem": "strided", "activation": "silu"},
        {"lineage": "deepmind", "mean": [0.4, 0.5, 0.6], "std": [0.2, 0.3, 0.4]},
    ],
)
def test_folding_keeps_logits_and_input_gradients(options, side):
    network = small_network(**options).double().eval()
    images = random_batch(side=side, dtype=torch.float64).images.requires_grad_()
    results = []
    for forward in (network, eval_forward(network)):
        logits = forward(images)
        results.append((logits, torch.autograd.grad(logits.square().sum(), images)[0]))
    torch.testing.assert_close(*results, rtol=0, atol=1e-12)


def test_a_network_past_the_limit_is_refused_before_it_is_built():
    with pytest.raises(RstError, match="limit of 2,000,000,000"):
        WideResNet(1000, 64)


def test_the_strided_stem_leaves_a_quarter_of_the_arithmetic():
    def flops(network):
        with FlopCounterMode(display=False) as counter:
            network(torch.zeros(1, 3, 32, 32))
        return counter.get_total_flops()

    assert flops(WideResNet(10, 2, stem="strided")) == pytest.approx(flops(WideResNet(10, 1)), rel=0.05)
