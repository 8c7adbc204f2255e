"""The scorer that suits probabilistic models."""

from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from hierlearn.prediction.query import Query
from hierlearn.wrappers import opened, posterior_of, unwrapped


def log_score(estimator: Any, X: Any, y: Any = None) -> float:
    """The mean log predictive density, for scikit-learn's `scoring`.

    Parameters
    ----------
    estimator : fitted estimator
        One of hierlearn's, or a pipeline or search that ends in one.
    X : frame or array of shape (n_rows, n_features)
        The rows to score, with the response unless `y` is given.
    y : array of shape (n_rows,), optional
        The response, matched by position; for counts, the successes. It wins over a column
        of that name in X.

    Returns
    -------
    float
        Higher is better. A row with a `count` weighs as that many.

    Examples
    --------
    >>> from sklearn.model_selection import cross_val_score
    >>> import hierlearn as hl
    >>> model = hl.HierarchicalNormal("RT ~ shape + (1|ID)", random_state=0)
    >>> cross_val_score(model, hl.datasets.load_puzzles(), cv=3, scoring=hl.log_score).shape
    (3,)
    """
    while isinstance(estimator := opened(estimator), Pipeline):
        X, estimator = estimator[:-1].transform(X), estimator[-1]
    estimator, training = unwrapped(estimator), posterior_of(estimator).model.training
    densities = estimator.log_density(X, y)
    query = Query.read(training, X, y, drop=estimator.missing == "drop", observed=True)
    return float(np.average(densities[query.complete], weights=query.weights(training.family)))
