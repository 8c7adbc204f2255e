"""The criteria as functions of one fitted estimator."""

from typing import Any

from hierlearn.comparison import criteria
from hierlearn.comparison.held_out import HeldOut, group_codes
from hierlearn.comparison.results import Dic, Elpd
from hierlearn.evidence.marginal import marginal_likelihood
from hierlearn.evidence.results import MarginalLikelihood
from hierlearn.wrappers import Estimator, posterior_of


def loo(
    model: Estimator,
    by: Any = None,
    *,
    max_refits: int = criteria.MOST_REFITS,
    n_jobs: int | None = None,
) -> Elpd:
    """Leave-one-out cross-validation: the log predictive density of each unit given the others.

    A unit's own effects are integrated out, and units for which importance sampling still fails
    are refitted.

    Parameters
    ----------
    model : fitted estimator
        One of hierlearn's, or a search over one.
    by : str or list of str, optional
        Columns of the model whose groups are held out whole. By default the unit is a row, a
        trial where `count` is used, or a learning series.
    max_refits : int, default 50
        If more units than this fail, none is refitted and the result is unreliable.
    n_jobs : int, optional
        Refits to run at once, through joblib.

    Returns
    -------
    Elpd
        With `elpd`, `se`, `p` and `pointwise`. If it is not `reliable`, a warning says why.

    Examples
    --------
    >>> import hierlearn as hl
    >>> puzzles = hl.datasets.load_puzzles()
    >>> model = hl.HierarchicalNormal("RT ~ shape + (1|ID)", random_state=0).fit(puzzles)
    >>> hl.loo(model, by="ID").pointwise.shape
    (12,)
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
    """The widely applicable information criterion, as an elpd, given the group effects.

    It is unreliable if any unit's log likelihood has a posterior variance above 0.4.

    Parameters
    ----------
    model : fitted estimator
        One of hierlearn's, or a search over one.

    Returns
    -------
    Elpd
        With `elpd`, `se`, `p` and `pointwise`. If it is not `reliable`, a warning says why.

    Examples
    --------
    >>> import hierlearn as hl
    >>> model = hl.HierarchicalNormal("RT ~ shape", random_state=0).fit(hl.datasets.load_puzzles())
    >>> hl.waic(model).pointwise.shape
    (48,)
    """
    result = criteria.waic(posterior_of(model))
    result.warn("WAIC")
    return result


def dic(model: Estimator) -> Dic:
    """The mean deviance plus p_D, which is its excess over the deviance at the posterior means.

    It is unreliable if p_D is negative.

    Parameters
    ----------
    model : fitted estimator
        One of hierlearn's, or a search over one.

    Returns
    -------
    Dic
        With `value` and `p`. If it is not `reliable`, a warning says why.

    Examples
    --------
    >>> import hierlearn as hl
    >>> puzzles = hl.datasets.load_puzzles()
    >>> model = hl.HierarchicalNormal("RT ~ shape + (1|ID)", random_state=0).fit(puzzles)
    >>> hl.dic(model).reliable
    True
    """
    result = criteria.dic(posterior_of(model))
    result.warn("DIC")
    return result


def log_marginal_likelihood(model: Estimator) -> MarginalLikelihood:
    """The log probability of the data under the model and its priors, by bridge sampling.

    It takes more draws by itself if its standard error is too large, and is unreliable if that
    stays above 0.5.

    Parameters
    ----------
    model : fitted estimator
        One of hierlearn's, or a search over one.

    Returns
    -------
    MarginalLikelihood
        With `value` and `se`. If it is not `reliable`, a warning says why.

    Examples
    --------
    >>> import hierlearn as hl
    >>> puzzles = hl.datasets.load_puzzles()
    >>> model = hl.HierarchicalNormal("RT ~ shape + (1|ID)", random_state=0).fit(puzzles)
    >>> hl.log_marginal_likelihood(model).reliable
    True
    """
    result = marginal_likelihood(posterior_of(model))
    result.warn("The marginal likelihood")
    return result
