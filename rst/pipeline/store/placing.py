"""Which folder a run has: the one that holds it already, under whatever name, or else a new one."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from rst import __version__
from rst._runtime.world import World
from rst.config import TrainConfig
from rst.config._identity import Identity
from rst.config._threat_text import threat_text
from rst.errors import RstError
from rst.pipeline.networks import model_label
from rst.pipeline.store.record import InputRecord, changed_inputs
from rst.pipeline.store.run_folder import SETTINGS_FILE, StoredSettings, read_report, read_settings

_IN_EVERY_NAME = ("experiment", "budget", "data", "data.subsample", "threat", "threat.epsilon", "model", "seed")
# File systems take 255 bytes, and rst.evaluate builds longer names from this one.
_MAX_NAME_BYTES = 160


class StoredTraining(NamedTuple):
    folder: Path
    record: StoredSettings

    @property
    def identity(self) -> Identity:
        """Of the upgraded settings, so that it can be compared with a new run's."""
        return Identity(self.record["settings"])

    @property
    def is_older(self) -> bool:
        return self.record.get("release") != __version__

    @property
    def is_finished(self) -> bool:
        return read_report(self.folder) is not None


def stored_trainings(folders: Iterable[Path]) -> list[StoredTraining]:
    """Those of the folders that hold a run of `rst.train`."""
    found = []
    for folder in sorted(folders):
        # A folder that cannot be read is another user's, or a later release's.
        with suppress(RstError, OSError):
            if (record := read_settings(folder)) and record.get("kind") == "train":
                found.append(StoredTraining(folder, record))
    return found


def twin_folders(identity: Identity, record: InputRecord, roots: Iterable[Path]) -> list[Path]:
    """The runs in `roots` that differ from this one in their evaluation alone."""
    stored = stored_trainings({file.parent for root in roots for file in root.glob(f"*/{SETTINGS_FILE}")})
    # A run with identical settings is no twin: a new run_dir asks for an independent repeat.
    others = (each for each in stored if each.identity.digest != identity.digest)
    return [
        each.folder
        for each in others
        if each.identity.student == identity.student and not changed_inputs(each.folder, record)
    ]


def place_run(config: TrainConfig, identity: Identity, swept: Mapping[str, str], world: World) -> tuple[str, Path]:
    """The run's precision and its folder. `config` is as it was asked for, and so may have `trainer.precision=auto`."""
    precision, candidates = identity.settings["trainer.precision"], _candidates(config)
    if folder := _holder(candidates, identity):
        return precision, folder
    if config.trainer.precision == "auto" and (begun := _begun_on_other_hardware(config, candidates, identity, world)):
        return begun
    named = config.runs_root / _folder_name(config, identity, swept)
    for stored in candidates:
        if stored.is_older and config.run_dir and stored.identity.student == identity.student:
            beside = config.run_dir.with_name(f"{config.run_dir.absolute().name}-{identity.digest[:8]}")
            world.say(f"{stored.folder} was evaluated by an older release, so the new evaluation goes into {beside}.")
            return precision, beside
        if stored.is_older and not stored.is_finished and _is_same_command(stored, identity) and not config.run_dir:
            world.say(
                f"An older release left {stored.folder} unfinished, with other settings than this command has now. "
                f"A new run starts. To finish the old one instead, use resume={stored.folder}."
            )
    return precision, config.run_dir or named


def takes_over(folder: Path, names: Mapping[str, Any], config: TrainConfig) -> bool:
    """Whether `folder` holds an unfinished run that this one finishes, though their settings.json differ."""
    return any(
        each.record["identity"] != names["identity"]
        and not each.is_finished
        and (config.resume or (each.is_older and each.identity.student == names["student"]))
        for each in stored_trainings([folder])
    )


def _candidates(config: TrainConfig) -> list[StoredTraining]:
    if config.run_dir:
        return stored_trainings([config.run_dir])
    start = _plain(f"{config.experiment}-{config.budget}")
    return stored_trainings(config.runs_root.glob(f"{start}-*-seed{config.seed}-*"))


def _holder(candidates: list[StoredTraining], identity: Identity) -> Path | None:
    """An older release's unfinished run goes on where it is if it trains the same student: it has no result to lose."""
    same = [each for each in candidates if each.identity.digest == identity.digest]
    older = (each for each in candidates if each.is_older and each.identity.student == identity.student)
    return next((each.folder for each in [*same, *(each for each in older if not each.is_finished)]), None)


def _begun_on_other_hardware(
    config: TrainConfig, candidates: list[StoredTraining], identity: Identity, world: World
) -> tuple[str, Path] | None:
    """Such a run keeps its precision, unless this device would crawl in it."""
    by_auto = [each for each in candidates if each.record["precision_was_auto"]]
    for precision in ("32-true", "bf16-mixed", "16-mixed"):
        if (folder := _holder(by_auto, Identity(identity.settings | {"trainer.precision": precision}))) is None:
            continue
        runs_here = precision == "32-true" or (precision == "16-mixed" and world.device.type == "cuda")
        if runs_here or config.run_dir or read_report(folder):
            world.say(f"{folder} was begun in {precision}, and keeps to it. trainer.precision chooses another.")
            return precision, folder
        world.say(
            f"{folder} was begun in {precision}, which this device lacks, so a new run starts. "
            f"To go on with the old one, however slowly, use resume={folder}."
        )
    return None


def _is_same_command(stored: StoredTraining, identity: Identity) -> bool:
    """Whether it may well be, but for the defaults. The folder's name has settled the experiment, budget and seed."""
    keys = "data.name", "data.subsample", "threat.name"
    return all(stored.identity.settings[key] == identity.settings[key] for key in keys)


def _folder_name(config: TrainConfig, identity: Identity, swept: Mapping[str, str]) -> str:
    """Such as rst_trades-laptop-cifar10-f40-linf4-wrn_10_1-beta3-seed0-1a2b3c4d, where a sweep varies β."""
    words = [config.experiment, config.budget, config.data.name, f"f{config.data.subsample:g}"]
    words += [threat_text(config.threat.plain()).slug, re.sub(r"\W+", "_", model_label(config.model).lower())]
    for key, value in swept.items():
        if key not in _IN_EVERY_NAME:
            # The end of a path or of an import path tells the most.
            words.append(key.rpartition(".")[2].strip("_") + "_" * (not value[:1].isdigit()) + value[-24:])
    start = _plain("-".join(words)).encode()[:_MAX_NAME_BYTES].decode(errors="ignore")
    return f"{start}-seed{config.seed}-{identity.digest[:8]}"


def _plain(text: str) -> str:
    return re.sub(r"[^\w.\-]", "_", text)
