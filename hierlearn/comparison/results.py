"""What the criteria return. A result that is not reliable says why in `problem`."""

import math
import warnings
from dataclasses import KW_ONLY, dataclass, field

from hierlearn.criteria.pointwise import Noise, standard_error
from hierlearn.engine.values import Array

NOISE_MULTIPLE = 4  # the units share their draws, so their noise may act as one normal variate


class ReliabilityWarning(UserWarning):
    """A criterion failed its own check; the message says what to do instead."""


@dataclass(frozen=True)
class Result:
    _: KW_ONLY
    problem: str | None = None

    @property
    def reliable(self) -> bool:
        return self.problem is None

    def warn(self, subject: str) -> None:
        if self.problem:
            warnings.warn(
                f"{subject} is unreliable. {self.problem}", ReliabilityWarning, stacklevel=3
            )


@dataclass(frozen=True)
class Elpd(Result):
    """An expected log predictive density: the sum of `pointwise`, one term for each `unit`.

    `p` is the effective number of parameters, and `refits` the number of fits it took. `se` is
    the error over units, and `noise.se` the Monte Carlo error.
    """

    elpd: float = field(init=False)
    se: float = field(init=False)
    pointwise: Array = field(repr=False)
    p: float
    unit: str
    noise: Noise = field(repr=False)
    refits: int = 0

    def __post_init__(self) -> None:
        vars(self).update(elpd=float(self.pointwise.sum()), se=standard_error(self.pointwise))

    def error_against(self, other: "Elpd") -> float:
        """Of their difference: over units, and from the draws."""
        if other is self:
            return 0.0
        over_units = standard_error(self.pointwise - other.pointwise)
        return math.hypot(over_units, self.noise.se, other.noise.se)

    def resembles(self, other: "Elpd") -> bool:
        """Whether Monte Carlo noise can account for all their pointwise differences."""
        distance = math.dist(self.pointwise, other.pointwise)
        return distance <= NOISE_MULTIPLE * math.hypot(self.noise.distance, other.noise.distance)


@dataclass(frozen=True)
class Dic(Result):
    """The deviance information criterion, lower being better, and its p_D."""

    value: float
    p: float


@dataclass(frozen=True)
class MarginalLikelihood(Result):
    """The natural log of the marginal likelihood, and its Monte Carlo standard error."""

    value: float
    se: float
