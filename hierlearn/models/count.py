"""The hierarchical model of counts of events."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import ClassVar

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from scipy.special import logsumexp

from hierlearn.alerts import warn
from hierlearn.arrays import Array, Arrays, Tensor
from hierlearn.design.expressions import Scope
from hierlearn.design.formula import Formula, columns_of
from hierlearn.design.syntax import column
from hierlearn.design.weights import weights_of
from hierlearn.errors import DataError, HierlearnError, check_choice
from hierlearn.estimator import HierarchicalEstimator
from hierlearn.family import LOG, Family, Outcome, Parameter, Positive, Response, Tensors
from hierlearn.family.counting import whole_numbers
from hierlearn.family.mixture import Mixture
from hierlearn.family.response import shortcut
from hierlearn.priors import MILD_TAILS, DefaultPriors, Prior

# Two conditions' rates then differ by a factor under 1.9 with probability one half.
PRIOR_UNIT = 0.6
# The rate's coefficient of variation, shape^(-1/2), is half-normal: a Poisson is within reach.
SHAPE_PRIOR = Prior("InverseGamma", alpha=0.5, beta=0.25)
ONE_SHAPE = Positive("shape", None)
HUGE_SHAPE = 1e6
HIGHEST_LOG_MEAN = 39.0  # from which NumPy can still draw a count
# Logs of exposures are not whole numbers, and do not span more than this.
WIDEST_LOG_EXPOSURE = 20.0
CLEAR_GAIN, CLEAR_GAIN_PER_EVENT = 10.0, 0.25  # in log probability


@dataclass(frozen=True)
class Events(Response):
    """Poisson, or negative binomial if the family states a `shape`."""

    measure: ClassVar[str] = "a count of events"
    is_discrete: ClassVar[bool] = True

    @property
    def has_log_scale(self) -> bool:
        return True

    def read(self, table: pd.DataFrame) -> dict[str, Array]:
        self.outcome.require((), "a column of counts")
        remedy = "For a rate, give the count and add offset(log(exposure)) to the formula."
        return {"value": whole_numbers(table, column(self.outcome.name), remedy)}

    def dist(self, distribution: Tensors, data: Tensors) -> Tensor:
        mean = pt.exp(pt.minimum(distribution["log_mean"], HIGHEST_LOG_MEAN))
        if "shape" not in distribution:
            return pm.Poisson.dist(mean)
        return pm.NegativeBinomial.dist(mu=mean, alpha=distribution["shape"])

    @shortcut
    def log_density(self, distribution: Tensors, data: Tensors) -> Tensor:
        """That of `dist`, straight from the log, and exact for any shape."""
        count, log_mean = data["value"], distribution["log_mean"]
        if "shape" not in distribution:
            return count * log_mean - pt.exp(log_mean) - pt.gammaln(count + 1)
        shape = distribution["shape"]
        # Stirling's form of the difference, where it would be lost in rounding.
        rising = pt.switch(
            shape < HUGE_SHAPE,
            pt.gammaln(count + shape) - pt.gammaln(shape) - count * pt.log(shape),
            (count + shape - 0.5) * pt.log1p(count / shape) - count,
        )
        kernel = count * log_mean - (count + shape) * pt.softplus(log_mean - pt.log(shape))
        return rising + kernel - pt.gammaln(count + 1)

    @shortcut
    def mean(self, distribution: Arrays) -> Array:
        return np.asarray(np.exp(distribution["log_mean"]))

    @shortcut
    def variance(self, distribution: Arrays, context: Arrays) -> Array:
        mean = self.mean(distribution)
        return np.asarray(mean + mean**2 / distribution.get("shape", np.inf))

    @shortcut
    def quantile(self, distribution: Arrays, context: Arrays, probability: float) -> Array:
        mean = self.mean(distribution)
        recursion = -mean, np.zeros(mean.shape), mean
        if (shape := distribution.get("shape")) is not None:
            share = mean / (mean + shape)
            recursion = -shape * np.log1p(mean / shape), share, (shape - 1) * share
        return Mixture(self.dist, distribution, context).summed_quantile(probability, *recursion)


def _check_logged(name: str, offset: Array, counts: Array, weights: Array) -> None:
    """Object to an offset if the counts grow in proportion to it, and not to its exponential."""
    if offset.min() < 0:
        return

    def fit(log_exposure: Array) -> float:
        """The log probability that the events fall in the rows where they do."""
        return float(counts @ (log_exposure - logsumexp(log_exposure, b=weights)))

    gain = fit(np.log(offset.clip(1e-9 * offset.max() or 1))) - fit(offset)
    message = (
        f"offset({name}) is added to the log of the mean, but {name} runs from {offset.min():g} to "
        f"{offset.max():g}, and the counts follow it far better than its exponential. If it is an "
        f"exposure, write offset(log({name}))."
    )
    if gain > CLEAR_GAIN and (np.ptp(offset) > WIDEST_LOG_EXPOSURE or not (offset % 1).any()):
        raise DataError(f"{message} If it is a log already, write offset(log(exp({name}))).")
    if gain > max(CLEAR_GAIN, CLEAR_GAIN_PER_EVENT * counts.sum()):
        warn(message)


@dataclass(frozen=True)
class EventRate(Family):
    is_overdispersed: bool
    shape: Positive = ONE_SHAPE

    remedy_for_overdispersion: ClassVar[str] = 'distribution="negative_binomial"'

    def parameters(self, table: pd.DataFrame, formula: Formula) -> list[Parameter]:
        weights = weights_of(table)
        if not (total := weights @ self.response.read(table)["value"]):
            raise DataError(
                f"The response {self.response.outcome.name!r} is constant (0 in all "
                f"{len(table)} sample(s)), so there is no rate. Check the column and any filter."
            )
        # A rate's size depends on the unit of the exposure, so the data must set the centre.
        offset = sum(map(Scope(table).vector, formula.offsets), np.zeros(len(table)))
        centre = math.log(total) - float(logsumexp(offset, b=weights))
        mean = Prior("StudentT", nu=MILD_TAILS, mu=centre, sigma=2.0)
        priors = DefaultPriors(mean, PRIOR_UNIT, centred_on_data=True)
        return [
            Parameter("mean", priors, LOG, prefixed=False),
            *self.shape.parameters(2.0, SHAPE_PRIOR),
        ]

    def scalars(self, table: pd.DataFrame, formula: Formula) -> dict[str, Prior]:
        return self.shape.scalars(SHAPE_PRIOR) if self.is_overdispersed else {}

    @property
    def spread(self) -> str | None:
        return "shape" if self.is_overdispersed else None

    def overdispersed(self) -> Family | None:
        return None if self.is_overdispersed else replace(self, is_overdispersed=True)

    def check(self, table: pd.DataFrame, formulas: Mapping[str, Formula], weights: Array) -> None:
        counts, formula = weights * self.response.read(table)["value"], formulas["mean"]
        for offset in formula.offsets:
            has_log = any(
                str(node.value).startswith("log") for node in offset.walk() if node.kind == "call"
            )
            if not (has_log or {*offset.columns} & {*columns_of(formula.variables)}):
                _check_logged(offset.text, Scope(table).vector(offset), counts, weights)

    def distribution(self, p: Tensors, data: Tensors) -> Tensors:
        shape = {"shape": self.shape.value(p)} if self.is_overdispersed else {}
        return {"log_mean": p["mean"], **shape}


@dataclass(eq=False, repr=False)
class HierarchicalCount(HierarchicalEstimator):
    """Counts of events, whose mean is mu = exp(X beta + Z u).

    Parameters
    ----------
    formula : str, default "y ~ ."
        An lme4 formula, such as ``"slips ~ cond + offset(log(minutes)) + (1|subject)"``. The
        response holds whole numbers from 0. A dot is all other columns.
    distribution : {"negative_binomial", "poisson"}, default "negative_binomial"
        The variance is mu + mu^2 / `shape`, or mu. A Poisson is overconfident on most real counts.
    shape : str, optional
        A right side for its log, such as ``"~ cond"``; by default it is one number.
    <shared parameters>

    Attributes
    ----------
    <shared attributes>

    Examples
    --------
    >>> import hierlearn as hl
    >>> model = hl.HierarchicalCount("incidence ~ C(period) + offset(log(size))", random_state=0)
    >>> list(model.fit(hl.datasets.load_cbpp()).summary().index[-2:])
    ['C(period)[4]', 'shape']
    """

    _: KW_ONLY
    distribution: str = "negative_binomial"
    shape: str | None = None

    _positive_only: ClassVar[bool] = True

    def _family(self, outcome: Outcome, formula: Formula, table: pd.DataFrame) -> Family:
        check_choice("distribution", self.distribution, ("negative_binomial", "poisson"))
        is_overdispersed = self.distribution == "negative_binomial"
        if self.shape is not None and not is_overdispersed:
            raise HierlearnError('A Poisson has no shape. Use distribution="negative_binomial".')
        return EventRate(Events(outcome), is_overdispersed, Positive("shape", self.shape))
