"""The hierarchical normal model."""

from dataclasses import dataclass

import pandas as pd

from hierlearn.design.formula import Formula
from hierlearn.estimator import HierarchicalEstimator
from hierlearn.family import Continuous, Family, Outcome, Parameter, Tensors
from hierlearn.priors import DefaultPriors, Prior, half_t


@dataclass(frozen=True)
class Normal(Family):
    response: Continuous

    def parameters(self, table: pd.DataFrame, formula: Formula) -> list[Parameter]:
        centre, spread = self.response.centre_and_spread(table, formula)
        mean = Prior("Normal", mu=centre, sigma=2.5 * spread)
        priors = DefaultPriors.of_measurement(mean, spread, "sigma")
        return [Parameter("mean", priors, prefixed=False)]

    def scalars(self, table: pd.DataFrame, formula: Formula) -> dict[str, Prior]:
        return {"sigma": half_t(self.response.centre_and_spread(table, formula)[1])}

    def distribution(self, p: Tensors, data: Tensors) -> Tensors:
        return {"mean": p["mean"], "sd": p["sigma"]}


class HierarchicalNormal(HierarchicalEstimator):
    """A linear mixed model: y ~ Normal(X beta + Z u, sigma).

    Each group's effects u are multivariate normal around zero. The default priors on beta follow
    Rouder, Morey, Speckman and Province (2012).

    Parameters
    ----------
    formula : str, default "y ~ ."
        An lme4 formula, such as ``"log(rt) ~ cond + (1|subject)"``. The response is a numeric
        column, or its `log`, `log2`, `log10` or `log1p`. A dot is all other columns.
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

    def _family(self, outcome: Outcome, formula: Formula, table: pd.DataFrame) -> Family:
        return Normal(Continuous(outcome))
