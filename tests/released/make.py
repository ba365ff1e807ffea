"""Stores a release's runs and manual: `python -m tests.released.make v0_4`, after adding its lines to `commands.py`.

Run it once, at the release's commit. It works in a neutral folder, since runs hold absolute paths. Afterwards, search
the new files for the paths of your checkout and your environment, which an export may hold in its stack traces.
Then add the release to `stored.RELEASES`, and delete the previous one's `manual_*.json`.
"""

import gzip
import json
import os
import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from PIL import Image

import rst
from rst.models import WhiteningNet
from rst.training.checkpoints import CheckpointSaver
from tests.released import commands, manual
from tests.released.stored import HERE, INPUTS, PROJECT, logits_of, norms_of, run


def write_images():
    """Noise, with one brighter row for each class."""
    random = np.random.default_rng(0)
    for row, name in enumerate(("ant", "bee", "cat")):
        for folder, count in ((f"images/train/{name}", 8), (f"images/test/{name}", 2), ("pool", 4)):
            Path(folder).mkdir(parents=True, exist_ok=True)
            for number in range(count):
                pixels = random.integers(0, 156, (8, 8), np.uint8)
                pixels[2 * row + 1] += 100
                Image.fromarray(pixels).save(f"{folder}/{10 * row + number}.png")
    shutil.copyfile("images/test/ant/0.png", "pool/copy.png")


def write_whitening_net():
    """A run of this network would take megabytes. Convolutions that hold only two values compress well."""
    torch.manual_seed(0)
    network = WhiteningNet(channels=1)
    network.fit_whitening(INPUTS)
    for convolution in network.convolutions:
        convolution.weight.data = torch.randn_like(convolution.weight).sign() / 16
    network(INPUTS)
    rst.save_model(network, file := Path("whitening_net.safetensors"))
    logits = logits_of(file)
    Path(f"{file}.gz").write_bytes(gzip.compress(file.read_bytes(), mtime=0))
    file.unlink()
    return {file.name: logits}


def interrupt(words, step):
    original = CheckpointSaver.on_train_batch_end

    def press_ctrl_c(saver, trainer, *arguments):
        if trainer.global_step == step and "runs" in saver._file.parts:
            signal.raise_signal(signal.SIGINT)
        original(saver, trainer, *arguments)

    with mock.patch.object(CheckpointSaver, "on_train_batch_end", press_ctrl_c), suppress(SystemExit):
        run("train", words)


def write_table(file, table):
    """JSON with a line for each entry."""
    lines = (
        f"{json.dumps(name)}: {json.dumps(value, default=torch.Tensor.tolist, ensure_ascii=False)}"
        for name, value in table.items()
    )
    file.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def store_runs(release):
    PROJECT.mkdir()
    os.chdir(PROJECT)
    write_images()
    for words in commands.FINISHED[release]:
        run("train", words)
    for words in commands.EVALUATIONS[release]:
        run("evaluate", words)
    for words in commands.INTERRUPTED[release]:
        interrupt(words, commands.INTERRUPTED_AT_STEP[release])
        run("train", f"{words} runs_root=unbroken")

    # An interrupted run gets the logits of its unbroken twin.
    logits = {f"runs/{file.parent.name}": logits_of(file) for file in sorted(Path().glob("*/*/model.safetensors"))}
    logits |= {"export.safetensors": logits_of("export.safetensors"), **write_whitening_net()}
    # Figures are large and never read again. The digests of files go by their paths and times, which a copy loses.
    for figure in Path("runs").rglob("*.png"):
        figure.unlink()
    left_out = shutil.ignore_patterns("unbroken", "digests", "*lock", ".*")
    shutil.copytree(PROJECT, HERE / release / "stored", ignore=left_out)
    write_table(HERE / release / "logits.json", logits)
    norms = {folder.name: norms_of(folder) for folder in sorted(Path("unbroken").iterdir())}
    write_table(HERE / release / "unbroken_norms.json", norms)


def store_manual(release):
    for name, table in manual.snapshot().items():
        write_table(HERE / release / f"manual_{name}.json", table)


if __name__ == "__main__":
    store_runs(sys.argv[1])
    store_manual(sys.argv[1])
