"""A report of folders that the two commands wrote."""

import csv
import json
import shutil
import statistics
from pathlib import Path

from rst import evaluate
from rst._cli import compose
from rst.results.study import read_study
from tests.makers import smoke_run
from tests.results.made_up_runs import lines_of, table_of

SWEEP = (
    "experiment=trades evaluation=pgd threat=linf_digits selection.fraction=0.1 schedule.epoch_size=512 attack.steps=1"
)


def evaluated(root, checkpoint, overrides):
    quick = "evaluation.examples=32 evaluation.diagnostic_examples=0 trainer.accelerator=cpu"
    words = f"checkpoint={checkpoint} runs_root={root}/runs cache_dir={root}/cache {quick} {overrides}".split()
    before = set((root / "runs").iterdir())
    evaluate.job(compose("evaluate", words))
    [folder] = set((root / "runs").iterdir()) - before
    return folder


def accuracy(folder):
    return json.loads((folder / "report.json").read_text())["robust_accuracy"]


def survivors(folder):
    with (folder / "outcomes.csv").open() as file:
        return {row["row"] for row in csv.DictReader(file) if row["robust"] == "1"}


def mean_and_spread(accuracies):
    percent = [100 * each for each in accuracies]
    return f"{statistics.fmean(percent):.2f} ± {statistics.stdev(percent):.2f}"


def test_a_sweep_and_its_later_evaluations_make_one_table(tmp_path):
    commands = ("objective.beta=1 seed=0 evaluation.diagnostic_examples=16", "objective.beta=1 seed=1", "seed=0")
    (first, report), (second, other), (third, _) = (smoke_run(tmp_path, f"{SWEEP} {each}") for each in commands)
    longer, _ = smoke_run(tmp_path, f"{SWEEP} seed=0 evaluation.steps=3")
    fast = [evaluated(tmp_path, folder, "evaluation=fast") for folder in (first, second)]
    of_last = evaluated(tmp_path, third / "last.safetensors", "evaluation=fast")
    study = read_study(tmp_path / "runs")
    main, further = study.parts[0].tables
    weak, strong = (row | more for row, more in zip(main.rows, further.rows, strict=True))
    assert [(row["Method"], row["β"], row["Seeds"]) for row in (weak, strong)] == [
        ("TRADES", "1", "2"),
        ("TRADES", "6", "1"),
    ]
    assert weak["Standard, best"] == mean_and_spread(each["standard_accuracy_all"] for each in (report, other))
    assert weak["PGD-2, last"] == mean_and_spread(
        each["selection"]["last"]["robust_accuracy"] for each in (report, other)
    )
    assert strong["PGD-3, best"] == f"{100 * accuracy(longer):.2f}"
    best, last = (heading for heading in weak if heading.startswith("Fast"))
    assert (weak[best], strong[last]) == (mean_and_spread(map(accuracy, fast)), f"{100 * accuracy(of_last):.2f}")
    assert study.summary == "3 training runs in 2 groups of seeds, and 4 evaluations."
    missing, *left_out = study.notes
    assert missing.startswith("Missing: TRADES lacks seed=1 at β = 6")
    assert all(note.startswith("Left out of") for note in left_out)
    assert [y for _, y in lines_of(study, "epsilon_curves")["TRADES, β = 1"]] == [
        100 * each["accuracy"] for each in report["curve"]
    ]
    assert lines_of(study, "training_curves", plot=1)["TRADES, β = 6"][-1][0] == 2

    l2 = evaluated(tmp_path, third, "threat=l2 evaluation=pgd evaluation.steps=2 evaluation.restarts=1")
    both = survivors(third) & survivors(longer) & survivors(l2)
    further = read_study(tmp_path / "runs").parts[0].tables[1]
    assert both and further.cells["Union ℓ2 ∪ ℓ∞"] == ["–", f"{100 * len(both) / 32:.2f}"]
    clean, attacked, *_ = read_study(tmp_path / "runs", baseline=str(third), where="seed=0").image_tests
    assert (clean["images"], attacked["only_model"]) == (32, len(survivors(first) - survivors(third)))


def test_the_releases_runs_get_names_and_curves(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "released/v0_1/stored/runs", tmp_path / "runs")
    study = read_study(tmp_path / "runs")
    assert table_of(study)[-1] == {"Method": "RST + TRADES", "Seeds": "1", "Standard": "11.80", "Robust": "15.62"}
    assert table_of(study, 1) == [{"Model": "export.safetensors", "Standard": "11.80", "Robust": "15.62"}]
    assert lines_of(study, "training_curves", plot=2) == {"RST + TRADES": [(1, 17.1875), (2, 50)]}
