"""Starting W&B runs without ever prompting. wandb is imported on first use."""

from collections.abc import Iterator
from contextlib import contextmanager
from os import environ
from pathlib import Path
from typing import Any


def resolve_mode(mode: str) -> str:
    """`auto` follows WANDB_MODE, then is online where the user has a key and offline where not."""
    if mode != "auto":
        return mode
    if environ.get("WANDB_MODE"):
        return environ["WANDB_MODE"]
    import wandb

    return "online" if wandb.login(prompt=False, verify=False) else "offline"


@contextmanager
def wandb_run(folder: Path, *, mode: str = "auto", **options: Any) -> Iterator[Any]:
    """A run that is always finished; otherwise the next job of a sweep would log into it."""
    import wandb

    folder.mkdir(parents=True, exist_ok=True)
    resolved: Any = resolve_mode(mode)
    if resolved == "online" and "id" in options:
        options["resume"] = "allow"
    quiet = wandb.Settings(silent=True, console="off")
    # Absolute, since W&B's service process keeps the working directory of its first run.
    run = wandb.init(dir=folder.resolve(), mode=resolved, settings=quiet, **options)
    exit_code = 1
    try:
        yield run
        exit_code = 0
    finally:
        run.finish(exit_code=exit_code)
