"""`fit` with what users bring: folders of other trainings, callbacks, and too little memory."""

from importlib import import_module

import numpy as np
import pytest
import torch
from pytorch_lightning import Callback
from torch import nn

from rst.attacks import PGD, Linf
from rst.config import Schedule, Trainer
from rst.data import ImageDataModule, ImageSet, Pool
from rst.errors import RstError
from rst.objectives import Madry, Rslad, Standard, Trades
from rst.training import Probe, fit
from tests.makers import colour_data, colour_images

ON_CPU = {"accelerator": "cpu", "precision": "32-true"}


def layers(hidden=4):
    return nn.Sequential(nn.Flatten(), nn.Linear(192, hidden), nn.Linear(hidden, 3))


def train(folder, kind=Trades, epsilon=0.03, hidden=4, data=None, trainer=ON_CPU, watch=None, **options):
    objective = kind(layers(hidden), PGD.for_training(Linf(epsilon), 1), **options)
    return fit(objective, data or colour_data(steps=2), folder=folder, trainer=Trainer(**trainer), watch=watch).network


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    return folder, train(folder)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"kind": Madry}, "objective is Trades, not Madry"),
        ({"beta": 3}, "objective.beta is 6.0, not 3"),
        ({"epsilon": 0.1}, "is 0.03, not 0.1"),
        ({"hidden": 5}, "network shapes"),
        ({"data": colour_data(steps=2, epochs=2)}, "schedule.epochs is 1, not 2"),
        ({"data": colour_data(steps=2, side=9)}, "labelled images"),
    ],
)
def test_a_checkpoint_of_another_training_is_refused_and_kept(finished, change, said):
    before = (finished[0] / "last.ckpt").read_bytes()
    with pytest.raises(RstError, match=said):
        train(finished[0], **change)
    assert (finished[0] / "last.ckpt").read_bytes() == before


def test_another_precision_or_watch_is_the_same_training(finished, capsys):
    trainer = {"accelerator": "cpu", "precision": "bf16-mixed", "accumulate_grad_batches": 2}
    again = train(finished[0], trainer=trainer, watch=Probe(colour_images(6), Linf(0.1)), beta=6)
    assert torch.equal(again[1].weight, finished[1][1].weight) and "Warning" not in capsys.readouterr().out


def train_with_pool(folder, changed=None, schedule=None, **options):
    """A distillation in which one value of the array or network called `changed` differs."""
    random = np.random.default_rng(0)
    arrays = {name: random.integers(200, size=(200, 8, 8, 3), dtype=np.uint8) for name in ("labelled", "pool")}
    arrays |= {"labels": np.zeros(200, int), "probabilities": np.full((200, 3), 0.25), "kept": np.arange(0, 200, 2)}
    torch.manual_seed(0)
    objective, teacher = Rslad(layers(), PGD.for_training(Linf(0.03), 5)), layers()
    if changed:
        (arrays | {"teacher": teacher[1].bias.data})[changed][1] += 1
    objective.use_teacher(teacher)
    pool = Pool(ImageSet(arrays["pool"]), arrays["labels"], arrays["probabilities"], arrays["kept"])
    schedule = Schedule(epochs=1, epoch_size=8, batch_size=8, **schedule or {})
    data = ImageDataModule(ImageSet(arrays["labelled"], np.arange(200) % 3), pool, schedule=schedule)
    return fit(objective, data, folder=folder, trainer=Trainer(**ON_CPU), **options).network[1].weight


def test_one_other_image_label_or_weight_of_the_teacher_is_another_training(tmp_path):
    train_with_pool(tmp_path)
    for changed in ("labelled", "pool", "labels", "probabilities", "kept", "teacher"):
        with pytest.raises(RstError, match="another training: its digest"):
            train_with_pool(tmp_path, changed)


def test_a_named_teacher_may_label_a_few_images_differently(tmp_path):
    first = train_with_pool(tmp_path, teacher_id="first")
    assert torch.equal(train_with_pool(tmp_path, "labels", teacher_id="first"), first)
    for changed, name in [("pool", "first"), (None, "second"), (None, None)]:
        with pytest.raises(RstError, match="another training"):
            train_with_pool(tmp_path, changed, teacher_id=name)


def test_a_key_without_effect_is_no_part_of_a_training(tmp_path):
    first = train_with_pool(tmp_path)
    assert torch.equal(train_with_pool(tmp_path, schedule={"adamw_rate": 0.5, "hold": 0.5, "warmup": 0.0}), first)


ANNEALED = """
from rst.objectives import Trades

class Annealed(Trades):
    def on_train_batch_start(self, *_):
        self.beta *= {}
"""


def test_edited_code_is_reported_and_an_annealed_argument_is_no_other_training(tmp_path, monkeypatch, capsys):
    for factor in (2, 3):
        (tmp_path / f"annealed_by_{factor}.py").write_text(ANNEALED.format(factor))
        monkeypatch.syspath_prepend(tmp_path)
        train(tmp_path, import_module(f"annealed_by_{factor}").Annealed, beta=factor)
    assert "before an edit to Annealed" in capsys.readouterr().out


class Halving(Callback):
    def __init__(self, layer):
        self.layer = layer

    def on_train_epoch_end(self, trainer, module):
        module.network[self.layer].bias.data.fill_(0.5)


def test_callbacks_from_the_config_run_and_one_that_waits_for_epochs_is_told(tmp_path, capsys):
    callbacks = [
        {"_target_": f"{__name__}.Halving", "layer": 2},
        {"_target_": "pytorch_lightning.callbacks.ModelCheckpoint", "every_n_train_steps": 1, "save_top_k": -1},
    ]
    network = train(tmp_path, trainer=ON_CPU | {"callbacks": callbacks})
    assert network[2].bias.tolist() == [0.5] * 3 and len(list(tmp_path.rglob("*step=*.ckpt"))) == 2
    assert "Halving has hooks for an epoch's end" in capsys.readouterr().out
    with pytest.raises(RstError, match="Cannot make the callback"):
        train(None, trainer=ON_CPU | {"callbacks": [{"_target_": f"{__name__}.Halving"}]})


def test_running_out_of_memory_is_one_line_with_remedies():
    class Hungry(Standard):
        def losses(self, batch, perturbed):
            raise torch.OutOfMemoryError("CUDA out of memory.\nAnd a page of advice")

    with pytest.raises(RstError, match=r"^The GPU ran out of memory.*accumulate_grad_batches=2.*or model\.$"):
        train(None, Hungry)
