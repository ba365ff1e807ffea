"""A teacher that a user's function returns."""

import inspect
from functools import cache, partial
from typing import Any

import numpy as np
from torch import nn

from rst._runtime.networks import set_training
from rst._runtime.seeds import derive_seed, seed_everything
from rst._runtime.storage import digest_of, write_json
from rst._runtime.targets import locate
from rst._runtime.world import World
from rst.config._identity import STAGE_VERSIONS
from rst.data import ImageSet, Pool
from rst.errors import RstError
from rst.models import checking
from rst.pipeline.plan import FunctionTeacher
from rst.pipeline.run import Run
from rst.pipeline.store.cache import load_or_make
from rst.pipeline.store.record import folder_for_inputs, record_inputs
from rst.pipeline.store.run_folder import TRAINING_FILE, read_record
from rst.pipeline.trained_teacher import TrainedTeacher
from rst.teachers import PseudoLabels, pseudo_label

# On this many test images, a function that is called again must give the confidence that it gave before.
_SAMPLE_SIZE = 64


def teacher_from_function(spec: FunctionTeacher, pool: Pool | None, run: Run) -> TrainedTeacher:
    """Only the function's predictions are cached, since an arbitrary module cannot be stored and built again."""
    labelled, test, world = run.inputs.labelled, run.inputs.dataset.test, run.world
    name, function = f"teacher._target_={spec.target}", locate("teacher._target_", spec.target)
    images = pool and (pool.images if pool.kept is None else pool.images.subset(pool.kept))
    offered: dict[str, Any] = {"labelled": labelled, "pool": images, "seed": spec.seed}
    signature = inspect.signature(function)
    arguments = {key: value for key, value in offered.items() if key in signature.parameters} | spec.arguments
    try:
        signature.bind(**arguments)
    except TypeError as error:
        raise RstError(f"Cannot call {name}: {error}. It can get labelled, pool, seed and teacher.arguments.") from None

    @cache
    def call() -> nn.Module:
        world.say(f"Calling {name}.")
        seed_everything(derive_seed(spec.seed, "teacher"))
        if not isinstance(network := function(**arguments), nn.Module):
            raise RstError(f"{name} must return a trained torch.nn.Module, not a {type(network).__name__}.")
        findings = checking.check_network(set_training(network, False), labelled.image_shape, name, gradients=False)
        checking.check_classes(name, findings.classes, labelled.num_classes)
        return network

    def predict(images: ImageSet) -> PseudoLabels:
        return pseudo_label(call(), images, world=World(world.device))

    def describe() -> dict[str, Any]:
        on_test = predict(test)
        return {
            "format": 1,
            "what": f"a record of the teacher from {spec.target}, seed {spec.seed}",
            "key": key,
            "test_accuracy": float(np.mean(on_test.labels == test.labels)),
            "sample": on_test.confidence[:_SAMPLE_SIZE].tolist(),
        }

    # The seed counts even if the function does not name it, since the global generators are seeded for it.
    given = {key: value.digest if isinstance(value, ImageSet) else value for key, value in arguments.items()}
    key = digest_of([STAGE_VERSIONS["version.teacher"], spec.target, spec.seed, given, test.digest])
    record = record_inputs({"_target_": spec.target, "arguments": spec.arguments}, run.cache)
    folder = world.on_main(partial(folder_for_inputs, run.cache / "teachers" / key, record, world.say))
    mark, _ = load_or_make(
        folder,
        "the same teacher",
        world,
        load=lambda: read_record(folder / TRAINING_FILE),
        make=lambda: world.on_main(lambda: write_json(folder / TRAINING_FILE, describe())),
        record=record,
        made_for=run.folder,
    )

    @cache
    def same_network() -> nn.Module:
        if not np.allclose(predict(test.subset(np.arange(len(mark["sample"])))).confidence, mark["sample"], atol=0.01):
            raise RstError(
                f"{name} had to be called again, and returned another network than the first time. "
                f"Have it save its weights and load them, or delete {folder} to go on with a new teacher."
            )
        return call()

    return TrainedTeacher(
        same_network,
        digest_of(mark),
        record,
        f"the teacher comes from {spec.target}, which may have used other data",
        test_accuracy=mark["test_accuracy"],
    )
