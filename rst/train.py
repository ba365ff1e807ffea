"""python -m rst.train experiment=NAME [budget=paper|laptop|smoke] [-m] [overrides]"""

from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode

from rst import _cli
from rst._cli.launch import run_on_ranks
from rst.config import TrainConfig
from rst.config._schema import validate
from rst.errors import RstError


def _job(values: dict[str, Any]) -> str:
    if values["experiment"] is None:
        raise RstError(f"Choose an experiment with experiment=NAME:\n{_cli.describe_options('experiment')}")
    hydra = HydraConfig.get()
    if hydra.mode == RunMode.MULTIRUN:
        # In a sweep, run_dir holds the jobs' folders.
        values = values | {"runs_root": values["run_dir"] or values["runs_root"], "run_dir": None}
        values["sweep"] = values["sweep"] or f"sweep-{Path(hydra.sweep.dir).name[:15]}"
    config = validate(TrainConfig, values)

    def work(world: Any) -> tuple[Path, dict[str, Any]]:
        # Imported late: a mistake in the config is reported before torch has loaded.
        from rst.pipeline import run_experiment

        return run_experiment(config, world)

    folder, report = run_on_ranks(config.trainer, work, spread_over_gpus=config.spread_over_gpus)
    return f"standard {report['standard_accuracy']:.1%}, robust {report['robust_accuracy']:.1%}, {folder}"


def main() -> None:
    _cli.run("train", _job)


if __name__ == "__main__":
    main()
