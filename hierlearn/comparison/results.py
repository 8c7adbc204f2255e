"""What the criteria return. A result that is not reliable says why in `problem`."""

import warnings
from dataclasses import KW_ONLY, dataclass, field

from hierlearn.criteria.pointwise import standard_error
from hierlearn.engine.values import Array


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

    `p` is the effective number of parameters, and `refits` the number of fits it took.
    """

    elpd: float = field(init=False)
    se: float = field(init=False)
    pointwise: Array = field(repr=False)
    p: float
    unit: str
    refits: int = 0

    def __post_init__(self) -> None:
        vars(self).update(elpd=float(self.pointwise.sum()), se=standard_error(self.pointwise))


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
