"""Change any one input of a finished run, and the same command gives what a fresh cache gives."""

import json
import random
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from rst.errors import RstError
from rst.models import WideResNet, save_model
from rst.models.loading import load_checkpoint
from rst.pipeline import run_experiment
from rst.pipeline.given_models import checkpoint_inputs
from rst.pipeline.store.cache import require_own_folder
from rst.pipeline.store.record import record_inputs
from tests.makers import colour_images, config_of, same_weights, smoke_run

CODE = """
import torch
from torch import nn
from rst.objectives import Losses, Objective

CRITERION = nn.CrossEntropyLoss(reduction="none", label_smoothing={smoothing})
SQUASH = torch.{squash}

class Net(nn.Module):
    def __init__(self, num_classes, start):
        super().__init__()
        self.layer = nn.Linear(48, num_classes)
        self.layer.weight.data = torch.load(start)

    def forward(self, images):
        logits = self.layer(SQUASH(images.flatten(1)))
        return logits if self.training else logits / {temperature}

class Loss(Objective):
    def losses(self, batch, perturbed):
        logits = self(perturbed)
        return Losses(None, CRITERION(logits, batch.probabilities), None, logits)

def select(labels):
    return labels.confidence.argsort()[-{keep}:]
"""
COMMAND = (
    "experiment=rst_trades budget=smoke logger=csv trainer.precision=32 trainer.accelerator=cpu watch.examples=0 "
    "evaluation.diagnostic_examples=0 schedule.epochs=1 teacher.schedule.epochs=1 data=custom data.path=data.npz "
    "data.crop_padding=0 pool=files pool.path=part*.npz pool.soft=true pool.select=stale.select model=custom "
    "model._target_=stale.Net +model.arguments.start=start.pt objective._target_=stale.Loss"
)
FIRST = {"smoothing": 0, "squash": "tanh", "temperature": 1, "keep": 20}
FIRST |= {"start": 0, "train": 0, "test": 0, "pool": 0, "parts": 1, "pool_labels": 0, "seed": 0}


def other_value(name, draw):
    special = {"smoothing": draw.uniform(0.1, 0.5), "squash": draw.choice(["sin", "exp"])}
    return special.get(name, draw.randint(2, 9))


def write_inputs(smoothing, squash, temperature, keep, start, train, test, pool, parts, pool_labels, seed):
    def arrays(count, seed):
        images = colour_images(count, 4, seed)
        return images.take(np.arange(count)), images.labels

    Path("stale.py").write_text(CODE.format(smoothing=smoothing, squash=squash, temperature=temperature, keep=keep))
    sys.modules.pop("stale", None)
    torch.save(torch.randn(3, 48, generator=torch.Generator().manual_seed(start)), "start.pt")
    (x_train, y_train), (x_test, y_test) = arrays(30, train), arrays(12, 100 + test)
    np.savez("data.npz", x_train=x_train, y_train=y_train, x_test=x_test, y_test=y_test)
    for part in range(parts):
        images, labels = arrays(30, 200 + 10 * pool + part)
        np.savez(f"part{part}.npz", image=images, label=np.sort(labels) if pool_labels else labels)
    return f"{COMMAND} seed={seed}"


def outcome(words, root):
    folder, report = run_experiment(config_of(f"{words} runs_root={root}/runs cache_dir={root}/cache"))
    results = {key: report[key] for key in ("standard_accuracy", "robust_accuracy", "pool", "pool_labels", "teacher")}
    return folder, results | {"test": report["test_digest"]}


def is_same(first, second):
    return first[1] == second[1] and same_weights(first[0] / "model.safetensors", second[0] / "model.safetensors")


@pytest.mark.parametrize("name", FIRST)
def test_a_changed_input_gives_what_a_fresh_cache_gives(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    before = outcome(write_inputs(**FIRST), "used")
    words = write_inputs(**FIRST | {name: other_value(name, random.Random(name))})
    after, fresh = outcome(words, "used"), outcome(words, "fresh")
    assert is_same(after, fresh)
    assert not is_same(after, before)


def test_a_local_backbone_counts_by_every_file_in_its_folder(tmp_path):
    settings, records = {"teacher.backbone": f"local-dir:{tmp_path}/weights"}, []
    (tmp_path / "weights").mkdir()
    for name, content in (("model.safetensors", "a"), ("model.safetensors", "bb"), ("config.json", "{}")):
        (tmp_path / "weights" / name).write_text(content)
        records.append(json.dumps(record_inputs(settings, tmp_path / "cache")))
    assert len(set(records)) == 3


def test_a_checkpoints_name_counts_where_it_decides_the_network(tmp_path):
    torch.save(WideResNet(28, 4).state_dict(), tmp_path / "download.pt")
    (tmp_path / "L2").mkdir()
    (tmp_path / "L2/Ding2020MMA.pt").hardlink_to(tmp_path / "download.pt")
    plain, named = (
        checkpoint_inputs("teacher.checkpoint", load_checkpoint(file), tmp_path)
        for file in (tmp_path / "download.pt", tmp_path / "L2/Ding2020MMA.pt")
    )
    assert plain.keys() == named.keys() and plain != named
    save_model(WideResNet(10, 1), tmp_path / "ours.safetensors")
    assert checkpoint_inputs("teacher.checkpoint", load_checkpoint(tmp_path / "ours.safetensors"), tmp_path) == {}


def test_no_file_that_a_run_leaves_would_replace_one_of_the_users(tmp_path):
    folder, _ = smoke_run(tmp_path, "experiment=rst_trades selection.fraction=0.1 evaluation.examples=8")
    for number, file in enumerate(folder.iterdir()):
        (users := tmp_path / str(number)).mkdir()
        (users / file.name).write_text("mine")
        with pytest.raises(RstError, match=re.escape(file.name)):
            require_own_folder(users, "train")
    with pytest.raises(RstError, match="would be replaced"):
        smoke_run(tmp_path, f"experiment=trades run_dir={users}")
    assert [each.read_text() for each in users.iterdir()] == ["mine"]
