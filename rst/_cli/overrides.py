"""The values by which a job differs from the others of its sweep."""

from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf

from rst._cli.layering import key_of
from rst._cli.sweeps import in_sweep


def swept_values() -> dict[str, str]:
    """This job's value of each key that its sweep varies."""
    job = HydraConfig.get()
    # The job may run on another machine, so the whole sweep is known only from the file that Hydra leaves.
    file = Path(job.sweep.dir, "multirun.yaml") if in_sweep() else None
    if file is None or not file.exists():
        return {}
    whole: Any = OmegaConf.to_container(OmegaConf.load(file).hydra)
    words = [f"{key}={values}" for key, values in (whole["sweeper"].get("params") or {}).items()]
    axes = {key_of(word): word for word in words + whole["overrides"]["task"]}
    swept = {key for key, word in axes.items() if OverridesParser.create().parse_override(word).is_sweep_override()}
    values = {key_of(word): word.partition("=")[2].strip("'\"") for word in job.overrides.task}
    return {key: value for key, value in values.items() if key in swept}
