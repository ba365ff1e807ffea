"""The settings of each experiment, checked before any work starts. Their defaults are in conf/linear/."""

from typing import Annotated, Literal

from pydantic import Field, model_validator

from rst.config._keys import key
from rst.config._linear import LinearConfig
from rst.config._schema import Integer, Number, Positive, PositiveCount, Section
from rst.errors import RstError
from rst.linear import _l1_growth, _spline_growth
from rst.linear._learning_curves import MAX_EXACT_STAIRS, MAX_SAMPLE_SIZE, MAX_TRIALS
from rst.linear._staircase import Penalty, Staircase

_MAX_PANELS = 8
_SampleSize = Annotated[Integer, Field(ge=1, le=MAX_SAMPLE_SIZE)]
_Trials = Annotated[Integer, Field(ge=2, le=MAX_TRIALS)]
_Inputs = Annotated[list[Number], Field(min_length=1)]
_Added = Annotated[list[Number], Field(min_length=1, max_length=_MAX_PANELS)]
_Variance = Annotated[Number, Field(ge=0, le=1e12)]
_Coordinate = Annotated[Number, Field(ge=-1e12, le=1e12)]


class Settings(LinearConfig):
    name: str = key(..., "set by the experiment")


class StaircaseSection(Section):
    stairs: Integer = key(..., "how many stairs")
    delta: Number = key(..., "the chance that an input is i + ε, not i")
    epsilon: Number = key(..., "the perturbation ε")
    penalty: Penalty = key(..., "difference or integral")
    weights: Literal["skewed", "uniform"] = key(..., "skewed: stairs 0 to 4 weigh 20 times as much; or uniform")
    knot_spacing: Number | None = key(..., "between the outer knots; by default the preset's")
    left_knots: tuple[Number, Number, Number] | None = key(..., "three knots below 0, in place of evenly spaced ones")
    train_delta: Number | None = key(..., "δ of the training inputs; by default the preset's")


class StaircaseSettings(Settings):
    preset: Literal["default", "reference"] = key(..., "reference (knot_spacing 1, train_delta δ/2) is as published")
    staircase: StaircaseSection = key(..., "the function to learn")

    def build(self) -> Staircase:
        given = self.staircase.model_dump(exclude_none=True)
        try:
            return Staircase.reference(**given) if self.preset == "reference" else Staircase(**given)
        except RstError as error:
            raise RstError(f"staircase.{error}") from None


class SplineFits(StaircaseSettings):
    train: _Inputs = key(..., "the training inputs")


class SplineAddedPoint(SplineFits):
    added: _Added = key(..., "the added points, one panel each")


class SplineEigenvectors(StaircaseSettings):
    shown: Annotated[Integer, Field(ge=1, le=24)] = key(..., "how many eigenvectors")


class SplineLocalGlobal(SplineAddedPoint):
    global_direction: PositiveCount = key(..., "an eigenvector; the third is the costliest that the penalty sees")
    local_direction: PositiveCount | None = key(..., "an eigenvector; by default the last")


class SplineSampleSize(StaircaseSettings):
    sizes: Annotated[list[_SampleSize], Field(min_length=1)] = key(..., "the sizes of the training set")
    trials: _Trials = key(..., "training sets drawn for each point")
    unlabelled: _SampleSize | None = key(..., "draws from which RST estimates Σ; by default the true Σ")
    exact: bool = key(..., f"also the exact curves, for up to {MAX_EXACT_STAIRS} stairs")

    @model_validator(mode="after")
    def _exact_is_in_reach(self) -> "SplineSampleSize":
        if self.exact and self.staircase.stairs > MAX_EXACT_STAIRS:
            raise ValueError(
                f"staircase.stairs={self.staircase.stairs}: exact curves reach {MAX_EXACT_STAIRS} stairs. "
                "Add exact=false for the sampled ones alone"
            )
        return self


class SafeDirections(Settings):
    theta_star: tuple[_Coordinate, _Coordinate] = key(..., "the true parameter θ*")
    variances: Annotated[list[tuple[_Variance, _Variance]], Field(min_length=1, max_length=_MAX_PANELS)] = key(
        ..., "the diagonal of Σ, one panel each"
    )


class SplineGrowth(Settings):
    stairs: Annotated[
        list[Annotated[Integer, Field(ge=4, le=_spline_growth.MAX_STAIRS, multiple_of=2)]], Field(min_length=1)
    ] = key(..., "s, which is also the sample size")
    c: Annotated[Positive, Field(lt=1)] = key(..., "the upper half of the stairs has the weight c/s")
    epsilon: Annotated[Number, Field(ge=0.001, lt=0.5)] = key(..., "the perturbation ε")
    trials: _Trials = key(..., "training sets drawn for each point")


class L1Growth(Settings):
    repeats: Annotated[list[Annotated[Integer, Field(ge=2, le=_l1_growth.MAX_REPEATS)]], Field(min_length=1)] = key(
        ..., "d: there are 3d features"
    )
    delta: Annotated[Positive, Field(lt=1)] = key(..., "δ of Theorem 4")
    samples_per_repeat: Annotated[Positive, Field(le=1000)] = key(..., "n/d")
