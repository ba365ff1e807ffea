"""Networks and checkpoints through the commands' own pipelines."""

import shutil

import numpy as np
import pytest
import torch

from rst._cli import compose
from rst._runtime.world import World
from rst.models import load_model, save_model
from rst.pipeline.checkpoint_evaluation import evaluate_checkpoint
from rst.pipeline.checkpoint_model import open_checkpoint
from rst.pipeline.evaluate_inputs import resolve
from tests.makers import small_network, smoke_run
from tests.models.test_foreign import small_entries  # noqa: F401 (a fixture)
from tests.released.networks import linear

OWN = "model=custom model._target_=tests.released.networks.linear"
BRIEF = "watch.examples=0 schedule.epochs=1 schedule.epoch_size=32 evaluation.examples=4"


def evaluating(words):
    return resolve(compose("evaluate", words.split()))


def test_a_run_with_the_users_network_teaches_and_trains_further(tmp_path):
    first, report = smoke_run(tmp_path, f"experiment=trades {OWN} {BRIEF}")
    assert report["outside_data"] is None
    words = f"experiment=rst_trades {OWN} {BRIEF} teacher.checkpoint={first} schedule.learning_rate=1e-9"
    second, report = smoke_run(tmp_path, f"{words} model.checkpoint={first}")
    assert second != first and report["outside_data"] is None
    torch.testing.assert_close(*(load_model(run, trust=True).state_dict() for run in (first, second)))

    # Other weights under the same path are another run, and their origin is carried on.
    model = load_model(first, trust=True)
    save_model(model, first / "model.safetensors", outside_data="ImageNet")
    third, report = smoke_run(tmp_path, f"{words} model.checkpoint={first}")
    assert third != second and "ImageNet" in report["outside_data"]
    config, _ = evaluating(f"checkpoint={third} {OWN}")
    assert "ImageNet" in open_checkpoint(config, tmp_path).extra["outside_data"]


def test_a_state_dict_is_evaluated_and_exported_with_the_users_network(tmp_path):
    model = linear(10)
    torch.save({"net": model.state_dict()}, tmp_path / "mine.pt")
    words = f"checkpoint={tmp_path}/mine.pt {OWN} data=digits runs_root={tmp_path} cache_dir={tmp_path}/cache"
    glance = "evaluation.examples=4 evaluation.steps=1 evaluation.restarts=1 evaluation.diagnostic_examples=0"
    for _ in range(2):
        request = evaluating(f"{words} {glance} export={tmp_path}/mine.safetensors")
        _, report = evaluate_checkpoint(*request, World(torch.device("cpu")))
    assert report["parameters"] == 650
    assert torch.equal(load_model(tmp_path / "mine.safetensors", trust=True)[1].weight, model[1].weight)


@pytest.mark.usefixtures("small_entries")
def test_a_files_name_enters_an_evaluations_identity_only_if_it_changes_the_network(tmp_path):
    torch.save(small_network().state_dict(), tmp_path / "plain.pt")

    def settings(name):
        words = f"data=custom data.path={tmp_path}/set.npz runs_root={tmp_path} cache_dir={tmp_path}/cache"
        file = shutil.copy(tmp_path / "plain.pt", tmp_path / name)
        request = evaluating(f"checkpoint={file} {words} threat.epsilon=0 evaluation.diagnostic_examples=0")
        stored = evaluate_checkpoint(*request, World(torch.device("cpu")))[1]["settings"]
        return {key: value for key, value in stored.items() if key.startswith("model.")}

    np.savez(tmp_path / "set.npz", images=np.zeros((2, 8, 8, 3), np.uint8), labels=[0, 1])
    assert settings("Carmon2019Unlabeled.pt") == {}
    assert settings("Hendrycks2019Using.pt") == {"model.mean": [0.5] * 3, "model.std": [0.5] * 3}
