"""The commands and programs of the last release's manual still work."""

import shlex
import shutil
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.makers import smoke_overrides
from tests.released import manual
from tests.released.stored import RELEASES, logits_of, read, run

last_release = pytest.mark.parametrize("release", RELEASES[-1:])


def test_every_command_composes_and_passes_its_schema():
    """`tests/test_docs.py` checks those that today's manual has too, unless they need a file of the user's."""
    checked = {job for job in manual.todays_jobs() if "--config-dir" not in job}
    configs = {job: manual.config_of(job, manual.COMMANDS_THEN["files"]) for job in manual.JOBS if job not in checked}
    own = configs["train --config-dir mine experiment=wide_radius"]
    assert (own.threat.epsilon, own.model.depth, own.objective.name) == (12 / 255, 40, "trades")


@pytest.mark.parametrize("module", manual.NAMES)
def test_every_public_name_is_still_there(module):
    assert [name for name in manual.NAMES[module] if not hasattr(import_module(module), name)] == []


def test_a_run_takes_all_of_the_manuals_components(tmp_path, monkeypatch):
    *code, _ = manual.PROGRAMS["extending.md"]
    (tmp_path / "my_project.py").write_text("\n\n".join(code))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "my_project", raising=False)
    jobs = [
        shlex.split(job)[1:]
        for job in manual.JOBS
        if job.startswith("train experiment=quickstart") and "my_project." in job
    ]
    assert len(jobs) == 8
    words = " ".join(dict.fromkeys(word for job in jobs for word in job))
    run("train", f"{smoke_overrides(tmp_path, words)} watch.examples=0 run_dir={tmp_path}/run")
    assert str(read(tmp_path / "run/report.json")["settings"]).count("my_project.") == 8
    assert logits_of(tmp_path / "run").isfinite().all()


@last_release
@pytest.mark.parametrize("page", ["data.md", "deploying.md", "evaluation.md", "threats.md", "tutorial.md"])
def test_the_short_programs_run(project, page):
    [stored] = Path("runs").glob("rst_trades-*-wrn_10_1-*")
    for name, source in {
        "runs/MY_RUN": stored,
        "runs/rst": stored,
        "flowers": "images/train",
        "new_photos": "pool",
    }.items():
        shutil.copytree(source, name)
    images, labels = np.random.default_rng(0).integers(0, 256, (4, 8, 8, 1), np.uint8), np.arange(4) % 2
    dataset = [(Image.fromarray(image[..., 0]), int(label)) for image, label in zip(images, labels, strict=True)]
    for program in manual.PROGRAMS[page]:
        # That program runs an export without rst.
        if "onnxruntime" not in program:
            exec(program, {"images": images, "labels": labels, "torchvision_dataset": dataset})


def test_the_library_without_hydra():
    """A few steps show that the calls fit. `tests/test_docs.py` shows that today's program learns."""
    names = {}
    exec(
        manual.PROGRAMS["extending.md"][-1]
        .replace("epoch_size=3200", "epoch_size=64")
        .replace('"fast",', '"fast", examples=8,'),
        names,
    )
    assert 0 <= names["result"].robust_accuracy <= names["result"].standard_accuracy <= 1
