"""What each release stored, and the means to work on a copy of it.

`v0_1` was made by commit b546723, `v0_2` by 59a0835 and `v0_3` by e915b3c, from `commands.py`. The logits of all three
were computed by 0.3. These files never change: when a test fails, mend the code.
"""

import json
import runpy
import shutil
import sys
from pathlib import Path
from unittest import mock

import torch
from PIL import Image
from safetensors.torch import load_file

import rst

HERE = Path(__file__).absolute().parent
RELEASES = ("v0_1", "v0_2", "v0_3")
PROJECT = Path("/tmp/project")
"""Where the runs were made. Since 0.3, they hold absolute paths."""
INPUTS = (torch.arange(4 * 64) ** 2 % 251 / 255).view(4, 1, 8, 8)
"""The images that `logits.json` is for."""
QUICK_EVALUATION = (
    "evaluation=pgd evaluation.steps=1 evaluation.restarts=1 evaluation.diagnostic_examples=0 "
    "cache_dir=cache trainer.accelerator=cpu"
)


def read(file):
    return json.loads(Path(file).read_text(encoding="utf-8"))


def table_of(release, name):
    return read(HERE / release / f"{name}.json")


def trainings(*, finished):
    """(release, folder) for each stored run of `rst.train`, with the folder's path inside `stored`."""
    return [
        (release, f"runs/{folder.name}")
        for release in RELEASES
        for folder in sorted((HERE / release / "stored/runs").iterdir())
        if read(folder / "settings.json")["kind"] == "train" and (folder / "report.json").exists() == finished
    ]


def copy(release, folder):
    """Fill `folder` with the release's files, as if they had been made there."""
    shutil.copytree(HERE / release / "stored", folder, dirs_exist_ok=True)
    for file in folder.rglob("*.json"):
        text = file.read_text(encoding="utf-8").replace(PROJECT.as_posix(), folder.as_posix())
        file.write_text(text, encoding="utf-8")
    return folder


def run(command, words):
    """`python -m rst.COMMAND WORDS`, in this process. Figures are blank, since drawing would take half of the time."""
    blank = mock.patch(
        "matplotlib.figure.Figure.savefig", lambda _, file, **__: Image.new("L", (1, 1)).save(file, "png")
    )
    with blank, mock.patch.object(sys, "argv", [command, *words.split()]):
        runpy.run_path(str(Path(rst.__file__).with_name(f"{command}.py")), run_name="__main__")


def trust(folder):
    """The word that a command needs for this run, if it names code of its own."""
    return "trust=true" if read(Path(folder, "settings.json"))["settings"].get("model._target_") else ""


def logits_of(model):
    return rst.load_model(model, trust=True)(INPUTS).detach()


def norms_of(folder):
    weights = load_file(Path(folder, "model.safetensors"))
    return {name: tensor.double().norm().item() for name, tensor in weights.items()}


def contents(folder):
    """The bytes of each file below the folder, but for hidden ones, such as locks."""
    return {file: file.read_bytes() for file in Path(folder).rglob("[!.]*") if file.is_file()}
