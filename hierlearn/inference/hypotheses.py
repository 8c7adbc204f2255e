"""The probability of a statement, and the Bayes factors of the constraint that it makes."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from hierlearn.errors import FormulaError
from hierlearn.estimator import HierarchicalEstimator
from hierlearn.inference.sources import prior_draws
from hierlearn.inference.statements import Statement

PRIOR_NUMBERS, PRIOR_DRAWS = 20_000_000, 200_000
RULE_OF_THREE = 3  # none in n draws puts a probability under 3 / n, with 95% confidence


def probability(model: HierarchicalEstimator, statement: str) -> "pd.Series[Any]":
    """How probable a statement such as "Days > 10" or "0 < cond[b] < cond[c]" is.

    It names rows of `summary`, and may use + - * / ^, abs, exp, log, and `and` or `or`.

    Returns
    -------
    Series
        `posterior` and `prior` probabilities, and the Bayes factors `bf_vs_complement` and
        `bf_vs_unconstrained`. If no draw falls on one side, the Bayes factors are bounds, and
        `bound` is "lower" or "upper"; otherwise it is None.
    """
    posterior = model._posterior
    built, named = posterior.model, posterior.draws.named(posterior.model)
    parsed = Statement(statement, named)
    after = float(parsed.holds(named).mean())
    count = min(PRIOR_DRAWS, PRIOR_NUMBERS // len(named))
    # Under an improper prior, a statement has a prior probability only if no scale affects it.
    truths = [
        parsed.holds(prior_draws(built, count, posterior.generator("prior"), flat).named(built))
        for flat in ((-20.0, 20.0) if built.is_jzs else (None,))
    ]
    before = float(truths[0].mean())
    if not np.array_equal(truths[0], truths[-1]):
        before = np.nan
        warnings.warn(
            f"Under the improper priors='jzs', {statement!r} has no prior probability and so no "
            "Bayes factor. Signs and orders have one; otherwise use the default priors.",
            stacklevel=2,
        )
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


def _off_the_ends(share: float, draws: float) -> float:
    margin = min(0.5, RULE_OF_THREE / draws)
    return margin if share == 0 else 1 - margin if share == 1 else share
