"""What the criteria return. A result that is not reliable says why in `problem`."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import softmax

from hierlearn import limits
from hierlearn.arrays import Array
from hierlearn.comparison.pointwise import MonteCarloError, standard_error
from hierlearn.evidence.results import MarginalLikelihood, Result

ERROR_MULTIPLE = 4  # the units share their draws, so their errors may act as one normal variate


@dataclass(frozen=True)
class Elpd(Result):
    """An expected log predictive density, as `loo` and `waic` return it.

    Attributes
    ----------
    elpd : float
        The sum of `pointwise`. Higher is better.
    se : float
        Its standard error over units.
    p : float
        The effective number of parameters.
    unit : str
        What one term predicts: "row", "trial", "series", or a group of the column so named.
    pointwise : ndarray of shape (n_units,)
        Each unit's log predictive density.
    terms, copies : ndarray
        The same, with the identical trials of a row with a `count` held once, and their number.
    monte_carlo_error : MonteCarloError
        Its `se` is the Monte Carlo error of `elpd`.
    refits : int
        The number of further fits that it took.
    reliable : bool
        Whether the fit converged and the method passed its check.
    problem : str or None
        If not, the cause and the remedy.

    Examples
    --------
    >>> import hierlearn as hl
    >>> model = hl.HierarchicalNormal("RT ~ shape", random_state=0).fit(hl.datasets.load_puzzles())
    >>> result = hl.loo(model)
    >>> result.unit, result.pointwise.shape
    ('row', (48,))
    """

    elpd: float = field(init=False)
    se: float = field(init=False)
    terms: Array = field(repr=False)
    copies: Array = field(repr=False)
    p: float
    unit: str
    monte_carlo_error: MonteCarloError = field(repr=False)
    refits: int = 0

    def __post_init__(self) -> None:
        se = standard_error(self.terms, self.copies)
        vars(self).update(elpd=float(self.copies @ self.terms), se=se)

    @property
    def pointwise(self) -> Array:
        limits.check_expansion(self.copies.sum(), "pointwise")
        return np.repeat(self.terms, self.copies)

    def error_against(self, other: Elpd) -> float:
        """Of their difference: over units, and from the draws."""
        if other is self:
            return 0.0
        over_units = standard_error(self.terms - other.terms, self.copies)
        return math.hypot(over_units, self.monte_carlo_error.se, other.monte_carlo_error.se)

    def resembles(self, other: Elpd) -> bool:
        """Whether Monte Carlo error can account for all their pointwise differences."""
        distance = math.sqrt(self.copies @ (self.terms - other.terms) ** 2)
        expected = math.hypot(self.monte_carlo_error.distance, other.monte_carlo_error.distance)
        return distance <= ERROR_MULTIPLE * expected


@dataclass(frozen=True)
class Dic(Result):
    """The deviance information criterion, as `dic` returns it.

    Attributes
    ----------
    value : float
        The mean deviance plus `p`. Lower is better.
    p : float
        p_D, the effective number of parameters.
    reliable : bool
        Whether the fit converged and the method passed its check.
    problem : str or None
        If not, the cause and the remedy.

    Examples
    --------
    >>> import hierlearn as hl
    >>> model = hl.HierarchicalNormal("RT ~ shape", random_state=0).fit(hl.datasets.load_puzzles())
    >>> round(hl.dic(model).p)
    3
    """

    value: float
    p: float


def bayes_factor_columns(results: list[MarginalLikelihood]) -> dict[str, Any]:
    """Of a table with a row for each rival: against the best, and at equal prior odds."""
    values = np.array([result.value for result in results])
    return {
        "log_bf": values - values.max(),
        "probability": softmax(values),
        "log_ml": values,
        "log_ml_se": [result.se for result in results],
    }
