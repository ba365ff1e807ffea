import copy
import pickle

import pytest
import torch
from torch import nn

from rst._fast.forward import can_replay, check_fast_form, chunk_size, eval_forward, run_form, takes_channels_last
from rst.models import WideResNet
from tests.makers import random_batch, small_network

IMAGES = random_batch(size=3).images


def uses_fast_form(network):
    calls = []
    eval_forward(network, lambda form, images: calls.append(1) or form(images))(IMAGES)
    return bool(calls)


def with_gradient(forward):
    images = IMAGES.clone().requires_grad_()
    logits = forward(images)
    return logits, torch.autograd.grad(logits.square().sum(), images)[0]


class Doubling(nn.Module):
    def forward(self, weight):
        return 2 * weight


class Inverting(WideResNet):
    def forward(self, images):
        return super().forward(1 - images)


class Renamed(WideResNet):
    pass


CHANGES = {
    "pre-hook": lambda n: n.register_forward_pre_hook(lambda _, inputs: (1 - inputs[0],)),
    "inner hook": lambda n: n.block2["layer"][0].conv1.register_forward_hook(lambda _, __, output: -output),
    "backward hook": lambda n: n.fc.register_full_backward_hook(lambda _, inputs, __: (-inputs[0],)),
    "replaced": lambda n: setattr(n, "conv1", nn.Conv2d(3, 16, 3, padding=2, dilation=2).eval()),
    "added": lambda n: n.block1["layer"].append(nn.Tanh().eval()),
    "patched": lambda n: setattr(n.bn1, "forward", torch.sin),
    "parametrised": lambda n: nn.utils.parametrize.register_parametrization(n.conv1, "weight", Doubling()),
    "subclass": lambda n: setattr(n, "__class__", Inverting),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_modified_network_runs_as_it_is(change):
    network = small_network().eval()
    assert uses_fast_form(network) and can_replay(network) and takes_channels_last(network)
    CHANGES[change](network)
    assert not (uses_fast_form(network) or can_replay(network) or takes_channels_last(network))
    torch.testing.assert_close(with_gradient(eval_forward(network)), with_gradient(network))


def test_a_global_hook_or_train_mode_sets_the_fast_form_aside_for_its_time():
    network = small_network()
    assert not uses_fast_form(network)
    with nn.modules.module.register_module_forward_hook(lambda *_: None):
        assert not uses_fast_form(network.eval())
    assert uses_fast_form(network)


def test_copies_and_plain_subclasses_keep_the_fast_form():
    network = small_network().eval()
    assert all(
        map(uses_fast_form, (copy.deepcopy(network), pickle.loads(pickle.dumps(network)), Renamed(10, 1).eval()))
    )
    assert chunk_size(WideResNet(10, 2), torch.empty(1, 3, 32, 32)) == 32
    assert chunk_size(nn.Flatten(), IMAGES) is None


class Offering(nn.Linear):
    def __init__(self, error):
        super().__init__(192, 4)
        self.error = error

    def forward(self, images):
        return super().forward(images.view(len(images), -1))

    def fast_form(self, dtype):
        return lambda images: images.view(len(images), -1) @ self.weight.T + self.bias + self.error


def test_a_users_fast_form_is_used_only_if_it_is_right():
    assert uses_fast_form(Offering(0).eval())
    wrong = Offering(0.1).eval()
    with pytest.warns(UserWarning, match="Offering.fast_form"):
        assert torch.equal(eval_forward(wrong)(IMAGES), wrong(IMAGES.contiguous()))
    assert not uses_fast_form(wrong)


def test_the_check_notices_a_changed_attribute_and_keeps_the_mode():
    network = small_network()
    assert check_fast_form(network, IMAGES) and network.training
    network.conv1.padding_mode = "circular"
    with pytest.warns(UserWarning, match="fast_form"):
        assert not check_fast_form(network, IMAGES)
    assert not uses_fast_form(network.eval())


def test_new_weights_compile_nothing_again():
    graphs = []
    torch.compiler.reset()
    run = torch.compile(run_form, dynamic=False, fullgraph=True, backend=lambda graph, _: graphs.append(1) or graph)
    network = small_network(mean=[0.5] * 3, std=[0.2] * 3).eval()
    for _ in range(2):
        network.conv1.weight.data.mul_(2)
        torch.testing.assert_close(eval_forward(network, run)(IMAGES), network(IMAGES))
    assert len(graphs) == 1
