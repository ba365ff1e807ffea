"""The examples in the manual work as printed."""

import itertools
import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest
import torch
import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser

from rst import __version__
from rst._cli import compose
from rst._cli.arguments import for_hydra
from rst._cli.commands import COMMANDS
from rst.config._schema import validate
from rst.linear._experiments import EXPERIMENTS
from rst.models import load_model
from rst.pipeline import run_experiment
from rst.pipeline.evaluate_inputs import resolve
from tests.makers import smoke_overrides

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
HELPS = [
    ROOT / "rst" / name
    for name in ("train.py", "evaluate.py", "predict.py", "suggest.py", "report.py", "cache.py", "linear/__main__.py")
]
EXTENDING = ROOT / "docs/extending.md"


def blocks(page, language):
    return re.findall(rf"```(?:{language})\n(.*?)```", page.read_text(encoding="utf-8"), re.S)


def commands(page):
    """(command, words) for each line of a shell block, or of a `--help`, that runs rst. Variables are filled in."""
    text = (
        page.read_text(encoding="utf-8").split('"""')[1] if page.suffix == ".py" else "".join(blocks(page, "bash|sh"))
    )
    text = text.replace("\\\n", " ")
    for name, value in re.findall(r'^(\w+)="(.*)"', text, re.M):
        text = text.replace(f"${name}", value)
    lines = re.findall(r"\brst\.(train|evaluate|predict|suggest|report|linear|cache)\b(?!:)(.*)", text)
    return [(name, shlex.split(words, comments=True)) for name, words in lines]


def points(name, words):
    """Enough of a sweep's points for each value to occur once."""

    def values(word):
        override = OverridesParser.create().parse_override(for_hydra(word, COMMANDS[name], sweeping=True))
        key = word.partition("=")[0]
        if override.is_interval_sweep():
            return [f"{key}={override.value().start}", f"{key}={override.value().end}"]
        return (
            [f"{key}={each}" for each in override.sweep_string_iterator()] if override.is_sweep_override() else [word]
        )

    axes = [values(word) for word in words if "=" in word and not word.startswith(("hydra.", "hydra/sweeper"))]
    return itertools.islice(zip(*map(itertools.cycle, axes), strict=True), max(map(len, axes), default=0))


@pytest.mark.parametrize("page", PAGES + HELPS, ids=lambda page: page.name)
def test_every_command_composes_and_passes_its_schema(page):
    for name, words in commands(page):
        if "--config-dir" in words:
            continue
        for point in points(name, words):
            values = compose(name, point)
            if name == "evaluate":
                resolve(values)
            elif name == "linear":
                validate(EXPERIMENTS[values["name"]][0], values)
            else:
                # A ready sweep names its experiments itself, and so does a stored run.
                assert name != "train" or values["experiment"] or values["sweep"] or values["resume"]
                validate(COMMANDS[name].schema, {key: value for key, value in values.items() if value is not None})


def test_the_commands_are_found():
    assert {name for page in PAGES for name, _ in commands(page)} == set(COMMANDS)
    assert list(points("train", ["-m", "seed=0,1,2", "threat.epsilon=1/255,2/255"]))[2] == (
        "seed=2",
        "threat.epsilon=1/255",
    )


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_site_lists_every_page():
    listed = re.findall(r'= "([\w/-]+\.md)" }', (ROOT / "zensical.toml").read_text(encoding="utf-8"))
    assert sorted(ROOT / "docs" / name for name in listed) == sorted((ROOT / "docs").rglob("*.md"))


@pytest.mark.parametrize("group", ["experiment", "teacher", "attack", "evaluation"])
def test_the_table_of_papers_names_every_method(group):
    rows = [line for line in (ROOT / "docs/papers.md").read_text(encoding="utf-8").splitlines() if f"`{group}=" in line]
    named = set(re.findall(r"[`=](\w+)`", "".join(rows)))
    assert {file.stem for file in (ROOT / "conf" / group).glob("*.yaml")} - named <= {"auto", "custom"}


def test_the_list_of_keys_in_a_clone_is_up_to_date():
    script = runpy.run_path(str(ROOT / "scripts/key_tables.py"))
    assert script["README"].read_text(encoding="utf-8") == script["readme"](), "run python scripts/key_tables.py"


def test_the_version_is_the_same_everywhere():
    assert yaml.safe_load((ROOT / "CITATION.cff").read_text(encoding="utf-8"))["version"] == __version__
    assert re.findall(r"^## (.*)", (ROOT / "CHANGELOG.md").read_text(encoding="utf-8"), re.M)[0] == __version__


def test_each_of_a_users_components_is_what_runs(tmp_path, monkeypatch):
    *code, _ = blocks(EXTENDING, "python")
    assert max(block.count("\n") for block in code) < 25
    (tmp_path / "my_project.py").write_text("\n\n".join(code))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "my_project", raising=False)
    small = smoke_overrides(tmp_path, "watch.examples=0").split()

    def logits_after(words):
        folder, report = run_experiment(validate(COMMANDS["train"].schema, compose("train", small + words)))
        assert list(report["code"]) == re.findall(r"my_project\.\w+", " ".join(words))
        return load_model(folder, trust=True)(torch.ones(1, 1, 8, 8))

    lines = [line for line in commands(EXTENDING) if "my_project" in " ".join(line[1])]
    assert len(lines) == 8
    for _, words in lines:
        without = [word for word in words if not re.search(r"my_project|arguments|=custom", word)]
        assert not torch.equal(logits_after(words), logits_after(without)), words


def test_a_second_round_of_self_training(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    small = smoke_overrides(tmp_path, "watch.examples=0").split()
    first, second = (
        run_experiment(validate(COMMANDS["train"].schema, compose("train", small + words)))[1]
        for _, words in commands(EXTENDING)
        if "round1" in " ".join(words)
    )
    assert second["teacher_run"]["identity"] == first["identity"]
    assert (second["teacher_accuracy"], second["outside_data"]) == (first["standard_accuracy"], None)


def test_the_library_without_hydra():
    torch.manual_seed(0)
    names = {}
    exec(blocks(EXTENDING, "python")[-1], names)
    assert names["result"].standard_accuracy > names["result"].robust_accuracy > 0.5


def test_the_results_page_agrees_with_the_stored_reports():
    script = runpy.run_path(str(ROOT / "scripts/results_page.py"))
    for file, tables in zip(script["PAGES"], (5, 4), strict=True):
        page = file.read_text(encoding="utf-8")
        emptied, count = re.subn(r"(<!-- \w+ -->).*?(<!-- end -->)", r"\1\2", page, flags=re.S)
        assert count == tables
        assert script["filled"](emptied) == page
