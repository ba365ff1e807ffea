"""The command, and the files that it writes."""

import csv
import shutil
import subprocess
import sys
from html.parser import HTMLParser

import matplotlib
import pytest

from rst._cli import compose
from rst.errors import RstError
from rst.report import job
from rst.results.charts import drawing
from rst.results.output.files import write_files
from rst.results.output.markup import filled, latex_text, markdown_text, to_text
from rst.results.study import read_study
from rst.results.tables.table import ResultTable
from tests.results.made_up_runs import blank_figure, chart_of, write_evaluation, write_figure_1b, write_run

ODD_NAMES = ("<b>=1+1_%X", "=SUM(1,2)", r"_$\nope{$|A&b#", "[X]--y")


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.sources = set(), [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.sources += [value for key, value in attrs if key in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def odd_report(tmp_path_factory):
    """Odd text as the name of runs, experiments, the searched folder and warnings."""
    root = tmp_path_factory.mktemp("odd") / "<i>$runs$"
    for number, name in enumerate(ODD_NAMES):
        write_run(root, "trades", name=name, changes={"attack.steps": number + 1}, warnings=[name], method=name)
    write_files(read_study(root), root / "report")
    return root / "report"


@pytest.mark.slow
def test_the_command_writes_every_file_without_torch(tmp_path):
    write_figure_1b(tmp_path / "my runs", sweep="figure_1b")
    program = (
        "import runpy, sys; runpy.run_module('rst.report', run_name='__main__');"
        "assert not {'torch', 'wandb'} & set(sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", program, "runs=my runs"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "12 training runs in 6 groups" in done.stdout
    out = tmp_path / "my runs" / "report"
    charts = ["figure_1a", "figure_1b", "figure_9a", "figure_9b", "tradeoff", "standard_accuracy", "robust_accuracy"]
    charts.append("against_data.subsample")
    expected = {f"{chart}.{kind}" for chart in charts for kind in ("png", "pdf")}
    expected |= {"index.html", "results.csv", "figures.csv", "figures.tex", "tables.csv", "tables.md", "tables.tex"}
    expected.add("paper_findings.csv")
    assert {file.name for file in out.glob("[!.]*")} == expected
    assert [file.name for file in tmp_path.iterdir()] == ["my runs"]
    assert [source[:22] for source in Page(out / "index.html").sources] == ["data:image/png;base64,"] * 8
    results = read_csv(out / "results.csv")
    assert len(results) == 12
    assert {row["pool.name"] for row in results} == {"", "tiny_images"}
    assert "| PGD-AT, half clean | 5,000 | 2 | 63.00 ± 15.56 | 41.00 ± 1.41 |" in (out / "tables.md").read_text("utf-8")
    assert r"& 5,000 & 2 & $-$13.00 {[}$-$38.41, +12.41{]} \\" in (out / "tables.tex").read_text("utf-8")


def test_names_stay_text_in_html(odd_report):
    page = Page(odd_report / "index.html")
    assert not page.tags & {"b", "i", "script", "link"}
    assert set(ODD_NAMES) <= set(page.texts)


def test_names_stay_text_in_csv(odd_report):
    names = {row["name"] for row in read_csv(odd_report / "results.csv")}
    assert names == {"'=SUM(1,2)", ODD_NAMES[0], *ODD_NAMES[2:]}
    assert "'=SUM(1,2)" in {row["legend"] for row in read_csv(odd_report / "figures.csv")}


@pytest.mark.parametrize(
    ("text", "markdown", "latex"),
    [
        ("<b>=1+1_%", r"&lt;b&gt;=1+1\_%", r"\textless{}b\textgreater{}=1+1\_\%"),
        ("$a|b$", r"\$a\|b\$", r"\$a\textbar{}b\$"),
        ("\\x{~^}\n&", r"\\x{\~^} &amp;", r"\textbackslash{}x\{\textasciitilde{}\textasciicircum{}\} \&"),
        ("[a]--*", r"\[a\]--\*", "{[}a{]}-{}-{*}"),
    ],
)
def test_escapes(text, markdown, latex):
    assert (markdown_text(text), latex_text(text)) == (markdown, latex)


def test_names_are_escaped_in_the_written_tables(odd_report):
    for name in ODD_NAMES:
        assert f"\n| {markdown_text(name)} |" in (odd_report / "tables.md").read_text("utf-8")
        assert f"\n{latex_text(name)} &" in (odd_report / "tables.tex").read_text("utf-8")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_compiles(odd_report, tmp_path):
    table = ResultTable("Long", "ℓ1 ∪ ℓ2 ± 30° β –", {"a": ["x"] * 900, "b": ["-1"] * 900}, bold={(1, "b")})
    long = filled("tables.tex", tables=[table]).replace("tab:results", "tab:long")
    tables = "".join((odd_report / name).read_text("utf-8") for name in ("tables.tex", "figures.tex"))
    shutil.copy(odd_report / "tradeoff.pdf", tmp_path)
    preamble = r"\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "paper.tex").write_text(preamble + long + tables + r"\end{document}", encoding="utf-8")
    done = subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, capture_output=True, input=b"")
    assert done.returncode == 0, done.stdout[-1000:]


def test_names_stay_text_in_a_legend(odd_report):
    [chart] = read_study(odd_report.parent).charts
    with matplotlib.rc_context({"text.usetex": True}):
        assert drawing.render(chart)["png"] == (odd_report / "tradeoff.png").read_bytes()
    with matplotlib.rc_context({"text.parse_math": False}):
        labels = [text.get_text() for text in drawing.draw(chart).legends[0].get_texts()]
    assert sorted(labels) == sorted(ODD_NAMES)


def test_a_pdf_is_as_wide_as_a_papers_column_and_has_no_type_3_font(odd_report):
    pdf = (odd_report / "tradeoff.pdf").read_bytes()
    assert b"/MediaBox [ 0 0 234 " in pdf and b"/Type3" not in pdf


def test_the_released_columns_come_first(odd_report):
    released = {
        "results.csv": "name,folder,kind,sweep,experiment,budget,seed,labelled,pool,standard_accuracy,robust_accuracy,"
        "examples,standard_accuracy_all,examples_all,standard_low,standard_high,robust_low,robust_high,"
        "teacher_accuracy,images_per_second,hardware,outside_data,warnings,checkpoint,identity,group,",
        "figures.csv": "figure,panel,series,labelled,seeds,x,x_spread,y,y_spread,",
    }
    assert all((odd_report / name).read_text("utf-8").startswith(columns) for name, columns in released.items())


def test_bold_in_every_format():
    table = ResultTable("T", "", {"a": ["x", "y"], "b": ["1 ± 2", "0"]}, bold={(0, "b")})
    assert to_text(table).splitlines()[2:] == ["x    *1 ± 2", "y         0"]
    assert "| x | **1 ± 2** |\n| y | 0 |" in filled("tables.md", tables=[table])
    assert r"x & \textbf{\boldmath 1 $\pm$ 2} \\" in filled("tables.tex", tables=[table])


def test_a_leak_is_marked_in_every_table(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("rst.results.output.files.render", blank_figure)
    for seed in (0, 1):
        write_run(tmp_path, "standard", robust=seed / 100, seed=seed)
        write_run(tmp_path, "pgd_at", robust=0.4 + seed / 100, seed=seed)
        write_run(tmp_path, "rst_pgd_at", seed=seed, leaks=["It learnt from 7 test images."] * seed)
    job(compose("report", [f"runs={tmp_path}", "baseline=pool=none", "paper=true"]))
    out, study = tmp_path / "report", read_study(tmp_path, baseline="pool=none", paper=True)
    for table in study.tables[:-1]:
        names = [name for name in table.cells["Method"] if name.startswith("RST + PGD")]
        assert all("(leak)" in name for name in names) and not table.bold
    texts = [(out / name).read_text("utf-8") for name in ("index.html", "tables.md", "tables.tex")]
    assert all("RST + PGD-AT, half clean (leak)" in text for text in [*texts, capsys.readouterr().out])
    assert all("It learnt from 7 test images." in text for text in texts)
    for file in out.glob("*.csv"):
        marked = [row for row in read_csv(file) if row["leaks"]]
        assert marked and all("RST + PGD-AT" in str(row) for row in marked), file.name


def test_a_band_is_one_standard_deviation(tmp_path):
    write_figure_1b(tmp_path)
    band = drawing.draw(chart_of(read_study(tmp_path), "figure_1a")).axes[0].collections[0]
    corners = {(x, round(y, 2)) for x, y in band.get_paths()[0].vertices}
    assert corners == {(5000, 5.59), (5000, 8.41), (50000, 2)}


def test_a_new_report_replaces_the_old_one_and_nothing_else(tmp_path, monkeypatch):
    monkeypatch.setattr("rst.results.output.files.render", blank_figure)
    run = write_run(tmp_path / "runs", "pgd_at")
    out = tmp_path / "out"
    out.mkdir()
    (out / "tables.md").write_text("mine")
    with pytest.raises(RstError, match=r"tables\.md is not from an earlier report"):
        write_files(read_study(tmp_path / "runs"), out)
    (out / "tables.md").rename(out / "figure_1a.png")
    write_files(read_study(tmp_path / "runs"), out)
    assert (out / "tradeoff.png").exists()
    write_evaluation(tmp_path / "evaluations", "only", run, 0.4)
    write_files(read_study(tmp_path / "evaluations"), out)
    assert not (out / "tradeoff.png").exists()
    assert (out / "figure_1a.png").read_text() == "mine"
    assert [row["kind"] for row in read_csv(out / "results.csv")] == ["evaluate"]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["dashboard=true"], "add logger=wandb"),
        (["dashboard=true", "logger=wandb"], "W&B is offline|'dashboard' extra"),
        (["x=objective.betta"], "Did you mean objective.beta"),
        (["x=seed"], "Seeds are averaged"),
        (["where=seed=4"], "These runs have seed=0"),
        (["names=trade: Ours"], "These runs have experiment=pgd_at"),
        (["+outt=x"], "Did you mean out"),
        ([f"out={__file__}"], "is a file"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_written(tmp_path, overrides, message):
    write_run(tmp_path, "pgd_at")
    with pytest.raises(RstError, match=message):
        job(compose("report", [f"runs={tmp_path}", *overrides]))
    assert not (tmp_path / "report").exists()
