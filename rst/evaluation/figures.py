"""The figures of an evaluation: the curve, the confusion matrix, and pictures of the errors."""

from collections.abc import Sequence
from math import ceil
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rst.attacks import Threat
from rst.config._threat_text import threat_text
from rst.data.image_set import ImageSet
from rst.evaluation.result import Answers, Evaluation, shortened, wilson_interval
from rst.evaluation.state import GALLERY_SIZE, State
from rst.evaluation.subject import NO_CLASS

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_WORST_ERRORS, _ERRORS_IN_A_ROW = 12, 6
_MOST_CLASSES_DRAWN, _MOST_CLASSES_WITH_COUNTS = 30, 15
# The sizes of a sheet of pictures, in inches.
_PICTURE, _GAP, _LINE = 1.5, 0.14, 0.15
_CAPTION_CHARACTERS = 24


def draw_curve(curve: list[dict[str, Any]], threat: Threat, suite_name: str) -> "Figure | None":
    """Accuracy against the size of the threat, or None if the threat has only one size."""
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
    """The first images that an attack broke: clean, attacked, and their difference. None if it broke none."""
    rows = state.gallery_rows[:GALLERY_SIZE]
    if not len(rows):
        return None
    names, clean = test.class_names, test.take(rows) / 255
    attacked = state.gallery[:GALLERY_SIZE].transpose(0, 2, 3, 1)
    tiles = [
        _Tile(image, [title, f"clean: {_class_name(names, state.predictions[row])}"])
        for image, title, row in zip(clean, _image_names(test, rows), rows, strict=True)
    ]
    tiles += [
        _Tile(image, [f"attacked: {_class_name(names, state.attacked_predictions[row])}"])
        for image, row in zip(attacked, rows, strict=True)
    ]
    tiles += [_Tile(0.5 + change / (2 * np.abs(change).max() or 1), ["change, scaled"]) for change in attacked - clean]
    return _sheet(tiles, len(rows))


def worst_errors(answers: Answers) -> np.ndarray:
    """The positions of the errors in the arrays of `answers`, the worst first.

    Errors on clean images come before those that needed an attack. Within each kind, a higher confidence comes first.
    """
    errors, correct = (
        np.flatnonzero(answers.attacked_predictions != answers.labels),
        answers.predictions == answers.labels,
    )
    return errors[np.lexsort((-np.nan_to_num(answers.confidences[errors]), correct[errors]))]


def draw_worst_errors(evaluation: Evaluation, test: ImageSet) -> "Figure | None":
    """The clean images of the worst errors, with their names and classes. None if there is no error."""
    worst, names, tiles = worst_errors(evaluation.answers)[:_WORST_ERRORS], evaluation.class_names, []
    if not len(worst):
        return None
    rows, *columns = (column[worst] for column in evaluation.answers)
    images, titles = test.take(rows) / 255, _image_names(test, rows)
    for image, title, label, prediction, attacked, confidence in zip(images, titles, *columns, strict=True):
        percent = "" if np.isnan(confidence) else f", {confidence:.0%}"
        caption = [
            title,
            f"label: {_class_name(names, label)}",
            f"model: {_class_name(names, prediction, 11)}{percent}",
        ]
        if prediction == label:
            caption.append(f"attacked: {_class_name(names, attacked)}")
        tiles.append(_Tile(image, caption))
    return _sheet(tiles, min(len(tiles), _ERRORS_IN_A_ROW))


def draw_confusion(evaluation: Evaluation) -> "Figure":
    """The confusion matrix on clean images, and beside it the one under attack if that differs.

    Of many classes, it shows those that occur in the most errors.
    """
    from matplotlib.figure import Figure

    _, labels, clean, attacked, _ = evaluation.answers
    panels = {"Clean" if evaluation.has_clean_images else "Corrupted": (labels, clean)}
    if not np.array_equal(attacked, clean):
        panels["Attacked"] = (evaluation.labels, evaluation.attacked_predictions)
    count, wrong = len(evaluation.class_names), attacked != labels
    errors = np.bincount(np.concatenate([labels[wrong], attacked[wrong & (attacked != NO_CLASS)]]), minlength=count)
    classes = np.sort(np.argsort(-errors, kind="stable")[:_MOST_CLASSES_DRAWN])
    names = [_class_name(evaluation.class_names, each, 16) for each in classes]
    matrices = [confusion_matrix(*panel, classes) for panel in panels.values()]
    if not any(matrix[:, -1].any() for matrix in matrices):
        matrices = [matrix[:, :-1] for matrix in matrices]

    # The axes are placed by hand, since matplotlib's own layout would take longer than a small evaluation.
    side, margin = min(max(0.36 * len(classes), 2.2), 5.0), 0.55 + 0.075 * max(5, *map(len, names))
    width, height = margin + len(panels) * (side + 0.3), margin + side + 0.45
    figure = Figure(figsize=(width, height))
    for number, (title, matrix) in enumerate(zip(panels, matrices, strict=True)):
        left = margin + number * (side + 0.3)
        axes = figure.add_axes((left / width, margin / height, side / width, side / height))
        _draw_matrix(axes, matrix, names, names_rows=number == 0)
        scope = f"{len(classes)} of {count:,} classes" if len(classes) < count else f"{matrix.sum():,} images"
        axes.set_title(f"{title}, {scope}", fontsize=10)
    return figure


def confusion_matrix(labels: np.ndarray, predictions: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Counts (K, K + 1) for the K sorted `classes`, with a row for each label.

    The last column counts the predictions of any other class, or of none.
    """
    shown = np.isin(labels, classes)
    labels, predictions = labels[shown], predictions[shown]
    columns = np.where(np.isin(predictions, classes), np.searchsorted(classes, predictions), len(classes))
    matrix = np.zeros((len(classes), len(classes) + 1), np.int64)
    np.add.at(matrix, (np.searchsorted(classes, labels), columns), 1)
    return matrix


def _draw_matrix(axes: "Axes", matrix: np.ndarray, names: list[str], *, names_rows: bool) -> None:
    """A cell's colour is its fraction of the row, so that rare classes show as clearly as common ones."""
    fractions = matrix / np.maximum(matrix.sum(1, keepdims=True), 1)
    axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    columns = [*names, "other"][: matrix.shape[1]]
    axes.set_xticks(range(len(columns)), columns, rotation=90, fontsize=8, parse_math=False)
    axes.set_xlabel("prediction")
    rows = names if names_rows else []
    axes.set_yticks(range(len(rows)), rows, fontsize=8, parse_math=False)
    axes.set_ylabel("label" if names_rows else "")
    if len(names) <= _MOST_CLASSES_WITH_COUNTS:
        for row, column in np.argwhere(matrix).tolist():
            colour = "white" if fractions[row, column] > 0.55 else "black"
            axes.text(column, row, str(matrix[row, column]), ha="center", va="center", fontsize=7, color=colour)


class _Tile(NamedTuple):
    image: np.ndarray
    """(H, W, C) in [0, 1]."""
    caption: list[str]


def _sheet(tiles: list[_Tile], columns: int) -> "Figure":
    """Pictures in rows, each above its caption. They share one pair of axes, which draws far quicker than a grid."""
    from matplotlib.figure import Figure

    cell_width, cell_height = _PICTURE + _GAP, _PICTURE + _GAP + _LINE * max(len(tile.caption) for tile in tiles)
    width, height = _GAP + columns * cell_width, _GAP + ceil(len(tiles) / columns) * cell_height
    figure = Figure(figsize=(width, height))
    axes = figure.add_axes((0, 0, 1, 1))
    for number, (image, caption) in enumerate(tiles):
        left, bottom = _GAP + number % columns * cell_width, _GAP + number // columns * cell_height + _PICTURE
        down, across = _PICTURE * np.array(image.shape[:2]) / max(image.shape[:2])
        shown = image[..., :3] if image.shape[2] >= 3 else image[..., [0, 0, 0]]
        extent = (left, left + across, bottom, bottom - down)
        axes.imshow((255 * shown.clip(0, 1)).round().astype(np.uint8), extent=extent, interpolation="nearest")
        axes.text(left, bottom + 0.04, "\n".join(caption), fontsize=8, va="top", parse_math=False)
    axes.set(xlim=(0, width), ylim=(height, 0))
    axes.set_axis_off()
    return figure


def _image_names(test: ImageSet, rows: np.ndarray) -> list[str]:
    """The end of each image's path, or else its row."""
    files = test.file_names(rows) or [""] * len(rows)
    return [
        shortened(file[::-1], _CAPTION_CHARACTERS)[::-1] or f"image {row}"
        for file, row in zip(files, rows, strict=True)
    ]


def _class_name(names: Sequence[str] | None, label: int, length: int = 14) -> str:
    return "none" if label == NO_CLASS else shortened(names[label], length) if names else str(label)
