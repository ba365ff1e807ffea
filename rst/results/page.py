"""index.html: one file, with no script and nothing to fetch."""

from base64 import b64encode
from html import escape

from rst.results.charts import Chart
from rst.results.markup import to_html
from rst.results.settings import listed
from rst.results.study import Part, Study
from rst.results.tables import difference_table

_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1b1b1b; background: #fff; max-width: 78rem; margin: 2rem auto;
       padding: 0 1rem; overflow-wrap: break-word }
h2 { margin: 2.5rem 0 .5rem; border-bottom: 1px solid #ccc }
h3 { font-size: 1rem; margin: 0 0 .4rem }
table { border-collapse: separate; border-spacing: 0; font-variant-numeric: tabular-nums }
th, td { padding: .2rem .8rem; border-bottom: 1px solid #e8e8e8 }
th { position: sticky; top: 0; background: #fff; border-bottom-color: #555; vertical-align: bottom }
tr.block td { border-top: 1px solid #777 }
tbody tr:hover { background: #f3f7fb }
.text { text-align: left }
.number { text-align: right }
td.number { white-space: nowrap }
.scroll { overflow: auto; max-height: 42rem }
.caption, figcaption { color: #555; font-size: .87rem; margin: .4rem 0; max-width: 60rem }
.notes { background: #fff7e6; border-left: 4px solid #e69f00; padding: .5rem 1rem; margin: 1rem 0 }
.notes ul { max-height: 14rem; overflow: auto }
.figures { columns: 22rem; column-gap: 2.2rem; margin: 2rem 0 0 }
figure { margin: 0; padding-bottom: 2rem; break-inside: avoid }
img { width: 100%; max-width: 28rem }
summary { cursor: pointer }
"""


def page(study: Study, images: dict[str, bytes]) -> str:
    """`images` holds each chart's PNG under its name."""
    title = escape(f"Results: {study.name}")
    parts = [f"<h1>{title}</h1>", f"<p>{escape(study.summary)}</p>"]
    parts += _notes("Missing or left out", study.notes, start_open=True)
    parts += _notes("Warnings from the runs", study.warnings, start_open=False)
    for part in study.parts:
        parts += _panel(part, images)
    parts += ["<h2>Runs</h2>", _folded("Each folder's own figures", to_html(study.run_table))]
    head = [
        '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{title}</title>\n<style>{_STYLE}</style>\n</head>\n<body>",
    ]
    return "\n".join([*head, *parts, "</body>\n</html>\n"])


def _notes(heading: str, notes: list[str], *, start_open: bool) -> list[str]:
    if not notes:
        return []
    start = f'<details class="notes"{" open" if start_open else ""}><summary>{heading} ({len(notes)})</summary><ul>'
    return [start, *(f"<li>{escape(note)}</li>" for note in notes), "</ul></details>"]


def _panel(part: Part, images: dict[str, bytes]) -> list[str]:
    html = [f"<h2>{escape(part.panel.title)}</h2>"]
    if keys := part.panel.all_varied:
        hint = "" if any(chart.role == "against" for chart in part.charts) else " x=KEY draws accuracy against one."
        html.append(f'<p class="caption">The sweep varies {escape(listed(keys, 12))}.{hint}</p>')
    html += [*map(to_html, part.tables), _figures(part.charts, images)]
    if part.further_charts:
        html.append(_folded("Further figures", _figures(part.further_charts, images)))
    return html


def _figures(charts: list[Chart], images: dict[str, bytes]) -> str:
    return "\n".join(['<div class="figures">', *(_figure(chart, images[chart.name]) for chart in charts), "</div>"])


def _figure(chart: Chart, png: bytes) -> str:
    numbers = _folded("Numbers", to_html(difference_table(chart))) if chart.role == "difference" else ""
    return (
        f"<figure><h3>{escape(chart.title)}</h3>\n"
        f'<img alt="{escape(chart.title)}" src="data:image/png;base64,{b64encode(png).decode()}">\n'
        f"<figcaption>{escape(chart.caption)} <code>{escape(chart.name)}.pdf</code>{numbers}</figcaption></figure>"
    )


def _folded(summary: str, html: str) -> str:
    return f"<details><summary>{summary}</summary>\n{html}</details>"
