import pytest
import torch
from torch import nn

from rst._fast.forward import eval_forward
from rst.errors import RstError
from rst.models.checking import check_classes, check_network
from tests.makers import small_network

SHAPE = (8, 8, 3)


class Written(nn.Module):
    """A linear layer under the forward pass that a test gives it."""

    def __init__(self, function):
        super().__init__()
        self.layer, self.function = nn.Sequential(nn.Flatten(), nn.Linear(192, 4)), function

    def forward(self, images):
        return self.function(self, images)


@pytest.mark.parametrize(
    ("function", "cause", "excuse"),
    [
        (lambda n, x: n.layer(x[:, :1]), "images of 8×8×3", None),
        (lambda n, x: {"logits": n.layer(x)}, "logits .* not a dict", None),
        (lambda n, x: n.layer(x).squeeze().log_softmax(1), "one image", None),
        (lambda n, x: n.layer(x.sub_(0.5)), "changes its input", {"gradients": False, "training": True}),
        (lambda n, x: n.layer(x.detach()), "no gradient for its input", {"gradients": False, "training": True}),
        (lambda n, x: (n.layer(x),) if n.training else n.layer(x), "train mode too", {"train_logits": False}),
        (lambda n, x: n.layer(x[:, :1] if n.training else x), "fails in train mode", {"training": False}),
    ],
)
def test_a_fault_is_named_where_the_run_would_meet_it(function, cause, excuse):
    with pytest.raises(RstError, match=cause):
        check_network(Written(function), SHAPE, training=True)
    if excuse:
        assert check_network(Written(function), SHAPE, **{"training": True} | excuse).classes == 4


def test_a_squeezed_batch_gets_its_axis_back():
    network = Written(lambda n, x: n.layer(x).squeeze()).eval()
    assert check_network(network, SHAPE).classes == 4
    assert eval_forward(network)(torch.rand(1, 3, 8, 8)).shape == (1, 4)


def test_the_check_finds_unused_parameters_and_leaves_no_trace():
    network = nn.Sequential(small_network(), nn.Dropout())
    network.spare = nn.Parameter(torch.ones(1))
    network[0].bn1.eval()
    before, random = {key: value.clone() for key, value in network.state_dict().items()}, torch.get_rng_state()
    assert check_network(network, SHAPE, training=True) == (10, ["spare"])
    torch.testing.assert_close(network.state_dict(), before, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), random)
    assert network.training and not network[0].bn1.training
    assert all(parameter.grad is None for parameter in network.parameters())


@pytest.mark.filterwarnings("ignore")
def test_scripted_and_lazy_networks_pass():
    scripted = torch.jit.script(nn.Sequential(nn.BatchNorm2d(3), nn.Flatten(), nn.Linear(192, 4)))
    assert check_network(scripted, SHAPE, training=True).classes == 4
    assert not scripted.state_dict()["0.running_mean"].any()
    lazy = nn.Sequential(nn.LazyBatchNorm2d(), nn.Flatten(), nn.LazyLinear(4))
    assert check_network(lazy, SHAPE, training=True).classes == 4


def test_class_counts():
    check_classes("It", 10, 3, spare=True)
    for outputs, spare in ((10, False), (2, True)):
        with pytest.raises(RstError, match=f"It has {outputs} classes, but the data has 3"):
            check_classes("It", outputs, 3, spare=spare)
