"""The third stage: the student trains, and its weights go into the run's folder."""

from functools import partial
from typing import Any

from rst._runtime.storage import digest_of, write_bytes
from rst.data import Pool
from rst.pipeline.build import Learner
from rst.pipeline.plan import Training
from rst.pipeline.run import Run
from rst.pipeline.store.cache import load_or_make
from rst.pipeline.store.run_folder import CHECKPOINT_FILE, TEACHER_FILE, TEACHER_MODEL_FILE
from rst.pipeline.teacher import cache_entry, load_or_train
from rst.pipeline.trained_teacher import TrainedTeacher, first_teacher
from rst.pipeline.training import Destination, copy_training, finished_training, replay_curves, train
from rst.training.history import History


def train_student(
    training: Training, learner: Learner, pool: Pool | None, teacher: TrainedTeacher | None, run: Run
) -> dict[str, Any]:
    """Train the student, resume it or find it finished. Returns the content of training.json."""
    sources = [learner.initial.outside_data, teacher.outside_data if teacher else None]
    outside_data = "; ".join(dict.fromkeys(filter(None, sources)))
    facts = run.feeding | ({"outside_data": outside_data} if outside_data else {})
    to, world = Destination(run.folder, facts, run.exposure.student), run.world
    load = partial(finished_training, run.folder, run.cache)

    def make() -> None:
        if world.on_main(partial(_take_over_from_twin, to, run)):
            return
        if training.role == "teacher":
            _train_as_teacher(training, learner, to, run)
            return
        if teacher:
            _give_teacher(teacher, learner, training, run)
        train(training, learner, pool, to, run, "student", teacher_id=teacher.digest if teacher else "none")

    # Jobs that differ in their evaluation alone share this lock, so that only the first of them trains.
    lock = run.cache / "students" / f"{run.student_key}.lock"
    trained, _ = load_or_make(run.folder, "the same student", world, load=load, make=make, lock=lock)
    run.warn("guard", *(trained.get("guard") or {}).get("warnings", []))
    if teacher and world.on_main(partial(first_teacher, run.folder)) != teacher.digest:
        run.warn("teacher", "The student's teacher was lost and has been trained again, so its figures may differ.")
    return trained | {"outside_data": outside_data or None}


def adopt_twins_teacher(run: Run) -> None:
    """A student that is taken over from another run goes on with that run's teacher."""
    twin = next((each for each in run.twins() if first_teacher(each)), None)
    if twin and not first_teacher(run.folder):
        for name in (TEACHER_MODEL_FILE, TEACHER_FILE):
            if (twin / name).exists():
                write_bytes(run.folder / name, (twin / name).read_bytes())


def _take_over_from_twin(to: Destination, run: Run) -> bool:
    """Copy the student from a run that differs from this one in its evaluation alone. True if it is finished."""
    if (run.folder / CHECKPOINT_FILE).exists():
        return False
    teacher = first_teacher(run.folder)
    twins = [each for each in run.twins() if first_teacher(each) in (None, teacher)]
    finished = {each: training for each in twins if (training := finished_training(each, run.cache))}
    if (
        twin := next(iter(finished), None) or next((each for each in twins if (each / CHECKPOINT_FILE).exists()), None)
    ) is None:
        return False
    run.world.say(f"The student comes from {twin}, which differs only in its evaluation.")
    if twin in finished:
        replay_curves(twin, finished[twin], run, History(run.folder, run.tracker))
        copy_training(twin, finished[twin], to, run)
    else:
        write_bytes(run.folder / CHECKPOINT_FILE, (twin / CHECKPOINT_FILE).read_bytes())
    return twin in finished


def _train_as_teacher(training: Training, learner: Learner, to: Destination, run: Run) -> None:
    """Standard training is what a teacher has, so the two share one entry of the cache."""
    entry = cache_entry(training, None, run)
    source = entry.destination.folder
    trained, is_new = load_or_train(
        entry, run, partial(train, training, learner, None, entry.destination, run, "student")
    )
    if not is_new:
        # A checkpoint that this run has left is of a training which another job has since finished.
        run.world.on_main(lambda: (run.folder / CHECKPOINT_FILE).unlink(missing_ok=True))
        replay_curves(source, trained, run, History(run.folder, run.tracker))
    run.world.on_main(partial(copy_training, source, trained, to, run))


def _give_teacher(teacher: TrainedTeacher, learner: Learner, training: Training, run: Run) -> None:
    if learner.objective.needs_teacher:
        learner.objective.use_teacher(teacher.network())
    if not training.model.from_teacher:
        return
    # A teacher from a user's function has no description, and need not be called for this.
    theirs = teacher.test_accuracy is None and getattr(teacher.network(), "description", None)
    if theirs and digest_of(theirs) == digest_of(learner.initial.description):
        learner.objective.start_from(teacher.network())
    else:
        run.warn("model.from_teacher", "model.from_teacher has no effect, since the teacher is another network.")
