"""Run folders as training leaves them, with accuracies that a test chooses."""

import csv
import io
import json

from PIL import Image

from rst._runtime.storage import digest_of
from rst.results.output.exports import csv_tables
from rst.results.output.markup import to_csv

_COMMON = {
    **{"data.name": "cifar10", "data.digest": "d", "model.depth": 28, "model.width": 10, "model.normalize": False},
    **{"threat.name": "linf", "threat.epsilon": 8 / 255, "evaluation.suite": "pgd", "version.evaluation": 3},
}
_STANDARD = {"objective.name": "standard", "model.normalize": True}
_STANDARD |= {"schedule.epoch_size": "labelled", "schedule.batch_size": 128}
_PGD_AT = {"objective.name": "pgd_at", "objective.beta": 0.5, "attack.name": "pgd", "attack.steps": 10}
_TRADES = _PGD_AT | {"objective.name": "trades", "objective.beta": 6}
_POOL = {"pool.name": "tiny_images", "pool.role": "pseudo_labelled", "pool.labels": "teacher"}
_TAUGHT = _POOL | {"teacher.name": "scratch", "objective.lambda_natural": 0.9}
SPATIAL = {"threat.name": "spatial", "threat.epsilon": None, "threat.max_angle": 30, "threat.max_shift": 0.1071}
SPATIAL |= {"evaluation.suite": "grid", "attack.tries": 10}
EXPERIMENTS = {
    "standard": _STANDARD,
    "self_training": {"objective.name": "standard"} | _TAUGHT,
    "pgd_at": _PGD_AT,
    "madry": {"objective.name": "madry", "attack.name": "nfgsm"},
    "trades": _TRADES,
    "rst_pgd_at": _PGD_AT | _TAUGHT,
    "rst_trades": _TRADES | _POOL | {"pool.labels": "shipped"},
    "rst_modern": _TRADES | _POOL | {"averaging.decay": 0.995},
    "robust_consistency": _TRADES | _POOL | {"pool.role": "unlabelled", "pool.labels": "none"},
}


def write_run(root, experiment, standard=0.9, robust=0.5, *, seed=0, subsample=1, name=None, changes=None, **fields):
    """`changes` go into the settings, and `fields` into the report."""
    settings = _COMMON | EXPERIMENTS[experiment] | {"data.subsample": subsample} | (changes or {})
    group = digest_of(settings)
    settings["seed"] = seed
    names = {"identity": digest_of(settings), "group": group, "experiment": experiment, "budget": "paper"}
    start = {"format": 1, **names, "sweep": fields.pop("sweep", None), "settings": settings}
    report = start | {
        "kind": "train",
        "seed": seed,
        "labelled": round(50_000 / subsample),
        "pool": 500_000 if "pool.name" in settings else 0,
        "standard_accuracy": round(standard, 1),
        "standard_accuracy_all": standard,
        "robust_accuracy": robust,
        "examples": 10_000,
        "examples_all": 10_000,
        "threat": {key.removeprefix("threat."): value for key, value in settings.items() if key.startswith("threat.")},
        "attack": {"suite": settings["evaluation.suite"], "name": settings["evaluation.suite"].upper()},
        "hardware": "2 cores",
        "warnings": [],
        "test_digest": "test",
    }
    folder = root / (name or f"{experiment}-{names['identity']}")
    folder.mkdir(parents=True)
    (folder / "settings.json").write_text(json.dumps(start))
    (folder / "report.json").write_text(json.dumps(report | fields))
    return folder


def write_evaluation(
    root, name, run, robust, *, suite="apgd", digest=None, data="test", threat=None, version=3, **fields
):
    """An evaluation of the model in the folder `run`, or of someone else's if that is None.

    `robust` is an accuracy, or each image's outcome by its row. `fields` go into the report.
    """
    folder = root / name
    folder.mkdir(parents=True)
    if isinstance(robust, dict):
        rows = "".join(f"{row},{row % 10},1,{survives:d}\n" for row, survives in robust.items())
        (folder / "outcomes.csv").write_text("row,label,correct,robust\n" + rows)
        robust, fields["examples"] = sum(robust.values()) / len(robust), len(robust)
        fields["standard_accuracy"] = 1
    report = {
        "format": 1,
        "kind": "evaluate",
        "checkpoint": {"path": str(run or "theirs.pt"), "digest": digest or digest_of(str(run))},
        "standard_accuracy": 0.9,
        "robust_accuracy": robust,
        "examples": 1000,
        "threat": threat or {"name": "linf", "epsilon": 8 / 255},
        "attack": {"suite": suite, "name": suite.upper(), **fields.pop("attack", {})},
        "settings": {"data.name": "cifar10", "data.digest": data, "version.evaluation": version},
        "test_digest": data,
    }
    if run:
        trained = json.loads((run / "report.json").read_text())
        keys = ("identity", "group", "experiment", "budget", "seed", "labelled", "pool")
        report["run"] = {key: trained[key] for key in keys} | {"weights": fields.pop("weights", "chosen")}
    (folder / "report.json").write_text(json.dumps(report | fields))
    return folder


def table_of(study, part=0):
    """The rows of a panel's first table, each as {heading: cell}, with a star after a bold cell."""
    table = study.parts[part].tables[0]
    return [
        {heading: cell + "*" * ((at, heading) in table.bold) for heading, cell in row.items()}
        for at, row in enumerate(table.rows)
    ]


def rows_of(study, name):
    """The rows of one of the report's CSV files."""
    return list(csv.DictReader(io.StringIO(to_csv(csv_tables(study)[name]))))


def column_of(study, heading):
    return [row[heading] for row in table_of(study)]


def notes(study, kind):
    return [note for note in study.notes if note.startswith(kind)]


def chart_of(study, name):
    [chart] = [chart for chart in study.charts if chart.name == name]
    return chart


def lines_of(study, name, plot=0):
    """{legend: [(x, mean)]} of one of a chart's plots."""
    points = chart_of(study, name).points
    points = points[points.y_label == points.y_label.unique()[plot]]
    found = points.sort_values("x", kind="stable").round({"x": 12, "mean": 6}).groupby("legend")
    return {legend: list(zip(line.x, line["mean"], strict=True)) for legend, line in found}


def joined(study, name):
    """The numbers of points on the lines of a chart's first plot, from the longest line to the shortest."""
    points = chart_of(study, name).points
    lines = points[points.y_label == points.y_label[0]].groupby(["legend", "line"], sort=False)
    return sorted(lines.size(), reverse=True)


def blank_figure(chart):
    """In place of `render`, which is slow, for tests that do not look at the picture."""
    png = io.BytesIO()
    Image.new("RGB", (4, 4)).save(png, "png")
    return {"png": png.getvalue()}


def write_figure_1b(root, **fields):
    """Three methods, two subsamples and two seeds, with differences that are easy to work out by hand."""
    for subsample, seed, standard, pgd_at, rst in (
        (10, 0, (0.80, 0.0), (0.74, 0.40), (0.81, 0.55)),
        (10, 1, (0.60, 0.0), (0.52, 0.42), (0.63, 0.53)),
        (1, 0, (0.95, 0.0), (0.93, 0.70), (0.96, 0.75)),
        (1, 1, (0.90, 0.0), (0.88, 0.72), (0.91, 0.77)),
    ):
        for experiment, accuracies in (("standard", standard), ("pgd_at", pgd_at), ("rst_pgd_at", rst)):
            write_run(root, experiment, *accuracies, seed=seed, subsample=subsample, **fields)
