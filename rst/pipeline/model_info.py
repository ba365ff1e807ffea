"""The file that RobustBench's leaderboard asks of a submission, with the fields of its `model_info` folder."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rst._runtime.storage import write_json

MODEL_INFO_FILE = "model_info.json"

_TEST_IMAGES = {"cifar10": 10_000, "cifar100": 10_000}
# The leaderboard's threats, with the folder and the radius as it spells them.
_THREATS = (
    ({"name": "linf", "epsilon": 8 / 255}, "Linf", "8/255"),
    ({"name": "l2", "epsilon": 0.5}, "L2", "0.5"),
)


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
