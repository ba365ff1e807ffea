"""The files that an evaluation writes: each image's outcome, the attacked images, and the figures."""

import csv
import io
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from rst._runtime.hardware import versions
from rst._runtime.storage import atomic_path, refuse_foreign_folder, spreadsheet_text, write_bytes, write_json
from rst.config._identity import STAGE_VERSIONS
from rst.data.image_set import ImageSet
from rst.errors import RstError
from rst.evaluation.figures import draw_confusion, draw_worst_errors
from rst.evaluation.result import Evaluation
from rst.evaluation.suite import Suite

OUTCOMES, ADVERSARIAL, _REPORT = "outcomes.csv", "adversarial.npz", "report.json"
FIGURES = CURVE, BROKEN, CONFUSION, WORST = "curve.png", "broken_examples.png", "confusion.png", "worst_errors.png"
PICTURES = (BROKEN, WORST)
"""The figures that show test images and their files' names."""


def write_outputs(folder: Path, evaluation: Evaluation, test: ImageSet) -> None:
    write_bytes(folder / OUTCOMES, _outcomes(evaluation).encode())
    if evaluation.images is not None:
        with atomic_path(folder / ADVERSARIAL) as temporary, temporary.open("wb") as file:
            np.savez(file, format=1, images=evaluation.images, labels=evaluation.labels, rows=evaluation.rows)
    figures = dict.fromkeys(FIGURES) | {name: draw() for name, draw in evaluation.figures.items()}
    figures |= {CONFUSION: figures[CONFUSION] or draw_confusion(evaluation)}
    figures |= {WORST: figures[WORST] or draw_worst_errors(evaluation, test)}
    for name, figure in figures.items():
        if figure is None:
            # An earlier evaluation's figure would be mistaken for this one's.
            (folder / name).unlink(missing_ok=True)
            continue
        content = io.BytesIO()
        with warnings.catch_warnings():
            # matplotlib warns for each character of a name that its font lacks. The CSV file has the whole name.
            warnings.filterwarnings("ignore", "Glyph .* missing from")
            figure.savefig(content, format="png", dpi=130, pil_kwargs={"compress_level": 1})
        write_bytes(folder / name, content.getbuffer())


def require_folder_of_an_evaluation(folder: Path) -> None:
    """Refuse a command's folder, and one in which files of the user's would be replaced."""
    if (folder / "settings.json").exists():
        raise RstError(f"{folder} holds another run's results, which would be replaced. Choose another folder.")
    if not any(folder.glob("evaluation-*.npz")):
        refuse_foreign_folder(folder, (_REPORT, OUTCOMES, ADVERSARIAL, *FIGURES), marks=[_REPORT])


def write_report(folder: Path, evaluation: Evaluation, test: ImageSet, suite: Suite, weights_digest: str) -> None:
    """The report of a model in memory. Tables call the model by the folder's name."""
    settings = {"data.name": "custom", "data.digest": test.digest, "evaluation.suite": suite.name, "seed": suite.seed}
    about = {
        "test_digest": test.digest,
        "checkpoint": {"path": str(folder.resolve()), "digest": weights_digest},
        "settings": settings | {"version.evaluation": STAGE_VERSIONS["version.evaluation"]},
        "versions": versions(),
    }
    write_json(folder / _REPORT, {"format": 1, "kind": "evaluate", **evaluation.as_report(), **about})


def _outcomes(evaluation: Evaluation) -> str:
    columns: dict[str, Iterable[Any]] = {
        "row": evaluation.rows,
        "label": evaluation.labels,
        "prediction": evaluation.predictions,
        "attacked_prediction": evaluation.attacked_predictions,
        "correct": evaluation.correct.astype(int),
        "robust": evaluation.robust.astype(int),
        "broken_by": evaluation.broken_by,
        **evaluation.columns,
    }
    if evaluation.files is not None:
        columns.setdefault("file", map(spreadsheet_text, evaluation.files))
    if evaluation.confidences is not None:
        # Further digits would change with the batch size.
        columns.setdefault("confidence", ("" if np.isnan(each) else f"{each:.4f}" for each in evaluation.confidences))
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([columns, *zip(*columns.values(), strict=True)])
    return text.getvalue()
