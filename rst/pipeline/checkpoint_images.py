"""The test images of `rst.evaluate`: read as the model is fed, and told apart from those that it has learnt from."""

from contextlib import suppress
from pathlib import Path

from rst._runtime.storage import digest_of
from rst.config import Data
from rst.data.classes import misnumbering, with_classes_of_model
from rst.data.image_set import ImageSet
from rst.data.labelled import read_dataset, read_test_set
from rst.data.learnt import LearntImages
from rst.data.preprocessing import Preprocessing
from rst.data.read_log import ReadLog
from rst.errors import RstError
from rst.models.loading import Checkpoint
from rst.pipeline.evaluate_inputs import StoredRun


def reading_for(checkpoint: Checkpoint, data: Data, run: StoredRun | None) -> Preprocessing | None:
    """How files become the model's pixels. Its record wins over the keys that `data` took from the run."""
    keys = data.model_dump(include={"image_size", "channels", "convert", "pixel_max"}, exclude_unset=True)
    typed = {key: value for key, value in keys.items() if run is None or value != getattr(run.data, key)}
    return checkpoint.feeding.reading(**typed)


def read_test_images(
    checkpoint: Checkpoint, data: Data, reading: Preprocessing | None, cache: Path, log: ReadLog
) -> ImageSet:
    """The test set, with its classes numbered as the model's outputs are."""
    test, names = read_test_set(data, cache, log, like=reading), checkpoint.feeding.class_names
    log.close()
    outputs = len(names) if names else checkpoint.description["num_classes"]
    if not names and (sentence := misnumbering(data.name, test.class_names)):
        raise RstError(f"{sentence} Rename the classes, or use data=custom if the model numbers them this way.")
    # A published data set lacks none of its classes, so a model with more outputs was made for another.
    if data.name == "custom" or (names and outputs == test.num_classes):
        test, lines = with_classes_of_model(test, outputs, names, data.first_label)
        log.infos.extend(lines)
    return test


def learnt_by_older_run(
    run: StoredRun, data: Data, test: ImageSet, cache: Path
) -> tuple[LearntImages | None, str | None]:
    """For a model file that does not record its images: those that its run's data shows, or else why none can tell."""
    own, leaks, stored_test = run.data, run.report.get("leaks", ()), run.report.get("test_digest")
    is_same_test = test.digest == stored_test or run.reads(data)
    if (
        is_same_test
        and run.record["config"].get("pool", {}).get("name") == "files"
        and any("pool" in each for each in leaks)
    ):
        return None, f"Some test images were in the pool of {run.folder}, and its model does not record which."
    # The training itself has looked for these images among its own. A download is a published split.
    if (test.digest == stored_test and not leaks) or not (own.path or own.test_fraction):
        return None, None
    with suppress(RstError):
        dataset = read_dataset(own, cache, ReadLog())
        # The run's digest covers both splits, and only the training images have to be the same.
        digests = [digest_of([dataset.train.digest, each]) for each in (dataset.test.digest, stored_test)]
        if run.record["settings"].get("data.digest") in digests:
            return LearntImages.of(dataset.train, cache_dir=cache), None
    changed = f"The data in {own.path} has changed since the training, and the model does not record its images."
    return None, changed if is_same_test else None
