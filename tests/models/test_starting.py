"""The network that a run begins with: named, pretrained, or from a checkpoint."""

import json

import pytest
import safetensors.torch
import torch

from rst.config import Model
from rst.data import ImageSet
from rst.errors import RstError
from rst.models import load_model, save_model
from rst.models.loading import load_checkpoint
from rst.pipeline.networks import model_label, model_options, start_network, weight_files
from tests.makers import colour_images, config_of, small_network
from tests.models.test_foreign import own_network
from tests.models.test_loading import IMAGES, MEAN, STD

COLOURS = colour_images(6)
OWN = "tests.models.test_foreign.own_network"


def start(labelled=COLOURS, trust=False, **model):
    return start_network(Model.model_validate(model), labelled, 0, "student", trust=trust)


@pytest.mark.parametrize(
    ("name", "label"),
    [
        ("wrn28_6", "WRN-28-6"),
        ("wrn10_3_strided", "WRN-10-3 strided"),
        ("resnet50", "ResNet-50"),
        ("preact_resnet18", "PreActResNet-18"),
    ],
)
def test_a_name_means_the_same_for_student_and_teacher(name, label):
    config = config_of(f"experiment=rst_trades model={name} teacher.model={name} budget=laptop")
    assert model_label(config.model) == model_label(config.teacher.named_model()) == label


def test_a_checkpoint_brings_its_architecture_and_its_origin(tmp_path):
    trained, file = small_network(num_classes=3, activation="silu").eval(), tmp_path / "a.safetensors"
    save_model(trained, file)
    # As a budget's network might set them.
    begun = start(checkpoint=file, width=2, stem="strided", activation="relu", normalize=True)
    assert begun.network.training and begun.description == trained.description
    assert torch.equal(begun.network.eval()(IMAGES), trained(IMAGES))
    assert (begun.outside_data, begun.warnings) == (None, [])
    assert "depth" not in model_options(Model(checkpoint=file))
    assert weight_files(Model(checkpoint=file)) == {"model.checkpoint": file}
    save_model(trained, file, outside_data="ImageNet")
    assert "ImageNet" in start(checkpoint=file).outside_data
    torch.save(trained.state_dict(), tmp_path / "b.pt")
    foreign = start(checkpoint=tmp_path / "b.pt", activation="silu", mean=MEAN, std=STD)
    assert "trained elsewhere" in foreign.outside_data and foreign.description["std"] == STD


@pytest.mark.parametrize(("classes", "names"), [(10, None), (3, ["x", "y", "z"])])
def test_other_classes_get_a_new_head_and_keep_the_rest(tmp_path, classes, names):
    trained, file = small_network(num_classes=classes), tmp_path / "a.safetensors"
    trained.fc.bias.data.fill_(1)
    save_model(trained, file, class_names=names)
    begun = start(ImageSet(COLOURS.take(range(6)), COLOURS.labels, class_names=("r", "g", "b")), checkpoint=file)
    new = begun.network.state_dict()
    assert [key for key, old in trained.state_dict().items() if not torch.equal(old, new[key])] == [
        "fc.weight",
        "fc.bias",
    ]
    assert len(new["fc.bias"]) == begun.description["num_classes"] == 3 and "new head" in begun.warnings[0]


def test_a_file_runs_only_code_that_the_user_has_named(tmp_path):
    file = tmp_path / "own.safetensors"
    first = start(_target_=OWN, arguments={"hidden": 4}, normalize=True)
    save_model(first.network, file, first.description)
    for allowing in ({"trust": True}, {"own_code": {"target": OWN}}, {"target": OWN}):
        assert torch.equal(load_checkpoint(file, **allowing).model(IMAGES), first.network(IMAGES))
    with pytest.raises(RstError, match="trust=True"):
        start(checkpoint=file)
    save_model(own_network(3), file, first.description | {"arguments": {"hidden": "text"}})
    with pytest.raises(RstError, match=r"'text'.*trust=True"):
        start(checkpoint=file, _target_=OWN)


@pytest.fixture
def published(tmp_path):
    """A folder as the Hugging Face hub has it, for a small ResNet whose config changes its activation."""
    timm = pytest.importorskip("timm")
    backbone = timm.create_model("test_resnet", act_layer="gelu").eval()
    safetensors.torch.save_file(backbone.state_dict(), tmp_path / "model.safetensors")
    config = {"model_args": {"act_layer": "gelu"}, "pretrained_cfg": {"mean": MEAN, "std": STD, "classifier": "fc"}}
    (tmp_path / "config.json").write_text(json.dumps({"architecture": "test_resnet", "num_classes": 1000} | config))
    return backbone


def test_a_pretrained_network_has_its_own_statistics_and_loads_again_without_its_source(tmp_path, published):
    choice = {"architecture": "timm", "backbone": f"local-dir:{tmp_path}", "pretrained": True, "normalize": True}
    network, description, outside_data, _ = start(**choice)
    assert "pretrained" in outside_data and weight_files(Model(**choice))
    published.fc = network.backbone.fc
    expected = published((IMAGES - torch.tensor(MEAN).view(3, 1, 1)) / torch.tensor(STD).view(3, 1, 1))
    assert torch.equal(network.eval()(IMAGES), expected) and expected.shape == (3, 3)
    (tmp_path / "config.json").unlink()
    save_model(network, tmp_path / "model.safetensors", description)
    assert torch.equal(load_model(tmp_path)(IMAGES), expected)
    assert "pretrained" in start(checkpoint=tmp_path).outside_data
    for asking in ({"pretrained": True}, {"arguments": {"pretrained_cfg": {"file": "x"}}}):
        save_model(network, tmp_path / "model.safetensors", description | asking)
        with pytest.raises(RstError, match="trust=True"):
            load_model(tmp_path)


def test_timm_networks_of_one_size_grey_images_and_bare_state_dicts(tmp_path):
    timm = pytest.importorskip("timm")
    grey = ImageSet(COLOURS.take(range(6))[..., :1], COLOURS.labels)
    for resolution, side in ((None, 160), (32, 32)):
        begun = start(grey, architecture="timm", backbone="test_vit", resolution=resolution)
        assert begun.network(IMAGES[:, :1]).shape == (3, 3)
        assert (begun.description["resolution"], begun.outside_data) == (side, None)
    with pytest.raises(RstError, match="no such name"):
        start(architecture="timm", backbone="no_such_network")
    theirs = timm.create_model("test_resnet", num_classes=7).eval()
    torch.save({"state_dict": theirs.state_dict()}, tmp_path / "theirs.pt")
    loaded = load_checkpoint(tmp_path / "theirs.pt", architecture="timm", backbone="test_resnet")
    assert torch.equal(loaded.model(IMAGES), theirs(2 * IMAGES - 1)) and "timm's normalisation" in loaded.notices[0]
