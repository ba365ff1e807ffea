"""Standard and robust accuracy of one of our runs, or of anyone's checkpoint.

python -m rst.evaluate checkpoint=runs/MY_RUN
python -m rst.evaluate 'checkpoint=runs/rst_trades-*' evaluation=autoattack
python -m rst.evaluate checkpoint=models/cifar10/Linf/Wong2020Fast.pt evaluation.save_images=true
python -m rst.evaluate checkpoint=weights.pt model=custom model._target_=my_package.Network threat=l2
python -m rst.evaluate checkpoint=runs/MY_RUN export=model.onnx
python -m rst.evaluate checkpoint=runs/MY_RUN evaluation=corruptions data.path=CIFAR-10-C
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from rst._cli import run
from rst._cli.launch import run_on_ranks
from rst._cli.sweeps import in_sweep
from rst._runtime.storage import cache_folder
from rst.config import Evaluation
from rst.config._evaluate import EvaluateConfig
from rst.config._threat_text import threat_text
from rst.errors import RstError
from rst.pipeline.evaluate_inputs import StoredRun, matches_of, resolve

if TYPE_CHECKING:
    from rst._runtime.world import World


def job(values: dict[str, Any]) -> str:
    matches = matches_of(values["checkpoint"])
    if matches or in_sweep():
        # With several evaluations, run_dir holds their folders.
        values = values | {"runs_root": values["run_dir"] or values["runs_root"], "run_dir": None}
    if len(matches) > 1 and values["export"]:
        raise RstError(f"export= takes one model, but checkpoint={values['checkpoint']} matches {len(matches)}.")
    jobs = [resolve(values | {"checkpoint": each}) for each in matches or [values["checkpoint"]]]
    first, _ = jobs[0]

    def work(world: "World") -> str:
        if first.export and first.evaluation == Evaluation() and not _names_more_than_a_model(values):
            return world.on_main(lambda: _export(first, world))
        return _evaluate_each(jobs, world) if matches else _evaluate(*jobs[0], world)

    return run_on_ranks(first.trainer, work, spread_over_gpus=first.spread_over_gpus)


def _names_more_than_a_model(values: dict[str, Any]) -> bool:
    return any(each is not None for each in (*values["data"].values(), *values["threat"].values(), values["run_dir"]))


def _export(config: EvaluateConfig, world: "World") -> str:
    from rst.pipeline.checkpoint_export import export_alone
    from rst.pipeline.checkpoint_model import open_checkpoint

    assert config.export is not None
    checkpoint = open_checkpoint(config, cache_folder(config.cache_dir))
    world.say(line := "\n".join([*checkpoint.notices, export_alone(checkpoint, config.export, config.trust)]))
    return line


def _evaluate(config: EvaluateConfig, stored: StoredRun | None, world: "World") -> str:
    # Imported here so that --help and a mistyped key answer without loading torch.
    from rst.pipeline.checkpoint_evaluation import evaluate_checkpoint

    folder, report = evaluate_checkpoint(config, stored, world)
    world.say(_summary(report))
    world.say(f"The report, each image's outcome and the figures are in {folder}")
    accuracies = (f"{accuracy:.1%} {kind}" for kind, (accuracy, _, _) in _accuracies(report).items())
    return f"{', '.join(accuracies)}: {folder}"


def _evaluate_each(jobs: list[tuple[EvaluateConfig, StoredRun | None]], world: "World") -> str:
    """A checkpoint that cannot be evaluated stops no other."""
    lines, failed = [], 0
    for number, (config, stored) in enumerate(jobs, 1):
        world.say(f"\n{number} of {len(jobs)}: {config.checkpoint}")
        try:
            outcome = _evaluate(config, stored, world)
        except RstError as error:
            world.say(f"Error: {error}")
            outcome, failed = f"failed: {error}", failed + 1
        lines.append(f"  {config.checkpoint}  {outcome}")
    world.say("\n".join(["", *lines]))
    if failed:
        raise RstError(f"{failed} of {len(jobs)} checkpoints could not be evaluated.")
    return f"{len(jobs)} checkpoints"


def _accuracies(report: Mapping[str, Any]) -> dict[str, tuple[float, list[float], int]]:
    """Each accuracy with its interval and its number of images. The standard one is as in rst.report's tables."""
    from rst.evaluation.result import robust_name, wilson_interval

    standard = {"standard": (report["standard_accuracy"], report["standard_interval"], report["examples"])}
    if (whole := report["standard_accuracy_all"]) is not None:
        count = report["examples_all"]
        standard["standard"] = (whole, wilson_interval(round(whole * count), count), count)
    robust = {robust_name(report): (report["robust_accuracy"], report["robust_interval"], report["examples"])}
    return robust if report["standard_accuracy"] is None else standard | robust


def _summary(report: Mapping[str, Any]) -> str:
    from rst.evaluation.result import accuracy_by_class

    lines = [f"{threat_text(report['threat']).label}; {report['attack']['name']}", *accuracy_by_class(report), ""]
    for kind, (accuracy, (low, high), count) in _accuracies(report).items():
        lines.append(
            f"  {kind + ' accuracy':<18}{accuracy:7.2%}  (95% interval {low:.1%} to {high:.1%}, "
            f"on {count:,} of {report['examples_all']:,} test images)"
        )
    lines += [*report["notes"], *(f"Leak: {leak}" for leak in report["leaks"])]
    return "\n".join([*lines, *(f"Warning: {warning}" for warning in report["warnings"])])


if __name__ == "__main__":
    run("evaluate", job)
