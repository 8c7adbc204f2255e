"""What the criteria return. A result that is not reliable says why in `problem`."""

import math
import warnings
from dataclasses import KW_ONLY, dataclass, field

import numpy as np

from hierlearn import limits
from hierlearn.arrays import Array
from hierlearn.comparison.pointwise import Noise, standard_error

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
    the error over units, and `noise.se` the Monte Carlo error. Identical trials of a row of
    counts are held once, in `terms`, with their number in `copies`.
    """

    elpd: float = field(init=False)
    se: float = field(init=False)
    terms: Array = field(repr=False)
    copies: Array = field(repr=False)
    p: float
    unit: str
    noise: Noise = field(repr=False)
    refits: int = 0

    def __post_init__(self) -> None:
        se = standard_error(self.terms, self.copies)
        vars(self).update(elpd=float(self.copies @ self.terms), se=se)

    @property
    def pointwise(self) -> Array:
        limits.check_expansion(self.copies.sum(), "pointwise")
        return np.repeat(self.terms, self.copies)

    def error_against(self, other: "Elpd") -> float:
        """Of their difference: over units, and from the draws."""
        if other is self:
            return 0.0
        over_units = standard_error(self.terms - other.terms, self.copies)
        return math.hypot(over_units, self.noise.se, other.noise.se)

    def resembles(self, other: "Elpd") -> bool:
        """Whether Monte Carlo noise can account for all their pointwise differences."""
        distance = math.sqrt(self.copies @ (self.terms - other.terms) ** 2)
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
