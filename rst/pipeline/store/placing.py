"""Which folder a run has: the one that holds it already, under whatever name, or else a new one."""

import glob
import re
from collections.abc import Mapping
from pathlib import Path

from rst._runtime.world import World
from rst.config import TrainConfig
from rst.config._threat_text import threat_text
from rst.pipeline.store import compat
from rst.pipeline.store.keys import Identity
from rst.pipeline.store.run_folder import SETTINGS_FILE, read_record, read_report

_IN_EVERY_NAME = ("experiment", "budget", "data", "data.subsample", "threat", "threat.epsilon", "model", "seed")
# File systems take 255 bytes, and rst.evaluate builds longer names from this one.
_MAX_NAME_BYTES = 160


def place_run(
    config: TrainConfig, identity: Identity, network: str, swept: Mapping[str, str], world: World
) -> tuple[Identity, Path]:
    """Under `trainer.precision=auto`, a run that other hardware began or finished keeps its precision and identity."""
    if folder := _stored_folder(config, identity):
        return identity, folder
    others = ("32-true", "bf16-mixed", "16-mixed") if config.trainer.precision == "auto" else ()
    for precision in others:
        other = identity.with_precision(precision)
        if (folder := _stored_folder(config, other)) is None:
            continue
        asked_for = (read_record(folder / SETTINGS_FILE) or {})["config"]["trainer"]["precision"]
        if asked_for != "auto" and not compat.accepts_named_float32_of_0_1(identity.precision, precision):
            continue
        runs_here = precision == "32-true" or (precision == "16-mixed" and world.device.type == "cuda")
        if runs_here or config.run_dir or read_report(folder):
            world.say(f"{folder} was begun in {precision}, and keeps to it. trainer.precision chooses another.")
            return other, folder
        world.say(
            f"{folder} was begun in {precision}, which this device lacks, so a new run starts in {identity.precision}. "
            f"To go on with the old one, however slowly, add trainer.precision={precision}."
        )
    return identity, config.run_dir or config.runs_root / _folder_name(config, identity, network, swept)


def _stored_folder(config: TrainConfig, identity: Identity) -> Path | None:
    pattern = f"{glob.escape(_plain(f'{config.experiment}-{config.budget}'))}-*-{identity.digest[:8]}"
    for folder in [config.run_dir] if config.run_dir else sorted(config.runs_root.glob(pattern)):
        if (read_record(folder / SETTINGS_FILE) or {}).get("identity") == identity.digest:
            return folder
    return None


def _folder_name(config: TrainConfig, identity: Identity, network: str, swept: Mapping[str, str]) -> str:
    """Such as rst_trades-laptop-cifar10-f40-linf4-wrn_10_1-beta3-seed0-1a2b3c4d, where a sweep varies β."""
    words = [config.experiment, config.budget, config.data.name, f"f{config.data.subsample:g}"]
    words += [threat_text(config.threat.plain()).slug, re.sub(r"\W+", "_", network.lower())]
    for key, value in swept.items():
        if key not in _IN_EVERY_NAME:
            # The end of a path or of an import path tells the most.
            words.append(key.rpartition(".")[2].strip("_") + "_" * (not value[:1].isdigit()) + value[-24:])
    start = _plain("-".join(words)).encode()[:_MAX_NAME_BYTES].decode(errors="ignore")
    return f"{start}-seed{config.seed}-{identity.digest[:8]}"


def _plain(text: str) -> str:
    return re.sub(r"[^\w.\-]", "_", text)
