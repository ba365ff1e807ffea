"""Exports to ONNX and torch.export."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn

from rst.errors import RstError
from rst.models import WhiteningNet, WideResNet, export_model
from tests.evaluation.toys import Wrapped

IMAGES = torch.rand(3, 3, 8, 8, generator=torch.Generator().manual_seed(0))


def linear():
    return nn.Sequential(nn.Flatten(), nn.Linear(192, 2))


def test_an_onnx_file_has_the_normalisation_and_the_names_and_takes_any_batch(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    model, file = WideResNet(10, 1, 2, mean=[0.5, 0.4, 0.3], std=[0.2, 0.3, 0.4]), tmp_path / "model.onnx"
    export_model(model, file, IMAGES, class_names=["chat", "bélier"])
    assert model.training and list(tmp_path.iterdir()) == [file]
    session = onnxruntime.InferenceSession(file)
    for images in (IMAGES[:1], torch.rand(37, 3, 8, 8)):
        assert session.run(["logits"], {"images": images.numpy()})[0] == pytest.approx(
            model.eval()(images).detach().numpy(), abs=1e-5
        )
    assert json.loads(session.get_modelmeta().custom_metadata_map["rst"])["class_names"] == ["chat", "bélier"]
    with pytest.raises(RstError, match="already holds another model"):
        export_model(linear(), file, IMAGES)


@pytest.mark.slow
def test_a_pt2_file_runs_without_rst(tmp_path):
    model = WideResNet(10, 1, mean=[0.5] * 3, std=[0.2] * 3).eval()
    export_model(model, tmp_path / "model.pt2", IMAGES)
    code = (
        "import sys, torch; sys.modules['rst'] = sys.modules['timm'] = None; "
        "print(torch.export.load('model.pt2').module()(torch.ones(1, 3, 8, 8))[0].tolist())"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout) == pytest.approx(model(torch.ones(1, 3, 8, 8))[0].tolist(), abs=1e-5)


@pytest.mark.parametrize(
    ("forward", "cause"),
    [
        (lambda model, images: model(images) + torch.compiler.is_exporting(), "logits differ from the model's by 1"),
        (lambda model, images: model(images) * torch.nan, "differ from the model's by nan"),
        (lambda model, images: model(images).squeeze(), "not logits"),
        (lambda model, images: model(images.view(2, -1)), "Nothing was written"),
    ],
)
def test_a_program_that_is_not_the_model_is_not_written(tmp_path, forward, cause):
    with pytest.raises(RstError, match=cause):
        export_model(Wrapped(linear(), forward), tmp_path / "model.pt2", IMAGES)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["model.pt2", "model.onnx"])
def test_an_export_names_no_file_and_no_device_of_this_machine(tmp_path, name):
    pytest.importorskip("onnxruntime")
    model = WhiteningNet()
    model.description["arguments"] = {"table": str(tmp_path / "table.npy")}
    export_model(model, tmp_path / name, IMAGES)
    content = (tmp_path / name).read_bytes()
    for text in (tmp_path, Path(torch.__file__).parent, "whitening_net.py", "_assert_tensor_metadata"):
        assert str(text).encode() not in content


def test_a_network_that_ends_in_softmax_is_exported_with_logits(tmp_path):
    model = nn.Sequential(linear(), nn.Softmax(1))
    export_model(model, tmp_path / "model.pt2", IMAGES)
    program = torch.export.load(tmp_path / "model.pt2").module()
    torch.testing.assert_close(program(IMAGES).softmax(1), model(IMAGES))


def test_only_an_export_of_the_same_weights_is_replaced_and_no_image_is_stored(tmp_path):
    model, file = linear(), tmp_path / "model.pt2"
    for _ in range(2):
        export_model(model, file, IMAGES)
    assert IMAGES[0].numpy().tobytes() not in file.read_bytes()
    file.write_text("notes")
    with pytest.raises(RstError, match="already holds another model"):
        export_model(model, file, IMAGES)
    assert file.read_text() == "notes"
