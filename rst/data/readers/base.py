"""What every reader takes: a source, and the options."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from rst.data.read_log import ReadLog
from rst.data.readers.names import listed
from rst.errors import RstError

Candidates = list[tuple[Path, ...]]
"""The files or folders that could be a split. The files of one candidate belong together."""


@dataclass(frozen=True)
class Source:
    """One way to read a split or a pool."""

    format: str
    paths: tuple[Path, ...]
    """Files, or one folder."""
    split: str | None = None
    table: Path | None = None
    """The label table for the images in the folder."""
    error: str | None = None
    """Why it cannot be read, such as that the paths are candidates between which the user has to choose."""
    is_explicit: bool = False
    """Whether the user's key named exactly these files."""
    pattern: Path | None = None
    """The glob that matched the files, if one did."""
    alternative: "Source | None" = None
    """The same split in another format, to suggest if this one cannot be read."""

    def __str__(self) -> str:
        first, last = self.paths[0], self.paths[-1]
        text = f"{first} to {last.name} ({len(self.paths):,} files)" if len(self.paths) > 3 else listed(self.paths)
        return f"{text} with the labels in {self.table}" if self.table else text


class NoLabels(RstError):
    """A split has no labels. Planning catches this, since a competition's test split has none."""

    @classmethod
    def of(cls, source: Path) -> "NoLabels":
        return cls(
            f"{source} has no labels: put the images in one folder a class, list them with their labels in "
            "metadata.csv, or store an array of labels under the name 'label'."
        )


@dataclass(frozen=True)
class Options:
    """The keys that say how to read, and where to keep and to report what is read."""

    cache_dir: Path
    log: ReadLog
    section: Literal["data", "pool"]
    """Whose keys apply. Only `data` needs labels."""
    size: tuple[int, int] | None = None
    """The (H, W) that image files get. None leaves this, or the channels, to the files."""
    channels: int | None = None
    pixel_max: float | None = None
    label_column: str | None = None
    convert: bool = True
    convert_parquet: bool = True
    """False gives Parquet's images the crop of `convert=false`, for a model that was trained on that crop."""
    allow_doubtful: bool = False
    needs_pixels: bool = True
    """False where only a split's shape and classes are needed. Its images are then not decoded."""
    root: Path = Path()
    """The folder from which on the images' files are named."""
    scales: dict[tuple[str, float], Path] = field(default_factory=dict)
    """Filled while reading: for each type of pixels and value taken for white, a file that has them."""
    tables: dict[Source, Any] = field(default_factory=dict)
    """Filled while planning: the label tables that have been parsed."""

    def refuse_doubtful(self, finding: str, remedy: str) -> None:
        """Refuse data that is probably not what the user has in mind, or with `data.allow_doubtful` warn of it."""
        if not self.allow_doubtful:
            raise RstError(f"{finding} {remedy}, or set data.allow_doubtful=true to read the data as it is.")
        self.log.warn(finding)
