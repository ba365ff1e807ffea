"""The figures of Raghunathan et al. (2020), and the settings that they hold for."""

from dataclasses import dataclass

from rst.results.runs import Record
from rst.results.settings import Settings, hashable, value_of


@dataclass(frozen=True)
class Published:
    source: str
    standard: str  # in %, with the digits that were printed
    robust: str
    settings: Settings  # a key that is not here must be at its default


def _schedule(prefix: str, epoch_size: int | str, batch_size: int) -> dict[str, object]:
    optimiser = {"learning_rate": 0.1, "shape": "cosine", "momentum": 0.9, "weight_decay": 5e-4}
    schedule = {"epochs": 200, "epoch_size": epoch_size, "batch_size": batch_size, **optimiser}
    return {f"{prefix}.{key}": value for key, value in schedule.items()}


def _linf(levels: int) -> dict[str, object]:
    attack = {"evaluation.suite": "pgd", "evaluation.steps": 40, "evaluation.restarts": 5}
    return {"threat.name": "linf", "threat.epsilon": levels / 255, **attack}


def _pool(role: str, labels: str, natural: float) -> dict[str, object]:
    pool = {"pool.name": "tiny_images", "pool.role": role, "pool.labels": labels, "schedule.pool_fraction": 0.5}
    return pool | {"objective.lambda_natural": natural, "objective.lambda_robust": 0.5}


_WRN_28_10 = {"model.depth": 28, "model.width": 10}
_WRN_40_2 = {"model.depth": 40, "model.width": 2}
_LINF = _WRN_28_10 | _linf(8)
_SPATIAL = {"threat.name": "spatial", "threat.max_angle": 30, "threat.max_shift": 0.1071, "evaluation.suite": "grid"}

_STANDARD = {"objective.name": "standard", "model.normalize": True, **_schedule("schedule", "labelled", 128)}
_STUDENT = _schedule("schedule", 50_000, 256)
_PGD_AT = _STUDENT | {"objective.name": "pgd_at", "objective.beta": 0.5, "attack.steps": 10}
_TRADES = _STUDENT | {"objective.name": "trades", "objective.beta": 6, "attack.steps": 10}
_TAUGHT = _pool("pseudo_labelled", "teacher", 0.9) | _schedule("teacher.schedule", "labelled", 128)
_RST = _PGD_AT | _TAUGHT

_CONSISTENCY = _TRADES | _pool("unlabelled", "none", 0)
_RST_TRADES = _TRADES | _pool("pseudo_labelled", "shipped", 0.5)
_ROTATED = _WRN_40_2 | _SPATIAL
_RANDOM, _WORST_OF_10 = {"attack.tries": 1}, {"attack.tries": 10}

PUBLISHED = (
    Published("Table 1", "95.2", "0.8", _LINF | _STANDARD),
    Published("Table 1, cited from Madry et al.", "87.3", "45.8", _LINF | _PGD_AT),
    Published("Table 1, cited from Madry et al.", "87.3", "45.8", _LINF | _PGD_AT | {"objective.beta": 1}),
    Published("Table 1, cited from Zhang et al.", "84.0", "55.4", _LINF | _TRADES),
    Published("Table 1", "96.4", "0.3", _LINF | _STUDENT | _TAUGHT),
    Published("Table 1, cited from Carmon et al.", "83.2", "56.5", _LINF | _CONSISTENCY),
    Published("Table 1", "91.8", "58.5", _LINF | _RST),
    Published("Table 1, cited from Carmon et al.", "89.7", "63.1", _LINF | _RST_TRADES),
    Published("Table 1", "94.6", "0.2", _ROTATED | _STANDARD),
    Published("Table 1", "95.0", "73.9", _ROTATED | _PGD_AT | _WORST_OF_10),
    Published("Table 1", "95.1", "67.7", _ROTATED | _PGD_AT | _RANDOM),
    Published("Table 1", "95.8", "75.1", _ROTATED | _RST | _WORST_OF_10),
    Published("Table 1", "95.8", "70.9", _ROTATED | _RST | _RANDOM),
    Published("Table 2", "94.63", "about 0", _WRN_40_2 | _linf(1) | _STANDARD),
    Published("Table 2", "94.15", "85.59", _WRN_40_2 | _linf(1) | _PGD_AT),
    Published("Table 2", "95.58", "88.74", _WRN_40_2 | _linf(1) | _RST),
    Published("Table 3", "94.63", "about 0", _WRN_40_2 | _linf(2) | _STANDARD),
    Published("Table 3", "92.69", "77.87", _WRN_40_2 | _linf(2) | _PGD_AT),
    Published("Table 3", "95.15", "83.50", _WRN_40_2 | _linf(2) | _RST),
)
_BY_SETTINGS = {hashable(entry.settings): entry for entry in PUBLISHED}

# Counts stand in for the digests and for evaluation.examples.
_FREE = (
    "trainer.precision",
    "trainer.processes",
    "data.digest",
    "pool.digest",
    "evaluation.seed",
    "evaluation.examples",
)
# The paper's values of keys whose default is to work them out.
_PAPER_STEP_SIZES = {"attack.step_size": 0.007, "evaluation.step_size": 0.01}


def published_for(record: Record) -> Published | None:
    """The paper's figures for this training run, if it ran with the paper's settings and data."""
    origin, settings = record.origin, record.settings
    if not record.is_training or origin is None or value_of(settings, "data.name") != "cifar10":
        return None
    pool = 0 if value_of(settings, "pool.role") == "unused" else 500_000
    if (origin.labelled, origin.pool, record.report.examples) != (50_000, pool, 10_000):
        return None
    ours = {key: value for key, value in settings.items() if key not in _FREE and value is not None}
    for key, size in _PAPER_STEP_SIZES.items():
        if ours.get(key) == size:
            del ours[key]
    for key in ("objective.lambda_natural", "objective.lambda_robust"):
        if ours.get(key) == "auto":
            ours[key] = 0.9  # min(0.9, p) with all labels
    return _BY_SETTINGS.get(hashable(ours))
