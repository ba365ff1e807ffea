"""Run one experiment from its config, and store what it found."""

import csv
import io
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rst import __version__
from rst._runtime.storage import digest_of, refuse_foreign_folder, write_bytes, write_json
from rst._runtime.tracking import wandb_run
from rst.config._schema import flatten, validate
from rst.errors import RstError
from rst.linear._config import Settings
from rst.linear._experiments import EXPERIMENTS
from rst.linear._experiments.result import Result

FORMAT = 1


def run_experiment(values: dict[str, Any], *, in_sweep: bool = False) -> tuple[Path, Result]:
    """The folder that now holds the experiment's files, and its result."""
    if not isinstance(values.get("name"), str) or values["name"] not in EXPERIMENTS:
        raise RstError(f"Choose an experiment with experiment=NAME, from: {', '.join(sorted(EXPERIMENTS))}.")
    schema, experiment = EXPERIMENTS[values["name"]]
    settings = validate(schema, values)
    identity = settings.model_dump(mode="json", exclude={"run_dir", "logger"})
    run_name = _run_name(identity)
    folder = settings.run_dir or Path("runs", "linear")
    # Jobs of one sweep share a run_dir, and would overwrite each other.
    if in_sweep or settings.run_dir is None:
        folder /= run_name
    name = settings.name
    summary = f"{name}_summary.json"
    refuse_foreign_folder(folder, (f"{name}.png", f"{name}.pdf", f"{name}_*.csv", summary), marks=[summary])
    result = experiment(settings)
    _save(folder, identity, result)
    if settings.logger.name == "wandb":
        _log(folder, run_name, settings, identity, result)
    return folder, result


def _run_name(identity: dict[str, Any]) -> str:
    parts = [identity["name"]]
    if staircase := identity.get("staircase"):
        parts += [f"s{staircase['stairs']}", staircase["penalty"]]
    if identity.get("preset") == "reference":
        parts.append("reference")
    if identity["solver"] == "cvxpy":
        parts.append("cvxpy")
    if "trials" in identity:
        parts.append(f"seed{identity['seed']}")
    return "-".join([*parts, digest_of(identity)[:8]])


def _save(folder: Path, identity: dict[str, Any], result: Result) -> None:
    """Every file's name starts with the experiment's, so one folder can hold several."""
    name, files = identity["name"], {}
    for kind in ("png", "pdf"):
        image = io.BytesIO()
        result.figure.savefig(image, format=kind, dpi=150, metadata={"CreationDate": None} if kind == "pdf" else None)
        files[f"{name}.{kind}"] = image.getvalue()
    for title, table in result.tables.items():
        text = io.StringIO()
        csv.writer(text).writerows([list(table), *_rows(table)])
        files[f"{name}_{title}.csv"] = text.getvalue().encode()
    versions = {"rst": __version__} | {package: version(package) for package in ("numpy", "scipy", "cvxpy")}
    summary = {"format": FORMAT, "settings": identity, "results": result.summary, "files": list(files)}
    # The summary goes first, since it marks the other files as ours.
    write_json(folder / f"{name}_summary.json", summary | {"versions": versions})
    for file, content in files.items():
        write_bytes(folder / file, content)


def _rows(columns: Mapping[str, ArrayLike]) -> list[list[Any]]:
    return [list(row) for row in zip(*(np.asarray(cells).tolist() for cells in columns.values()), strict=True)]


def _log(folder: Path, run_name: str, settings: Settings, identity: dict[str, Any], result: Result) -> None:
    import wandb

    options = settings.logger.model_dump(exclude={"name", "images"})
    try:
        with wandb_run(folder, name=run_name, job_type="linear", config=identity, **options) as run:
            tables = {title: wandb.Table(list(table), _rows(table)) for title, table in result.tables.items()}
            run.log({"figure": wandb.Image(str(folder / f"{settings.name}.png"))} | tables)
            run.summary.update(flatten(result.summary))
    except wandb.Error as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise RstError(f"W&B failed: {cause}.\nThe results are in {folder}. Try logger.mode=offline.") from error
