"""The criteria as functions of one fitted estimator."""

from typing import Any

from hierlearn.comparison import predictive
from hierlearn.comparison.held_out import HeldOut, group_codes
from hierlearn.comparison.marginal import marginal_likelihood
from hierlearn.comparison.results import Dic, Elpd, MarginalLikelihood
from hierlearn.estimator import HierarchicalEstimator
from hierlearn.wrappers import unwrapped


def loo(
    model: HierarchicalEstimator,
    by: Any = None,
    *,
    max_refits: int = predictive.MOST_REFITS,
    n_jobs: int | None = None,
) -> Elpd:
    """The log predictive density of each unit given all the others.

    The unit is a row, a learning series, or a whole group of the column `by`. Its own effects
    are integrated out, and units that still fail the Pareto check are refitted, if there are
    at most `max_refits` of them.
    """
    model = unwrapped(model)
    posterior = model._posterior
    if by is None:
        held = HeldOut.units(posterior.model)
    else:
        codes = group_codes(posterior.model.training.table, by)
        held = HeldOut.groups(posterior.model, codes, by)
    result = predictive.loo(posterior, held, max_refits, n_jobs)
    result.warn("LOO")
    return result


def waic(model: HierarchicalEstimator) -> Elpd:
    """The widely applicable information criterion, as an elpd, given the group effects."""
    model = unwrapped(model)
    result = predictive.waic(model._posterior)
    result.warn("WAIC")
    return result


def dic(model: HierarchicalEstimator) -> Dic:
    """The mean deviance plus p_D, which is its excess over the deviance at the posterior means."""
    model = unwrapped(model)
    result = predictive.dic(model._posterior)
    result.warn("DIC")
    return result


def log_marginal_likelihood(model: HierarchicalEstimator) -> MarginalLikelihood:
    """By bridge sampling, which takes more draws by itself if its standard error is too large."""
    model = unwrapped(model)
    result = marginal_likelihood(model._posterior)
    result.warn("The marginal likelihood")
    return result
