"""RobustBench's leaderboard: its published accuracies beside ours, and the file that it asks of a submission."""

from collections.abc import Mapping
from math import sqrt
from pathlib import Path
from typing import Any

from rst._runtime.storage import write_json
from rst.config._threat_text import threat_text
from rst.models.robustbench import PublishedResult
from rst.pipeline.store.run_folder import standard_accuracy

MODEL_INFO_FILE = "model_info.json"

_TEST_IMAGES = {"cifar10": 10_000, "cifar100": 10_000}
# The leaderboard's threats, with the folder and the radius as it spells them.
_THREATS = (
    ({"name": "linf", "epsilon": 8 / 255}, "Linf", "8/255"),
    ({"name": "l2", "epsilon": 0.5}, "L2", "0.5"),
)


def compare_with_published(published: PublishedResult, report: Mapping[str, Any], data: str) -> tuple[str, list[str]]:
    """A line with the published accuracies, and a warning if our standard accuracy is too far from that one."""
    if published.epsilon is None:
        robust = "on average over the corruptions"
    else:
        threat = threat_text({"name": published.threat.lower(), "epsilon": published.epsilon})
        robust = f"under AutoAttack at {threat.label}"
    expected = published.standard_accuracy
    line = f"Published for {published.path}: {expected:.2%} standard, {published.robust_accuracy:.2%} {robust}."
    if data != published.dataset or report["standard_accuracy"] is None:
        return line, []
    ours, count = (
        standard_accuracy(report),
        report["examples" if report["standard_accuracy_all"] is None else "examples_all"],
    )
    # A tenth of a point for other hardware's rounding, and three standard errors for a part of the test set.
    part = max(0, 1 - count / _TEST_IMAGES[data])
    if abs(ours - expected) <= 0.001 + 3 * sqrt(expected * (1 - expected) * part / count):
        return line, []
    return line, [
        f"Standard accuracy is {ours:.2%} on {count:,} images, but {expected:.2%} is published for {published.path}. "
        "The file is then another model, or it is read as another network, or the test images differ."
    ]


def write_model_info(folder: Path, report: Mapping[str, Any], data: str, architecture: str) -> list[str]:
    """Write it if the report is of AutoAttack on a whole CIFAR test set, under one of the leaderboard's threats.

    Returns a line for the terminal if so.
    """
    threat = next((each for each in _THREATS if each[0] == report["threat"]), None)
    if report["attack"].get("name") != "AutoAttack" or threat is None or report["examples"] != _TEST_IMAGES.get(data):
        return []
    robust = f"{100 * report['robust_accuracy']:.2f}"
    info = {
        "link": "",
        "name": "",
        "authors": "",
        "additional_data": None,
        "number_forward_passes": 1,
        "dataset": data,
        "venue": "",
        "architecture": architecture.replace("WRN", "WideResNet"),
        "eps": threat[2],
        "clean_acc": f"{100 * report['standard_accuracy']:.2f}",
        "reported": robust,
        "autoattack_acc": robust,
    }
    write_json(folder / MODEL_INFO_FILE, info)
    return [
        f"{MODEL_INFO_FILE} is for RobustBench's model_info/{data}/{threat[1]}. "
        "Fill in link, name, authors, venue and additional_data."
    ]
