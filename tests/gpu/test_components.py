"""What every network, loss, optimiser, attack and augmentation must do."""

import pytest
import torch
from pytorch_lightning.callbacks import LambdaCallback

from tests.gpu.recipes import RECIPES, forbidding_syncs, train
from tests.pipeline.commands import Command, srun_variables


def stop_after_two_steps(trainer, *arguments):
    trainer.should_stop = trainer.global_step == 2


@pytest.mark.parametrize("recipe", RECIPES)
def test_it_resumes_bit_for_bit(recipe, tmp_path, capsys):
    recipe += " trainer.accelerator=cpu trainer.precision=32-true"
    train(recipe, folder=tmp_path, callbacks=[LambdaCallback(on_train_batch_end=stop_after_two_steps)])
    resumed = train(recipe, folder=tmp_path)
    assert "at step 2 of 4" in capsys.readouterr().out
    torch.testing.assert_close(resumed.state_dict(), train(recipe).state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("recipe", RECIPES)
def test_its_step_never_waits_for_the_gpu(any_gpu, recipe, capsys):
    if not torch.cuda.is_bf16_supported(including_emulation=False):
        # In float16, torch's GradScaler asks at every step whether a gradient has overflowed.
        recipe += " trainer.precision=32-true"
    with forbidding_syncs(1, 2) as callback:
        network = train(recipe, callbacks=[callback])
    assert "without a CUDA graph" not in capsys.readouterr().out
    assert all(parameter.isfinite().all() for parameter in network.parameters())


@pytest.mark.slow
def test_two_ranks_on_pretend_gpus_agree_on_the_weights(tmp_path):
    ranks = [Command("tests.gpu.two_ranks", [], tmp_path, variables) for variables in srun_variables(2)]
    assert [rank.finish().count("agreed") for rank in ranks] == [len(RECIPES)] * 2


@pytest.mark.slow
def test_tasks_that_each_see_one_gpu_are_refused_together(tmp_path):
    ranks = [Command("tests.gpu.two_ranks", ["1"], tmp_path, variables) for variables in srun_variables(2)]
    assert ["--gpus-per-node" in rank.finish(1) for rank in ranks] == [True, False]
