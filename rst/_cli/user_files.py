"""Reading the files in a user's `--config-dir` as the user meant them.

Hydra silently ignores an experiment file that has a byte-order mark or no `@package` line, or that is named like a
built-in one, and it does not find `.yml` files. So such files are tidied into a copy, or refused.
"""

import math
import re
from functools import cache
from pathlib import Path

import yaml
from omegaconf import OmegaConf

from rst._runtime.storage import default_cache_dir, digest_of, write_bytes
from rst.errors import RstError

_OVERLAY_GROUPS = {"experiment", "sweep", "budget"}
CONFIG_DIR_FLAGS = ("--config-dir", "-cd")
_MAX_BYTES, _MAX_VALUES = 1 << 20, 10_000


def with_tidy_config_dir(words: list[str], built_in: Path) -> list[str]:
    """The command line, with `--config-dir` pointing to a tidied copy where the user's files need one."""
    words = [part for word in words for part in (word.split("=", 1) if word.startswith(CONFIG_DIR_FLAGS) else [word])]
    for position, word in enumerate(words[:-1]):
        if word in CONFIG_DIR_FLAGS:
            words[position + 1] = str(_tidy(Path(words[position + 1]), built_in, " ".join(words)))
    return words


def _tidy(folder: Path, built_in: Path, command: str) -> Path:
    if not folder.is_dir():
        raise RstError(f"--config-dir {folder}: there is no such folder.")
    if folder.resolve() == built_in:
        return folder
    texts, changed, files = {}, False, []
    # Group folders only: the folder may be a project's root, with runs and environments below it.
    for file in sorted(
        file for group in _OVERLAY_GROUPS | _groups(built_in) for file in folder.glob(f"{group}/*.y*ml")
    ):
        name = file.relative_to(folder).with_suffix(".yaml")
        if file.name.startswith("."):
            continue
        if (built_in / name).exists():
            raise RstError(f"{file} has the name of a built-in file, which would be used in its place. Rename it.")
        text = _read(file)
        if name.parent.name in _OVERLAY_GROUPS and not re.match(r"\s*#\s*@package\s", text):
            text = "# @package _global_\n" + text
        texts[str(name)] = text
        files.append(file)
        changed |= file.suffix != ".yaml" or text.encode() != file.read_bytes()
    if not changed:
        return folder
    # Hydra would name the copy in an error, with its lines off by one. So the files that may be used are parsed here.
    mentioned = set(re.findall(r"[\w.-]+", " ".join([command, *texts.values()])))
    for file in (file for file in files if file.stem in mentioned):
        OmegaConf.load(file)
    # Not a temporary folder: jobs on a cluster compose their config later, on other machines.
    copy = default_cache_dir() / "configs" / digest_of(texts)
    for relative, text in texts.items():
        write_bytes(copy / relative, text.encode())
    return copy


def _groups(built_in: Path) -> set[str]:
    return {str(file.parent.relative_to(built_in)) for file in built_in.glob("*/**/*.yaml")}


def _read(file: Path) -> str:
    if file.stat().st_size > _MAX_BYTES:
        raise RstError(f"{file} is too large for a config file: the limit is {_MAX_BYTES:,} bytes.")
    try:
        text = file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise RstError(f"{file} is not UTF-8 text. Save it as UTF-8.") from error
    if _expanded_size(text) > _MAX_VALUES:
        raise RstError(f"{file} expands, through its aliases and interpolations, to over {_MAX_VALUES:,} values.")
    return text


def _expanded_size(text: str) -> float:
    """How many values a YAML text has once its aliases and interpolations are expanded.

    They are counted without expanding them: ten lines that each repeat the one before ten times stand for ten billion.
    """
    by_name: dict[str, list[yaml.Node]] = {}

    @cache
    def index(node: yaml.Node) -> None:
        for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
            by_name.setdefault(str(key.value), []).append(value)
            index(value)

    entered: set[yaml.Node] = set()

    @cache
    def size(node: yaml.Node) -> int:
        if isinstance(node, yaml.ScalarNode):
            # An interpolation is matched by its last name alone, so `epochs: ${baseline.epochs}` meets itself.
            if node in entered:
                return 0
            entered.add(node)
            names = re.findall(r"(\w+)\}", node.value) if "${" in node.value else []
            return 1 + sum(size(each) for name in names for each in by_name.get(name, ()))
        children = [value for _, value in node.value] if isinstance(node, yaml.MappingNode) else node.value
        return 1 + sum(map(size, children))

    try:
        if (root := yaml.compose(text, yaml.SafeLoader)) is None:
            return 0
        index(root)
        return size(root)
    except yaml.YAMLError:
        return 0  # Hydra reports it, if the file is used
    except RecursionError:
        return math.inf
