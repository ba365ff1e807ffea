"""Writing a report's folder. It replaces an earlier report there, and touches no other file."""

from itertools import count
from pathlib import Path

from rst._runtime.storage import read_json, write_bytes, write_json
from rst.errors import RstError
from rst.results.exports import figure_rows, point_rows, run_rows
from rst.results.figures import render
from rst.results.markup import latex_figure, markdown_text, to_csv, to_latex, to_markdown
from rst.results.page import page
from rst.results.study import Study

_MANIFEST = ".report-files.json"


def write_files(study: Study, out: Path) -> Path:
    """Write every file of the report, and return the page."""
    if out.exists() and not out.is_dir():
        raise RstError(f"out={out} is a file. Name a folder.")
    manifest = out / _MANIFEST
    earlier = set(read_json(manifest, newest_format=1).get("files", ())) if manifest.exists() else set()
    contents = _contents(study)
    for name in contents:
        if name not in earlier and (out / name).exists():
            raise RstError(f"{out / name} is not from an earlier report. Move it, or choose another folder with out=.")
    # Listed first, so that a report that is stopped half way can be written again.
    write_json(manifest, {"format": 1, "files": sorted(earlier | contents.keys())})
    for name, content in contents.items():
        write_bytes(out / name, content)
    for file in out.iterdir():
        if file.name in earlier and file.name not in contents:
            file.unlink()
    write_json(manifest, {"format": 1, "files": sorted(contents)})
    return out / "index.html"


def _contents(study: Study) -> dict[str, bytes]:
    images = {f"{chart.name}.{kind}": content for chart in study.charts for kind, content in render(chart).items()}
    tables = study.tables
    texts = {
        "results.csv": to_csv(run_rows(study.runs)),
        "tables.csv": to_csv(figure_rows(study.comparisons)),
        "tables.md": "\n".join([*map(to_markdown, tables), *_markdown_notes(study)]),
        "tables.tex": "\n".join([r"% Needs \usepackage{booktabs,graphicx}.", *map(to_latex, tables, count(1))]),
    }
    if points := [row for chart in study.charts for row in point_rows(chart)]:
        texts["figures.csv"] = to_csv(points)
        texts["figures.tex"] = "\n".join([r"% Needs \usepackage{graphicx}.", *map(latex_figure, study.charts)])
    texts["index.html"] = page(study, {chart.name: images[f"{chart.name}.png"] for chart in study.charts})
    return images | {name: text.encode(errors="replace") for name, text in texts.items()}


def _markdown_notes(study: Study) -> list[str]:
    sections = {"Missing or left out": study.notes, "Warnings from the runs": study.warnings}
    return [
        f"## {heading}\n\n" + "".join(f"- {markdown_text(note)}\n" for note in notes)
        for heading, notes in sections.items()
        if notes
    ]
