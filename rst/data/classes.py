"""Make the splits of a data set agree on their classes, with each other and with what the data set is known to have."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rst.data.catalogue import CIFAR10_CLASSES, CIFAR100_CLASSES, PUBLISHED
from rst.data.image_set import ImageSet
from rst.data.read_log import ReadLog
from rst.data.readers.assemble import renumbered
from rst.data.readers.base import Options
from rst.data.readers.names import listed, without_leading_zeros
from rst.errors import RstError

# With this many images a class, a split that lacks half of the classes is another data set.
_SURE_PER_CLASS = 20


def with_published_classes(images: ImageSet, name: str, source: Path, *, is_complete: bool) -> ImageSet:
    """The split, with the published data set's class numbers. Unless `is_complete`, it may lack some classes."""
    assert images.labels is not None
    count, known, found = PUBLISHED[name].num_classes, PUBLISHED[name].class_names, images.class_names
    # SVHN and CIFAR-10 agree in shape and class count, and often share a root.
    other = "svhn" if source.suffix == ".mat" else "cifar10" if found == CIFAR10_CLASSES else name
    if other != name and count == PUBLISHED[other].num_classes:
        raise RstError(f"{source} holds {other}, not {name}: check data.path, or use data={other}.")
    numbers = tuple(map(str, range(count)))
    may_lack_some = not is_complete and (images.num_classes > count / 2 or len(images) < _SURE_PER_CLASS * count)
    if images.num_classes == count or (images.num_classes < count and may_lack_some):
        if found is None:
            return images._relabelled(images.labels, known, count)
        for order in (known or (), numbers):
            if set(found) <= set(order):
                return images._relabelled(renumbered(images.labels, found, order), known, count)
        if len(found) == count:
            return images
    raise RstError(
        f"{source} has {images.num_classes} classes, but data={name} has {count}: check data.path, or use data=custom."
    )


def misnumbering(name: str, found: tuple[str, ...] | None) -> str | None:
    """A sentence, if renaming a published data set's classes has changed the number of one of them."""
    known, own = _published_names(name), [each.casefold() for each in found or ()]
    moved = [each for number, each in enumerate(own) if each in known and known.index(each) != number]
    if not found or not moved:
        return None
    strange = [repr(each) for each in found if each.casefold() not in known] or [repr(found[own.index(moved[0])])]
    return (
        f"data={name} has no class called {listed(strange)}, so the classes are numbered by the names found: "
        f"{moved[0]!r} is {own.index(moved[0])}, and not {known.index(moved[0])} as published."
    )


def check_published_names(images: ImageSet, name: str, log: ReadLog) -> None:
    known, found = _published_names(name), images.class_names or ()
    strange = [f"{own!r} for {usual!r}" for own, usual in zip(found, known, strict=False) if own.casefold() != usual]
    if sentence := misnumbering(name, found):
        log.warn(f"{sentence} A model from elsewhere will score wrongly; rename the classes to mend that.")
    elif strange:
        # A name or two that keep their places, as when the hub's CIFAR-100 calls the crab "cra", shift nothing.
        report = log.info if len(strange) <= len(known) / 5 else log.warn
        report(
            f"The classes are not named as those of data={name}, and are taken in this order: {listed(strange, 10)}."
        )


def with_training_classes(train: ImageSet, test: ImageSet, source: Path, options: Options) -> ImageSet:
    """The test set, numbered as the training set is. It may lack classes, but not have others."""
    labels, ours, theirs = test.labels, train.class_names, test.class_names
    assert labels is not None
    if ours and theirs:
        theirs = _spelled_as(theirs, ours)
        if unknown := [name for name in theirs if name not in ours]:
            raise RstError(
                f"{source} has the class {unknown[0]!r}, which is not among the {train.num_classes} classes of the "
                "training set: rename or remove it."
            )
        labels = renumbered(labels, theirs, ours)
    elif theirs and all(name.isdecimal() and int(name) < train.num_classes for name in theirs):
        labels = np.array([int(name) for name in theirs])[labels]
    elif labels.max() >= train.num_classes:
        raise RstError(
            f"{source} has labels up to {labels.max()}, but the training set has only {train.num_classes} classes: "
            "number both from 0."
        )
    elif (names := ours or theirs) and names != tuple(map(str, range(len(names)))):
        finding = f"One split names its classes ({listed(names)}), and the other only numbers them: see {source}."
        options.refuse_doubtful(finding, "Give both the same names, unless the numbers follow that order")
    return test._relabelled(labels, ours, train.num_classes)


def with_classes_of_model(
    test: ImageSet, outputs: int, class_names: Sequence[str] | None = None, first_label: int | None = None
) -> tuple[ImageSet, list[str]]:
    """A test set, numbered as a model's outputs are; and a line for the user if it lacks some of their classes.

    A test set numbers the classes that it has in sorted order, so a missing or renamed one shifts the others. Their
    true numbers follow from the model's `class_names`, or from names that are numbers. Where only one of the two has
    names, the test set stays as it is.
    """
    if not test.class_names or test.labels is None:
        return test, []
    numbers = output_numbers(test.class_names, outputs, class_names, first_label)
    if numbers is None:
        return test, []
    names = list(class_names or map(str, range(outputs)))
    if len(numbers) == outputs and not class_names:
        names = [test.class_names[row] for row in np.argsort(numbers)]
    lacking = [name for number, name in enumerate(names) if number not in numbers]
    line = f"The test set has {len(numbers):,} of the model's {outputs:,} classes. It lacks {listed(lacking)}."
    return test._relabelled(np.array(numbers)[test.labels], names, outputs), [line] if lacking else []


def output_numbers(
    names: Sequence[str], outputs: int, model_names: Sequence[str] | None, first_label: int | None = None
) -> list[int] | None:
    """For each of these classes, the model's output for it; or None if neither names nor numbers can tell.

    Raises if the model has no output for one of them.
    """
    if model_names:
        spelled = _spelled_as(names, model_names)
        if not (unknown := [name for name in spelled if name not in model_names]):
            return list(map({name: number for number, name in enumerate(model_names)}.__getitem__, spelled))
    is_numbered = all(map(str.isdecimal, names))
    is_model_numbered = list(model_names or ()) in ([], list(map(str, range(outputs))))
    if is_numbered and (is_model_numbered or not any(map(str.isdecimal, model_names or ()))):
        numbers = list(map(int, names))
        # Counted from 0, no class can have the number `outputs`.
        first = 0 if min(numbers) == 0 else 1 if max(numbers) == outputs and not model_names else first_label
        if first is None and max(numbers) <= outputs:
            raise _may_count_from_one("The test set", min(numbers), max(numbers))
        if max(numbers) - (first or 0) < outputs:
            return [number - (first or 0) for number in numbers]
    if not model_names or (is_model_numbered and not is_numbered and len(names) == outputs):
        return None
    raise RstError(
        f"The model has no class called {listed([repr(name) for name in unknown])}. "
        f"Name the classes as in its training: {listed(model_names, 20)}."
    )


def counted_from_one(images: ImageSet, source: Path) -> ImageSet:
    """For `data.first_label=1`. Classes that have names are numbered by those, and stay as they are."""
    assert images.labels is not None
    if images.class_names:
        return images
    if images.labels.min() == 0:
        raise RstError(f"{source} has the label 0, so its labels do not count from 1: leave data.first_label out.")
    return images._relabelled(images.labels - 1, None, images.num_classes - 1)


def check_first_label(splits: Sequence[ImageSet], source: Path) -> None:
    """Refuse labels that are bare numbers, of which none is 0."""
    lowest = min(int(split.labels.min()) for split in splits if split.labels is not None)
    if lowest and not splits[0].class_names:
        raise _may_count_from_one(source, lowest, splits[0].num_classes - 1)


def _may_count_from_one(source: object, lowest: int, highest: int) -> RstError:
    return RstError(
        f"{source} has labels from {lowest} to {highest}, and none is 0. Set data.first_label=1 if they count from 1, "
        "or data.first_label=0 if class 0 has no images."
    )


def check_classes(train: ImageSet, test: ImageSet, source: Path, options: Options) -> None:
    """Compare the classes that have images in each split."""
    assert train.labels is not None and test.labels is not None
    trained, tested = np.unique(train.labels), np.unique(test.labels)
    shift = tested[0] - trained[0]
    if shift and len(tested) == len(trained) and np.all(tested - trained == shift):
        raise RstError(
            f"{source} has labels from {tested[0]} to {tested[-1]}, but the training set from {trained[0]} to "
            f"{trained[-1]}: number the classes of both alike, from 0."
        )

    def named(numbers: np.ndarray) -> str:
        return listed([train.class_names[number] if train.class_names else number for number in numbers])

    log, first_spelling = options.log, dict[str, str]()
    for name in train.class_names or ():
        if name.isdecimal() and (first := first_spelling.setdefault(_class_key(name), name)) != name:
            options.refuse_doubtful(f"The two classes {first!r} and {name!r} are the same number.", "Join them")
    if len(untrained := np.setdiff1d(tested, trained)):
        log.warn(f"{source} has images of classes that have no training images: {named(untrained)}.")
    if len(empty := np.setdiff1d(np.arange(train.num_classes), np.union1d(trained, tested))):
        log.warn(f"Of the {train.num_classes:,} classes, these have no images: {named(empty)}.")
    if len(untested := np.setdiff1d(trained, tested)):
        log.info(f"The test split has no images of these classes: {named(untested)}.")


def _spelled_as(names: Sequence[str], known: Sequence[str]) -> tuple[str, ...]:
    """The names, each in the spelling of the known name from which it differs only in case or leading zeros."""
    by_spelling = {_class_key(name): name for name in known}
    return tuple(name if name in known else by_spelling.get(_class_key(name), name) for name in names)


def _class_key(name: str) -> str:
    return without_leading_zeros(name.casefold())


def _published_names(name: str) -> tuple[str, ...]:
    if name == "cifar100":
        return CIFAR100_CLASSES
    return (name in PUBLISHED and PUBLISHED[name].class_names) or ()
