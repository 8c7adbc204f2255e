"""The hierarchical binomial model."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import pandas as pd

from hierlearn.design.formula import Formula
from hierlearn.errors import check_choice
from hierlearn.estimator import HierarchicalEstimator
from hierlearn.family import LOGIT, PROBIT, Family, Link, Outcome, Parameter, Tensors
from hierlearn.family.successes import learn_successes
from hierlearn.priors import DefaultPriors

LINKS = {"logit": LOGIT, "probit": PROBIT}
PRIOR_UNITS = {LOGIT: 1.0, PROBIT: 0.6}  # the same prior on probabilities under either link


@dataclass(frozen=True)
class Binomial(Family):
    link: Link

    def parameters(self, table: pd.DataFrame, formula: Formula) -> list[Parameter]:
        unit = PRIOR_UNITS[self.link]
        priors = DefaultPriors.around(0, 1.5 * unit, unit)
        return [Parameter("probability", priors, self.link, prefixed=False)]

    def distribution(self, p: Tensors, data: Tensors) -> Tensors:
        return self.link.log_probabilities(p["probability"])


@dataclass(eq=False, repr=False)
class HierarchicalBinomial(HierarchicalEstimator):
    """A logistic or probit mixed model: successes ~ Binomial(trials, inverse_link(X beta + Z u)).

    Parameters
    ----------
    formula : str, default "y ~ ."
        An lme4 formula. The response is a column with two values (a classifier), or
        ``p(successes, trials)`` or ``cbind(successes, failures)`` (a regressor of the expected
        successes). A dot is all other columns.
    link : {"logit", "probit"}, default "logit"
        The scale of the coefficients.
    success : label, optional
        Which of a column's two values is the success. By default it is 1, True, the good one of a
        usual pair such as correct and incorrect, or else the last level. A Categorical with an
        order of its own always gives its last level, unless it holds 0 and 1.
    <shared parameters>

    Attributes
    ----------
    <shared attributes>

    Examples
    --------
    >>> import hierlearn as hl
    >>> frogs = hl.datasets.load_reedfrogs()
    >>> model = hl.HierarchicalBinomial("p(surv, density) ~ pred + (1|tank)", random_state=0)
    >>> bool(model.fit(frogs).summary().loc["pred[pred]", "upper"] < 0)
    True
    """

    _: KW_ONLY
    link: str = "logit"
    success: Any = None

    def _predicts_classes(self, outcome: Outcome) -> bool:
        return not outcome.is_counts

    def _family(self, outcome: Outcome, formula: Formula, table: pd.DataFrame) -> Family:
        check_choice("link", self.link, LINKS)
        return Binomial(learn_successes(outcome, table, self.success), LINKS[self.link])
