"""Sweeps, with a job that trains nothing."""

import sys
from pathlib import Path

import pytest
from hydra.core.hydra_config import HydraConfig
from omegaconf import OmegaConf

from rst import _cli
from rst._cli import sweeps
from rst._cli.sweeps import JobResult
from rst._runtime.sweep_log import read_sweep
from rst._runtime.validation import ValidationScore, best_settings
from rst.config._schema import flatten
from rst.errors import NotApplicable, RstError


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(words, job, **options):
        monkeypatch.setattr(sys, "argv", ["rst.train", *words.split()])
        _cli.run("train", job, **options)

    return run


def statuses(root):
    [sweep] = Path(root, ".sweeps").iterdir()
    return [record.status for record in read_sweep(sweep)]


def test_the_log_lies_beside_the_runs_and_follows_each_job(command, capsys):
    seen = []

    def job(values):
        seen.append(statuses("elsewhere"))
        if values["seed"]:
            raise (RstError, NotApplicable)[values["seed"] - 1]("planted")
        sweeps.note_folder(Path("elsewhere/first"))
        return "fine"

    with pytest.raises(SystemExit, match="1 of 3 jobs failed"):
        command("-m experiment=trades seed=0,1,2 runs_root=elsewhere", job)
    assert seen[:2] == [["unfinished", "waiting", "waiting"], ["done", "unfinished", "waiting"]]
    assert statuses("elsewhere") == ["done", "failed", "not applicable"] and not Path("runs").exists()
    assert read_sweep(next(Path("elsewhere/.sweeps").iterdir()))[0].folder == "first"
    assert "1  failed          seed=1  planted" in capsys.readouterr().out


def test_a_sweep_that_is_refused_as_a_whole_leaves_no_job_waiting(command):
    with pytest.raises(SystemExit, match="There is no experiment=absent"):
        command("-m experiment=absent,trades", None)
    assert statuses("runs") == []


def test_the_best_setting_goes_by_validation_alone_and_hydra_gets_no_test_figure(command, capsys, monkeypatch):
    returned, run_job = [], sweeps.run_job
    monkeypatch.setattr(sweeps, "run_job", lambda *arguments: returned.append(run_job(*arguments)))

    def job(values):
        beta = values["objective"]["beta"]
        selection = {"validation_robust_accuracy": {1: 0.4, 6: 0.3}[beta], "validation_standard_accuracy": 0.7}
        report = {"seed": 0, "robust_accuracy": beta / 10, "settings": flatten(values), "selection": selection}
        return JobResult(f"robust {beta / 10:.0%}", report)

    command("-m experiment=trades objective.beta=1,6 selection.fraction=0.1", job)
    printed = capsys.readouterr().out
    assert "objective.beta=6  validation: standard 70.0%, robust 30.0%; test: robust 60%" in printed
    assert "Best of 2 settings by validation robust accuracy: objective.beta=1 (40.00%, seed 0)." in printed
    assert returned == [0.4, 0.3]
    assert sweeps.sweeper_value(JobResult("", {"robust_accuracy": 0.5, "selection": None})) is None


def score(robust, standard=0.5, seed=0, conditions="", attacks=True):
    return ValidationScore(conditions, seed, robust, standard, attacks)


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([("a", score(0.3)), ("a", score(0.9, seed=1)), ("b", score(0.4))], [(["b"], "robust", [0])]),
        ([("a", score(0.3)), ("b", score(0.4, seed=1))], [([], "robust", [])]),
        ([("a", score(0.3)), ("b", score(0.4, conditions="a smaller radius"))], []),
        ([("a", score(0.3, 0.6)), ("b", score(0.3)), ("c", score(0.3, 0.6))], [(["a", "c"], "robust", [0])]),
        ([("a", score(0.3, None)), ("b", score(0.3))], [(["a", "b"], "robust", [0])]),
        ([("a", score(0.01, attacks=False)), ("b", score(0, 0.8, attacks=False))], [(["b"], "standard", [0])]),
    ],
    ids=["an easy seed", "no shared seed", "another threat", "a tie", "an old report", "standard training"],
)
def test_only_like_is_compared_with_like(scores, expected):
    assert [(best.winners, best.measure, best.seeds) for best in best_settings(scores)] == expected


def test_a_search_with_nothing_to_maximise_is_refused_before_any_job(command):
    pytest.importorskip("hydra_plugins.hydra_optuna_sweeper")
    with pytest.raises(SystemExit, match=r"selection\.fraction=0\.1"):
        command("-m hydra/sweeper=optuna experiment=trades objective.beta=interval(1,10)", None)


def test_optuna_searches_by_validation_accuracy(command, capsys):
    pytest.importorskip("hydra_plugins.hydra_optuna_sweeper")
    tried = []

    def job(values):
        tried.append(beta := values["objective"]["beta"])
        # The test set would choose the other way.
        report = {"seed": 0, "robust_accuracy": beta / 10, "selection": {"validation_robust_accuracy": 1 / beta}}
        return JobResult("", report | {"settings": flatten(values)})

    search = "-m hydra/sweeper=optuna hydra.sweeper.n_trials=3 experiment=trades objective.beta=interval(1,10)"
    command(f"{search} selection.fraction=0.1", job)
    [result] = Path("runs/.sweeps").glob("*/optimization_results.yaml")
    assert len(set(tried)) == 3 and OmegaConf.load(result).best_params["objective.beta"] == min(tried)
    assert f"validation robust accuracy: objective.beta={min(tried)}" in capsys.readouterr().out
    command(f"{search} selection.fraction=0.1", job)
    assert tried[:3] == tried[3:]
    # The last trial has learnt from the first two, and so differs from one that is drawn at random.
    command(f"{search} selection.fraction=0.1 hydra.sweeper.sampler.n_startup_trials=10", job)
    assert tried[:2] == tried[6:8] and tried[2] != tried[8]


def test_a_dry_run_gets_every_jobs_config_and_launches_nothing(command):
    planned = []
    command("sweep=table_2 seed=4 dry_run=true", None, dry_run=planned.extend)
    assert [job.varied for job in planned] == [[f"experiment={name}"] for name in ("standard", "pgd_at", "rst_pgd_at")]
    assert [(job.values["experiment"], job.values["seed"]) for job in planned][2] == ("rst_pgd_at", 4)
    assert not list(Path().iterdir())


def test_printing_a_sweeps_config_shows_its_first_job(command, capsys):
    command("-m sweep=figure_1b seed=3,4 --cfg job --resolve", None)
    printed = capsys.readouterr().out
    assert printed.startswith("# The first of the sweep's 60 jobs: seed=3 ")
    assert (OmegaConf.create(printed).seed, OmegaConf.create(printed).experiment) == (3, "standard")
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("experiment=trades trainer.devices=[0,1]", ("rst-trades", 2, 2)),
        ("sweep=table_2 trainer.devices=3 trainer.accelerator=cpu", ("rst-table_2", 3, None)),
    ],
)
def test_what_slurm_is_asked_for(command, words, expected):
    pytest.importorskip("submitit")
    asked = []

    def note(jobs):
        launcher = HydraConfig.get().launcher
        asked.extend([launcher.name, launcher.tasks_per_node, launcher.gpus_per_node])

    command(f"launcher=slurm {words} experiment=trades seed=0 dry_run=true", None, dry_run=note)
    assert tuple(asked) == expected


@pytest.mark.parametrize("word", ["threat=[linf,l2]", "+model=[wrn10_1,resnet18]", "experiment=[trades]"])
def test_a_list_for_a_group_is_refused(word):
    with pytest.raises(RstError, match="not a list"):
        _cli.compose("train", [word])


def test_only_a_sweeps_first_job_prints_its_header_and_tables(command, capsys):
    from rst.train import _job

    command("-m experiment=standard,pgd_at budget=smoke data=digits logger=csv cache_dir=cache pool=heldout", _job)
    jobs, summary = capsys.readouterr().out.split("Sweep of 2 jobs")
    assert (jobs.count("Student "), jobs.count("Report: "), jobs.count("Output ")) == (1, 1, 2)
    assert jobs.split("\n")[-3] in summary and "pool.name" not in jobs
