"""A measurement of which some rows give only a lower bound."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from hierlearn.arrays import Array, Arrays, Tensor, Tensors
from hierlearn.design.labels import tidy
from hierlearn.errors import DataError, HierlearnError
from hierlearn.family.continuous import Continuous
from hierlearn.family.response import Response, has_dist


@dataclass(frozen=True)
class Censored(Response):
    """Right censoring around any continuous response. `of` makes one.

    Where the flag is 0, the row's likelihood is the probability of exceeding its value. Means,
    intervals and draws are of the uncensored value, so `simulate` flags every row as seen.

    Parameters
    ----------
    outcome : Outcome
        The formula's left side.
    uncensored : Response
        What would be observed without censoring. PyMC must know the CDF of its `dist`.
    event : str
        The column that is 1 or True where the value was seen.

    Examples
    --------
    >>> import pandas as pd
    >>> from hierlearn.design.syntax import parse
    >>> from hierlearn.family import Censored, Continuous, Outcome
    >>> response = Censored.of(Continuous(Outcome.parse(parse("log(days) ~ 1")[0])), "failed")
    >>> response.masses(pd.DataFrame({"days": [3, 30], "failed": [1, 0]})).tolist()
    [False, True]
    """

    uncensored: Response
    event: str

    measure: ClassVar[str] = Continuous.measure

    @classmethod
    def of(cls, uncensored: Response, event: str) -> Self:
        """Censor a response.

        Parameters
        ----------
        uncensored : Response
            A continuous response that names its `dist`.
        event : str
            The column of flags. The estimator must list it in `_columns`.

        Returns
        -------
        Censored
        """
        if uncensored.is_discrete or not has_dist(uncensored):
            raise HierlearnError("Only a continuous response that names its dist can be censored.")
        return cls(uncensored.outcome, uncensored, event)

    @property
    def columns(self) -> tuple[str, ...]:
        return (*self.uncensored.columns, self.event)

    @property
    def context_columns(self) -> tuple[str, ...]:
        return self.uncensored.context_columns

    @property
    def has_log_scale(self) -> bool:
        return self.uncensored.has_log_scale

    def context(self, table: pd.DataFrame) -> dict[str, Array]:
        return self.uncensored.context(table)

    def masses(self, table: pd.DataFrame) -> Array:
        flags = table[self.event].astype(object)
        if not (is_flag := flags.isin([0, 1])).all():
            raise DataError(
                f"Column {self.event!r} must be 1 where the value was seen and 0 where it was "
                f"censored, but has {tidy(flags[~is_flag].iloc[0])!r}. Recode it."
            )
        return np.asarray(flags == 0)

    def read(self, table: pd.DataFrame) -> dict[str, Array]:
        return self.uncensored.read(table) | {"censored": self.masses(table).astype(float)}

    def dist(self, distribution: Tensors, data: Tensors) -> Tensor:
        return self.uncensored.dist(distribution, data)

    def log_density(self, distribution: Tensors, data: Tensors) -> Tensor:
        bound = data["y" if self.outcome.is_logged else "value"]
        beyond = pm.logccdf(self.dist(distribution, data), bound)
        return pt.switch(data["censored"], beyond, self.uncensored.log_density(distribution, data))

    def mean(self, distribution: Arrays) -> Array:
        return self.uncensored.mean(distribution)

    def variance(self, distribution: Arrays, context: Arrays) -> Array:
        return self.uncensored.variance(distribution, context)

    def quantile(self, distribution: Arrays, context: Arrays, probability: float) -> Array:
        return self.uncensored.quantile(distribution, context, probability)

    def draw(self, distribution: Arrays, context: Arrays, rng: np.random.Generator) -> Array:
        return self.uncensored.draw(distribution, context, rng)

    def columns_for(self, values: Array, context: Arrays) -> dict[str, Any]:
        return self.uncensored.columns_for(values, context) | {
            self.event: np.ones(len(values), int)
        }
