"""The settings of each experiment, checked before any work starts. Their defaults are in conf/linear/."""

from typing import Annotated, Literal

from pydantic import Field, model_validator

from rst.config._schema import Integer, Number, Positive, PositiveCount, Section, Seed, Text, UserPath
from rst.errors import RstError
from rst.linear import _l1_growth, _spline_growth
from rst.linear._estimators import Solver
from rst.linear._learning_curves import MAX_EXACT_STAIRS, MAX_SAMPLE_SIZE, MAX_TRIALS
from rst.linear._staircase import Penalty, Staircase

_MAX_PANELS = 8
_SampleSize = Annotated[Integer, Field(ge=1, le=MAX_SAMPLE_SIZE)]
_Trials = Annotated[Integer, Field(ge=2, le=MAX_TRIALS)]
_Inputs = Annotated[list[Number], Field(min_length=1)]
_Added = Annotated[list[Number], Field(min_length=1, max_length=_MAX_PANELS)]
_Variance = Annotated[Number, Field(ge=0, le=1e12)]
_Coordinate = Annotated[Number, Field(ge=-1e12, le=1e12)]


class Logger(Section):
    name: Literal["csv", "wandb"]
    project: Text | None = None
    entity: Text | None = None
    group: Text | None = None
    mode: Literal["auto", "online", "offline", "disabled"] = "auto"


class Settings(Section):
    name: str
    solver: Solver
    seed: Seed
    run_dir: UserPath | None
    logger: Logger


class StaircaseSection(Section):
    stairs: Integer
    delta: Number
    epsilon: Number
    penalty: Penalty
    weights: Literal["skewed", "uniform"]
    knot_spacing: Number | None
    left_knots: tuple[Number, Number, Number] | None
    train_delta: Number | None


class StaircaseSettings(Settings):
    preset: Literal["default", "reference"]
    staircase: StaircaseSection

    def build(self) -> Staircase:
        given = self.staircase.model_dump(exclude_none=True)
        try:
            return Staircase.reference(**given) if self.preset == "reference" else Staircase(**given)
        except RstError as error:
            raise RstError(f"staircase.{error}") from None


class SplineFits(StaircaseSettings):
    train: _Inputs


class SplineAddedPoint(SplineFits):
    added: _Added


class SplineEigenvectors(StaircaseSettings):
    shown: Annotated[Integer, Field(ge=1, le=24)]


class SplineLocalGlobal(SplineAddedPoint):
    global_direction: PositiveCount
    local_direction: PositiveCount | None


class SplineSampleSize(StaircaseSettings):
    sizes: Annotated[list[_SampleSize], Field(min_length=1)]
    trials: _Trials
    unlabelled: _SampleSize | None
    exact: bool

    @model_validator(mode="after")
    def _exact_is_in_reach(self) -> "SplineSampleSize":
        if self.exact and self.staircase.stairs > MAX_EXACT_STAIRS:
            raise ValueError(
                f"staircase.stairs={self.staircase.stairs}: exact curves reach {MAX_EXACT_STAIRS} stairs. "
                "Add exact=false for the sampled ones alone"
            )
        return self


class SafeDirections(Settings):
    theta_star: tuple[_Coordinate, _Coordinate]
    variances: Annotated[list[tuple[_Variance, _Variance]], Field(min_length=1, max_length=_MAX_PANELS)]


class SplineGrowth(Settings):
    stairs: Annotated[
        list[Annotated[Integer, Field(ge=4, le=_spline_growth.MAX_STAIRS, multiple_of=2)]], Field(min_length=1)
    ]
    c: Annotated[Positive, Field(lt=1)]
    epsilon: Annotated[Number, Field(ge=0.001, lt=0.5)]
    trials: _Trials


class L1Growth(Settings):
    repeats: Annotated[list[Annotated[Integer, Field(ge=2, le=_l1_growth.MAX_REPEATS)]], Field(min_length=1)]
    delta: Annotated[Positive, Field(lt=1)]
    samples_per_repeat: Annotated[Positive, Field(le=1000)]
