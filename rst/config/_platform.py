"""The keys that say where a job runs and where it logs."""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, model_validator

from rst.config._keys import key
from rst.config._schema import Count, PositiveCount, Section, Text, UserPath


class Job(Section):
    """What `rst.train` and `rst.evaluate` have in common."""

    run_dir: UserPath | None = key(None, "the run's folder; by default named after its settings", affects="nothing")
    runs_root: UserPath = key(Path("runs"), "where those folders go", affects="nothing")
    cache_dir: UserPath | None = key(None, "for data, teachers and labels; by default ~/.cache/rst", affects="nothing")
    allow_leak: bool = key(False, "use what would be refused as a leak; report and tables mark it", affects="nothing")
    spread_over_gpus: bool = key(False, "take the GPU that the fewest of your other jobs use", affects="nothing")


class Logger(Section):
    """The `logger.*` keys. Curves always go to metrics.csv; `logger=wandb` sends them to Weights & Biases too."""

    name: Literal["wandb", "csv"] = key("wandb", "set by logger=NAME")
    project: Text = key("rst", "the W&B project")
    entity: Text | None = key(None, "the W&B user or team; by default your own")
    group: Text | None = key(None, "the W&B group; by default the sweep's name")
    mode: Literal["auto", "online", "offline", "disabled"] = key("auto", "auto is online if you have a W&B key")
    images: bool = key(False, "also send pictures of your own images to W&B")


_REFUSED_TRAINER_KEYS = {
    "the schedule decides how long training runs: use schedule.epochs, schedule.epoch_size and schedule.batch_size": (
        "max_epochs min_epochs max_steps min_steps max_time limit_train_batches overfit_batches fast_dev_run "
        "barebones reload_dataloaders_every_n_epochs"
    ),
    "use watch.* and selection.* for evaluations during training": (
        "val_check_interval check_val_every_n_epoch limit_val_batches limit_test_batches num_sanity_val_steps"
    ),
    "rst sets it, so that runs can resume": (
        "logger plugins enable_checkpointing default_root_dir use_distributed_sampler inference_mode"
    ),
}
_PRECISIONS = {"32": "32-true", "64": "64-true", "bf16": "bf16-mixed", "16": "16-mixed"}


def _names_a_class(callback: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(callback.get("_target_"), str):
        raise ValueError("each of trainer.callbacks needs a _target_, as in [{_target_: my_package.MyCallback}]")
    return callback


class Trainer(Section):
    """The `trainer.*` keys: devices and precision. Any further key goes to Lightning's Trainer as it is."""

    model_config = ConfigDict(extra="allow")

    EXTRAS_THAT_AFFECT_NOTHING: ClassVar[tuple[str, ...]] = (
        "log_every_n_steps",
        "profiler",
        "enable_progress_bar",
        "enable_model_summary",
        "detect_anomaly",
        "benchmark",
    )

    accelerator: Literal["auto", "cpu", "gpu", "cuda", "mps"] = key(
        "auto", "auto picks CUDA, then Apple's MPS, then the CPU", affects="nothing"
    )
    # These two keys are in no digest. Their product, the number of processes, affects a training and is.
    devices: PositiveCount | Annotated[list[Count], Field(min_length=1)] = key(
        1, "a count, or a list of GPUs, on each node", affects="nothing"
    )
    num_nodes: PositiveCount = key(1, "how many machines", affects="nothing")
    precision: Annotated[
        Literal["auto", "32-true", "bf16-mixed", "16-mixed", "64-true"],
        BeforeValidator(lambda value: _PRECISIONS.get(str(value), value)),
    ] = key("auto", "auto is the fastest that the hardware has")
    # It changes the result, since batch normalisation sees each micro-batch on its own.
    accumulate_grad_batches: PositiveCount = key(1, "split each batch into this many micro-batches, to save memory")
    cuda_graphs: bool = key(True, "replay the training attack as a CUDA graph", affects="nothing")
    # A callback can change the weights. The teacher is trained without them, so that experiments still share it.
    callbacks: list[Annotated[dict[str, Any], AfterValidator(_names_a_class)]] = key(
        [], "Lightning callbacks for the student, each as {_target_: CLASS, ARGUMENT: VALUE}", affects="student"
    )

    @model_validator(mode="after")
    def _refuse_conflicts(self) -> "Trainer":
        for reason, names in _REFUSED_TRAINER_KEYS.items():
            for name in set(names.split()) & set(self.model_extra or ()):
                raise ValueError(f"trainer.{name} cannot be set: {reason}")
        return self

    @property
    def device_indices(self) -> list[int]:
        """The numbers of the devices on each node."""
        return list(range(self.devices)) if isinstance(self.devices, int) else self.devices

    @property
    def processes(self) -> int:
        """The number of processes in all, one for each device."""
        return len(self.device_indices) * self.num_nodes
