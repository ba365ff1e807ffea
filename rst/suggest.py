"""Which images of a heap to label, and a random sample of it to test on. A larger count later adds to them.

python -m rst.suggest images=photos out=labels
python -m rst.suggest images=photos out=labels count=40 test_count=200
"""

from typing import Any

from rst import config
from rst._cli import run
from rst._cli.launch import run_on_ranks
from rst.config._schema import validate
from rst.config._suggest import SuggestConfig


def job(values: dict[str, Any]) -> str:
    settings = validate(SuggestConfig, values)
    # Imported here so that --help and a mistyped key answer without loading torch.
    from rst.pipeline.suggesting import write_suggestions

    trainer = config.Trainer(accelerator=settings.trainer.accelerator)
    return run_on_ranks(trainer, lambda world: write_suggestions(settings, world))


if __name__ == "__main__":
    run("suggest", job)
