import importlib
import itertools
import json
import shutil
import sys
from functools import partial
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest
import torch

from rst._runtime import watching
from rst._runtime.fingerprints import fingerprint
from rst._runtime.targets import locate
from rst._runtime.world import World
from rst.attacks import L2, Linf
from rst.errors import RstError
from rst.pipeline.store.cache import load_or_make
from rst.pipeline.store.record import (
    changed_inputs,
    folder_for_inputs,
    record_inputs,
    stored_inputs,
    write_inputs,
)

MAIN = '''
import torch
from torch import nn
import {package}.blocks
from .blocks import SETTINGS

SCALE = 2

def helper(x, power=2):
    return x ** power * SCALE

def unrelated():
    return 1

class Base(nn.Module):
    @property
    def offset(self):
        return 7

class Net(Base):
    """Words."""
    margin = 0.5

    @torch.no_grad()
    def forward(self, x):
        """More words."""
        from .late import finish
        return finish({package}.blocks.block(helper(x))) + SETTINGS["shift"]  # a comment
'''
FILES = {
    "main": MAIN,
    "blocks": "SETTINGS = {{'shift': 11}}\ndef block(x):\n    return x.relu()\n",
    "late": "def finish(x):\n    return x.tanh()\n",
}
NUMBERS = itertools.count()


@pytest.fixture
def fingerprint_after(tmp_path, monkeypatch):
    def edit(old="", new=""):
        root = tmp_path / str(next(NUMBERS))
        (root / "mine").mkdir(parents=True)
        for name, text in (FILES | {"__init__": ""}).items():
            (root / f"mine/{name}.py").write_text(text.format(package="mine").replace(old, new))
        with monkeypatch.context() as patch:
            patch.syspath_prepend(root)
            found = fingerprint(importlib.import_module("mine.main").Net)
        for name in [name for name in sys.modules if name.split(".")[0] == "mine"]:
            del sys.modules[name]
        return found

    return edit


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("SCALE = 2", "SCALE = 3"),
        ("power=2", "power=3"),
        ("return 7", "return 8"),
        ("0.5", "0.6"),
        ("11", "12"),
        ("relu", "abs"),
        ("tanh", "sin"),
        (")) +", ")) -"),
        ("return 1", "return 2"),
    ],
)
def test_an_edit_to_anything_that_the_target_uses_changes_its_fingerprint(fingerprint_after, old, new):
    assert fingerprint_after(old, new) != fingerprint_after()


@pytest.mark.parametrize(
    ("old", "new"),
    [("Words", "Prose"), ("words", "prose"), ("a comment", "x"), ("\n\n", "\n\n\n")],
)
def test_prose_and_layout_do_not(fingerprint_after, old, new):
    assert fingerprint_after(old, new) == fingerprint_after()


def test_a_function_named_like_its_module_is_the_function():
    assert locate("model._target_", "torchvision.models.alexnet").__name__ == "alexnet"
    assert fingerprint(locate("", "torchvision.models.alexnet")) != fingerprint(locate("", "torchvision.models.vgg11"))
    with pytest.raises(RstError, match=r"model\._target_=torch\.nn is a module"):
        locate("model._target_", "torch.nn")


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes modules into the working directory, and forgets them afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(**modules):
        for name, text in modules.items():
            Path(f"{name}.py").write_text(text)
        importlib.invalidate_caches()

    yield write
    for file in tmp_path.glob("*.py"):
        sys.modules.pop(file.stem, None)


def test_the_code_that_was_imported_counts_and_not_what_the_environment_gives_it(write, monkeypatch):
    write(own="import os, helper\nJOB = os.environ.get('SLURM_JOB_ID')\ndef net():\n    return JOB", helper="A = 1")
    first = fingerprint(locate("", "own.net"))
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    write(helper="A = 2")
    assert fingerprint(importlib.reload(sys.modules["own"]).net) == first
    importlib.reload(sys.modules["helper"])
    assert fingerprint(locate("", "own.net")) != first


def test_a_large_library_counts_with_what_it_imports_and_is_not_run(write):
    write(own="def net():\n    import large", large="1 / 0\nfrom small import A,\\\n A\n" + "B = 1\n" * 200_000)
    found = set()
    for value in (1, 2):
        write(small=f"A = {value}")
        found.add(fingerprint(locate("", "own.net")))
    assert len(found) == 2


def test_a_class_of_ours_may_move():
    assert fingerprint(Linf) == fingerprint(type("Linf", (), {"__module__": "rst.elsewhere"})) != fingerprint(L2)


CELL = """
from torch import nn
LOSS, SCALES = nn.CrossEntropyLoss(label_smoothing=0.1), {"a": [2]}
def helper(x):
    return helper(x.relu()) * SCALES["a"]
class Net(nn.Module):
    def forward(self, x):
        return LOSS(helper(x), self.labels)
labels = 5
"""


def test_code_in_a_notebook_counts_with_the_variables_that_it_uses(monkeypatch):
    def after(old="", new=""):
        monkeypatch.setitem(sys.modules, "__main__", notebook := ModuleType("__main__"))
        exec(CELL.replace(old, new), vars(notebook))
        return fingerprint(notebook.Net)

    assert after() == after("= 5", "= 6")
    assert len({after(), after("0.1", "0.2"), after("[2]", "[3]"), after("relu", "tanh")}) == 4


READER = """
import importlib
from pathlib import Path
import numpy

AT_IMPORT = (Path(__file__).parent / "at_import").read_text()

def build():
    return open("at_build").close(), importlib.import_module("by_" + "name"), "unseen.safetensors"

def work():
    Path("log").write_text(Path("at_work").read_text())
"""
READ = ["at_import", "at_build", "at_work", "by_name.py", "unseen.safetensors"]


def do_work(name="work", make=lambda: locate("", "reader.work")()):
    """As a new process would. Returns the folder, and whether the work was done now."""
    for module in ("reader", "by_name"):
        sys.modules.pop(module, None)
    watching.files_read.clear()
    locate("", "reader.build")()
    return stage(name, make)


def stage(name, make):
    record = record_inputs({"_target_": "reader.work"}, Path("cache"))
    folder = folder_for_inputs(Path(name), record, print)
    mark = folder / "settings.json"
    load, finish = lambda: mark.exists() or None, lambda: (make(), mark.touch())
    return folder, load_or_make(folder, name, World(torch.device("cpu")), load=load, make=finish, record=record)[1]


@pytest.fixture
def reader(write):
    for name in READ:
        Path(name).write_text("1")
    write(reader=READER)


@pytest.mark.parametrize("name", READ)
def test_work_is_done_again_when_a_file_that_it_read_changes(reader, name):
    first, _ = do_work()
    Path("log").write_text("an output")
    assert do_work() == (first, False)
    Path(name).write_text("22")
    second, is_new = do_work()
    assert is_new and do_work() == (second, False)
    Path(name).write_text("1")
    assert do_work() == (first, False)


def test_work_depends_on_the_files_of_the_stored_work_that_it_used(reader):
    def student():
        return do_work("student", lambda: stage("teacher", locate("", "reader.work")))[1]

    do_work("teacher")
    assert student() and not student()
    Path("at_work").write_text("22")
    assert student()


def test_a_copy_of_the_project_is_checked_against_its_own_files(reader, monkeypatch):
    do_work()
    Path("copy").mkdir()
    shutil.copy("reader.py", "copy")
    Path("copy/at_import").write_text("22")
    monkeypatch.syspath_prepend(Path("copy").absolute())
    assert do_work()[1]


def test_another_version_of_an_imported_package_is_a_change(reader):
    folder, _ = do_work()
    assert stored_inputs(folder)["the version of numpy"] == np.__version__
    file = folder / "inputs.json"
    file.write_text(file.read_text().replace(np.__version__, "0.1"))
    assert do_work()[1]


def test_work_with_an_older_record_is_reused_only_if_it_needs_no_code(reader):
    folder, _ = do_work()
    record = record_inputs({"_target_": "reader.work"}, Path("cache"))
    (folder / "inputs.json").write_text(json.dumps({"format": 1, "inputs": record}))
    assert changed_inputs(folder, record)
    assert not changed_inputs(folder, record_inputs({}, Path("cache"), class_names=["a"]))


def test_pretrained_weights_count_by_the_commit_that_was_fetched(tmp_path, monkeypatch):
    pytest.importorskip("timm")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    inputs = partial(record_inputs, {"teacher.backbone": "resnet18"}, tmp_path)
    before_download = inputs()
    (reference := tmp_path / "models--timm--resnet18.a1_in1k/refs/main").parent.mkdir(parents=True)
    reference.write_text("a" * 40)
    write_inputs(tmp_path, before_download)
    assert not changed_inputs(tmp_path, inputs()) and not changed_inputs(tmp_path, before_download)
    reference.write_text("b" * 40)
    assert changed_inputs(tmp_path, inputs())
