"""`rst.train`, struck at the n-th call of a function: STRIKE="place n what rank", with a signal's name or `error`."""

import os
import signal
import time
from datetime import timedelta
from pathlib import Path

from rst import train
from rst._cli import launch
from rst._runtime import ranks
from rst._runtime.world import World
from rst.errors import RstError
from rst.objectives import Standard, Trades
from rst.teachers import labelling


def strike(owner, name, nth, what, counts=lambda *_: True):
    original, calls = getattr(owner, name), []

    def wrapper(*arguments, **options):
        result = original(*arguments, **options)
        calls.extend([1] * counts(*arguments))
        if len(calls) == nth and counts(*arguments):
            if what == "error":
                raise RstError("planted")
            os.kill(os.getpid(), signal.Signals[what])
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
    if os.environ.get("IMPATIENT"):
        ranks._BEAT_SECONDS, ranks._SECONDS_TO_STOP, launch._LINGER_SECONDS = 0.05, 5, 0
    if os.environ.get("ALONE"):
        ranks._TIME_TO_MEET["one machine"] = timedelta(seconds=1)
    place, nth, what, rank = os.environ.get("STRIKE", "nowhere 0 SIGTERM 0").split()
    places = {
        "teacher": (Standard, "losses"),
        "labelling": (labelling, "_predict"),
        "student": (Trades, "perturb"),
        # The file is written, and not yet in its place.
        "checkpoint": (Path, "write_bytes"),
        "lock": (World, "locked"),
    }
    if place in places and rank == os.environ.get("RANK", os.environ.get("SLURM_PROCID", "0")):
        only = [lambda path, content: "ckpt" in path.name] if place == "checkpoint" else []
        strike(*places[place], int(nth), what, *only)
    elif place == "lock":
        World.locked = lambda *_: time.sleep(600)
    train.main()
