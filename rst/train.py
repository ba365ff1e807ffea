"""Train a teacher, label the pool, train a robust student and evaluate it. The same command again resumes. Examples:

python -m rst.train                                            # lists the experiments
python -m rst.train experiment=quickstart                      # digits, in about a minute
python -m rst.train experiment=rst_trades                      # the paper's run, for a GPU
python -m rst.train experiment=madry budget=sprint data.path=/path/to/cifar10
python -m rst.train experiment=trades data=custom data.path=my_images model=preact_resnet18
python -m rst.train -m experiment=trades,mart objective.beta=1,3,10 seed=0,1 evaluation=fast
python -m rst.train -m sweep=table_2 dry_run=true              # what would run, and for how long
python -m rst.train resume=runs/MY_RUN                         # finishes a run by its stored settings
"""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hydra.core.hydra_config import HydraConfig

from rst import _cli
from rst._cli.launch import run_on_ranks
from rst._cli.layering import user_set_keys
from rst._cli.overrides import swept_values
from rst._cli.sweeps import JobResult, PlannedJob, in_sweep, note_folder
from rst.config import TrainConfig
from rst.config._schema import validate
from rst.errors import RstError
from rst.pipeline.store.resuming import resumed_config

if TYPE_CHECKING:
    from rst._runtime.world import World


def _config(values: dict[str, Any], *, in_sweep: bool) -> TrainConfig:
    if values["resume"] is not None:
        return resumed_config(validate(TrainConfig, values | {"experiment": values["experiment"] or "custom"}))
    if values["experiment"] is None:
        raise RstError(f"Choose an experiment with experiment=NAME:\n{_cli.describe_options('experiment')}")
    if in_sweep:
        # In a sweep, run_dir holds the jobs' folders.
        values = values | {"runs_root": values["run_dir"] or values["runs_root"], "run_dir": None}
        values["sweep"] = values["sweep"] or f"sweep-{Path(HydraConfig.get().sweep.dir).name[:15]}"
    return validate(TrainConfig, values)


def _job(values: dict[str, Any]) -> JobResult:
    config = _config(values, in_sweep=in_sweep())

    def work(world: "World") -> JobResult:
        # Imported late: a mistake in the config is reported before torch has loaded.
        from rst.pipeline.display import result_line
        from rst.pipeline.train import run_command

        brief = in_sweep() and HydraConfig.get().job.num > 0
        folder, report = run_command(
            config, world, user_set=user_set_keys(), swept=swept_values(), on_folder=note_folder, brief=brief
        )
        return JobResult(f"{result_line(report)}, {folder}", report)

    return run_on_ranks(config.trainer, work, spread_over_gpus=config.spread_over_gpus)


def _dry_run(jobs: list[PlannedJob]) -> None:
    from rst.pipeline.dry_run import Planner

    planner = Planner()
    for job in jobs:
        planner.add(" ".join(job.varied), partial(_config, job.values, in_sweep=job.in_sweep))
    print(planner.describe())
    if failing := sum(job.state == "would fail" for job in planner.jobs):
        raise RstError(f"{failing} of {len(jobs)} jobs would fail.")


def main() -> None:
    _cli.run("train", _job, dry_run=_dry_run)


if __name__ == "__main__":
    main()
