"""The paper's linear theory: why augmentation can hurt, and why robust self-training cannot. Examples:

python -m rst.linear                                           # lists the experiments
python -m rst.linear experiment=spline_fits --help             # with that experiment's own keys
python -m rst.linear experiment=spline_sample_size trials=200
python -m rst.linear -m experiment=spline_fits staircase.stairs=5,7,9
"""

from typing import Any

from tabulate import tabulate

from rst._cli import run
from rst._cli.sweeps import in_sweep
from rst.config._schema import flatten
from rst.linear._config import Settings
from rst.linear._experiments import EXPERIMENTS
from rst.linear._job import run_experiment


def _job(values: dict[str, Any]) -> str:
    folder, result = run_experiment(values, in_sweep=in_sweep())
    rows = [(key, _show(value)) for key, value in flatten(result.summary).items()]
    print(tabulate(rows, tablefmt="plain", disable_numparse=True))
    print(f"The figure, its numbers and this summary are in {folder}")
    return str(folder)


def _show(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_show, value))}]"
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def main() -> None:
    run("linear", _job, schema_for=lambda values: EXPERIMENTS.get(values["name"], [Settings])[0])


if __name__ == "__main__":
    main()
