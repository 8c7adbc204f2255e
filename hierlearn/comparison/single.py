"""The criteria as functions of one fitted estimator."""

from typing import Any

from hierlearn.comparison import criteria
from hierlearn.comparison.held_out import HeldOut, group_codes
from hierlearn.comparison.marginal import marginal_likelihood
from hierlearn.comparison.results import Dic, Elpd, MarginalLikelihood
from hierlearn.wrappers import Estimator, posterior_of


def loo(
    model: Estimator,
    by: Any = None,
    *,
    max_refits: int = criteria.MOST_REFITS,
    n_jobs: int | None = None,
) -> Elpd:
    """The log predictive density of each unit given all the others.

    The unit is a row, a learning series, or a whole group of the column `by`. Its own effects
    are integrated out, and units that still fail the Pareto check are refitted, if there are
    at most `max_refits` of them.
    """
    posterior = posterior_of(model)
    if by is None:
        held = HeldOut.units(posterior.model)
    else:
        codes = group_codes(posterior.model.training.table, by)
        held = HeldOut.groups(posterior.model, codes, by)
    result = criteria.loo(posterior, held, max_refits, n_jobs)
    result.warn("LOO")
    return result


def waic(model: Estimator) -> Elpd:
    """The widely applicable information criterion, as an elpd, given the group effects."""
    result = criteria.waic(posterior_of(model))
    result.warn("WAIC")
    return result


def dic(model: Estimator) -> Dic:
    """The mean deviance plus p_D, which is its excess over the deviance at the posterior means."""
    result = criteria.dic(posterior_of(model))
    result.warn("DIC")
    return result


def log_marginal_likelihood(model: Estimator) -> MarginalLikelihood:
    """By bridge sampling, which takes more draws by itself if its standard error is too large."""
    result = marginal_likelihood(posterior_of(model))
    result.warn("The marginal likelihood")
    return result
