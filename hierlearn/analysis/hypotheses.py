"""The probability of a statement, and the Bayes factors of the constraint that it makes."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from hierlearn.analysis.statements import Statement
from hierlearn.arrays import Array
from hierlearn.errors import FormulaError
from hierlearn.model.prior_draws import prior_draws
from hierlearn.sampling.posterior import Posterior
from hierlearn.wrappers import Estimator, posterior_of

PRIOR_NUMBERS, PRIOR_DRAWS = 20_000_000, 200_000
FAR = 1e6  # in units of the response's SD
RARE = 1e-3
RULE_OF_THREE = 3  # none in n draws puts a probability under 3 / n, with 95% confidence


def probability(model: Estimator, statement: str) -> "pd.Series[Any]":
    """The probability of a statement about the parameters, and its Bayes factors.

    Parameters
    ----------
    model : fitted estimator
        One of hierlearn's, or a search over one.
    statement : str
        Such as "Days > 10" or "0 < cond[b] < cond[c]". It names rows of `summary`, and may use
        ``+ - * / ^``, `abs`, `exp`, `log`, and `and` or `or`.

    Returns
    -------
    Series
        `posterior` and `prior` probabilities, and the Bayes factors `bf_vs_complement` and
        `bf_vs_unconstrained`. If no draw falls on one side, the Bayes factors are bounds, and
        `bound` is "lower" or "upper"; otherwise it is None. Where the prior probability would
        rest on an improper prior, or on one that the data set, it and the Bayes factors are NaN.

    Examples
    --------
    >>> import hierlearn as hl
    >>> puzzles = hl.datasets.load_puzzles()
    >>> model = hl.HierarchicalNormal("RT ~ shape + (1|ID)", random_state=0).fit(puzzles)
    >>> result = hl.probability(model, "shape[square] < 0")
    >>> round(result["prior"], 1), result["posterior"] > 0.9
    (0.5, True)
    """
    posterior = posterior_of(model)
    named = posterior.draws.named(posterior.model)
    parsed = Statement(statement, named)
    after = float(parsed.holds(named).mean())
    count = min(PRIOR_DRAWS, PRIOR_NUMBERS // len(named))
    before = _prior_probability(posterior, parsed, count)
    if before in (0, 1) and before == after:
        raise FormulaError(
            f"{statement!r} is {'always' if after else 'never'} true in the draws, both of the "
            "prior and of the posterior, so the data cannot be said to bear on it."
        )
    effective = min(np.nan_to_num(posterior.diagnostics.min_ess, nan=1), posterior.draws.count)
    gain, loss = _off_the_ends(after, effective), _off_the_ends(before, count)
    is_lower, is_upper = after == 1 or before == 0, after == 0 or before == 1
    return pd.Series(
        {
            "posterior": after,
            "prior": before,
            "bf_vs_complement": gain / (1 - gain) / (loss / (1 - loss)),
            "bf_vs_unconstrained": gain / loss,
            "bound": "lower" if is_lower else "upper" if is_upper else None,
        },
        dtype=object,
        name=statement,
    )


def _prior_probability(posterior: Posterior, statement: Statement, count: int) -> float:
    """NaN, with a warning, where it would rest on an improper prior or one that the data set."""
    model = posterior.model

    def holds(**options: float) -> Array:
        draws = prior_draws(model, count, posterior.generator("prior"), **options)
        return statement.holds(draws.named(model))

    if model.specification.is_jzs:
        truths = holds(flat=-20.0)
        if np.array_equal(truths, holds(flat=20.0)):
            return float(truths.mean())
        reason = "Under the improper priors='jzs'"
        remedy = "Signs and orders have one; otherwise use the default priors"
    else:
        plain = float(holds().mean())
        if not any(coordinates.centred_on_data for coordinates, _ in model.coordinate_priors):
            return plain
        # A prior that knew nothing of the data would put the mean far off, on either side.
        vague = float(np.mean([holds(shift=-FAR), holds(shift=FAR)]))
        # So far off, a ratio to the mean holds only for a few draws of heavy-tailed priors.
        if RARE < vague < 1 - RARE or abs(vague - plain) <= min(plain, 1 - plain) / 2:
            return vague
        reason = "As the default prior of the mean is centred on the data"
        remedy = "Use term_tests(model, intercept=...), or give 'Intercept' a prior of your own"
    warnings.warn(
        f"{reason}, {statement.text!r} has no prior probability and so no Bayes factor. {remedy}.",
        stacklevel=3,
    )
    return np.nan


def _off_the_ends(share: float, draws: float) -> float:
    margin = min(0.5, RULE_OF_THREE / draws)
    return margin if share == 0 else 1 - margin if share == 1 else share
