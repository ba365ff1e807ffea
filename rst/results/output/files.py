"""Writing a report's folder, with its page. It replaces an earlier report there, and touches no other file."""

from base64 import b64encode
from pathlib import Path

from rst._runtime.storage import read_json, write_bytes, write_json
from rst.errors import RstError
from rst.results.charts.differences import points_table
from rst.results.charts.drawing import render
from rst.results.output.exports import csv_tables
from rst.results.output.markup import filled, to_csv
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
    pngs = {chart: b64encode(images[f"{chart.name}.png"]).decode() for chart in study.charts}
    values = {"study": study, "tables": study.tables, "pngs": pngs, "points_table": points_table}
    texts = {name: filled(name, **values) for name in ("index.html", "tables.md", "tables.tex")}
    texts |= {"figures.tex": filled("figures.tex", study=study)} if study.charts else {}
    texts |= {f"{name}.csv": to_csv(table) for name, table in csv_tables(study).items()}
    for each in (each for part in study.parts for each in part.paper_tables):
        texts[f"{each.name}-{each.labelled}{each.panel.suffix}.md"] = filled("tables.md", tables=[each.table])
    return images | {name: text.encode(errors="replace") for name, text in texts.items()}
