"""A measurement, or its logarithm."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd
import pymc as pm

from hierlearn.arrays import Array, Arrays, Tensor, Tensors
from hierlearn.design.expressions import Scope
from hierlearn.design.formula import Formula
from hierlearn.design.syntax import column
from hierlearn.design.weights import weights_of
from hierlearn.errors import DataError
from hierlearn.family.outcome import LOGARITHMS, Outcome
from hierlearn.family.quantiles import normal_quantile
from hierlearn.family.random_variables import log_probability
from hierlearn.family.response import Response, has_dist, median_draw, steady_mean

HIGHEST_LOG = 300.0  # whose exponential still has a square


def centre_and_spread(
    y: Array, table: pd.DataFrame, formula: Formula, outcome: Outcome
) -> tuple[float, float]:
    """The mean and SD of a number for each row, less the formula's offsets."""
    y, weights = y - sum(map(Scope(table).vector, formula.offsets)), weights_of(table)
    if np.ptp(y[weights > 0]) == 0:
        raise DataError(
            f"The response {outcome.name!r} is constant ({y[weights > 0][0]:g} in all {len(y)} "
            "sample(s)), so there is nothing to model. Check the column and any filter."
        )
    centre = np.average(y, weights=weights)
    return float(centre), float(np.sqrt(np.average((y - centre) ** 2, weights=weights)))


@dataclass(frozen=True)
class Continuous(Response):
    """A measurement that is normal, unless a subclass names another `dist`.

    The family states `mean` and `sd`, on the scale of the formula's left side. Densities and
    predictions are those of the column itself.

    Parameters
    ----------
    outcome : Outcome
        A numeric column or its logarithm.

    Examples
    --------
    >>> import pandas as pd
    >>> from hierlearn.design.syntax import parse
    >>> from hierlearn.family import Continuous, Outcome
    >>> response = Continuous(Outcome.parse(parse("log10(rt) ~ 1")[0]))
    >>> response.read(pd.DataFrame({"rt": [100, 1000]}))["y"].round(6).tolist()
    [2.0, 3.0]
    """

    measure: ClassVar[str] = "a continuous measurement"

    def __post_init__(self) -> None:
        self.outcome.require(LOGARITHMS, "a numeric column or its logarithm")

    @property
    def _stretch(self) -> float:
        return (self.outcome.logarithm or (0.0, 1.0))[1]

    def read(self, table: pd.DataFrame) -> dict[str, Array]:
        value = Scope(table).vector(column(self.outcome.name))
        floor = 0 - self.outcome.logarithm[0] if self.outcome.logarithm else -math.inf
        if value.min() <= floor:
            raise DataError(
                f"{self.outcome.node.text} needs values above {floor:g}, but column "
                f"{self.outcome.name!r} has {(value <= floor).sum()} such as {value.min():g}. "
                "Remove those rows, or model the column without the logarithm."
            )
        return self.outcome.from_column(value)

    def centre_and_spread(self, table: pd.DataFrame, formula: Formula) -> tuple[float, float]:
        """The mean and SD of what the linear predictor has to explain, for scaling priors.

        Parameters
        ----------
        table : DataFrame
            The training rows.
        formula : Formula
            The right side, whose offsets are subtracted.

        Returns
        -------
        centre, spread : float
            On the scale of the formula's left side.
        """
        return centre_and_spread(self.read(table)["y"], table, formula, self.outcome)

    def dist(self, distribution: Tensors, data: Tensors) -> Tensor:
        return pm.Normal.dist(distribution["mean"], distribution["sd"])

    @property
    def is_normal(self) -> bool:
        """Whether the closed forms of a normal distribution apply."""
        return has_dist(self) and type(self).dist is Continuous.dist

    def log_density(self, distribution: Tensors, data: Tensors) -> Tensor:
        return log_probability(self.dist(distribution, data), data["y"]) + data["log_jacobian"]

    def mean(self, distribution: Arrays) -> Array:
        if not self.outcome.is_logged:
            return distribution["mean"] if self.is_normal else super().mean(distribution)
        if not self.is_normal:
            raise NotImplementedError(
                f"The mean of {self.outcome.name!r} is known only if its logarithm is normal. "
                f"Use predict_interval, or give {type(self).__name__} a method mean()."
            )
        logs = distribution["mean"] + self._stretch * distribution["sd"] ** 2 / 2
        return self.outcome.to_column(np.minimum(logs, HIGHEST_LOG / self._stretch))

    def variance(self, distribution: Arrays, context: Arrays) -> Array:
        if not self.is_normal:
            return super().variance(distribution, context)
        if self.outcome.logarithm is None:
            return distribution["sd"] ** 2
        shift, stretch = self.outcome.logarithm
        sd = stretch * median_draw(distribution["sd"])
        return np.asarray((steady_mean(self, distribution) + shift) ** 2 * np.expm1(sd**2))

    def quantile(self, distribution: Arrays, context: Arrays, probability: float) -> Array:
        if not self.is_normal:
            return super().quantile(distribution, context, probability)
        return self.outcome.to_column(
            normal_quantile(distribution["mean"], distribution["sd"], probability)
        )
