"""Collecting the runs that measured one model, whether by `rst.train` or by `rst.evaluate`."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

from rst.config._identity import affects
from rst.results.measures import standard_measure
from rst.results.names import network_name
from rst.results.runs import RunRecord
from rst.results.settings import Settings, hashable, partition, shown

# Another device or batch size rounds differently, which can change the prediction for an image on the boundary.
_SAME_ACCURACY = 0.001
_OF_A_TEACHER = ("teacher.", "data.", "threat.", "selection.fraction", "version.teacher", "code.teacher")


@dataclass(eq=False)
class Model:
    """One model, with the runs that measured it on one test set."""

    runs: list[RunRecord]
    training: RunRecord | None
    """None if the training is not among the runs."""
    other_test_set: str = ""
    """The digest of the test set, unless that is the training's own."""
    is_teacher: bool = False
    """Whether this is the teacher of its runs, and not their student."""

    @property
    def first(self) -> RunRecord:
        return self.training or self.runs[0]

    @property
    def seed(self) -> int:
        return self.first.origin.seed if self.first.origin else 0

    @property
    def settings(self) -> Settings:
        """What decides the model, less the seed. A user's code counts, as `code.KEY`."""
        if not self.training:
            return {}
        settings = {
            **self.training.settings,
            **{f"code.{key}": code for key, code in self.training.report.code.items()},
        }
        if self.is_teacher and _has_students_network(settings):
            settings["teacher.network"] = network_name(self.training)
        return {
            key: value
            for key, value in settings.items()
            # Which copies of held-out images are left out follows from the data and the seed.
            if affects(key.removeprefix("code.")) != "evaluation" and not key.endswith(".left_out")
            if key.startswith(_OF_A_TEACHER) or not self.is_teacher
        }


def _has_students_network(settings: Settings) -> bool:
    has_own = any(settings.get(f"teacher.{key}") for key in ("model", "checkpoint", "_target_"))
    return not has_own and settings.get("teacher.name") != "pretrained"


def join(runs: list[RunRecord]) -> tuple[list[Model], list[str]]:
    """The models, and notes on the runs that could not be joined to theirs."""
    models = _one_each([Model([run], run) for run in runs if run.is_training])
    notes = [
        f"Trained twice: {run.place} has the training settings of {model.first.place} but another standard "
        "accuracy, so their row shows two models."
        for model in models
        for run in model.runs[1:]
        if _contradicts(run, model.first)
    ]
    by_digest: dict[str | None, list[Model]] = defaultdict(list)
    for model in models:
        origins = [run.origin for run in model.runs if run.origin]
        for digest in {digest for origin in origins for digest in (origin.identity, origin.student) if digest}:
            by_digest[digest].append(model)
    apart = []
    for run in (run for run in runs if not run.is_training):
        trained = _model_of(run, by_digest)
        if trained and _belongs_in_its_row(run, trained.first):
            trained.runs.append(run)
            continue
        apart.append(Model([run], trained.training if trained else None, shown(run.settings.get("data.digest"))))
        if trained and _looks_alike(run, trained.first):
            notes.append(
                f"Kept apart: {run.place} is of other test images or weights than {trained.first.place}, "
                "so it has a table of its own."
            )
    return models + _saved_models(apart), notes


def teachers_of(models: list[Model]) -> list[Model]:
    """The teachers that the models' trainings scored. Several students may share one."""
    trainings = [run for model in models for run in model.runs if run.is_training and run.report.measure == "attacked"]
    taught = [Model([run], run, is_teacher=True) for run in trainings if run.report.teacher_accuracy is not None]
    teachers = _one_each(sorted(taught, key=lambda teacher: -teacher.first.report.examples))
    for teacher in teachers:
        # Its students may have attacked it on draws of several sizes, of which the largest is enough.
        teacher.runs = [same[0] for same in partition(teacher.runs, lambda run: shown(run.report.attack))]
    return teachers


def _one_each(models: list[Model]) -> list[Model]:
    """Merge the models that have the same settings and seed, and so differ only in their evaluation."""
    parts = partition(models, lambda model: (hashable(model.settings), model.seed))
    return [Model([model.first for model in part], part[0].first, is_teacher=part[0].is_teacher) for part in parts]


def _model_of(run: RunRecord, by_digest: dict[str | None, list[Model]]) -> Model | None:
    candidates = (by_digest[run.origin.identity] or by_digest[run.origin.student]) if run.origin else []
    # Several have one digest where the user's code was edited between two trainings.
    if len(candidates) > 1:
        candidates = [each for each in candidates if not _contradicts(run, each.first)]
    if len(candidates) == 1 and (not run.is_of_last_epoch or candidates[0].first.report.selection):
        return candidates[0]
    return None


def _belongs_in_its_row(run: RunRecord, training: RunRecord) -> bool:
    """Whether an evaluation is of the training's own weights, and of its test images or corrupted copies of them."""
    digests = {run.report.test_digest, training.report.test_digest}
    # Reports of version 0.1 have no digest of the test set to compare.
    same_images = _looks_alike(run, training) if None in digests else len(digests) == 1
    return run.report.measure == "corruptions" or (same_images and not _contradicts(run, training))


def _looks_alike(run: RunRecord, training: RunRecord) -> bool:
    sizes = {run.report.examples_all, training.report.examples_all} - {None}
    return run.settings.get("data.name") == training.settings.get("data.name") and len(sizes) < 2


def _contradicts(run: RunRecord, training: RunRecord) -> bool:
    """Whether the two measured the standard accuracy on the same images, and disagree."""
    selection = training.report.selection
    theirs = (selection.last if selection else None) if run.is_of_last_epoch else training.report
    measure, here, there = standard_measure(run), run.report.standard, theirs.standard if theirs else None
    same_images = measure == standard_measure(training) and (run.report.left_out or 0) == (
        training.report.left_out or 0
    )
    if here is None or there is None or not same_images:
        return False
    return abs(here - there) > max(_SAME_ACCURACY, 1.5 / measure.images)


def _saved_models(evaluated: list[Model]) -> list[Model]:
    """Merge the evaluations of one file on one test set. A training's best and last epoch count as one model."""

    def source(model: Model) -> Hashable:
        [run] = model.runs
        network = {key: value for key, value in run.settings.items() if key.startswith("model.")}
        return model.training, run.origin and run.origin.identity, hashable(network), model.other_test_set

    def weights(model: Model) -> str:
        [run] = model.runs
        return run.report.checkpoint.digest if run.report.checkpoint else run.place

    models = []
    for part in partition(evaluated, source):
        files = partition(part, weights)
        is_best_and_last = sorted(file[0].runs[0].is_of_last_epoch for file in files) == [False, True]
        for same in [part] if is_best_and_last else files:
            models.append(Model([each.runs[0] for each in same], same[0].training, same[0].other_test_set))
    return models
