"""The scorer that suits probabilistic models."""

from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MetadataRequest

from hierlearn.prediction.population import Population
from hierlearn.prediction.predictive import log_densities
from hierlearn.wrappers import opened, posterior_of, read_query, unwrapped


def log_score(estimator: Any, X: Any, y: Any = None, sample_weight: Any = None) -> float:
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
    sample_weight : array of shape (n_rows,), optional
        How many times each row counts. Under metadata routing, the scorer asks for it.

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
    posterior = posterior_of(estimator)
    query = read_query(unwrapped(estimator), X, y, observed=True, sample_weight=sample_weight)
    weights = query.weights(posterior.model.family)
    densities = log_densities(Population.of(posterior), query.table)
    return float(np.average(densities[weights > 0], weights=weights[weights > 0]))


def _routing() -> MetadataRequest:
    request = MetadataRequest(owner="log_score")
    request.score.add_request(param="sample_weight", alias=True)
    return request


# scikit-learn asks each scorer for these two, with routing and without it.
vars(log_score).update(get_metadata_routing=_routing, _accept_sample_weight=lambda: True)
