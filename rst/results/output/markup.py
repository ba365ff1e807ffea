"""Writing CSV, plain text, Markdown, LaTeX and HTML, in each of which a user's text stays text."""

import html
import json
import re
from typing import Any

import jinja2
import pandas as pd
from tabulate import tabulate

from rst._runtime.storage import spreadsheet_text
from rst.results.tables.table import ResultTable

_GREEK = "alpha beta gamma delta eta theta kappa lambda mu rho sigma tau phi omega"
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    # After a row's end, LaTeX would read [ or * as an option of \\.
    | {character: f"{{{character}}}" for character in "[]*`"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    | {"±": r"$\pm$", "ε": r"$\varepsilon$", "°": r"$^\circ$", "ℓ": r"$\ell$", "∞": r"$\infty$"}
    | {"∪": r"$\cup$", "×": r"$\times$", "–": r"\textendash{}", "…": r"\dots{}"}
    | {letter: f"$\\{name}$" for letter, name in zip("αβγδηθκλμρστφω", _GREEK.split(), strict=True)}
)


def to_csv(table: pd.DataFrame) -> str:
    cells = pd.DataFrame([list(map(_csv_cell, row)) for row in table.to_numpy()], dtype=object)
    return cells.to_csv(header=list(map(_csv_cell, table)), index=False, lineterminator="\r\n")


def _csv_cell(value: Any) -> Any:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    return spreadsheet_text(value) if isinstance(value, str) else value


def _one_line(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f]", " ", text)


def markdown_text(text: str) -> str:
    return html.escape(re.sub(r"([\\`*_\[\]|$~#])", r"\\\1", _one_line(text)), quote=False)


def latex_text(text: str) -> str:
    escaped = re.sub(r"-(?=-)", "-{}", _one_line(text).translate(_LATEX))
    # A hyphen that starts a number is a minus.
    escaped = re.sub(r"(?<![\w-])-(?=\d)", "$-$", escaped)
    return re.sub(r"\$\\ell\$(?:\$(\\infty)\$|([12]))", lambda norm: rf"$\ell_{norm[1] or norm[2]}$", escaped)


def to_text(table: ResultTable) -> str:
    """For the terminal, with a star before a bold cell."""
    rows = [
        ["*" * ((at, name) in table.bold) + _one_line(cell) for name, cell in row.items()]
        for at, row in enumerate(table.rows)
    ]
    header, alignments = list(map(_one_line, table.cells)), table.alignments("left", "right")
    return f"{_one_line(table.title)}\n{tabulate(rows, header, 'plain', disable_numparse=True, colalign=alignments)}\n"


def filled(template: str, **values: Any) -> str:
    """One of the files in templates/, with every value escaped for its format unless it is marked `safe`."""
    return _TEMPLATES[template.rpartition(".")[2]].get_template(template).render(values)


def _templates(**escaping: Any) -> jinja2.Environment:
    loader = jinja2.PackageLoader("rst.results.output")
    return jinja2.Environment(loader=loader, undefined=jinja2.StrictUndefined, trim_blocks=True, **escaping)


_TEMPLATES = {
    "html": _templates(autoescape=True),
    "md": _templates(finalize=markdown_text),
    "tex": _templates(finalize=lambda value: value if hasattr(value, "__html__") else latex_text(str(value))),
}
