"""The network that `rst.evaluate` or `rst.predict` is given: loading it, with the record of how it is fed."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from rst.config._evaluate import EvaluateConfig
from rst.config._predict import PredictConfig
from rst.data.image_set import describe_shape
from rst.data.labelled import read_test_set
from rst.data.read_log import ReadLog
from rst.errors import RstError
from rst.models.checking import check_network, require_normalised_once
from rst.models.feeding import Feeding
from rst.models.loading import Checkpoint, load_checkpoint
from rst.pipeline.evaluate_inputs import StoredRun, find_run
from rst.pipeline.store.run_folder import MODEL_FILE


def open_checkpoint(config: EvaluateConfig | PredictConfig, cache: Path) -> Checkpoint:
    keys = config.model.model_dump(exclude={"normalize"})
    checkpoint = load_checkpoint(config.checkpoint, trust=config.trust, **keys)
    if config.model.normalize and not checkpoint.description.get("mean"):
        raise RstError(
            f"{checkpoint.file} does not hold the statistics to normalise with. Give model.mean and model.std."
        )
    return with_run_record(checkpoint, cache)


def with_run_record(checkpoint: Checkpoint, cache: Path) -> Checkpoint:
    """Refuse a network that was edited, and complete an older file's record with what its run's folder tells."""
    checkpoint.require_unedited()
    if checkpoint.learnt is not None or (run := find_run(checkpoint.file)) is None:
        return checkpoint
    threat, attack, data = run.record["config"].get("threat", {}), run.record["config"].get("attack", {}), run.data
    told: dict[str, Any] = {"threat": {key: value for key, value in threat.items() if value is not None}}
    told["sigma"] = attack.get("sigma") if attack.get("name") == "gaussian" else None
    told["preprocessing"] = data.model_dump(include={"convert", "pixel_max"})
    extra = told | checkpoint.extra
    # Arrays and Parquet were converted whatever `data.convert` said, so only the images can tell their crop.
    if data.path and not (data.convert and checkpoint.feeding.image_shape):
        with suppress(RstError):
            test = read_test_set(data, cache, ReadLog())
            extra = {"image_shape": test.image_shape} | extra | {"preprocessing": test.preprocessing.keys()}
    return checkpoint._replace(extra=extra | Feeding.model_validate(extra).as_extra())


def check_input(
    checkpoint: Checkpoint, image_shape: tuple[int, int, int], run: StoredRun | None
) -> tuple[int, list[str]]:
    """Raise unless the network takes images of this (H, W, C). Returns the number of its outputs, and warnings."""
    file, description, feeding = checkpoint.file, checkpoint.description, checkpoint.feeding
    # Only a network with a depth is ours, and built for just its number of channels.
    if "depth" in description and (channels := description["channels"]) != image_shape[2]:
        raise RstError(
            f"{file} takes images of {channels} channel(s), but the data has {image_shape[2]}. "
            f"Choose the data it was made for, or set data.channels={channels}."
        )
    outputs = check_network(checkpoint.model, image_shape, str(file), gradients=False).classes
    if feeding.class_names and len(feeding.class_names) != outputs:
        raise RstError(f"{file} has {outputs} outputs, but {len(feeding.class_names)} class names.")
    if not checkpoint.is_ours:
        require_normalised_once(checkpoint.model, image_shape, str(file))
    warnings = []
    if feeding.image_shape not in (None, image_shape):
        trained, asked = describe_shape(feeding.image_shape or ()), describe_shape(image_shape)
        warnings.append(f"The model was trained on images of {trained}, and gets them at {asked} as you asked.")
    if run and not run.report and file.name != MODEL_FILE:
        warnings.append(f"The training in {run.folder} is unfinished, so this may not be its final model.")
    return outputs, warnings
