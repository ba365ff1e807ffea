"""python -m rst.evaluate checkpoint=FILE_OR_RUN: standard and robust accuracy of one of our runs or any checkpoint."""

from typing import TYPE_CHECKING, Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode

from rst._cli import run
from rst._cli.launch import run_on_ranks
from rst.pipeline.evaluate_inputs import resolve

if TYPE_CHECKING:
    from rst._runtime.world import World


def job(values: dict[str, Any]) -> str:
    if HydraConfig.get().mode == RunMode.MULTIRUN:
        # In a sweep, run_dir holds the jobs' folders.
        values = values | {"runs_root": values["run_dir"] or values["runs_root"], "run_dir": None}
    config, training = resolve(values)

    def work(world: "World") -> str:
        # Imported here so that --help and a mistyped key answer without loading torch.
        from rst.pipeline.checkpoint_evaluation import evaluate_checkpoint

        folder, report = evaluate_checkpoint(config, training, world)
        world.say(_summary(report))
        world.say(f"The report, each image's outcome and the figures are in {folder}")
        return f"{report['standard_accuracy']:.1%} standard, {report['robust_accuracy']:.1%} robust: {folder}"

    return run_on_ranks(config.trainer, work, spread_over_gpus=config.spread_over_gpus)


def _summary(report: dict[str, Any]) -> str:
    def accuracy(kind: str) -> str:
        low, high = report[f"{kind}_interval"]
        return f"{report[f'{kind}_accuracy']:7.2%}  (95% interval {low:.1%} to {high:.1%})"

    threat = report["threat"]
    sizes = ", ".join(f"{key}={size:.4g}" for key, size in threat.items() if key != "name")
    lines = [
        f"{report['examples']:,} of {report['examples_all']:,} test images; "
        f"{threat['name']}, {sizes}; {report['attack']['name']}",
        f"  standard accuracy {accuracy('standard')}",
        f"  robust accuracy   {accuracy('robust')}",
    ]
    return "\n".join(lines + [f"Warning: {warning}" for warning in report["warnings"]])


if __name__ == "__main__":
    run("evaluate", job)
