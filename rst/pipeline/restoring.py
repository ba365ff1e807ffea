"""A finished training's model files, when one is lost or cut, come back from its checkpoint."""

from pathlib import Path

from safetensors import SafetensorError, safe_open

from rst._runtime.storage import is_read_only
from rst.errors import RstError
from rst.pipeline.folder import BEST_FILE, CHECKPOINT_FILE, LAST_FILE, MODEL_FILE, TRAINING_FILE, read_record


def is_whole(model_file: Path) -> bool:
    """Opening reads only the header, and checks it against the file's length."""
    try:
        with safe_open(model_file, "numpy"):
            return True
    except (OSError, SafetensorError):
        return False


def lost_models(folder: Path) -> list[str]:
    selected = (read_record(folder / TRAINING_FILE) or {}).get("selection")
    names = (MODEL_FILE, BEST_FILE, LAST_FILE) if selected else (MODEL_FILE,)
    return [name for name in names if not is_whole(folder / name)]


def restore_models(folder: Path) -> list[str]:
    """Returns a line for each file that came back. Only after the training's end is the checkpoint the final one."""
    training, checkpoint = read_record(folder / TRAINING_FILE), folder / CHECKPOINT_FILE
    if training is None or not (lost := lost_models(folder)) or not checkpoint.exists() or is_read_only(folder):
        return []
    # Imported late, so that a sound run is looked up without torch.
    from rst.models import load_model, save_model
    from rst.training.checkpoints import read_checkpoint

    try:
        content = read_checkpoint(checkpoint)
    except RstError as error:
        raise RstError(f"{folder / lost[0]} is lost, and cannot be restored: {error}") from error
    for name in lost:
        network = load_model(checkpoint, trust=True)
        if training["selection"] and name != LAST_FILE:
            network.load_state_dict(content["callbacks"]["Selection"]["weights"])
        save_model(network, folder / name, content["rst"]["model"], **training.get("about", {}))
    return [f"{folder / name} was lost or damaged, and has been restored from {CHECKPOINT_FILE}." for name in lost]
