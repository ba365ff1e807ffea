"""Networks that cannot be deep-copied, that refuse train() and eval(), or that normalise their own input."""

import threading
from contextlib import nullcontext

import pytest
import torch
from torch import nn
from torch.nn.utils import prune

from rst._runtime.networks import copy_network
from rst.attacks import PGD, Linf
from rst.errors import RstError
from rst.models.checking import check_network, require_normalised_once
from rst.models.layers import Standardize
from tests.evaluation.toys import Wrapped, as_floats, exactly_robust, linear_problem, run

THREAT = Linf(4 / 255)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "wrap", [nn.utils.weight_norm, nn.utils.spectral_norm, lambda layer: prune.l1_unstructured(layer, "weight", 0.5)]
)
def test_a_network_with_computed_weights_is_copied(wrap):
    model, test = linear_problem(3, count=20)
    wrap(model[1])
    images = as_floats(test)
    model(images)
    copied, expected = copy_network(model.eval()), model(images)
    for parameter in model.parameters():
        parameter.data.add_(1)
    assert torch.equal(copied(images), expected)
    # An evaluation copies a network that is not in float32.
    in_float32 = run(copied, test, THREAT, name="fast").robust.tolist()
    copied.double()(images.double())
    assert run(copied, test, THREAT, name="fast").robust.tolist() == in_float32


def test_a_network_that_no_one_can_copy_is_named():
    model = nn.Linear(2, 2)
    model.lock = threading.Lock()
    with pytest.raises(RstError, match=r"Cannot copy the network, a Linear: .*lock"):
        copy_network(model)


def exported(model, any_batch=True):
    shapes = ({0: torch.export.Dim("batch")},) if any_batch else None
    return torch.export.export(model, (torch.rand(2, 3, 6, 6),), dynamic_shapes=shapes).module()


def test_an_exported_program_is_attacked_and_evaluated_but_not_trained():
    model, test = linear_problem(3, count=40)
    program = nn.Sequential(exported(model.eval()), nn.Dropout(0.9))
    assert run(program, test, THREAT, name="fast").robust.tolist() == exactly_robust(model, test, 4 / 255).tolist()
    images = as_floats(test)
    attacked = PGD.for_training(THREAT)(program, images, torch.tensor(test.labels))
    assert THREAT.distance(attacked, images).max() == pytest.approx(4 / 255, abs=1e-6) and program[1].training
    with pytest.raises(RstError, match="evaluated, but not trained"):
        check_network(program, (6, 6, 3), training=True)


def test_a_program_that_was_exported_for_training_or_one_batch_size_is_refused():
    model, test = linear_problem(3, count=4)
    with pytest.raises(RstError, match="batches of any size"):
        run(exported(model, any_batch=False), test, THREAT)
    with pytest.raises(RstError, match="exported in train mode"):
        run(exported(nn.Sequential(nn.BatchNorm2d(3), model)), test, THREAT)


@pytest.mark.parametrize(
    ("ours", "theirs", "is_twice"),
    [
        (Standardize([0.3], [0.4]), lambda model, images: model(2 * images - 1), True),
        (Standardize([0.3], [0.4]), lambda model, images: model(images.flip(3)), False),
        (Standardize([0.0], [1.0]), lambda model, images: model(2 * images - 1), False),
    ],
)
def test_normalising_twice_is_refused(ours, theirs, is_twice):
    network = nn.Sequential(ours, Wrapped(linear_problem()[0], theirs))
    with pytest.raises(RstError, match="twice") if is_twice else nullcontext():
        require_normalised_once(network, (6, 6, 3))
    assert not any(module._forward_pre_hooks for module in network.modules())
