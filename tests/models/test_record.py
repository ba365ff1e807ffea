"""What a model's file records besides its weights: its options, how it is fed, and the images that it learnt from."""

import inspect
import json

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

from rst.data import ImageSet
from rst.data.learnt import LearntImages
from rst.errors import RstError
from rst.models import WideResNet, load_model, save_model
from rst.models.architectures import ARCHITECTURES, build_network, completed
from rst.models.loading import load_checkpoint
from rst.models.teaching import as_teacher
from tests.evaluation.toys import as_floats
from tests.makers import colour_images, small_network

IMAGES = torch.rand(3, 3, 8, 8, generator=torch.Generator().manual_seed(0))
GAIN = 1


@pytest.fixture
def file(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.mark.parametrize("architecture", ["wrn", "resnet", "preact_resnet", "whitening_net", "slim_whitening_net"])
def test_every_option_of_a_network_is_in_its_description_and_has_a_value_for_older_files(architecture):
    with torch.device("meta"):
        described = ARCHITECTURES[architecture].build().description
    options = inspect.signature(ARCHITECTURES[architecture].build).parameters.keys() - {"mean", "std"}
    assert options <= described.keys() == completed({"architecture": architecture}).keys()


def test_an_older_file_keeps_its_function_when_a_default_changes(file, monkeypatch):
    model = small_network().eval()
    header = {"format": 1, "model": {"architecture": "wrn", "depth": 10, "width": 1, "num_classes": 10}}
    safetensors.torch.save_file(model.state_dict(), file, {"rst": json.dumps(header)})
    for key, value in {"lineage": "deepmind", "per_image": True, "stem": "strided"}.items():
        monkeypatch.setitem(WideResNet.__init__.__kwdefaults__, key, value)
    assert torch.equal(load_model(file)(IMAGES), model(IMAGES)) and load_checkpoint(file).learnt is None


@pytest.mark.parametrize("count", [0, 1000, 4_000_001])
def test_the_learnt_images_survive_saving_and_saving_again(file, count):
    model, hashes = small_network(), np.arange(count, dtype=np.uint64) * np.uint64(2**41 + 1)
    save_model(model, file, learnt=LearntImages(hashes[:10], hashes[10:]))
    save_model(load_model(file), file)
    learnt = load_checkpoint(file).learnt
    assert np.array_equal(learnt.labelled, hashes[:10]) and np.array_equal(learnt.unlabelled, hashes[10:])
    assert (safetensors.torch.load_file(file).keys() == model.state_dict().keys()) == (count < 10**6)


class Scaled(nn.Linear):
    def __init__(self, num_classes):
        super().__init__(192, num_classes)

    def forward(self, images):
        return super().forward(GAIN * images.flatten(1))


def test_a_network_that_computes_something_else_since_it_was_saved_is_refused(file, monkeypatch):
    description = {"architecture": "custom", "target": f"{__name__}.Scaled", "num_classes": 3}
    save_model(model := build_network(description), file, description, image_shape=[8, 8, 3])
    assert torch.equal(load_model(file, trust=True)(IMAGES), model(IMAGES))
    monkeypatch.setitem(globals(), "GAIN", 1.1)
    with pytest.raises(RstError, match="Scaled has changed"):
        load_model(file, trust=True)


def test_a_teacher_gets_its_own_size_and_answers_in_the_datas_order(file):
    model, own = small_network(num_classes=4).eval(), colour_images(6)
    save_model(model, file, class_names=["red", "other", "green", "blue"], image_shape=[8, 8, 3])
    large = own.take(np.arange(6)).repeat(2, 1).repeat(2, 2)
    labelled = ImageSet(large, own.labels, ["blue", "green", "red"])
    teacher, lines = as_teacher(load_checkpoint(file), labelled)
    torch.testing.assert_close(teacher(as_floats(labelled)), model(as_floats(own))[:, [3, 2, 0]])
    assert len(lines) == 2
    for images, names, cause in ((large, ["blue", "green", "pink"], "'pink'"), (large[:, :8], None, "data.image_size")):
        with pytest.raises(RstError, match=cause):
            as_teacher(load_checkpoint(file), ImageSet(images, own.labels, names))


@pytest.mark.parametrize(
    ("inside", "beside"),
    [
        ({"class_to_idx": {"a": 1, "b": 2, "c": 0}}, {}),
        ({"classes": list("cab")}, {}),
        ({}, {"label_names": list("cab")}),
    ],
)
def test_class_names_beside_other_peoples_weights_are_read(tmp_path, inside, beside):
    torch.save({"state_dict": small_network(num_classes=3).state_dict(), **inside}, tmp_path / "theirs.pt")
    (tmp_path / "config.json").write_text(json.dumps(beside))
    assert load_checkpoint(tmp_path / "theirs.pt").feeding.class_names == ("c", "a", "b")


def test_a_timm_network_keeps_its_image_size_and_needs_no_file_that_it_began_with(tmp_path, file):
    timm = pytest.importorskip("timm")
    torch.save(timm.create_model("test_vit", num_classes=2, img_size=32).state_dict(), first := tmp_path / "first.pth")
    arguments = {"checkpoint_path": str(first), "img_size": 32}
    model = build_network({"architecture": "timm", "backbone": "test_vit", "num_classes": 2, "arguments": arguments})
    assert model.description["pretrained_as"] == "first.pth" and str(tmp_path) not in str(model.description)
    first.unlink()
    # Version 0.3 stored the argument.
    save_model(model.eval(), file, model.description | {"arguments": arguments})
    assert torch.equal(load_model(file)(IMAGES), model(IMAGES))
