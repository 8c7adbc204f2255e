"""The hierarchical normal model."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import pytensor.tensor as pt

from hierlearn.arrays import Array
from hierlearn.design.expressions import Scope
from hierlearn.design.formula import Formula, columns_of
from hierlearn.design.least_squares import residual_spread
from hierlearn.design.syntax import column
from hierlearn.design.weights import PRECISIONS, WEIGHTS, weights_of
from hierlearn.errors import DataError, HierlearnError
from hierlearn.estimator import HierarchicalEstimator
from hierlearn.family import Continuous, Family, Outcome, Parameter, Positive, Tensors
from hierlearn.priors import DefaultPriors, Prior, half_t

ONE_SIGMA = Positive("sigma", None)
ROUNDS = 5  # by which a typical error has settled


def _mean(centre: float, spread: float, noise: str | float) -> Parameter:
    mean = Prior("Normal", mu=centre, sigma=2.5 * spread)
    return Parameter("mean", DefaultPriors.of_measurement(mean, spread, noise), prefixed=False)


def _information(errors: Array, counts: Array) -> Array:
    """Precisions near 1, capped so that no one precise row sets a prior's scale."""
    typical = np.quantile(errors, 0.5, weights=counts, method="inverted_cdf")
    for _ in range(ROUNDS):
        typical = np.average(errors, weights=counts * (weights := 1 / (errors**2 + typical**2)))
    return np.asarray(weights * (counts @ weights) / (counts @ weights**2))


def _informed(family: Family, table: pd.DataFrame) -> pd.DataFrame:
    """The table, in which each row weighs as much as it tells."""
    return table.assign(**{WEIGHTS: weights_of(table) * family.information(table)})


@dataclass(frozen=True)
class Normal(Family):
    """With `mean_precision`, sigma is the SD of a row whose precision is that."""

    response: Continuous
    sigma: Positive = ONE_SIGMA
    mean_precision: float | None = None

    @classmethod
    def learn(cls, response: Continuous, sigma: str | None, table: pd.DataFrame) -> Self:
        precision = float(table[PRECISIONS].mean()) if PRECISIONS in table else None
        return cls(response, Positive("sigma", sigma), precision)

    @property
    def spread(self) -> str:
        return "sigma"

    @property
    def reads_precisions(self) -> bool:
        return self.mean_precision is not None

    def covariates(self, table: pd.DataFrame) -> dict[str, Array]:
        if self.mean_precision is None:
            return {}
        precisions = np.broadcast_to(table.get(PRECISIONS, self.mean_precision), len(table))
        return {"relative_sd": np.sqrt(self.mean_precision / precisions)}

    def information(self, table: pd.DataFrame) -> Array:
        known = self.covariates(table)
        if not known:
            return super().information(table)
        return _information(known["relative_sd"], weights_of(table))

    def parameters(self, table: pd.DataFrame, formula: Formula) -> list[Parameter]:
        if np.asarray(table[self.response.outcome.name]).dtype == object:
            self._refuse_ratings(table)  # before their text is refused as no number
        table = _informed(self, table)
        centre, spread = self.response.centre_and_spread(table, formula)
        if self.sigma.formula is None:
            return [_mean(centre, spread, self.sigma.name)]
        noise = residual_spread(self.response.read(table)["y"], table, formula)
        return [_mean(centre, spread, noise), *self.sigma.parameters(0.7 * spread)]

    def scalars(self, table: pd.DataFrame, formula: Formula) -> dict[str, Prior]:
        spread = self.response.centre_and_spread(_informed(self, table), formula)[1]
        return self.sigma.scalars(half_t(spread))

    def check(self, table: pd.DataFrame, formulas: Mapping[str, Formula], weights: Array) -> None:
        self._refuse_ratings(table)

    def _refuse_ratings(self, table: pd.DataFrame) -> None:
        if getattr(table[name := self.response.outcome.name].dtype, "ordered", False):
            raise DataError(
                f"Column {name!r} is an ordered Categorical, whose steps need not be equal. Use "
                "HierarchicalOrdinal, or if it is a measurement, convert it with astype(float)."
            )

    def distribution(self, p: Tensors, data: Tensors) -> Tensors:
        sd = self.sigma.value(p)
        return {"mean": p["mean"], "sd": sd * data["relative_sd"] if self.reads_precisions else sd}


@dataclass(frozen=True)
class WithStandardErrors(Continuous):
    """Measurements that come with their standard errors, in the column `se`."""

    se: str

    @property
    def context_columns(self) -> tuple[str, ...]:
        return (self.se,)

    def context(self, table: pd.DataFrame) -> dict[str, Array]:
        if (errors := Scope(table).vector(column(self.se))).min() <= 0:
            raise DataError(
                f"Standard errors must be positive, but column {self.se!r} has {errors.min():g}. "
                "Correct or remove those rows."
            )
        return super().context(table) | {"se": errors}


@dataclass(frozen=True)
class KnownErrors(Family):
    """With `sigma`, the rows' true values have that SD around the linear predictor."""

    response: WithStandardErrors
    sigma: Positive | None = None
    is_common: bool = False  # whether all rows are taken to have one true value

    remedy_for_overdispersion: ClassVar[str] = "priors that do not fix sigma at 0"

    @property
    def spread(self) -> str | None:
        return "sigma" if self.sigma else None

    def overdispersed(self) -> Family | None:
        return KnownErrors(self.response, ONE_SIGMA) if self.is_common else None

    def information(self, table: pd.DataFrame) -> Array:
        return _information(self.response.context(table)["se"], weights_of(table))

    def _sizes(self, table: pd.DataFrame, formula: Formula) -> tuple[float, float, float]:
        """The estimates' mean, their spread and their typical error."""
        weights = weights_of(_informed(self, table))
        y = self.response.read(table)["y"] - sum(map(Scope(table).vector, formula.offsets))
        typical = np.average(self.response.context(table)["se"], weights=weights)
        centre = np.average(y, weights=weights)
        # A few estimates can agree by chance, which must not narrow the priors.
        spread = math.sqrt(np.average((y - centre) ** 2, weights=weights) + typical**2)
        return float(centre), spread, float(typical)

    def parameters(self, table: pd.DataFrame, formula: Formula) -> list[Parameter]:
        centre, spread, typical = self._sizes(table, formula)
        if self.sigma is None:
            return [_mean(centre, spread, typical)]
        left = residual_spread(self.response.read(table)["y"], _informed(self, table), formula)
        return [_mean(centre, spread, max(left, typical)), *self.sigma.parameters(0.5 * spread)]

    def scalars(self, table: pd.DataFrame, formula: Formula) -> dict[str, Prior]:
        return self.sigma.scalars(half_t(self._sizes(table, formula)[1])) if self.sigma else {}

    def distribution(self, p: Tensors, data: Tensors) -> Tensors:
        if self.sigma is None:
            return {"mean": p["mean"], "sd": data["se"]}
        return {"mean": p["mean"], "sd": pt.sqrt(data["se"] ** 2 + self.sigma.value(p) ** 2)}


def _has_effect_for_each_row(formula: Formula, table: pd.DataFrame) -> bool:
    return any(
        group.has_mean(table) and not table.duplicated(columns_of(group.factors)).any()
        for group in formula.groups
    )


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
        A column of known standard errors, as in a meta-analysis. `sigma` is then the SD of the
        studies' true values, unless a group term has one row a level. ``priors={"sigma": 0}``
        gives one common effect.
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

    @property
    def _is_sigma_zero(self) -> bool:
        return (
            self.se is not None
            and isinstance(self.priors, Mapping)
            and self.priors.get("sigma") == 0
        )

    @property
    def _given_priors(self) -> Any:
        """A sigma of 0 is no prior, but a model without that parameter."""
        if not (self._is_sigma_zero and isinstance(self.priors, Mapping)):
            return self.priors
        return {name: prior for name, prior in self.priors.items() if name != "sigma"}

    def _columns(self, formula: Formula) -> Sequence[str]:
        if not (self.se is None or isinstance(self.se, str)):
            raise HierlearnError(f"se names a column of known errors, and is not {self.se!r}.")
        return () if self.se is None else (self.se,)

    def _family(self, outcome: Outcome, formula: Formula, table: pd.DataFrame) -> Family:
        if self.se is None:
            return Normal.learn(Continuous(outcome), self.sigma, table)
        response = WithStandardErrors(outcome, self.se)
        if self.sigma is None and _has_effect_for_each_row(formula, table):
            return KnownErrors(response)
        if self.sigma is None and self._is_sigma_zero:
            return KnownErrors(response, is_common=True)
        return KnownErrors(response, Positive("sigma", self.sigma))
