"""label_doubts.csv and its picture: the labelled images whose labels the other labelled images contradict."""

import csv
from typing import Any

import numpy as np

from rst._runtime.storage import atomic_path, spreadsheet_text
from rst.pipeline.features import features_of
from rst.pipeline.run import Run
from rst.pipeline.sheets import captioned_sheet
from rst.teachers.probing import held_out_probabilities

DOUBTS_FILE = "label_doubts.csv"
_SHOWN = 15


def write_label_doubts(probe: Any, run: Run) -> None:
    """`probe` is the run's `LinearProbe`. The score is the best other class's probability minus the label's."""
    images, table = run.inputs.labelled, run.folder / DOUBTS_FILE
    if table.exists():
        return
    labels, rows = images.labels, np.arange(len(images))
    assert labels is not None
    features = features_of(images, probe, run.cache, run.world)
    probabilities = held_out_probabilities(features, labels, images.num_classes)
    suggested, of_label = probabilities.argmax(1), probabilities[rows, labels]
    probabilities[rows, labels] = 0
    scores = probabilities.max(1) - of_label
    order = np.argsort(-scores, kind="stable")

    names = images.class_names or list(map(str, range(images.num_classes)))
    # An image without a file of its own goes by its row in the training split.
    files = images.file_names(rows) or list(map(str, images._stored_rows(rows)))
    lines = [(files[row], names[labels[row]], names[suggested[row]], scores[row]) for row in order]
    captions = [(file, f"labelled {label}", f"looks like {other}") for file, label, other, _ in lines[:_SHOWN]]
    sheet = captioned_sheet("The most doubtful labels", list(images.take(order[:_SHOWN])), captions)
    sheet.save(table.with_suffix(".png"))
    with atomic_path(table) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["file", "label", "suggested", "score"])
        writer.writerows([*map(spreadsheet_text, texts), f"{score:.4f}"] for *texts, score in lines)
    run.world.say(f"The labels that the others support least are at the top of {table}")
