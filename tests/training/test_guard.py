import csv

import pytest
import torch
from pytorch_lightning.callbacks import LambdaCallback
from torch import nn

from rst.attacks import FGSM, PGD, GaussianNoise, Linf
from rst.config import Guard, Trainer
from rst.errors import RstError
from rst.objectives import Madry
from rst.training import fit, guard
from tests.makers import colour_data

THREAT = Linf(0.3)
WEAK = FGSM(THREAT, noise=0)
# A check every second step of twelve.
OFTEN = Guard(examples=16, cost=2.8)


class Brightest(nn.Linear):
    """Right on every colour image, and on none under THREAT. A large gain hides that from the cross-entropy."""

    def __init__(self):
        super().__init__(3, 3)
        self.load_state_dict({"weight": torch.eye(3), "bias": torch.zeros(3)})
        self.register_buffer("gain", torch.ones(()))

    def forward(self, images):
        return self.gain.clone() * super().forward(images.mean((2, 3)))


def train(folder=None, search=WEAK, collapses=lambda search: search is WEAK, crash_at=None, settings=OFTEN, **options):
    """The network's gradients vanish at step 7, while the search is one that `collapses`."""
    steps = []

    def before_step(trainer, module, *_):
        if len(steps) == crash_at:
            raise ZeroDivisionError
        steps.append((trainer.global_step, getattr(module.search, "steps", 1)))
        if trainer.global_step == 6 and collapses(module.search):
            module.network.gain.fill_(1e5)

    options.setdefault("trainer", Trainer(accelerator="cpu", precision="32-true", log_every_n_steps=1))
    fitted = fit(
        Madry(Brightest(), search, averaging_decay=0.5),
        colour_data(steps=12, optimizer="adamw", learning_rate=1e-3),
        folder=folder,
        guard=settings,
        callbacks=[LambdaCallback(on_train_batch_start=before_step)],
        **options,
    )
    return fitted, steps


def column(folder, name):
    with (folder / "metrics.csv").open() as file:
        return [row[name] for row in csv.DictReader(file)]


@pytest.fixture(scope="module")
def rescued(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rescued")
    return folder, *train(folder)


def test_after_a_collapse_training_goes_back_two_checks_and_takes_more_steps(rescued):
    folder, fitted, steps = rescued
    assert steps == [(step, 1) for step in range(8)] + [(step, 2) for step in range(4, 12)]
    [collapse] = fitted.guard["collapses"]
    assert (collapse["step"], collapse["back_to_step"]) == (8, 4)
    assert (collapse["training_attack_accuracy"], collapse["robust_accuracy"], fitted.network.gain) == (1, 0, 1)
    assert "went back to step 4" in fitted.guard["warnings"][0] and fitted.guard["checks"] == 8
    assert set(column(folder, "guard/training_attack_accuracy")) == {"", "0"}
    assert train(folder)[0].guard == fitted.guard


@pytest.mark.parametrize("crash_at", [7, 8, 10], ids=["before the check", "on going back", "afterwards"])
def test_a_guarded_run_resumes_bit_for_bit(tmp_path, rescued, crash_at):
    with pytest.raises(ZeroDivisionError):
        train(tmp_path, crash_at=crash_at, checkpoint_minutes=1e-9)
    resumed, _ = train(tmp_path)
    torch.testing.assert_close(resumed.network.state_dict(), rescued[1].network.state_dict(), rtol=0, atol=0)
    assert resumed.guard == rescued[1].guard
    assert column(tmp_path, "train/loss") == column(rescued[0], "train/loss")


def test_checks_that_find_nothing_change_nothing():
    search = FGSM(THREAT)
    guarded, free = (train(search=search, settings=each)[0] for each in (OFTEN, Guard(enabled=False)))
    assert (guarded.guard, free.guard) == ({"checks": 6, "collapses": [], "warnings": []}, None)
    assert torch.equal(guarded.network.weight, free.network.weight)


@pytest.mark.parametrize(
    ("readings", "collapsed_at"),
    [
        ([(0.5, 0.4), (0.5, 0.4), (0.45, 0.2)], [6]),
        ([(0.5, 0.4), (0.5, 0.4), (0.25, 0.2)], []),
        ([(0.9, 0.9), (0.45, 0.2), (0.45, 0.2)], []),
        ([(0.5, 0.1)], [2]),
    ],
    ids=["a fall", "a fall that the training attack sees", "a fall during the ramp", "a wide gap"],
)
def test_what_counts_as_a_collapse(monkeypatch, readings, collapsed_at):
    script = iter(readings)
    monkeypatch.setattr(guard, "accuracies", lambda *_: next(script, (0.4, 0.4)))
    objective = Madry(Brightest(), WEAK, ramp=0.25)
    record = fit(objective, colour_data(steps=12), guard=OFTEN, trainer=Trainer(accelerator="cpu")).guard
    assert [each["step"] for each in record["collapses"]] == collapsed_at
    assert objective.search is WEAK


def test_when_no_attack_helps_the_guard_says_so_and_the_training_ends(monkeypatch):
    monkeypatch.setattr(guard, "accuracies", lambda *_: (0.9, 0.0))
    fitted, steps = train(collapses=lambda _: False)
    assert list(dict.fromkeys(count for _, count in steps)) == [1, 2, 3, 5] and steps[-1] == (11, 5)
    assert "may not be robust" in fitted.guard["warnings"][-1]


def test_the_guard_is_on_for_cheap_attacks_alone_unless_it_is_asked_for():
    def is_on(search, **keys):
        return guard.is_guarded(Guard(**keys), Madry(Brightest(), search))

    assert is_on(WEAK) and is_on(PGD.for_training(THREAT, 4)) and is_on(PGD(THREAT, 1, 0.01))
    assert not is_on(PGD.for_training(THREAT, 5)) and is_on(PGD.for_training(THREAT, 5), enabled=True)
    assert not is_on(WEAK, enabled=False)
    with pytest.raises(RstError, match="with a threat"):
        is_on(GaussianNoise(0.25), enabled=True)
