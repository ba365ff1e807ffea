"""The files of an evaluation: each image's outcome, the curve, and a picture of broken examples."""

import csv
import io
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rst._runtime.storage import atomic_path, write_bytes
from rst.attacks import Threat
from rst.config._threat import threat_text
from rst.data.image_set import ImageSet
from rst.evaluation.result import Evaluation, wilson_interval
from rst.evaluation.state import GALLERY_SIZE, State
from rst.evaluation.subject import NO_CLASS

if TYPE_CHECKING:
    from matplotlib.figure import Figure

OUTCOMES, CURVE, BROKEN = "outcomes.csv", "curve.png", "broken_examples.png"
ADVERSARIAL = "adversarial.npz"


def write_outputs(folder: Path, evaluation: Evaluation) -> None:
    write_bytes(folder / OUTCOMES, _outcomes(evaluation).encode())
    if evaluation.images is not None:
        with atomic_path(folder / ADVERSARIAL) as temporary, temporary.open("wb") as file:
            np.savez(file, format=1, images=evaluation.images, labels=evaluation.labels, rows=evaluation.rows)
    figures = dict.fromkeys([CURVE, BROKEN]) | {name: draw() for name, draw in evaluation.figures.items()}
    for name, figure in figures.items():
        if figure is None:
            # An earlier evaluation's figure would pass for this one's.
            (folder / name).unlink(missing_ok=True)
        else:
            content = io.BytesIO()
            figure.savefig(content, format="png", dpi=130)
            write_bytes(folder / name, content.getbuffer())


def _outcomes(evaluation: Evaluation) -> str:
    """Classes go by number, so that no name of a user's can become a spreadsheet's formula."""
    columns = {
        "row": evaluation.rows,
        "label": evaluation.labels,
        "prediction": evaluation.predictions,
        "attacked_prediction": evaluation.attacked_predictions,
        "correct": evaluation.correct.astype(int),
        "robust": evaluation.robust.astype(int),
        "broken_by": evaluation.broken_by,
        **evaluation.columns,
    }
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([columns, *zip(*columns.values(), strict=True)])
    return text.getvalue()


def draw_curve(curve: list[dict[str, Any]], threat: Threat, suite_name: str) -> "Figure | None":
    if len(curve) < 2:
        return None
    from matplotlib.figure import Figure

    key, factor, label = threat_text(threat.describe()).axis
    examples = curve[0]["examples"]
    sizes = np.array([point[key] * factor for point in curve])
    accuracies = np.array([point["accuracy"] for point in curve])
    intervals = np.array([wilson_interval(round(accuracy * examples), examples) for accuracy in accuracies])
    at_threat = np.array([point["scale"] == 1 for point in curve])

    figure = Figure(figsize=(5.5, 3.8), layout="constrained")
    axes = figure.subplots()
    axes.fill_between(sizes, *(100 * intervals.T), alpha=0.2, linewidth=0, label="95% interval")
    axes.plot(sizes, 100 * accuracies, "o-", markersize=4, label="short attack")
    axes.plot(sizes[at_threat], 100 * accuracies[at_threat], "D", color="C3", label=suite_name)
    axes.set(xlabel=label, ylabel=f"accuracy on {examples:,} images (%)", ylim=(-2, 102))
    axes.grid(alpha=0.3)
    axes.legend()
    return figure


def draw_broken_examples(test: ImageSet, state: State) -> "Figure | None":
    if not len(state.gallery):
        return None
    from matplotlib.figure import Figure

    def name(label: int) -> str:
        text = "NaN" if label == NO_CLASS else test.class_names[label] if test.class_names else str(label)
        return text if len(text) <= 14 else text[:13] + "…"

    rows = state.gallery_rows[:GALLERY_SIZE]
    figure = Figure(figsize=(0.4 + 1.15 * len(rows), 4.1), layout="constrained")
    grid = figure.subplots(3, len(rows), squeeze=False)
    pairs = zip(test.take(rows) / 255, state.gallery[:GALLERY_SIZE].transpose(0, 2, 3, 1), strict=True)
    for column, row, (clean, attacked) in zip(grid.T, rows, pairs, strict=True):
        change = attacked - clean
        pictures = (clean, attacked, 0.5 + change / (2 * np.abs(change).max() or 1))
        titles = (name(state.predictions[row]), name(state.attacked_predictions[row]), f"image {row}")
        for axes, picture, title in zip(column, pictures, titles, strict=True):
            shown = picture[..., :3] if picture.shape[2] >= 3 else picture[..., 0]
            axes.imshow(shown.clip(0, 1), cmap="gray", vmin=0, vmax=1, interpolation="nearest")
            axes.set_title(title, fontsize=9, parse_math=False)
            axes.set(xticks=[], yticks=[])
    for axes, label in zip(grid[:, 0], ("clean", "attacked", "change, scaled"), strict=True):
        axes.set_ylabel(label, fontsize=9)
    return figure
