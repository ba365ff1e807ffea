import runpy
import sys
from pathlib import Path

import pytest
import yaml

from rst._cli import compose
from rst._cli.arguments import for_hydra
from rst._cli.commands import COMMANDS
from rst._cli.user_files import with_tidy_config_dir
from rst.config._schema import flatten
from rst.errors import RstError
from tests.makers import config_of


def run_command(monkeypatch, module, words):
    monkeypatch.setattr(sys, "argv", [module, *words.split()])
    monkeypatch.delitem(sys.modules, module, raising=False)
    runpy.run_module(module, run_name="__main__")


@pytest.mark.parametrize(
    "path", ["2024_01_05", "010", "1e3", "1.10", "true", ".\\cifar10\\", "epoch=3.ckpt", "données (2)", "it's", "a,b"]
)
def test_paths_and_names_stay_as_typed(path):
    values = compose("train", ["experiment=trades", f"run_dir={path}", f"data.path={path}", f"logger.group={path}"])
    assert (values["run_dir"], values["data"]["path"], values["logger"]["group"]) == (path, path, path)


def test_a_sweep_over_paths_keeps_each_as_typed():
    assert for_hydra("pool.path=010,null,a b", COMMANDS["train"], sweeping=True) == "pool.path='010',null,'a b'"


def test_a_typed_group_wins_over_the_users_experiment_and_cfg_shows_that(tmp_path, monkeypatch, capsys):
    (tmp_path / "experiment").mkdir()
    own = "# @package _global_\ndefaults: [trades, _self_]\nthreat: {epsilon: 12/255}\nmodel: {depth: 40}\n"
    (tmp_path / "experiment/wide.yaml").write_text(own)
    for words, epsilon, depth in (
        ("", "12/255", 40),
        ("threat=l2 model=wrn16_4", 0.5, 16),
        ("-m threat=l1,l2", 12, 40),
    ):
        run_command(monkeypatch, "rst.train", f"--config-dir {tmp_path} experiment=wide {words} --cfg job --resolve")
        shown = yaml.safe_load(capsys.readouterr().out)
        assert (shown["threat"]["epsilon"], shown["model"]["depth"]) == (epsilon, depth)


def test_a_plus_before_a_key_that_exists_does_no_harm():
    assert config_of("experiment=trades logger=csv +logger.project=mine").logger.project == "mine"


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("train", "experiment=trades seed=0,1"),
        ("evaluate", "checkpoint=x"),
        ("report", "runs=x"),
        ("cache", "prune=true"),
        ("linear", "experiment=spline_sample_size"),
    ],
)
def test_help_has_examples_and_a_line_for_each_key(monkeypatch, capsys, name, words):
    run_command(monkeypatch, f"rst.{name}", f"{words} --help")
    text = capsys.readouterr().out
    assert f"python -m rst.{name} " in text and "powered by Hydra" not in text
    keys = flatten(compose(name, words.replace(",1", "").split()))
    assert [key for key in keys if f"\n  {key}=" not in text] == []


@pytest.mark.parametrize(
    ("word", "suggestion"),
    [
        ("lr=0.1", "schedule.learning_rate"),
        ("epochs=3", "schedule.epochs"),
        ("teacher.lr=0.1", "teacher.schedule.learning_rate"),
        ("threat.eps=0.1", "threat.epsilon"),
        ("+batch_size=8", "schedule.batch_size"),
        ("experiments=trades", "experiment"),
    ],
)
def test_a_key_by_another_name_gets_a_suggestion(monkeypatch, word, suggestion):
    with pytest.raises(SystemExit, match=rf"Did you mean {suggestion}\?"):
        run_command(monkeypatch, "rst.train", f"experiment=trades {word}")


@pytest.mark.parametrize(
    "line", ["k{n}: &k{n} [" + "*k{m}, " * 10 + "]", "k{n}: " + "${{k{m}}}" * 10], ids=["aliases", "interpolations"]
)
def test_a_file_that_expands_without_bound_is_refused(tmp_path, line):
    file = tmp_path / "experiment/huge.yaml"
    file.parent.mkdir()
    for levels, refused in ((2, False), (12, True)):
        file.write_text("\n".join(["k0: &k0 x"] + [line.format(n=n + 1, m=n) for n in range(levels)]))
        try:
            with_tidy_config_dir(["--config-dir", str(tmp_path)], Path("conf").resolve())
            assert not refused
        except RstError as error:
            assert refused and "huge.yaml expands" in str(error)
