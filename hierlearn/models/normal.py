"""The hierarchical normal model."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np
import pandas as pd

from hierlearn.arrays import Array
from hierlearn.design.expressions import Scope
from hierlearn.design.formula import Formula
from hierlearn.design.least_squares import residual_spread
from hierlearn.design.syntax import column
from hierlearn.errors import DataError, HierlearnError
from hierlearn.estimator import HierarchicalEstimator
from hierlearn.family import Continuous, Family, Outcome, Parameter, Positive, Tensors
from hierlearn.priors import DefaultPriors, Prior, half_t

ONE_SIGMA = Positive("sigma", None)


def _mean(centre: float, spread: float, noise: str | float) -> Parameter:
    mean = Prior("Normal", mu=centre, sigma=2.5 * spread)
    return Parameter("mean", DefaultPriors.of_measurement(mean, spread, noise), prefixed=False)


@dataclass(frozen=True)
class Normal(Family):
    response: Continuous
    sigma: Positive = ONE_SIGMA

    def parameters(self, table: pd.DataFrame, formula: Formula) -> list[Parameter]:
        if np.asarray(table[self.response.outcome.name]).dtype == object:
            self._refuse_ratings(table)  # before their text is refused as no number
        centre, spread = self.response.centre_and_spread(table, formula)
        if self.sigma.formula is None:
            return [_mean(centre, spread, self.sigma.name)]
        noise = residual_spread(self.response.read(table)["y"], table, formula)
        return [_mean(centre, spread, noise), *self.sigma.parameters(0.7 * spread)]

    def scalars(self, table: pd.DataFrame, formula: Formula) -> dict[str, Prior]:
        return self.sigma.scalars(half_t(self.response.centre_and_spread(table, formula)[1]))

    def check(self, table: pd.DataFrame, formulas: Mapping[str, Formula], weights: Array) -> None:
        self._refuse_ratings(table)

    def _refuse_ratings(self, table: pd.DataFrame) -> None:
        if getattr(table[name := self.response.outcome.name].dtype, "ordered", False):
            raise DataError(
                f"Column {name!r} is an ordered Categorical, whose steps need not be equal. Use "
                "HierarchicalOrdinal, or if it is a measurement, convert it with astype(float)."
            )

    def distribution(self, p: Tensors, data: Tensors) -> Tensors:
        return {"mean": p["mean"], "sd": self.sigma.value(p)}


@dataclass(frozen=True)
class WithStandardErrors(Continuous):
    """Measurements that come with their standard errors, in the column `se`."""

    se: str

    @property
    def context_columns(self) -> tuple[str, ...]:
        return (self.se,)

    @property
    def estimate_needs_context(self) -> bool:
        return self.is_logged

    def context(self, table: pd.DataFrame) -> dict[str, Array]:
        if (errors := Scope(table).vector(column(self.se))).min() <= 0:
            raise DataError(
                f"Standard errors must be positive, but column {self.se!r} has {errors.min():g}. "
                "Correct or remove those rows."
            )
        return super().context(table) | {"se": errors}


@dataclass(frozen=True)
class KnownErrors(Family):
    response: WithStandardErrors

    def parameters(self, table: pd.DataFrame, formula: Formula) -> list[Parameter]:
        centre, spread = self.response.centre_and_spread(table, formula)
        precisions = self.response.context(table)["se"] ** -2
        typical = float(np.average(precisions, weights=self.frequencies(table)) ** -0.5)
        # A few estimates can agree by chance, which must not narrow the priors.
        return [_mean(centre, math.hypot(spread, typical), typical)]

    def distribution(self, p: Tensors, data: Tensors) -> Tensors:
        return {"mean": p["mean"], "sd": data["se"]}


@dataclass(eq=False, repr=False)
class HierarchicalNormal(HierarchicalEstimator):
    """A linear mixed model: y ~ Normal(X beta + Z u, sigma).

    Each group's effects u are multivariate normal around zero. The default priors on beta follow
    Rouder, Morey, Speckman and Province (2012).

    Parameters
    ----------
    formula : str, default "y ~ ."
        An lme4 formula, such as ``"log(rt) ~ cond + (1|subject)"``. The response is a numeric
        column, or its `log`, `log2`, `log10` or `log1p`. A dot is all other columns.
    sigma : str, optional
        A right side for the log of the residual SD, such as ``"~ task + (1|subject)"``; by default
        that is one number.
    se : str, optional
        A column of known standard errors, as in a meta-analysis. There is then no `sigma`.
    <shared parameters>

    Attributes
    ----------
    <shared attributes>

    Examples
    --------
    >>> import hierlearn as hl
    >>> sleep = hl.datasets.load_sleepstudy()
    >>> model = hl.HierarchicalNormal("Reaction ~ Days + (Days|Subject)", random_state=0).fit(sleep)
    >>> round(model.summary().loc["Days", "mean"], -1).item()
    10.0
    """

    _: KW_ONLY
    sigma: str | None = None
    se: str | None = None

    def _columns(self, formula: Formula) -> Sequence[str]:
        if self.se is not None and (self.sigma is not None or not isinstance(self.se, str)):
            raise HierlearnError("se names a column of known errors, which leave no sigma to fit.")
        return () if self.se is None else (self.se,)

    def _family(self, outcome: Outcome, formula: Formula, table: pd.DataFrame) -> Family:
        if self.se is not None:
            return KnownErrors(WithStandardErrors(outcome, self.se))
        return Normal(Continuous(outcome), Positive("sigma", self.sigma))
