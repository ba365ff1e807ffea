"""`rst.train`, where the process sends itself a signal at the n-th call of a function: STRIKE="place n signal rank"."""

import os
import signal
from pathlib import Path

from rst import train
from rst.objectives import Standard, Trades
from rst.teachers import labelling


def strike(owner, name, nth, number, counts=lambda *_: True):
    original, calls = getattr(owner, name), []

    def wrapper(*arguments):
        result = original(*arguments)
        calls.extend([1] * counts(*arguments))
        if len(calls) == nth and counts(*arguments):
            os.kill(os.getpid(), number)
        return result

    setattr(owner, name, wrapper)


def note_rank(self):
    """Leaves each rank's final weights and first images for the test to compare."""
    import torch

    state = {"weights": dict(self.network.named_parameters()), "images": self.last_images}
    torch.save(state, f"{type(self).__name__}-{self.beta}-{self.lambda_natural}-rank{self.global_rank}.pt")


if __name__ == "__main__":
    labelling._PART_SIZE = 256
    if os.environ.get("NOTE_RANKS"):
        Standard.__base__.on_train_end = note_rank
    place, nth, name, rank = os.environ.get("STRIKE", "nowhere 0 SIGTERM 0").split()
    places = {
        "teacher": (Standard, "losses"),
        "labelling": (labelling, "_predict"),
        "student": (Trades, "perturb"),
        # The file is written, and not yet in its place.
        "checkpoint": (Path, "write_bytes"),
    }
    if place in places and rank == os.environ.get("RANK", "0"):
        only = [lambda path, content: "ckpt" in path.name] if place == "checkpoint" else []
        strike(*places[place], int(nth), signal.Signals[name], *only)
    train.main()
