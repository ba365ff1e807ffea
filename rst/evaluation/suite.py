"""Which suite an evaluation runs, with which settings, on how many images."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from inspect import signature
from typing import Any

from rst import config
from rst._runtime.fingerprints import fingerprint
from rst._runtime.targets import locate
from rst.attacks import Spatial, Threat
from rst.config._evaluation import WHEN_UNSET
from rst.config._schema import Section, validate
from rst.errors import RstError
from rst.evaluation.evaluator import Evaluator

SUITES = {
    "pgd": "rst.evaluation.searches.PGDRestarts",
    "fast": "rst.evaluation.fast.Fast",
    "fast_and_pgd": "rst.evaluation.fast.FastAndPGD",
    "grid": "rst.evaluation.searches.WholeGrid",
    "apgd": "rst.evaluation.autoattack.APGD",
    "autoattack": "rst.evaluation.autoattack.AutoAttack",
    "certify": "rst.evaluation.certify.Certify",
    "corruptions": "rst.evaluation.corruptions.Corruptions",
}

_DEFAULT = config.Evaluation()


@dataclass(frozen=True)
class Suite:
    """Which suite `evaluate` runs, and with which settings. These are the `evaluation.*` keys, for Python.

    Attributes:
        name: "fast", "fast_and_pgd", "pgd", "apgd", "autoattack", "grid" or "certify", or the import path of an
            `Evaluator`. "auto" is "fast", or "fast_and_pgd" if a setting of PGD is given; and "grid" for `Spatial`.
        examples: The size of a seeded draw from the test set, which is attacked. By default all images are.
        steps: The number of PGD's steps, by default 40.
        step_size: Their size, in pixel units. By default 0.01 for the paper's attack, and else 2.5 ε / steps, but
            from ε / 4 to ε.
        restarts: The number of PGD's random starts, by default 5.
        seed: Decides the draw and the attacks' random starts.
        batch_size: How many images the model gets at once. By default what suits the device.
        diagnostic_examples: How many of the drawn images are used for the accuracy curve and the checks for masked
            gradients. 0 skips both.
        save_images: Keep the attacked images, as `Evaluation.images`.
        options: Whatever else the suite takes, such as `{"sigma": 0.5}` for `certify`.
    """

    name: str = "auto"
    examples: int | None = _DEFAULT.examples
    steps: int | None = _DEFAULT.steps
    step_size: float | None = _DEFAULT.step_size
    restarts: int | None = _DEFAULT.restarts
    seed: int = _DEFAULT.seed
    batch_size: int | None = _DEFAULT.batch_size
    diagnostic_examples: int = _DEFAULT.diagnostic_examples
    save_images: bool = _DEFAULT.save_images
    options: Mapping[str, Any] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        for name, value in self._keys():
            if name in vars(self):
                object.__setattr__(self, name, value)
        self._evaluator_class()

    def resolved(self, threat: Threat) -> "Suite":
        """This suite with a name in place of "auto", and with PGD's steps and restarts filled in."""
        counts = {name: getattr(self, name) or WHEN_UNSET[name] for name in ("steps", "restarts")}
        return replace(self, name=self._name(isinstance(threat, Spatial)), **counts)

    def evaluator(self) -> Evaluator:
        """A new instance of the suite's `Evaluator`."""
        kind, arguments = self._evaluator_class(), self.arguments()
        try:
            signature(kind).bind(**arguments)
        except TypeError as error:
            raise RstError(f"The arguments do not fit the suite {self.name}: {error}.") from None
        return kind(**arguments)

    def arguments(self) -> dict[str, Any]:
        """For the evaluator's constructor: the keys that it names, and the options that are not config keys."""
        keys = {name: WHEN_UNSET.get(name) if value is None else value for name, value in self._keys()}
        own = {name: value for name, value in self.options.items() if name not in keys}
        return own | {name: keys[name] for name in signature(self._evaluator_class()).parameters if name in keys}

    @property
    def code(self) -> str | None:
        """The fingerprint of a user's suite."""
        return None if self._name() in SUITES else fingerprint(self._evaluator_class())

    def _keys(self) -> config.Evaluation:
        """The value of every `evaluation.*` key, checked against its limits."""
        given = {name: value for name, value in {**vars(self), **self.options}.items() if name in vars(_DEFAULT)}
        return validate(_Nested, {"evaluation": given}).evaluation

    def _name(self, is_spatial: bool = False) -> str:
        return self._keys().automatic_suite(is_spatial=is_spatial) if self.name == "auto" else self.name

    def _evaluator_class(self) -> type[Evaluator]:
        return _evaluator_class(self._name())


class _Nested(Section):
    """So that an error names the key in full, as `evaluation.steps`."""

    evaluation: config.Evaluation


def check_suite(
    suite: Suite, threat: Threat, num_classes: int, image_shape: tuple[int, int, int] | None = None
) -> None:
    """Raise an `RstError` now for whatever would stop the evaluation later, so that no training is wasted.

    Args:
        suite: The suite that is to run.
        threat: The threat that it is to run under.
        num_classes: The number of the model's outputs.
        image_shape: The images' (H, W, C), if that is known.
    """
    evaluator = suite.resolved(threat).evaluator()
    if not evaluator.takes(threat):
        fitting = Suite().resolved(threat).name
        raise RstError(f"evaluation={suite.name} does not fit the threat {threat.label}. Use evaluation={fitting}.")
    evaluator.check(threat, num_classes)
    if image_shape is not None:
        evaluator.check_image_shape(threat, image_shape)


def suite_from_config(evaluation: config.Evaluation, threat: config.Threat) -> Suite:
    """The `Suite` that a config describes.

    Args:
        evaluation: The config's `evaluation` section.
        threat: Its `threat` section, which decides the suite under `evaluation=auto`.
    """
    evaluation, taken = evaluation.resolved(threat), suite_options(evaluation, threat)
    fields = evaluation.model_dump(include=set(Suite.__dataclass_fields__))
    options = evaluation.model_dump(include=set(taken) - fields.keys())
    return Suite(evaluation.suite, **fields, options=options | evaluation.arguments)


def suite_options(evaluation: config.Evaluation, threat: config.Threat) -> tuple[str, ...]:
    """Those of the `evaluation.*` keys marked IF_TAKEN that the chosen suite takes."""
    return _evaluator_class(evaluation.suite_for(threat)).options()


def _evaluator_class(name: str) -> type[Evaluator]:
    if name not in SUITES and "." not in str(name):
        raise RstError(f"There is no suite {name!r}. Choose from: {', '.join(SUITES)}.")
    kind = locate("evaluation._target_", SUITES.get(name, name))
    if not (isinstance(kind, type) and issubclass(kind, Evaluator)):
        raise RstError(f"evaluation._target_={name} must be a subclass of rst.evaluation.Evaluator.")
    return kind
