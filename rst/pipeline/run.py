"""What the stages of one run share besides their specs: the data, the folders and the devices."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from rst._runtime.world import World
from rst.models.loading import Checkpoint
from rst.pipeline.inputs import Inputs
from rst.pipeline.leaks import Exposure
from rst.training import Probe

if TYPE_CHECKING:
    import wandb


class RunWarning(NamedTuple):
    key: str
    """The config key that it is about, or else its topic. A report lists these under `warning_keys`."""
    text: str


@dataclass(frozen=True)
class Run:
    inputs: Inputs
    folder: Path
    cache: Path
    world: World
    trust: bool
    """Whether a checkpoint may name the code that builds its network."""
    trusts_own_files: bool
    """The same for the files in the run's folder. A downloaded run's may name code that its settings do not."""
    watch: Probe | None
    watch_interval: int
    checkpoint_minutes: float
    sends_images: bool
    """Whether pictures of the run's images may go to W&B."""
    given: dict[str, Checkpoint]
    """`model.checkpoint` and `teacher.checkpoint`, where they are set."""
    exposure: Exposure
    feeding: dict[str, Any]
    """How the student is fed, for its model file."""
    student_key: str
    twins: Callable[[], list[Path]]
    """Finds the runs that differ from this one in their evaluation alone."""
    is_brief: bool
    """Whether to print little besides warnings, as a sweep's later jobs do."""
    warnings: list[RunWarning] = field(default_factory=list)
    tracker: "wandb.Run | None" = None

    @property
    def watched_threat(self) -> str | None:
        return self.watch.threat.label if self.watch else None

    def warn(self, key: str, *texts: str | None) -> None:
        """Print each of these warnings, and keep it for the report."""
        for text in texts:
            if text and (warning := RunWarning(key, text)) not in self.warnings:
                self.warnings.append(warning)
                self.world.say(f"Warning: {text}")
