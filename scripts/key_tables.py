"""The tables of all keys, from the commands' schemas. The site has them in keys.md.

Run as a script, it writes them into conf/README.md, where they can be read in a clone.
"""

import html
import json
from itertools import groupby
from pathlib import Path
from typing import Any

from rst._cli.commands import COMMANDS
from rst.config._keys import declared_keys, defaults_of
from rst.config._schema import flatten

README = Path(__file__).parents[1] / "conf/README.md"
_OPENING = """# Keys

These defaults hold until an experiment, a budget or another group in this folder changes them.
`python scripts/key_tables.py` writes this file from the schemas in `rst/config`.

"""


def readme() -> str:
    return _OPENING + key_tables()


def define_env(env: Any) -> None:
    """The site's generator calls this, to learn the functions that a page may use."""
    env.macro(key_tables)


def key_tables() -> str:
    """Markdown with a heading for each command, and a table for each of its sections."""
    lines: list[str] = []
    train = _rows("train")
    for command in COMMANDS:
        rows = _rows(command)
        helps = {key.name: key.help for key in declared_keys(COMMANDS[command].schema)}
        lines += [f"## rst.{command}", ""]
        for section, table in rows.items():
            if section:
                lines += [f"### {section}", "", f"{_escaped(helps[section][:1].upper() + helps[section][1:])}.", ""]
            if section and command != "train" and table == train.get(section):
                lines += [f"The keys are [those of `rst.train`](#{section}).", ""]
            else:
                lines += ["| key | default | meaning |", "| --- | --- | --- |", *table, ""]
    return "\n".join(lines)


def _rows(command: str) -> dict[str, list[str]]:
    """The table rows of each top-level section. The keys outside any section come first, under ""."""
    schema = COMMANDS[command].schema
    defaults = flatten(defaults_of(schema))
    keys = [key for key in declared_keys(schema) if key.help]
    sections = {key.name.rpartition(".")[0] for key in keys}
    leaves = sorted((key for key in keys if key.name not in sections), key=lambda key: "." in key.name)
    return {
        section: [f"| `{key.name}` | {_shown(defaults.get(key.name, {}))} | {_escaped(key.help)} |" for key in group]
        for section, group in groupby(leaves, lambda key: key.name.partition(".")[0] if "." in key.name else "")
    }


def _shown(default: Any) -> str:
    if default == "???":
        return "required"
    if isinstance(default, float):
        return f"`{default:.6g}`"
    return f"`{default if isinstance(default, str) else json.dumps(default, separators=(',', ':'))}`"


def _escaped(text: str) -> str:
    return html.escape(text, quote=False).translate({ord(mark): f"\\{mark}" for mark in "|*_[]"})


if __name__ == "__main__":
    README.write_text(readme(), encoding="utf-8")
